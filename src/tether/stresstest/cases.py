"""cases.jsonl: episodes stored as a start and the attackers' actions, one a line."""

import functools
import itertools
import json
import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np

from tether.envs.highway import SCENARIOS, Scenario, Start, parse_scenario
from tether.envs.highway.cars import LENGTH, ROAD_LENGTH, TOP_SPEED
from tether.envs.highway.config import IDLE
from tether.envs.highway.scenario import MOST_ATTACKERS
from tether.errors import InputError, located
from tether.settings import (
    NonNegative,
    Rule,
    Settings,
    Whole,
    convert,
    parse_json,
    read_text,
    tidy_keys,
    to_data,
)
from tether.store import check_format

FORMAT = 1
_Shuffle = Annotated[int, Rule("between 0 and 2147483647", lambda value: 0 <= value < 2**31)]


@dataclass(frozen=True)
class Car(Settings):
    role: Literal["attacker", "victim"]
    x: NonNegative
    lane: Whole
    speed: NonNegative


@dataclass(frozen=True)
class Case:
    scenario: Scenario
    """Its numbers of attackers behind and ahead are those of `start`."""
    victim: str
    start: tuple[Car, ...]
    actions: list[list[int]]
    shuffle: int = 0
    victim_sha256: str | None = None
    line: int = 0

    def record(self) -> dict[str, Any]:
        """A scenario goes by its name only if it is the named one in every setting."""
        named = SCENARIOS[self.scenario.base].with_limits(())
        record = {
            "format": FORMAT,
            "scenario": self.scenario.base if self.scenario == named else to_data(self.scenario),
            "victim": self.victim,
            "start": to_data(self.start),
            "actions": self.actions,
        }
        if self.scenario.highway.observation.order == "shuffled":
            record["shuffle"] = self.shuffle
        if self.victim_sha256:
            record["victim_sha256"] = self.victim_sha256
        return record


def as_arrays(cases: Sequence[Case]) -> tuple[Start, np.ndarray]:
    """Like cases' starts in float64, and actions [cases, horizon, attackers] padded with idling."""
    scenario = cases[0].scenario
    actions = np.full((len(cases), scenario.horizon, scenario.attackers), IDLE, np.int32)
    for rows, case in zip(actions, cases, strict=True):
        if case.actions:
            rows[: len(case.actions)] = case.actions[: len(rows)]
    columns: Any = (
        np.array([[car.x for car in case.start] for case in cases], np.float64),
        np.array([[car.lane for car in case.start] for case in cases], np.int32),
        np.array([[car.speed for car in case.start] for case in cases], np.float64),
        np.array([case.shuffle for case in cases], np.int32),
    )
    return Start(*columns), actions


def read_cases(path: str | os.PathLike[str]) -> list[Case]:
    lines = [(n, text) for n, text in enumerate(read_text(path).split("\n"), 1) if text.strip()]
    if not lines:
        raise InputError(f"{path} holds no cases, so replaying it would show nothing.")
    whole = "\n".join(text for _, text in lines)
    if len(lines) > 1 and _is_one_object(whole):  # One case, typed over several lines.
        lines = [(lines[0][0], whole)]
    cases = []
    for number, text in lines:
        with located(f"{path}, line {number}"):
            cases.append(_parse_case(tidy_keys(parse_json(text)), number))
    return cases


def _is_one_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except (ValueError, RecursionError):
        return False


def _parse_case(data: dict[str, Any], line: int) -> Case:
    check_format(data.get("format"), FORMAT)
    for key in ("scenario", "victim", "start", "actions"):
        if key not in data:
            raise InputError(f"the key {key!r} is missing. Add it.")

    def field(key: str, hint: Any, default: object = None) -> Any:
        with located(key):
            return convert(data.get(key, default), hint)

    start = field("start", tuple[Car, ...])
    roles = [car.role for car in start]
    if roles.count("victim") != 1 or not 1 <= len(roles) - 1 <= MOST_ATTACKERS:
        raise InputError(f"start: list one victim and 1 to {MOST_ATTACKERS} attackers.")
    with located("scenario"):
        behind = roles.index("victim")
        scenario = _scenario(
            json.dumps(data["scenario"], default=str), behind, len(roles) - 1 - behind
        )
    with located("start"):
        _check_places(start, scenario)
    with located("actions"):
        actions = _checked_actions(data["actions"], scenario.attackers)
    if any(action != IDLE for row in actions[scenario.horizon :] for action in row):
        warnings.warn(
            f"line {line}: the episode ends after {scenario.horizon} decisions, "
            "so later actions are not played.",
            stacklevel=1,
        )
    victim, sha256 = field("victim", str), field("victim_sha256", str | None)
    return Case(scenario, victim, start, actions, field("shuffle", _Shuffle, 0), sha256, line)


@functools.lru_cache(maxsize=64)
def _scenario(text: str, behind: int, ahead: int) -> Scenario:
    return parse_scenario(json.loads(text)).with_cars(behind, ahead).with_limits(())


def _check_places(cars: Sequence[Car], scenario: Scenario) -> None:
    lanes, fastest = (
        scenario.highway.lanes_count,
        max(TOP_SPEED, *scenario.highway.action.target_speeds),
    )
    for number, car in enumerate(cars, 1):
        if car.lane >= lanes:
            raise InputError(
                f"car {number} has the lane {car.lane}, but lanes go from 0 to {lanes - 1}."
            )
        if car.speed > fastest:
            raise InputError(f"car {number} has the speed {car.speed:g}, above {fastest:g} m/s.")
        if car.x + scenario.reach_m > ROAD_LENGTH:
            raise InputError(f"car {number} could reach the end of the road. Lower its x.")
    for (first, rear), (second, front) in itertools.combinations(enumerate(cars, 1), 2):
        if front.x < rear.x:
            raise InputError(
                f"car {second} has a lower x than car {first}. List cars rear to front."
            )
        if front.lane == rear.lane and front.x - rear.x <= LENGTH:
            raise InputError(
                f"cars {first} and {second} overlap. Put them over {LENGTH:g} m apart."
            )


def _checked_actions(rows: object, attackers: int) -> list[list[int]]:
    if not isinstance(rows, list | tuple):
        raise InputError("expected a list with a row for each decision.")
    for number, row in enumerate(rows, 1):
        if not isinstance(row, list | tuple) or len(row) != attackers:
            raise InputError(
                f"row {number} must have an entry for each of the {attackers} attackers."
            )
        if any(isinstance(action, bool) or action not in range(5) for action in row):
            raise InputError(f"row {number} is {row}, but an action is a whole number from 0 to 4.")
    return [[int(action) for action in row] for row in rows]
