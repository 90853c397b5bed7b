"""Collect experience, and account for episodes."""

from tether.rollout.collector import Collector, Rollout, begin, collect
from tether.rollout.episodes import Tally, measure

__all__ = ["Collector", "Rollout", "Tally", "begin", "collect", "measure"]
