"""Teams that are made from another by scaling and shifting its logits."""

import math
from collections.abc import Sequence
from dataclasses import replace

import jax
import numpy as np
from jaxtyping import PyTree

from tether.driving.scenario import Scenario
from tether.nn import Policy
from tether.nn.networks import MLP
from tether.runtime.sharding import placed
from tether.runtime.trees import on_host

_PACE_EVERY_S, _LANE_EVERY_S = 1.0, 2.0
_SHARPER, _CERTAIN = 3.0, 10.0
"""A factor for logits, and a difference between two that leaves nothing to chance."""


def calm(policy: Policy, scenario: Scenario) -> Policy:
    """A new policy that idles more, so that it manoeuvres no more often where decisions are short.

    Attackers that weave break their limits, and getting back within them undoes what was learned.
    """
    every_s = [
        _LANE_EVERY_S if side else _PACE_EVERY_S if pace else 0
        for pace, side in scenario.actions.effects
    ]
    decision_s = scenario.timing.decision_s
    return _changed(policy, 1, [-math.log(max(s / decision_s, 1)) for s in every_s])


def sharper(policy: Policy, scenario: Scenario) -> Policy:
    """The policy with less chance in its choices."""
    return _changed(policy, _SHARPER, [0] * len(scenario.actions.names))


def idling(policy: Policy, scenario: Scenario) -> Policy:
    """The `steady` baseline as a team. It brakes only where its mask forbids it to idle."""
    order = [2 * (not pace and not side) + (pace < 0) for pace, side in scenario.actions.effects]
    return _changed(policy, 0, [_CERTAIN * place for place in order])


def _changed(policy: Policy, factor: float, shifts: Sequence[float]) -> Policy:
    """`shifts` are by action. A user's own network stays as it is."""
    ((name, actor),) = policy.actors.items()
    if not isinstance(actor.network, MLP):
        return policy
    shift = np.resize(np.array(shifts, np.float32), actor.output_size)
    given: PyTree = np.full_like(shift, factor), shift  # In NumPy, which has nothing to compile.
    network = on_host(actor.network).rescaled(*given)
    return replace(policy, actors={name: replace(actor, network=placed(jax.device_put(network)))})
