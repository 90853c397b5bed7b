"""What the environment does around the motion: it observes, ends episodes and adds cars."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from tether.driving.twin.model import TwinState
from tether.driving.twin.programs import BATCH, Advanced
from tether.driving.twin.reading.environment import TwinReader, TwinStart
from tether.driving.twin.rules import admit, has_room, without

_KEPT_STARTS, _ENTRIES, _MOST_BATCHES = 1024, 4, 8
_ROLLOUT_BYTES, _FRAME_BYTES, _STATE_BYTES = 2**27, 40, 300
"""The memory for one call, and about what a slot takes in a frame and in a decision."""


class Sensed(NamedTuple):
    """The end of a decision, for a batch."""

    world: TwinState
    """After cars have left and arrived."""
    observation: object
    ended: np.ndarray
    reward: np.ndarray | None = None
    """Only the real environment gives it."""


class Sensing(Protocol):
    """The part of each decision that follows its frames."""

    @property
    def capacity(self) -> int:
        """The most episodes that are played in one call."""

    def begin(self, seeds: Sequence[int]) -> list[TwinStart]:
        """The starts of the episodes that are played next."""

    def assign(self, rows: np.ndarray, episodes: np.ndarray) -> None:
        """Some of those episodes now begin, in these rows."""

    def after(
        self, decisions: np.ndarray, actions: np.ndarray | None, moved: Advanced, live: np.ndarray
    ) -> Sensed:
        """Each row has had so many `decisions`, with this one. Those not `live` had ended."""


class CompiledSensing:
    """The twin's own. It draws from each episode's generator exactly as the environment would."""

    def __init__(self, reader: TwinReader, decisions: int) -> None:
        self._reader, self._starts = reader, dict[int, TwinStart]()
        spec, self._begun = reader.spec, list[TwinStart]()
        each = decisions * spec.slots * (_FRAME_BYTES * spec.frames + _STATE_BYTES)
        self.capacity = int(np.clip(_ROLLOUT_BYTES // each // BATCH, 1, _MOST_BATCHES)) * BATCH
        draws = reader.is_shuffled or reader.spec.rules.spawning
        kind = type(reader.env.core.np_random.bit_generator)
        self._generators = [np.random.Generator(kind()) for _ in range(BATCH if draws else 0)]

    def begin(self, seeds: Sequence[int]) -> list[TwinStart]:
        starts = []
        for seed in seeds:  # The one that was used least recently comes first.
            known = self._starts.pop(seed, None)
            starts.append(known or self._reader.start(seed))
            self._starts[seed] = starts[-1]
        while len(self._starts) > _KEPT_STARTS:
            del self._starts[next(iter(self._starts))]
        self._begun = starts
        return starts

    def assign(self, rows: np.ndarray, episodes: np.ndarray) -> None:
        for row, episode in zip(rows, episodes, strict=True) if self._generators else ():
            self._generators[row].bit_generator.state = self._begun[episode].generator

    def after(
        self, decisions: np.ndarray, actions: np.ndarray | None, moved: Advanced, live: np.ndarray
    ) -> Sensed:
        reader, world = self._reader, moved.world
        seen = None if moved.observation is None else np.asarray(moved.observation)
        if reader.is_shuffled:  # Under a built-in driver too, since that draws random numbers.
            space = reader.env.core.observation_space
            seen = np.zeros((BATCH, *space.shape)) if seen is None else seen.copy()
            for row in np.flatnonzero(live).tolist():
                self._generators[row].shuffle(seen[row, 1:])
        if reader.spec.rules.spawning:
            world = self._with_arrivals(without(world, moved.status.leaving), live)
        ended = np.asarray(moved.status.terminated) | (decisions >= reader.spec.rules.decisions)
        if seen is not None and (shape := reader.env.wrapped.observation_space.shape):
            seen = seen.reshape(BATCH, *shape)
        return Sensed(world, seen, ended)

    def _with_arrivals(self, world: TwinState, live: np.ndarray) -> TwinState:
        spec = self._reader.spec
        assert spec.rules.spawning
        spawning, ways, noise = spec.rules.spawning, np.zeros((2, BATCH), int), np.zeros((BATCH, 2))
        for row in np.flatnonzero(live).tolist():
            generator = self._generators[row]
            if generator.random() <= spawning.probability:
                ways[:, row] = generator.choice(_ENTRIES, 2, replace=False)
                noise[row] = generator.standard_normal(2)
        arrival = spawning.arrival(
            spec.model, ways[0], ways[1], noise, exponents := np.zeros(BATCH)
        )
        arrival = arrival._replace(wanted=arrival.wanted & has_room(world.bodies, arrival))
        for row in np.flatnonzero(arrival.wanted).tolist():
            exponents[row] = self._generators[row].uniform(*spawning.exponent_range)
        return admit(world, arrival)
