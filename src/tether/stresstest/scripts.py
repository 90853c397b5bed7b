"""An episode as the simulator takes it: a start, and what the attackers do."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tether.envs.highway import Scenario, Start
from tether.envs.highway.config import IDLE


class Script(NamedTuple):
    start: Any
    """A `Start` of NumPy arrays, in float64."""
    actions: np.ndarray
    """[decisions, attackers]. Attackers idle once the rows run out, and absent ones always."""

    def attackers_present(self, scenario: Scenario) -> np.ndarray:
        return np.delete(self.start.present[: scenario.attackers + 1], scenario.starts.behind)

    def size(self, scenario: Scenario) -> dict[str, int]:
        """What shrinking lowers, the weightiest first."""
        return {
            "attackers": int(self.attackers_present(scenario).sum()),
            "background": int(self.start.present[scenario.attackers + 1 :].sum()),
            "actions": int((self.actions != IDLE).sum()),
        }


def stacked(scripts: Sequence[Script], horizon: int) -> tuple[Start, np.ndarray]:
    """The starts as a batch, and the actions as [episodes, horizon, attackers]."""
    actions = np.full((len(scripts), horizon, scripts[0].actions.shape[1]), IDLE, np.int32)
    for rows, script in zip(actions, scripts, strict=True):
        rows[: len(script.actions)] = script.actions
    columns: Any = map(np.array, zip(*(script.start for script in scripts), strict=True))
    return Start(*columns), actions
