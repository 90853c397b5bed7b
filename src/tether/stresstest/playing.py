"""Play a batch of highway episodes from given starts, each once and to its end."""

import functools
from typing import Any, NamedTuple

import jax
import numpy as np

from tether.envs import FixedPolicy
from tether.envs.highway import ATTACKERS, VICTIM, Highway, Scenario, Start, State
from tether.envs.highway.starts import draw_start
from tether.ops.trees import stack, take
from tether.rollout import Tally
from tether.spec import Observation, Step
from tether.stresstest.teams import Team


class Episodes(NamedTuple):
    """NumPy arrays over [decisions, episodes]. Entries past an episode's length mean nothing."""

    starts: Start
    length: np.ndarray
    actions: np.ndarray
    states: State
    """After each decision."""
    reward: np.ndarray
    cost: np.ndarray
    info: dict[str, np.ndarray]

    def final(self, values: Any) -> Any:
        """The entries at each episode's last decision."""
        return take(values, (self.length - 1, np.arange(len(self.length))))

    def totals(self, discount: float) -> Tally:
        steps = np.arange(len(self.cost))[:, None]
        within = (steps < self.length).astype(float)
        sums: Any = (
            self.length,
            np.einsum("tb,tbn->bn", within, self.reward),
            np.einsum("tb,tbnk->bnk", within, self.cost),
            np.einsum("tb,tbnk->bnk", within * discount**steps, self.cost),
        )
        return Tally(*sums)


def draw_starts(scenario: Scenario, count: int, rng: np.random.Generator) -> Start:
    starts: Start = jax.device_get(
        _draw(scenario, rng.integers(2**32, size=(count, 2), dtype=np.uint32))
    )
    return starts


def play(task: Highway, victim: FixedPolicy | None, team: Team, starts: Start) -> Episodes:
    """The episodes are computed in the precision of `starts.x`."""
    count = len(starts.x)
    length, running, history = np.zeros(count, int), np.ones(count, bool), []
    memory = victim.init(count) if victim else None
    state, seen = _in_precision(starts, _begin, task, starts)
    for decision in range(task.scenario.horizon):
        actions = {ATTACKERS: np.asarray(team(decision, state, seen), np.int32)}
        if victim:
            rows, first = np.asarray(seen.agents[VICTIM])[:, 0], np.full(count, decision == 0)
            action, memory = victim.act(rows, memory, first, running)
            actions[VICTIM] = np.asarray(action, np.int32)[:, None]
        state, step = _in_precision(starts, _step, task, state, actions)
        seen = step.next
        history.append(
            (actions[ATTACKERS], state, step.reward[ATTACKERS], step.cost[ATTACKERS], step.info)
        )
        length += running
        running = running & ~np.asarray(step.terminated)
        if not running.any():
            break
    return Episodes(starts, length, *stack(history))


def first_observations(task: Highway, starts: Start) -> np.ndarray:
    """What a victim that is not built in sees at each start."""
    return np.asarray(_begin(task, starts)[1].agents[VICTIM])[:, 0]


def _in_precision(starts: Start, function: Any, *arguments: Any) -> Any:
    # Only the simulator changes precision: a victim that uses JAX computes as it always does.
    with jax.enable_x64(starts.x.dtype == np.float64):
        return function(*arguments)


@functools.partial(jax.jit, static_argnums=0)
def _draw(scenario: Scenario, keys: jax.Array) -> Start:
    return jax.vmap(functools.partial(draw_start, scenario))(keys)


@functools.partial(jax.jit, static_argnums=0)
def _begin(task: Highway, starts: Start) -> tuple[State, Observation]:
    return jax.vmap(task.begin)(starts)


@functools.partial(jax.jit, static_argnums=0)
def _step(task: Highway, state: State, actions: dict[str, Any]) -> tuple[State, Step]:
    return jax.vmap(task.step)(state, actions)
