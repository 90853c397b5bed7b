"""Pick the best team that met its limits."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tether.nn import Policy
from tether.spec import Limit

_FINALISTS = 3


class Shortlist:
    """The teams that did best in training. Their figures there are lucky, so they play again."""

    def __init__(self, rate: str, limits: Sequence[Limit]) -> None:
        self._rate, self._limits = rate, limits
        self._best: list[tuple[tuple[bool, float, int], Policy]] = []

    def consider(self, policy: Policy, metrics: Mapping[str, Any]) -> None:
        if metrics["return"] is None:
            return
        within = all(metrics[f"cost/{limit.name}"] <= limit.value for limit in self._limits)
        self._best.append(((within, metrics[f"task/{self._rate}"], metrics["steps"]), policy))
        self._best = sorted(self._best, key=lambda entry: entry[0])[-_FINALISTS:]

    def winner(self, last: Policy, trial: Callable[[Policy], Mapping[str, Any]]) -> Policy:
        """`trial` gives a team's rates and costs on episodes kept for this choice."""

        def standing(policy: Policy) -> tuple[bool, bool, float]:
            figures = trial(policy)
            costs = figures["costs"].values()
            surely = all(
                (cost["interval"] or [cost["mean"]])[-1] <= cost["limit"] for cost in costs
            )
            return within_limits(figures["costs"]), surely, figures[self._rate]

        return max([last, *(policy for _, policy in reversed(self._best))], key=standing)


def within_limits(costs: Mapping[str, Mapping[str, Any]]) -> bool:
    return all(cost["mean"] <= cost["limit"] for cost in costs.values())
