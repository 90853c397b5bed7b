"""The lanes that the cars of some showings are in, and steer for, on a lane graph."""

import functools
from typing import NamedTuple

import numpy as np

from tether.driving.lanegraph.graph import LaneGraph, Road, roads_after
from tether.stresstest.causes.probing import Showings
from tether.stresstest.causes.traces import VICTIM, TraceOrigin, lanes_on, nearest_lanes


class ShownLanes(NamedTuple):
    """[showings, decisions, cars]."""

    closest: np.ndarray
    target: np.ndarray

    @staticmethod
    def of(graph: LaneGraph, showings: Showings) -> "ShownLanes":
        shown = np.arange(showings.present.shape[1]) < showings.length[:, None]
        present, facing = showings.present & shown[..., None], np.exp(1j * showings.heading)
        cars, on_route = present.shape[2], functools.cache(functools.partial(lanes_on, graph))
        allowed = np.array(
            [[on_route(route_of(x, car)) for car in range(cars)] for x in showings.origins]
        )
        position, target = (
            np.where(present, x, np.nan) for x in (showings.position, showings.target)
        )
        return ShownLanes(
            nearest_lanes(graph, position, facing, np.ones_like(allowed[:, None])),
            nearest_lanes(graph, target, facing, allowed[:, None]),
        )


def route_of(origin: TraceOrigin, car: int) -> tuple[Road, ...] | None:
    """A car that was added has the victim's."""
    return origin.routes[car if car < len(origin.routes) else VICTIM]


def route_from(
    graph: LaneGraph, lane: int, route: tuple[Road, ...] | None
) -> list[tuple[str, str, int | None]]:
    """As highway-env holds it, for a car that steers for this lane."""
    road = graph.lanes[lane].road
    return [(*road, graph.lanes[lane].index), *((*x, None) for x in roads_after(road, route or ()))]
