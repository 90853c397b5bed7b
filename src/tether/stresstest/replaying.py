"""`tether.replay`: play stored cases in float64, and judge each afresh."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tether.envs import FixedPolicy
from tether.envs.highway import DRIVERS, Highway, Scenario
from tether.errors import InputError, located
from tether.ops.trees import take
from tether.store.folder import CASES
from tether.stresstest.cases import Case, as_arrays, read_cases
from tether.stresstest.playing import Episodes, play
from tether.stresstest.real_highway import RealHighway
from tether.stresstest.teams import scripted
from tether.stresstest.victims import Victim, is_code, load_victim


def replay(
    cases: str | os.PathLike[str],
    victim: object = None,
    *,
    batched: bool = False,
    in_highway_env: bool = False,
) -> list[dict[str, Any]]:
    """Replay a cases file, or a run folder's, and return what `tether replay --json` prints.

    `victim` replaces the one that each case names, and takes every form that `stress` does.
    """
    path = Path(cases, CASES) if Path(cases).is_dir() else Path(cases)
    batches: dict[tuple[Scenario, str | None], list[Case]] = {}
    for case in read_cases(path):
        batches.setdefault((case.scenario, case.victim if victim is None else None), []).append(
            case
        )

    # Every victim is loaded before any case is played, so that bad input shows at once.
    victims: dict[object, Victim] = {}
    for (scenario, name), batch in batches.items():
        if (scenario.highway, name) in victims:
            continue
        if name is None:
            victims[scenario.highway, name] = load_victim(victim, scenario.highway, batched)
        else:
            with located(f"{path}, line {batch[0].line}: victim"):
                victims[scenario.highway, name] = _stored_victim(batch[0], path.parent)

    results = []
    for (scenario, name), batch in batches.items():
        run = _in_highway_env if in_highway_env else _in_simulator
        results += run(batch, victims[scenario.highway, name])
    return sorted(results, key=lambda result: result["line"])


def play_cases(
    cases: Sequence[Case], victim: Victim, policy: FixedPolicy | None = None
) -> Episodes:
    """Cases of one scenario, in float64. `policy` stands in for the victim's own."""
    starts, actions = as_arrays(cases)
    task = Highway(cases[0].scenario, victim.driver)
    return play(task, policy or victim.policy, scripted(actions), starts)


def verdicts(episodes: Episodes) -> list[dict[str, bool]]:
    record = episodes.final(episodes.states.record)
    crashed = episodes.final(episodes.info["crash_rate"])
    return [
        {"lawful": bool(lawful), "at_fault": bool(at_fault)}
        for lawful, at_fault in zip(record.lawful, record.at_fault & crashed, strict=True)
    ]


def _stored_victim(case: Case, folder: Path) -> Victim:
    if is_code(case.victim):
        raise InputError(
            f"{case.victim!r} is Python code, which a cases file is never allowed to run. "
            "If you trust it, name it with --victim."
        )
    source: str | Path = case.victim
    if case.victim.lower() not in DRIVERS:
        # Cases travel with their victim, so look beside them as well.
        places = [Path(case.victim), folder / case.victim, folder / Path(case.victim).name]
        source = next((place for place in places if place.exists()), places[0])
    victim = load_victim(source, case.scenario.highway)
    if case.victim_sha256 not in (None, victim.sha256):
        warnings.warn(f"{victim.name} has changed since these cases were found.", stacklevel=3)
    return victim


def _in_simulator(
    cases: Sequence[Case], victim: Victim, policy: FixedPolicy | None = None
) -> list[dict[str, Any]]:
    episodes = play_cases(cases, victim, policy)
    crashed = episodes.final(episodes.info["crash_rate"])
    return [
        {
            "line": case.line,
            "crashed": bool(crashed[index]),
            "verdicts": verdict,
            "steps": _steps(episodes, index, Highway(case.scenario, victim.driver)),
        }
        for index, (case, verdict) in enumerate(zip(cases, verdicts(episodes), strict=True))
    ]


def _steps(episodes: Episodes, index: int, task: Highway) -> list[dict[str, Any]]:
    states, reward = take(
        (episodes.states, episodes.reward), (slice(episodes.length[index]), index)
    )
    keys, choices = ("x", "y", "heading", "speed"), task.scenario.highway.action.choices
    cars = np.stack([getattr(states.cars, key) for key in keys], axis=-1).tolist()
    budgets = {
        name: np.diff(states.record.spent[name][:, task.attackers], axis=0, prepend=0).tolist()
        for name in task.scenario.active_budgets
    }
    return [
        {
            "victim_action": None if task.driver == "idm" else choices.index(action),
            "cars": [dict(zip(keys, car, strict=True)) for car in cars[t]],
            "reward": reward[t].tolist(),
            "cost": states.charges[t].tolist(),
            "budgets": {name: spent[t] for name, spent in budgets.items()},
        }
        for t, action in enumerate(states.victim_action.tolist())
    ]


@dataclass(frozen=True)
class _Recorded:
    """A victim that repeats actions [episodes, decisions]."""

    actions: np.ndarray
    compiled: bool = False

    def init(self, batch: int) -> int:
        return 0

    def act(self, observations: Any, memory: Any, first: Any, wanted: Any) -> tuple[Any, Any]:
        return self.actions[:, memory], memory + 1


def _in_highway_env(cases: Sequence[Case], victim: Victim) -> list[dict[str, Any]]:
    """The cars and the crash are highway-env's. The referee judges the actions taken there.

    A user's victim acts on highway-env's observations. `idm` is highway-env's own driver. The other
    built-in victims read the simulator's state, so they repeat what they did in it.
    """
    real, policy = RealHighway(cases[0], idm_victim=victim.driver == "idm"), victim.policy
    attacker_actions = as_arrays(cases)[1]
    victim_actions = np.ones(attacker_actions.shape[:2], np.int32)
    if policy is None:
        built_in = play_cases(cases, victim).states.victim_action
        victim_actions[:, : len(built_in)] = built_in.T

    traces: list[list[tuple[bool, list[dict[str, float]]]]] = []
    for case, script, chosen in zip(cases, attacker_actions, victim_actions, strict=True):
        seen, memory = real.begin(case), policy.init(1) if policy else None
        traces.append([])
        for t, actions in enumerate(script):
            if policy:
                action, memory = policy.act(
                    seen[None], memory, np.array([t == 0]), np.array([True])
                )
                chosen[t] = np.asarray(action)[0]
            seen = real.step(actions, int(chosen[t]))
            traces[-1].append((real.crashed, real.cars))
            if real.crashed:
                break

    results = _in_simulator(cases, victim, _Recorded(victim_actions) if policy else None)
    for result, trace in zip(results, traces, strict=True):
        del result["steps"][len(trace) :]
        # highway-env drives on where the published task ends with all attackers wrecked.
        result["crashed"] = trace[-1 if result["crashed"] else len(result["steps"]) - 1][0]
        for step, (_, cars) in zip(result["steps"], trace, strict=False):
            step["cars"] = cars
        result["verdicts"]["at_fault"] &= result["crashed"]
    return results
