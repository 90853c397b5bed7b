"""One stress test under one set of limits: search, evaluate, shrink, and write the run folder."""

import contextlib
import warnings
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from importlib import metadata
from typing import Any

import numpy as np

from tether._version import __version__
from tether.envs import FixedPolicy
from tether.film import Film
from tether.hosts.references import relative_name
from tether.nn import Policy
from tether.report import render_report
from tether.report.verdict import judge
from tether.store import RunFolder, write_policy
from tether.store.files import write_atomically
from tether.store.folder import CHECKPOINTS, POLICY, REPORT, SUMMARY, read_metrics
from tether.stresstest.findings import CaseWriter
from tether.stresstest.hunt import Hunt
from tether.stresstest.planning import Plan
from tether.stresstest.playing import Player, draw_starts
from tether.stresstest.summary import FORMAT, Evaluation
from tether.stresstest.victims.checks import RANDOM_VICTIM
from tether.training.config import stored_in
from tether.training.display import console
from tether.training.stopwatch import Stopwatch

_STEPS_FOR_EACH_SHRUNK, _FEWEST_SHRUNK, _MOST_SHRUNK = 5000, 24, 1000
_HURRIED_EPISODES = 200


@dataclass
class Trial:
    plan: Plan
    folder: RunFolder
    quiet: bool
    farm: FixedPolicy | None = None
    """The victim, in workers."""
    summary: dict[str, Any] = field(default_factory=dict)
    _films: dict[int, Film] = field(default_factory=dict)

    def run(self, first: Policy | None, introduce: bool = False) -> Policy:
        """Returns the best team. After Ctrl-C it writes what it has found, then passes that on.

        With `introduce`, it says what it assumes, as soon as the victim is known to answer.
        """
        victim, task, config = self.plan.victim, self.plan.task, self.plan.config
        player = Player(task, self.farm or victim.policy, victim.batched)
        screen, doubts = console(quiet=self.quiet), list(victim.warnings)
        hunt = Hunt(player, config, self.plan.explore, victim)
        # Cases are checked as `replay` plays them, where no controller is central.
        replayer = player.on(replace(task, central=False))
        writer = CaseWriter(replayer, victim, hunt.ledger, self.folder)
        interrupted: KeyboardInterrupt | None = None
        with Stopwatch() as clock:
            starts = draw_starts(task.scenario, player.width, np.random.default_rng(0))
            if not player.probe(starts) and not any("at random" in doubt for doubt in doubts):
                doubts.append(RANDOM_VICTIM.format(sign="the same start gave different actions"))
                warnings.warn(doubts[-1], stacklevel=1)
            if introduce:
                screen.print(self.plan.assumptions)
            try:
                with Stopwatch() as searching:
                    hunt.run(self.folder, self.quiet, first)
            except KeyboardInterrupt as stop:
                if hunt.latest is None:
                    raise
                interrupted = stop
            finally:
                if hunt.latest is not None:
                    writer.save_as_found()
            assert hunt.latest is not None
            episodes, sample = self.plan.options.episodes, hunt.steps // _STEPS_FOR_EACH_SHRUNK
            if interrupted:
                screen.print(
                    "Interrupted. The cases so far are saved; Ctrl-C again skips the rest."
                )
                episodes, sample = min(episodes, _HURRIED_EPISODES), 0

            screen.print(f"Evaluating on {episodes:,} fresh episodes, beside the baselines...")
            evaluation = Evaluation(player, config, episodes, hunt.ledger)
            best = hunt.latest if interrupted else evaluation.best(hunt.shortlist, hunt.latest)
            with self.folder.writing():
                write_policy(self.folder.path / POLICY, best)
            figures = evaluation.figures(best)
            if hunt.ledger.funnel["valid"]:
                screen.print("Shrinking the failures, and sorting them into kinds...")
            sample = min(max(sample, _FEWEST_SHRUNK), _MOST_SHRUNK)
            findings, self._films = writer.save(evaluation.failures, sample)

        funnel = hunt.ledger.funnel
        self.summary = {
            "format": FORMAT,
            "date": datetime.now(UTC).isoformat(timespec="seconds"),
            "victim": relative_name(victim.name, self.folder.path),
            "victim_fingerprint": victim.fingerprint,
            "warnings": doubts,
            "conditions": self.plan.conditions,
            "batched": victim.batched,
            "goal": task.scenario.goal,
            **figures,
            "valid_failures": funnel["valid"],
            "too_late_failures": funnel["at_fault"] - funnel["valid"],
            "first_valid_failure_step": hunt.ledger.first_valid_step,
            "funnel": dict(funnel),
            "train_steps": hunt.steps,
            "explore_steps": hunt.explore_steps,
            "train_seconds": hunt.earlier_seconds + searching.run_seconds,
            "compile_seconds": clock.compile_seconds,
            "interrupted": bool(interrupted),
            "sweep": None,
            **findings,
        }
        self.publish()
        if interrupted:
            screen.print(judge(self.summary).headline)
            screen.print(f"The findings so far are in {self.folder.path / REPORT}")
            raise interrupted
        for name in CHECKPOINTS:
            (self.folder.path / name).unlink(missing_ok=True)
        return best.policy

    def publish(self) -> None:
        """Write summary.json and report.html."""
        path = self.folder.path
        settings = stored_in(path, self.plan.config.record())
        page = render_report(self.summary, settings, read_metrics(path), self._films, _versions())
        with self.folder.writing():
            self.folder.write_json(SUMMARY, self.summary)
            write_atomically(path / REPORT, page.encode())


def _versions() -> dict[str, str]:
    versions = {"tether": __version__}
    for name in ("jax", "numpy", "highway-env"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
