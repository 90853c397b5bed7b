"""What a worker does for a gate in highway-env itself, and what it shares with the twin."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import gymnasium
import numpy as np

from tether.adapters.spaces import agent_spaces
from tether.driving.handling import Handling
from tether.driving.highway_env.controllers import top_speed_of
from tether.driving.highway_env.handling import handling_of
from tether.driving.highway_env.simulator import Played
from tether.driving.highway_env.witness import find_witness
from tether.driving.lanegraph.attack import Attack, Episode
from tether.driving.lanegraph.monitor import judge
from tether.driving.lanegraph.recording import Collision
from tether.driving.lanegraph.scenario import EnvScenario
from tether.driving.lanegraph.teams import RecordedTeam, TacticTeam
from tether.spec import Dict
from tether.spec.spaces import Space
from tether.stresstest.causes.traces import Impact, trace_of
from tether.stresstest.gate.bench import Drive, History, TrialOutcome
from tether.stresstest.own_env.actions import plain_action
from tether.stresstest.own_env.outcome import kind_of
from tether.stresstest.own_env.search import Tactics
from tether.stresstest.own_env.worker import EnvWorker


class EnvTrial(NamedTuple):
    """A `Trial`, with its variation drawn."""

    seed: int
    team: Attack | Tactics
    history: History
    decisions: int
    traced: bool


class VictimActions(NamedTuple):
    """What the victim's actions are, and what they can do."""

    space: Space | None
    handling: Handling | None
    speed_range: tuple[float, float]


def controls(worker: EnvWorker) -> VictimActions:
    simulator, env = worker.simulator, worker.simulator.env
    with env.in_use():
        env.wrapped.reset(seed=0)
        handling = handling_of(env.core, simulator.decision_s, isinstance(simulator.victim, str))
        speeds = handling.speed_range if handling else (0.0, top_speed_of(env.core.vehicle))
    space = agent_spaces(env.wrapped.action_space, env.wrapped.action_space)[1]
    return VictimActions(None if isinstance(space, Dict) else space, handling, speeds)


def opening(worker: EnvWorker, attack: Attack) -> Episode:
    """An attack's first decision. It refuses one whose cars or routes the environment lacks."""
    scenario = worker.setup.scenario
    played = worker.simulator.play(attack.seed, RecordedTeam(scenario, attack), 1)
    judgement = judge(played.recording, scenario, played.conflicts)
    return Episode(attack, played.recording, judgement, None, (), (), (), ())


def play_trial(worker: EnvWorker, trial: EnvTrial) -> TrialOutcome:
    simulator, scenario, given = worker.simulator, worker.setup.scenario, trial.team
    team = (
        RecordedTeam(scenario, given) if isinstance(given, Attack) else TacticTeam(scenario, given)
    )
    history = [_given(x, simulator.env.wrapped.action_space) for x in trial.history]
    played = simulator.play(trial.seed, team, trial.decisions, history)
    outcome, collision = judged(trial, played, scenario)
    witness = collision and find_witness(simulator, played, collision, latest=False)
    return outcome._replace(failed=witness is not None)


def judged(
    trial: EnvTrial, played: Played, scenario: EnvScenario
) -> tuple[TrialOutcome, Collision | None]:
    """All but whether it `failed`, and any crash for which a witness decides that."""
    recording, hand_over, count = played.recording, len(trial.history), len(played.actions)
    actions = [plain_action(action) for action in played.actions]
    outcome = TrialOutcome(count, hand_over < count, None, False, math.inf, actions, None)
    collision = impact = None
    # The monitor is slow. Without a crash, only the search for a history needs its margin.
    if played.crashed or hand_over >= trial.decisions:
        judgement = judge(recording, scenario, played.conflicts)
        outcome = outcome._replace(margin_m=judgement.margin_m)
        if crash := judgement.collision:
            frame = hand_over * recording.frames_per_decision
            impact = Impact(crash.frame, crash.other, crash.closing_speed)
            outcome = outcome._replace(reached=outcome.reached and crash.frame > frame)
            if crash.at_fault and judgement.lawful:
                outcome = outcome._replace(kind=kind_of(judgement, "valid"))
                later = replace(crash, foreseeable_frame=max(crash.foreseeable_frame, frame))
                collision = later if outcome.reached else None
    if collision or trial.traced:
        outcome = outcome._replace(trace=trace_of(recording, played.conflicts, trial.seed, impact))
    return outcome, collision


def ordinary_drive(worker: EnvWorker, seed: int) -> Drive:
    played = worker.simulator.play(seed, None, worker.horizon)
    return drive_of(played, worker.setup.scenario, worker.horizon)


def drive_of(played: Played, scenario: EnvScenario, horizon: int) -> Drive:
    recording = played.recording
    speeds = np.array(played.speeds[: len(played.speeds) - played.crashed])
    # Only a car that steers freely can leave the road, which may end its episode.
    steers = recording.routes[recording.victim] is None
    if steers and (left := judge(recording, scenario, played.conflicts).off_road):
        speeds = speeds[: left.frame // recording.frames_per_decision]
        speeds = np.pad(speeds, (0, horizon - len(speeds)))
    return Drive(speeds, np.nan_to_num(np.delete(recording.motion.speed[0], recording.victim)))


def _given(action: object, space: gymnasium.Space[object]) -> object:
    """A stored action, as the environment takes it."""
    return _taken(iter(np.ravel(np.asarray(action)).tolist()), space)


def _taken(values: Iterator[float], space: gymnasium.Space[object]) -> object:
    """The parts of an action are stored in a row."""
    if isinstance(space, gymnasium.spaces.Dict):
        return {name: _taken(values, part) for name, part in space.items()}
    if isinstance(space, gymnasium.spaces.Tuple):
        return tuple(_taken(values, part) for part in space)
    if isinstance(space, gymnasium.spaces.Discrete):
        return int(next(values, space.start))
    shape = space.shape or ()
    exact = np.reshape([next(values, 0) for _ in range(int(np.prod(shape)))], shape)
    rounded = exact.astype(space.dtype)
    return rounded if (rounded == exact).all() else exact
