"""How the policy acts during training, and the episodes that come of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tether.driving.twin.simulator import BatchPolicy
from tether.hardening.network import GuardNetwork, outputs_of
from tether.policies.loaders.sb3.network import NUMPY, NumpyNetwork
from tether.rollout import Rollout
from tether.rollout.episodes import EpisodeTotals
from tether.spec import Box, Observation
from tether.spec.contract import AGENT

_COLUMNS = 64


@dataclass(frozen=True)
class Behaviour:
    """A version of the policy. Without `rng` it acts as `predict(deterministic=True)` does."""

    policy: NumpyNetwork
    rng: np.random.Generator | None = None
    std: np.ndarray | float = 0.0
    """Of a continuous action, before it is bounded."""


class SamplingDriver:
    """A `BatchPolicy` that keeps, for each decision, the network's flat `inputs` and its `samples`.

    The `victim` proposes the actions, if the behaviour is a guard's.
    """

    def __init__(self, behaviour: Behaviour, victim: BatchPolicy) -> None:
        self.behaviour, self._victim = behaviour, victim
        self.inputs, self.samples = list[np.ndarray](), list[np.ndarray]()
        self.outputs = np.zeros(0)
        """The latest."""

    def act(self, observations: object, first: np.ndarray, live: np.ndarray) -> np.ndarray:
        policy, rng = self.behaviour.policy, self.behaviour.rng
        inputs = np.array(observations, np.float32).reshape(len(live), -1)
        space = policy.network.space
        if isinstance(policy, GuardNetwork):
            proposed = self._victim.act(observations, first, live)
            inputs = np.hstack([inputs, proposed[:, None] == np.arange(space.width)])
        self.outputs = outputs = outputs_of(policy, inputs)
        if rng and isinstance(space, Box):
            outputs = outputs + self.behaviour.std * rng.standard_normal(outputs.shape, np.float32)
        elif rng:
            outputs = outputs + rng.gumbel(size=outputs.shape)
        actions = replace(policy.network, quantiles=1).actions(NUMPY, outputs, None)
        self.inputs.append(inputs)
        self.samples.append(outputs if isinstance(space, Box) else actions[:, None].copy())
        return actions


class Experience(NamedTuple):
    """The first five have an entry for each decision, one episode after another."""

    observations: np.ndarray
    """The network's inputs."""
    context: np.ndarray
    """What only the critic is told."""
    samples: np.ndarray
    rewards: np.ndarray
    speeds: np.ndarray
    lengths: np.ndarray
    terminated: np.ndarray
    faults: np.ndarray
    """The chance that the episode ended in a way that counts against the victim."""

    @staticmethod
    def joined(parts: Sequence["Experience"]) -> "Experience":
        return Experience(*map(np.concatenate, zip(*parts, strict=True)))

    @property
    def starts(self) -> np.ndarray:
        return np.asarray(self.lengths.cumsum() - self.lengths)

    @property
    def returns(self) -> np.ndarray:
        return np.add.reduceat(self.rewards, self.starts)

    def as_rollout(self, steps: int, rng: np.random.Generator) -> Rollout:
        """In random order, laid end to end and repeated until they fill so many steps.

        Of its `totals`, only the lengths and each episode's last cost mean anything.
        """
        starts, lengths = self.starts, self.lengths
        order = rng.permutation(len(lengths))
        rows = np.concatenate([np.arange(starts[n], starts[n] + lengths[n]) for n in order])
        rows = np.resize(rows, (_COLUMNS, steps // _COLUMNS)).T
        episode = np.repeat(np.arange(len(lengths)), lengths)[rows]
        age = rows - starts[episode] + 1
        is_last = age == lengths[episode]
        terminated, reward = is_last & self.terminated[episode], self.rewards[rows][..., None]
        cost = (is_last * self.faults[episode]).astype(np.float32)[..., None, None]
        # What follows an episode's time limit was not observed, so its last observation stands in.
        seen, later = (self.observed(x) for x in (rows, rows + ~is_last))
        return Rollout(
            seen,
            {AGENT: np.zeros((*rows.shape, 1, 0), np.float32)},  # type: ignore[dict-item]
            {AGENT: self.samples[rows][..., None, :]},
            later,
            seen.alive[AGENT],
            reward,
            cost,
            terminated,
            is_last & ~terminated,
            EpisodeTotals(age.astype(np.int32), 0 * reward, cost, cost),
            {},
        )

    def observed(self, rows: np.ndarray) -> Observation:
        """Those decisions, as a task with one agent would show them."""
        seen, alive = self.observations[rows], np.ones((*rows.shape, 1), bool)
        state = np.concatenate([seen, self.context[rows]], axis=-1)
        return Observation({AGENT: seen[..., None, :]}, {AGENT: None}, {AGENT: alive}, state)
