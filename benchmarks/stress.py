"""Run whole stress tests as a user would, with an empty compilation cache, and time them.

    python benchmarks/stress.py [--aac FOLDER] [--seeds 0 1 2] [--only NAME...]

FOLDER holds dqn_baseline_1M.zip from github.com/edoardoensoli/AAC-Highway and a
highway-config.json with the settings that it was trained with. Run nothing else meanwhile.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TETHER = [sys.executable, "-m", "tether"]
EXAMPLE = f"{Path(__file__).parents[1] / 'examples/driver.py'}:drive"
CROWDED = str(Path(__file__).with_name("crowded.toml"))
RUNS = {
    "masks": ["perfect", "--scenario", "published", "--rule-masks"],
    "python": [EXAMPLE],
    "crowded": [EXAMPLE, "--scenario", CROWDED, "--steps", "20000", "--episodes", "100"],
}
FIGURES = (
    "crash_rate", "clean_crash_rate", "fault_rate", "valid_failure_rate", "valid_failures",
    "too_late_failures", "failure_kinds", "layouts_solved", "episodes_to_solve", "cases",
    "unrepeatable_cases",
)  # fmt: skip


def measure(arguments: list[str], folder: Path) -> dict[str, object]:
    """The summary's main figures, with the time and memory of the whole process."""
    out, began = folder / "run", time.perf_counter()
    process = subprocess.Popen(
        [*TETHER, "stress", *arguments, "--out", str(out), "--quiet"],
        env=os.environ | {"JAX_COMPILATION_CACHE_DIR": str(folder / "cache")},
        stdout=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    wall = time.perf_counter() - began
    if status:
        sys.exit(f"tether stress {' '.join(arguments)} failed")
    summary = json.loads((out / "summary.json").read_text())
    first, *_, last = map(json.loads, (out / "metrics.jsonl").read_text().splitlines())
    steps, cpu_s = (last[key] - first[key] for key in ("steps", "cpu_seconds"))
    goal = "fault_rate" if summary["goal"] == "fault" else "clean_crash_rate"
    return {
        **{key: summary[key] for key in FIGURES if key in summary},
        "kinds_confirmed": sum(kind["confirmed"] is True for kind in summary["kinds"]),
        "report_kib": (out / "report.html").stat().st_size // 2**10,
        "baselines": {name: rates[goal] for name, rates in summary["baselines"].items()},
        "costs": {name: round(cost["mean"], 4) for name, cost in summary["costs"].items()},
        "wall_s": round(wall),
        "compile_s": round(summary["compile_seconds"]),
        "peak_mib": usage.ru_maxrss // (2**20 if sys.platform == "darwin" else 2**10),
        "cpu_s": round(usage.ru_utime + usage.ru_stime),
        "search_steps_per_cpu_s": round(steps / cpu_s),
    }


def replay(folder: Path, count: int, *flags: str) -> dict[str, float]:
    """Replay cases spread evenly over the run's, with a compilation cache of their own."""
    lines, some = (folder / "run/cases.jsonl").read_text().splitlines(), folder / "some.jsonl"
    some.write_text("".join(lines[n * len(lines) // count] + "\n" for n in range(count)))
    began = time.perf_counter()
    done = subprocess.run(
        [*TETHER, "replay", str(some), "--json", *flags],
        env=os.environ | {"JAX_COMPILATION_CACHE_DIR": tempfile.mkdtemp(dir=folder)},
        capture_output=True,
        text=True,
    )
    wall = time.perf_counter() - began
    crashed = sum(json.loads(line)["crashed"] for line in done.stdout.splitlines())
    return {"cases": count, "crashed": crashed, "wall_s": round(wall, 1)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--aac", type=Path, metavar="FOLDER")
    parser.add_argument("--seeds", nargs="+", default=["0"])
    parser.add_argument("--only", nargs="+", choices=["aac", *RUNS])
    options, extra = parser.parse_known_args()
    runs = dict(RUNS)
    if options.aac:
        model, config = options.aac / "dqn_baseline_1M.zip", options.aac / "highway-config.json"
        runs = {"aac": [str(model), "--highway-config", str(config)], **runs}
    elif "aac" in (options.only or ()):
        parser.error("aac needs --aac FOLDER")
    for name in options.only or runs:
        for seed in options.seeds:
            with tempfile.TemporaryDirectory() as folder:
                figures = measure([*runs[name], "--seed", seed, *extra], Path(folder))
                if name == "aac":
                    figures["replay"] = replay(Path(folder), 1000)
                    figures["in_highway_env"] = replay(Path(folder), 200, "--in-highway-env")
            print(json.dumps({"run": name, "seed": int(seed), **figures}), flush=True)


if __name__ == "__main__":
    main()
