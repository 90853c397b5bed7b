"""The true cause of a failure: the bugs without which it is no longer a valid failure."""

import functools
import json
import random
import tempfile
from collections import defaultdict
from pathlib import Path

from variants import Driver

import tether
from tether.driving.highway_env.source import env_source
from tether.driving.twin.programs import BATCH
from tether.stresstest.own_env.cases import parse_env_case
from tether.stresstest.own_env.compiled.worker import TwinWorker
from tether.stresstest.own_env.config import Setup
from tether.stresstest.own_env.worker import EnvWorker

CASES_A_CAUSE = 40


def sample(run: Path, seed: int) -> list[tuple[int, dict]]:
    """Analysed cases with their line numbers, at random from each cause and from those of none."""
    by_cause = defaultdict(list)
    for line, text in enumerate((run / "cases.jsonl").read_text().splitlines(), 1):
        if "cause" in (case := json.loads(text)):
            by_cause[case["cause"]].append((line, case))
    rng = random.Random(seed)
    return [
        x for group in by_cause.values() for x in rng.sample(group, min(len(group), CASES_A_CAUSE))
    ]


def fail_on_straight_road(cases: list[dict], victim: str) -> list[bool]:
    """Whether each case is a valid failure of this victim."""
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "sample.jsonl")
        file.write_text("".join(json.dumps(case) + "\n" for case in cases))
        return [x["verdicts"]["valid"] for x in tether.replay(file, victim, batched=True)]


def fail_in_env(cases: list[dict], victim: str, in_twin: bool) -> list[bool]:
    """The same in an environment. The real one takes about half a second a case."""
    parsed = [parse_env_case(case, line) for line, case in enumerate(cases, 1)]
    source, attacks = (
        env_source(parsed[0].env, parsed[0].highway_config),
        [x.attack for x in parsed],
    )
    real = EnvWorker(Setup(source, victim, parsed[0].scenario, batched=True))
    if not in_twin:
        return [real.confirm(attack, "valid") for attack in attacks]
    attackers = max(1, *(len(attack.attackers) for attack in attacks))
    twin = TwinWorker(real.setup, real.simulator, attackers, real.horizon, lambda: None)
    outcomes = []
    with real.simulator.env.in_use():
        for first in range(0, len(attacks), BATCH):
            batch = attacks[first : first + BATCH]
            rollout = twin._play([attack.seed for attack in batch], batch, real.horizon)
            outcomes += twin._outcomes(rollout, range(len(batch)))
    return [outcome.category == "valid" for outcome in outcomes]


def true_causes(run: Path, driver: Driver, victim: str, seed: int) -> list[dict]:
    """For each sampled case: its `line`, its `cause`, whether it `recurs`, and the bugs it `needs`.

    `suffices` lists the bugs with which it recurs when all the others are switched off. The cases
    are played in the run's own simulator. A case that is no valid failure even with all the bugs is
    put down to none of them.
    """
    cases = sample(run, seed)
    if not cases:
        return []
    stored = [case for _, case in cases]
    in_twin = json.loads((run / "summary.json").read_text())["simulator"] == "compiled"

    @functools.cache
    def fail(bugs: frozenset[type]) -> list[bool]:
        variant = victim + driver.ending_with(bugs)
        if driver.base.env:
            return fail_in_env(stored, variant, in_twin)
        return fail_on_straight_road(stored, variant)

    recurs = fail(every := frozenset(driver.bugs))
    without = {bug.__name__: fail(every - {bug}) for bug in driver.bugs}
    alone = {bug.__name__: fail(frozenset([bug])) for bug in driver.bugs}
    return [
        {
            "line": line,
            "cause": case["cause"],
            "recurs": recurs[n],
            "needs": [bug for bug, failed in without.items() if recurs[n] and not failed[n]],
            "suffices": [bug for bug, failed in alone.items() if recurs[n] and failed[n]],
        }
        for n, (line, case) in enumerate(cases)
    ]
