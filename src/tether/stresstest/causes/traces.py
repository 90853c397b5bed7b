"""Traces: episodes at their decisions, in Frenet coordinates. They are the same on every road."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tether.driving.handling import LAG_S
from tether.driving.lanegraph.conflicts import Conflicts
from tether.driving.lanegraph.graph import LaneGraph, Path, Road
from tether.driving.lanegraph.recording import Recording

ABSENT, VICTIM = -1, 0
LONG_AGO_S, NOTICEABLE_M_S2 = 10.0, 1.0
_ONSET_S = np.array([0.2, 0.4])
"""A lane change shows in the motion after the first, and surely after the second."""
_RECENT_S, _METRES_PER_RADIAN, _STANDING_M_S = 6.0, 2.0, 0.5


class Places(NamedTuple):
    """Cars, each in the coordinates of the path that it follows. The last axis runs over cars."""

    path: np.ndarray
    """Its number, or ABSENT."""
    s: np.ndarray
    lateral: np.ndarray
    target: np.ndarray
    """The `lateral` of the middle of the lane that it steers for."""
    drift: np.ndarray
    """Its speed to the right."""
    angle: np.ndarray
    speed: np.ndarray
    acceleration: np.ndarray
    lane_width: np.ndarray
    lanes_left: np.ndarray
    """With `lanes_right`: those that it may enter, beside the path."""
    lanes_right: np.ndarray
    zone: np.ndarray
    """The s at which it enters its next conflict zone with the victim, or NaN."""
    victim_zone: np.ndarray
    """The victim's s for the same zone."""
    priority: np.ndarray
    """1 if it goes before the victim there, and -1 if it must yield."""
    changed_s: np.ndarray
    """The time since it last began a lane change."""
    slowest: np.ndarray
    """Its lowest speed in the last few seconds."""
    standing_s: np.ndarray
    """How long it has stood still."""
    length: np.ndarray
    width: np.ndarray

    @property
    def present(self) -> np.ndarray:
        return np.asarray(self.path != ABSENT)

    def map(self, change: Callable[[np.ndarray], np.ndarray]) -> "Places":
        return Places(*map(change, self))

    def car(self, cars: np.ndarray | int) -> "Places":
        """One car of each row."""
        rows = np.arange(len(self.s))
        return self.map(lambda values: values[rows, cars])


class Intents(NamedTuple):
    """What a victim's actions ask of its car."""

    side: np.ndarray
    """-1 or 1 to begin a lane change."""
    acceleration: np.ndarray

    def times_since(self, decision_s: float) -> np.ndarray:
        """Since it last changed lane, braked and sped up. Decisions are the first axis here."""
        pace = self.acceleration / NOTICEABLE_M_S2
        return _times_since(np.stack([self.side != 0, pace < -1, pace > 1], axis=-1), decision_s)


class TraceOrigin(NamedTuple):
    """What a simulator needs, beside the cars' places, to show a trace to the victim again."""

    seed: int
    """Of the environment's reset, or of the order of a shuffled observation."""
    bodies: tuple[int, ...]
    """Each column's number in the episode."""
    routes: tuple[tuple[Road, ...] | None, ...]
    obstacles: tuple[bool, ...]


@dataclass(frozen=True)
class Trace:
    """One episode, up to the victim's crash. The victim is in the column VICTIM."""

    origin: TraceOrigin
    decision_s: float
    paths: tuple[np.ndarray, ...]
    """The points of each."""
    places: Places
    """[decisions, cars]."""
    intents: Intents
    other: int | None
    """The column of the body that the victim hit."""
    closing_speed: float


class Impact(NamedTuple):
    """The victim's first contact in a recording."""

    frame: int
    other: int
    closing_speed: float


@np.errstate(invalid="ignore")  # Absent bodies are NaN.
def trace_of(recording: Recording, conflicts: Conflicts, seed: int, impact: Impact | None) -> Trace:
    motion, graph, frame_s = recording.motion, recording.graph, recording.frame_s
    order = sorted(range(len(recording.roles)), key=lambda body: body != recording.victim)
    last = max(impact.frame, 1) if impact else len(motion.x) - 1
    at = np.arange(0, last, recording.frames_per_decision)
    onset = np.clip(recording.frames_per_decision, *np.ceil(_ONSET_S / frame_s - 1e-9))
    soon = np.minimum(at + int(onset), last)
    frames = np.array([at, np.maximum(at - 1, 0), soon, soon - 1])
    position, speeds = (motion.x + 1j * motion.y)[frames][..., order], motion.speed[:, order]
    facing, routes = np.exp(1j * motion.heading[at][:, order]), [recording.routes[x] for x in order]

    allowed = np.array([lanes_on(graph, route) for route in routes])
    lanes = nearest_lanes(graph, position[0], facing, allowed)
    paths, path = _paths(graph, lanes, routes)
    s, lateral, angle = np.zeros(path.shape), np.zeros(position.shape), np.zeros(path.shape)
    for number, each in enumerate(paths):
        on = path == number
        found = each.curve.project(position[:, on].ravel())
        s[on], lateral[:, on] = found.s[: on.sum()], found.lateral.reshape(len(frames), -1)
        angle[on] = np.angle(facing[on] / found.direction[: on.sum()])

    width = np.array([lane.width_m for lane in graph.lanes])[lanes]
    left, right = np.moveaxis(_lanes_beside(graph)[lanes], -1, 0)
    drift = np.nan_to_num((lateral[::2] - lateral[1::2]) / frame_s)
    target, later = np.clip(np.round((lateral[::2] + LAG_S * drift) / width), -left, right)
    sides, speed = np.nan_to_num(np.sign(later - target)), np.nan_to_num(speeds[at])
    decision_s = recording.frames_per_decision * frame_s
    zone, victim_zone, priority = _zones(conflicts, paths, path, s)
    places = Places(
        path,
        s,
        lateral[0],
        target * width,
        drift[0],
        angle,
        speed,
        np.nan_to_num((speeds[at] - speeds[frames[1]]) / frame_s),
        width,
        left,
        right,
        zone,
        victim_zone,
        priority,
        _times_since(sides != 0, decision_s),
        _recent_least(speeds[at], round(_RECENT_S / decision_s)),
        _times_since(~(np.abs(speeds[at]) < _STANDING_M_S), decision_s) * (speed < _STANDING_M_S),
        *(np.broadcast_to(sizes, path.shape) for sizes in recording.sizes_m[order].T),
    )
    obstacles = tuple(recording.roles[body] == "obstacle" for body in order)
    return Trace(
        TraceOrigin(seed, tuple(order), tuple(routes), obstacles),
        decision_s,
        tuple(each.curve.points for each in paths),
        places,
        Intents(sides[:, VICTIM], (speeds[at + 1] - speeds[at])[:, VICTIM] / frame_s),
        order.index(impact.other) if impact else None,
        impact.closing_speed if impact else 0.0,
    )


def lanes_on(graph: LaneGraph, route: tuple[Road, ...] | None) -> list[bool]:
    """Whether each lane is on a route. Without one, all are."""
    return [not route or lane.road in route for lane in graph.lanes]


def nearest_lanes(
    graph: LaneGraph, position: np.ndarray, facing: np.ndarray, allowed: np.ndarray
) -> np.ndarray:
    """Among those that are `allowed`, whose last axis runs over lanes. NaN gives ABSENT."""
    present = np.isfinite(position)
    lanes, least = np.full(position.shape, ABSENT), np.full(position.shape, np.inf)
    for number, lane in enumerate(graph.lanes):
        if (on := present & allowed[..., number]).any():
            found, misfit = lane.centre.project(position[on]), np.full(position.shape, np.inf)
            turn = np.abs(np.angle(facing[on] / found.direction))
            misfit[on] = found.distance + _METRES_PER_RADIAN * turn
            lanes[misfit < least], least = number, np.minimum(least, misfit)
    return lanes


def _paths(
    graph: LaneGraph, lanes: np.ndarray, routes: list[tuple[Road, ...] | None]
) -> tuple[list[Path], np.ndarray]:
    numbers, path = dict[Path, int](), np.full(lanes.shape, ABSENT)
    for car, route in enumerate(routes):
        for lane in set(lanes[:, car].tolist()) - {ABSENT}:
            roads = route or ()
            road = graph.lanes[lane].road
            before = roads[roads.index(road) - 1] if road in roads[1:] else None
            way = graph.way(lane, roads, graph.previous_lane(lane, before))
            path[lanes[:, car] == lane, car] = numbers.setdefault(way, len(numbers))
    return list(numbers), path


def _lanes_beside(graph: LaneGraph) -> np.ndarray:
    """[lanes, 2]: how many a car may enter on the left, and on the right."""

    def count(lane: int, side: int) -> int:
        beside = graph.beside(lane, side)
        return 0 if beside is None or graph.lanes[beside].forbidden else 1 + count(beside, side)

    return np.array([(count(lane, -1), count(lane, 1)) for lane in range(len(graph.lanes))], float)


def _zones(conflicts: Conflicts, paths: list[Path], path: np.ndarray, s: np.ndarray) -> np.ndarray:
    """`zone`, `victim_zone` and `priority`, for the first zone that neither car has left."""
    zones = np.full((3, *path.shape), np.nan)
    pairs = np.stack([path, np.broadcast_to(path[:, VICTIM, None], path.shape)], axis=-1)
    for own, victims in set(map(tuple, pairs[path != ABSENT].tolist())):
        on = (path == own) & (path[:, VICTIM, None] == victims)
        for conflict in reversed(conflicts.between(paths[victims], paths[own])):
            ahead = on & (s < conflict.other[1]) & (s[:, VICTIM, None] < conflict.own[1])
            zones[:, ahead] = np.array([[conflict.other[0], conflict.own[0], -conflict.priority]]).T
    return zones


def _times_since(events: np.ndarray, decision_s: float) -> np.ndarray:
    """Since the last one at an earlier decision."""
    decisions = np.arange(len(events)).reshape(-1, *[1] * (events.ndim - 1))
    latest = np.maximum.accumulate(np.where(events, decisions, -np.inf), axis=0)
    earlier = np.vstack([np.full_like(latest[:1], -np.inf), latest[:-1]])
    return np.asarray(np.minimum((decisions - earlier) * decision_s, LONG_AGO_S))


def _recent_least(speeds: np.ndarray, decisions: int) -> np.ndarray:
    padded = np.pad(speeds, ((decisions, 0), (0, 0)), constant_values=np.nan)
    windows = np.lib.stride_tricks.sliding_window_view(padded, decisions + 1, axis=0)
    return np.asarray(np.nan_to_num(np.fmin.reduce(windows, axis=-1)))
