"""One stress test in the user's environment: own traffic, search, evaluation, and findings."""

import contextlib
import time
from dataclasses import replace
from datetime import UTC, datetime

from tether.driving.highway_env.simulator import LONGEST_EPISODE_S
from tether.driving.trajectory import Trajectory
from tether.errors import printable
from tether.report import render_report
from tether.report.formatting import count
from tether.report.headline import overall_verdict
from tether.store.files import write_atomically
from tether.store.folder import REPORT, SEARCH_CHECKPOINT, SUMMARY, RunFolder, read_metrics
from tether.store.summary import FORMAT, StressSummary
from tether.stresstest.coverage.statement import coverage_of
from tether.stresstest.own_env.causes import EnvCauses
from tether.stresstest.own_env.checkpoint import RunState
from tether.stresstest.own_env.compiled.stages import TwinStages
from tether.stresstest.own_env.config import TWIN_STEPS, EnvStressConfig
from tether.stresstest.own_env.evaluation import own_traffic
from tether.stresstest.own_env.preparation import Prepared, prepared_workers
from tether.stresstest.own_env.stages import Stages
from tether.stresstest.run import library_versions
from tether.training.logging.display import console
from tether.training.loop import StopSignals
from tether.user_code.references import relative_name

_MOST_LOST = 0.2
"""The share of the twin's findings that may fail to recur before its rates are in doubt."""


class EnvStressRun:
    """Checks the setup, runs the stages in order, and writes the run folder."""

    summary: StressSummary

    def __init__(
        self, plan: EnvStressConfig, folder: RunFolder, quiet: bool, ray: str | int | None = None
    ) -> None:
        self._plan, self._folder, self._ray = plan, folder, ray
        self._screen = console(quiet=quiet)
        self._trajectories: dict[int, Trajectory] = {}

    def run(self, shared: Prepared | None = None) -> None:
        """After Ctrl-C or SIGTERM it reports briefly on what it has found, and passes that on."""
        plan, began = self._plan, time.monotonic()
        with (
            StopSignals() as stops,
            contextlib.nullcontext(shared)
            if shared
            else prepared_workers(plan, self._screen, self._ray) as prepared,
        ):
            state, plan, workers = self._begin(prepared), self._plan, prepared.workers
            if plan.minutes is not None:  # Starting and checking have used some of the budget.
                left = plan.minutes - (time.monotonic() - began) / 60
                plan = replace(plan, minutes=max(left, plan.minutes / 2))
            stages = TwinStages(plan, workers, state, self._screen, stops, self._twin)
            try:
                stages.own_traffic()
                stages.search()
                state.save(is_last=True)
                self._finish(stages, state)
            except KeyboardInterrupt:
                stops.forget()
                state.save(is_last=True)
                self._screen.print(
                    "Interrupted. The cases so far are saved; Ctrl-C again skips the rest."
                )
                stages.hurried = True
                stages.own_traffic()
                self._finish(stages, state)
                self._screen.print(overall_verdict(self.summary).headline)
                self._screen.print(f"The findings so far are in {self._folder.path / REPORT}")
                raise
            except (Exception, SystemExit):
                state.save(is_last=True)
                raise
        (self._folder.path / SEARCH_CHECKPOINT).unlink(missing_ok=True)

    def publish(self) -> None:
        """Write summary.json and report.html."""
        path, facts = self._folder.path, self._workers.facts
        about = {
            "Environment": self.summary.get("env", ""),
            "Episodes": self.summary.get("simulator_note", ""),
            "Clock": f"A decision lasts {facts.decision_s:.3g} s.",
        }
        drawn = read_metrics(path), self._trajectories, library_versions(), about
        page = render_report(self.summary, self._plan.record(facts.victim, path), *drawn)
        with self._folder.writing():
            self._folder.write_json(SUMMARY, self.summary)
            write_atomically(path / REPORT, page.encode())

    def _begin(self, prepared: Prepared) -> RunState:
        """Everything has been checked, so the folder may be touched."""
        plan, folder, scenario = self._plan, self._folder, self._plan.setup.scenario
        self._workers, self._checked, self._twin, self._warnings = prepared
        workers = prepared.workers
        if self._twin.facts and plan.has_default_budget:
            plan = self._plan = replace(plan, steps=TWIN_STEPS)
        state = RunState(plan, workers, folder, self._checked.attackers)
        if not folder.resumed:
            folder.open(plan.record(workers.facts.victim, folder.path))
        folder.start_log(state.counters.steps)
        state.save()
        allowances = (f"{x} {scenario.allowance(x):g}" for x in scenario.budgets.active)
        self._screen.print(f"Environment: {printable(self._conditions)}.")
        self._screen.print(printable(self._simulator_note))
        self._screen.print(f"Allowances for an attacker in one episode: {', '.join(allowances)}.")
        return state

    @property
    def _simulator_note(self) -> str:
        facts, difference = self._twin.facts, self._twin.difference
        if not facts:
            because = (
                f", because its compiled twin cannot match it: {difference}" if difference else ""
            )
            return f"Every episode is played in highway-env{because}."
        note = (
            "Attacks are played in a compiled twin. The own traffic and every reported case are "
            "played in highway-env."
        )
        if parts := " and ".join(facts.foreign_parts):
            note += f" Each step also goes through highway-env, for {parts}."
        return note

    @property
    def _conditions(self) -> str:
        fewest, most = self._checked.cars
        cars = count(most, "other car") if fewest == most else f"{fewest} to {most} other cars"
        name = relative_name(self._plan.setup.env.name, self._folder.path).rpartition("/")[2]
        attackers = count(self._checked.attackers, "attacker")
        return f"{name}, with {attackers} among its {cars}"

    def _finish(self, stages: Stages, state: RunState) -> None:
        figures, archive, counters = stages.evaluation(), state.archive, state.counters
        causes = EnvCauses(self._workers, self._twin)
        if not stages.hurried:
            if archive.count("valid"):
                self._screen.print("Looking for the causes of the failures...")
            causes.find(archive, self._plan.seed, stages.budget("causes"))
        if archive.state.kinds:
            self._screen.print("Shrinking the findings, and sorting them into kinds...")
        findings, self._trajectories = state.writer.save(
            stages.budget("shrinking"), state.familiarity, causes, self._twin.shrink
        )
        victim, setup, cautions = self._workers.facts.victim, self._plan.setup, list(self._warnings)
        cautions += *self._twin.warnings, *stages.warnings
        lost, twin = findings["unrepeatable_cases"], self._twin.facts
        if twin and lost > _MOST_LOST * (lost + findings["cases"]) + 1:
            cautions.append(
                f"{lost} of {lost + findings['cases']} findings from the compiled twin did not "
                "recur in highway-env, so the rates may be wrong. Give --simulator highway-env."
            )
        if endless := sum(not episode.ended for episode in state.own_traffic):
            cautions.append(
                f"The environment did not end {count(endless, 'episode')} in its own traffic, so "
                f"each was stopped after {LONGEST_EPISODE_S:g} s or more. Give it a time limit."
            )
        self.summary = {
            "format": FORMAT,
            "date": datetime.now(UTC).isoformat(timespec="seconds"),
            "victim": relative_name(victim.name, self._folder.path),
            "victim_fingerprint": victim.fingerprint,
            "warnings": cautions,
            "conditions": self._conditions,
            "simulator": "compiled" if twin else "highway-env",
            "simulator_note": self._simulator_note,
            "env": relative_name(setup.env.name, self._folder.path),
            "batched": victim.batched,
            "goal": setup.scenario.goal,
            "own_traffic": own_traffic(state.own_traffic),
            **figures,
            "valid_failures": archive.count("valid"),
            "too_late_failures": archive.count("too_late"),
            "off_road_failures": archive.count("off_road"),
            "needless_braking_failures": archive.count("needless_braking"),
            "first_valid_failure_step": counters.first_valid_step,
            "funnel": dict(archive.funnel),
            "search_episodes": counters.episodes,
            "search_crashes": counters.crashes,
            "train_steps": counters.steps,
            "explore_steps": counters.explore_steps,
            "train_seconds": counters.search_seconds,
            "compile_seconds": twin.compile_seconds if twin else 0.0,
            "interrupted": stages.hurried,
            "sweep": None,
            "coverage": coverage_of(archive.exposure.state, "twin" if twin else "highway-env"),
            **findings,
        }
        self.publish()
