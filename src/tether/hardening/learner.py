"""The victim's learner: `ppo-lag` on the victim's own network, with faults as its cost."""

import math
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from tether.algorithms.common.schedule_values import ScheduleValues
from tether.algorithms.onpolicy.learner import LearnerState, OnPolicyLearner
from tether.algorithms.presets import PPO_LAG
from tether.hardening.calibration import calibrated
from tether.hardening.experience import Behaviour, Experience, observed
from tether.hardening.network import VictimNetwork, outputs_of
from tether.nn import Actor, ActorConfig, Net, Policy
from tether.policies.loaders.sb3.network import NumpyNetwork
from tether.runtime.trees import take
from tether.settings import Progress, Schedule, update
from tether.spec import Box, EnvSpec, Group, Limit
from tether.spec.contract import AGENT

FAULT = "fault"
_HORIZON_S, _FIRST_STD, _MINIBATCH = 15.0, 0.3, 1024
"""The first is the time after which a reward or a fault counts for 1/e."""


class VictimState(NamedTuple):
    """All that learning changes."""

    policy: Policy
    learner: LearnerState


class VictimLearner:
    """`typical` are episodes of the `original`. An update learns from `batch` decisions.

    The Lagrange multiplier begins at `first_multiplier`, in reward for one fault.
    """

    def __init__(
        self,
        original: NumpyNetwork,
        typical: Experience,
        decision_s: float,
        batch: int,
        first_multiplier: float,
        rng: np.random.Generator,
    ) -> None:
        self._original, self._batch, self._limit = original, batch, 1.0
        seen, space = typical.observations, original.network.space
        spec = EnvSpec((Group(AGENT, (AGENT,), Box(seen.shape[1:]), space),), (FAULT,))
        discount = math.exp(-decision_s / _HORIZON_S)
        changes = {
            **dict.fromkeys(("reward_discount", "cost_discount"), discount),
            **dict.fromkeys(("reward_decay", "cost_decay"), 0.9),
            "limit_scale": lambda _: self._limit,
            "step": {
                "learning_rate": Schedule(7e-4, 1e-4),
                "epochs": 2,
                "minibatch_size": _MINIBATCH,
                "entropy_weight": Schedule(0.002, 0.0),
            },
            "critic": {"network": {"hidden": (128, 128)}},
            "constraint": {"initial": first_multiplier, "relative_rate": 0.05, "augmentation": 0},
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
        columns = take(typical.as_rollout(batch, rng).observation.agents[AGENT], np.s_[0, :, 0])
        self.state = VictimState(policy, self._learner.init(policy, observed(columns), rng))

    @property
    def policy(self) -> NumpyNetwork:
        network = take(self.state.policy.actors[AGENT].network, 0)
        return cast(VictimNetwork, network).written_to(self._original)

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
        self.state = VictimState(policy, learner)
        return {name: float(value) for name, value in metrics.items()}
