"""Go-Explore (Ecoffet et al. 2021): return to rare situations, near misses and rare failures.

Every episode is played from its start, so a victim that keeps state is tested as it would drive.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tether.driving.attack_task import ATTACKERS
from tether.driving.scenario import Scenario
from tether.driving.simulator import Start
from tether.driving.trajectory import CAR_LENGTH_M
from tether.runtime.trees import take
from tether.spec import Observation
from tether.stresstest.analysis.crashes import Crash
from tether.stresstest.episodes.attacker_policies import AttackerPolicy
from tether.stresstest.episodes.concrete_scenario import ConcreteScenario, ScenarioTable, stacked
from tether.stresstest.episodes.runner import EpisodeRunner, Episodes, draw_starts
from tether.stresstest.search.archive import Reservoir

StoredCells = list[list[tuple[int, int, int, float, int]]]

_FREE = -1
# How the episodes are shared out, and the mean time by which each sort leaves its cell early.
_SHARES = {"situations": 0.4, "near misses": 0.2, "failures": 0.3, "fresh starts": 0.1}
_BEFORE_SITUATION_S, _BEFORE_DANGER_S = 0.5, 2.0
# A cell's weight grows this many times for each car beside the victim, and falls with its margin.
_PER_NEIGHBOUR, _MARGIN_SCALE_M = 4.0, 2.0
_MOST_BLENDED, _LANE_SWAPS = 0.1, 0.03
_REPEAT_SHARE, _TEAM_SHARE = 0.5, 0.25
_HABIT_SHAPE = 0.5
"""Of the Dirichlet distribution from which a car's odds for its actions are drawn."""
_PRUDENT_SHARE = 0.5
"""These episodes keep to the team's mask. The others try what it leaves out."""


@dataclass
class _Cell:
    """A moment worth returning to: `decision` decisions into a concrete scenario."""

    concrete: ConcreteScenario
    decision: int
    weight: float
    visits: int = 0


class _Restart(NamedTuple):
    concrete: ConcreteScenario
    kept: int
    """Decisions that are played as they were."""


class GoExplore:
    """An archive of cells, and the episodes that restart from them with variations."""

    def __init__(
        self, runner: EpisodeRunner, failures: Reservoir, rng: np.random.Generator
    ) -> None:
        self._runner, self._failures, self._rng = runner, failures, rng
        self._scenario = runner.task.scenario
        self._situations: dict[int, _Cell] = {}
        self._near_misses: dict[int, _Cell] = {}
        self.seen: list[Observation] = []
        """What the attackers saw at each decision of the last episodes played."""

    def play(self, count: int, team: AttackerPolicy) -> Episodes:
        """New episodes, some of which `team` finishes. One that turns unlawful stops there."""
        scenario, rng = self._scenario, self._rng
        fresh = draw_starts(scenario, count, rng)
        restarts = self._restarts(count)
        nothing = np.zeros((0, scenario.attackers), np.int8)
        restarts += [
            _Restart(ConcreteScenario(Start(*(values[row] for values in fresh)), nothing), 0)
            for row in range(len(restarts), count)
        ]
        starts, actions = stacked([restart.concrete for restart in restarts], scenario)
        kept, length = np.array(
            [(restart.kept, len(restart.concrete.actions)) for restart in restarts]
        ).T
        # Some attackers go on as they did, which keeps most of what made the cell promising.
        repeats = rng.random((count, 1, scenario.attackers)) < _REPEAT_SHARE
        until = np.where(repeats, length[:, None, None], kept[:, None, None])
        actions = np.where(np.arange(scenario.horizon)[:, None] < until, actions, _FREE)
        return self._runner.play(
            self._varied(actions, team),
            self._perturbed(starts, fresh),
            lambda states: states.monitor.lawful,
        )

    def learn(self, episodes: Episodes, crashes: list[Crash | None]) -> None:
        states, horizon = episodes.states, self._scenario.horizon
        codes, crowding = cell_codes(episodes, self._scenario)
        decisions = np.arange(len(codes))[:, None]
        usable = np.asarray(states.monitor.lawful & ~states.monitor.touched.any(axis=2))
        usable &= (decisions <= episodes.length) & (decisions < horizon)
        concrete = functools.cache(episodes.concrete)

        times, rows = np.nonzero(usable)
        for code, first, count in zip(
            *(x.tolist() for x in np.unique(codes[usable], return_index=True, return_counts=True)),
            strict=True,
        ):
            decision, episode = int(times[first]), int(rows[first])
            cell = self._situations.get(code)
            if cell is None:
                weight = _PER_NEIGHBOUR ** crowding[decision, episode]
                cell = self._situations[code] = _Cell(concrete(episode), decision, weight)
            elif decision <= cell.decision:  # An earlier arrival leaves more time to go on.
                cell.concrete, cell.decision = concrete(episode), decision
            cell.visits += count

        margins = np.asarray(states.monitor.margin_m)
        for episode, crash in enumerate(crashes):
            if crash and crash.valid:
                continue
            decision = int(margins[: episodes.length[episode] + 1, episode].argmin())
            weight = float(np.exp(-margins[decision, episode] / _MARGIN_SCALE_M))
            code = int(codes[max(decision - 1, 0), episode])
            cell = self._near_misses.setdefault(code, _Cell(concrete(episode), decision, weight))
            if weight > cell.weight:
                cell.concrete, cell.decision, cell.weight = concrete(episode), decision, weight

    def stored(self, table: ScenarioTable) -> StoredCells:
        return [
            [
                (code, table.number(x.concrete), x.decision, x.weight, x.visits)
                for code, x in own.items()
            ]
            for own in (self._situations, self._near_misses)
        ]

    def restore(self, stored: StoredCells, table: ScenarioTable) -> None:
        self._situations, self._near_misses = (
            {row[0]: _Cell(table.entries[row[1]], *row[2:]) for row in own} for own in stored
        )

    def _restarts(self, count: int) -> list[_Restart]:
        """Fewer than `count`: the rest begin afresh."""
        shares = np.array(
            [
                share * (sort != "failures" or bool(self._failures.kept))
                for sort, share in _SHARES.items()
            ]
        )
        novel, missed, failed, _ = self._rng.multinomial(count, shares / shares.sum())
        cells = [(cell, _BEFORE_SITUATION_S) for cell in self._draw(self._situations, novel)]
        cells += [(cell, _BEFORE_DANGER_S) for cell in self._draw(self._near_misses, missed)]
        cells += [(cell, _BEFORE_DANGER_S) for cell in self._rare_failures(failed)]
        decision_s = self._scenario.timing.decision_s
        return [
            _Restart(
                cell.concrete, max(cell.decision - round(self._rng.exponential(s / decision_s)), 0)
            )
            for cell, s in cells
        ]

    def _draw(self, cells: dict[int, _Cell], count: int) -> list[_Cell]:
        known = list(cells.values())
        if not known:
            return []
        weights = np.array([cell.weight / (1 + cell.visits) ** 0.5 for cell in known])
        drawn = [known[i] for i in self._rng.choice(len(known), count, p=weights / weights.sum())]
        for cell in drawn:
            cell.visits += 1
        return drawn

    def _rare_failures(self, count: int) -> list[_Cell]:
        """A stratum is drawn the less, the more of its failures are known."""
        if not count:
            return []
        strata = list(self._failures.kept.values())
        weights = 1 / np.array([self._failures.counts[x] for x in self._failures.kept])
        drawn = self._rng.choice(len(strata), count, p=weights / weights.sum())
        chosen = [strata[i][self._rng.integers(len(strata[i]))].concrete for i in drawn]
        return [_Cell(concrete, len(concrete.actions), 1.0) for concrete in chosen]

    def _perturbed(self, starts: Start[np.ndarray], fresh: Start[np.ndarray]) -> Start[np.ndarray]:
        """A blend of two starts is again one that the scenario could draw."""
        share = _MOST_BLENDED * self._rng.random((len(starts.x), 1))
        swapped = self._rng.random(starts.lane.shape) < _LANE_SWAPS
        return starts._replace(
            x=starts.x + share * (fresh.x - starts.x),
            lane=np.where(swapped, fresh.lane, starts.lane),
        )

    def _varied(self, planned: np.ndarray, team: AttackerPolicy) -> AttackerPolicy:
        """Where the plan is free: the team's actions, or random ones by each car's own habits."""
        rng, (count, _, attackers) = self._rng, planned.shape
        by_team = rng.random((count, 1)) < _TEAM_SHARE
        idle = self._scenario.actions.idle
        self.seen = seen = []
        action_rate = rng.random((count, attackers))
        habits = rng.gamma(_HABIT_SHAPE, size=(count, attackers, len(self._scenario.actions.names)))
        prudent = rng.random((count, 1, 1)) < _PRUDENT_SHARE

        def act(decision: int, allowed: np.ndarray, observation: Observation) -> np.ndarray:
            seen.append(observation)
            choices, mask = allowed[:count], observation.action_mask[ATTACKERS]
            if mask is not None:
                choices = np.where(prudent, np.asarray(mask)[:count], choices)
            urges = habits / rng.exponential(size=habits.shape)
            urges[rng.random(action_rate.shape) >= action_rate, idle] = np.inf
            free = np.where(choices, urges, -1).argmax(axis=2)
            free = np.where(by_team, team(decision, allowed, observation)[:count], free)
            chosen = np.where(planned[:, decision] == _FREE, free, planned[:, decision])
            lawful = np.take_along_axis(allowed[:count], chosen[..., None], axis=2)[..., 0]
            return np.where(lawful, chosen, idle)

        return act


_EDGES_M = CAR_LENGTH_M * np.array([0.5, 1.5, 3.0, 6.0])
_EMPTY = len(_EDGES_M)


def cell_codes(episodes: Episodes, scenario: Scenario) -> tuple[np.ndarray, np.ndarray]:
    """Over [decisions, episodes]: a number for each situation, and how hemmed in the victim is.

    A situation is the victim's speed and last action, and the distance, in bands, to the nearest
    car ahead, behind, to the left, to the right and further to the side.
    """
    cars, victim = take(episodes.frames, np.s_[:: scenario.timing.frames]), scenario.victim
    lanes = np.round(cars.y / scenario.road.lane_width_m).astype(int)
    lane, target = lanes[..., victim], cars.steered_for[..., victim]
    ahead = np.delete(cars.x - cars.x[..., victim, None], victim, axis=-1)
    beside = np.delete(lanes, victim, axis=-1) - lane[..., None]
    code, crowding = np.zeros(lane.shape, np.int64), np.zeros(lane.shape)

    def note(value: np.ndarray, choices: int) -> None:
        code[...] = code * choices + value

    for region in (
        (beside == 0) & (ahead > 0),
        (beside == 0) & (ahead < 0),
        beside == -1,
        beside == 1,
        np.abs(beside) > 1,
    ):
        distance = np.where(region, np.abs(ahead), np.inf)
        band = np.digitize(distance.min(axis=-1), _EDGES_M)
        nearest = np.take_along_axis(ahead, distance.argmin(axis=-1)[..., None], -1)[..., 0]
        note(np.where((band > 0) & (band < _EMPTY) & (nearest > 0), band + _EMPTY, band), 9)
        crowding += 1 - band / _EMPTY
    note((lane == 0) + 2 * (lane == scenario.road.lanes - 1), 4)
    note(np.clip(np.round(cars.speed[..., victim] / 5).astype(int), 0, 9), 10)
    note(np.sign(target - lane) + 1, 3)
    note(np.asarray(episodes.states.victim_action), len(scenario.actions.names))
    return code, crowding
