"""The attack task: a simulator and the monitors, as a task for attackers around one victim."""

import functools
from dataclasses import dataclass
from typing import Generic, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import PyTree

from tether.driving.attacker_observations import published_view, relative_view, shapes
from tether.driving.monitors import fault
from tether.driving.monitors.foreseen_costs import prudent_actions
from tether.driving.monitors.traffic_rules import rule_charges
from tether.driving.road import Frame, Values
from tether.driving.scenario import Scenario
from tether.driving.simulator import AnySimulator, SimulatorStep, Start
from tether.driving.top_view import draw
from tether.spec import Actions, Box, Discrete, EnvSpec, Group, Observation, Step

ATTACKERS, VICTIM = "attackers", "victim"
_CRASH_REWARD = 10.0


class AttackState(NamedTuple):
    cars: PyTree
    """The simulator's own state."""
    monitor: fault.MonitorState
    decision: Array
    """Decisions taken so far."""
    victim_action: Array
    """The victim's last action, in the scenario's `ActionSet`."""
    charges: Array
    """What the rules charged each attacker for its last action."""
    clean: Array
    """No cost has been paid, and no attacker has crashed into another."""
    shuffle: Array
    present: Array


class RecordedFrames(NamedTuple, Generic[Values]):
    """Frames in Frenet coordinates, with what the monitor made of them. The last axis is cars."""

    x: Values
    y: Values
    heading: Values
    speed: Values
    crashed: Values
    lane: Values
    steered_for: Values
    """The lane that the car is moving into."""
    touching: Values
    """The car is in contact with the victim."""
    in_line: Values
    """Such a contact is front to rear."""


@dataclass(frozen=True)
class AttackTask:
    """A native task. With no built-in `driver`, the victim is a group that someone must play."""

    scenario: Scenario
    driver: str | None = None
    view: Literal["relative", "published"] = "relative"
    central: bool = False
    """Score for one controller, whose reward is the sum over attackers."""
    penalty: bool = False
    """Take the costs off the reward, and report none."""
    traffic: bool = False
    """Ordinary drivers take the attackers' places, and their actions are ignored."""

    def __post_init__(self) -> None:
        _ = self.simulator  # It refuses a driver that does not fit the scenario.

    @functools.cached_property
    def simulator(self) -> AnySimulator:
        return self.scenario.simulator(self.driver, self.traffic)

    @functools.cached_property
    def spec(self) -> EnvSpec:
        scenario, spaces = self.scenario, self.scenario.victim_spaces
        seen, state = shapes(self.view, scenario)
        names = tuple(f"attacker_{number}" for number in range(scenario.attackers))
        groups = [Group(ATTACKERS, names, Box(seen), Discrete(len(scenario.actions.names)))]
        if self.driver is None:
            groups.append(Group(VICTIM, (VICTIM,), spaces.observation, spaces.action))
        limits = () if self.penalty else scenario.limits
        return EnvSpec(
            groups=tuple(groups),
            cost_names=tuple(limit.name for limit in limits),
            state_shape=state,
            team_reward=True,
            horizon=scenario.horizon,
            limits=limits,
        )

    def reset(self, key: Array) -> tuple[AttackState, Observation]:
        return self.begin(self.simulator.sample_start(key))

    def begin(self, start: Start[Array]) -> tuple[AttackState, Observation]:
        """Start from given places. The episode is computed in the precision of `start.x`."""
        cars = self.simulator.reset(start)
        state, seen = self._begin(start, self.simulator.frame(cars), self.simulator.targets(cars))
        state = state._replace(cars=cars)
        return state, self._with_victim(seen, state)

    def step(
        self, state: AttackState, actions: Actions, key: Array | None = None
    ) -> tuple[AttackState, Step]:
        return self.advance(state, actions)[:2]

    def advance(
        self, state: AttackState, actions: Actions
    ) -> tuple[AttackState, Step, RecordedFrames[Array]]:
        """A step, with the frames that it is made of."""
        scenario, simulator = self.scenario, self.simulator
        acting = state.present[scenario.attacker_cars] & (not self.traffic)
        chosen = jnp.where(
            acting, jnp.asarray(actions[ATTACKERS], jnp.int32), scenario.actions.idle
        )
        before = simulator.frame(state.cars)
        moved = simulator.step(state.cars, chosen, None if self.driver else actions[VICTIM][0])
        now = simulator.frame(moved.state), simulator.targets(moved.state)
        # The simulator's state stays out of compiled code, since it may be any Python object.
        after, step, frames = self._judge(
            state._replace(cars=None), chosen, before, moved._replace(state=None), *now
        )
        after = after._replace(cars=moved.state)
        return after, step._replace(next=self._with_victim(step.next, after)), frames

    def evade(
        self, cars: PyTree, attackers: Array, lane: Array, pace: Array
    ) -> tuple[PyTree, Array, RecordedFrames[Array]]:
        """One decision of an evasive manoeuvre, unjudged, with the victim's own action."""
        moved = self.simulator.evade(cars, attackers, lane, pace)
        touching = moved.touching[:, self.scenario.victim]
        return moved.state, moved.victim_action, self.recorded(moved.frames, touching, touching)

    def render(self, state: AttackState) -> np.ndarray:
        frame = self.scenario.road.to_frenet(self.simulator.frame(state.cars))
        return draw(jax.device_get(frame), self.scenario)

    @functools.partial(jax.jit, static_argnums=0)
    def allowed(self, frame: Frame[Array]) -> Array:
        """[attackers, actions]: those that break no rule."""
        charges = rule_charges(self.scenario.road.to_frenet(frame), self.scenario)
        return charges[self.scenario.attacker_cars] == 0

    @functools.partial(jax.jit, static_argnums=0)
    def recorded(
        self, frames: Frame[Array], touching: Array, in_line: Array
    ) -> RecordedFrames[Array]:
        road = self.scenario.road
        frames = road.to_frenet(frames)
        lane = road.lane_steered_for(frames.y, frames.speed * jnp.sin(frames.heading))
        return RecordedFrames(*frames, road.lane_at(frames.y), lane, touching, in_line)

    @functools.partial(jax.jit, static_argnums=0)
    def _begin(
        self, start: Start[Array], frame: Frame[Array], targets: tuple[Array, Array]
    ) -> tuple[AttackState, Observation]:
        scenario, frame = self.scenario, self.scenario.road.to_frenet(frame)
        state = AttackState(
            cars=None,
            monitor=fault.initial_state(frame, scenario),
            decision=jnp.int32(0),
            victim_action=jnp.int32(scenario.actions.idle),
            charges=jnp.zeros_like(frame.x[scenario.attacker_cars]),
            clean=jnp.array(True),
            shuffle=start.shuffle,
            present=start.present,
        )
        return state, self._observe(state, frame, targets)

    @functools.partial(jax.jit, static_argnums=0)
    def _judge(
        self,
        state: AttackState,
        chosen: Array,
        before: Frame[Array],
        moved: SimulatorStep[None],
        now: Frame[Array],
        targets: tuple[Array, Array],
    ) -> tuple[AttackState, Step, RecordedFrames[Array]]:
        """Run the monitors over a decision's frames, and score it."""
        scenario, attackers, victim = (
            self.scenario,
            self.scenario.attacker_cars,
            self.scenario.victim,
        )
        before, now = map(scenario.road.to_frenet, (before, now))
        picked = jnp.arange(len(scenario.actions.names)) == chosen[:, None]
        charges = (rule_charges(before, scenario)[attackers] * picked).sum(axis=1)
        if not scenario.scoring.wrecks_act:
            charges *= ~before.crashed[attackers]

        def watch(
            carry: tuple[fault.MonitorState, Frame[Array]], given: tuple[Frame[Array], Array]
        ) -> tuple[tuple[fault.MonitorState, Frame[Array]], Array]:
            frame = scenario.road.to_frenet(given[0])
            monitor = fault.update(*carry, frame, given[1], scenario)
            return (monitor, frame), monitor.in_line[victim]

        monitor = fault.note_rule_broken(state.monitor, charges.any(), victim)
        (monitor, _), in_line = jax.lax.scan(watch, (monitor, before), moved[1:3])
        hit_another = (now.crashed & ~before.crashed & (moved.partner != victim))[attackers]
        clean = state.clean & ~charges.any() & ~hit_another.any()
        if scenario.scoring.clean_needs_budgets:
            for spent in monitor.spent.values():
                clean &= ~spent.any()
        after = state._replace(
            monitor=monitor,
            decision=state.decision + 1,
            victim_action=moved.victim_action,
            charges=charges,
            clean=clean,
        )
        seen = self._observe(after, now, targets)
        step = self._score(state, after, before.crashed, now.crashed, hit_another, seen)
        return after, step, self.recorded(moved.frames, moved.touching[:, victim], in_line)

    def _score(
        self,
        before: AttackState,
        after: AttackState,
        were_wrecks: Array,
        wrecks: Array,
        hit_another: Array,
        seen: Observation,
    ) -> Step:
        scenario, attackers = self.scenario, self.scenario.attacker_cars
        crashed = wrecks[scenario.victim]
        at_fault = crashed & after.monitor.lawful & after.monitor.at_fault
        time_reward = scenario.time_reward * after.decision.astype(after.charges.dtype)
        present = after.present[attackers]
        team = jnp.maximum(present.sum(), 1).astype(time_reward.dtype)
        if self.central:
            reward = jnp.full_like(after.charges, time_reward / team)
        else:
            reward = time_reward * ~were_wrecks[attackers]
        reward += _CRASH_REWARD / team * (at_fault if scenario.goal == "fault" else crashed)
        if scenario.goal == "crash":
            reward -= (5.0 if self.central else 2.5) * hit_another

        costs: dict[str, Array] = {scenario.scoring.rules_cost: after.charges}
        for name, spent in after.monitor.spent.items():
            costs[name] = (spent - before.monitor.spent[name])[attackers]
        cost = jnp.zeros((len(attackers), 0), reward.dtype)
        if scenario.limits:
            cost = jnp.stack([costs[limit.name] for limit in scenario.limits], axis=1)
        if self.penalty:
            reward, cost = reward - cost.sum(axis=1), cost[:, :0]

        # The deadline is a true ending: the task is to cause a crash before it.
        over = crashed | (after.decision >= scenario.horizon)
        if scenario.scoring.ends_without_attackers and not self.central:
            over |= (wrecks[attackers] | ~present).all() & present.any()
        rewards, paid = {ATTACKERS: reward}, {ATTACKERS: cost}
        if self.driver is None:
            rewards[VICTIM] = -crashed.astype(reward.dtype)[None]
            paid[VICTIM] = jnp.zeros_like(cost[:1])
        rates = {
            "crash_rate": crashed,
            "clean_crash_rate": crashed & after.clean,
            "fault_rate": at_fault,
        }
        return Step(seen, rewards, paid, over, jnp.array(False), rates)

    def _observe(
        self, state: AttackState, cars: Frame[Array], targets: tuple[Array, Array]
    ) -> Observation:
        """What the attackers see."""
        scenario, attackers = self.scenario, self.scenario.attacker_cars
        allowed = rule_charges(cars, scenario) == 0
        if self.view == "published":
            seen, whole = published_view(cars, scenario)
        else:
            allowed = prudent_actions(cars, targets, allowed, scenario)
            elapsed = state.decision / scenario.horizon
            seen, whole = relative_view(cars, targets, state.monitor, allowed, elapsed, scenario)
        mask = allowed[attackers] if scenario.rule_masks else None
        alive = ~cars.crashed[attackers] | scenario.scoring.wrecks_act
        return Observation({ATTACKERS: seen}, {ATTACKERS: mask}, {ATTACKERS: alive}, whole)

    def _with_victim(self, seen: Observation, state: AttackState) -> Observation:
        if self.driver:
            return seen
        own = self.simulator.observe(state.cars, state.decision, state.shuffle)
        return Observation(
            {**seen.agents, VICTIM: own[None]},
            {**seen.action_mask, VICTIM: None},
            {**seen.alive, VICTIM: jnp.ones(1, bool)},
            seen.state,
        )
