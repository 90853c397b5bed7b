"""Count the recorded episodes that play differently in float32, in which attackers are trained.

python benchmarks/precision.py
"""

import sys
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))

from support.traces import recorded_batches, replay


def main() -> None:
    for dtype in (np.float64, np.float32):
        total = discrete = endings = 0
        errors = []
        for task, episodes in recorded_batches().items():
            _, history = replay(task, episodes, dtype)
            for index, episode in enumerate(episodes):
                same, error = True, 0.0
                for wanted, (state, _) in zip(episode["steps"], history, strict=False):
                    gaps = {
                        key: np.abs(
                            getattr(state.cars, key)[index]
                            - np.array([car[key] for car in wanted["vehicles"]], float)
                        )
                        for key in (
                            "x",
                            "y",
                            "heading",
                            "speed",
                            "target_lane",
                            "target_speed",
                            "crashed",
                        )
                    }
                    same &= state.victim_action[index] == wanted["victim_action"]
                    same &= not any(gaps[key].any() for key in list(gaps)[4:])
                    error = max(error, *(gap.max() for gap in gaps.values()))
                total, discrete = total + 1, discrete + (not same)
                endings += bool(gaps["crashed"][task.victim])
                errors.append(error)
        print(
            f"{dtype.__name__}: of {total} episodes, {discrete} differ in an action, a target or a "
            f"crash, and {endings} in whether the victim crashed. {sum(e > 0.01 for e in errors)} "
            f"are over 1 cm off; the largest state error has median {np.median(errors):.1e} and "
            f"maximum {max(errors):.1e}."
        )


if __name__ == "__main__":
    main()
