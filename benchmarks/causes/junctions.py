"""Sound drivers for highway-env's intersection and roundabout.

Each has a map of its road, and otherwise sees only the observation, in which a row is
(presence, x, y, vx, vy, cos_h, sin_h), absolute and in metres. It speeds up as long as it could
still stop afterwards, both behind whatever is on its route and before a zone that another car may
reach. Points and directions are complex numbers, and y points south.
"""

import functools
import itertools
import warnings
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import highway_env  # noqa: F401
import numpy as np
from scipy.spatial import KDTree
from variants import Base

SLOWER, FASTER = 0, 2
HALF_LENGTH_M = 2.5
_SPEED_STEP, _TOP_SPEED, _DECISION_S, _SPEED_LAG_S = 4.5, 9.0, 0.5, 0.6
_SAMPLE_M, _NEAR_M, _LONGEST_ZONE_M = 0.25, 3.5, 12.0
IN_THE_WAY_M, STANDING_GAP_M = 2.7, 2.5
_SHORT_OF_ZONE_M, _INTO_ZONE_M = 1.5, 2.0


class Cars(NamedTuple):
    """The victim as [episodes, 1], or the others as [episodes, cars]."""

    present: np.ndarray
    position: np.ndarray
    direction: np.ndarray
    speed: np.ndarray

    @staticmethod
    def of(rows):
        present, x, y, vx, vy, cos, sin = np.moveaxis(np.asarray(rows, float), -1, 0)
        return Cars(present > 0, x + 1j * y, cos + 1j * sin, vx * cos + vy * sin)

    def without(self, dropped):
        return self._replace(present=self.present & ~dropped)


class Route:
    """The centre line through some nodes of a road, in the rightmost lane."""

    def __init__(self, network, nodes):
        lanes = [network.graph[a][b][-1] for a, b in itertools.pairwise(nodes.split())]
        corners = np.array(
            [complex(*x.position(s, 0)) for x in lanes for s in np.arange(0, x.length, 1.0)]
        )
        along = np.append(0, np.abs(np.diff(corners)).cumsum())
        self.points = np.interp(np.arange(0, along[-1], _SAMPLE_M), along, corners)
        self._directions = np.gradient(self.points) / _SAMPLE_M
        self._tree = KDTree(np.c_[self.points.real, self.points.imag])

    def locate(self, points, within_m):
        """How far along it each point is, or NaN if it is not that near, and its direction."""
        xy = np.stack([points.real, points.imag], axis=-1)
        distance, index = self._tree.query(xy, distance_upper_bound=within_m)
        along = np.where(np.isfinite(distance), index * _SAMPLE_M, np.nan)
        return along, self._directions.take(index, mode="clip")

    def zone(self, other):
        """Where it first comes near another route, and where that ends or they have joined."""
        near = np.flatnonzero(np.isfinite(other.locate(self.points, _NEAR_M)[0])) * _SAMPLE_M
        return (near[0], min(near[-1], near[0] + _LONGEST_ZONE_M)) if len(near) else None


class Zone(NamedTuple):
    """Where another route crosses or joins the victim's, as a stretch of each."""

    route: Route
    own: tuple[float, float]
    other: tuple[float, float]


@functools.cache
def _map(env, own_nodes, other_nodes):
    with warnings.catch_warnings(action="ignore"):  # Gymnasium warns that there is a newer one.
        network = gym.make(env).unwrapped.road.network
    own, others = Route(network, own_nodes), [Route(network, nodes) for nodes in other_nodes]
    return own, [Zone(x, own.zone(x), x.zone(own)) for x in others if own.zone(x)]


def _after(speed, step):
    """The speed after FASTER (1) or SLOWER (-1), and the distance that the decision takes."""
    target = np.clip((np.round(speed / _SPEED_STEP) + step) * _SPEED_STEP, 0, _TOP_SPEED)
    after = target + (speed - target) * np.exp(-_DECISION_S / _SPEED_LAG_S)
    return after, target * _DECISION_S + (speed - after) * _SPEED_LAG_S


def _stopping_m(speed):
    speed, first_m = _after(speed, -1)
    speed, second_m = _after(speed, -1)
    return first_m + second_m + speed * _SPEED_LAG_S


class Yielding(Base):
    """A driver that keeps to one route, and yields to every car on the routes that meet it.

    A bug overrides `perceive`, `room_ahead`, `threats` or `act`.
    """

    slower = SLOWER
    nodes: str
    other_nodes: tuple[str, ...]
    on_route_m: float
    """A car this near to a route, and heading along it, may be taking it."""

    def __init__(self):
        self.route, self.zones = _map(self.env, self.nodes, self.other_nodes)

    def act(self, observations):
        own = Cars.of(observations[:, :1])
        others = self.perceive(own, Cars.of(observations[:, 1:]))
        front = self.route.locate(own.position, np.inf)[0] + HALF_LENGTH_M
        room = np.minimum(self.room_ahead(own, front, others), self._room_to(own, front, others))
        speed, distance = _after(own.speed[:, 0], 1)
        return np.where(distance + _stopping_m(speed) <= room, FASTER, SLOWER)

    def perceive(self, own, others):
        """The other cars, as the driver believes them to be."""
        return others

    def room_ahead(self, own, front, others):
        """How far it may go if every car on its route stops at once."""
        ends = np.array([-1, 0, 1])[:, None, None] * HALF_LENGTH_M * others.direction
        gap = self.route.locate(others.position + ends, IN_THE_WAY_M)[0] - front
        ahead = others.present & (gap > -HALF_LENGTH_M)
        return np.where(ahead, gap, np.inf).min(axis=(0, 2)) - STANDING_GAP_M

    def threats(self, own, others, gap_m, entry_s):
        """Which cars, `gap_m` short of a zone, could not stop gently if it entered in `entry_s`."""
        speed = np.where(others.speed > 0.3, others.speed + 1, 0)
        return gap_m < speed * (entry_s + speed / 6 + 1.5)

    def _room_to(self, own, front, others):
        """How far it may go before it yields. If it can, it waits short of all the zones."""
        stops_at = front + _stopping_m(own.speed)
        line, must_yield = np.full_like(front, np.inf), np.zeros(len(front), bool)
        for zone in self.zones:
            stands_in_it = (own.speed < 1) & (front < sum(zone.own) / 2)
            can_stop = (stops_at < zone.own[0] + _INTO_ZONE_M) | stands_in_it
            line = np.where(can_stop, np.minimum(line, zone.own[0] - _SHORT_OF_ZONE_M), line)
            along, direction = zone.route.locate(others.position, self.on_route_m)
            coming = others.present & ((others.direction * direction.conj()).real > 0.5)
            coming &= along - HALF_LENGTH_M < zone.other[1]
            # Speeding up costs it at most a second against driving at its top speed.
            entry_s = (np.maximum(zone.own[0] - front, 0) + _TOP_SPEED - own.speed) / _TOP_SPEED
            gap_m = zone.other[0] - along - HALF_LENGTH_M
            threats = coming & self.threats(own, others, gap_m, entry_s)
            must_yield |= can_stop[:, 0] & threats.any(axis=1)
        return np.where(must_yield, (line - front)[:, 0], np.inf)


class Intersection(Yielding):
    """It comes from the south and turns left, so every other road has priority."""

    env = "intersection-v0"
    highway_config = Path(__file__).with_name("intersection.json")
    nodes = "o0 ir0 il1 o1"
    other_nodes = tuple(f"o{a} ir{a} il{b} o{b}" for a in (1, 2, 3) for b in range(4) if a != b)
    on_route_m = 2.0


class Roundabout(Yielding):
    """It comes from the south and leaves to the north. It yields to both lanes of the ring."""

    env = "roundabout-v0"
    highway_config = Path(__file__).with_name("roundabout.json")
    nodes = "ser ses se ex ee nx nxs nxr"
    other_nodes = "ne wx we sx se ex", "wer wes we sx se ex"
    on_route_m = 5.5
