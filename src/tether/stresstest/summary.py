"""Measure teams on fresh episodes: the rates and costs of summary.json."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from tether.envs.highway import Start
from tether.nn import Policy
from tether.store import SavedPolicy
from tether.stresstest import teams
from tether.stresstest.layouts import has_layouts, solve_layouts
from tether.stresstest.ledger import Failure, Ledger
from tether.stresstest.playing import Episodes, Player, draw_starts
from tether.stresstest.selection import Shortlist, within_limits
from tether.stresstest.verdicts import judge
from tether.training.config import Config
from tether.training.intervals import cost_report, rate_interval

FORMAT = 1
RATES = ("crash_rate", "clean_crash_rate", "fault_rate", "valid_failure_rate")


class Evaluation:
    def __init__(self, player: Player, config: Config, episodes: int, ledger: Ledger) -> None:
        self._player, self._config, self._episodes, self._ledger = player, config, episodes, ledger
        self._rng = np.random.default_rng([config.seed, 1])
        self.failures: list[Failure] = []
        """The episodes that met the scenario's goal, of the teams whose actions can be replayed."""

    def best(self, shortlist: Shortlist, last: SavedPolicy) -> SavedPolicy:
        starts = self._starts()

        def trial(policy: Policy) -> dict[str, Any]:
            team = teams.trained(last._replace(policy=policy), self._rng)
            batches = self._player.batches(team, starts)
            return self._figures((played, played.final(played.info)) for played in batches)

        return last._replace(policy=shortlist.winner(last.policy, trial))

    def figures(self, best: SavedPolicy) -> dict[str, Any]:
        player, starts, team = self._player, self._starts(), teams.trained(best, self._rng)
        figures = {"episodes": self._episodes, **self._measure(player, "trained", team, starts)}
        figures["limits_met"] = within_limits(figures["costs"])
        traffic = player.on(replace(player.task, traffic=True))
        untrained: dict[str, tuple[Player, teams.Team]] = {
            "steady": (player, teams.steady),
            "random": (player, teams.random_lawful(self._rng)),
            "traffic": (traffic, teams.steady),
        }
        baselines = {name: self._measure(x, name, y, starts) for name, (x, y) in untrained.items()}
        figures |= {"baselines": baselines} | self._layouts(player, team)
        for name, baseline in baselines.items():
            del baseline["costs"]
            baseline |= self._layouts(*untrained[name])
        return figures

    def _layouts(self, player: Player, team: teams.Team) -> dict[str, Any]:
        if not has_layouts(player.task):
            return {}
        solved, episodes = solve_layouts(
            player.task, lambda starts: player.play(team, starts), player.width, self._rng
        )
        return {"layouts_solved": solved, "episodes_to_solve": episodes}

    def _starts(self) -> Start:
        return draw_starts(self._player.task.scenario, self._episodes, self._rng)

    def _measure(
        self, player: Player, name: str, team: teams.Team, starts: Start
    ) -> dict[str, Any]:
        def judged(played: Episodes) -> tuple[Episodes, dict[str, np.ndarray]]:
            crashes = judge(player.task, played)
            if not player.task.traffic:
                self._ledger.enter(played, crashes, name)
                self.failures += [
                    Failure(played.script(index), crash, name)
                    for index, crash in enumerate(crashes)
                    if crash and (crash.fault or player.task.scenario.goal == "crash")
                ]
            valid = np.array([bool(crash and crash.valid) for crash in crashes])
            return played, played.final(played.info) | {"valid_failure_rate": valid}

        return self._figures(map(judged, player.batches(team, starts)))

    def _figures(self, batches: Iterable[tuple[Episodes, dict[str, np.ndarray]]]) -> dict[str, Any]:
        parts = [(played.totals(self._config.cost_discount), events) for played, events in batches]
        totals, events = jax.tree.map(lambda *values: np.concatenate(values), *parts)
        names = [name for name in RATES if name in events]
        return {
            **{name: float(events[name].mean()) for name in names},
            "intervals": {name: rate_interval(events[name]) for name in names},
            "costs": cost_report(totals, self._player.task.spec, self._config.limits),
        }
