"""What a worker does for the analysis of causes in highway-env itself: it traces, and it probes.

A scene is shown by putting the environment's cars in their places, in place of its reset and of
its simulation. So the observation and the wrappers are the user's own.
"""

import contextlib
import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from highway_env.vehicle.controller import MDPVehicle
from highway_env.vehicle.kinematics import Vehicle
from highway_env.vehicle.objects import Obstacle, RoadObject

from tether.driving.handling import Handling
from tether.driving.highway_env.controllers import replace_ego
from tether.driving.highway_env.handling import handling_of
from tether.driving.highway_env.lanes import signature
from tether.driving.highway_env.simulator import HighwayEnvSimulator, Played, idle_action
from tether.driving.lanegraph.attack import Attack
from tether.stresstest.causes.lanes import ShownLanes, route_from, route_of
from tether.stresstest.causes.probing import Answers, Showings
from tether.stresstest.causes.traces import VICTIM, Impact, Trace, trace_of
from tether.stresstest.own_env.actions import plain_action
from tether.stresstest.own_env.worker import EnvWorker

if TYPE_CHECKING:  # Workers import this module, and must not load JAX.
    from tether.store.summary import Action

_COMPARED_ROADS = 4


class Traced(NamedTuple):
    """An episode's trace, and the victim's actions as a case stores them."""

    trace: Trace
    victim_actions: list["Action"]

    @staticmethod
    def of(played: Played) -> "Traced":
        """Its closing speed is left for whoever has judged it."""
        recording, impact = played.recording, None
        if touches := [x for x in recording.touches if recording.victim in x[1:]]:
            frame, one, another = min(touches)
            impact = Impact(frame, one if another == recording.victim else another, 0.0)
        trace = trace_of(recording, played.conflicts, played.attack.seed, impact)
        return Traced(trace, list(map(plain_action, played.actions)))


def traces(worker: EnvWorker, attacks: Sequence[Attack]) -> list[Traced]:
    return [Traced.of(worker.replayed(attack)) for attack in attacks]


def facts(worker: EnvWorker) -> tuple[Handling | None, bool]:
    """The victim's handling, or None if it cannot be probed, and whether the road varies."""
    simulator, roads = worker.simulator, []
    with simulator.env.in_use():
        for seed in range(_COMPARED_ROADS):
            simulator.env.wrapped.reset(seed=seed)
            roads.append(signature(simulator.env.core.road.network))
        found = handling_of(simulator.env.core, simulator.decision_s, simulator.victim == "idm")
    return None if simulator.victim == "careful" else found, any(x != roads[0] for x in roads)


def answers(worker: EnvWorker, showings: Showings, road_varies: bool) -> Answers:
    simulator, found = worker.simulator, np.zeros((3, *showings.present.shape[:2]))
    with simulator.env.in_use():
        stage = _ArrangedEnv(simulator)
        seeds = [origin.seed * road_varies for origin in showings.origins]
        for first, end in _runs(seeds):
            stage.load(seeds[first])
            stage.show(showings.part(slice(first, end)), found[:, first:end])
    return Answers(*found)


def _runs(values: list[int]) -> list[tuple[int, int]]:
    starts = [0, *(np.flatnonzero(np.diff(values)) + 1).tolist()]
    return list(zip(starts, [*starts[1:], len(values)], strict=True))


class _Answered(Exception):
    """Ends a showing's last step early, which spares an observation that nobody needs."""


class _ArrangedEnv:
    """The real environment, with its cars placed by hand. It goes inside its `in_use()`."""

    def __init__(self, simulator: HighwayEnvSimulator) -> None:
        self._simulator, self._env, self._core = simulator, simulator.env, simulator.env.core
        self._policy = None if isinstance(simulator.victim, str) else simulator.victim
        self._seed: int | None = None

    def load(self, seed: int) -> None:
        """A true reset, for its road and for cars to copy."""
        core = self._core
        if self._seed == seed:
            return
        self._env.wrapped.reset(seed=seed)
        if not self._policy:
            replace_ego(core)
        self._seed, self._ego, self._graph = seed, core.vehicle, self._simulator.conflicts().graph
        self._template = next((x for x in core.road.vehicles if x is not self._ego), self._ego)
        self._fixtures = [x for x in core.road.objects if not x.solid]
        self._bodies: dict[tuple[int, bool], RoadObject] = {}

    def show(self, showings: Showings, found: np.ndarray) -> None:
        core, road = self._core, self._core.road
        self._showings, self._lanes = showings, ShownLanes.of(self._graph, showings)
        kept = road.vehicles, road.objects
        try:
            for row in range(len(showings.length)):
                self._simulator.on_decision()
                with contextlib.suppress(_Answered):
                    self._show(row, found[:, row])
        finally:
            road.vehicles, road.objects = kept
            for name in ("_reset", "_simulate"):
                vars(core).pop(name, None)

    def _show(self, row: int, found: np.ndarray) -> None:
        core, wrapped, policy = self._core, self._env.wrapped, self._policy
        length, decision = int(self._showings.length[row]), 0

        def simulate(action: object = None) -> None:
            """A wrapper may repeat the action, and only the first time is noted."""
            if not noted:
                noted.append(True)
                found[:, decision] = self._asked(action)
            if decision == length - 1:
                raise _Answered
            self._place(row, decision + 1)

        core._reset, core._simulate = lambda: self._place(row, 0), simulate
        observation, info = wrapped.reset(seed=self._showings.origins[row].seed)
        if policy:
            policy.reset()
        for decision in range(length):
            action = policy.act(observation, info) if policy else idle_action(self._env)
            noted = list[bool]()
            observation, _, terminated, truncated, info = wrapped.step(copy.deepcopy(action))
            if terminated or truncated or decision == length - 1:  # No answer can follow.
                found[:2, decision + bool(noted) :] = np.nan
                return
            self._place(row, decision + 1)  # Its step may have added a car.

    def _asked(self, action: object) -> tuple[float, float, float]:
        ego = self._ego
        if lane := getattr(ego, "target_lane_index", None):
            ego.follow_road()  # An action does this first, which is no change of lane.
            lane = ego.target_lane_index
        if self._policy:
            self._core.action_type.act(action)
        else:
            ego.timer = np.inf  # So it thinks of changing lane now.
            ego.act()
        if lane is None:
            return 0.0, ego.action["acceleration"], ego.action["steering"]
        now = ego.target_lane_index
        return (now[2] - lane[2]) * (now[:2] == lane[:2]), ego.action["acceleration"], np.nan

    def _place(self, row: int, decision: int) -> None:
        showings, road, at = self._showings, self._core.road, (row, decision)
        origin, placed = showings.origins[row], list[tuple[float, RoadObject]]()
        for car in np.flatnonzero(showings.present[at]).tolist():
            is_added = car >= len(origin.bodies)
            body = self._body(car, not is_added and origin.obstacles[car])
            point, lane = (
                showings.position[at][car],
                self._graph.lanes[self._lanes.closest[at][car]],
            )
            body.position = np.array([point.real, point.imag])
            body.heading, body.speed = float(showings.heading[at][car]), showings.speed[at][car]
            body.lane_index, body.crashed = (*lane.road, lane.index), False
            body.lane = road.network.get_lane(body.lane_index)
            if hasattr(body, "target_lane_index"):
                route = route_from(self._graph, self._lanes.target[at][car], route_of(origin, car))
                body.target_lane_index, body.route = route[0], route
            placed.append((np.inf if is_added else origin.bodies[car], body))
        bodies = [body for _, body in sorted(placed, key=lambda pair: pair[0])]
        road.vehicles = [body for body in bodies if isinstance(body, Vehicle)]
        road.objects = [*(x for x in bodies if not isinstance(x, Vehicle)), *self._fixtures]
        if isinstance(ego := self._ego, MDPVehicle):
            wanted = showings.target_speed[at][VICTIM]
            ego.speed_index = int(np.abs(ego.target_speeds - wanted).argmin())
            ego.target_speed = ego.target_speeds[ego.speed_index]
        self._core.time = (showings.first_decision[row] + decision) * self._simulator.decision_s

    def _body(self, car: int, is_obstacle: bool) -> RoadObject:
        if car == VICTIM:
            return self._ego
        if (car, is_obstacle) not in self._bodies:
            made = Obstacle(self._core.road, [0, 0]) if is_obstacle else copy.copy(self._template)
            self._bodies[car, is_obstacle] = made
        return self._bodies[car, is_obstacle]
