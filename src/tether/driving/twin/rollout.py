"""A batch of episodes as the twin played them, from which any one can be taken to be judged."""

from typing import NamedTuple

import numpy as np

from tether.driving.highway_env.simulator import Played
from tether.driving.lanegraph.attack import Attack, CarCommand
from tether.driving.lanegraph.conflicts import Conflicts
from tether.driving.lanegraph.graph import Road, roads_after
from tether.driving.lanegraph.recording import Recording, Touch
from tether.driving.trajectory import Motion, Role
from tether.driving.twin.arrays import NONE
from tether.driving.twin.attackers.teams import Lineup
from tether.driving.twin.batch import LiveBatch
from tether.driving.twin.dynamics import Frames
from tether.driving.twin.model import COMMANDED, FREE, OBSTACLE, VICTIM, Bodies, TwinState
from tether.driving.twin.programs import Advanced
from tether.driving.twin.reading.environment import TwinReader
from tether.runtime.trees import take


class PlayedDecision(NamedTuple):
    """Each array has the batch's rows on its first axis."""

    before: TwinState
    observation: object
    action: np.ndarray | None
    accelerations: np.ndarray
    sides: np.ndarray
    frames: Frames
    after: Bodies
    """Before any car has left or arrived."""
    reward: np.ndarray | None


class TwinRollout:
    """The arrays have an entry for each episode."""

    def __init__(
        self,
        reader: TwinReader,
        conflicts: Conflicts,
        seeds: list[int],
        lineup: Lineup,
        slots: np.ndarray,
    ) -> None:
        self.reader, self.conflicts, self.seeds = reader, conflicts, seeds
        self.lineup, self.takeovers, self.slots = lineup, lineup.takeovers, slots
        self.decisions: list[PlayedDecision] = []
        self.rows, self.firsts, self.lengths = np.zeros((3, len(seeds)), int)
        """An episode is in one row, for so many of the `decisions` from its first on."""
        self.ended, self.crashed, self.overflowed = np.zeros((3, len(seeds)), bool)
        """The last says whether a car arrived for which the twin had no slot."""
        self.left_road, self.attackers_crashed = np.zeros((2, len(seeds)), bool)
        """The second leaves out a crash in the same decision as the victim's."""
        self.room_m = np.full(len(seeds), np.inf)

    def assign(self, rows: np.ndarray, episodes: np.ndarray) -> None:
        """These episodes begin with the next decision."""
        self.rows[episodes], self.firsts[episodes] = rows, len(self.decisions)

    def add(
        self, played: PlayedDecision, moved: Advanced, batch: LiveBatch, ended: np.ndarray
    ) -> None:
        """`batch` is as the decision has left it, with its episodes still live."""
        rows, bodies = np.flatnonzero(batch.live), batch.world.bodies
        episodes = batch.episodes[rows]
        self.decisions.append(played)
        self.lengths[episodes] += 1
        self.ended[episodes], self.crashed[episodes] = ended[rows], bodies.crashed[rows, VICTIM]
        self.room_m[episodes] = np.minimum(self.room_m[episodes], moved.room_m[rows])
        steers = bodies.driver[rows, VICTIM] == FREE
        self.left_road[episodes] |= steers & ~moved.status.on_road[rows]
        wrecks = (played.after.crashed & (played.after.driver == COMMANDED))[rows].any(1)
        self.attackers_crashed[episodes] |= wrecks & ~self.crashed[episodes]
        if (has_new := batch.world.numbered > moved.world.numbered).any():
            newest = np.where(bodies.present, bodies.number, NONE).max(1)
            self.overflowed[episodes] |= (has_new & (newest < moved.world.numbered))[rows]

    def of(self, episode: int) -> list[PlayedDecision]:
        return self.decisions[self.firsts[episode] : self.firsts[episode] + self.lengths[episode]]

    def attack(self, episode: int) -> Attack:
        taken, row = self.takeovers[episode], self.rows[episode]
        rows = (
            map(CarCommand, x.accelerations[row].tolist(), x.sides[row].tolist())
            for x in self.of(episode)
        )
        return Attack(self.seeds[episode], taken, tuple(tuple(x)[: len(taken)] for x in rows))

    def played(self, episode: int) -> Played:
        """It has no rewards, and no actions in words."""
        decisions, row = self.of(episode), self.rows[episode]
        return Played(
            self.attack(episode),
            self._recording(episode, decisions),
            self.conflicts,
            bool(self.crashed[episode]),
            bool(self.ended[episode]),
            [None if x.action is None else x.action[row] for x in decisions],
            [],
            [take(x.observation, row) for x in decisions],
            [],
            [float(x.after.speed[row, VICTIM]) for x in decisions],
        )

    def _recording(self, episode: int, decisions: list[PlayedDecision]) -> Recording:
        model, per_decision = self.reader.spec.model, self.reader.spec.frames
        row = self.rows[episode]
        first = Bodies._make(x[row] for x in decisions[0].before.bodies)
        opening = Frames._make([*first[:4], first.target_lane, np.full(len(first.x), NONE)])
        *poses, lanes, partners = (
            np.concatenate([start[None], *(x.frames[n][row] for x in decisions)])
            for n, start in enumerate(opening)
        )
        drivers, numbers, planned, crashed = (
            np.array([getattr(x.after, name)[row] for x in decisions])
            for name in ("driver", "number", "route", "crashed")
        )
        is_there, count = drivers >= OBSTACLE, int(numbers[drivers >= OBSTACLE].max()) + 1
        during = np.maximum(np.arange(len(lanes)) - 1, 0) // per_decision
        frames, slots = np.nonzero(is_there[during])
        bodies = numbers[during[frames], slots]
        values, targets = (
            np.full((4, len(lanes), count), np.nan),
            np.full((len(lanes), count), NONE),
        )
        values[:, frames, bodies], targets[frames, bodies] = (
            np.array(poses)[:, frames, slots],
            lanes[frames, slots],
        )
        # Of a body's entries, the last is the one that stays.
        last = np.zeros((3, count), int)
        last[:, numbers[is_there]] = drivers[is_there], planned[is_there], crashed[is_there]
        driver, route, is_wreck = last

        roles: dict[int, Role] = {int(x): "obstacle" for x in np.flatnonzero(driver == OBSTACLE)}
        roles |= {x.car: "attacker" for x in self.takeovers[episode]}
        roles[int(first.number[VICTIM])] = "victim"
        touches: dict[tuple[int, int], Touch] = {}
        for frame, slot in np.argwhere(partners != NONE).tolist():
            one, another = sorted(numbers[during[frame], [slot, partners[frame, slot]]].tolist())
            touches.setdefault((one, another), Touch(frame, one, another))
        is_wreck[driver == OBSTACLE] = True
        sizes = np.array([(model.car.length, model.car.width), model.obstacle_size])
        return Recording(
            self.conflicts.graph,
            model.frame_s,
            per_decision,
            tuple(roles.get(number, "background") for number in range(count)),
            sizes[(driver == OBSTACLE).astype(int)],
            Motion(*values),
            tuple(
                self._route(targets[:, n], route[n]) if driver[n] > FREE else None
                for n in range(count)
            ),
            tuple(x for x in touches.values() if is_wreck[x.one] and is_wreck[x.another]),
        )

    def _route(self, lanes: np.ndarray, planned: int) -> tuple[Road, ...]:
        lanes = lanes[lanes != NONE]
        changes = np.diff(self.reader.spec.model.lanes.road[lanes], prepend=NONE) != 0
        driven = [self.conflicts.graph.lanes[lane].road for lane in lanes[changes].tolist()]
        return *driven, *roads_after(driven[-1], self.reader.routes.roads[planned])
