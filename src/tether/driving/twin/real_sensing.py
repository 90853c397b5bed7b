"""The twin moves the cars, and copies of the real environment do all the rest of each step.

So any observation, wrapper and end of an episode is the user's own. If their code changes a car
while it does that, it is caught at once.
"""

import copy
from collections.abc import Callable, Sequence

import numpy as np
from highway_env.vehicle.controller import MDPVehicle
from highway_env.vehicle.dynamics import BicycleVehicle
from highway_env.vehicle.objects import RoadObject

from tether.driving.highway_env.opening import OpenEnv
from tether.driving.highway_env.simulator import idle_action
from tether.driving.twin.model import VICTIM, Bodies, TwinState
from tether.driving.twin.programs import BATCH, Advanced
from tether.driving.twin.reading.cars import read_body, read_traffic
from tether.driving.twin.reading.environment import TwinReader, TwinStart
from tether.driving.twin.reading.stock import Mismatch
from tether.driving.twin.rules import Arrival, admit, without
from tether.driving.twin.sensing import Sensed
from tether.driving.twin.snapshot import TrafficSnapshot
from tether.runtime.trees import stack, take

_COPIES = 32


class _MovedEnv:
    """One real environment, whose `_simulate` puts its cars where the twin has moved them."""

    def __init__(self, env: OpenEnv, reader: TwinReader) -> None:
        self.env, self._reader, self._idle = env, reader, idle_action(env)
        self._cars: dict[int, RoadObject] = {}

    def begin(self, seed: int) -> TwinStart:
        start, road = self._reader.start(seed, self.env), self.env.core.road
        self._cars = dict(enumerate(road.vehicles))
        self._objects, self._numbered = [*road.objects], int(start.world.numbered)
        self._remember()
        return start

    def step(
        self, action: object, world: TwinState, seen: np.ndarray | None
    ) -> tuple[object, float, bool]:
        """The observation, the reward, and whether it has ended. `seen` spares it observing."""
        core, given, calls = self.env.core, self._idle if action is None else action, []

        def simulate(taken: object = None) -> None:
            calls.append(taken)
            if core.road.vehicles != [*self._cars.values()]:
                raise Mismatch("its code adds or removes cars during an episode")
            self._left.require_unchanged()
            if action is not None:
                if not np.array_equal(np.asarray(taken), np.asarray(given)):
                    raise Mismatch("its code changes the victim's action")
                core.action_type.act(taken)
            core.steps += self._reader.spec.frames
            self._place(world)

        core._simulate = simulate
        if seen is not None:
            core.observation_type.observe = seen.copy
        try:
            observation, reward, *ends, _ = self.env.wrapped.step(copy.deepcopy(given))
        finally:
            del core._simulate
            vars(core.observation_type).pop("observe", None)
        if len(calls) != 1:
            raise Mismatch(f"one of its steps is {len(calls)} steps of the simulation")
        self._left.require_unchanged()
        return copy.deepcopy(observation), float(np.asarray(reward).sum()), any(ends)

    def turnover(self) -> tuple[list[int], tuple[float, ...] | None]:
        """The numbers of the cars that it has just removed, and the row of one that it added."""
        core, reader = self.env.core, self._reader
        present, known = set(map(id, core.road.vehicles)), set(map(id, self._cars.values()))
        gone = [number for number, car in self._cars.items() if id(car) not in present]
        new = [car for car in core.road.vehicles if id(car) not in known]
        if len(new) > bool(reader.spec.rules.spawning) or core.road.objects != self._objects:
            raise Mismatch("its code adds cars or obstacles during an episode")
        self._cars = {number: car for number, car in self._cars.items() if number not in gone}
        if core.road.vehicles != [*self._cars.values(), *new]:
            raise Mismatch("its code changes the order of the cars during an episode")
        if not new:
            return gone, None
        read_traffic(core, reader.spec.model.lanes, reader.spec.model)
        self._cars[self._numbered], self._numbered = new[0], self._numbered + 1
        self._remember()
        return gone, read_body(new[0], 0, reader.routes)

    def check_constants(self) -> None:
        self._reader.check(self.env)

    def _place(self, world: TwinState) -> None:
        routes, core, bodies = self._reader.routes, self.env.core, world.bodies
        network = core.road.network
        if isinstance(victim := core.vehicle, BicycleVehicle):
            victim.lateral_speed, victim.yaw_rate = (
                float(world.lateral_speed),
                float(world.yaw_rate),
            )
        for row in map(Bodies._make, zip(*(x.tolist() for x in bodies), strict=True)):
            if not row.is_car or (car := self._cars.get(int(row.number))) is None:
                continue
            car.position, car.heading, car.speed = np.array(row[:2]), row.heading, row.speed
            car.crashed, car.lane_index = row.crashed, routes.lanes[row.lane]
            car.lane = network.get_lane(car.lane_index)
            if row.follows_lanes:
                car.target_lane_index, car.target_speed = (
                    routes.lanes[row.target_lane],
                    row.target_speed,
                )
                car.route = car.route and list(routes.routes[row.route])
            if isinstance(car, MDPVehicle):
                car.speed_index = int(np.abs(car.target_speeds - row.target_speed).argmin())
        self._remember()

    def _remember(self) -> None:
        self._left = TrafficSnapshot(self.env.core, [*self._cars.values(), *self._objects])


class RealSensing:
    """`open_copy` makes another environment. Its methods go inside the first one's `in_use()`."""

    capacity = _COPIES

    def __init__(self, reader: TwinReader, open_copy: Callable[[], OpenEnv]) -> None:
        self._reader, self._open_copy, self._copies = reader, open_copy, list[_MovedEnv]()
        self._seen: list[object] = []

    def begin(self, seeds: Sequence[int]) -> list[TwinStart]:
        while len(self._copies) < len(seeds):
            self._copies.append(_MovedEnv(self._open_copy(), self._reader))
            if self._copies[-1].env.core is self._reader.env.core:
                raise Mismatch("its function returns the same object each time")
        starts = [env.begin(seed) for env, seed in zip(self._copies, seeds, strict=False)]
        self._seen = [start.observation for start in starts]
        return starts

    def assign(self, rows: np.ndarray, episodes: np.ndarray) -> None:
        """All begin at once, each in the row of its copy."""

    def after(
        self, decisions: np.ndarray, actions: np.ndarray | None, moved: Advanced, live: np.ndarray
    ) -> Sensed:
        world, rewards, ended = moved.world, np.zeros(BATCH), np.zeros(BATCH, bool)
        leaving, new = np.zeros(world.bodies.x.shape, bool), np.zeros((BATCH, len(Bodies._fields)))
        ready = None if self._reader.is_shuffled else moved.observation
        for row in np.flatnonzero(live).tolist():
            env, own = self._copies[row], take(world, row)
            bodies = own.bodies
            action = None if actions is None else actions[row]
            action = int(action) if isinstance(action, np.integer) else action
            seen = None if ready is None else np.asarray(ready[row])
            self._seen[row], rewards[row], ended[row] = env.step(action, own, seen)
            gone, added = env.turnover()
            leaving[row, :], new[row] = np.isin(bodies.number, gone) if gone else False, added or 0
            if ended[row] or bodies.crashed[VICTIM]:
                env.check_constants()
        car = Bodies._make(new.T)
        arrival = Arrival(car.is_car, *car[:4], car.lane, car.route, car.exponent, car.timer)
        fields = {name: values for name, values in car._asdict().items() if name != "number"}
        padded = [*self._seen, *self._seen[:1] * (BATCH - len(self._seen))]
        world = admit(without(world, leaving), arrival, **fields)
        return Sensed(world, stack(padded), ended, rewards)
