"""The exposure in batches of episodes that a `Simulator` has played."""

from collections.abc import Sequence

import numpy as np

from tether.driving.scenario import Scenario
from tether.driving.surroundings import OtherBodies, OwnMotion, surroundings
from tether.driving.trajectory import CAR_LENGTH_M
from tether.stresstest.analysis.crashes import Crash
from tether.stresstest.coverage.exposure import Exposure
from tether.stresstest.episodes.runner import Episodes

_MOST_FROM_TRAINING = 64
"""Of a batch. A trained team's crashes are much alike, and may be most of the search."""


class BatchExposure(Exposure):
    """Of one scenario."""

    def __init__(self, scenario: Scenario) -> None:
        super().__init__()
        self._scenario = scenario

    def enter(self, episodes: Episodes, crashes: Sequence[Crash | None], played_by: str) -> None:
        """It counts the lawful episodes, each up to the victim's first contact."""
        timing, victim, cars = self._scenario.timing, self._scenario.victim, episodes.frames
        lawful = np.array(episodes.states.monitor.lawful)[episodes.length, range(len(crashes))]
        last = episodes.length * timing.frames
        for row, crash in enumerate(crashes):
            if crash:
                lawful[row], last[row] = crash.lawful, crash.frame
        if played_by == "training":
            lawful[_MOST_FROM_TRAINING:] = False
        starts = np.arange(0, last.max(initial=0), timing.frames)
        decisions, rows = np.nonzero((starts[:, None] < last) & lawful)
        now = starts[decisions], rows
        later = np.minimum(now[0] + timing.frames, last[rows]), rows
        is_other = np.asfortranarray(episodes.starts.present[rows])
        is_other[:, victim] = False

        def measure(
            at: tuple[np.ndarray, np.ndarray],
        ) -> tuple[OtherBodies, np.ndarray, np.ndarray]:
            """With the victim's speed and lane. Column order makes a minimum over cars quick."""
            flat = at[0] * len(crashes) + at[1]
            x, y, lane, heading, speed = (
                np.asfortranarray(values.reshape(-1, values.shape[2]).take(flat, axis=0))
                for values in (cars.x, cars.y, cars.lane, cars.heading, cars.speed)
            )
            x, y = np.where(is_other, x - x[:, [victim]], np.nan), y - y[:, [victim]]
            gap_m, alignment = np.abs(x) - CAR_LENGTH_M, np.cos(heading.astype(np.float32))
            beside, distance_m = lane - lane[:, [victim]], np.sqrt(x * x + y * y)
            around = OtherBodies(x, gap_m, beside, alignment, distance_m, speed)
            return around, speed[:, victim], lane[:, victim]

        (before, speed, lane), (after, later_speed, later_lane) = measure(now), measure(later)
        seconds, never = (later[0] - now[0]) * timing.frame_s, np.zeros(len(rows), bool)
        own = OwnMotion(seconds, speed, later_speed, np.sign(later_lane - lane), never, never)
        measured = surroundings(own, before, after, np.array(True))
        self.add(measured, played_by, int(lawful.sum()))
