"""The weights beside the Lagrange multiplier, which keep a safer policy doing its job."""

import math
from dataclasses import dataclass

import numpy as np

from tether.hardening.candidates import OwnDriving
from tether.hardening.experience import Experience
from tether.hardening.network import proposals_in
from tether.policies.loaders.sb3.network import NumpyNetwork
from tether.settings import Settings

_SHIELD_RANGE, _PROGRESS_RANGE = (0.01, 1.0), (0.05, 8.0)
_SHIELD_FACTORS = {False: 1.15, True: 0.93}
"""Its change in an update, by whether the policy is too careful."""
_INTEGRAL, _PROPORTIONAL, _LARGEST_ERROR = 0.8, 6.0, 0.2
"""The gains of the controller that moves the logarithm of the bonus for progress."""
_CHANGE_FINE = 2.5
"""What a guard pays for changing an action, in a usual decision's rewards."""


@dataclass(frozen=True)
class Incentives(Settings):
    """Some rewards pay nearly as well for standing still, so progress gets a bonus of its own."""

    shield: float = _SHIELD_RANGE[0]
    """The weight of its labels, beside that of the policy's own choices."""
    progress: float = 0.5
    """The controller's integral: the bonus at the original's speed, in a decision's rewards."""
    error: float = 0.0

    @property
    def bonus(self) -> float:
        return self.progress * math.exp(_PROPORTIONAL * self.error)

    @property
    def is_exhausted(self) -> bool:
        """Whether the policy is too careful even with the highest bonus."""
        return self.error > 0 and self.progress >= _PROGRESS_RANGE[1]

    def after(self, over_caution: float) -> "Incentives":
        error = float(np.clip(over_caution, -_LARGEST_ERROR, _LARGEST_ERROR))
        return Incentives(
            float(np.clip(self.shield * _SHIELD_FACTORS[error > 0], *_SHIELD_RANGE)),
            float(np.clip(self.progress * math.exp(_INTEGRAL * error), *_PROGRESS_RANGE)),
            error,
        )

    def shaped(
        self, episodes: Experience, policy: NumpyNetwork, original: OwnDriving
    ) -> Experience:
        """With the rewards that the learner is given."""
        extra = self.bonus * episodes.speeds / max(original.mean_speed, 1)
        if (proposed := proposals_in(policy, episodes.observations)) is not None:
            extra -= _CHANGE_FINE * (proposed.argmax(1) != episodes.samples[:, 0])
        usual = original.return_size / original.mean_length
        return episodes._replace(rewards=(episodes.rewards + usual * extra).astype(np.float32))
