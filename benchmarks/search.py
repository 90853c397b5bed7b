"""Does the search on the straight road miss anything? It runs only the search and the evaluation.

    python benchmarks/search.py rates [--aac FOLDER] [--seeds 0 1 2 3 4] [--only NAME...]
    python benchmarks/search.py rates --steps 100000 --only example --victim FILE
    python benchmarks/search.py sample

`rates` gives the figures that `tether stress` would. `sample` searches a driver with three bugs,
and counts each bug's failures in the sample that the analysis of causes is given. FOLDER holds
AAC-Highway's policies and their highway-config.json. Each run prints a line of JSON. Set
JAX_COMPILATION_CACHE_DIR to compile only once.
"""

import argparse
import json
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import planted_bugs

from tether.cli.tuning import tuned_for_the_simulator
from tether.store import RunFolder
from tether.stresstest.analysis.crashes import judge
from tether.stresstest.analysis.evaluation import Evaluation
from tether.stresstest.config import StressConfig, stress_settings
from tether.stresstest.episodes.runner import EpisodeRunner
from tether.stresstest.search.archive import Failure
from tether.stresstest.search.falsification import FalsificationSearch
from tether.stresstest.time_budget import EPISODES

sys.path.append(str(Path(__file__).with_name("causes")))
import drivers_first

EXAMPLE = f"{Path(__file__).parents[1] / 'examples/driver.py'}:drive"
SAMPLE = 600


class Subject(NamedTuple):
    """A victim, with what `tether stress` must be told about it."""

    victim: object
    highway_config: Path | None = None
    batched: bool = False
    background: int = 0

    def plan(self, seed: int, steps: int | None) -> StressConfig:
        config, _ = stress_settings(None, None, None, seed=seed, steps=steps)
        options = {"scenario": {"starts": {"background": self.background}}}
        return StressConfig.of(self.victim, config, options, self.batched, self.highway_config)


def planted(driver: type) -> Subject:
    return Subject(driver, planted_bugs.CONFIG, batched=True)


def subjects(aac: Path | None, files: list[str]) -> dict[str, Subject]:
    known = {bug.__name__: planted(bug) for bug in planted_bugs.BUGS}
    known |= {"example": Subject(EXAMPLE)} | {name: Subject(name) for name in files}
    if aac:
        config = aac / "highway-config.json"
        known |= {path.stem: Subject(str(path), config) for path in sorted(aac.glob("*.zip"))}
        known["in_traffic"] = Subject(str(aac / "dqn_baseline_1M.zip"), config, background=8)
    return known


def runner_of(plan: StressConfig) -> EpisodeRunner:
    return EpisodeRunner(plan.task, plan.victim.policy, plan.victim.batched)


def searched(plan: StressConfig, runner: EpisodeRunner) -> FalsificationSearch:
    search = FalsificationSearch(runner, plan.config, plan.explore, plan.victim, plan.budget())
    with tempfile.TemporaryDirectory() as scratch, RunFolder(scratch, "", False) as folder:
        search.run(folder, quiet=True, first=None)
    return search


def rates(subject: Subject, seed: int, steps: int | None) -> dict[str, object]:
    began, plan = time.process_time(), subject.plan(seed, steps)
    search = searched(plan, runner := runner_of(plan))
    in_search = search.archive.funnel["valid"]
    evaluation = Evaluation(runner, plan.config, EPISODES, search.archive)
    figures = evaluation.figures(evaluation.best(search.finalists, search.latest))
    return {
        **{key: figures[key] for key in ("valid_failure_rate", "fault_rate", "limits_met")},
        "baselines": {name: x["valid_failure_rate"] for name, x in figures["baselines"].items()},
        "costs": {name: round(cost["mean"], 4) for name, cost in figures["costs"].items()},
        "first_valid_failure_step": search.archive.first_valid_step,
        "valid_in_search": in_search,
        "cpu_s": round(time.process_time() - began),
    }


def sample(seed: int, steps: int | None) -> dict[str, object]:
    """A failure is a bug's if it is gone without that bug, and recurs with that bug alone."""
    driver = drivers_first.DRIVERS[0]

    def recurs(variant: str, failures: list[Failure]) -> Iterator[bool]:
        runner = runner_of(planted(getattr(drivers_first, driver.name + variant)).plan(seed, steps))
        for first in range(0, len(failures), runner.width):
            played = runner.replay([x.concrete for x in failures[first : first + runner.width]])
            yield from (bool(crash and crash.valid) for crash in judge(runner.task, played))

    plan = planted(getattr(drivers_first, driver.name)).plan(seed, steps)
    failures = searched(plan, runner_of(plan)).archive.valid.sample(SAMPLE)
    figures: dict[str, object] = {"sample": len(failures)}
    for bug in (bug.__name__ for bug in driver.bugs):
        tried = failures, recurs(f"Without{bug}", failures), recurs(f"Only{bug}", failures)
        own = [x for x, without, alone in zip(*tried, strict=True) if alone and not without]
        layouts = {tuple(failure.concrete.start.lane) for failure in own}
        figures[bug] = {"failures": len(own), "starting_lanes": len(layouts)}
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=["rates", "sample"])
    parser.add_argument("--aac", type=Path, metavar="FOLDER")
    parser.add_argument("--victim", nargs="+", default=[], metavar="FILE")
    parser.add_argument("--only", nargs="+", metavar="NAME")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--steps", type=int)
    options = parser.parse_args()
    known = subjects(options.aac, options.victim)
    if unknown := set(options.only or ()) - set(known):
        parser.error(f"{', '.join(unknown)}: choose from {', '.join(known)}")
    names = dict.fromkeys([*options.only, *options.victim] if options.only else known)
    for seed in options.seeds:
        if options.study == "sample":
            print(json.dumps({"seed": seed, **sample(seed, options.steps)}), flush=True)
        for name in names if options.study == "rates" else ():
            figures = rates(known[name], seed, options.steps)
            print(json.dumps({"victim": name, "seed": seed, **figures}), flush=True)


if __name__ == "__main__":
    with tuned_for_the_simulator():
        main()
