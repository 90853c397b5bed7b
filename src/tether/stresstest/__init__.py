"""Stress tests: train attackers against a driving policy, and replay what they find."""

from tether.stresstest.comparing import compare
from tether.stresstest.exporting import export
from tether.stresstest.replaying import replay
from tether.stresstest.search import StressResult, stress

__all__ = ["StressResult", "compare", "export", "replay", "stress"]
