"""A card for each finding, and as many of their animations as the page has room for."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from tether.driving.trajectory import Trajectory
from tether.report.formatting import clip

if TYPE_CHECKING:  # Importing `tether.store` loads JAX.
    from tether.store.summary import Cause, Finding, StressSummary

Category = Literal["kinds", "too_late", "off_road", "needless_braking"]
"""The key of the summary that lists a finding."""

_MARKS: dict[Category, tuple[str, str]] = {
    "kinds": ("kind", ""),
    "too_late": ("late", "L"),
    "off_road": ("off-road", "R"),
    "needless_braking": ("braking", "N"),
}
_INCIDENTS = {"off_road": "Leaves the road", "needless_braking": "Brakes for no reason and is hit"}
_CONTACTS = {"front": "Runs into a car", "side": "Steers into a car", "rear": "Cuts in and is hit"}
_RULES = {
    "following": "Runs into a car",
    "lane_change": "Steers into a car",
    "cut_in": "Cuts in and is hit",
    "failure_to_yield": "Fails to yield",
    "could_have_stopped": "Has priority, but could have stopped",
    "oncoming": "Drives into oncoming traffic",
    "reversing": "Reverses into a car",
    "obstacle": "Runs into an obstacle",
    "off_road": "Crashes off the road",
}


@dataclass(frozen=True)
class Card:
    """The part of the page that shows one finding."""

    anchor: str
    rank: str
    title: str
    finding: Finding
    category: Category | Literal["causes"]
    trajectory: Trajectory | None
    animation_left_out: bool = False
    html: str = ""
    cause: Cause | None = None
    """The one whose smallest case this is."""


def findings(summary: StressSummary) -> dict[Category, list[Finding]]:
    """Every finding that a report shows, in its order."""
    return {category: summary.get(category, []) for category in _MARKS}


def leading_finding(summary: StressSummary) -> Finding | None:
    """The worst finding. A report without causes shows it on its first screen."""
    return next((own[0] for own in findings(summary).values() if own), None)


def make_cards(summary: StressSummary, trajectories: Mapping[int, Trajectory]) -> list[Card]:
    def card(category: Category, n: int, finding: Finding) -> Card:
        (anchor, letter), trajectory = _MARKS[category], trajectories.get(finding["line"])
        if category == "off_road" and trajectory and trajectory.off_road_frame is not None:
            trajectory = replace(trajectory, contact=None, escape=None)
        title = _INCIDENTS.get(category) or _title(finding, trajectory)
        return Card(f"{anchor}-{n}", f"{letter}{n}", title, finding, category, trajectory)

    def of_cause(n: int, cause: Cause) -> Card:
        finding, rank = cause["smallest"], clip(cause["id"], 12)
        trajectory = trajectories.get(finding["line"])
        return Card(f"cause-{n}", rank, "", finding, "causes", trajectory, cause=cause)

    listed = findings(summary).items()
    return [
        *(of_cause(n, cause) for n, cause in enumerate(summary.get("causes", ()), 1)),
        *(card(category, n, x) for category, own in listed for n, x in enumerate(own, 1)),
    ]


def _title(finding: Finding, trajectory: Trajectory | None) -> str:
    """On a lane graph a kind begins with the rule that was broken, and elsewhere with the side."""
    contact = trajectory.contact if trajectory else None
    if contact and contact.side == "rear" and contact.reversing:
        return _RULES["reversing"]
    rule = finding["kind"].partition("/")[0]
    return _RULES.get(rule) or _CONTACTS.get(finding["contact"], "Contact")


def fit_cards(cards: Sequence[Card], draw: Callable[[Card], str], room: int) -> list[Card]:
    """Draw cards into `room` bytes: first every card's text, then animations, worst first."""
    fitted = []
    for card in cards:
        bare = replace(card, trajectory=None, animation_left_out=card.trajectory is not None)
        html = draw(bare)
        if len(html.encode()) > room:
            break
        room -= len(html.encode())
        fitted.append(replace(bare, html=html))
    for index, (bare, card) in enumerate(zip(fitted, cards, strict=False)):
        if card.trajectory:
            html = draw(card)
            room -= len(html.encode()) - len(bare.html.encode())
            if room < 0:
                break
            fitted[index] = replace(card, html=html)
    return fitted
