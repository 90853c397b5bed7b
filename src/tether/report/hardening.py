"""The rows and the plot of a hardening run's report."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Literal

from tether.report.formatting import number, percent
from tether.report.plots import Plot, axis, rate_axis

if TYPE_CHECKING:  # Importing `tether.store` loads JAX.
    from tether.store.harden_summary import AttackName, HardenSummary

ATTACK_NAMES: dict[AttackName, str] = {
    "fresh": "Fresh attackers",
    "warm_started": "Warm-started attackers",
    "explorer": "The explorer",
    "straight_fresh": "Fresh attackers on the straight road",
    "straight_warm_started": "Warm-started attackers on the straight road",
    "straight_explorer": "The explorer on the straight road",
}
_Figure = Literal["crash_rate", "arrival_rate", "mean_speed", "return", "changed_share"]
_OWN_TRAFFIC: dict[_Figure, tuple[str, Callable[[float], str]]] = {
    "crash_rate": ("Crash rate", percent),
    "arrival_rate": ("Arrivals", percent),
    "mean_speed": ("Speed in m/s", number),
    "return": ("Return", number),
    "changed_share": ("Actions that the guard changes", percent),
}
_ONLY_IF_ANY = "arrival_rate", "changed_share"


def own_traffic_rows(summary: HardenSummary) -> Iterator[tuple[str, str, str]]:
    """Each figure's name, and its value and interval before and after."""
    both = [x["own_traffic"] for x in (summary["before"], summary["after"]) if x]
    if len(measured := [x for x in both if x]) < 2:
        return
    for key, (name, shown) in _OWN_TRAFFIC.items():
        if key not in _ONLY_IF_ANY or any(x[key] for x in measured):
            ends = (" to ".join(map(shown, x["intervals"].get(key, ()))) for x in measured)
            before, after = (
                shown(x[key]) + f" ({text})" * bool(text)
                for x, text in zip(measured, ends, strict=True)
            )
            yield name, before, after


def remaining_causes(summary: HardenSummary) -> list[tuple[AttackName, str]]:
    """Those that the tests of the hardened policy named, each with its test."""
    tests = summary["after"]["attacks"] if summary["after"] else {}
    return [(name, cause) for name, test in tests.items() for cause in test["causes"]]


def candidates_plot(summary: HardenSummary) -> Plot | None:
    """Its axes alone. The template draws a point for each candidate."""
    if not (candidates := summary["candidates"]):
        return None
    returns, limit = [x["mean_return"] for x in candidates], summary["max_fault_rate"]
    faults = rate_axis(max(limit, *(x["fault_rate"] for x in candidates)))
    title, label = "Fault rate against return, during training", "return in its own traffic"
    return Plot(title, label, axis(min(returns), max(returns)), faults, (), limit)
