"""The victim's surroundings in one episode on a lane graph, from what the rules have measured."""

import numpy as np

from tether.driving.lanegraph.monitor.offences import Offences
from tether.driving.lanegraph.monitor.traffic import Traffic
from tether.driving.surroundings import SIGHT_M, OtherBodies, OwnMotion, surroundings

_BEFORE_ZONE_M = 30.0


def surroundings_in(traffic: Traffic, offences: Offences) -> np.ndarray:
    """At each decision before the victim's first contact."""
    victim, step = traffic.recording.victim, traffic.recording.frames_per_decision
    track, frames = traffic.track(victim), np.append(np.arange(0, traffic.last, step), traffic.last)
    # Its offset is from its own lane's centre, so it jumps when it comes into another lane.
    jumps = np.diff(track.lateral, prepend=track.lateral[0]) / track.lane_width_m
    lanes = np.nancumsum(-np.round(jumps))
    speed, around = traffic.speed[frames, victim], _neighbours(traffic, frames)
    own = OwnMotion(
        np.diff(frames) * traffic.frame_s,
        speed[:-1],
        speed[1:],
        np.sign(np.diff(lanes[frames])),
        *_near_zones(traffic, offences)[:, frames[:-1]],
    )
    now, later = (OtherBodies(*(x[rows] for x in around)) for rows in (np.s_[:-1], np.s_[1:]))
    return surroundings(own, now, later, traffic.is_car)


def _neighbours(traffic: Traffic, frames: np.ndarray) -> OtherBodies:
    victim = traffic.recording.victim
    track, position = traffic.track(victim), traffic.position[frames]
    distance_m = np.abs(position - position[:, victim, None])
    distance_m[:, victim] = np.nan
    near, (s, lateral, way) = distance_m < 1.1 * SIGHT_M, np.full((3, *position.shape), np.nan)
    for stint in track.stints:
        at = near & ((stint.first <= frames) & (frames < stint.end))[:, None]
        on = stint.path.curve.project(position[at])
        s[at], lateral[at], way[at] = on.s, on.lateral, np.angle(on.direction)
    ahead_m = s - track.s[frames, None]
    return OtherBodies(
        ahead_m,
        np.abs(ahead_m) - (traffic.length_m[victim] + traffic.length_m) / 2,
        np.round(lateral / track.lane_width_m[frames, None]),
        np.cos(traffic.heading[frames] - way),
        distance_m,
        traffic.speed[frames],
    )


def _near_zones(traffic: Traffic, offences: Offences) -> np.ndarray:
    """[2, frames]: whether it nears a zone with a car that it must yield to, and with another."""
    victim, near = traffic.recording.victim, np.zeros((2, traffic.last + 1), bool)
    for other, frames, conflict in offences.meetings(victim):
        own, its = traffic.track(victim).s[frames], traffic.track(other).s[frames]
        both = (conflict.own[0] - _BEFORE_ZONE_M < own) & (own < conflict.own[1])
        both &= (conflict.other[0] - _BEFORE_ZONE_M < its) & (its < conflict.other[1])
        near[int(conflict.priority >= 0), frames] |= both
    return near
