"""Play batches of episodes in the twin, with some of its cars taken over."""

import math
import weakref
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np

from tether.driving.lanegraph.careful import REACTION_S, CarefulDriver
from tether.driving.lanegraph.conflicts import Conflicts
from tether.driving.lanegraph.graph import Road
from tether.driving.lanegraph.placement import options_of
from tether.driving.lanegraph.scenario import EnvScenario
from tether.driving.lanegraph.scene import Scene
from tether.driving.twin.arrays import NONE
from tether.driving.twin.attackers.paths import Paths
from tether.driving.twin.attackers.teams import Lineup, Opening, Team
from tether.driving.twin.batch import LiveBatch, Waiting, with_rows
from tether.driving.twin.model import COMMANDED, VICTIM, Bodies, TwinState
from tether.driving.twin.programs import BATCH, Programs
from tether.driving.twin.reading.environment import TwinReader, TwinStart
from tether.driving.twin.rollout import PlayedDecision, TwinRollout
from tether.driving.twin.sensing import Sensing
from tether.runtime.trees import stack, take


class BatchPolicy(Protocol):
    """A victim that plays many episodes at once."""

    def act(self, observations: object, first: np.ndarray, live: np.ndarray) -> np.ndarray:
        """An action for each row. Those of rows that are not `live` are not used."""


class TwinSimulator:
    """One environment and one victim: a policy, or the name of a built-in driver.

    Its methods go inside the environment's `in_use()`. It calls `on_decision` before each one.
    """

    def __init__(
        self,
        reader: TwinReader,
        conflicts: Conflicts,
        victim: BatchPolicy | str,
        scenario: EnvScenario,
        attackers: int,
        on_decision: Callable[[], None] = lambda: None,
    ) -> None:
        self.reader, self.spec, self.victim, self.scenario = reader, reader.spec, victim, scenario
        self.attackers, self.on_decision = attackers, on_decision
        self.paths = Paths(self.spec.model, reader.routes, conflicts)
        self._careful = CarefulDriver(scenario.conventions)
        self._reaction = max(int(REACTION_S / self.spec.model.frame_s + 1e-9), 1)
        frames = math.gcd(self.spec.frames, self._reaction * (victim == "careful"))
        self.programs = Programs(self.spec, scenario, reader.routes, self.paths, frames)
        self._openings = weakref.WeakKeyDictionary[TwinStart, Opening]()
        self._rerouted: dict[tuple[int, tuple[Road, ...]], int] = {}

    def play(
        self,
        sensing: Sensing,
        seeds: Sequence[int],
        teams: Sequence[Team],
        decisions: int | Sequence[int],
        histories: Sequence[Sequence[object]] = (),
    ) -> TwinRollout:
        """Attacks, each of which ends at the victim's crash or after its `decisions`.

        In each, a policy's car takes the actions of its history first, as in highway-env.
        """
        most = np.broadcast_to(decisions, len(seeds))
        starts = sensing.begin(seeds)
        lineup = Lineup(self.scenario, teams, list(map(self._opening, starts)))
        waiting, observations = self._taken_over(starts, lineup)
        batch = LiveBatch(self.programs, waiting, lineup)
        rollout = TwinRollout(self.reader, self.paths.conflicts, list(seeds), lineup, waiting.slots)
        rows, seen = np.flatnonzero(batch.live), take(observations, batch.episodes)
        victim, actions = np.zeros((4, BATCH)), None

        def drive(
            world: TwinState, frames: int, rows: np.ndarray | None = None
        ) -> np.ndarray | None:
            """`careful` reads scenes, one episode at a time."""
            if self.victim != "careful":
                return None
            victim[0], frame_s = victim[0] * (rows is not None), self.spec.model.frame_s
            for row in (np.flatnonzero(batch.live) if rows is None else rows).tolist():
                if (
                    frame := batch.decisions[row] * self.spec.frames + frames
                ) % self._reaction == 0:
                    scene = self.scene(world, row, frame * frame_s, self._reaction * frame_s)
                    top_speed = starts[batch.episodes[row]].victim_top_speed
                    victim[2, row], victim[0, row] = self._careful.command(scene, top_speed)
            return victim

        while batch.live.any():
            self.on_decision()
            sensing.assign(rows, batch.episodes[rows])
            rollout.assign(rows, batch.episodes[rows])
            drive(batch.world, 0, rows)
            if not isinstance(self.victim, str):
                actions = self.victim.act(seen, batch.decisions == 0, batch.live)
                for row in np.flatnonzero(batch.live).tolist() if histories else ():
                    if batch.decisions[row] < len(history := histories[batch.episodes[row]]):
                        actions[row] = history[batch.decisions[row]]
                victim[:] = self.spec.actions.controls(actions)
            before, commands = batch.world, batch.commands()
            moved = batch.advance(victim, commands, drive)
            drive(moved.world, 0)
            sensed = sensing.after(batch.decisions, actions, moved, batch.live)
            played = PlayedDecision(
                before, seen, actions, *commands, moved.frames, moved.world.bodies, sensed.reward
            )
            batch.world, seen, ended, _ = sensed
            rollout.add(played, moved, batch, ended)
            batch.live &= ~ended & ~played.after.crashed[:, VICTIM]
            batch.live &= batch.decisions < most[batch.episodes]
            # A regulated road is quickest if it regulates all episodes in the same frames.
            frames = len(rollout.decisions) * self.spec.frames
            is_in_step = frames % (self.spec.model.regulation_frames or 1) == 0
            rows = batch.refill() if is_in_step or not batch.live.any() else rows[:0]
            if len(rows):
                seen = with_rows(seen, rows, take(observations, batch.episodes[rows]))
        return rollout

    def scene(
        self, world: TwinState, row: int, time_s: float, decision_s: float | None = None
    ) -> Scene:
        bodies = Bodies._make(x[row] for x in world.bodies)
        return self.paths.scene(bodies, time_s, decision_s or self.spec.decision_s)

    def _taken_over(self, starts: list[TwinStart], lineup: Lineup) -> tuple[Waiting, object]:
        """The episodes' beginnings, and their first observations."""
        distinct = {start: number for number, start in enumerate(dict.fromkeys(starts))}
        stacked = stack([(start.world, start.observation) for start in distinct])
        world, observations = take(stacked, np.array([distinct[start] for start in starts]))
        bodies, slots = world.bodies, np.full((len(starts), self.attackers), NONE, np.int32)
        for row, (taken, opening) in enumerate(zip(lineup.takeovers, lineup.openings, strict=True)):
            for column, (car, route) in enumerate(taken):
                slot = slots[row, column] = car + (car < opening.scene.victim)
                if route is not None:
                    bodies.route[row, slot] = self._route(int(bodies.target_lane[row, slot]), route)
        rows, columns = np.nonzero(slots != NONE)
        bodies.driver[rows, slots[rows, columns]] = COMMANDED
        bodies.checks_collisions[rows, slots[rows, columns]] = True
        if self.victim == "careful":
            bodies.driver[:, VICTIM], bodies.checks_collisions[:, VICTIM] = COMMANDED, True
        return Waiting(world, slots, np.zeros(len(starts), int)), observations

    def _opening(self, start: TwinStart) -> Opening:
        if start not in self._openings:
            scene = self.paths.scene(start.world.bodies, 0.0, self.spec.decision_s)
            cars = [n for n, x in scene.bodies.items() if x.path and n != scene.victim]
            self._openings[start] = Opening(scene, start.top_speed, *options_of(scene, cars))
        return self._openings[start]

    def _route(self, lane: int, roads: tuple[Road, ...]) -> int:
        if (lane, roads) not in self._rerouted:
            steps = [self.reader.routes.lanes[lane], *((*road, None) for road in roads)]
            self._rerouted[lane, roads] = self.reader.routes.number(steps)
        return self._rerouted[lane, roads]
