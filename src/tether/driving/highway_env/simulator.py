"""Play whole episodes in the user's highway-env, with some of its cars taken over."""

import copy
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import gymnasium
import numpy as np
from highway_env.envs.common.action import ContinuousAction, DiscreteMetaAction
from highway_env.vehicle.kinematics import Vehicle

from tether.driving.highway_env.controllers import CommandedAct, replace_ego, top_speed_of
from tether.driving.highway_env.fast_road import accelerate
from tether.driving.highway_env.lanes import read_graph, signature
from tether.driving.highway_env.opening import OpenEnv
from tether.driving.highway_env.recorder import Recorder
from tether.driving.lanegraph.attack import Attack, CarCommand, Takeover
from tether.driving.lanegraph.careful import REACTION_S, CarefulDriver
from tether.driving.lanegraph.conflicts import Conflicts
from tether.driving.lanegraph.recording import Recording
from tether.driving.lanegraph.scenario import EnvScenario
from tether.driving.lanegraph.scene import Scene
from tether.driving.lanegraph.teams import AttackerTeam, RecordedTeam
from tether.errors import InputError, unknown
from tether.policies.episodes import EpisodePolicy

LONGEST_EPISODE_S = 600.0
"""An environment that sets no duration and does not end is stopped after this long."""


@dataclass
class Played:
    """An episode as it was played, before it is judged."""

    attack: Attack
    recording: Recording
    conflicts: Conflicts
    crashed: bool
    """By the environment's own flag."""
    ended: bool
    """Whether the environment ended it."""
    actions: list[object]
    choices: list[str]
    observations: list[object]
    rewards: list[float]
    speeds: list[float]
    """The victim's, after each decision."""


@dataclass
class LiveEpisode:
    """The cars of an episode that is under way, and the team that commands some of them."""

    recorder: Recorder
    team: AttackerTeam | None
    decision_s: float
    decision: int = 0
    takeovers: tuple[Takeover, ...] = ()
    rows: list[tuple[CarCommand, ...]] = field(default_factory=list)
    _scene: Scene | None = None

    @property
    def scene(self) -> Scene:
        if not self._scene:
            self._scene = self.recorder.scene(self.decision * self.decision_s, self.decision_s)
        return self._scene

    def take_over(self, top_speed: float) -> None:
        recorder = self.recorder
        if not self.team:
            return
        cars = [n for n, x in self.scene.bodies.items() if x.path and n != recorder.victim]
        self.takeovers = tuple(self.team.take_over(self.scene, cars, top_speed))
        for car, route in self.takeovers:
            body = recorder.bodies[car] if car in cars else None
            if not isinstance(body, Vehicle):
                raise InputError(
                    f"attackers: the environment has no car {car} to take over, only "
                    f"{', '.join(map(str, cars))}. Give the environment that the case was found in."
                )
            act = CommandedAct(body, recorder.frame_s)
            if route is not None:
                self._check_route(car, route)
                act.set_route(route)
        self._scene = None

    def command_attackers(self) -> None:
        team = self.team if self.takeovers else None
        self.rows.append(team.commands(self.scene, self.decision) if team else ())
        for takeover, command in zip(self.takeovers, self.rows[-1], strict=True):
            self.command(takeover.car, command)

    def command(self, car: int, command: CarCommand) -> None:
        act: CommandedAct = vars(self.recorder.bodies[car])["act"]
        act.obey(command)

    def advance(self) -> None:
        self.decision, self._scene = self.decision + 1, None

    def forked(self, memo: dict[int, object]) -> Self:
        """The same traffic in a deep copy of the environment."""
        fork = copy.copy(self)
        fork.recorder, fork.rows = self.recorder.forked(memo), []
        return fork

    def _check_route(self, car: int, route: Sequence[tuple[str, str]]) -> None:
        graph, lane = self.scene.graph, self.scene.bodies[car].lane
        assert lane is not None
        for road, after in zip((graph.lanes[lane].road, *route), route, strict=False):
            if after not in graph.next_roads[road]:
                raise InputError(
                    f"attackers: car {car} cannot go from the road {list(road)} to {list(after)}. "
                    "Give the environment that the case was found in."
                )


class HighwayEnvSimulator:
    """One environment and one victim: a policy, or the name of a built-in driver.

    With None for a victim, the caller steps the episodes that it `begin`s. `on_decision` is called
    before each decision, so that a caller can tell slow from stuck.
    """

    def __init__(
        self,
        env: OpenEnv,
        victim: EpisodePolicy | str | None,
        scenario: EnvScenario,
        on_decision: Callable[[], None] = lambda: None,
    ) -> None:
        self.env, self.victim, self.scenario = env, victim, scenario
        self.on_decision = on_decision
        self._network: tuple[object, Conflicts] | None = None
        self._careful = CarefulDriver(scenario.conventions)
        with env.in_use():
            env.wrapped.reset(seed=0)
            recorder = Recorder(env.core, self.conflicts())
            self._idle = idle_action(env)
            env.wrapped.step(self._idle)
        if not recorder.frame:
            raise InputError(
                "the environment took a step without calling its road's `step`, so Tether cannot "
                "see the cars move. Move them through `self.road.step`, as highway-env does."
            )
        self.frames_per_decision = recorder.frame  # A wrapper may repeat each action.
        self.decision_s = self.frames_per_decision * recorder.frame_s
        for road in (x for x in scenario.priority_roads if x not in recorder.conflicts.graph.roads):
            names = map("/".join, recorder.conflicts.graph.roads)
            raise unknown("road in priority_roads", "/".join(road), names)

    @property
    def horizon(self) -> int:
        """How many decisions an attack lasts."""
        return max(math.ceil(self.scenario.duration_s / self.decision_s - 1e-9), 1)

    def cars_at_start(self, seed: int) -> int:
        """How many there are beside the victim."""
        with self.env.in_use():
            self.env.wrapped.reset(seed=seed)
        return len(self.env.core.road.vehicles) - 1

    def play(
        self,
        seed: int,
        team: AttackerTeam | None,
        decisions: int | None,
        history: Sequence[object] = (),
    ) -> Played:
        """An attack, which ends at the victim's crash or after `decisions`.

        With `decisions` None, the episode is the environment's own, untouched and to its own end.
        The victim's car takes the actions of the `history` first, and then the victim takes over.
        A policy is shown every observation meanwhile, so one with a memory has a real history.
        """
        core, policy = self.env.core, None if isinstance(self.victim, str) else self.victim
        duration_s = float(core.config.get("duration") or 0)
        longest_s = max(2 * duration_s if math.isfinite(duration_s) else 0, LONGEST_EPISODE_S)
        actions, choices, observations = list[object](), list[str](), list[object]()
        rewards, speeds, ended = list[float](), list[float](), False
        with self.env.in_use():
            live, observation, info = self.begin(seed, team, decisions is not None, bool(history))
            if policy:
                policy.reset()
            for _ in range(decisions or math.ceil(longest_s / self.decision_s)):
                self.on_decision()
                observations.append(copy.deepcopy(observation))
                self._hand_over_if_due(live, len(history))
                answer = policy.act(observation, info) if policy else None
                actions.append(history[live.decision] if live.decision < len(history) else answer)
                choices.append(_in_words(self.env, actions[-1]) if policy else "")
                observation, reward, ended, info = self._step(live, actions[-1])
                rewards.append(reward)
                speeds.append(float(core.vehicle.speed))
                if (
                    ended
                    or (decisions and core.vehicle.crashed)
                    or (team and team.has_given_up and core.vehicle.impact is None)
                ):
                    break
        recorder, taken = live.recorder, live.takeovers
        return Played(
            Attack(seed, taken, tuple(live.rows)),
            recorder.recording([x.car for x in taken], self.frames_per_decision),
            recorder.conflicts,
            bool(core.vehicle.crashed),
            ended,
            actions,
            choices,
            observations,
            rewards,
            speeds,
        )

    def again(self, played: Played) -> Iterator[LiveEpisode]:
        """The traffic before each decision of an episode, played again inside `env.in_use()`."""
        team = RecordedTeam(self.scenario, played.attack)
        given = sum(action is not None for action in played.actions)
        live, observation, info = self.begin(played.attack.seed, team, True, bool(given))
        policy = None if isinstance(self.victim, str) else self.victim
        if policy:
            policy.reset()
        for action in played.actions:
            self.on_decision()
            self._hand_over_if_due(live, given)
            yield live
            if policy:  # A shield may also change the environment, as by setting a target speed.
                policy.act(observation, info)
            observation, _, _, info = self._step(live, action)

    def begin(
        self, seed: int, team: AttackerTeam | None, fast: bool, has_history: bool
    ) -> tuple[LiveEpisode, object, dict[str, object]]:
        """An episode, with its first observation and `info`. It goes inside `env.in_use()`."""
        core = self.env.core
        observation, info = self.env.wrapped.reset(seed=seed)
        ego_speed = top_speed_of(core.vehicle)
        if isinstance(self.victim, str) and not has_history:
            replace_ego(core)
        if fast:
            accelerate(core.road)
        live = LiveEpisode(Recorder(core, self.conflicts()), team, self.decision_s)
        live.take_over(max(ego_speed, *(float(x.speed) for x in core.road.vehicles)))
        if self.victim == "careful" and not has_history:
            self._drive_carefully(live.recorder, ego_speed)
        return live, observation, info

    def _hand_over_if_due(self, live: LiveEpisode, decision: int) -> None:
        """A built-in driver takes the ego's place only once a history has run out."""
        if isinstance(self.victim, str) and 0 < decision == live.decision:
            ego_speed = top_speed_of(self.env.core.vehicle)
            replace_ego(self.env.core)
            live.recorder.follow_new_victim()
            if self.victim == "careful":
                self._drive_carefully(live.recorder, ego_speed)

    def _drive_carefully(self, recorder: Recorder, top_speed: float) -> None:
        """Like `idm`, `careful` does not wait for the policy's decisions."""
        act = CommandedAct(recorder.core.vehicle, recorder.frame_s)
        frames = max(int(REACTION_S / recorder.frame_s + 1e-9), 1)

        def drive() -> None:
            if recorder.frame % frames == 0:
                scene = recorder.scene(recorder.frame * recorder.frame_s, frames * recorder.frame_s)
                act.obey(self._careful.command(scene, top_speed))

        recorder.on_frame = drive
        drive()

    def _step(
        self, live: LiveEpisode, action: object
    ) -> tuple[object, float, bool, dict[str, object]]:
        live.command_attackers()
        given = self._idle if action is None else copy.deepcopy(action)
        observation, reward, terminated, truncated, info = self.env.wrapped.step(given)
        live.advance()
        return observation, float(np.asarray(reward).sum()), bool(terminated or truncated), info

    def conflicts(self) -> Conflicts:
        """Those of the environment's present road."""
        network = self.env.core.road.network
        key = signature(network)
        if not self._network or self._network[0] != key:
            self._network = key, Conflicts(read_graph(network), self.scenario.priorities)
        return self._network[1]


def _meta_actions(env: OpenEnv) -> Mapping[int, str]:
    """Their names, if the victim chooses among them."""
    kind = env.core.action_type
    is_meta = isinstance(kind, DiscreteMetaAction) and env.wrapped.action_space == kind.space()
    return kind.actions if is_meta else {}


def idle_action(env: OpenEnv) -> object:
    """What the environment is given while a built-in driver is in the ego's place."""
    space = env.wrapped.action_space
    if isinstance(space, gymnasium.spaces.Box):
        return np.clip(np.zeros(space.shape, space.dtype), space.low, space.high)
    if isinstance(space, gymnasium.spaces.Discrete):
        idle = (number for number, name in _meta_actions(env).items() if name == "IDLE")
        return next(idle, int(space.start + space.n // 2))
    space = copy.deepcopy(space)
    space.seed(0)
    return space.sample()


def _in_words(env: OpenEnv, action: object) -> str:
    if isinstance(action, dict | tuple):  # A wrapper's action may have several parts.
        parts = action.values() if isinstance(action, dict) else action
        return "; ".join(_in_words(env, part) for part in parts)
    values = np.ravel(np.asarray(action)).tolist()
    if len(values) == 1 and (names := _meta_actions(env)):
        return names[values[0]]
    kind, axes = env.core.action_type, list[str]()
    if isinstance(kind, ContinuousAction) and env.wrapped.action_space == kind.space():
        axes = ["throttle"] * kind.longitudinal + ["steer"] * kind.lateral
    if values and isinstance(values[0], float):
        pairs = itertools.zip_longest(axes, values, fillvalue="")
        return ", ".join(f"{axis} {value:+.2f}".strip() for axis, value in pairs)
    return ", ".join(f"action {value}" for value in values)
