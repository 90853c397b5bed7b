"""Play batches of episodes from given starts, in float64."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from tether.driving.attack_task import ATTACKERS, VICTIM, AttackState, AttackTask, RecordedFrames
from tether.driving.road import Frame
from tether.driving.scenario import Scenario
from tether.driving.simulator import AnySimulator, Start
from tether.envs.wrappers.fixed_agents import FixedPolicy
from tether.rollout.episodes import EpisodeTotals, play_episodes
from tether.runtime.compiling import outermost_jit
from tether.runtime.last_axis.vmap import vmap_last_axis
from tether.runtime.packing import Bundle, opened, packing, rows_where
from tether.runtime.side_device import on_side, to_side
from tether.runtime.trees import Tree, on_host, stack, take
from tether.spec import Actions, Observation
from tether.stresstest.episodes.attacker_policies import AttackerPolicy, scripted
from tether.stresstest.episodes.concrete_scenario import ConcreteScenario, stacked

Result = TypeVar("Result")
_Answers = Callable[[np.ndarray, bool, np.ndarray], np.ndarray]

WIDEST_BATCH, _UNCOMPILED_BATCH = 256, 8
_BATCH_CAR_FRAMES = 2**22
"""A batch of long episodes has fewer rows. One car in one frame takes some 50 bytes."""


class Episodes(NamedTuple):
    """NumPy arrays over [decisions, episodes]. Entries past an episode's length mean nothing."""

    starts: Start[np.ndarray]
    length: np.ndarray
    frames: RecordedFrames[np.ndarray]
    """Over [frames, episodes]. Frame 0 is the start."""
    states: AttackState
    """Before each decision, and after the last: entry t is the state after t decisions."""
    poses: Frame[np.ndarray]
    """The cars in those states, in the simulator's own coordinates."""
    actions: np.ndarray
    reward: np.ndarray
    cost: np.ndarray
    info: dict[str, np.ndarray]
    observations: np.ndarray | None
    """With `victim_actions`: what the victim saw and answered, unless it is built in."""
    victim_actions: np.ndarray | None

    @property
    def last_states(self) -> AttackState:
        return take(self.states, (self.length, np.arange(len(self.length))))

    @property
    def final_info(self) -> dict[str, np.ndarray]:
        """At each episode's last decision."""
        return take(self.info, (self.length - 1, np.arange(len(self.length))))

    def concrete(self, index: int) -> ConcreteScenario:
        start = Start(*(values[index].copy() for values in self.starts))
        return ConcreteScenario(start, self.actions[: self.length[index], index].astype(np.int8))

    def stored_actions(self, idle: int) -> np.ndarray:
        """[episodes, decisions, attackers], as cases would give them: idle after the end."""
        played = np.arange(len(self.actions))[:, None] < self.length
        return np.where(played[..., None], self.actions, idle).swapaxes(0, 1)

    def totals(self, discount: float) -> EpisodeTotals:
        steps = np.arange(len(self.cost))[:, None]
        within = (steps < self.length).astype(float)
        return EpisodeTotals(
            np.einsum("tb->b", within).astype(int),
            np.einsum("tb,tbn->bn", within, self.reward),
            np.einsum("tb,tbnk->bnk", within, self.cost),
            np.einsum("tb,tbnk->bnk", within * discount**steps, self.cost),
        )


@dataclass(frozen=True)
class RecordedVictim:
    """A victim that repeats actions [episodes, decisions, ...]. Its memory counts decisions."""

    actions: np.ndarray
    compiled: bool = False

    def init(self, batch: int) -> int:
        return 0

    def act(
        self, observations: object, memory: int, first: object, wanted: object
    ) -> tuple[np.ndarray, int]:
        return self.actions[:, memory], memory + 1


class Histories(NamedTuple):
    """Actions [episodes, horizon, ...] that drive the victim's car until it takes over.

    A policy is shown every observation meanwhile, so one with a memory has a real history.
    """

    actions: np.ndarray
    hand_over: np.ndarray
    """Each episode's first decision that is the victim's own."""


def is_crowded(scenario: Scenario) -> bool:
    """Whether one episode has so many cars that a batch needs few episodes."""
    return scenario.cars > 8


def batch_width(scenario: Scenario) -> int:
    """Every batch is padded to this many rows, so that a scenario is compiled only once."""
    if not scenario.simulator().compiled:
        return _UNCOMPILED_BATCH
    width = (64 if scenario.cars <= 24 else 16) if is_crowded(scenario) else WIDEST_BATCH
    size = scenario.car_frames + scenario.horizon * scenario.cars**2 + scenario.observed_values // 8
    while width > 1 and width * size > _BATCH_CAR_FRAMES:
        width //= 2
    return width


class EpisodeRunner:
    """Plays one victim in one task. `batched` says that the victim takes every row at once."""

    def __init__(
        self, task: AttackTask, victim: FixedPolicy[PyTree] | None, batched: bool = False
    ) -> None:
        self.task, self.victim, self.width = task, victim, batch_width(task.scenario)
        self.batched = batched
        # A Python victim may be slow to build, so its instances serve batch after batch.
        self._memory: object = None

    def on(self, task: AttackTask) -> "EpisodeRunner":
        return EpisodeRunner(task, self.victim, self.batched)

    def play(
        self,
        attackers: AttackerPolicy,
        starts: Start[np.ndarray],
        goes_on: Callable[[AttackState], Array] | None = None,
        histories: Histories | None = None,
    ) -> Episodes:
        """Up to `width` episodes. `goes_on` may end some early, given their states."""
        count, width, task = len(starts.x), self.width, self.task
        rows = count if self.batched else width
        victim = self.fresh_victim(rows)
        now, view, first_frame = for_episodes(task, _begin, padded(starts, width))
        states, given = [now], histories and padded(histories, width)

        def advance(running: np.ndarray) -> tuple[PyTree, np.ndarray]:
            nonlocal now, view
            decision, observed, answer = len(states) - 1, None, None
            chosen = attackers(decision, np.asarray(view.allowed), view.seen)
            if victim:
                observed = np.asarray(view.seen.agents[VICTIM])[:, 0]
                answer = padded(victim(observed[:rows], decision == 0, running[:rows]), width)
            actions = _joint(padded(chosen, width), answer)
            if given and (early := decision < given.hand_over).any():
                stepped = _step_before_hand_over(
                    task, now, actions, given.actions[:, decision], early
                )
            else:
                stepped = for_episodes(task, _step, now, actions)
            now, view, terminated, record = stepped
            states.append(now)
            ended = np.array(terminated)
            if goes_on:
                ended[:count] |= ~np.asarray(goes_on(take(opened(now)[0], slice(count))))
            return (record, actions[ATTACKERS], observed, answer), ended[None]

        quota = (np.arange(width) < count).astype(int)
        history, counted = zip(*play_episodes(advance, quota), strict=True)
        records, chosen, *of_victim = stack(history)
        frames, *scores = opened(records)
        frames = joined([opened(first_frame), *(take(frames, t) for t in range(len(history)))])
        parts = frames, *opened(stack(states)), chosen, *scores, *of_victim
        columns: PyTree = take(parts, np.s_[:, :count])
        return Episodes(starts, np.concatenate(counted).sum(axis=0)[:count], *columns)

    def fresh_victim(self, rows: int) -> _Answers | None:
        """The victim at the start of a batch."""
        if not self.victim:
            return None
        compiled = self.victim.compiled
        victim = to_side(self.victim) if compiled else self.victim
        place = on_side if compiled else contextlib.nullcontext
        if compiled or self.batched or self._memory is None:
            with place():
                self._memory = victim.init(rows)
        memory = self._memory

        def answer(observed: np.ndarray, first: bool, wanted: np.ndarray) -> np.ndarray:
            nonlocal memory
            with place():
                actions, memory = victim.act(observed, memory, np.full(rows, first), wanted)
            return np.asarray(actions)

        return answer

    def batches(self, attackers: AttackerPolicy, starts: Start[np.ndarray]) -> Iterator[Episodes]:
        for first in range(0, len(starts.x), self.width):
            yield self.play(attackers, take(starts, slice(first, first + self.width)))

    def replay(self, batch: Sequence[ConcreteScenario]) -> Episodes:
        starts, actions = stacked(batch, self.task.scenario)
        return self.play(scripted(actions), starts)

    def is_deterministic(self, starts: Start[np.ndarray]) -> bool:
        """Whether the victim repeats its first actions. Asking shows its errors before training."""
        if not self.victim or self.victim.compiled:
            return True
        rows = first_observations(self.task, starts)[:64]
        everyone, memory = np.ones(len(rows), bool), self.victim.init(len(rows))
        once = self.victim.act(rows, memory, everyone, everyone)[0]
        # One instance for a whole batch may have no way to forget its episodes.
        memory = self.victim.init(len(rows)) if self.batched else memory
        again = self.victim.act(rows, memory, everyone, everyone)[0]
        return bool(np.allclose(once, again, atol=1e-4))


def first_observations(task: AttackTask, starts: Start[np.ndarray]) -> np.ndarray:
    """What the victim sees at up to a batch of starts."""
    view = for_episodes(task, _begin, padded(starts, batch_width(task.scenario)))[1]
    return np.asarray(view.seen.agents[VICTIM])[: len(starts.x), 0]


def draw_starts(scenario: Scenario, count: int, rng: np.random.Generator) -> Start[np.ndarray]:
    width, simulator = batch_width(scenario), scenario.simulator()
    keys = rng.integers(2**32, size=(-(-count // width), width, 2), dtype=np.uint32)
    if simulator.compiled:
        with on_side():
            drawn = [_sample_starts(simulator, batch) for batch in keys]
    else:
        drawn = [stack([simulator.sample_start(key) for key in batch]) for batch in keys]
    return in_float64(jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *drawn))


def in_float64(starts: Start[np.ndarray]) -> Start[np.ndarray]:
    return starts._replace(x=starts.x.astype(float), speed=starts.speed.astype(float))


def padded(tree: Tree, width: int) -> Tree:
    """Rows repeated up to `width`."""
    rows: Tree = jax.tree.map(
        lambda x: x if len(x) == width else x[np.arange(width) % len(x)], on_host(tree)
    )
    return rows


def joined(decisions: Sequence[RecordedFrames[np.ndarray]]) -> RecordedFrames[np.ndarray]:
    """Each decision's frames [episodes, frames, cars], as one [frames, episodes, cars]."""
    columns = zip(*decisions, strict=True)
    return RecordedFrames(*(np.concatenate([x.swapaxes(0, 1) for x in each]) for each in columns))


def for_episodes(task: AttackTask, function: Callable[..., Result], *batch: PyTree) -> Result:
    """`function(task, ...)` for each row of a batch: vectorised if the simulator is compiled."""
    # Only the simulator changes precision: a victim that uses JAX computes as it always does.
    with jax.enable_x64():
        if task.simulator.compiled:
            with on_side():
                results: Result = _vectorised(task, function)(*batch)
            return results
        rows = range(len(jax.tree.leaves(batch)[0]))
        return stack([function(task, *take(batch, row)) for row in rows])


@functools.lru_cache(maxsize=256)
def _vectorised(task: AttackTask, function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    brief = function is _begin
    large = is_crowded(task.scenario) and not brief

    program = packing(vmap_last_axis(functools.partial(function, task), large))
    program.__name__ = function.__name__
    return outermost_jit(brief=brief)(program)


@outermost_jit(0, brief=True)
def _sample_starts(simulator: AnySimulator, keys: Array) -> Start[Array]:
    return jax.vmap(simulator.sample_start)(keys)


class _View(NamedTuple):
    """What the next actions are chosen from."""

    seen: Observation
    allowed: Array


_Now = Bundle[tuple[AttackState, Frame[Array]]]


def _before_decision(task: AttackTask, state: AttackState, seen: Observation) -> tuple[_Now, _View]:
    poses = task.simulator.frame(state.cars)
    return Bundle((state, poses)), _View(seen, task.allowed(poses))


def _begin(task: AttackTask, start: Start[Array]) -> tuple[_Now, _View, Bundle[PyTree]]:
    now, view = _before_decision(task, *task.begin(start))
    nobody = jnp.zeros_like(start.present)
    return now, view, Bundle(take(task.recorded(now.contents[1], nobody, nobody), None))


def _joint(attackers: np.ndarray, victim: np.ndarray | None) -> Actions:
    """In the same types whoever chose them, because each other type would be compiled anew."""
    actions: Actions = {ATTACKERS: attackers.astype(np.int32)}
    if victim is not None:
        actions[VICTIM] = victim[:, None].astype(float if victim.dtype.kind == "f" else np.int32)
    return actions


def _step(
    task: AttackTask, now: _Now, actions: Actions
) -> tuple[_Now, _View, Array, Bundle[PyTree]]:
    state, step, frames = task.advance(now.contents[0], actions)
    record = Bundle((frames, step.reward[ATTACKERS], step.cost[ATTACKERS], step.info))
    return *_before_decision(task, state, step.next), step.terminated, record


def _step_before_hand_over(
    task: AttackTask, now: _Now, actions: Actions, given: np.ndarray, early: np.ndarray
) -> tuple[_Now, _View, Array, Bundle[PyTree]]:
    """`_step`, in which the victim's car takes the `given` actions in the rows that are `early`."""
    forced = _joint(np.asarray(actions[ATTACKERS]), given)
    if not task.driver:
        return for_episodes(task, _step, now, rows_where(early, forced, actions))
    # A built-in driver is part of the simulator, so each row takes one of two whole steps.
    after, view, *rest = for_episodes(replace(task, driver=None), _step, now, forced)
    agents, masks, alive = ({ATTACKERS: part[ATTACKERS]} for part in view.seen[:3])
    view = view._replace(seen=Observation(agents, masks, alive, view.seen.state))
    own: PyTree = for_episodes(task, _step, now, actions)
    mixed: PyTree = rows_where(early, (after, view, *rest), own)
    return mixed[0], mixed[1], mixed[2], mixed[3]
