"""Measure teams on fresh episodes: the rates and costs of summary.json."""

from collections.abc import Iterable
from dataclasses import replace
from typing import cast

import jax
import numpy as np

from tether.driving.simulator import Start
from tether.nn import Policy
from tether.spec.limits import CostSummary
from tether.store import SavedPolicy
from tether.store.summary import RATES, EvaluationSummary, TeamRates
from tether.stresstest.analysis.crashes import judge
from tether.stresstest.analysis.published_score import has_layouts, solve_layouts
from tether.stresstest.episodes.attacker_policies import (
    AttackerPolicy,
    random_lawful,
    steady,
    trained,
)
from tether.stresstest.episodes.runner import EpisodeRunner, Episodes, draw_starts
from tether.stresstest.search.archive import Failure, FailureArchive
from tether.stresstest.search.logits import idling, sharper
from tether.stresstest.search.selection import best_on_new_episodes, goal_rate, within_limits
from tether.training.config import Config
from tether.training.evaluation.best_policy import BestPolicies
from tether.training.evaluation.intervals import cost_report, rate_interval

_Events = dict[str, np.ndarray]
"""By the name of a rate, whether each episode counts towards it."""


class Evaluation:
    """Plays the trained attackers and the baselines from the same fresh starts."""

    def __init__(
        self, runner: EpisodeRunner, config: Config, episodes: int, archive: FailureArchive
    ) -> None:
        self._runner, self._scenario, self._config = runner, runner.task.scenario, config
        self._episodes, self._archive = episodes, archive
        self._rng = np.random.default_rng([config.seed, 1])
        self.failures: list[Failure] = []
        """The episodes that met the scenario's goal, of the teams whose actions can be replayed."""

    def best(self, finalists: BestPolicies, last: SavedPolicy) -> SavedPolicy:
        starts = draw_starts(self._scenario, self._episodes, self._rng)

        def trial(policy: Policy) -> tuple[float, dict[str, CostSummary]]:
            team = trained(last._replace(policy=policy), self._rng)
            events, costs = self._gathered(
                (x, x.final_info) for x in self._runner.batches(team, starts)
            )
            return float(events[goal_rate(self._scenario.goal)].mean()), costs

        def variants(policy: Policy) -> list[Policy]:
            # The published goal keeps its published way of choosing.
            changes = (sharper, idling) if self._scenario.goal == "fault" else ()
            return [change(policy, self._scenario) for change in changes]

        return last._replace(policy=best_on_new_episodes(finalists, last.policy, trial, variants))

    def figures(self, best: SavedPolicy) -> EvaluationSummary:
        runner, idle = self._runner, steady(self._scenario.actions.idle)
        starts = draw_starts(self._scenario, self._episodes, self._rng)
        teams = {
            "trained": (runner, trained(best, self._rng)),
            "steady": (runner, idle),
            "random": (runner, random_lawful(self._rng)),
            "traffic": (runner.on(replace(runner.task, traffic=True)), idle),
        }
        measured = {name: self._measure(name, *team, starts) for name, team in teams.items()}
        rates, costs = {name: x[0] for name, x in measured.items()}, measured["trained"][1]
        for name, team in teams.items() if has_layouts(self._scenario) else ():
            solved = solve_layouts(*team, self._rng)
            rates[name]["layouts_solved"], rates[name]["episodes_to_solve"] = solved
        return {
            "episodes": self._episodes,
            **rates.pop("trained"),
            "costs": costs,
            "limits_met": within_limits(costs),
            "baselines": rates,
        }

    def _measure(
        self, name: str, runner: EpisodeRunner, team: AttackerPolicy, starts: Start[np.ndarray]
    ) -> tuple[TeamRates, dict[str, CostSummary]]:
        def judged(played: Episodes) -> tuple[Episodes, _Events]:
            crashes = judge(runner.task, played)
            if not runner.task.traffic:
                self._archive.enter(played, crashes, name)
                self.failures += [
                    Failure(played.concrete(index), crash, name)
                    for index, crash in enumerate(crashes)
                    if crash and (crash.fault or self._scenario.goal == "crash")
                ]
            valid = np.array([bool(crash and crash.valid) for crash in crashes])
            return played, played.final_info | {"valid_failure_rate": valid}

        events, costs = self._gathered(map(judged, runner.batches(team, starts)))
        rates: dict[str, object] = {rate: float(events[rate].mean()) for rate in RATES}
        rates["intervals"] = {rate: rate_interval(events[rate]) for rate in RATES}
        return cast(TeamRates, rates), costs

    def _gathered(
        self, batches: Iterable[tuple[Episodes, _Events]]
    ) -> tuple[_Events, dict[str, CostSummary]]:
        parts = [(played.totals(self._config.cost_discount), events) for played, events in batches]
        totals, events = jax.tree.map(lambda *values: np.concatenate(values), *parts)
        return events, cost_report(totals, self._runner.task.spec, self._config.limits)
