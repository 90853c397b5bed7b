"""The one on-policy learner: it turns a rollout into a team's better policy, through its parts."""

import functools
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tether.errors import InputError
from tether.learning.gauge import Gauge, leverage, read_gauge, sample_weights
from tether.learning.optimiser import Metrics
from tether.learning.prices import Prices, Reading
from tether.learning.team import Team, summarised
from tether.learning.timetable import Now
from tether.nn import Actor, Policy
from tether.onpolicy.algorithm import OnPolicy
from tether.onpolicy.appraisal import Appraiser
from tether.onpolicy.batch import Batch, Samples
from tether.onpolicy.batching import Guarded, centred, pooled, variances
from tether.onpolicy.constraints import Constraint, Linearised
from tether.onpolicy.critic import CriticState, explained_variance
from tether.onpolicy.estimation import Estimator
from tether.onpolicy.orders import Sequential
from tether.onpolicy.sequences import Pieces
from tether.onpolicy.shield import Shield
from tether.onpolicy.shielding import CostCritics, Shielding
from tether.ops.compiling import outermost_jit
from tether.ops.constrained import MOST_CONSTRAINTS
from tether.ops.trees import merge_leading, take
from tether.rollout import Rollout
from tether.spec import Group, Observation


class LearnerState(NamedTuple):
    steps: list[Any]
    """For each of the team's groups, the state of its actors' steps."""
    critics: list[CriticState]
    gauge: Gauge
    prices: Prices | None
    shields: list[CostCritics]
    """For each group, if the constraint is a shield."""
    drift: Array | None
    """[N, L], if the constraint learns one."""


@dataclass(frozen=True)
class Learner(Team):
    settings: OnPolicy

    def __post_init__(self) -> None:
        self._constraint.check_task(self.groups, self.limits)
        count = len(self._guarded.names)
        if isinstance(self.settings.constraint, Linearised) and count > MOST_CONSTRAINTS:
            raise InputError(
                f"a constrained step holds at most {MOST_CONSTRAINTS} limits, but would have "
                f"{count}. Try mappo-lag."
            )

    @property
    def prefers_team_reward(self) -> bool:
        return self.spec.team_reward or isinstance(self.settings.order, Sequential)

    @property
    def shieldings(self) -> list[Shielding]:
        settings, shield = self.settings, self.settings.constraint
        if not isinstance(shield, Shield):
            return []
        rest = self.limits[0], settings.cost_discount, settings.actor.shared
        return [Shielding(shield, group, *rest) for group in self.groups]

    def init(self, policy: Policy, seen: Observation, rng: np.random.Generator) -> LearnerState:
        """`seen` has the shapes of a batch of observations."""
        settings, shape = self.settings, (len(self.agent_ids), len(self.limits))
        start_steps = outermost_jit()(jax.vmap(settings.step.init))

        def features(group: Group, seen: Observation) -> Array:
            memory = policy.blank_memory(len(seen.alive[group.name]))
            chosen = policy.act(seen, memory, jax.random.PRNGKey(0), greedy=True).samples
            return Appraiser(settings.critic, self.spec, group).features(seen, chosen)

        critics = [
            settings.critic.create(
                jax.eval_shape(functools.partial(features, group), seen),
                group.size,
                1 + len(self.limits),
                settings.normalise_observations,
                rng,
            )
            for group in self.groups
        ]
        steps = [start_steps(policy.actors[group.name]) for group in self.groups]
        shields = [each.init(policy, seen, rng) for each in self.shieldings]
        prices, drift = self._constraint.init(shape), self._constraint.first_drift(shape)
        return LearnerState(steps, critics, Gauge.empty(*shape), prices, shields, drift)

    @outermost_jit(0)
    def update(
        self, state: LearnerState, policy: Policy, rollout: Rollout, now: Now, key: Array
    ) -> tuple[LearnerState, Policy, Metrics]:
        """`policy` is the one that acted. Only the team's part of it changes."""
        settings, actors = self.settings, dict(policy.actors)
        sweep_key = jax.random.split(key, 1 + len(self.groups))[0]
        state, batches, metrics = self.prepare(state, policy, rollout, now, key)
        if state.prices is not None:
            metrics["multiplier"] = state.prices.multipliers
        if settings.critic_only:
            return state, policy, summarised(metrics, self._guarded.names)

        def improve(actor: Actor, step: Any, batch: Batch, factor: Array, key: Array) -> Any:
            after, step, metrics = settings.step.improve(actor, step, batch, factor, now, key)
            return after.with_frozen_of(actor), step, metrics

        before = [(actors[g.name], step) for g, step in zip(self.groups, state.steps, strict=True)]
        after, stepped = settings.order.sweep(improve, before, batches, sweep_key)
        actors |= {g.name: actor for g, (actor, _) in zip(self.groups, after, strict=True)}
        state = state._replace(steps=[step for _, step in after])
        if settings.prices_are_live:
            assert state.prices is not None
            moved = stepped["multiplier"]
            moved = jnp.where(self._guarded.common, moved.mean(axis=0), moved)
            state = state._replace(prices=state.prices._replace(multipliers=moved, integral=moved))
        # Layers and normalisers change only now, so what was improved is what acted.
        for each, fitted in zip(self.shieldings, state.shields, strict=True):
            name, sizes = each.group.name, (state.gauge.length, len(self.agent_ids))
            layer = each.refreshed(fitted, policy.actors[name], *sizes)
            actors[name] = replace(actors[name], layer=layer)
        normalisers = self._next_normalisers(policy, rollout)
        return (
            state,
            Policy(actors, normalisers, self.spec),
            summarised(metrics | stepped, self._guarded.names),
        )

    def prepare(
        self, state: LearnerState, policy: Policy, rollout: Rollout, now: Now, key: Array
    ) -> tuple[LearnerState, list[Batch], Metrics]:
        """Read the costs and fit the critics, and make each group's batch."""
        settings, guarded, constraint = self.settings, self._guarded, self._constraint
        rollout = self.own(rollout)
        limits = jnp.float32([limit.value for limit in self.limits]) * now(settings.limit_scale)
        pieces = self._pieces(policy, state, len(rollout.ended))
        estimator = Estimator(settings, self.signals, pieces)
        state, gains, metrics = self._criticise(state, policy, rollout, estimator, limits, now, key)
        samples = self._samples(policy, rollout, gains, pieces)
        gauge = read_gauge(state.gauge, rollout, self.limits, self.spec, settings.cost_discount)
        state = state._replace(gauge=gauge, drift=constraint.drifted(state.drift, gauge, limits))
        if self.shieldings:
            state, samples, more = self._shield(state, policy, rollout, limits, samples, now, key)
            metrics |= more

        excess = constraint.overshoot(gauge, limits)[guarded.agent, guarded.limit]
        if state.drift is not None:
            metrics["drift"] = state.drift[guarded.agent, guarded.limit]
            excess += metrics["drift"]
        counted = rollout.alive | (not settings.mask_absent)
        excess /= leverage(gauge, counted, self.limits)[:, guarded.limit]
        excess = settings.order.portion(excess, jnp.asarray(guarded.common), len(excess))
        spreads = [variances(each) for each in samples]
        reward, cost = (jnp.concatenate(groups) for groups in zip(*spreads, strict=True))
        reading = Reading(gauge, limits, jnp.asarray(guarded.common), reward, cost)
        prices = constraint.adapt(state.prices, reading)

        batches = []
        for own, each in zip(self.places, samples, strict=True):
            batch = jax.vmap(constraint.shape)(Batch(each, excess[own]), take(prices, own))
            variance = reward[own, 0]
            if settings.actor.shared:
                common = guarded.common | bool(self.shieldings)  # A shield has priced each cost.
                batch, variance = pooled(batch, common), variance.mean(keepdims=True)
            if settings.standardise_advantages:
                batch = jax.vmap(Batch.divided)(batch, jnp.sqrt(variance))
            batches.append(batch)
        return state._replace(prices=prices), batches, metrics

    def _criticise(
        self,
        state: LearnerState,
        policy: Policy,
        rollout: Rollout,
        estimator: Estimator,
        limits: Array,
        now: Now,
        key: Array,
    ) -> tuple[LearnerState, Array, Metrics]:
        """Fit the critics. Also returns the team's advantages, [samples, N, H]."""
        critic, signals = self.settings.critic, self.signals.of(rollout, limits)
        keys, results = jax.random.split(key, 1 + len(self.groups))[1:], []
        for group, own, old, key in zip(self.groups, self.places, state.critics, keys, strict=True):
            appraiser, draw = Appraiser(critic, self.spec, group), jax.random.fold_in(key, 2**31)
            seen = appraiser.appraise(old, policy, rollout, draw)
            lesson, gains = estimator.estimate(group.name, seen, rollout, signals[:, :, own])
            new, metrics = critic.fit(old, lesson, now, key)
            metrics["explained_variance"] = explained_variance(lesson)[:, 0]
            if critic.when == "before":
                seen = appraiser.appraise(new, policy, rollout, draw)
                gains = estimator.estimate(group.name, seen, rollout, signals[:, :, own]).advantages
            results.append((new._replace(memory=seen.last_memory), gains, metrics))
        critics, all_gains, all_metrics = zip(*results, strict=True)
        metrics = jax.tree.map(lambda *groups: jnp.concatenate(groups), *all_metrics)
        return state._replace(critics=list(critics)), jnp.concatenate(all_gains, axis=1), metrics

    def _shield(
        self,
        state: LearnerState,
        policy: Policy,
        rollout: Rollout,
        limits: Array,
        samples: list[Samples],
        now: Now,
        key: Array,
    ) -> tuple[LearnerState, list[Samples], Metrics]:
        """Fit the layers' critics, and tell the samples what the layers made of them."""
        coming, results = replace(policy, normalisers=self._next_normalisers(policy, rollout)), []
        for number, each in enumerate(self.shieldings):
            costs = self.signals.of(rollout, (1 - each.shield.tightening) * limits)
            old, cost = state.shields[number], costs[:, :, self.places[number], 1]
            returns = each.hindsight(old, policy, rollout, cost)
            own_key = jax.random.fold_in(key, number)
            new, metrics = each.fit(old, coming, rollout, cost, returns, now, own_key)
            measured = state.gauge.cost[self.places[number], 0], state.gauge.measured[0]
            new = each.calibrated(new, coming, rollout, *measured)
            results.append((new, each.annotated(samples[number], policy, returns), metrics))
        shields, annotated, all_metrics = zip(*results, strict=True)
        metrics = jax.tree.map(lambda *groups: jnp.concatenate(groups), *all_metrics)
        return state._replace(shields=list(shields)), list(annotated), metrics

    def _next_normalisers(self, policy: Policy, rollout: Rollout) -> dict[str, Any]:
        return policy.normalisers_after(self.groups, merge_leading(rollout.observation))

    def _samples(
        self, policy: Policy, rollout: Rollout, gains: Array, pieces: Pieces
    ) -> list[Samples]:
        """For each group, stacked over its agents."""
        settings, guarded = self.settings, self._guarded
        weights = sample_weights(rollout, self.limits, settings.cost_discount)
        seen, weights = pieces.samples((rollout.observation, weights[..., guarded.limit]))
        costs, groups = gains[:, guarded.agent, 1 + guarded.limit], []
        for group, own in zip(self.groups, self.places, strict=True):
            name = group.name
            active = rollout.observation.alive[name] | (not settings.mask_absent)
            first = jnp.broadcast_to(rollout.first[..., None], active.shape)
            memory, first, action, active = pieces.samples(
                (rollout.memory[name], first, rollout.samples[name], active)
            )
            samples = Samples(
                features=policy.features(group, seen),
                memory=memory,
                first=first,
                mask=seen.action_mask[name],
                action=action,
                active=active,
                advantage=gains[:, own, 0],
                cost_advantage=costs[:, own],
                pieces=pieces,
            )
            centre = functools.partial(centred, centre_reward=settings.standardise_advantages)
            groups.append(jax.vmap(centre, (1, None))(samples, weights))
        return groups

    def _pieces(self, policy: Policy, state: LearnerState, steps: int) -> Pieces:
        networks = [policy.actors[group.name].network for group in self.groups]
        networks += [critic.networks for critic in state.critics]
        if not any(network.memory_size for network in networks):
            return Pieces(1)
        return Pieces(min(self.settings.chunk_length or steps, steps))

    @property
    def _constraint(self) -> Constraint:
        return self.settings.constraint or Constraint()

    @property
    def _guarded(self) -> Guarded:
        constraint = self.settings.constraint
        everyones = isinstance(constraint, Linearised) and constraint.guard == "all"
        return Guarded.of(self.limits, self.agent_ids, everyones)
