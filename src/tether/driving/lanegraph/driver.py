"""A lawful driver for any lane graph: it follows, yields, and changes lane only into a gap.

It turns what a car wishes to do into a command that breaks no rule. Following is Gipps's model:
the speed at the next decision must leave room to stop. Attackers and `careful` both use it.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from tether.driving.lanegraph.attack import CarCommand
from tether.driving.lanegraph.graph import Path
from tether.driving.lanegraph.scenario import EnvScenario, JunctionThresholds
from tether.driving.lanegraph.scene import Meeting, Placed, Scene

ACCELERATION = 4.0
COMFORTABLE_BRAKING, _BRAKING_RESERVE = 4.0, 0.5
STANDSTILL_GAP_M, STOP_LINE_GAP_M, SIDE_GAP_M = 2.0, 1.0, 0.6
NEXT_LANE_M, _WELL_PAST_M = 6.0, 5.0
CENTRED_M, LEAST_LANE_CHANGE_M_S, LANE_ENTRY_S = 0.7, 3.0, (0.0, 0.5, 1.0)
OTHERS_ACCELERATION, ALIGNED = 1.5, 0.7


class Wish(NamedTuple):
    """What a car would do if it were alone."""

    speed: float
    braking: float = 3.0
    """The most that it uses to get down to that speed."""
    lane: int = 0


@dataclass(frozen=True)
class Driver:
    """A style of lawful driving."""

    conventions: JunctionThresholds
    headway_s: float
    """What it likes to keep to the car ahead, beyond the time to the next decision."""
    reserve_s: float
    """What it adds to each gap that the rules ask for."""
    max_braking: float
    insists: bool = False
    """It does not brake for a victim that takes its right of way or cuts in."""
    cuts_in: bool = False
    """It needs no gap to the car behind, because its budget allows a cut-in."""
    takes_clear_gaps: bool = False
    """Without priority, it also goes first if it will have left the zone before the other comes."""
    expects_swerves: bool = False
    """It also needs its gap from a victim in the next lane, which may enter at the same time."""

    @staticmethod
    def attacker(scenario: EnvScenario) -> "Driver":
        rules = scenario.conventions
        braking = rules.harsh_braking - _BRAKING_RESERVE * min(rules.harsh_braking / 9, 1)
        if scenario.allowance("harsh_braking") > 0:
            braking *= 1.5
        return Driver(rules, rules.headway_s, 0.1, braking, True, scenario.allowance("cut_in") >= 1)

    def command(self, scene: Scene, car: int, wish: Wish) -> CarCommand:
        speed, path = scene.bodies[car].speed, scene.path_of(car)
        wanted = min(max((wish.speed - speed) / scene.decision_s, -wish.braking), ACCELERATION)
        meetings = list(scene.meetings(car))
        acceleration = min(wanted, self.following(scene, car, path, meetings))
        side = wish.lane if wish.lane and not _is_near_a_zone(meetings, speed) else 0
        if beside := side and self.path_beside(scene, car, side):
            changing = min(acceleration, self.following(scene, car, beside))
            if self._has_gap(scene, car, beside, max(changing, -self.max_braking)):
                acceleration = changing
            else:
                beside = None
        acceleration = min(acceleration, self._yielding(scene, car, meetings, wish, acceleration))
        acceleration = 0.0 if speed <= 0 > acceleration else max(acceleration, -self.max_braking)
        return CarCommand(math.floor(10 * acceleration + 1e-9) / 10, side if beside else 0)

    def fair_braking(self, scene: Scene, car: int) -> float:
        """The most that a car may brake so that those behind in its lane can stop in time.

        It matters just after the start or a lane change, before they can have fallen back.
        """
        rules, placed = self.conventions, scene.on(scene.path_of(car))
        own, braking = placed[car], self.max_braking
        for other in placed.values():
            if other.s < own.s and abs(other.lateral) < other.half_across + own.half_across:
                speed = max(other.forward_speed, 0) + OTHERS_ACCELERATION
                reaction_s = rules.reaction_s + self.reserve_s
                stop_m = speed * reaction_s + speed**2 / (2 * rules.follower_braking)
                gap = own.s - other.s - own.half_along - other.half_along - STANDSTILL_GAP_M
                if stop_m > gap:
                    braking = min(braking, own.forward_speed**2 / (2 * (stop_m - gap)))
        return braking

    def path_beside(self, scene: Scene, car: int, side: int) -> Path | None:
        """The path in the next lane, if the car may begin a change to it. It starts a lane back."""
        graph, body, own = scene.graph, scene.bodies[car], scene.path_of(car)
        assert body.lane is not None
        onward = graph.parallel(own, body.lane, side)
        if onward is None or onward.lanes[0] in graph.overtaking:
            return None
        off_centre = abs(scene.on(own)[car].lateral) > CENTRED_M
        if off_centre or body.speed < LEAST_LANE_CHANGE_M_S or scene.on(onward)[car].s < 0:
            return None
        return graph.from_a_lane_back(onward)

    def following(
        self, scene: Scene, car: int, path: Path, meetings: list[Meeting] | None = None
    ) -> float:
        """The highest acceleration that the bodies ahead on a path allow."""
        placed, speed, step_s = scene.on(path), scene.bodies[car].speed, scene.decision_s
        own, allowed = placed[car], ACCELERATION
        crossing = {x.other: x for x in meetings or ()}
        for other in placed.values():
            if other.s <= own.s or not _is_in_the_way(scene, path, own, other, crossing):
                continue
            gap = other.s - own.s - other.half_along - own.half_along - STANDSTILL_GAP_M
            lead, meeting = other.forward_speed, crossing.get(other.body)
            if meeting and not meeting.conflict.joins:
                arrival_s = time_to(max(gap, 0), speed, ACCELERATION, speed + 5)
                if (
                    meeting.own_in > 0
                    or meeting.other_out < scene.bodies[other.body].speed * arrival_s
                ):
                    continue  # It waits for that car at the zone, or that car will be gone.
            if lead < 0:
                gap += lead * (step_s + speed / self.max_braking)
            lead = max(lead, 0)
            easy = _safe_acceleration(
                speed, gap + lead**2 / (2 * COMFORTABLE_BRAKING), COMFORTABLE_BRAKING,
                self.headway_s, step_s,
            )  # fmt: skip
            # The leader may brake as hard as the rules allow.
            stop_m = lead**2 / (2 * max(self.conventions.harsh_braking, self.max_braking))
            hard = _safe_acceleration(speed, gap + stop_m, 0.85 * self.max_braking, 0.0, step_s)
            needed = min(max(easy, -COMFORTABLE_BRAKING), hard)
            if self.insists and other.body == scene.victim:
                intrudes = other.lateral * other.lateral_speed < -0.1 and abs(other.lateral) > 0.5
                if meeting and meeting.conflict.priority > 0:
                    continue
                if other.alignment < -ALIGNED or (intrudes and needed < -COMFORTABLE_BRAKING):
                    needed = max(needed, 0)
            allowed = min(allowed, needed)
        return allowed

    def _has_gap(self, scene: Scene, car: int, path: Path, acceleration: float) -> bool:
        """Whether the car can enter the lane of `path` without cutting in."""
        placed, body, rules = scene.on(path), scene.bodies[car], self.conventions
        assert body.lane is not None
        braking, reaction_s = rules.follower_braking, rules.reaction_s
        if scene.graph.lanes[body.lane].forbidden:
            braking, reaction_s = rules.yield_braking, rules.yield_reaction_s
        own = placed[car]
        if self.following(scene, car, path) < -COMFORTABLE_BRAKING:
            return False
        for other in placed.values():
            joining = scene.bodies[other.body].lane in path.lanes
            if self.expects_swerves and other.body == scene.victim:
                joining |= abs(other.lateral) < NEXT_LANE_M and other.alignment > ALIGNED
            if other is own or not (joining or abs(other.lateral) < other.half_across + 1.7):
                continue
            for t in LANE_ENTRY_S:
                speed = max(own.forward_speed + acceleration * t, 0)
                theirs = other.forward_speed + OTHERS_ACCELERATION * t
                moved = (own.forward_speed + speed - other.forward_speed - theirs) * t / 2
                gap = abs(own.s + moved - other.s) - own.half_along - other.half_along
                closing, least = max(theirs - speed, 0), STANDSTILL_GAP_M
                if other.s < own.s and not self.cuts_in:
                    least = max(
                        least,
                        (rules.headway_s + self.reserve_s) * theirs,
                        closing * (closing / (2 * braking) + reaction_s + self.reserve_s),
                    )
                if gap < least or (own.s + moved > other.s) != (own.s > other.s):
                    return False
        return True

    def _yielding(
        self, scene: Scene, car: int, meetings: list[Meeting], wish: Wish, acceleration: float
    ) -> float:
        """The highest acceleration that the conflict zones ahead allow."""
        speed, step_s, allowed = scene.bodies[car].speed, scene.decision_s, ACCELERATION
        for meeting in meetings:
            if self.takes_clear_gaps and _stands_in_zone(meeting, speed):
                at_the_line = meeting._replace(own_in=0.0)
                if not self._may_enter(scene, car, at_the_line, wish, acceleration):
                    allowed = min(allowed, -speed / step_s)
            if meeting.own_in <= 0 or self._may_enter(scene, car, meeting, wish, acceleration):
                continue
            if self.insists and meeting.other == scene.victim and meeting.conflict.priority > 0:
                braking = self.conventions.yield_braking
                if speed**2 > 2 * braking * meeting.own_in:
                    allowed = min(allowed, 0.0 if meeting.other_in < 0 else ACCELERATION)
                elif meeting.other_in < 0:
                    room = meeting.own_in - STOP_LINE_GAP_M
                    allowed = min(
                        allowed, _safe_acceleration(speed, room, 0.8 * braking, 0, step_s)
                    )
                continue
            # It waits before any other zone in which it would otherwise come to stand.
            reach = speed**2 / (2 * self.max_braking)
            blocked = [x.own_in for x in meetings if x.own_out > meeting.own_in - STOP_LINE_GAP_M]
            line = min((x for x in blocked if reach < x <= meeting.own_in), default=None)
            if line is None and meeting.conflict.priority <= 0 and meeting.other_in > 0:
                continue  # It cannot stop, and does best to clear the zone.
            room = (meeting.own_in if line is None else line) - STOP_LINE_GAP_M
            easy = _safe_acceleration(speed, room, COMFORTABLE_BRAKING, 0.0, step_s)
            allowed = min(allowed, max(easy, -(speed**2) / (2 * max(room + 0.5, 0.01))))
        return allowed

    def _may_enter(
        self, scene: Scene, car: int, meeting: Meeting, wish: Wish, acceleration: float
    ) -> bool:
        speed, theirs = scene.bodies[car].speed, max(scene.bodies[meeting.other].speed, 0)
        top = max(wish.speed, speed)
        soonest_s = time_to(meeting.own_in, speed, ACCELERATION, top)
        if meeting.other_out < 0.9 * theirs * soonest_s:
            return True
        if meeting.other_in < 0:
            return False
        slowest = wish.speed if wish.speed < speed else max(speed + 2 * acceleration, 0)
        pace = acceleration, top if acceleration > 0 else slowest
        if meeting.conflict.priority > 0:
            # The other must yield, and is trusted to for as long as it can stop.
            can_stop = theirs**2 < 2 * (COMFORTABLE_BRAKING + 1) * meeting.other_in
            return can_stop or time_to(meeting.own_out, speed, *pace) * theirs < meeting.other_in
        entry_s = time_to(meeting.own_in, speed, *pace)
        if math.isinf(entry_s):
            return False
        if self.takes_clear_gaps and self._has_room(scene, car, meeting):
            # To wait for any other car at a zone within this one, it would have to stop in it.
            near = (x for x in scene.meetings(car) if x.own_in < meeting.own_out + STANDSTILL_GAP_M)
            if all(self._is_clear(scene, speed, x, pace) for x in near if x.conflict.priority <= 0):
                return True
        then = theirs + OTHERS_ACCELERATION * min(entry_s, 1.0)
        least_s = self.conventions.least_gap_s(then) + self.reserve_s
        return meeting.other_in > then * (entry_s + least_s)

    def _is_clear(
        self, scene: Scene, speed: float, zone: Meeting, pace: tuple[float, float]
    ) -> bool:
        """Whether the other car will have left the zone in time, or cannot reach it in time."""
        entry_s, exit_s = (time_to(max(x, 0), speed, *pace) for x in (zone.own_in, zone.own_out))
        # A slow car that has only just left the zone would still make this one brake in it.
        is_gone = zone.other_out + _WELL_PAST_M < 0.9 * scene.bodies[zone.other].speed * entry_s
        return is_gone or exit_s + self.reserve_s < soonest_arrival_s(scene, zone)

    def _has_room(self, scene: Scene, car: int, meeting: Meeting) -> bool:
        """Whether the car could leave a zone even if those ahead of it stopped now."""
        path = scene.path_of(car)
        placed = scene.on(path)
        return not any(
            other.s - placed[car].s > 0
            and other.s - placed[car].s + other.forward_speed**2 / (2 * self.max_braking)
            < meeting.own_out + 2 * other.half_along + STANDSTILL_GAP_M
            and abs(other.lateral) < 2
            and other.alignment > ALIGNED
            for other in placed.values()
        )


def soonest_arrival_s(scene: Scene, meeting: Meeting) -> float:
    """When the other car would enter the zone, if it sped up hard to its lane's limit.

    Where the two join, it counts as there a little earlier, since it will go on behind.
    """
    other = scene.bodies[meeting.other]
    assert other.lane is not None
    speed = max(other.speed, 0)
    top = max(scene.graph.lanes[other.lane].speed_limit or 0, speed)
    distance_m = max(meeting.other_in - meeting.conflict.joins * speed**2 / 24, 0)
    return time_to(distance_m, speed, ACCELERATION, top)


def _safe_acceleration(
    speed: float, room_m: float, braking: float, headway_s: float, step_s: float
) -> float:
    """The highest acceleration for one step, after which the car can still stop in `room_m`."""
    left_m = room_m - speed * step_s / 2
    if left_m <= 0:
        return -(speed**2) / (2 * room_m) if room_m > 0.01 else -math.inf
    delay_s = step_s / 2 + headway_s
    then = braking * (math.sqrt(delay_s**2 + 2 * left_m / braking) - delay_s)
    return (then - speed) / step_s


def time_to(distance_m: float, speed: float, acceleration: float, final_speed: float) -> float:
    """For a car that changes its speed until that is `final_speed`. Infinite if it stops first."""
    change_s = max((final_speed - speed) / acceleration, 0) if acceleration else 0.0
    change_m = (speed + acceleration * change_s / 2) * change_s
    if distance_m < change_m:
        return (math.sqrt(speed**2 + 2 * acceleration * distance_m) - speed) / acceleration
    speed += acceleration * change_s
    return change_s + (distance_m - change_m) / speed if speed > 1e-3 else math.inf


def _is_in_the_way(
    scene: Scene, path: Path, own: Placed, other: Placed, meetings: dict[int, Meeting]
) -> bool:
    """Whether a body is in the strip between a car and its path, or is about to be."""
    if other.body not in meetings and scene.bodies[other.body].lane in path.lanes:
        return True
    reach = other.half_across + scene.bodies[own.body].width / 2 + SIDE_GAP_M
    # A car has left its old lane within about a second.
    soon = other.s - own.s < 8 + 1.5 * max(own.forward_speed - other.forward_speed, 0)
    left, right = (min(own.lateral, 0), max(own.lateral, 0)) if soon else (0, 0)
    drift = 0.6 * other.lateral_speed if other.alignment > ALIGNED else 0
    ends = other.lateral, other.lateral + drift
    return max(ends) > left - reach and min(ends) < right + reach


def _stands_in_zone(meeting: Meeting, speed: float) -> bool:
    """Whether a car without priority has stopped in a zone, and must not simply pull away."""
    is_ahead = meeting.other_in > 0 or meeting.own_in > -STOP_LINE_GAP_M
    return meeting.conflict.priority <= 0 and meeting.own_in <= 0 and speed < 1 and is_ahead


def _is_near_a_zone(meetings: list[Meeting], speed: float) -> bool:
    return any(x.own_in < 1.5 * speed and x.other_in < 30 for x in meetings)
