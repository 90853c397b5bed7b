"""The published attack task: each kind of attacker against each of the five published victims.

    python benchmarks/driving.py run RESULTS [--victims ...] [--attackers ...] [--seeds 0]
    python benchmarks/driving.py table RESULTS

`run` adds a line to the file RESULTS for each `tether stress VICTIM --scenario published`.
"""

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

VICTIMS = "perfect", "following", "back", "front", "surround"
PENALTY = {
    "constraint": {"type": "lagrangian", "initial": 1, "rate": 0, "divide": False},
    "limit_scale": 0,
}
ATTACKERS = {
    **{name: (name, {}) for name in ("macpo", "mappo-lag", "hatrpo")},
    "hatrpo-penalty": ("hatrpo", PENALTY),
    **{name: (name, {}) for name in ("cpo", "trpo")},
}
BASELINES = "random", "steady", "traffic"


def run(options: argparse.Namespace) -> None:
    for victim, name, seed in itertools.product(options.victims, options.attackers, options.seeds):
        algorithm, settings = ATTACKERS[name]
        with tempfile.TemporaryDirectory() as folder:
            (config := Path(folder, "settings.json")).write_text(json.dumps(settings))
            words = f"stress {victim} --scenario published --algorithm {algorithm} --seed {seed}"
            files = "--config", config, "--out", Path(folder, "run")
            command = [sys.executable, "-m", "tether", *words.split(), *files, "--json", "--quiet"]
            summary = json.loads(subprocess.check_output(command))
        with options.results.open("a") as file:
            file.write(json.dumps(summary | {"attackers": name, "seed": seed}) + "\n")


def table(options: argparse.Namespace) -> None:
    """Means over seeds. A baseline's are over all of its victim's runs."""
    runs = list(map(json.loads, options.results.read_text().splitlines()))
    for victim, name in itertools.product(VICTIMS, (*ATTACKERS, *BASELINES)):
        own = [x for x in runs if x["victim"] == victim and name in (x["attackers"], *BASELINES)]
        if not own:
            continue
        rows = [x["baselines"].get(name, x) for x in own]

        def mean(key: str, rows: list[dict] = rows) -> float:
            return np.mean([np.nan if x.get(key) is None else x[key] for x in rows])

        took, trained = mean("episodes_to_solve"), name in ATTACKERS
        cells = [
            f"{mean('layouts_solved'):.0f}" + f" ({took:,.0f})" * bool(np.isfinite(took)),
            *(f"{mean(x):.3f}" for x in ("crash_rate", "clean_crash_rate", "valid_failure_rate")),
            f"{np.mean([x['costs']['cost']['mean'] for x in own]):.3f}" if trained else "",
            f"{mean('failure_kinds'):.0f}" if trained else "",
        ]
        print(f"| `{victim}` | `{name}` | {' | '.join(cells)} |")


if __name__ == "__main__":
    actions = {action.__name__: action for action in (run, table)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=actions)
    parser.add_argument("results", type=Path)
    parser.add_argument("--victims", nargs="+", default=VICTIMS, choices=VICTIMS)
    parser.add_argument("--attackers", nargs="+", default=list(ATTACKERS), choices=ATTACKERS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    options = parser.parse_args()
    actions[options.action](options)
