"""The exposure in batches of episodes that a `Simulator` has played."""

from collections.abc import Sequence

import numpy as np

from tether.driving.scenario import Scenario
from tether.driving.surroundings import Neighbours, OwnMotion, surroundings
from tether.driving.trajectory import CAR_LENGTH_M
from tether.stresstest.analysis.crashes import Crash
from tether.stresstest.coverage.exposure import Exposure
from tether.stresstest.episodes.runner import Episodes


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
        starts = np.arange(0, last.max(initial=0), timing.frames)
        decisions, rows = np.nonzero((starts[:, None] < last) & lawful)
        now = starts[decisions], rows
        later = np.minimum(now[0] + timing.frames, last[rows]), rows
        is_other = episodes.starts.present[rows] & (np.arange(cars.x.shape[2]) != victim)

        def neighbours(at: tuple[np.ndarray, np.ndarray]) -> Neighbours:
            x, y, lane = (
                each - each[:, victim, None] for each in (cars.x[at], cars.y[at], cars.lane[at])
            )
            x = np.where(is_other, x, np.nan)
            gap_m, alignment = np.abs(x) - CAR_LENGTH_M, np.cos(cars.heading[at])
            return Neighbours(x, gap_m, lane, alignment, np.sqrt(x**2 + y**2), cars.speed[at])

        speed, lane, never = (
            cars.speed[..., victim],
            cars.lane[..., victim],
            np.zeros(len(rows), bool),
        )
        seconds, side = (later[0] - now[0]) * timing.frame_s, np.sign(lane[later] - lane[now])
        own = OwnMotion(seconds, speed[now], speed[later], side, never, never)
        measured = surroundings(own, neighbours(now), neighbours(later), np.array(True))
        self.add(measured, played_by, int(lawful.sum()))
