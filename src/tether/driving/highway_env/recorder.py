"""Record every frame of a highway-env episode, and read scenes from it."""

import cmath
import copy
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
from highway_env.envs.common.abstract import AbstractEnv
from highway_env.road.road import LaneIndex
from highway_env.vehicle.objects import RoadObject

from tether.driving.lanegraph.conflicts import Conflicts
from tether.driving.lanegraph.graph import JOINT_M, Path, Road, roads_after
from tether.driving.lanegraph.recording import Recording, Touch
from tether.driving.lanegraph.scene import RoadUser, Scene
from tether.driving.trajectory import Motion, Role

_Pose = tuple[float, float, float, float]


class _StepHook:
    """Stands in for `road.step`. A copy of the road, such as a planner makes, is not recorded."""

    def __init__(self, step: Callable[[float], None], after: Callable[[float], None]) -> None:
        # An environment may keep its road, and so the hook of an earlier episode.
        self._step: Callable[[float], None] = step._step if isinstance(step, _StepHook) else step
        self._after = after

    def __call__(self, dt: float) -> None:
        self._step(dt)
        self._after(dt)

    def __reduce__(self) -> tuple[Callable[[object], object], tuple[object]]:
        return _itself, (self._step,)


def _itself(value: object) -> object:
    return value


class Recorder:
    """The bodies of one episode, from a reset environment on. See `Recording` for their numbers."""

    def __init__(self, core: AbstractEnv, conflicts: Conflicts) -> None:
        self.core, self.conflicts = core, conflicts
        self.bodies: list[RoadObject] = []
        self.frame_s = 1 / float(core.config["simulation_frequency"])
        self._numbers: dict[int, int] = {}
        self._lanes: list[list[LaneIndex]] = []
        """For each body, the lane that it last steered for in each road so far."""
        self._obstacles: set[int] = set()
        self._frames: list[tuple[list[int], list[_Pose]]] = []
        self._touches: dict[tuple[int, int], Touch] = {}
        self._crashed: set[int] = set()
        self.on_frame: Callable[[], None] | None = None
        """Called after each frame. A fork does not inherit it."""
        self._attach()
        self.victim = self._numbers[id(core.vehicle)]

    def _attach(self) -> None:
        road = self.core.road
        road.step = _StepHook(road.step, self._after_frame)
        self._record()

    @property
    def frame(self) -> int:
        return len(self._frames) - 1

    def forked(self, memo: dict[int, object]) -> Self:
        """A recorder on a deep copy of the environment. Its frames begin now."""
        fork = copy.copy(self)
        fork.core, fork.bodies, fork._lanes = copy.deepcopy(
            (self.core, self.bodies, self._lanes), memo
        )
        fork._numbers = {id(body): number for number, body in enumerate(fork.bodies)}
        fork._obstacles, fork._crashed = set(self._obstacles), set(self._crashed)
        fork._frames, fork._touches, fork.on_frame = [], {}, None
        fork._attach()
        return fork

    def follow_new_victim(self) -> None:
        """The environment's ego has been replaced by another object, which is the same car."""
        del self._numbers[id(self.bodies[self.victim])]
        self.bodies[self.victim] = self.core.vehicle
        self._numbers[id(self.core.vehicle)] = self.victim

    def scene(self, time_s: float, decision_s: float) -> Scene:
        bodies = {}
        for number in self._present():
            body = self.bodies[number]
            lane, path = (None, None) if number in self._obstacles else self._way(number)
            place, direction = complex(*body.position.tolist()), cmath.rect(1, body.heading)
            size = body.LENGTH, body.WIDTH
            bodies[number] = RoadUser(place, direction, float(body.speed), *size, lane, path)
        return Scene(self.conflicts, bodies, self.victim, time_s, decision_s)

    def motion(self, bodies: int | None = None) -> Motion:
        """With `bodies`, it has exactly that many columns."""
        values = np.full((len(self._frames), max(len(self.bodies), bodies or 0), 4), np.nan)
        for row, (numbers, poses) in zip(values, self._frames, strict=True):
            row[numbers] = poses
        return Motion(*np.moveaxis(values[:, :bodies], -1, 0))

    def recording(self, attackers: Sequence[int], frames_per_decision: int) -> Recording:
        roles: dict[int, Role] = dict.fromkeys(attackers, "attacker")
        roles.update(dict.fromkeys(self._obstacles, "obstacle"))
        roles[self.victim] = "victim"
        # A contact that is called in the episode's very last frame never takes place.
        touches = [
            touch
            for touch in self._touches.values()
            if all(self.bodies[x].crashed for x in touch[1:] if x not in self._obstacles)
        ]
        return Recording(
            self.conflicts.graph,
            self.frame_s,
            frames_per_decision,
            tuple(roles.get(number, "background") for number in range(len(self.bodies))),
            np.array([(body.LENGTH, body.WIDTH) for body in self.bodies], float),
            self.motion(),
            tuple(map(self._route, range(len(self.bodies)))),
            tuple(touches),
        )

    def _present(self) -> list[int]:
        road = self.core.road
        numbers = []
        for body in (*road.vehicles, *(x for x in road.objects if x.solid)):
            if (number := self._numbers.get(id(body))) is None:
                number = self._numbers[id(body)] = len(self.bodies)
                self.bodies.append(body)
                self._lanes.append([])
                if body in road.objects:
                    self._obstacles.add(number)
            numbers.append(number)
        return numbers

    def _record(self) -> list[int]:
        numbers, poses = self._present(), []
        for number in numbers:
            body = self.bodies[number]
            poses.append((*body.position.tolist(), body.heading, body.speed))
            if target := getattr(body, "target_lane_index", None):
                lanes = self._lanes[number]
                if lanes and lanes[-1][:2] == target[:2]:
                    lanes[-1] = target
                else:
                    lanes.append(target)
        self._frames.append((numbers, poses))
        return numbers

    def _after_frame(self, dt: float) -> None:
        self.frame_s, numbers = dt, self._record()
        for number in numbers:
            body = self.bodies[number]
            is_new = body.crashed and number not in self._crashed
            if (is_new or body.impact is not None) and number not in self._obstacles:
                self._crashed |= {number} if is_new else set()
                for other in numbers:
                    pair = min(number, other), max(number, other)
                    if other != number and pair not in self._touches and self._meet(*pair, dt):
                        self._touches[pair] = Touch(self.frame, *pair)
        if self.on_frame:
            self.on_frame()

    def _meet(self, one: int, another: int, dt: float) -> bool:
        """By highway-env's own test, which calls a contact up to a frame early."""
        a, b = self.bodies[one], self.bodies[another]
        checked = (a.check_collisions or b.check_collisions) and a.collidable and b.collidable
        return checked and any(any(x._is_colliding(y, dt)[:2]) for x, y in ((a, b), (b, a)))

    def _planned(self, number: int) -> list[Road]:
        return [(str(x[0]), str(x[1])) for x in getattr(self.bodies[number], "route", None) or ()]

    def _route(self, number: int) -> tuple[Road, ...] | None:
        driven = [(str(start), str(end)) for start, end, _ in self._lanes[number]]
        return (*driven, *roads_after(driven[-1], self._planned(number))) if driven else None

    def _way(self, number: int) -> tuple[int, Path]:
        body, graph = self.bodies[number], self.conflicts.graph
        *before, lane = (
            graph.roads[str(start), str(end)][index]
            for start, end, index in self._lanes[number][-2:] or [body.lane_index]
        )
        start = graph.lanes[lane].centre.points[0]
        at_joint = before and abs(complex(*body.position.tolist()) - start) < JOINT_M
        return lane, graph.way(lane, self._planned(number), before[0] if at_joint else None)
