"""One stress test under one set of limits: search, evaluate, shrink, and write the run folder."""

import contextlib
import warnings
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from importlib import metadata

import numpy as np

from tether._version import __version__
from tether.driving.trajectory import Trajectory
from tether.envs.wrappers.fixed_agents import FixedPolicy
from tether.nn import Policy
from tether.policies.loaders import RANDOM_VICTIM
from tether.report import render_report
from tether.report.headline import overall_verdict
from tether.runtime.stopwatch import Stopwatch
from tether.store import RunFolder, write_policy
from tether.store.files import write_atomically
from tether.store.folder import CHECKPOINTS, POLICY, REPORT, SUMMARY, read_metrics
from tether.store.summary import FORMAT, StressSummary
from tether.stresstest.analysis.evaluation import Evaluation
from tether.stresstest.cases.writer import CaseWriter
from tether.stresstest.config import StressConfig
from tether.stresstest.confirmation import confirmations
from tether.stresstest.coverage.statement import coverage_of
from tether.stresstest.episodes.runner import EpisodeRunner, draw_starts
from tether.stresstest.search.archive import Failure
from tether.stresstest.search.falsification import FalsificationSearch
from tether.stresstest.time_budget import TimeBudget
from tether.stresstest.warm_up import warming_up
from tether.training.config_files import stored_in
from tether.training.logging.display import console
from tether.user_code.references import relative_name

_HURRIED_EPISODES = 200


@dataclass
class StressRun:
    """The stages of one stress test, in order."""

    plan: StressConfig
    folder: RunFolder
    quiet: bool
    remote: FixedPolicy | None = None
    """The victim, in workers."""
    summary: StressSummary = field(init=False)
    _trajectories: dict[int, Trajectory] = field(default_factory=dict)

    def run(self, first: Policy | None, introduce: bool = False) -> Policy:
        """Returns the best team. After Ctrl-C it writes what it has found, then passes that on.

        With `introduce`, it says what it assumes, as soon as the victim is known to answer.
        """
        victim, task, config = self.plan.victim, self.plan.task, self.plan.config
        runner = EpisodeRunner(task, self.remote or victim.policy, victim.batched)
        screen, cautions = console(quiet=self.quiet), list(victim.warnings)
        budget = self.plan.budget()
        search = FalsificationSearch(runner, config, self.plan.explore, victim, budget)
        # Cases are checked as `replay` plays them, where no controller is central.
        replayer = runner.on(replace(task, central=False))
        writer = CaseWriter(replayer, victim, search.archive, self.folder)
        interrupted: KeyboardInterrupt | None = None
        with Stopwatch() as clock, warming_up(task):
            self._check_deterministic(runner, cautions)
            if introduce:
                screen.print(self.plan.assumptions)
            try:
                with Stopwatch() as searching:
                    search.run(self.folder, self.quiet, first)
            except KeyboardInterrupt as stop:
                if search.latest is None:
                    raise
                interrupted = stop
            finally:
                if search.latest is not None:
                    writer.save_as_found()
            assert search.latest is not None
            episodes = budget.evaluated()
            if interrupted:
                screen.print(
                    "Interrupted. The cases so far are saved; Ctrl-C again skips the rest."
                )
                episodes = min(episodes, _HURRIED_EPISODES)

            screen.print(f"Evaluating on {episodes:,} fresh episodes, beside the baselines...")
            evaluation = Evaluation(runner, config, episodes, search.archive)
            with warming_up(replace(task, traffic=True)):
                best = search.latest
                best = best if interrupted else evaluation.best(search.finalists, best)
                with self.folder.writing():
                    write_policy(self.folder.path / POLICY, best)
                figures = evaluation.figures(best)
            if not interrupted:
                self._find_causes(writer, search, evaluation.failures, budget)
            if search.archive.funnel["valid"]:
                screen.print("Shrinking the failures, and sorting them into kinds...")
            sample = budget.shrunk(0 if interrupted else search.steps)
            findings, self._trajectories = writer.save(
                evaluation.failures, sample, budget, lambda cases: confirmations(cases, victim)
            )

        funnel = search.archive.funnel
        self.summary = {
            "format": FORMAT,
            "date": datetime.now(UTC).isoformat(timespec="seconds"),
            "victim": relative_name(victim.name, self.folder.path),
            "victim_fingerprint": victim.fingerprint,
            "warnings": cautions,
            "conditions": self.plan.conditions,
            "simulator": "compiled",
            "batched": victim.batched,
            "goal": task.scenario.goal,
            **figures,
            "valid_failures": funnel["valid"],
            "too_late_failures": funnel["at_fault"] - funnel["valid"],
            "first_valid_failure_step": search.archive.first_valid_step,
            "funnel": dict(funnel),
            "train_steps": search.steps,
            "explore_steps": search.explore_steps,
            "train_seconds": search.earlier_seconds + searching.run_seconds,
            "compile_seconds": clock.compile_seconds,
            "interrupted": bool(interrupted),
            "sweep": None,
            "coverage": coverage_of(search.exposure.state, "straight road"),
            **findings,  # type: ignore[typeddict-item]  # It lacks the keys of --env.
        }
        self.publish()
        if interrupted:
            screen.print(overall_verdict(self.summary).headline)
            screen.print(f"The findings so far are in {self.folder.path / REPORT}")
            raise interrupted
        for name in CHECKPOINTS:
            (self.folder.path / name).unlink(missing_ok=True)
        return best.policy

    def _find_causes(
        self,
        writer: CaseWriter,
        search: FalsificationSearch,
        evaluated: list[Failure],
        budget: TimeBudget,
    ) -> None:
        count = budget.analysed(search.steps)
        team = [x for x in evaluated if x.found_by == "trained" and x.crash.valid][: count // 3]
        if found := search.archive.valid.sample(count):
            console(quiet=self.quiet).print("Looking for the causes of the failures...")
        writer.causes.find(found, team, self.plan.config.seed, budget.probing(search.steps))

    def _check_deterministic(self, runner: EpisodeRunner, cautions: list[str]) -> None:
        starts = draw_starts(self.plan.scenario, runner.width, np.random.default_rng(0))
        opening = RANDOM_VICTIM.partition(":")[0]
        if not runner.is_deterministic(starts) and not any(x.startswith(opening) for x in cautions):
            cautions.append(RANDOM_VICTIM.format(sign="the same start gave different actions"))
            warnings.warn(cautions[-1], stacklevel=1)

    def publish(self) -> None:
        """Write summary.json and report.html."""
        path = self.folder.path
        settings = stored_in(path, self.plan.config.record())
        drawn = read_metrics(path), self._trajectories
        page = render_report(self.summary, settings, *drawn, library_versions(), self.plan.facts)
        with self.folder.writing():
            self.folder.write_json(SUMMARY, self.summary)
            write_atomically(path / REPORT, page.encode())


def library_versions() -> dict[str, str]:
    versions = {"tether": __version__}
    for name in ("jax", "numpy", "highway-env"):
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
