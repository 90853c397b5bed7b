"""Drive cases in the installed highway-env, and judge what happens there."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tether.envs.highway import Highway
from tether.envs.highway.config import IDLE
from tether.stresstest.cases import Case
from tether.stresstest.hearing import hear
from tether.stresstest.playing import Player, Recorded, batch_width
from tether.stresstest.real_highway import RealHighway
from tether.stresstest.victims import Victim
from tether.stresstest.victims.checks import blank_actions

_Trace = list[tuple[bool, list[dict[str, float]]]]


def in_highway_env(cases: Sequence[Case], victim: Victim) -> list[dict[str, Any]]:
    """The cars and the crash are highway-env's. The referee judges the actions taken there.

    A user's victim acts on highway-env's observations. `idm` is highway-env's own driver. The other
    built-in victims read the simulator's state, so they repeat what they did in it.
    """
    scenario = cases[0].scenario
    task, width = Highway(scenario, victim.driver), batch_width(scenario)
    real, results = RealHighway(cases[0], idm_victim=victim.driver == "idm"), []
    for first in range(0, len(cases), width):
        batch = cases[first : first + width]
        actions = np.stack([blank_actions(scenario.horizon, scenario.highway)] * len(batch))
        if victim.policy is None:
            built_in = Player(task, None).replay([case.script() for case in batch])
            actions[:] = IDLE
            actions[:, : len(built_in.actions)] = built_in.states.victim_action[1:].T
        traces = [_drive(real, *pair, victim) for pair in zip(batch, actions, strict=True)]
        hearings = hear(Player(task, Recorded(actions) if victim.policy else None), batch)
        results += [_as_driven(h.result(), t) for h, t in zip(hearings, traces, strict=True)]
    return results


def _drive(real: RealHighway, case: Case, chosen: np.ndarray, victim: Victim) -> _Trace:
    """A policy's actions are written into `chosen`. A built-in victim's are read from it."""
    policy, trace = victim.policy, []
    seen, memory = real.begin(case), policy.init(1) if policy else None
    for t in range(len(chosen)):
        if policy:
            action, memory = policy.act(seen[None], memory, np.array([t == 0]), np.array([True]))
            chosen[t] = np.asarray(action)[0]
        attackers = case.actions[t] if t < len(case.actions) else [IDLE] * len(case.columns)
        seen = real.step(attackers, chosen[t].tolist())
        trace.append((real.crashed, real.cars))
        if real.crashed:
            break
    return trace


def _as_driven(result: dict[str, Any], trace: _Trace) -> dict[str, Any]:
    del result["steps"][len(trace) :]
    # highway-env drives on where the published task ends with all attackers wrecked.
    result["crashed"] = trace[-1 if result["crashed"] else len(result["steps"]) - 1][0]
    for step, (_, cars) in zip(result["steps"], trace, strict=False):
        step["cars"] = cars
    if not result["crashed"]:
        result["verdicts"] |= dict.fromkeys(("at_fault", "avoidable", "valid"), False)
        result["contact"] = result["reason"] = result["witness"] = None
    return result
