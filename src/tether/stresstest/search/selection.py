"""Pick the best attacker policy that met its limits: a score in training, then a play-off."""

from collections.abc import Callable, Mapping, Sequence

from tether.nn import Policy
from tether.spec import Limit
from tether.spec.limits import CostSummary
from tether.training.evaluation.best_policy import BestPolicies

FINALISTS = 3
_NARROW_PASS_WEIGHT = 0.8
"""A policy that only just met a limit may well miss it in the evaluation."""
_Ranked = tuple[tuple[bool, float], Policy]


def goal_rate(goal: str) -> str:
    """The name of the rate that attackers with this goal try to raise."""
    return "fault_rate" if goal == "fault" else "clean_crash_rate"


def training_score(
    metrics: Mapping[str, float | None], goal: str, limits: Sequence[Limit]
) -> float | None:
    """The goal's rate in one update, or None if no episode ended or a limit was not met."""
    costs = ((metrics[f"cost/{limit.name}"], limit.value) for limit in limits)
    if metrics["return"] is None or any(cost is None or cost > limit for cost, limit in costs):
        return None
    return metrics[f"task/{goal_rate(goal)}"]


def best_on_new_episodes(
    finalists: BestPolicies,
    last: Policy,
    trial: Callable[[Policy], tuple[float, Mapping[str, CostSummary]]],
    variants: Callable[[Policy], Sequence[Policy]] = lambda _: (),
) -> Policy:
    """The policy that does best on new episodes, since the best in training may have been lucky.

    `trial` gives a policy's rate and costs. The winner then meets its own `variants`. If none meets
    its limits, `last` is returned.
    """

    def standing(policy: Policy) -> tuple[bool, float]:
        rate, costs = trial(policy)
        if not within_limits(costs):
            return False, 0.0
        return True, rate * (1 if all(map(_surely_met, costs.values())) else _NARROW_PASS_WEIGHT)

    def best(policies: Sequence[Policy], *ranked: _Ranked) -> _Ranked:
        return max([*ranked, *((standing(x), x) for x in policies)], key=lambda entry: entry[0])

    winner = best([last, *(entry.policy for entry in reversed(finalists.entries))])
    return best(variants(winner[1]), winner)[1]


def within_limits(costs: Mapping[str, CostSummary]) -> bool:
    return all(cost["limit"] is None or cost["mean"] <= cost["limit"] for cost in costs.values())


def _surely_met(cost: CostSummary) -> bool:
    limit, interval = cost["limit"], cost["interval"]
    return limit is None or (interval is not None and interval[1] <= limit)
