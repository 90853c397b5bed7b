"""One hardening run: its checks, its stages in order, and its summary."""

import time
from datetime import UTC, datetime
from pathlib import Path
from typing import cast

from rich.console import Console

from tether._version import __version__
from tether.driving.twin.reading.stock import Mismatch
from tether.errors import InputError, RunStopped, located
from tether.hardening import playing, verdict, writing
from tether.hardening.folder import HARDENED_ONNX, HARDENED_ZIP, STATISTICS, claim
from tether.hardening.league import League
from tether.hardening.network import trainable
from tether.hardening.proof import Proof
from tether.hardening.settings import AFTER, BEFORE, GATE, OWN_TRAFFIC, HardenSettings
from tether.hardening.training import Retrained, Retraining
from tether.policies.loaders import LoadedPolicy
from tether.report.page import render_hardening
from tether.store.files import check_format, read_stored_json, write_atomically
from tether.store.folder import ATTACKERS, CHECKPOINTS, REPORT, SUMMARY, RunFolder
from tether.store.harden_summary import FORMAT, HardenSummary, PolicyFigures
from tether.stresstest.own_env.checkpoint import BestTeams, read_stored
from tether.stresstest.own_env.compiled.link import TwinLink
from tether.stresstest.own_env.config import EnvStressConfig
from tether.stresstest.own_env.pool import EnvWorkers
from tether.stresstest.own_env.victim import model_spaces
from tether.stresstest.own_env.worker import EnvWorker
from tether.stresstest.victims import read_victim
from tether.user_code.references import relative_name

_LEAST_TRAINING = 0.3
"""Of the minutes."""


def refusal(reason: str) -> InputError:
    return InputError(
        f"this policy cannot be hardened, because {reason}. Run `tether stress` with --env, and "
        "train against its attackers in your own framework, with tether.attacked(RUN). Or repair "
        "the causes that it names by hand. Then check the result with `tether gate`."
    )


class HardenRun:
    """It checks everything when it is made, and touches the folder only in `run`."""

    def __init__(
        self,
        plan: EnvStressConfig,
        env: object,
        settings: HardenSettings,
        workers: EnvWorkers,
        folder: RunFolder,
        screen: Console,
    ) -> None:
        self._plan, self._settings, self._workers = plan, settings, workers
        self._folder, self._screen, self._began = folder, screen, time.monotonic()
        self._proof = Proof(plan, env, settings, folder, screen)
        self._path = Path(workers.facts.victim.name)
        self._loaded = workers.submit(EnvWorker.call, _loaded, self._path).result()
        try:
            self._original = trainable(self._loaded.policy)
        except InputError as error:
            raise refusal(str(error)) from None
        checked = workers.submit(EnvWorker.check).result()
        self._attackers = checked.attackers
        screen.print("Compiling a twin of the environment, and comparing the two...")
        self._twin = TwinLink(workers, "auto", checked.attackers, checked.is_random)
        try:
            if not self._twin.facts:
                raise Mismatch(self._twin.difference)
            self._lowest_speed = self._twin.submit(playing.check_twin).result()
        except Mismatch as mismatch:
            raise refusal(f"training needs the compiled twin, and {mismatch}") from None

    def run(self) -> HardenSummary:
        folder, proof, limit = self._folder, self._proof, self._settings.max_fault_rate
        claim(folder, self._plan, self._workers.facts.victim, self._settings)
        if folder.resumed and (folder.path / SUMMARY).exists():
            with located(str(folder.path / SUMMARY)):
                check_format((stored := read_stored_json(folder.path / SUMMARY))["format"], FORMAT)
            return cast(HardenSummary, stored)
        attacks = proof.attacks(self._path, "before", BEFORE)
        if verdict.worst_fault_rate(attacks) <= limit:  # It must pass tests as long as the last.
            attacks = proof.attacks(self._path, "confirmation", AFTER)
        before: PolicyFigures = {"attacks": attacks, "own_traffic": None}
        if verdict.worst_fault_rate(attacks) <= limit:
            return self._published(self._summary(before, None))

        trained = self._train()
        files, hardened = self._write(trained), folder.path / HARDENED_ZIP
        after: PolicyFigures = {
            "attacks": proof.attacks(hardened, "after", AFTER),
            "own_traffic": None,
        }
        causes = proof.causes(hardened)
        before["own_traffic"], after["own_traffic"] = proof.own_traffic(self._workers, hardened)
        summary, state = self._summary(before, after), trained.state
        summary["files"], summary["causes"] = files, causes
        summary["train_steps"], summary["train_seconds"] = state.steps, state.seconds
        summary["candidates"] = [
            {
                "steps": each.steps,
                "fault_rate": each.fault_rate,
                "mean_return": each.driving.mean_return,
                "chosen": index == trained.index,
            }
            for index, each in enumerate(state.candidates)
        ]
        return self._published(summary)

    def _train(self) -> Retrained:
        settings, facts, seconds = self._settings, self._twin.facts, None
        assert facts
        if minutes := settings.total_minutes:
            total_s, used_s = 60 * minutes, time.monotonic() - self._began
            # The later tests will take as long to start as the earlier ones did.
            starting_s = max(used_s - 3 * BEFORE * total_s, 0)
            later_s = (3 * AFTER + OWN_TRAFFIC + GATE) * total_s + starting_s
            seconds = max(total_s - used_s - later_s, _LEAST_TRAINING * total_s)
        teams = read_stored(self._proof.first_test / ATTACKERS, BestTeams).teams
        league = League(settings.seed_of("league"), self._attackers, facts.has_slow_resets, teams)
        training = Retraining(
            self._original, settings, self._twin, self._workers.facts, league, self._folder
        )
        self._screen.print()
        try:
            return training.run(seconds, self._screen)
        except Mismatch as mismatch:
            raise RunStopped(f"the compiled twin has ceased to match: {mismatch}.") from None

    def _write(self, trained: Retrained) -> list[str]:
        contents = {
            HARDENED_ZIP: writing.as_sb3(self._path, trained.policy),
            HARDENED_ONNX: writing.as_onnx(trained.policy),
        }
        for statistics in self._loaded.other_files:
            contents[STATISTICS] = statistics.read_bytes()
        with self._folder.writing():
            for name, content in contents.items():
                write_atomically(self._folder.path / name, content)
        return list(contents)

    def _summary(self, before: PolicyFigures, after: PolicyFigures | None) -> HardenSummary:
        settings, facts, path = self._settings, self._workers.facts, self._folder.path
        shortfalls = list(verdict.shortfalls(before, after, settings)) if after else []
        speeds = self._lowest_speed, self._plan.setup.scenario.min_speed
        cautions = verdict.cautions(after or before, settings.max_fault_rate, *speeds)
        return {
            "format": FORMAT,
            "tether": __version__,
            "date": datetime.now(UTC).isoformat(timespec="seconds"),
            "goal_met": not shortfalls,
            "headline": verdict.headline(before, after, not shortfalls),
            "shortfalls": shortfalls,
            "warnings": [*facts.warnings, *cautions],
            "victim": relative_name(facts.victim.name, path),
            "victim_fingerprint": facts.victim.fingerprint,
            "env": relative_name(self._plan.setup.env.name, path),
            "max_fault_rate": settings.max_fault_rate,
            "min_return": settings.min_return,
            "files": [],
            "before": before,
            "after": after,
            "causes": [],
            "candidates": [],
            "train_steps": 0,
            "train_seconds": 0.0,
        }

    def _published(self, summary: HardenSummary) -> HardenSummary:
        """The summary goes last, since it marks the run as finished."""
        with self._folder.writing():
            write_atomically(self._folder.path / REPORT, render_hardening(summary).encode())
            self._folder.write_json(SUMMARY, summary)
            for name in CHECKPOINTS:
                (self._folder.path / name).unlink(missing_ok=True)
        return summary


def _loaded(worker: EnvWorker, path: Path) -> LoadedPolicy:
    return read_victim(path, model_spaces(worker.simulator.env.wrapped))[1]
