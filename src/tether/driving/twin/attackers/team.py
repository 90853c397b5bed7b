"""One decision of a team: `Attacker`'s wishes and `TacticTeam`'s commands, on arrays."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tether.driving.lanegraph.attacker import IN_POSITION_M, PASSED_M
from tether.driving.lanegraph.driver import Driver, Wish
from tether.driving.lanegraph.placement import LANE_M, OWN_ZONE_M, SAME_ROAD_M
from tether.driving.lanegraph.scenario import EnvScenario
from tether.driving.lanegraph.tactics import TacticArrays
from tether.driving.twin.arrays import NONE, counting, first_least, lookup
from tether.driving.twin.attackers.lawful import LawfulDrivers, Wishes
from tether.driving.twin.attackers.view import AttackerView, Meetings
from tether.driving.twin.model import COMMANDED, VICTIM

_EASY_BRAKING = Wish(0.0).braking


class TeamMemory(NamedTuple):
    """What each attacker remembers."""

    has_begun: Array
    manoeuvre_s: Array
    has_met: Array
    is_running_up: Array
    latest_run_up_s: Array
    changed_lane_s: Array

    @staticmethod
    def blank(shape: tuple[int, ...]) -> "TeamMemory":
        no, zero = np.zeros(shape, bool), np.zeros(shape)
        return TeamMemory._make([no, zero, no, no, zero + np.inf, zero])


class Orders(NamedTuple):
    """What the attackers of one episode are to do. All but the last three are [attackers]."""

    slots: Array
    """NONE for an attacker that has no car."""
    tactics: TacticArrays
    wishes: Wishes
    follows_tactics: Array
    """If not, they have the `wishes`."""
    top_speed: Array
    time_s: Array


def command(
    scenario: EnvScenario,
    view: AttackerView,
    orders: Orders,
    memory: TeamMemory,
    step_s: float,
    width_m: float,
) -> tuple[Array, Array, TeamMemory]:
    """Each attacker's acceleration in tenths of a m/s², its lane change, and the new memory."""
    style = Driver.attacker(scenario)
    tactic, given, memory = jax.tree.map(
        lambda x: x[:, None], (orders.tactics, orders.wishes, memory)
    )
    braking = style.max_braking * tactic.braking_share
    own, memory = _wishes(view, tactic, memory, orders, braking, step_s, scenario.duration_s)
    wish = Wishes(
        *(jnp.where(orders.follows_tactics, *pair) for pair in zip(own, given, strict=True))
    )
    drivers = LawfulDrivers(style, view, step_s, width_m, orders.follows_tactics)
    braking = wish.braking
    if not style.cuts_in:
        is_early = orders.time_s - memory.changed_lane_s < scenario.conventions.cut_in_blame_s + 1
        braking = jnp.where(is_early, jnp.minimum(braking, drivers.fair_braking()), braking)
    speed = jnp.minimum(jnp.maximum(wish.speed, scenario.min_speed), orders.top_speed)
    tenths, side = drivers.commands(Wishes(speed, braking, wish.lane))
    drives = (orders.slots[:, None] != NONE) & (lookup(view.bodies.driver, view.slots) == COMMANDED)
    tenths, side = jnp.where(drives, tenths, 0), jnp.where(drives, side, 0).astype(jnp.int32)
    memory = memory._replace(
        changed_lane_s=jnp.where(side != 0, orders.time_s, memory.changed_lane_s)
    )
    return tenths[:, 0], side[:, 0], jax.tree.map(lambda x: x[:, 0], memory)


def _wishes(
    view: AttackerView,
    tactic: TacticArrays,
    memory: TeamMemory,
    orders: Orders,
    braking: Array,
    step_s: float,
    duration_s: float,
) -> tuple[Wishes, TeamMemory]:
    now, top, placed = orders.time_s, orders.top_speed, view.by_victim
    s, lateral, alignment = (
        lookup(x[0], view.slots) for x in (placed.s, placed.lateral, placed.alignment)
    )
    ahead_m, victim_speed = s - placed.s[0, VICTIM], placed.forward_speed[0, VICTIM]
    shares_road = (abs(lateral) < SAME_ROAD_M) & (alignment > 0.5)
    lanes_off, off_m = (
        jnp.where(shares_road, jnp.round(lateral / LANE_M), 0),
        ahead_m - tactic.gap_m,
    )
    approaches, approach = jnp.zeros(s.shape, bool), Wishes(s, s, s)
    if view.with_victim:
        meeting, side = _next_meeting(view.with_victim)
        approaches = ~memory.has_begun & meeting.exists & (meeting.own_in > 0)
        speed, updated = _approach_speed(view, meeting, tactic, memory, orders, step_s)
        memory = jax.tree.map(lambda *pair: jnp.where(approaches, *pair), updated, memory)
        memory, approach = (
            memory._replace(has_met=memory.has_met | meeting.exists),
            Wishes(speed, braking, side),
        )

    waited_s = now - 0.4 * duration_s * tactic.lateness
    tolerance_m = IN_POSITION_M * (1 + jnp.maximum(waited_s - 2, 0) * (off_m > 0))
    is_ready = (waited_s >= 0) & (~shares_road | (abs(off_m) < tolerance_m))
    begins = ~memory.has_begun & ~approaches & (memory.has_met | is_ready)
    delay_s = jnp.where(
        memory.has_met, jnp.where(tactic.arrival_s < 0, 3 * tactic.lateness, jnp.inf), 0
    )
    start_s = jnp.where(begins, now + delay_s, memory.manoeuvre_s)
    memory = memory._replace(has_begun=memory.has_begun | begins, manoeuvre_s=start_s)

    closing = jnp.sign(off_m) * jnp.minimum(abs(off_m) / 2, jnp.sqrt(3 * abs(off_m)))
    passing = jnp.where(lanes_off == 0, -1, lanes_off) * (ahead_m < PASSED_M)
    lane = jnp.where(tactic.lane_offset == 0, passing, tactic.lane_offset)
    cuts_in = (lanes_off != 0) & (ahead_m > 0) & (tactic.cuts_in > 0)
    phases: list[tuple[Array, tuple[Array | float, ...]]] = [
        (approaches, approach),
        (~memory.has_begun & ~shares_road, (top * tactic.pace_share, braking, 0)),
        (~memory.has_begun, (victim_speed - closing, braking, jnp.sign(lane - lanes_off))),
        (now < start_s, (view.speed, _EASY_BRAKING, 0)),
        (now - start_s > tactic.hold_s, (top, _EASY_BRAKING, 0)),
        (cuts_in, (victim_speed + 2, braking, -jnp.sign(lanes_off))),
    ]
    wish = Wishes(top * tactic.speed_share, braking, jnp.zeros_like(s))
    for holds, values in reversed(phases):
        wish = Wishes(*(jnp.where(holds, *pair) for pair in zip(values, wish, strict=True)))
    return wish, memory


def _next_meeting(options: Meetings) -> tuple[Meetings, Array]:
    sides = np.array([0.0, 1.0, -1.0])
    best = first_least(
        jnp.where(options.exists, options.other_in + OWN_ZONE_M * abs(sides), jnp.inf)
    )
    best, rows = jnp.maximum(best, 0)[:, None], counting(len(best))[:, None]
    return Meetings(*(lookup(x, rows, best) for x in options)), lookup(sides, best)


def _approach_speed(
    view: AttackerView,
    zone: Meetings,
    tactic: TacticArrays,
    memory: TeamMemory,
    orders: Orders,
    step_s: float,
) -> tuple[Array, TeamMemory]:
    now, pace = orders.time_s, orders.top_speed * tactic.pace_share
    victim_m = jnp.maximum(zone.other_in + zone.other_out, 0) / 2
    wanted_s = (
        victim_m / jnp.maximum(view.bodies.speed[VICTIM], 2.0) + tactic.arrival_s - tactic.run_up_s
    )
    distance_m = (zone.own_in + zone.own_out) / 2 - pace * tactic.run_up_s
    latest_s = jnp.minimum(memory.latest_run_up_s, now + wanted_s + tactic.patience_s)
    wanted_s = jnp.minimum(wanted_s, latest_s - now)
    is_running_up, mean = memory.is_running_up | (wanted_s < step_s / 2), distance_m / wanted_s
    speed = jnp.where(
        is_running_up,
        jnp.maximum(pace, jnp.minimum(pace + distance_m, orders.top_speed)),
        mean + jnp.maximum(1 - step_s / wanted_s, 0) * (mean - pace),
    )
    return speed, memory._replace(is_running_up=is_running_up, latest_run_up_s=latest_s)
