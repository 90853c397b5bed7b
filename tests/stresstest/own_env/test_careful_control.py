"""`careful` in attacks that once led it into a conflict zone in which it then had to stop."""

from pathlib import Path

import pytest

import tether

CASES = Path(__file__).parents[2] / "data" / "faults" / "careful-at-the-intersection.jsonl"


@pytest.mark.extensive
def test_careful_takes_no_gap_that_another_car_can_close():
    results = tether.replay(CASES)
    assert [result["verdicts"]["at_fault"] for result in results] == [False] * 4
