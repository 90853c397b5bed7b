"""The one on-policy learner: it turns a rollout into a better policy, through its parts."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tether.errors import InputError
from tether.nn import Actor, Network, Policy
from tether.onpolicy.batch import Batch, Metrics, Samples
from tether.onpolicy.clipped import Clipped
from tether.onpolicy.constraints import Lagrangian, Linearised
from tether.onpolicy.critic import Critic, CriticState, explained_variance
from tether.onpolicy.gauge import Gauge, leverage, read_gauge, sample_weights
from tether.onpolicy.orders import Sequential, Simultaneous
from tether.onpolicy.trust_region import TrustRegion
from tether.ops.compiling import outermost_jit
from tether.ops.constrained import MOST_CONSTRAINTS
from tether.ops.features import own_features
from tether.ops.returns import advantages
from tether.ops.statistics import masked_mean, masked_variance
from tether.ops.trees import merge_leading
from tether.rollout import Rollout
from tether.rollout.episodes import in_scope
from tether.settings import Settings, Share
from tether.spec import EnvSpec, Group, Limit


@dataclass(frozen=True)
class OnPolicy(Settings):
    """An algorithm, as a choice of parts."""

    step: Clipped | TrustRegion = field(default_factory=Clipped)
    order: Simultaneous | Sequential = field(default_factory=Simultaneous)
    constraint: Lagrangian | Linearised | None = None
    critic: Critic = field(default_factory=Critic)
    actor: Network = field(default_factory=Network)
    reward_discount: Share = 0.99
    """What a reward one step later is worth."""
    cost_discount: Share = 0.99
    """The same for costs. It is also the discount of a discounted limit."""
    reward_decay: Share = 0.95
    """GAE's lambda for the reward: 1 trusts only what happened, 0 only the critic."""
    cost_decay: Share = 0.95
    """The same for costs."""
    team_reward: bool | None = None
    """Learn from the mean of all agents' rewards, not each from its own. None asks the task."""
    normalise_observations: bool = True
    """Standardise the networks' inputs by their running mean and variance."""

    def check(self) -> None:
        if isinstance(self.constraint, Linearised) and not isinstance(self.step, TrustRegion):
            raise InputError(
                "a linearised constraint needs the trust-region step. Try cpo or macpo."
            )
        if isinstance(self.order, Sequential) and self.team_reward is False:
            raise InputError(
                "agents that step in sequence need one reward. Leave team_reward unset."
            )


class LearnerState(NamedTuple):
    policy: Policy
    steps: list[Any]
    """For each group, the state of its actors' steps."""
    critics: list[CriticState]
    gauge: Gauge
    multipliers: Array


@dataclass(frozen=True)
class Learner:
    """An algorithm bound to a task. Signals have H heads: the reward, then each limited cost."""

    settings: OnPolicy
    spec: EnvSpec
    limits: tuple[Limit, ...]
    """The limits to hold: none for an unconstrained algorithm."""

    def __post_init__(self) -> None:
        if isinstance(self.settings.constraint, Linearised) and len(self.limits) > MOST_CONSTRAINTS:
            raise InputError(
                f"a constrained step holds at most {MOST_CONSTRAINTS} limits. Try mappo-lag."
            )

    def init(self, seed: int) -> LearnerState:
        settings, rng = self.settings, np.random.default_rng(seed)
        normalise, shape = (
            settings.normalise_observations,
            (len(self.spec.agent_ids), len(self.limits)),
        )
        policy = Policy.create(self.spec, settings.actor, normalise, rng)
        start_steps = jax.jit(jax.vmap(settings.step.init))
        return LearnerState(
            policy=policy,
            steps=[start_steps(policy.actors[group.name]) for group in self.spec.groups],
            critics=[
                settings.critic.create(self.spec, group, 1 + len(self.limits), normalise, rng)
                for group in self.spec.groups
            ],
            gauge=Gauge.empty(*shape),
            multipliers=self._constraint.init(shape),
        )

    @outermost_jit(0)
    def update(
        self, state: LearnerState, rollout: Rollout, progress: Array, key: Array
    ) -> tuple[LearnerState, Metrics]:
        """One update. `progress` is the share of the run that has passed."""
        settings, groups = self.settings, self.spec.groups
        sweep_key, *critic_keys = jax.random.split(key, 1 + len(groups))
        state, batches, fits = self.prepare(state, rollout)

        def improve(actor: Actor, step: Any, batch: Batch, factor: Array, key: Array) -> Any:
            return settings.step.improve(actor, step, batch, factor, progress, key)

        actors = [state.policy.actors[group.name] for group in groups]
        shared = jnp.array([limit.scope == "team" for limit in self.limits], bool)
        learners, metrics = settings.order.sweep(
            improve,
            list(zip(actors, state.steps, strict=True)),
            batches,
            shared[: batches[0].excess.shape[1]],
            sweep_key,
        )
        if state.multipliers.size:
            metrics["multiplier"] = state.multipliers

        critics, losses, explained = [], [], []
        for critic, (features, values, targets, mask), key in zip(
            state.critics, fits, critic_keys, strict=True
        ):
            critic, fitted = settings.critic.fit(critic, features, targets, mask, key)
            critics.append(critic)
            losses.append(fitted["value_loss"])
            explained.append(explained_variance(values, targets, mask)[:, 0])
        metrics["value_loss"], metrics["explained_variance"] = map(
            jnp.concatenate, (losses, explained)
        )

        # Normalisers change only now, so the policy that was improved is the one that acted.
        seen = merge_leading(rollout.observation)
        policy = Policy(
            {group.name: actor for group, (actor, _) in zip(groups, learners, strict=True)},
            {
                group.name: moments.including(own_features(group, seen), seen.alive[group.name])
                for group in groups
                if (moments := state.policy.normalisers.get(group.name)) is not None
            },
            self.spec,
        )
        state = state._replace(policy=policy, steps=[step for _, step in learners], critics=critics)
        return state, self._summarise(metrics)

    def prepare(
        self, state: LearnerState, rollout: Rollout
    ) -> tuple[LearnerState, list[Batch], list[tuple[Array, Array, Array, Array]]]:
        """Read the costs, then make each group's batch and what its critics are fitted to."""
        discount = self.settings.cost_discount
        gauge = read_gauge(state.gauge, rollout, self.limits, self.spec, discount)
        values = jnp.array([limit.value for limit in self.limits], jnp.float32)
        overshoot = self._constraint.overshoot(gauge, values)
        multipliers = self._constraint.adapt(state.multipliers, overshoot, gauge.measured)
        excess = overshoot / leverage(gauge, rollout, self.limits)
        weights = merge_leading(sample_weights(rollout, self.limits, discount))
        signals, seen = self._signals(rollout), merge_leading(rollout.observation)

        batches, fits, first = [], [], 0
        for group, critic in zip(self.spec.groups, state.critics, strict=True):
            own, name = slice(first, first + group.size), group.name
            first += group.size
            fit = _, predicted, targets, _ = self._targets(
                group, critic, rollout, signals[:, :, own]
            )
            samples = Samples(
                features=state.policy.features(group, seen),
                memory=merge_leading(rollout.memory[name]),
                mask=seen.action_mask[name],
                action=merge_leading(rollout.samples[name]),
                active=seen.alive[name],
                advantage=(targets - predicted)[..., 0],
                cost_advantage=(targets - predicted)[..., 1:],
            )
            batch = jax.vmap(_centre, (1, 0, None))(samples, excess[own], weights)
            batches.append(jax.vmap(self._constraint.shape)(batch, multipliers[own]))
            fits.append(fit)
        return state._replace(gauge=gauge, multipliers=multipliers), batches, fits

    @property
    def _constraint(self) -> Lagrangian | Linearised:
        # With no limits, a linearised constraint is none at all.
        return self.settings.constraint or Linearised()

    @property
    def _team_reward(self) -> bool:
        if self.settings.team_reward is None:
            return self.spec.team_reward or isinstance(self.settings.order, Sequential)
        return self.settings.team_reward

    def _signals(self, rollout: Rollout) -> Array:
        """[T, B, N, H]"""
        reward = rollout.reward
        if self._team_reward:
            reward = jnp.broadcast_to(reward.mean(axis=2, keepdims=True), reward.shape)
        # Under a limit per step, lasting longer earns more allowance, and the advantage must know.
        costs = [
            in_scope(rollout.cost, limit, self.spec) - (limit.value if limit.kind == "step" else 0)
            for limit in self.limits
        ]
        return jnp.stack([reward, *costs], axis=3)

    def _targets(
        self, group: Group, critic: CriticState, rollout: Rollout, signals: Array
    ) -> tuple[Array, Array, Array, Array]:
        """Over samples: the critics' features, their values, the targets, and which count."""
        settings = self.settings
        features, following = (
            settings.critic.features(self.spec, group, merge_leading(observation))
            for observation in (rollout.observation, rollout.next)
        )
        values = settings.critic.values(critic, features)
        next_values = settings.critic.values(critic, following)
        # An agent's own signals end when it leaves. The team's go on, or leaving would escape them.
        outlasts = jnp.array(
            [self._team_reward, *(x.scope == "team" or x.kind == "step" for x in self.limits)]
        )
        counts = rollout.observation.alive[group.name][..., None] | outlasts
        goes_on = rollout.next.alive[group.name][..., None] | outlasts
        costs = len(self.limits)
        errors = advantages(
            signals,
            values.reshape(signals.shape),
            next_values.reshape(signals.shape),
            rollout.terminated[..., None, None] | ~goes_on,
            rollout.truncated[..., None, None],
            discount=jnp.float32([settings.reward_discount] + [settings.cost_discount] * costs),
            decay=jnp.float32([settings.reward_decay] + [settings.cost_decay] * costs),
        )
        return features, values, values + merge_leading(errors), merge_leading(counts)

    def _summarise(self, metrics: Metrics) -> Metrics:
        """Means over agents, with one entry for each limit where they differ by limit."""
        summary: Metrics = {}
        for name, values in metrics.items():
            mean = values.mean(axis=0, dtype=jnp.float32)
            if mean.ndim:
                summary |= {f"{name}/{x.name}": mean[j] for j, x in enumerate(self.limits)}
            else:
                summary[name] = mean
        return summary


def _centre(samples: Samples, excess: Array, weights: Array) -> Batch:
    """Standardise one agent's reward advantage, and keep its costs in step with it.

    Costs and excess are divided by the same number as the reward, never by their own spread. That
    leaves the constraint as it was, and a multiplier still means reward for a unit of cost.
    """
    active = samples.active
    spread = jnp.sqrt(masked_variance(samples.advantage, active))
    spread = jnp.where(spread > 1e-8, spread, 1)
    advantage = samples.advantage - masked_mean(samples.advantage, active)
    total = jnp.maximum(masked_mean(weights, active), 1e-30)
    cost = samples.cost_advantage - masked_mean(weights * samples.cost_advantage, active) / total
    samples = samples._replace(
        advantage=jnp.where(active, advantage, 0) / spread,
        cost_advantage=jnp.where(active[:, None], weights * cost, 0) / spread,
    )
    return Batch(samples, excess / spread)
