"""The step of TRPO (Schulman et al. 2015) and, given constraints, of CPO (Achiam et al. 2017)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from tether.nn import Actor
from tether.onpolicy.batch import Batch, Metrics, Samples
from tether.ops import Case, constrained_step
from tether.ops.statistics import masked_mean
from tether.ops.trees import take
from tether.settings import Count, NonNegative, Positive, Rule, Settings, Share

Fraction = Annotated[float, Rule("above 0 and at most 1", lambda value: 0 < value <= 1)]


class _Trial(NamedTuple):
    number: Array
    accepted: Array
    kl: Array
    change: Array


@dataclass(frozen=True)
class TrustRegion(Settings):
    """The best step within a KL radius, from conjugate gradient and a line search."""

    max_kl: Positive = 0.01
    """The radius: the mean KL(old ‖ new) that one agent's step may reach."""
    final_kl_share: Fraction = 0.1
    """The radius shrinks steadily to this share of max_kl by the end of the run."""
    cg_iterations: Count = 10
    """Iterations of conjugate gradient."""
    damping: Positive = 0.1
    """Added to the curvature's diagonal."""
    curvature_samples: Count = 1024
    """Samples from which the curvature is estimated. The line search checks the KL on all."""
    tries: Count = 15
    """Step lengths that the line search tries."""
    shrink: Fraction = 0.8
    """Each try is this share of the one before."""
    least_gain: Share = 0.1
    """Without constraints, the share of its predicted gain that a step must deliver."""
    cost_slack: NonNegative = 0.05
    """How far a cost surrogate may overshoot, as a share of what the step could change it by."""
    entropy_weight: NonNegative = 0.0
    """The bonus for staying undecided."""

    def init(self, actor: Actor) -> tuple[()]:
        return ()

    def surrogates(self, new: Any, old: Any, samples: Samples, factor: Array) -> Array:
        """The gain in reward, then in each cost. The earlier agents' factor weighs them all."""
        ratio = jnp.exp(new.log_prob(samples.action) - old.log_prob(samples.action))
        weight = factor * (ratio - 1)
        bonus = self.entropy_weight * (new.entropy() - old.entropy())
        gains = [weight * samples.advantage + bonus, weight[:, None] * samples.cost_advantage]
        return masked_mean(jnp.column_stack(gains), samples.active)

    def improve(
        self, actor: Actor, state: Any, batch: Batch, factor: Array, progress: Array, key: Array
    ) -> tuple[Actor, Any, Metrics]:
        samples = batch.samples
        weights, rebuild = ravel_pytree(actor)
        old, pull_back = jax.vjp(lambda weights: samples.distribution(rebuild(weights)), weights)
        slopes = jax.jacrev(self.surrogates)(old, old, samples, factor)
        gradients = jax.lax.map(lambda slope: pull_back(slope)[0], slopes)

        count = len(factor)
        chosen = samples
        if count > self.curvature_samples:
            chosen = take(samples, jax.random.randint(key, (self.curvature_samples,), 0, count))
        max_kl = self.max_kl * (1 - (1 - self.final_kl_share) * progress)
        solution = constrained_step(
            fisher_product(actor, chosen, self.damping),
            gradients[0],
            gradients[1:],
            batch.excess,
            max_kl,
            iterations=self.cg_iterations,
        )
        predicted, movable = gradients @ solution.step, solution.reach > 0
        unsafe = (movable & (batch.excess >= 0)).any()
        least_gain = jnp.where(movable.any(), 0, self.least_gain * predicted[0])

        def attempt(last: _Trial) -> _Trial:
            length = self.shrink ** last.number.astype(weights.dtype)
            new = samples.distribution(rebuild(weights + length * solution.step))
            kl = masked_mean(old.kl(new), samples.active)
            change = self.surrogates(new, old, samples, factor)
            # Without the slack, curvature alone fails every step that runs along a boundary.
            allowed = jnp.maximum(jnp.maximum(-batch.excess, 0), length * predicted[1:])
            allowed += self.cost_slack * length * solution.reach
            accepted = (
                jnp.isfinite(change).all()
                & (kl <= max_kl)
                & (unsafe | (change[0] > length * least_gain))
                & ((change[1:] <= allowed) | ~movable).all()
            )
            return _Trial(last.number + 1, accepted, kl, change)

        trial = jax.lax.while_loop(
            lambda trial: ~trial.accepted & (trial.number < self.tries),
            attempt,
            _Trial(jnp.int32(0), jnp.array(False), jnp.float32(0), jnp.zeros_like(predicted)),
        )
        length = self.shrink ** (trial.number - 1).astype(weights.dtype)
        weights = jnp.where(trial.accepted, weights + length * solution.step, weights)
        metrics = {
            "kl": jnp.where(trial.accepted, trial.kl, 0),
            "gain": jnp.where(trial.accepted, trial.change[0], 0),
            "predicted_gain": jnp.where(trial.accepted, length * predicted[0], 0),
            "step_length": jnp.where(trial.accepted, length, 0),
            "rejected": ~trial.accepted,
            "entropy": masked_mean(old.entropy(), samples.active),
        }
        if batch.excess.size:
            metrics |= {f"case/{case.name.lower()}": solution.case == case for case in Case}
            metrics["stuck"] = (~movable & (batch.excess > 0)).any()
            metrics["kl_multiplier"] = solution.kl_multiplier
            metrics["multiplier"], metrics["excess"] = solution.multipliers, batch.excess
        return rebuild(weights), state, metrics


def fisher_product(actor: Actor, samples: Samples, damping: float) -> Callable[[Array], Array]:
    """z to Hz + damping·z, where H is the Hessian of the mean KL from the actor as it is now."""
    weights, rebuild = ravel_pytree(actor)
    now, push = jax.linearize(lambda weights: samples.distribution(rebuild(weights)), weights)
    pull = jax.linear_transpose(push, weights)
    share = (samples.active / jnp.maximum(samples.active.sum(), 1)).astype(weights.dtype)

    def product(direction: Array) -> Array:
        curved = jax.tree.map(lambda leaf: leaf * share[:, None], now.curvature(push(direction)))
        result: Array = pull(curved)[0] + damping * direction
        return result

    return product
