"""The lawful `Driver`, for all the attackers of an episode at once. Its comments say why."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from tether.driving.lanegraph.driver import (
    ACCELERATION,
    ALIGNED,
    CENTRED_M,
    COMFORTABLE_BRAKING,
    LANE_ENTRY_S,
    LEAST_LANE_CHANGE_M_S,
    NEXT_LANE_M,
    OTHERS_ACCELERATION,
    SIDE_GAP_M,
    STANDSTILL_GAP_M,
    STOP_LINE_GAP_M,
    Driver,
)
from tether.driving.twin.arrays import counting, least
from tether.driving.twin.attackers.view import AttackerView, Meetings, OnPath
from tether.driving.twin.model import VICTIM


class Wishes(NamedTuple):
    """The fields of `Wish`, as [attackers, 1]."""

    speed: Array
    braking: Array
    lane: Array


@dataclass(frozen=True)
class LawfulDrivers:
    """`style` is that of an attacker."""

    style: Driver
    view: AttackerView
    step_s: float
    width_m: float
    expects_swerves: Array | bool = False

    def commands(self, wish: Wishes) -> tuple[Array, Array]:
        """Accelerations in tenths of a m/s², and lane changes."""
        view, speed, most = self.view, self.view.speed, self.style.max_braking
        wanted = jnp.clip((wish.speed - speed) / self.step_s, -wish.braking, ACCELERATION)
        acceleration = jnp.minimum(wanted, self._following(view.own, view.meetings))
        side, zones = jnp.zeros_like(wish.lane), view.meetings
        if view.sides:
            path: OnPath = jax.tree.map(lambda *pair: jnp.where(wish.lane < 0, *pair), *view.sides)
            may = jnp.where(wish.lane < 0, view.may_change[0], view.may_change[1])
            may &= speed >= LEAST_LANE_CHANGE_M_S
            may &= abs(view.own.of(view.slots).lateral) <= CENTRED_M
            if zones:
                is_near = zones.exists & (zones.own_in < 1.5 * speed) & (zones.other_in < 30)
                may &= ~is_near.any(0).any(-1, keepdims=True)
            beside = self._following(path, None)
            changing = jnp.minimum(acceleration, beside)
            may &= (beside >= -COMFORTABLE_BRAKING) & self._has_gap(
                path, jnp.maximum(changing, -most)
            )
            side = jnp.where(may, wish.lane, 0)
            acceleration = jnp.where(side != 0, changing, acceleration)
        if zones:
            acceleration = jnp.minimum(acceleration, self._yielding(zones, wish, acceleration))
        acceleration = jnp.where(
            (speed <= 0) & (acceleration < 0), 0, jnp.maximum(acceleration, -most)
        )
        return jnp.floor(10 * acceleration + 1e-9), side

    def fair_braking(self) -> Array:
        rules, others = self.style.conventions, self.view.own
        own, speed = (
            others.of(self.view.slots),
            jnp.maximum(others.forward_speed, 0) + OTHERS_ACCELERATION,
        )
        stop_m = speed * (rules.reaction_s + self.style.reserve_s) + speed**2 / (
            2 * rules.follower_braking
        )
        gap = own.s - others.s - own.half_along - others.half_along - STANDSTILL_GAP_M
        follows = (others.s < own.s) & (abs(others.lateral) < others.half_across + own.half_across)
        counts = self.view.bodies.present & follows & (stop_m > gap)
        return least(own.forward_speed**2 / (2 * (stop_m - gap)), counts, self.style.max_braking)[
            :, None
        ]

    @property
    def _is_victim(self) -> Array:
        return counting(len(self.view.bodies.x)) == VICTIM

    def _following(self, others: OnPath, meetings: Meetings | None) -> Array:
        view, style, speed = self.view, self.style, self.view.speed
        own, lead = others.of(view.slots), others.forward_speed
        meeting = meetings.one(last=True) if meetings else None
        reach = others.half_across + self.width_m / 2 + SIDE_GAP_M
        is_soon = others.s - own.s < 8 + 1.5 * jnp.maximum(own.forward_speed - lead, 0)
        strip = jnp.where(is_soon, own.lateral, 0)
        drifted = others.lateral + jnp.where(
            others.alignment > ALIGNED, 0.6 * others.lateral_speed, 0
        )
        counts = jnp.maximum(others.lateral, drifted) > jnp.minimum(strip, 0) - reach
        counts &= jnp.minimum(others.lateral, drifted) < jnp.maximum(strip, 0) + reach
        counts |= others.steers_for_it & ~meeting.exists if meeting else others.steers_for_it
        counts &= view.bodies.present & (others.s > own.s)
        gap = others.s - own.s - others.half_along - own.half_along - STANDSTILL_GAP_M
        if meeting:
            arrival_s = _time_to(jnp.maximum(gap, 0), speed, ACCELERATION, speed + 5)
            passes = (meeting.own_in > 0) | (meeting.other_out < view.bodies.speed * arrival_s)
            is_ignored = (~meeting.joins & passes) | (self._is_victim & (meeting.priority > 0))
            counts &= ~(meeting.exists & is_ignored)
        gap += jnp.minimum(lead, 0) * (self.step_s + speed / style.max_braking)
        lead = jnp.maximum(lead, 0)
        easy = self._safe(
            gap + lead**2 / (2 * COMFORTABLE_BRAKING), COMFORTABLE_BRAKING, style.headway_s
        )
        stop_m = lead**2 / (2 * max(style.conventions.harsh_braking, style.max_braking))
        hard = self._safe(gap + stop_m, 0.85 * style.max_braking)
        needed = jnp.minimum(jnp.maximum(easy, -COMFORTABLE_BRAKING), hard)
        intrudes = (others.lateral * others.lateral_speed < -0.1) & (abs(others.lateral) > 0.5)
        insists = (others.alignment < -ALIGNED) | (intrudes & (needed < -COMFORTABLE_BRAKING))
        needed = jnp.where(self._is_victim & insists, jnp.maximum(needed, 0), needed)
        return least(needed, counts, ACCELERATION)[:, None]

    def _has_gap(self, others: OnPath, acceleration: Array) -> Array:
        view, rules, reserve_s = self.view, self.style.conventions, self.style.reserve_s
        braking = jnp.where(view.on_ramp, rules.yield_braking, rules.follower_braking)
        reaction_s = jnp.where(view.on_ramp, rules.yield_reaction_s, rules.reaction_s)
        own, blocks = others.of(view.slots), jnp.zeros(others.s.shape, bool)
        for t in LANE_ENTRY_S:
            speed = jnp.maximum(own.forward_speed + acceleration * t, 0)
            theirs = others.forward_speed + OTHERS_ACCELERATION * t
            moved = (own.forward_speed + speed - others.forward_speed - theirs) * t / 2
            gap = abs(own.s + moved - others.s) - own.half_along - others.half_along
            blocks |= (gap < STANDSTILL_GAP_M) | ((own.s + moved > others.s) != (own.s > others.s))
            if not self.style.cuts_in:
                closing = jnp.maximum(theirs - speed, 0)
                to_match_m = closing * (closing / (2 * braking) + reaction_s + reserve_s)
                needed = jnp.maximum((rules.headway_s + reserve_s) * theirs, to_match_m)
                blocks |= (others.s < own.s) & (gap < needed)
        counts = others.steers_for_it | (abs(others.lateral) < others.half_across + 1.7)
        is_next = (abs(others.lateral) < NEXT_LANE_M) & (others.alignment > ALIGNED)
        counts |= self._is_victim & is_next & self.expects_swerves
        counts &= view.bodies.present & (counting(len(view.bodies.x)) != view.slots)
        return ~(blocks & counts).any(-1, keepdims=True)

    def _yielding(self, zone: Meetings, wish: Wishes, acceleration: Array) -> Array:
        speed, braking = self.view.speed, self.style.conventions.yield_braking
        waits = zone.exists & (zone.own_in > 0) & ~self._may_enter(zone, wish, acceleration)
        gently = self._safe(zone.own_in - STOP_LINE_GAP_M, 0.8 * braking)
        insisting = jnp.where(speed**2 > 2 * braking * zone.own_in, 0, gently)
        insisting = jnp.where(zone.other_in < 0, insisting, ACCELERATION)

        can_stop = zone.exists & (zone.own_in > speed**2 / (2 * self.style.max_braking))
        own_in, line = zone.own_in[..., None], jnp.full_like(zone.own_in, jnp.inf)
        for can, begins, ends in zip(can_stop, zone.own_in, zone.own_out, strict=True):
            is_before = (begins[:, None] <= own_in) & (ends[:, None] > own_in - STOP_LINE_GAP_M)
            line = jnp.minimum(line, least(begins[:, None], can[:, None] & is_before))
        room = jnp.minimum(line, zone.own_in) - STOP_LINE_GAP_M
        stopping = -(speed**2) / (2 * jnp.maximum(room + 0.5, 0.01))
        allowed = jnp.maximum(self._safe(room, COMFORTABLE_BRAKING), stopping)
        clears = (line == jnp.inf) & (zone.priority <= 0) & (zone.other_in > 0)
        allowed = jnp.where(clears, ACCELERATION, allowed)
        allowed = jnp.where(self._is_victim & (zone.priority > 0), insisting, allowed)
        return least(allowed, waits, ACCELERATION).min(0)[:, None]

    def _may_enter(self, zone: Meetings, wish: Wishes, acceleration: Array) -> Array:
        speed, theirs = self.view.speed, jnp.maximum(self.view.bodies.speed, 0)
        top = jnp.maximum(wish.speed, speed)
        is_gone = zone.other_out < 0.9 * theirs * _time_to(zone.own_in, speed, ACCELERATION, top)
        slowest = jnp.where(
            wish.speed < speed, wish.speed, jnp.maximum(speed + 2 * acceleration, 0)
        )
        final = jnp.where(acceleration > 0, top, slowest)
        distance_m = jnp.where(zone.priority > 0, zone.own_out, zone.own_in)
        own_s = _time_to(distance_m, speed, acceleration, final)
        can_stop = theirs**2 < 2 * (COMFORTABLE_BRAKING + 1) * zone.other_in
        then = theirs + OTHERS_ACCELERATION * jnp.minimum(own_s, 1.0)
        rules = self.style.conventions
        least_s = then / (2 * rules.yield_braking) + rules.yield_reaction_s + self.style.reserve_s
        goes_first = jnp.where(
            zone.priority > 0,
            can_stop | (own_s * theirs < zone.other_in),
            zone.other_in > then * (own_s + least_s),
        )
        return is_gone | ((zone.other_in >= 0) & goes_first)

    def _safe(self, room_m: Array, braking: float, headway_s: float = 0.0) -> Array:
        """The highest acceleration for one step, after which a car can still stop in `room_m`."""
        speed, delay_s = self.view.speed, self.step_s / 2 + headway_s
        left_m = room_m - speed * self.step_s / 2
        then = braking * (jnp.sqrt(delay_s**2 + 2 * jnp.maximum(left_m, 0) / braking) - delay_s)
        at_once = jnp.where(room_m > 0.01, -(speed**2) / (2 * room_m), -jnp.inf)
        return jnp.where(left_m > 0, (then - speed) / self.step_s, at_once)


def _time_to(distance_m: Array, speed: Array, acceleration: Array | float, final: Array) -> Array:
    change_s = jnp.where(acceleration == 0, 0, jnp.maximum((final - speed) / acceleration, 0))
    change_m, then = (
        (speed + acceleration * change_s / 2) * change_s,
        speed + acceleration * change_s,
    )
    during = (
        jnp.sqrt(jnp.maximum(speed**2 + 2 * acceleration * distance_m, 0)) - speed
    ) / acceleration
    after = jnp.where(then > 1e-3, change_s + (distance_m - change_m) / then, jnp.inf)
    return jnp.where(distance_m < change_m, during, after)
