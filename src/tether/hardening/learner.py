"""The victim's learner: `ppo-lag` on the victim's own network, with faults as its cost."""

import math
from dataclasses import replace
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax

from tether.algorithms.common.schedule_values import ScheduleValues
from tether.algorithms.onpolicy.learner import LearnerState, OnPolicyLearner
from tether.algorithms.presets import PPO_LAG
from tether.hardening.experience import Behaviour, Experience
from tether.hardening.network import VictimNetwork, outputs_of
from tether.hardening.supervised import ADAM, Labelled, calibrated, fitted
from tether.nn import Actor, ActorConfig, Net, Policy
from tether.policies.loaders.sb3.network import NumpyNetwork
from tether.runtime.trees import on_host, take
from tether.settings import Progress, Schedule, update, value_at
from tether.spec import Box, EnvSpec, Group, Limit
from tether.spec.contract import AGENT

FAULT = "fault"
_HORIZON_S, _FIRST_STD, MINIBATCH = 15.0, 0.3, 512
"""The first is the time after which a reward or a fault counts for 1/e."""
_TRACE_S, _LEAST_DECAY = 0.4, 0.3
"""GAE's trace is short, since a crash is mostly chance and the critic sees more than the actor."""
_FIRST_MULTIPLIER, _HIGHEST_MULTIPLIER = 3.0, 16.0
"""In episodes' returns. A higher one gains no safety, and takes long to come down again."""
_CRITIC = {"hidden": (128, 128), "activation": "relu"}
_LEARNING_RATE, _REHEARSED = Schedule(7e-4, 1e-4), 8192


class VictimState(NamedTuple):
    """All that learning changes."""

    policy: Policy
    learner: LearnerState
    supervised: optax.OptState


class VictimLearner:
    """`typical` are episodes of the `original`. An update learns from `batch` decisions.

    `typical_return` is the size of an episode's return.
    """

    def __init__(
        self,
        original: NumpyNetwork,
        typical: Experience,
        decision_s: float,
        batch: int,
        typical_return: float,
        rng: np.random.Generator,
    ) -> None:
        self._original, self._batch, self._limit = original, batch, 1.0
        seen, space = typical.observations, original.network.space
        state = (seen.shape[1] + typical.context.shape[1],)
        group = Group(AGENT, (AGENT,), Box(seen.shape[1:]), space)
        spec = EnvSpec((group,), (FAULT,), state_shape=state)
        discount = math.exp(-decision_s / _HORIZON_S)
        decay = max(math.exp(-decision_s / _TRACE_S), _LEAST_DECAY)
        passes = {"epochs": 3, "minibatch_size": MINIBATCH}
        changes = {
            **dict.fromkeys(("reward_discount", "cost_discount"), discount),
            **dict.fromkeys(("reward_decay", "cost_decay"), decay),
            "limit_scale": lambda _: self._limit,
            "step": {
                "learning_rate": _LEARNING_RATE,
                **passes,
                "entropy_weight": Schedule(0.006, 0.0),
            },
            "critic": {"view": "state", "network": _CRITIC, **passes},
            "constraint": multiplier_rule(typical_return),
        }
        self._settings = update(PPO_LAG, changes)
        self._learner = OnPolicyLearner(self._settings, spec, spec.groups, (Limit(FAULT, 1.0),))
        network, log_std = VictimNetwork.of(original, seen), None
        if isinstance(space, Box):
            log_std = jnp.full((1, space.width), math.log(_FIRST_STD), jnp.float32)
        else:
            network = calibrated(network, seen, outputs_of(original, seen), rng)
        actor = Actor(
            cast(Net, take(network, None)), log_std, None, None, space, ActorConfig(), None
        )
        policy = Policy({AGENT: actor}, {}, spec)
        first = take(typical.as_rollout(batch, rng).observation, 0)
        self.state = VictimState(policy, self._learner.init(policy, first, rng), ADAM.init(network))

    @property
    def policy(self) -> NumpyNetwork:
        return self._network.written_to(self._original)

    @property
    def _network(self) -> VictimNetwork:
        return cast(VictimNetwork, take(on_host(self.state.policy.actors[AGENT].network), 0))

    def exploring(self, rngs: list[np.random.Generator]) -> list[Behaviour]:
        """The present policy as it acts in training, once for each generator."""
        policy, log_std = self.policy, self.state.policy.actors[AGENT].log_std
        std = 0.0 if log_std is None else np.exp(np.asarray(log_std))
        return [Behaviour(policy, rng, std) for rng in rngs]

    def update(
        self, episodes: Experience, limit: float, share: float, rng: np.random.Generator
    ) -> dict[str, float]:
        """`limit` is on the faults in an episode, and `share` of the training has passed."""
        self._limit, rollout = limit, episodes.as_rollout(self._batch, rng)
        now = ScheduleValues.of(self._settings, Progress(share))
        key = jax.random.PRNGKey(int(rng.integers(2**31)))
        learner, policy, metrics = self._learner.compiled_update(
            self.state.learner, self.state.policy, rollout, now, key
        )
        self.state = self.state._replace(policy=policy, learner=learner)
        return {name: float(value) for name, value in metrics.items()}

    def imitate(
        self,
        shield: Labelled,
        weight: float,
        own: np.ndarray,
        share: float,
        rng: np.random.Generator,
    ) -> None:
        """A few supervised steps towards the `shield`, and towards no change on the inputs `own`.

        The shield is more careful than the policy can afford to be in its own traffic.
        """
        rate, state = value_at(_LEARNING_RATE, Progress(share)), self.state
        own = own[rng.integers(len(own), size=_REHEARSED)]
        parts = (shield, weight), (Labelled.as_scored(own, outputs_of(self.policy, own)), 1.0)
        network, supervised = fitted(self._network, state.supervised, parts, rate, rng)
        actor = replace(state.policy.actors[AGENT], network=cast(Net, take(on_host(network), None)))
        policy = replace(state.policy, actors={AGENT: jax.device_put(actor)})
        self.state = state._replace(policy=policy, supervised=supervised)


def multiplier_rule(typical_return: float) -> dict[str, float]:
    """The settings of dual ascent."""
    first, highest = _FIRST_MULTIPLIER * typical_return, _HIGHEST_MULTIPLIER * typical_return
    return {"initial": first, "cap": highest, "relative_rate": 0.03, "augmentation": 0}
