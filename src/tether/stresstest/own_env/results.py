"""A played episode in the forms that the report, the exports and `tether replay` take."""

import numpy as np

from tether.driving.lanegraph.attack import CarCommand, Episode
from tether.driving.lanegraph.recording import Recording
from tether.driving.trajectory import Contact, Trajectory
from tether.store.summary import ReplayedCar, ReplayedCase, ReplayedStep, ReplayedWitness
from tether.stresstest.own_env.actions import plain_action

_LANE_CHANGES = {-1: "LANE_LEFT", 1: "LANE_RIGHT"}


def trajectory_of(episode: Episode) -> Trajectory:
    recording, judgement = episode.recording, episode.judgement
    contact = None
    if collision := judgement.collision:
        reversing = bool(recording.motion.speed[collision.frame, recording.victim] < 0)
        # The bodies meet in the frame after the one in which the contact is called.
        frame = min(collision.frame + 1, len(recording.motion.x) - 1)
        contact = Contact(frame, collision.other, collision.side, reversing)
    return Trajectory(
        lanes=0,
        lane_width_m=0.0,
        frame_s=recording.frame_s,
        frames_per_decision=recording.frames_per_decision,
        roles=recording.roles,
        motion=recording.motion,
        choices=tuple(_choices(episode, t) for t in range(len(episode.victim_choices))),
        contact=contact,
        escape=episode.witness.escape if episode.witness else None,
        graph=recording.graph,
        sizes_m=recording.sizes_m,
        off_road_frame=judgement.off_road.frame if judgement.off_road else None,
    )


def _choices(episode: Episode, decision: int) -> tuple[str, ...]:
    attack, recording = episode.attack, episode.recording
    chosen = {recording.victim: episode.victim_choices[decision]}
    if decision < len(attack.commands):
        pairs = zip(attack.attackers, attack.commands[decision], strict=True)
        chosen |= {takeover.car: _in_words(command) for takeover, command in pairs}
    return tuple(chosen.get(car, "") for car in range(len(recording.roles)))


def _in_words(command: CarCommand) -> str:
    acceleration = round(command.acceleration, 1)
    parts = _LANE_CHANGES.get(command.lane), f"{acceleration:+g} m/s²" if acceleration else None
    return ", ".join(filter(None, parts)) or "IDLE"


def replayed_case(episode: Episode, line: int, kind: str | None) -> ReplayedCase:
    """What `tether replay --json` prints."""
    judgement, collision = episode.judgement, episode.judgement.collision
    at_fault = collision if collision and collision.at_fault else None
    cause = at_fault or judgement.needless_braking or judgement.off_road or collision
    return {
        "line": line,
        "kind": kind,
        "crashed": collision is not None,
        "left_road": judgement.off_road is not None,
        "needless_braking": judgement.needless_braking is not None,
        "verdicts": {name: bool(verdict) for name, verdict in episode.verdicts.items()},
        "contact": {
            "time_s": round(float(collision.frame * episode.recording.frame_s), 9),
            "car": int(collision.other),
            "side": collision.side,
        }
        if collision
        else None,
        "reason": cause.reason if cause else None,
        "witness": _witness(episode),
        "steps": [_step(episode, t) for t in range(len(episode.victim_actions))],
    }


def _witness(episode: Episode) -> ReplayedWitness | None:
    if not (witness := episode.witness):
        return None
    return {
        "decision": int(witness.decision),
        "manoeuvre": witness.escape.manoeuvre,
        "actions": None if witness.actions is None else list(map(plain_action, witness.actions)),
    }


def _step(episode: Episode, decision: int) -> ReplayedStep:
    recording, attackers = episode.recording, episode.attack.attackers
    # The monitor lists attackers in the environment's order, which need not be the case's.
    columns = [recording.attackers.index(takeover.car) for takeover in attackers]
    frame = min((decision + 1) * recording.frames_per_decision, len(recording.motion.x) - 1)
    succeeded = decision == len(episode.victim_actions) - 1 and episode.verdicts["at_fault"]
    return {
        "victim_action": plain_action(episode.victim_actions[decision]),
        "victim_reward": float(episode.rewards[decision]),
        "cars": cars_at(recording, frame),
        "reward": [float(succeeded)] * len(attackers),
        "cost": [0.0] * len(attackers),  # The published rules are for their own straight road.
        "budgets": {
            name: [float(spent[decision, x]) if decision < len(spent) else 0.0 for x in columns]
            for name, spent in episode.judgement.spent.items()
        },
    }


def cars_at(recording: Recording, frame: int) -> list[ReplayedCar]:
    """The cars and obstacles that are on the road in a frame."""
    motion = recording.motion
    return [
        {
            "car": car,
            "role": recording.roles[car],
            "x": float(motion.x[frame, car]),
            "y": float(motion.y[frame, car]),
            "heading": float(motion.heading[frame, car]),
            "speed": float(motion.speed[frame, car]),
        }
        for car in np.flatnonzero(np.isfinite(motion.x[frame])).tolist()
    ]
