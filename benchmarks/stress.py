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
PUBLISHED = ["following", "--scenario", "published"]
RUNS = {
    "masks": ["perfect", "--scenario", "published", "--rule-masks"],
    "macpo": PUBLISHED,
    **{name: [*PUBLISHED, "--algorithm", name] for name in ("cpo", "trpo", "hatrpo", "mappo-lag")},
    "careful": ["careful"],
    "idm": ["idm"],
}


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
    keys = "crash_rate", "clean_crash_rate", "fault_rate", "layouts_solved", "episodes_to_solve"
    return {
        **{key: summary[key] for key in (*keys, "cases", "unrepeatable_cases") if key in summary},
        "baselines": {name: rates[goal] for name, rates in summary["baselines"].items()},
        "costs": {name: round(cost["mean"], 4) for name, cost in summary["costs"].items()},
        "wall_s": round(wall),
        "compile_s": round(summary["compile_seconds"]),
        "peak_mib": usage.ru_maxrss // (2**20 if sys.platform == "darwin" else 2**10),
        "cpu_s": round(usage.ru_utime + usage.ru_stime),
        "training_steps_per_cpu_s": round(steps / cpu_s),
    }


def confirmed(run: Path) -> int:
    """How many of the saved cases crash in the real highway-env."""
    command = [*TETHER, "replay", str(run), "--in-highway-env", "--json"]
    lines = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
    return sum(json.loads(line)["crashed"] for line in lines)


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
                    figures["crash_in_highway_env"] = confirmed(Path(folder, "run"))
            print(json.dumps({"run": name, "seed": int(seed), **figures}), flush=True)


if __name__ == "__main__":
    main()
