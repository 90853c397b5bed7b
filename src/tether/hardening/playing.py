"""What a worker does for training: it plays one version of the policy in its twin."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from tether.driving.twin.dynamics import surveyed
from tether.driving.twin.model import VICTIM, Bodies
from tether.driving.twin.reading.environment import TwinReader
from tether.driving.twin.reading.rewards import read_reward
from tether.driving.twin.reading.stock import Mismatch
from tether.driving.twin.rewards import Situation
from tether.driving.twin.rollout import TwinRollout
from tether.hardening.experience import Behaviour, Experience
from tether.runtime.compiling import outermost_jit
from tether.stresstest.own_env.compiled.scoring import SearchResult
from tether.stresstest.own_env.compiled.search import SearchJob
from tether.stresstest.own_env.compiled.signatures import expected
from tether.stresstest.own_env.compiled.worker import TwinWorker


class Attacked(NamedTuple):
    """The same episodes, as the attackers learn from them and as the victim does."""

    result: SearchResult
    episodes: Experience


def check_twin(worker: TwinWorker) -> float:
    """The victim's lowest target speed. It raises `Mismatch` if the twin lacks the reward."""
    for part in worker.reader.foreign_parts:
        raise Mismatch(f"the twin does not have {part}")
    read_reward(worker.reader)
    return min(worker.reader.spec.model.target_speeds, default=0.0)


def play_attacks(worker: TwinWorker, behaviour: Behaviour, job: SearchJob) -> Attacked:
    """A crash that the monitor does not judge counts by the mean verdict on its signature."""
    worker.drive_with(driver := _SamplingDriver(behaviour))
    result, rollout = worker.searched(job)
    chances = {name: expected(name, job.signatures).failure for name in set(result.signatures)}
    faults = np.array([chances[name] for name in result.signatures]) * rollout.crashed
    for episode, outcome in result.judged.items():
        faults[episode] = outcome.events["fault_rate"]
    return Attacked(result, _episodes(rollout, driver, np.maximum(faults, rollout.left_road)))


def play_own_traffic(
    worker: TwinWorker, behaviour: Behaviour, seeds: Sequence[int], decisions: int
) -> Experience:
    """Every crash counts here, whoever is at fault."""
    worker.drive_with(driver := _SamplingDriver(behaviour))
    rollout = worker.rollout(seeds, [None] * len(seeds), decisions)
    return _episodes(rollout, driver, 1.0 * (rollout.crashed | rollout.left_road))


@dataclass
class _SamplingDriver:
    """A `BatchPolicy` that keeps what it drew, since a continuous action is bounded afterwards."""

    behaviour: Behaviour
    samples: list[np.ndarray] = field(default_factory=list)

    def act(self, observations: object, first: np.ndarray, live: np.ndarray) -> np.ndarray:
        actions, samples = self.behaviour.act(np.asarray(observations))
        self.samples.append(samples)
        return actions


def _episodes(rollout: TwinRollout, driver: _SamplingDriver, faults: np.ndarray) -> Experience:
    lengths, decisions = rollout.lengths, rollout.decisions
    episode = np.repeat(np.arange(len(lengths)), lengths)
    age = np.arange(len(episode)) - (lengths.cumsum() - lengths)[episode]
    at = rollout.firsts[episode] + age, rollout.rows[episode]
    with jax.enable_x64():
        rewards = np.array([_reward_of(rollout.reader)(x.after, x.action) for x in decisions])
    speeds = np.array([x.after.speed[:, VICTIM] for x in decisions])[at]
    is_early = lengths < rollout.reader.spec.rules.decisions
    return Experience(
        np.array([x.observation for x in decisions], np.float32)[at].reshape(len(episode), -1),
        # A twin that needed more slots has played the batch twice.
        np.array(driver.samples[-len(decisions) :])[at],
        rewards[at].astype(np.float32),
        lengths,
        rollout.crashed | (rollout.ended & is_early),
        faults,
        np.bincount(episode, speeds) / lengths,
    )


@functools.lru_cache(maxsize=1)
def _reward_of(reader: TwinReader) -> Callable[[Bodies, np.ndarray | None], Array]:
    reward, model = read_reward(reader), reader.spec.model

    @outermost_jit()
    def rewards(bodies: Bodies, actions: np.ndarray | None) -> Array:
        return jax.vmap(lambda x, y: reward(Situation(model, *surveyed(model, x), y)))(
            bodies, actions
        )

    return rewards
