"""What a worker does for training: it plays one version of the policy in its twin."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jax import Array

from tether.driving.highway.scenario import HighwayScenario
from tether.driving.twin.dynamics import surveyed
from tether.driving.twin.model import VICTIM, Bodies, TwinModel
from tether.driving.twin.reading.environment import TwinReader
from tether.driving.twin.reading.rewards import read_reward
from tether.driving.twin.reading.stock import Mismatch
from tether.driving.twin.real_sensing import RealSensing
from tether.driving.twin.rewards import Situation
from tether.driving.twin.rollout import TwinRollout
from tether.hardening.experience import Behaviour, Experience, SamplingDriver
from tether.hardening.shield_labels import ShieldSample, shield_sample
from tether.hardening.surroundings import surroundings
from tether.runtime.compiling import outermost_jit
from tether.runtime.last_axis.vmap import vmap_last_axis
from tether.stresstest.own_env.compiled.scoring import SearchResult
from tether.stresstest.own_env.compiled.search import SearchJob
from tether.stresstest.own_env.compiled.signatures import expected
from tether.stresstest.own_env.compiled.worker import TwinWorker


class Attacked(NamedTuple):
    """The same episodes, as the attackers learn from them and as the victim does."""

    result: SearchResult
    episodes: Experience


class TwinTraits(NamedTuple):
    """What training needs to know of the twin."""

    capacity: int
    """The most episodes in a job."""
    lowest_speed: float
    """Of the victim's target speeds."""
    has_reward: bool
    """If not, each step goes through the real environment."""


def traits_of(worker: TwinWorker) -> TwinTraits:
    has_reward = _reward_of(worker.reader) is not None
    capacity = worker.capacity if has_reward else RealSensing.capacity
    speeds = worker.reader.spec.model.target_speeds
    return TwinTraits(capacity, min(speeds, default=0.0), has_reward)


def play_attacks(worker: TwinWorker, behaviour: Behaviour, job: SearchJob) -> Attacked:
    """A crash that the monitor does not judge counts by the mean verdict on its signature."""
    driver = _seated(worker, behaviour)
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
    driver = _seated(worker, behaviour)
    rollout = worker.rollout(seeds, [None] * len(seeds), decisions)
    return _episodes(rollout, driver, 1.0 * (rollout.crashed | rollout.left_road))


def play_straight_road(
    worker: TwinWorker, behaviour: Behaviour, scenario: HighwayScenario, decisions: int
) -> ShieldSample:
    assert behaviour.rng and not isinstance(worker.own_victim, str)
    driver = SamplingDriver(behaviour, worker.own_victim)
    return shield_sample(scenario, driver, decisions, behaviour.rng)


def _seated(worker: TwinWorker, behaviour: Behaviour) -> SamplingDriver:
    assert not isinstance(worker.own_victim, str)
    if not _reward_of(worker.reader):
        worker.use_real_steps()
    worker.drive_with(driver := SamplingDriver(behaviour, worker.own_victim))
    return driver


def _episodes(rollout: TwinRollout, driver: SamplingDriver, faults: np.ndarray) -> Experience:
    lengths, decisions, spec = rollout.lengths, rollout.decisions, rollout.reader.spec
    episode = np.repeat(np.arange(len(lengths)), lengths)
    age = np.arange(len(episode)) - (lengths.cumsum() - lengths)[episode]
    at, reward = (rollout.firsts[episode] + age, rollout.rows[episode]), _reward_of(rollout.reader)
    with jax.enable_x64():
        rewards = np.array([reward(x.after, x.action) if reward else x.reward for x in decisions])
        context = np.array([_surroundings(spec.model, x.before.bodies) for x in decisions])[at]
    speeds = np.array([x.after.speed[:, VICTIM] for x in decisions])[at]
    is_attacked = np.array(list(map(bool, rollout.takeovers)))[episode]
    # A twin that needed more slots has played the batch twice.
    inputs, samples = (np.array(x[-len(decisions) :])[at] for x in (driver.inputs, driver.samples))
    return Experience(
        inputs,
        np.column_stack([context, is_attacked, age]).astype(np.float32),
        samples,
        rewards[at].astype(np.float32),
        speeds,
        lengths,
        rollout.crashed | (rollout.ended & (lengths < spec.rules.decisions)),
        faults,
    )


@outermost_jit(0)
def _surroundings(model: TwinModel, bodies: Bodies) -> Array:
    features: Array = vmap_last_axis(functools.partial(surroundings, model))(bodies)
    return features


@functools.lru_cache(maxsize=1)
def _reward_of(reader: TwinReader) -> Callable[[Bodies, np.ndarray | None], Array] | None:
    """None if only the real environment can give it."""
    try:
        reward, model = read_reward(reader), reader.spec.model
    except Mismatch:
        return None

    @outermost_jit()
    def rewards(bodies: Bodies, actions: np.ndarray | None) -> Array:
        return jax.vmap(lambda x, y: reward(Situation(model, *surveyed(model, x), y)))(
            bodies, actions
        )

    return None if reader.foreign_parts else rewards
