"""Whether a policy still gets somewhere in ordinary traffic."""

import math
from collections.abc import Sequence

import numpy as np

from tether.report.formatting import count, percent
from tether.store.gate_summary import ProgressCheck
from tether.stresstest.gate.bench import Drive

_SETTLING_S, _ENDING_S, _STANDSTILL, _LEAST_REFERENCE = 2.0, 3.0, 0.1, 0.2
_MOVING_M_S = 1.0


def check_progress(
    drives: Sequence[Drive], speed_range: tuple[float, float], decision_s: float, least: float
) -> ProgressCheck:
    """Progress is the lower of two shares: of the traffic's speed, and of episodes without a halt.

    Speeds count from the slowest that the actions allow. The traffic's is taken at the start,
    before the policy can hold it up. One that waits for ever may be quick until it halts.
    """
    slowest, fastest = speed_range
    others = np.concatenate([x.traffic_speeds for x in drives])
    moving = others[others > _MOVING_M_S]
    reference = float(moving.mean()) if len(moving) else slowest
    reference = min(max(reference, slowest + _LEAST_REFERENCE * (fastest - slowest)), fastest)

    settling, ending = (math.ceil(seconds / decision_s) for seconds in (_SETTLING_S, _ENDING_S))
    driven = [x.speeds for x in drives if len(x.speeds)] or [np.zeros(1)]
    # Each episode counts alike, or those with a long wait would outweigh those that get through.
    speed = float(np.mean([x[min(settling, len(x) // 2) :].mean() for x in driven]))
    standstill = float(np.mean([x[-ending:].mean() < _STANDSTILL * reference for x in driven]))
    evidence = f"In {count(len(drives), 'episode')} its mean speed was {speed:.1f} m/s"
    if reference > slowest:
        share = max((speed - slowest) / (reference - slowest), 0.0)
        evidence += (
            f". That scores {share:.0%}, where its slowest, {slowest:.1f} m/s, scores 0% and the "
            f"traffic's {reference:.1f} m/s scores 100%."
        )
    else:
        share, evidence = 1.0, f"{evidence}. Its actions cannot change its speed."
    progress = min(share, 1 - standstill)
    return {
        "passed": progress >= least,
        "verdict": "makes progress" if progress >= least else "too slow",
        "description": "The policy drives in ordinary traffic, with no attacker.",
        "evidence": f"{evidence} It ended {1 - standstill:.0%} of them on the road and moving. "
        f"Each share must be at least {percent(least)}.",
        "episodes": len(drives),
        "progress": progress,
        "mean_speed": speed,
        "slowest_speed": slowest,
        "reference_speed": reference,
        "standstill_rate": standstill,
    }
