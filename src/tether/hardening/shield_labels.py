"""Situations on the straight road, labelled by the shield, for the policy to learn from.

The policy drives among attackers that act at random. Episodes in which it is likely to do what the
shield forbids are copied in place of others, so the sample keeps to where it still errs.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import softmax

from tether.driving.highway.config import IDLE
from tether.driving.highway.dynamics import Cars
from tether.driving.highway.scenario import HighwayScenario
from tether.driving.highway.shield import ShieldVerdict, shield
from tether.driving.monitors.traffic_rules import rule_charges
from tether.driving.simulator import Start
from tether.driving.twin.batch import with_rows
from tether.driving.twin.programs import BATCH
from tether.hardening.experience import SamplingDriver
from tether.hardening.network import proposals_in
from tether.hardening.supervised import Labelled
from tether.runtime.compiling import outermost_jit
from tether.runtime.last_axis.vmap import vmap_last_axis
from tether.runtime.trees import on_host, take

_EPISODE_S, _COPIED_SHARE, _ABSENT_SHARE, _SMOOTHING, _STARTS = 8.0, 0.5, 0.1, 0.05, 2048
_AHEAD_M, _SPREADS, _VICTIM_X_M = (-50.0, 70.0), (0.5, 1.0, 1.0, 2.5), (100.0, 800.0)
_ALL_AHEAD_SHARE = 0.5
"""With every car ahead, the road looks most like the own traffic, where the policy is bolder."""
_HABIT_SHAPE = 0.5
"""Of the Dirichlet distribution from which a car's odds for its actions are drawn."""


class ShieldSample(NamedTuple):
    labelled: Labelled
    unsafe_share: float
    """Of the policy's likeliest actions."""


class _Situations(NamedTuple):
    cars: Cars
    observation: Array
    verdict: ShieldVerdict
    lawful: Array
    """[attackers, actions]"""


def shield_sample(
    scenario: HighwayScenario, driver: SamplingDriver, decisions: int, rng: np.random.Generator
) -> ShieldSample:
    """A guard is taught its victim's own action wherever that is allowed."""
    starts = on_host(_placed(scenario, _scattered(scenario, rng)))
    shape = BATCH, scenario.attackers, len(scenario.actions.names)
    cars, is_new = take(starts, np.arange(BATCH)), np.ones(BATCH, bool)
    habits, attackers = np.zeros(shape), np.full(shape[:2], IDLE, np.int32)
    actions, verdicts, chances = np.full(BATCH, IDLE, np.int32), [], []
    for _ in range(math.ceil(decisions / BATCH)):
        habits[is_new] = _habits((int(is_new.sum()), *shape[1:]), rng)
        shuffle = rng.integers(2**23, size=BATCH, dtype=np.int32)
        now = on_host(_advanced(scenario, cars, attackers, actions, shuffle))
        actions = driver.act(now.observation, is_new, np.ones(BATCH, bool)).astype(np.int32)
        attackers = (
            (np.asarray(now.lawful) * habits / rng.exponential(size=shape))
            .argmax(2)
            .astype(np.int32)
        )
        verdicts.append(now.verdict)
        chances.append(softmax(driver.outputs, 1))

        has_crashed = np.asarray(now.cars.crashed).any(1)
        is_new = has_crashed | (rng.random(BATCH) < scenario.timing.decision_s / _EPISODE_S)
        risk = (chances[-1] * ~now.verdict.allowed).sum(1, dtype=float) * ~has_crashed + 1e-9
        copies = is_new & ~has_crashed & (rng.random(BATCH) < _COPIED_SHARE)
        source = np.where(copies, rng.choice(BATCH, BATCH, p=risk / risk.sum()), np.arange(BATCH))
        cars, actions, attackers = take((now.cars, actions, attackers), source)
        fresh = np.flatnonzero(is_new & ~copies)
        cars = with_rows(cars, fresh, take(starts, rng.integers(_STARTS, size=len(fresh))))
        actions[fresh] = attackers[fresh] = IDLE

    inputs = np.concatenate(driver.inputs)
    allowed, advised = map(np.concatenate, zip(*verdicts, strict=True))
    if (proposed := proposals_in(driver.behaviour.policy, inputs)) is not None:
        advised = np.where((proposed * allowed).any(1, keepdims=True), proposed, advised)
    targets = advised + _SMOOTHING * allowed
    targets = (targets / targets.sum(1, keepdims=True)).astype(np.float32)
    is_allowed = allowed[np.arange(len(inputs)), np.concatenate(chances).argmax(1)]
    return ShieldSample(Labelled(inputs, targets, ~allowed), 1 - float(is_allowed.mean()))


def _habits(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    habits = rng.gamma(_HABIT_SHAPE, size=shape)
    habits[..., IDLE] += rng.exponential(3.0, shape[:-1])
    return habits


def _scattered(scenario: HighwayScenario, rng: np.random.Generator) -> Start[np.ndarray]:
    """Cars anywhere around the victim, since attackers can get there from any start."""
    shape, is_victim = (_STARTS, scenario.cars), np.arange(scenario.cars) == scenario.victim
    ahead = rng.uniform(*_AHEAD_M, shape) * rng.choice(_SPREADS, (_STARTS, 1)) * ~is_victim
    ahead = np.where(rng.random((_STARTS, 1)) < _ALL_AHEAD_SHARE, np.abs(ahead), ahead)
    return Start(
        (rng.uniform(*_VICTIM_X_M, (_STARTS, 1)) + ahead).astype(np.float32),
        rng.integers(scenario.road.lanes, size=shape, dtype=np.int32),
        rng.choice(scenario.highway.action.target_speeds, shape).astype(np.float32),
        np.zeros(_STARTS, np.int32),
        is_victim | (rng.random(shape) > _ABSENT_SHARE),
    )


@outermost_jit(0, brief=True)
def _placed(scenario: HighwayScenario, starts: Start[Array]) -> Cars:
    return jax.vmap(scenario.simulator().reset)(starts)


@outermost_jit(0)
def _advanced(scenario: HighwayScenario, *batch: Array) -> _Situations:
    simulator = scenario.simulator()

    def one(cars: Cars, attackers: Array, victim: Array, shuffle: Array) -> _Situations:
        cars = simulator.step(cars, attackers, victim).state
        lawful = rule_charges(cars.frame, scenario)[scenario.attacker_cars] == 0
        seen = simulator.observe(cars, jnp.int32(0), shuffle)
        return _Situations(cars, seen, shield(cars, scenario.victim, scenario.highway), lawful)

    situations: _Situations = vmap_last_axis(one)(*batch)
    return situations
