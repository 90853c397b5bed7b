"""How the policy acts during training, and the episodes that come of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tether.hardening.network import outputs_of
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

    def act(self, observations: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The actions, and as [rows, width] the samples that learning uses."""
        outputs, design = outputs_of(self.policy, observations), self.policy.network
        is_continuous = isinstance(design.space, Box)
        if self.rng and is_continuous:
            outputs = outputs + self.std * self.rng.standard_normal(outputs.shape, np.float32)
        elif self.rng:
            outputs = outputs + self.rng.gumbel(size=outputs.shape)
        actions = replace(design, quantiles=1).actions(NUMPY, outputs, None)
        return actions, outputs if is_continuous else actions[:, None]


class Experience(NamedTuple):
    """The first three have an entry for each decision, one episode after another."""

    observations: np.ndarray
    samples: np.ndarray
    rewards: np.ndarray
    lengths: np.ndarray
    terminated: np.ndarray
    faults: np.ndarray
    """The chance that the episode ended in a way that counts against the victim."""
    speeds: np.ndarray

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
        seen, later = (observed(self.observations[x]) for x in (rows, rows + ~is_last))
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


def observed(rows: np.ndarray) -> Observation:
    """Flat observations, as those of a task with one agent."""
    alive = np.ones((*rows.shape[:-1], 1), bool)
    return Observation({AGENT: rows[..., None, :]}, {AGENT: None}, {AGENT: alive})
