"""Exposure: how many of the victim's decisions fell into each band of each parameter."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from tether.driving.surroundings import Surroundings
from tether.settings import NonNegative, Settings, Whole
from tether.stresstest.coverage.parameters import ENCOUNTERS, PARAMETERS

_PARAMETERS, _ENCOUNTERS = (
    [Surroundings._fields.index(name) for name in names] for names in (PARAMETERS, ENCOUNTERS)
)
_MOST_BANDS = 1 + max(len(parameter.edges) for parameter in PARAMETERS.values())
_EDGES = np.array(
    [[*x.edges, *[np.inf] * (_MOST_BANDS - 1 - len(x.edges))] for x in PARAMETERS.values()]
)
_DIGITS = 2


@dataclass(frozen=True)
class ExposureState(Settings):
    """An exposure as a checkpoint holds it."""

    episodes: Mapping[str, Whole] = field(default_factory=dict)
    """By who played them."""
    decisions: Whole = 0
    seconds: NonNegative = 0.0
    distance_m: NonNegative = 0.0
    bands: Mapping[str, tuple[Whole, ...]] = field(default_factory=dict)
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """The lowest and the highest value of each parameter that was ever measured."""
    encounters: Mapping[str, Whole] = field(default_factory=dict)


class Exposure:
    """A tally of surroundings."""

    def __init__(self) -> None:
        self.restore(ExposureState())

    def restore(self, state: ExposureState) -> None:
        """The tally begins anew if `state` has other bands, as that of another release may."""
        sizes = {name: len(x.edges) + 1 for name, x in PARAMETERS.items()}
        if {name: len(x) for name, x in state.bands.items()} != sizes:
            state = ExposureState()
        self._episodes, self._decisions = Counter(state.episodes), state.decisions
        self._seconds, self._distance_m = state.seconds, state.distance_m
        self._bands = np.zeros((len(PARAMETERS), _MOST_BANDS), int)
        for row, name in zip(self._bands, PARAMETERS, strict=True):
            row[: sizes[name]] = state.bands.get(name, 0)
        ranges = [state.ranges.get(name, (np.nan, np.nan)) for name in PARAMETERS]
        self._lowest, self._highest = np.array(ranges).T
        self._encounters = np.array([state.encounters.get(name, 0) for name in ENCOUNTERS])

    def add(self, surroundings: np.ndarray, played_by: str, episodes: int = 1) -> None:
        """The decisions of some lawful episodes, as `surroundings` measures them."""
        if not len(surroundings):
            return
        named, values = Surroundings(*surroundings.T), surroundings[:, _PARAMETERS].round(_DIGITS)
        known = np.isfinite(values)
        values[~known] = np.nan
        self._episodes[played_by] += episodes
        self._decisions += len(values)
        self._seconds += float(named.seconds.sum())
        self._distance_m += float(np.nansum(np.abs(named.own_speed) * named.seconds))
        at_least = [known.sum(axis=0), *((values >= edge).sum(axis=0) for edge in _EDGES.T)]
        self._bands -= np.diff(at_least, axis=0, append=0).T
        self._lowest = np.fmin(self._lowest, np.fmin.reduce(values))
        self._highest = np.fmax(self._highest, np.fmax.reduce(values))
        self._encounters += np.count_nonzero(surroundings[:, _ENCOUNTERS], axis=0)

    @property
    def state(self) -> ExposureState:
        bands = zip(PARAMETERS.items(), self._bands.tolist(), strict=True)
        ranges = zip(PARAMETERS, self._lowest.tolist(), self._highest.tolist(), strict=True)
        return ExposureState(
            dict(self._episodes),
            self._decisions,
            self._seconds,
            self._distance_m,
            {name: tuple(row[: len(x.edges) + 1]) for (name, x), row in bands},
            {name: (low, high) for name, low, high in ranges if not math.isnan(low)},
            dict(zip(ENCOUNTERS, self._encounters.tolist(), strict=True)),
        )
