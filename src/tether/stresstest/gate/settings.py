"""A gate's thresholds, and how much it plays."""

from dataclasses import dataclass, replace
from typing import Annotated, Self

from tether.errors import InputError
from tether.settings import Count, Rule, Seed, Settings, Share, at_most

_USUAL_STEPS, _FEWEST_STEPS, _SHARE_OF_THE_RUN, _SEARCH_S = 200_000, 1000, 0.2, 30.0
_USUAL_EPISODES, _FEWEST_EPISODES, _STEPS_FOR_EACH_EPISODE = 128, 32, 200
_EPISODES_IN_ALL = 640
_Part = Annotated[float, Rule("at least 0 and under 1", lambda value: 0 <= value < 1)]


@dataclass(frozen=True)
class GateSettings(Settings):
    """The numbers among the flags of `tether gate`. Those that are None are yet to be `sized`."""

    max_failure_rate: _Part = 0.02
    min_encounters: Count = 8
    min_progress: Share = 0.25
    episodes: Annotated[Count, at_most(100_000)] | None = None
    steps: Count | None = None
    seed: Seed = 0

    def check(self) -> None:
        if self.episodes and self.episodes < self.min_encounters:
            raise InputError(
                f"--episodes is {self.episodes}, so no cause could be brought about "
                f"{self.min_encounters} times. Raise it, or lower --min-encounters."
            )

    def sized(self, run_steps: float, run_seconds: float, groups: int, in_batches: bool) -> Self:
        """With an effort that suits the speed of the run's search, where none was given."""
        quick = _SEARCH_S * run_steps / max(run_seconds, 1e-3)
        steps = int(min(max(_SHARE_OF_THE_RUN * run_steps, quick, _FEWEST_STEPS), _USUAL_STEPS))
        shares = steps // _STEPS_FOR_EACH_EPISODE, _EPISODES_IN_ALL // max(groups, 1)
        episodes = min(_USUAL_EPISODES, *shares) if in_batches else 0
        episodes = max(episodes, _FEWEST_EPISODES, 4 * self.min_encounters)
        return replace(self, steps=self.steps or steps, episodes=self.episodes or episodes)
