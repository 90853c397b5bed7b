"""What a victim's actions can make its car do."""

from collections.abc import Sequence
from dataclasses import dataclass

LAG_S = 0.6
"""A car nears its target lane, or its target speed, at the difference divided by this."""
_THROTTLE_S = 2.0


@dataclass(frozen=True)
class Handling:
    """The limits of a victim's control, as a short forecast needs them."""

    speed_range: tuple[float, float]
    braking: float
    """In m/s², if it goes on asking to slow. It is 0 if it cannot."""
    steers: bool
    lag_s: float = LAG_S
    """An action is taken to change the speed by its acceleration times this."""

    @staticmethod
    def of_target_speeds(speeds: Sequence[float], decision_s: float, steers: bool) -> "Handling":
        """For highway-env's meta-actions."""
        slowest, fastest = float(min(speeds)), float(max(speeds))
        step = (fastest - slowest) / max(len(speeds) - 1, 1)
        return Handling((slowest, fastest), step / max(decision_s, LAG_S), steers)

    @staticmethod
    def of_throttle(top_speed: float, braking: float, steers: bool) -> "Handling":
        return Handling((0.0, float(top_speed)), float(braking), steers, _THROTTLE_S)
