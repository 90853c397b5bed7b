"""Turn failed episodes into cases that are sure to replay."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tether.envs.highway import Scenario
from tether.ops.trees import take
from tether.stresstest.cases import Car, Case
from tether.stresstest.playing import Episodes
from tether.stresstest.replaying import play_cases, verdicts
from tether.stresstest.victims import Victim


def failures(
    played: Mapping[str, Episodes], scenario: Scenario, victim: Victim
) -> tuple[list[dict[str, Any]], int]:
    """The lines of cases.jsonl for the episodes of each named team, and how many were left out.

    Episodes are played in float32 and replayed in float64. One that fails only in the first, or
    only the first time, would be no use as a test.
    """
    goal = "fault_rate" if scenario.goal == "fault" else "crash_rate"
    found = [
        (team, _case(episodes, index, scenario, victim))
        for team, episodes in played.items()
        for index in np.flatnonzero(episodes.final(episodes.info[goal]))
    ]
    if not found:
        return [], 0
    again = play_cases([case for _, case in found], victim)
    lines = [
        case.record() | {"verdicts": verdict, "found_by": team}
        for (team, case), verdict, fails in zip(
            found, verdicts(again), again.final(again.info[goal]), strict=True
        )
        if fails
    ]
    return lines, len(found) - len(lines)


def _case(episodes: Episodes, index: np.intp, scenario: Scenario, victim: Victim) -> Case:
    start = take(episodes.starts, index)
    cars = tuple(
        Car("victim" if place == scenario.starts.behind else "attacker", *values)
        for place, values in enumerate(
            zip(start.x.tolist(), start.lane.tolist(), start.speed.tolist(), strict=True)
        )
    )
    actions = episodes.actions[: episodes.length[index], index].tolist()
    return Case(scenario, victim.name, cars, actions, int(start.shuffle), victim.sha256)
