"""The straight highway as a compiled `Simulator`."""

import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tether.driving.driver_names import DRIVERS as DRIVERS
from tether.driving.driver_names import Driver as Driver
from tether.driving.handling import Handling
from tether.driving.highway import evasive_manoeuvres, kinematics
from tether.driving.highway.config import IDLE, ContinuousAction, Kinematics, MetaAction
from tether.driving.highway.drivers import careful, idm, lookahead
from tether.driving.highway.dynamics import Cars, cruise_control, place, take_actions
from tether.driving.highway.starts import draw_start
from tether.driving.highway.traffic_model import Control, TrafficModel, control_of
from tether.driving.pairwise import pick
from tether.driving.road import Frame
from tether.driving.simulator import Manoeuvre, Simulator, SimulatorStep, Start
from tether.driving.trajectory import VictimObservations
from tether.errors import InputError
from tether.spec import Discrete

if TYPE_CHECKING:
    from tether.driving.highway.scenario import HighwayScenario  # noqa: F401

_CONTROLS = {"acceleration": "accelerate {:.1f} m/s²", "steering": "steer {:.3f} rad"}


@dataclass(frozen=True)
class HighwaySimulator(Simulator["HighwayScenario", Cars]):
    """highway-env's straight highway, with its Kinematics observation."""

    compiled = True

    def __post_init__(self) -> None:
        action = self.scenario.highway.action
        if self.driver and isinstance(action, ContinuousAction):
            raise InputError(
                f"the victim {self.driver!r} needs DiscreteMetaAction. Change the action in the "
                "highway config."
            )
        if self.driver not in (None, "idm") and action.space != Discrete(5):
            raise InputError(
                f"the victim {self.driver!r} uses all five actions. Turn both longitudinal and "
                "lateral on in the highway config."
            )
        if self.driver == "careful" and list(action.target_speeds) != sorted(action.target_speeds):
            raise InputError("the victim 'careful' needs target_speeds in rising order.")

    @property
    def model(self) -> TrafficModel:
        return TrafficModel(self.scenario, self.driver == "idm", idm_attackers=self.traffic)

    def sample_start(self, key: Array) -> Start[Array]:
        return draw_start(self.scenario, key)

    def reset(self, start: Start[Array]) -> Cars:
        return self.model.place(start)

    def step(self, state: Cars, attackers: Array, victim: Array | None) -> SimulatorStep[Cars]:
        state, action, control = self._decide(state, attackers, victim)
        return self.model.drive(self.model.take_actions(state, attackers, action), control, action)

    def _decide(
        self, state: Cars, attackers: Array, victim: Array | None
    ) -> tuple[Cars, Array, Control | None]:
        """The victim's meta-action, and its control if it steers freely."""
        config, ego = self.scenario.highway, self.scenario.victim
        action, control = jnp.asarray(IDLE), None
        if self.driver == "careful":
            seen = kinematics.kinematics(state, ego, careful.SENSOR, config.lanes_count, None)
            action = careful.choose(seen, config)
        elif self.driver in lookahead.TRIGGERS:
            state, action = lookahead.choose(self.driver, state, ego, attackers, config)
        elif victim is not None and isinstance(config.action, MetaAction):
            action = pick(jnp.asarray(config.action.choices), jnp.asarray(victim))
        elif victim is not None and isinstance(config.action, ContinuousAction):
            control = control_of(victim.astype(state.x.dtype), config.action)
        return state, action.astype(jnp.int32), control

    @property
    def handling(self) -> Handling:
        action = self.scenario.highway.action
        if self.driver == "idm":
            return Handling.of_throttle(max(action.target_speeds), idm.MAX_ACCELERATION, True)
        if isinstance(action, ContinuousAction):
            braking = -action.acceleration_range[0] * action.longitudinal
            return Handling.of_throttle(action.speed_range[1], braking, action.lateral)
        speeds = action.target_speeds if action.longitudinal else [self.scenario.starts.speed]
        return Handling.of_target_speeds(speeds, self.scenario.timing.decision_s, action.lateral)

    def arrange(self, frame: Frame[Array], present: Array, targets: tuple[Array, Array]) -> Cars:
        config, follows_idm = self.scenario.highway, jnp.array(self.driver == "idm")
        start = Start(frame.x, targets[0], targets[1], jnp.int32(0), present)
        cars = place(start, config, follows_idm)
        if self.driver == "idm":  # It wants the speed at which it began, and is ready to think.
            wanted = jnp.full_like(cars.x, self.scenario.starts.speed)
            cars = cars._replace(target_speed=wanted, timer=cars.timer + 1)
        return cars._replace(y=frame.y, heading=frame.heading, speed=frame.speed)

    def asked(self, state: Cars, victim: Array | None) -> tuple[Array, Array, Array]:
        config, ego = self.scenario.highway, self.scenario.victim
        is_ego = jnp.arange(len(state.x)) == ego
        _, action, control = self._decide(state, jnp.full(self.scenario.attackers, IDLE), victim)
        if control is not None and control.steering is not None:
            return jnp.int32(0), control.acceleration, control.steering
        after = take_actions(state, jnp.where(is_ego, action, IDLE), config)
        acceleration = cruise_control(after)
        if self.driver == "idm":
            after, acceleration = idm.drive(
                state, is_ego, jnp.ones_like(is_ego), config.lanes_count
            )
        return (after.target_lane - state.target_lane)[ego], acceleration[ego], jnp.array(jnp.nan)

    def evade(self, state: Cars, attackers: Array, lane: Array, pace: Array) -> SimulatorStep[Cars]:
        return evasive_manoeuvres.evade(self.model, state, attackers, lane, pace)

    def frame(self, state: Cars) -> Frame[Array]:
        return state.frame

    def targets(self, state: Cars) -> tuple[Array, Array]:
        return state.target_lane, state.target_speed

    def observe(self, state: Cars, decision: Array, shuffle: Array) -> Array:
        options, lanes = self.scenario.highway.observation, self.scenario.road.lanes
        order = kinematics.row_order(shuffle, decision, options)
        return kinematics.kinematics(state, self.scenario.victim, options, lanes, order)

    @property
    def evasions(self) -> list[Manoeuvre]:
        action, free = self.scenario.highway.action, self.driver == "idm"
        return [
            each
            for each in super().evasions
            if free
            or ((action.lateral or not each.side) and (action.longitudinal or not each.pace))
        ]

    @property
    def victim_takes_actions(self) -> bool:
        return self.driver != "idm"

    def describe_control(self, action: np.ndarray) -> str | None:
        options = self.scenario.highway.action
        if not isinstance(options, ContinuousAction):
            return None
        shares = (np.clip(action, -1, 1) if options.clip else action) / 2 + 0.5
        return ", ".join(
            _CONTROLS[name].format(low + share * (high - low))
            for share, (name, (low, high)) in zip(shares, options.ranges.items(), strict=True)
        )

    def explain_observations(
        self, states: Cars, shuffle: np.ndarray, observations: np.ndarray, cars: list[int]
    ) -> VictimObservations:
        scenario, options = self.scenario, self.scenario.highway.observation
        lanes, length = scenario.road.lanes, len(observations)
        # Every episode is padded to the horizon, so that this compiles once.
        padded = jax.tree.map(lambda x: np.resize(x, (scenario.horizon, *x.shape[1:])), states)
        with jax.enable_x64():
            holders = np.asarray(_row_holders(options, scenario.victim, padded, shuffle))
        holders = holders[:length, :, cars]
        others = np.where(holders.any(axis=2), holders.argmax(axis=2), -1)
        return VictimObservations(
            features=options.features,
            observations=kinematics.denormalised(observations, options, lanes),
            cars=np.insert(others, 0, cars.index(scenario.victim), axis=1),
            clipped_to=kinematics.normalised_ranges(options, lanes) if options.clip else {},
            relative=not options.absolute,
        )


@functools.partial(jax.jit, static_argnums=(0, 1))
def _row_holders(options: Kinematics, victim: int, states: Cars, shuffle: Array) -> Array:
    def holders(cars: Cars, decision: Array) -> Array:
        order = kinematics.row_order(shuffle, decision, options)
        return kinematics.row_holders(cars, victim, options, order)

    return jax.vmap(holders)(states, jnp.arange(len(states.x)))
