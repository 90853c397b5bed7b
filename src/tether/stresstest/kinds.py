"""Sort shrunk failures into kinds, and say in a sentence what happens in each."""

from collections.abc import Sequence
from typing import NamedTuple

from tether.envs.highway import Scenario
from tether.stresstest.ledger import Failure
from tether.stresstest.verdicts import MoveName

_AFTER = {"braked": "braking", "sped up": "speeding up", "changed lane": "starting a lane change"}
_HITS = {
    "front": "runs into the back of",
    "side": "hits the side of",
    "rear": "is hit from behind by",
}
_DID = {"braked": "braked", "sped up": "sped up", "changed lane": "began to change lane"}


class Kind(NamedTuple):
    """Left and right are the same here."""

    contact: str
    victim_manoeuvre: MoveName
    other_manoeuvre: MoveName
    attackers: int
    """3 stands for 3 or more."""

    @staticmethod
    def of(failure: Failure, scenario: Scenario) -> "Kind":
        crash, attackers = failure.crash, failure.script.size(scenario)["attackers"]
        return Kind(crash.side, crash.victim_move.name, crash.other_move.name, min(attackers, 3))

    def __str__(self) -> str:
        return "/".join(map(str, self)).replace(" ", "-") + "+" * (self.attackers == 3)


def by_kind(failures: Sequence[Failure], scenario: Scenario) -> list[list[int]]:
    """Each kind's failures by their index, the smallest first.

    The worst kind leads: the one that needs the fewest attackers, and then hits hardest.
    """

    def size(index: int) -> tuple[int, ...]:
        script = failures[index].script
        return *script.size(scenario).values(), len(script.actions)

    kinds: dict[Kind, list[int]] = {}
    for index in sorted(range(len(failures)), key=size):
        kinds.setdefault(Kind.of(failures[index], scenario), []).append(index)
    return sorted(
        kinds.values(), key=lambda kind: (size(kind[0])[0], -failures[kind[0]].crash.closing_speed)
    )


def describe(failure: Failure, scenario: Scenario) -> str:
    crash, attackers = failure.crash, failure.script.size(scenario)["attackers"]
    own, theirs = crash.victim_move, crash.other_move
    opening = f"Holding its lane at {crash.speed:.0f} m/s"
    if own.name != "none":
        opening = f"At {crash.speed:.0f} m/s, {own.age_s:.1f} s after {_AFTER[own.name]}"
    car = "a background car" if crash.other > scenario.attackers else "a car"
    did = "is driving steadily"
    if theirs.name != "none":
        did = f"{_DID[theirs.name]} {theirs.age_s:.1f} s earlier"
    company = f"{attackers or 'no'} attacker{'s' * (attackers != 1)}"
    return (
        f"{opening}, the victim {_HITS[crash.side]} {car} that {did}, with {company} on the road."
    )
