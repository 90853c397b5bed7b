"""Probes in the twin: its observation of arranged scenes, and the victim's answers in batches."""

import functools

import jax
import numpy as np
from jax import Array

from tether.driving.twin.dynamics import surveyed
from tether.driving.twin.model import ABSENT, CRUISING, OBSTACLE, VICTIM, Bodies
from tether.driving.twin.observations.time_to_collision import TimeToCollisionObserver
from tether.driving.twin.programs import BATCH
from tether.driving.twin.reading.environment import TwinReader
from tether.driving.twin.simulator import BatchPolicy
from tether.driving.twin.steering import RouteTable
from tether.runtime.compiling import outermost_jit
from tether.runtime.trees import take
from tether.stresstest.causes.lanes import ShownLanes, route_from, route_of
from tether.stresstest.causes.probing import Answers, Showings


class TwinProber:
    """For a twin that has the environment's observation, and needs none of its code."""

    def __init__(self, reader: TwinReader, victim: BatchPolicy) -> None:
        self._reader, self._victim, spec = reader, victim, reader.spec
        observer = spec.observer
        assert observer
        self._sees_routes = isinstance(observer, TimeToCollisionObserver)
        self._sees_routes |= bool({"cos_d", "sin_d"} & set(getattr(observer, "features", ())))

        @outermost_jit()
        def observe(table: RouteTable, bodies: Bodies) -> Array:
            return jax.vmap(lambda x: observer(spec.model, table, *surveyed(spec.model, x)))(bodies)

        self._observe = observe

    def answers(self, showings: Showings) -> Answers:
        found, bodies = np.zeros((3, *showings.present.shape[:2])), self._bodies(showings)
        for first in range(0, len(showings.length), BATCH):
            rows = np.arange(first, first + BATCH)
            is_real, rows = rows < len(showings.length), rows % len(showings.length)
            for decision in range(showings.length[rows].max()):
                now, live = take(bodies, (rows, decision)), decision < showings.length[rows]
                first_ones = np.full(BATCH, decision == 0)
                actions = self._victim.act(self._seen(now), first_ones, live & is_real)
                found[:, rows[is_real], decision] = self._asked(now, actions)[:, is_real]
        return Answers(*found)

    def _bodies(self, showings: Showings) -> Bodies:
        shape, reader = showings.present.shape, self._reader
        number = np.tile(2**19 + np.arange(shape[2], dtype=np.int32), (shape[0], 1, 1))
        driver, route = np.full_like(number, CRUISING), np.zeros(shape, np.int32)
        for row, origin in enumerate(showings.origins):
            number[row, 0, : len(origin.bodies)] = origin.bodies
            driver[row, 0, np.flatnonzero(origin.obstacles)] = OBSTACLE
        if self._sees_routes:
            lanes = ShownLanes.of(reader.graph, showings).target
            numbered = functools.cache(
                lambda *x: reader.routes.number(route_from(reader.graph, *x))
            )
            for at in map(tuple, np.argwhere(lanes >= 0).tolist()):
                route[at] = numbered(int(lanes[at]), route_of(showings.origins[at[0]], at[2]))
        known = {
            "x": showings.position.real,
            "y": showings.position.imag,
            "heading": showings.heading,
            "speed": showings.speed,
            "driver": np.where(showings.present, driver, ABSENT),
            "number": np.broadcast_to(number, shape),
            "route": route,
            "target_speed": showings.target_speed,
        }
        return Bodies._make(known.get(name, np.zeros(shape)) for name in Bodies._fields)

    def _seen(self, bodies: Bodies) -> np.ndarray:
        reader = self._reader
        with jax.enable_x64():
            seen = np.array(self._observe(reader.routes.table, bodies))
        if reader.is_shuffled:
            seen[:, 1:] = np.random.default_rng(0).permutation(seen[:, 1:], axis=1)
        return seen.reshape(BATCH, *(reader.env.wrapped.observation_space.shape or ()))

    def _asked(self, bodies: Bodies, actions: np.ndarray) -> np.ndarray:
        model = self._reader.spec.model
        side, pace, acceleration, steering = self._reader.spec.actions.controls(actions)
        if not model.target_speeds:
            return np.array([side, acceleration, steering])
        levels, speed = np.array(model.target_speeds), bodies.speed[:, VICTIM]
        near = np.where(pace == 0, bodies.target_speed[:, VICTIM], speed)
        level = np.clip(np.abs(levels - near[:, None]).argmin(axis=1) + pace, 0, len(levels) - 1)
        return np.array([side, model.car.speed_gain * (levels[level] - speed), np.nan * speed])
