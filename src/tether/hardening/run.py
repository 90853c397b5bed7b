"""One hardening run: its checks, its stages in order, and its summary."""

import time
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import cast

from rich.console import Console

from tether._version import __version__
from tether.driving.highway.shield import has_shield
from tether.driving.twin.reading.stock import Mismatch
from tether.errors import RunStopped, located
from tether.hardening import playing, verdict, writing
from tether.hardening.folder import (
    GUARDED,
    HARDENED_ONNX,
    HARDENED_PY,
    HARDENED_ZIP,
    STATISTICS,
    claim,
)
from tether.hardening.league import League
from tether.hardening.network import GuardNetwork
from tether.hardening.proof import Proof
from tether.hardening.settings import HardenSettings
from tether.hardening.trainable import refusal, straight_road_of, trainable
from tether.hardening.training import Arena, Retrained, Retraining
from tether.policies.guard import Guarded
from tether.report.page import render_hardening
from tether.store.files import check_format, read_stored_json, write_atomically
from tether.store.folder import ATTACKERS, CHECKPOINTS, REPORT, SUMMARY, RunFolder
from tether.store.harden_summary import FORMAT, HardenSummary, PolicyFigures
from tether.stresstest.own_env.checkpoint import BestTeams, read_stored
from tether.stresstest.own_env.config import EnvStressConfig
from tether.stresstest.own_env.pool import EnvWorkers
from tether.stresstest.own_env.preparation import prepare, prepared_workers
from tether.stresstest.own_env.worker import EnvWorker
from tether.user_code.references import UNNAMED, relative_name

_LEAST_TRAINING = 0.3
"""Of the minutes."""
_REAL_STEPS = (
    "Only the real environment can give this observation or reward, so every step of training went "
    "through it. That is much slower than the twin alone. More --minutes may give a safer policy."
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
        self._original = workers.submit(EnvWorker.call, trainable, settings.seed).result()
        self._is_guard = isinstance(self._original.network, GuardNetwork)
        self._road = straight_road_of(plan.setup.env)
        self._proof = Proof(env, bool(self._road), settings, folder, screen)
        self._prepared = prepare(workers, plan, screen)
        if not (twin := self._prepared.twin).facts:
            raise refusal(f"training needs the compiled twin, and {twin.difference}")
        self._traits = twin.submit(playing.traits_of).result()

    def run(self) -> HardenSummary:
        folder, proof, limit = self._folder, self._proof, self._settings.max_fault_rate
        claim(folder, self._plan, self._workers.facts.victim, self._settings)
        if folder.resumed and (folder.path / SUMMARY).exists():
            with located(str(folder.path / SUMMARY)):
                check_format((stored := read_stored_json(folder.path / SUMMARY))["format"], FORMAT)
            return cast(HardenSummary, stored)
        attacks = proof.attacks(self._plan, self._prepared, "before")
        if verdict.worst_fault_rate(attacks) <= limit:  # It must pass tests as long as the last.
            attacks = proof.attacks(self._plan, self._prepared, "confirmation")
        before: PolicyFigures = {"attacks": attacks, "own_traffic": None}
        if verdict.worst_fault_rate(attacks) <= limit:
            return self._published(self._summary(before, None))

        trained = self._train()
        files, plan = self._write(trained)
        with prepared_workers(plan, self._screen) as hardened:
            attacks = proof.attacks(plan, hardened, "after")
            self._screen.print()
            own = proof.own_traffic(hardened.workers, self._settings.episodes, "The new policy")
        before["own_traffic"] = proof.own_traffic(self._workers, own["episodes"], "The original")
        summary = self._summary(before, {"attacks": attacks, "own_traffic": own})
        for outcome, causes in proof.gates(plan):
            summary["gates"].append(outcome)
            summary["causes"] += causes
        summary["files"], state = files, trained.state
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
        settings, (workers, checked, twin, _), seconds = self._settings, self._prepared, None
        if minutes := settings.total_minutes:
            total_s, used_s = 60 * minutes, time.monotonic() - self._began
            before_s, after_s = (share * total_s for share in self._proof.shares)
            # The later tests will take as long to start as the earlier ones did.
            later_s = after_s + max(used_s - before_s, 0)
            seconds = max(total_s - used_s - later_s, _LEAST_TRAINING * total_s)
        teams = read_stored(self._proof.path_of("fresh") / ATTACKERS, BestTeams).teams
        shielded = self._road if self._road and has_shield(self._road.highway) else None
        arena = Arena(twin, workers.facts, self._traits.capacity, shielded)
        self._screen.print()
        try:
            if not twin.facts:
                raise Mismatch(twin.difference)
            seed, is_slow = settings.seed_of("league"), twin.facts.has_slow_resets
            league = League(seed, checked.attackers, is_slow, teams)
            training = Retraining(self._original.network, settings, arena, league, self._folder)
            return training.run(seconds, self._screen)
        except Mismatch as mismatch:
            raise RunStopped(f"the compiled twin has ceased to match: {mismatch}.") from None

    def _write(self, trained: Retrained) -> tuple[list[str], EnvStressConfig]:
        """The names of the files, and a plan whose victim is what they hold."""
        original, setup, path = self._workers.facts.victim, self._plan.setup, self._folder.path
        contents = {HARDENED_ONNX: writing.as_onnx(trained.policy)}
        victim: object
        if not self._is_guard:
            contents[HARDENED_ZIP] = writing.as_sb3(Path(original.name), trained.policy)
            for file in self._original.statistics:
                contents[STATISTICS] = file.read_bytes()
            victim = path / HARDENED_ZIP
        elif original.name.startswith(UNNAMED):
            victim = Guarded(setup.victim, path.resolve() / HARDENED_ONNX, setup.batched)
        else:
            contents[HARDENED_PY] = writing.as_guarded(original, path)
            victim = f"{path / HARDENED_PY}:{GUARDED}"
        with self._folder.writing():
            for name, content in contents.items():
                write_atomically(path / name, content)
        return list(contents), replace(self._plan, setup=replace(setup, victim=victim))

    def _summary(self, before: PolicyFigures, after: PolicyFigures | None) -> HardenSummary:
        settings, facts, path = self._settings, self._workers.facts, self._folder.path
        shortfalls = list(verdict.shortfalls(before, after, settings)) if after else []
        speeds = self._traits.lowest_speed, self._plan.setup.scenario.min_speed
        cautions = verdict.cautions(after or before, settings.max_fault_rate, *speeds)
        slow = [_REAL_STEPS] if after and not self._traits.has_reward else []
        return {
            "format": FORMAT,
            "tether": __version__,
            "date": datetime.now(UTC).isoformat(timespec="seconds"),
            "goal_met": not shortfalls,
            "headline": verdict.headline(before, after, not shortfalls),
            "shortfalls": shortfalls,
            "warnings": [*self._prepared.warnings, *cautions, *slow],
            "victim": relative_name(facts.victim.name, path),
            "victim_fingerprint": facts.victim.fingerprint,
            "env": relative_name(self._plan.setup.env.name, path),
            "max_fault_rate": settings.max_fault_rate,
            "min_return": settings.min_return,
            "max_changed": settings.max_changed if self._is_guard else None,
            "files": [],
            "before": before,
            "after": after,
            "causes": [],
            "gates": [],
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
