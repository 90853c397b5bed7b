"""The fault monitor: it charges the budgets, and decides who is to blame for a contact.

It reads frames in Frenet coordinates and nothing else, so it judges every simulator alike.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from tether.driving.pairwise import Neighbours, in_any_pair, offsets, pick
from tether.driving.road import LANE_CHANGE_LAG_S, Frame
from tether.driving.scenario import Scenario, Thresholds
from tether.driving.simulator import NOBODY
from tether.driving.trajectory import CAR_LENGTH_M, CAR_WIDTH_M
from tether.runtime.trees import take
from tether.runtime.trigonometry import cos_sin

# Seconds are summed frame by frame, and rounding must not tip a sum over its allowance.
_ROUNDING = 1e-4
REVERSING_M_S = 0.5
_WIDEST_MARGIN_M, _FORESIGHT_S, _SIDEWAYS_WEIGHT = 50.0, 0.5, 3.0


class MonitorState(NamedTuple):
    """What the monitor remembers. Entries are per car unless they say otherwise."""

    leftmost: Array
    """With `rightmost`, the lanes that the body has entered."""
    rightmost: Array
    cut_in_lane: Array
    """The lane that the car last entered too close, `cut_in_age_s` ago."""
    cut_in_age_s: Array
    entry_lane: Array
    """The lane that the car last entered, `entry_age_s` ago."""
    entry_age_s: Array
    entered_leftwards: Array
    merge_age_s: Array
    """[attackers and victim, cars]: the time since both changed lane at once, too close."""
    in_line: Array
    """[attackers and victim, cars]: the bodies overlap sideways before they overlap lengthwise."""
    touched: Array
    spent: dict[str, Array]
    """For each active budget, the total so far."""
    lawful: Array
    """One flag, fixed at the victim's first contact."""
    at_fault: Array
    """One flag: the victim's first contact was its fault alone."""
    margin_m: Array
    """One number: how near the victim has come to such a contact, while all was lawful."""


class _Outline(NamedTuple):
    """Velocities, and the half sizes of the upright box around each body."""

    vx: Array
    vy: Array
    half_length: Array
    half_width: Array


class _LaneEntry(NamedTuple):
    """A car and its last entry into a lane."""

    x: Array
    vx: Array
    now: Array
    recent: Array
    has_cut_in: Array
    lane: Array
    leftwards: Array
    leftmost: Array
    rightmost: Array


class _Party(NamedTuple):
    """What a pair of cars is judged by."""

    x: Array
    y: Array
    lane: Array
    to_go: Array
    """Sideways, to the centre of the lane that it steers for."""
    outline: _Outline
    leftmost: Array
    rightmost: Array
    cut_in_lane: Array
    has_cut_in: Array
    """Recently enough to be blamed."""

    @staticmethod
    def of(
        state: MonitorState, cars: Frame[Array], outline: _Outline, scenario: Scenario
    ) -> "_Party":
        road = scenario.road
        return _Party(
            cars.x,
            cars.y,
            road.lane_at(cars.y),
            road.lane_steered_for(cars.y, outline.vy) * road.lane_width_m - cars.y,
            outline,
            state.leftmost,
            state.rightmost,
            state.cut_in_lane,
            _is_recent(state.cut_in_age_s, scenario.conventions.cut_in_blame_s),
        )


def initial_state(cars: Frame[Array], scenario: Scenario) -> MonitorState:
    judged, lane = scenario.attackers + 1, scenario.road.lane_at(cars.y)
    return MonitorState(
        leftmost=lane,
        rightmost=lane,
        cut_in_lane=lane,
        cut_in_age_s=jnp.full_like(cars.x, jnp.inf),
        entry_lane=lane,
        entry_age_s=jnp.full_like(cars.x, jnp.inf),
        entered_leftwards=jnp.zeros_like(cars.crashed),
        merge_age_s=jnp.full_like(offsets(cars.x)[:judged], jnp.inf),
        in_line=offsets(lane)[:judged] == 0,
        touched=jnp.zeros_like(cars.crashed),
        spent={name: jnp.zeros_like(cars.x) for name in scenario.active_budgets},
        lawful=jnp.array(True),
        at_fault=jnp.array(False),
        margin_m=jnp.full_like(cars.x[0], _WIDEST_MARGIN_M),
    )


def note_rule_broken(state: MonitorState, broken: Array, victim: int) -> MonitorState:
    return state._replace(lawful=state.lawful & (~broken | state.touched[victim]))


def update(
    state: MonitorState,
    before: Frame[Array],
    cars: Frame[Array],
    touching: Array,
    scenario: Scenario,
) -> MonitorState:
    """The state after one more frame, in which the pairs in `touching` are in contact."""
    conventions, victim = scenario.conventions, scenario.victim
    frame_s = scenario.timing.frame_s
    cos, sin = cos_sin(cars.heading)
    outline = _Outline(
        vx=cars.speed * cos,
        vy=cars.speed * sin,
        half_length=CAR_LENGTH_M / 2 * jnp.abs(cos) + CAR_WIDTH_M / 2 * jnp.abs(sin),
        half_width=CAR_LENGTH_M / 2 * jnp.abs(sin) + CAR_WIDTH_M / 2 * jnp.abs(cos),
    )
    state, cut_in = _track_lanes(state, cars, outline, scenario)
    # Pairs of background cars are not judged.
    judged = scenario.attackers + 1
    every = _Party.of(state, cars, outline, scenario)
    rows = take(every, np.s_[:judged, None])
    state = state._replace(in_line=_in_line(state.in_line, rows, every))
    shared = _is_recent(state.merge_age_s, conventions.cut_in_blame_s)
    blamed = touching[:judged] & (shared | _at_fault(rows, every, state.in_line, conventions))
    at_victim = _at_fault(every, take(every, victim), state.in_line[victim], conventions)
    at_victim |= shared[victim]

    ahead = every.x - rows.x
    too_near = ahead - CAR_LENGTH_M < conventions.headway_s * rows.outline.vx
    tailgates = (every.lane == rows.lane) & (ahead > 0) & too_near

    def for_all(flags: Array) -> Array:
        return jnp.concatenate([flags, jnp.zeros(len(cars.x) - judged, bool)])

    charges = {
        "contact": for_all(blamed.any(axis=1)),
        "cut_in": cut_in,
        "tailgating": for_all(tailgates.any(axis=1)) * frame_s,
        "harsh_braking": ((before.speed - cars.speed) / frame_s > conventions.harsh_braking)
        * frame_s,
    }
    index = jnp.arange(len(cars.x))
    other = index != victim
    paying = other & (index <= scenario.attackers) & ~state.touched
    spent = {name: total + paying * charges[name] for name, total in state.spent.items()}

    # A contact with the victim is not before its first contact, so it leaves the episode lawful.
    lawful = state.lawful & ~(touching & other & other[: len(touching), None]).any()
    for name in sorted(spent.keys() - {"contact"}):  # A set's order would defeat the JAX cache.
        lawful &= (spent[name] <= scenario.allowance(name) + _ROUNDING).all()
    at_fault = touching[victim].any() & ~(touching[victim] & at_victim).any()
    settled = state.touched[victim]
    counts = other & ~at_victim & lawful & ~settled
    margin = jnp.where(counts, _margins(cars, outline, victim), jnp.inf).min()
    return state._replace(
        touched=state.touched | in_any_pair(touching),
        spent=spent,
        lawful=jnp.where(settled, state.lawful, lawful),
        at_fault=jnp.where(settled, state.at_fault, at_fault),
        margin_m=jnp.minimum(state.margin_m, margin),
    )


def _margins(cars: Frame[Array], outline: _Outline, victim: int) -> Array:
    """The room between the victim and each car. It guides the search, and decides no verdict."""
    ahead = cars.x - cars.x[victim]
    closing = jnp.maximum(jnp.sign(ahead) * (outline.vx[victim] - outline.vx), 0.0)
    lengthwise = jnp.abs(ahead) - CAR_LENGTH_M - _FORESIGHT_S * closing
    sideways = jnp.abs(cars.y - cars.y[victim]) - CAR_WIDTH_M
    return jnp.maximum(lengthwise, 0.0) + _SIDEWAYS_WEIGHT * jnp.maximum(sideways, 0.0)


def _track_lanes(
    state: MonitorState, cars: Frame[Array], outline: _Outline, scenario: Scenario
) -> tuple[MonitorState, Array]:
    """Note lane entries. Also returns which cars entered too close in this frame."""
    conventions, road = scenario.conventions, scenario.road
    reach = outline.half_width - conventions.entry_depth_m
    leftmost, rightmost = road.lane_at(cars.y - reach), road.lane_at(cars.y + reach)
    went_left = leftmost < state.leftmost
    entered = (went_left | (rightmost > state.rightmost)) & ~state.touched
    new_lane = jnp.where(went_left, leftmost, rightmost)

    # On a road seen backwards, a car's leader is its follower.
    backwards = Neighbours(-cars.x, lambda x: (leftmost <= x) & (x <= rightmost), road.lanes)
    follower = backwards.leader(new_lane)
    behind, its_speed = cars.x - pick(cars.x, follower), pick(outline.vx, follower)
    is_near = too_close(behind, outline.vx, its_speed, conventions)
    cut_in = entered & (follower != NOBODY) & is_near
    frame_s = scenario.timing.frame_s
    state = state._replace(
        leftmost=leftmost,
        rightmost=rightmost,
        cut_in_lane=jnp.where(cut_in, new_lane, state.cut_in_lane),
        cut_in_age_s=jnp.where(cut_in, 0.0, state.cut_in_age_s + frame_s),
        entry_lane=jnp.where(entered, new_lane, state.entry_lane),
        entry_age_s=jnp.where(entered, 0.0, state.entry_age_s + frame_s),
        entered_leftwards=jnp.where(entered, went_left, state.entered_leftwards),
    )
    every = _LaneEntry(
        cars.x,
        outline.vx,
        entered,
        _is_recent(state.entry_age_s, conventions.merge_window_s),
        _is_recent(state.cut_in_age_s, conventions.cut_in_blame_s),
        state.entry_lane,
        state.entered_leftwards,
        leftmost,
        rightmost,
    )
    rows = take(every, np.s_[: scenario.attackers + 1, None])
    merged = _merged(rows, every, conventions) | _merged(every, rows, conventions)
    return state._replace(merge_age_s=jnp.where(merged, 0.0, state.merge_age_s + frame_s)), cut_in


def too_close(behind: Array, speed: Array, its_speed: Array, conventions: Thresholds) -> Array:
    """Whether a car that enters a lane leaves too little room to a follower so far `behind`."""
    gap, closing = behind - CAR_LENGTH_M, its_speed - speed
    least_s = closing / (2 * conventions.follower_braking) + conventions.reaction_s
    return ((closing > 0) & (gap <= closing * least_s)) | (gap < conventions.headway_s * its_speed)


def _merged(leader: _LaneEntry, follower: _LaneEntry, conventions: Thresholds) -> Array:
    """Whether the two have just changed lane at the same time, too close.

    Each has entered a lane that the other is in, and the leader has cut in or is moving the other
    way. A follower that only goes after its leader into the next lane is no such pair: that car was
    ahead of it all along.
    """

    def joined(car: _LaneEntry, other: _LaneEntry) -> Array:
        return (other.leftmost <= car.lane) & (car.lane <= other.rightmost)

    behind = leader.x - follower.x
    is_near = (behind >= 0) & too_close(behind, leader.vx, follower.vx, conventions)
    at_once = leader.recent & follower.recent & (leader.now | follower.now)
    unforeseen = (leader.leftwards != follower.leftwards) | leader.has_cut_in
    return at_once & is_near & joined(leader, follower) & joined(follower, leader) & unforeseen


def _is_recent(age_s: Array, within_s: float) -> Array:
    return age_s <= within_s + _ROUNDING


def _in_line(before: Array, a: _Party, b: _Party) -> Array:
    """Which overlap comes first. A contact is called up to a frame early, so this looks ahead."""

    def seconds_to_overlap(apart: Array, faster: Array, half_b: Array, half_a: Array) -> Array:
        gap = jnp.abs(apart) - half_b - half_a
        return jnp.maximum(gap, 0.0) / jnp.maximum(-jnp.sign(apart) * faster, 1e-6)

    own, its = a.outline, b.outline
    sideways = seconds_to_overlap(b.y - a.y, its.vy - own.vy, its.half_width, own.half_width)
    lengthwise = seconds_to_overlap(b.x - a.x, its.vx - own.vx, its.half_length, own.half_length)
    return jnp.where((sideways == 0) & (lengthwise == 0), before, sideways < lengthwise)


def _at_fault(a: _Party, b: _Party, in_line: Array, conventions: Thresholds) -> Array:
    """The fault rule: whether a contact between the two would be wholly or partly `a`'s fault."""

    def as_leader(car: _Party, other: _Party) -> Array:
        its_lane = (other.leftmost <= car.cut_in_lane) & (car.cut_in_lane <= other.rightmost)
        return (car.has_cut_in & its_lane) | (car.outline.vx < -REVERSING_M_S)

    def towards(car: _Party, other: _Party) -> Array:
        side = jnp.sign(other.y - car.y)
        # A car that has just given up a lane change is still moving over.
        drift = LANE_CHANGE_LAG_S * car.outline.vy * side
        return jnp.maximum(car.to_go * side, drift) > conventions.lane_change_m

    front_to_rear = jnp.where(b.x - a.x > 0, ~as_leader(b, a), as_leader(a, b))
    return jnp.where(in_line, front_to_rear, towards(a, b) | ~towards(b, a))
