"""Whether a hardening run met its goal, in words."""

from collections.abc import Iterator, Mapping

from tether.hardening.candidates import LEAST_SPEED_SHARE, least_return
from tether.hardening.proof import ATTACKS
from tether.hardening.settings import HardenSettings
from tether.report.formatting import number, percent
from tether.report.hardening import ATTACK_NAMES
from tether.store.harden_summary import AttackFigures, AttackName, PolicyFigures


def on_road(
    attacks: Mapping[AttackName, AttackFigures], is_straight: bool
) -> dict[AttackName, AttackFigures]:
    return {name: x for name, x in attacks.items() if ATTACKS[name].is_straight == is_straight}


def worst_fault_rate(attacks: Mapping[AttackName, AttackFigures]) -> float:
    return max(test["fault_rate"] for test in attacks.values())


def shortfalls(
    before: PolicyFigures, after: PolicyFigures, settings: HardenSettings
) -> Iterator[str]:
    """A sentence for each part of the goal that was not met."""
    for is_straight in (False, True):
        rates = {x: y["fault_rate"] for x, y in on_road(after["attacks"], is_straight).items()}
        if max(rates.values(), default=0) > settings.max_fault_rate:
            name = max(rates, key=rates.__getitem__)
            yield (
                f"Against {ATTACK_NAMES[name].lower()}, its fault rate is {percent(rates[name])}, "
                f"and the limit is {percent(settings.max_fault_rate)}. The crash was avoidable in "
                f"{percent(after['attacks'][name]['valid_failure_rate'])} of the episodes."
            )
    old, new = before["own_traffic"], after["own_traffic"]
    assert old and new
    if new["return"] < (least := least_return(old["return"], settings.min_return)):
        yield (
            f"Its return has fallen from {number(old['return'])} to {number(new['return'])}, and "
            f"it had to keep {number(least)}."
        )
    if new["crash_rate"] > old["crash_rate"]:
        yield (
            f"In its own traffic, it crashes in {percent(new['crash_rate'])} of the episodes, "
            f"against {percent(old['crash_rate'])} before."
        )
    if new["arrival_rate"] < old["arrival_rate"]:
        yield (
            f"It arrives in {percent(new['arrival_rate'])} of the episodes, against "
            f"{percent(old['arrival_rate'])} before."
        )
    if new["changed_share"] > settings.max_changed:
        yield (
            f"The guard changes {percent(new['changed_share'])} of its actions in its own traffic, "
            f"and the limit is {percent(settings.max_changed)}."
        )
    if new["mean_speed"] < LEAST_SPEED_SHARE * old["mean_speed"]:
        yield (
            f"Its speed has fallen by more than half, from {number(old['mean_speed'])} to "
            f"{number(new['mean_speed'])} m/s."
        )


def headline(before: PolicyFigures, after: PolicyFigures | None, is_met: bool) -> str:
    old = percent(worst_fault_rate(before["attacks"]))
    if not after:
        return f"The policy already passes, with a fault rate of {old}, and was left alone."
    return (
        f"The goal was {'met' if is_met else 'not met'}. The highest fault rate in any of its "
        f"tests was {old} before, and is {percent(worst_fault_rate(after['attacks']))} now."
    )


def cautions(
    tested: PolicyFigures, limit: float, lowest_speed: float, attackers_lowest: float
) -> Iterator[str]:
    """What a reader needs to know before believing the verdict, or before trying again."""
    in_env = worst_fault_rate(on_road(tested["attacks"], False))
    if in_env > limit and attackers_lowest < lowest_speed:
        yield (
            f"The policy's actions cannot make it slower than {lowest_speed:g} m/s, but attackers "
            "in its environment may be slower, so some faults are unavoidable. Give it lower "
            f"target_speeds, or give a --scenario with min_speed = {lowest_speed:g}."
        )
    for is_straight, road in (False, "In its environment"), (True, "On the straight road"):
        tests = on_road(tested["attacks"], is_straight)
        if not tests or worst_fault_rate(tests) > limit:
            continue
        if (highest := max(test["interval"][1] for test in tests.values())) > limit:
            yield (
                f"{road}, the tests were too short to be sure, since a fault rate of "
                f"{percent(highest)} is within their intervals. Run a full stress test."
            )
        if found := sum(test["valid_failures"] for test in tests.values()):
            yield (
                f"{road}, the searches still found failures that the policy could have avoided: "
                f"{found:,}. A longer search may learn to repeat them."
            )
