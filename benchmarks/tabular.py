"""Train on the small constrained problems, and evaluate each policy exactly.

python benchmarks/tabular.py [--steps N] [--seeds N]
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.tabular import PROBLEMS, solve


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    print("| Problem | Algorithm | Return / optimum | Cost / limit |\n|---|---|---|---|")
    for name, problem in PROBLEMS.items():
        for algorithm in ("cpo", "trpo") if problem["n_agents"] == 1 else ("macpo", "hatrpo"):
            with tempfile.TemporaryDirectory() as folder:
                shares = [
                    solve(algorithm, name, Path(folder, str(seed)), options.steps, seed)
                    for seed in range(options.seeds)
                ]
            ranges = [f"{min(each):.2f} to {max(each):.2f}" for each in np.transpose(shares)]
            print(f"| {name} | `{algorithm}` | {' | '.join(ranges)} |", flush=True)


if __name__ == "__main__":
    main()
