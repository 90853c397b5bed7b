"""`tether.gate`: check a new policy against what a stress test has found."""

import contextlib
import os
import time
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from rich.console import Console

from tether._version import __version__
from tether.driving.scenario import ScenarioSource
from tether.errors import InputError, import_extra, located
from tether.report.formatting import count
from tether.settings import Positive, Whole, convert, to_data, update
from tether.store.gate_summary import FORMAT, CauseCheck, GateSummary, ProgressCheck, SearchCheck
from tether.stresstest.gate.bench import Bench, SearchFindings
from tether.stresstest.gate.histories import with_histories
from tether.stresstest.gate.progress import check_progress
from tether.stresstest.gate.recurrence import check_groups
from tether.stresstest.gate.results import (
    GATE_CASES,
    GateResult,
    cleared_folder,
    made_folder,
    write_results,
)
from tether.stresstest.gate.settings import GateSettings
from tether.stresstest.gate.stored_run import FailureGroup, StoredRun
from tether.stresstest.gate.straight_road import straight_road_bench
from tether.stresstest.junit import reporting
from tether.stresstest.own_env.config import Simulator
from tether.training.logging.display import console
from tether.user_code.references import relative_name

_TWIN_SPEED_UP = 60


def gate(
    run: str | os.PathLike[str],
    victim: object,
    *,
    env: object = None,
    batched: bool = False,
    highway_config: ScenarioSource | None = None,
    simulator: Simulator | None = None,
    max_failure_rate: float | None = None,
    min_encounters: int | None = None,
    min_progress: float | None = None,
    episodes: int | None = None,
    steps: int | None = None,
    seed: int | None = None,
    junit: str | os.PathLike[str] | None = None,
    out: str | os.PathLike[str] | None = None,
    workers: int | None = None,
    worker_timeout: float | None = None,
    quiet: bool = False,
) -> GateResult:
    """Check that `victim` has none of the causes of `run`, no new fault, and still makes progress.

    `run` is the folder of a stress test, whose files are only read. `victim` and `env` take every
    form that `stress` does, and `env` is needed only if the run's is code. `workers` and
    `worker_timeout` are as in `replay`. The other arguments are the flags of `tether gate`.
    """
    began = time.monotonic()
    with (
        reporting(junit, str(run), "gate") as (junit_file, cautions),
        contextlib.ExitStack() as held,
    ):
        if victim is None:
            raise InputError("say which policy is to be checked, with --victim.")
        given = {"max_failure_rate": max_failure_rate, "min_encounters": min_encounters}
        given |= {"min_progress": min_progress, "episodes": episodes, "steps": steps, "seed": seed}
        settings = update(GateSettings(), {k: v for k, v in given.items() if v is not None})
        with located("worker_timeout"):
            timeout_s = convert(worker_timeout, Positive | None)
        with located("workers"):
            workers = convert(workers, Whole | None)
        with located("simulator"):
            simulator = convert(simulator, Simulator | None)
        stored, screen = StoredRun.read(run), console(quiet=quiet)
        run_steps, run_seconds = stored.effort
        folder = None if out is None else cleared_folder(out)
        common = stored, victim, batched, highway_config, timeout_s
        bench: Bench[Any]
        groups: list[FailureGroup[Any]]
        if stored.in_env:
            import_extra("highway_env", "highway")
            from tether.stresstest.gate.own_env import env_bench

            bench, groups = held.enter_context(env_bench(*common, env, simulator, workers, screen))
        else:
            _refuse_env(stored, env, simulator, workers)
            bench, groups = held.enter_context(straight_road_bench(*common))
        if stored.summary.get("simulator") == "compiled" != bench.simulator:
            run_steps /= _TWIN_SPEED_UP
        settings = settings.sized(run_steps, run_seconds, len(groups), in_batches=bench.width > 1)
        groups = with_histories(bench, stored, groups, settings.seed)
        folder = made_folder(folder, bench.victim.name)
        causes, found, progress = _checks(bench, groups, settings, folder, screen)
        search = _search_check(found, bench.replay_command(folder, GATE_CASES))
        summary: GateSummary = {
            "format": FORMAT,
            "tether": __version__,
            "date": datetime.now(UTC).isoformat(timespec="seconds"),
            "passed": all(check["passed"] for check in (*causes, search, progress)),
            "headline": _headline(causes, search, progress),
            "run": relative_name(str(stored.path.resolve()), folder),
            "victim": relative_name(bench.victim.name, folder),
            "victim_fingerprint": bench.victim.fingerprint,
            "simulator": bench.simulator,
            "settings": to_data(settings),
            "warnings": list(dict.fromkeys(cautions)),
            "causes": causes,
            "search": search,
            "progress": progress,
            "seconds": time.monotonic() - began,
        }
        write_results(result := GateResult(folder, summary), found.records, junit_file)
    return result


def _refuse_env(
    run: StoredRun, env: object, simulator: Simulator | None, workers: int | None
) -> None:
    given = {
        "--env": env is not None,
        "--workers": workers,
        "--simulator": simulator == "highway-env",
    }
    for flag in filter(given.get, given):
        raise InputError(f"{run.path} was run without --env, on its own road. Leave out {flag}.")


def _checks(
    bench: Bench[Any],
    groups: Sequence[FailureGroup[Any]],
    settings: GateSettings,
    folder: Path,
    screen: Console,
) -> tuple[list[CauseCheck], SearchFindings, ProgressCheck]:
    assert settings.steps and settings.episodes
    if groups:
        screen.print(f"Bringing {count(len(groups), 'group')} of failures about again...")
    causes = check_groups(bench, groups, settings)
    screen.print("Driving in ordinary traffic...")
    drives = bench.drives(settings.episodes, settings.seed)
    progress = check_progress(drives, bench.speed_range, bench.decision_s, settings.min_progress)
    screen.print(f"Searching afresh, for up to {settings.steps:,} decisions...")
    known = [failure.case for group in groups for failure in group.failures]
    return causes, bench.search(known, settings.steps, settings.seed, folder), progress


def _search_check(found: SearchFindings, command: str) -> SearchCheck:
    faults = f"at least {count(found.failures, 'fault')}" if found.failures else "no fault"
    effort = f"{count(found.episodes, 'episode')}, or {count(found.steps, 'decision')}"
    evidence = f"It found {faults} in {effort}."
    if found.records:
        evidence += f" The first: {found.records[0]['description']}"
    if found.too_late:
        crashes = count(found.too_late, "crash", "crashes")
        evidence += f" Not counted: {crashes} of its fault for which no way out was found."
    if found.unconfirmed:
        lost = count(found.unconfirmed, "finding")
        evidence += f" Not counted: {lost} of the twin that did not recur in highway-env."
    return {
        "passed": not found.failures,
        "verdict": "fault found" if found.failures else "no fault found",
        "description": "A short search for any valid failure, from the run's attackers.",
        "evidence": evidence,
        "steps": found.steps,
        "episodes": found.episodes,
        "failures": found.failures,
        "cases": len(found.records),
        "too_late": found.too_late,
        "unconfirmed": found.unconfirmed,
        "command": command if found.records else None,
    }


def _headline(causes: Sequence[CauseCheck], search: SearchCheck, progress: ProgressCheck) -> str:
    reasons = []
    for verdict in ("still there", "not brought about"):
        if number := sum(cause["verdict"] == verdict for cause in causes):
            groups, verb = count(len(causes), "group"), "is" if number == 1 else "are"
            reasons.append(f"{number} of {groups} of failures {verb} {verdict}")
    reasons += ["the search found a fault"] * (not search["passed"])
    reasons += ["the policy makes too little progress"] * (not progress["passed"])
    if reasons:
        return f"The gate failed: {'; '.join(reasons)}."
    gone = "the run's failures are gone" if causes else "the run had no failures"
    return f"The gate passed: {gone}, the search found no fault, and the policy makes progress."
