"""Pick the best attacker policy that met its limits: a score in training, then a play-off."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import jax.numpy as jnp
import numpy as np

from tether.driving.simulator import ActionSet
from tether.nn import Policy
from tether.nn.networks import MLP
from tether.spec import Limit
from tether.spec.limits import CostSummary
from tether.training.evaluation.best_policy import BestPolicies

FINALISTS = 3
_NARROW_PASS_WEIGHT = 0.8
"""A policy that only just met a limit may well miss it in the evaluation."""
_SHARPER, _CERTAIN = 3.0, 10.0
"""A factor for a policy's logits, and a difference between two that leaves nothing to chance."""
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


def sharper_and_steady(policy: Policy, actions: ActionSet) -> list[Policy]:
    """The policy with less chance in its choices, and one that idles wherever its mask allows.

    The second is the `steady` baseline as a team. A user's own network has neither.
    """
    ((name, actor),) = policy.actors.items()
    if not isinstance(network := actor.network, MLP):
        return []
    outputs = np.arange(actor.output_size) % len(actions.names)
    brakes = np.array([effect.pace < 0 for effect in actions.effects])[outputs]
    idling = _CERTAIN * (2 * (outputs == actions.idle) + brakes)
    changes = (np.full(len(outputs), _SHARPER), 0 * idling), (0 * idling, idling)
    networks = (network.rescaled(*(jnp.asarray(x, jnp.float32) for x in each)) for each in changes)
    return [replace(policy, actors={name: replace(actor, network=each)}) for each in networks]


def within_limits(costs: Mapping[str, CostSummary]) -> bool:
    return all(cost["limit"] is None or cost["mean"] <= cost["limit"] for cost in costs.values())


def _surely_met(cost: CostSummary) -> bool:
    limit, interval = cost["limit"], cost["interval"]
    return limit is None or (interval is not None and interval[1] <= limit)
