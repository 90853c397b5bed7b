"""The team imitates failures: the explorer's at first, and its own as they become common.

This is the second phase of Go-Explore, by self-imitation (Oh et al. 2018). A policy gradient learns
little from one success in a thousand episodes, whereas a stored success can be used many times.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array
from jaxtyping import PyTree

from tether.envs.wrappers.centralised import central_observation
from tether.nn import Actor, Policy
from tether.nn.policy import Memory
from tether.rollout import Rollout
from tether.runtime.compiling import outermost_jit
from tether.runtime.side_device import on_side
from tether.runtime.trees import merge_leading, on_host, select, stack, take
from tether.spec import Observation
from tether.store import SavedPolicy
from tether.store.checkpoint import Checkpoint
from tether.stresstest.episodes.runner import Episodes

_MINIBATCHES, _MINIBATCH_SIZE, _LEARNING_RATE = 8, 256, 1e-3
_CHUNK = 8
"""The successive decisions over which an actor with a memory is unrolled."""
_MOST_DECISIONS, _MOST_VALUES = {"own": 4096, "explored": 8192}, 2**21
_RECENT_DECAY, _EVEN_FAULTS = 0.8, 30
"""The two sources count the same when the team's own recent faults are so many."""
_LAST_PROGRESS = 0.6
"""Imitation heeds no limit, so it leaves the rest of the run to the learner."""
_ENOUGH_RATE = 0.15
"""It also fades as the team's rate nears this. Its older failures would only hold it back."""
_ADAM = optax.scale_by_adam()


class _Decisions(NamedTuple):
    """Decisions of episodes that ended in a failure, in order, as the team's policy sees them."""

    seen: np.ndarray
    mask: np.ndarray
    action: np.ndarray
    counts: np.ndarray
    """By agent: it was still driving, and its action was one that the team may take."""
    first: np.ndarray


class Imitation:
    """The latest failures' decisions, and the supervised steps that make them more likely."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.recent_faults = self._recent_episodes = 0.0
        """The team's own, each counted less with every update since."""
        self._rng = rng
        self._kept: dict[str, _Decisions] = {}
        self._optimiser: optax.OptState | None = None

    def add_own(self, team: SavedPolicy, rollout: Rollout) -> None:
        """Keep what the rollout holds of the episodes that ended in the victim's fault."""
        flags = rollout.terminated, rollout.truncated, rollout.info["fault_rate"]
        terminated, truncated, fault = on_host(flags)
        self.recent_faults = _RECENT_DECAY * self.recent_faults + int(fault.sum())
        ended, failed = terminated | truncated, np.array(fault)
        self._recent_episodes = _RECENT_DECAY * self._recent_episodes + int(ended.sum())
        for step in reversed(range(len(failed) - 1)):
            failed[step] |= failed[step + 1] & ~ended[step]
        (group,) = team.policy.spec.groups
        self._add("own", team, on_host(rollout.observation), rollout.samples[group.name], failed)

    def add_explored(
        self, team: SavedPolicy, episodes: Episodes, seen: Sequence[Observation], valid: np.ndarray
    ) -> None:
        """Keep the `valid` episodes. `seen` is what their attackers saw at each decision."""
        if not valid.any():
            return
        views, actions = list(seen), episodes.actions[..., None]
        if team.centralised:
            with on_side():
                views = [central_observation(team.task, view) for view in on_host(views)]
            actions = actions.swapaxes(2, 3)
        failed = valid & (np.arange(len(actions))[:, None] < episodes.length)
        self._add("explored", team, take(stack(views), np.s_[:, : len(valid)]), actions, failed)

    def improved(self, policy: Policy, progress: float) -> Policy:
        """The policy after a few steps towards the kept decisions."""
        rate = _LEARNING_RATE * min(2 * (1 - progress / _LAST_PROGRESS), 1)
        rate *= max(1 - self.recent_faults / max(self._recent_episodes, 1) / _ENOUGH_RATE, 0)
        if not self._kept or rate <= 0:
            return policy
        length = _CHUNK if any(actor.memory_size for actor in policy.actors.values()) else 1
        count = _MINIBATCHES * _MINIBATCH_SIZE // length
        own = self.recent_faults / (self.recent_faults + _EVEN_FAULTS)
        weights = np.array([own if source == "own" else 1 - own for source in self._kept]) + 1e-9
        sizes, chunks = self._rng.multinomial(count, weights / weights.sum()), []
        for kept, size in zip(self._kept.values(), sizes, strict=True):
            begins = self._rng.integers(len(kept.first), size=(size, 1))
            chunks.append(take(kept, (begins + np.arange(length)) % len(kept.first)))
        order = self._rng.permutation(count).reshape(_MINIBATCHES, -1)
        batches = jax.tree.map(lambda *x: np.concatenate(x)[order].swapaxes(1, 2), *chunks)
        optimiser = self._optimiser or _fresh_optimiser(policy)
        actors, optimiser = _fit(policy, optimiser, batches, np.float32(rate))
        self._optimiser = on_host(optimiser)
        return replace(policy, actors=actors)

    def stored(self) -> dict[str, PyTree]:
        recent = np.array([self.recent_faults, self._recent_episodes])
        return {"kept": self._kept, "optimiser": self._optimiser, "recent": recent}

    def restore(self, checkpoint: Checkpoint, name: str, policy: Policy) -> None:
        """A checkpoint of an earlier release has nothing under that name, and begins afresh."""
        stored = checkpoint.nested(name)
        self.recent_faults, self._recent_episodes = map(float, stored.get("recent", (0, 0)))
        self._kept = _in_order({key: _Decisions(**x) for key, x in stored.get("kept", {}).items()})
        if "optimiser" in stored:
            self._optimiser = checkpoint.restored(f"{name}/optimiser", _fresh_optimiser(policy))

    def _add(
        self,
        source: str,
        team: SavedPolicy,
        seen: Observation,
        actions: np.ndarray | Array,
        wanted: np.ndarray,
    ) -> None:
        """Arrays are [decisions, episodes, ...], and `actions` end in [agents, heads]."""
        if not wanted.any():
            return
        (group,) = team.policy.spec.groups
        first = wanted & ~np.pad(wanted[:-1], ((1, 0), (0, 0)))
        given = seen.agents[group.name], seen.action_mask[group.name], seen.alive[group.name]
        episode, decision = np.nonzero(wanted.T)
        features, mask, alive, action = take((*given, np.asarray(actions)), (decision, episode))
        if mask is None:
            mask = np.ones((*alive.shape, group.action_space.width), bool)
        by_head = mask.reshape(*action.shape, -1)
        counts = alive & np.take_along_axis(by_head, action[..., None], -1).all(axis=(-2, -1))
        new = _Decisions(features, mask, action.astype(np.int32), counts, first[decision, episode])
        most = min(_MOST_DECISIONS[source], _MOST_VALUES // features[0].size)
        parts = [self._kept[source], new] if source in self._kept else [new]
        kept = jax.tree.map(lambda *values: np.concatenate(values)[-most:], *parts)
        self._kept = _in_order(self._kept | {source: kept})


def _in_order(kept: Mapping[str, _Decisions]) -> dict[str, _Decisions]:
    """So that a resumed run draws from them as it would have."""
    return dict(sorted(kept.items()))


def _fresh_optimiser(policy: Policy) -> optax.OptState:
    shapes = jax.eval_shape(_ADAM.init, policy.actors)
    return jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)


_Fitted = tuple[dict[str, Actor], optax.OptState]


@outermost_jit()
def _fit(policy: Policy, optimiser: optax.OptState, batches: _Decisions, rate: Array) -> _Fitted:
    """One step of Adam for each of `batches` [minibatches, decisions of a chunk, chunks, ...]."""
    (group,) = policy.spec.groups

    def loss(actors: dict[str, Actor], batch: _Decisions) -> Array:
        def decide(memory: Memory, now: _Decisions) -> tuple[Memory, Array]:
            memory = select(jnp.asarray(now.first), jax.tree.map(jnp.zeros_like, memory), memory)
            seen = Observation(*({group.name: x} for x in (now.seen, now.mask, now.counts)))
            kept, chances = replace(policy, actors=actors).distribution(group, seen, memory)
            log_probs = chances.log_prob(jnp.asarray(now.action))
            return {group.name: kept}, jnp.where(now.counts, log_probs, 0)

        blank = policy.blank_memory(batch.first.shape[1])
        if len(batch.first) == 1:  # A scan's gradient is slower to compile and to run.
            return -decide(blank, merge_leading(batch))[1].mean()
        return -jax.lax.scan(decide, blank, batch)[1].mean()

    def step(before: _Fitted, batch: _Decisions) -> tuple[_Fitted, None]:
        actors, state = before
        direction, state = _ADAM.update(jax.grad(loss)(actors, batch), state)
        return (jax.tree.map(lambda x, dx: x - rate * dx, actors, direction), state), None

    return jax.lax.scan(step, (policy.actors, optimiser), batches)[0]
