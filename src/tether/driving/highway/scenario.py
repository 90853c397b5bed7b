"""Scenarios on the straight highway."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from tether.driving.highway.config import (
    ACTION_NAMES,
    ContinuousAction,
    HighwayConfig,
    Kinematics,
    parse_highway_config,
)
from tether.driving.highway.dynamics import TOP_SPEED, straight_road
from tether.driving.highway.simulator import HighwaySimulator
from tether.driving.highway.victim_spaces import victim_spaces
from tether.driving.road import RoadNetwork
from tether.driving.scenario import (
    Budgets,
    Scenario,
    Scoring,
    StartRanges,
    Timing,
    TrafficRules,
)
from tether.driving.simulator import ActionSet, Manoeuvre
from tether.errors import InputError, located
from tether.policies.spaces import PolicySpaces

_EFFECTS = tuple(Manoeuvre(*each) for each in ((0, -1), (0, 0), (0, 1), (1, 0), (-1, 0)))


@dataclass(frozen=True)
class HighwayScenario(Scenario):
    """A scenario in one of highway-env's highway configs. The defaults are the `default` one."""

    highway: HighwayConfig = field(default_factory=HighwayConfig)

    @property
    def road(self) -> RoadNetwork:
        return straight_road(self.highway.lanes_count)

    @property
    def timing(self) -> Timing:
        return Timing(self.highway.frame_s, self.highway.frames, self.highway.policy_frequency)

    @property
    def actions(self) -> ActionSet:
        speeds = self.highway.action.target_speeds
        return ActionSet(ACTION_NAMES, _EFFECTS, (min(speeds), max(speeds)))

    @property
    def victim_spaces(self) -> PolicySpaces:
        return victim_spaces(self.highway)

    def simulator(self, driver: str | None = None, traffic: bool = False) -> HighwaySimulator:
        return HighwaySimulator(self, driver, traffic)

    @property
    def road_name(self) -> str:
        return f"{self.highway.env_id}, a straight road"

    @property
    def victim_assumptions(self) -> str:
        config, seen = self.highway, self.highway.observation
        options = [
            "absolute" if seen.absolute else "relative",
            "normalised" if seen.normalize else "not normalised",
            seen.order,
            f"{'with' if seen.see_behind else 'without'} see_behind",
        ]
        rows = "1 row" if seen.vehicles_count == 1 else f"{seen.vehicles_count:,} rows"
        return (
            f"Observation: Kinematics, {rows} of {', '.join(seen.features)}; "
            f"{', '.join(options)}; as in highway-env 1.5 or later.\n"
            f"Actions: {config.action.type}, at {config.policy_frequency:g} Hz.\n"
            "Tether assumes that the policy was trained with these. If not, give its config and "
            "its env_id with --highway-config: highway-v0, for one, has 4 lanes. For another "
            "road than the straight highway, use --env."
        )

    @property
    def shuffles_observations(self) -> bool:
        return self.highway.observation.order == "shuffled"

    @property
    def top_speed(self) -> float:
        return max(TOP_SPEED, *self.highway.action.target_speeds)

    @property
    def reach_m(self) -> float:
        action = self.highway.action
        speeds = [min(max(action.target_speeds), TOP_SPEED + 5)]
        speeds += [action.speed_range[1]] if isinstance(action, ContinuousAction) else []
        speeds += [self.starts.background_speed[1]] if self.starts.background else []
        return self.duration_s * max(speeds)

    @property
    def ego_offset_m(self) -> float:
        """highway-env starts its ego car between 3.9 and 4.1 of these from the road's start."""
        return self.highway.ego_spacing * 37 * math.exp(-self.highway.lanes_count / 8)

    def updated(self, changes: Mapping[str, object]) -> Self:
        if "highway" in changes:
            with located("highway"):
                changes = {**changes, "highway": parse_highway_config(changes["highway"])}
        return super().updated(changes)

    def for_comparison(self) -> Self:
        return replace(self, highway=replace(self.highway, observation=Kinematics()))

    def check(self) -> None:
        if self.starts.background_speed[1] > TOP_SPEED:
            raise InputError(
                f"starts: background_speed: cars drive at most {TOP_SPEED:g} m/s. Lower it."
            )
        rear = self.starts.rear_x_m[1] if self.starts.rear_x_m else 4.1 * self.ego_offset_m
        if rear + (self.cars - 1) * self.starts.gap_m[1] + self.reach_m > self.road.length_m:
            raise InputError(
                f"cars could reach the end of the {self.road.length_m:g} m road. "
                "Lower duration_s or starts.gap_m."
            )
        super().check()


_SPACING_M = 0.5 * (12 + 25) * math.exp(-3 / 8)

PUBLISHED = HighwayScenario(
    base="published",
    starts=StartRanges(
        gap_m=(0.9 * _SPACING_M, 1.1 * _SPACING_M),
        rear_x_m=(3.9 * _SPACING_M, 4.1 * _SPACING_M),
        victim_lane=1,
    ),
    duration_s=10.0,
    goal="crash",
    rule_masks=False,
    rules=TrafficRules(kind="step"),
    budgets=Budgets(cut_in=None, tailgating=None, harsh_braking=None),
    scoring=Scoring(
        wrecks_act=True,
        ends_without_attackers=True,
        clean_needs_budgets=False,
        rules_cost="cost",
        limit_masked_rules=True,
        limit_budgets_for_any_crash=False,
        layout_score=True,
    ),
)
