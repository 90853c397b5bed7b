"""Does each planted bug get a cause of its own, and does the gate pass only the repaired driver?

    python benchmarks/causes run FOLDER [--drivers NAME...] [--seed N] [--flags="--steps 100000"]
    python benchmarks/causes gate FOLDER [--drivers NAME...] [--seed N] [--variants NAME...]
    python benchmarks/causes table FOLDER [--drivers NAME...] [--seed N]

`run` stress-tests each driver, and finds the true cause of its cases by switching bugs off. `gate`
gates the driver and its variants on that run. Both add lines of JSON to files in FOLDER, and skip
what is already there. `table` scores those files.

The drivers are the `DRIVERS` of every drivers_*.py in this folder.
"""

import argparse
import importlib
import json
import resource
import shlex
import subprocess
import sys
import time
from pathlib import Path

import scoring
from attribution import true_causes
from variants import Driver

from tether.cli import _enable_compilation_cache

HERE = Path(__file__).resolve().parent


def all_drivers() -> dict[str, tuple[Driver, str]]:
    """Each driver by its name, with its `file.py:Name`."""
    return {
        driver.name: (driver, f"{file}:{driver.name}")
        for file in sorted(HERE.glob("drivers_*.py"))
        for driver in importlib.import_module(file.stem).DRIVERS
    }


class Results:
    """The records of one driver and seed. Each stage has a file, which all drivers share."""

    def __init__(self, folder: Path, driver: str, seed: int) -> None:
        self._folder, self._key = folder, {"driver": driver, "seed": seed}
        self.run = folder / f"{driver}-{seed}"

    def read(self, stage: str) -> list[dict]:
        file = self._folder / f"{stage}.jsonl"
        records = map(json.loads, file.read_text().splitlines() if file.exists() else [])
        return [record for record in records if self._key.items() <= record.items()]

    def add(self, stage: str, record: dict) -> None:
        with (self._folder / f"{stage}.jsonl").open("a") as file:
            file.write(json.dumps(self._key | record) + "\n")


def tether(*arguments: object) -> tuple[subprocess.CompletedProcess, dict[str, float]]:
    """Run the command, and time it together with its workers."""
    words = [str(word) for word in arguments]
    print(shlex.join(["tether", *words]), file=sys.stderr, flush=True)
    began, cpu_before = time.monotonic(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run([sys.executable, "-m", "tether", *words], stdout=subprocess.PIPE)
    cpu_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu_before
    return done, {"seconds": time.monotonic() - began, "cpu_seconds": cpu_seconds}


def victim_flags(driver: Driver) -> list[str]:
    return ["--batched", *(["--env", driver.base.env] if driver.base.env else [])]


def run(driver: Driver, victim: str, results: Results, options: argparse.Namespace) -> None:
    if not results.read("stress"):
        flags = [*driver.flags, *shlex.split(options.flags)]
        done, times = tether(
            *("stress", victim, *victim_flags(driver)),
            *("--highway-config", driver.base.highway_config, "--seed", options.seed, *flags),
            *("--out", results.run, "--overwrite", "--quiet"),
        )
        if done.returncode:
            sys.exit(f"The stress test of {driver.name} ended with status {done.returncode}.")
        results.add("stress", {"flags": flags, **times})
    if not results.read("causes"):
        summary = json.loads((results.run / "summary.json").read_text())
        if "causes" not in summary:
            sys.exit(f"{results.run} has no analysis of causes.")
        kept = "causes", "unexplained", "causes_seconds", "valid_failure_rate"
        cases = true_causes(results.run, driver, victim, options.seed)
        bugs = [bug.__name__ for bug in driver.bugs]
        results.add("causes", {"bugs": bugs, **{x: summary[x] for x in kept}, "cases": cases})


def gate(driver: Driver, victim: str, results: Results, options: argparse.Namespace) -> None:
    if not results.read("stress"):
        sys.exit(f"There is no run of {driver.name} with this seed. Use `run` first.")
    finished = {record["variant"] for record in results.read("gate")}
    for ending in driver.gated():
        variant = ending or scoring.UNREPAIRED
        if variant in finished or (options.variants and variant not in options.variants):
            continue
        done, times = tether(
            *("gate", results.run, "--victim", victim + ending, *victim_flags(driver)),
            *("--json", "--out", results.run.with_name(f"gate-{driver.name}{ending}")),
            *shlex.split(options.flags),
        )
        # Python's own exit status for an exception is 1 too, but then there is no result.
        if done.returncode not in (0, 1) or not done.stdout.strip():
            sys.exit(f"The gate gave no verdict on {victim + ending} (status {done.returncode}).")
        result = json.loads(done.stdout)
        verdict = {"status": done.returncode, "failed": scoring.failed_checks(result)}
        results.add(
            "gate",
            {"variant": variant, "flags": options.flags, **verdict, **times, "result": result},
        )


def main() -> None:
    drivers = all_drivers()
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("stage", choices=("run", "gate", "table"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("--drivers", nargs="+", choices=drivers, default=list(drivers))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--flags", default="", help="further flags for each stress test or gate")
    parser.add_argument("--variants", nargs="+", choices=scoring.VARIANTS)
    options = parser.parse_args()
    results = {name: Results(options.folder, name, options.seed) for name in options.drivers}
    if options.stage == "table":
        records = {
            stage: [record for each in results.values() for record in each.read(stage)]
            for stage in ("stress", "causes", "gate")
        }
        if not records["stress"]:
            sys.exit(f"{options.folder} has no results for these drivers and this seed.")
        print(scoring.tables(**records))
        return
    options.folder.mkdir(parents=True, exist_ok=True)
    _enable_compilation_cache()  # The replays then use what the stress test compiled.
    for name, each in results.items():
        {"run": run, "gate": gate}[options.stage](*drivers[name], each, options)


if __name__ == "__main__":
    main()
