"""One mistake as the report shows it, with the nearest scene in which the victim does right."""

import numpy as np

from tether.driving.handling import Handling
from tether.store.summary import LocatedMistake, RightScene, SceneCar
from tether.stresstest.causes.discovery import puts_right
from tether.stresstest.causes.features import SIGHT_M
from tether.stresstest.causes.forecast import Forecast, Mistake
from tether.stresstest.causes.probing import Probes
from tether.stresstest.causes.situations import Situations, TraceTable, lanes_free
from tether.stresstest.causes.traces import VICTIM, Intents
from tether.stresstest.causes.variations import one_change_each, worth_probing
from tether.stresstest.causes.wording import describe_action, possible_actions


def located_mistake(
    table: TraceTable, played: Situations, probes: Probes, handling: Handling, family: str | None
) -> LocatedMistake:
    """Of one situation. A change of this `family` is preferred, as it is the cause's own."""
    row = int(played.row[0])
    return {
        "decision": int(table.decision[row]),
        "time_s": round(float(table.decision[row] * table.decision_s), 9),
        "action": describe_action(table.intents.side[row], table.intents.acceleration[row]),
        "safe": _safe_actions(table, played, handling),
        "cars": _cars(table, played),
        "nearest": _nearest(table, played, probes, handling, family),
    }


def _safe_actions(table: TraceTable, played: Situations, handling: Handling) -> list[str]:
    """Those that are a mistake towards no car."""
    cars = table.places(played)
    others = np.flatnonzero(cars.present[0])[1:]
    each = played.take(0 * others)
    each = each._replace(other=others, worst_case=each.worst_case & (others == each.other))
    forecast, (left, right) = Forecast(table, each, handling), lanes_free(cars)
    return [
        describe_action(side, pace)
        for side, pace in possible_actions(handling, cars.speed[0, VICTIM])
        if -left[0, VICTIM] <= side <= right[0, VICTIM]
        and (forecast.mistakes(Intents(side + 0 * others, pace + 0 * others)) == Mistake.NONE).all()
    ]


def _nearest(
    table: TraceTable, played: Situations, probes: Probes, handling: Handling, family: str | None
) -> RightScene | None:
    changes, each = zip(*one_change_each(table, played, probes.history > 1), strict=True)
    everything = Situations.joined(each)
    index = worth_probing(table, everything, handling)
    probed = probes.probe(everything.take(index))
    right = [
        (changes[index[probed.given[n]]], n) for n in np.flatnonzero(puts_right(table, probed))
    ]
    if not right:
        return None
    change, number = min(right, key=lambda pair: (pair[0].family != family, pair[0].size))
    return {
        "change": change.words,
        "action": describe_action(probed.side[number], probed.acceleration[number]),
        "cars": _cars(table, probed.situations.take(np.array([number]))),
    }


def _cars(table: TraceTable, situation: Situations) -> list[SceneCar]:
    """The victim, and then those in its sight."""
    cars = table.places(situation).map(lambda values: values[0])
    position, facing = table.paths.at(cars.path, cars.s, cars.lateral)
    roles = {VICTIM: "victim", int(situation.other[0]): "other"}
    seen = cars.present & (np.abs(position - position[VICTIM]) < SIGHT_M)
    return [
        {
            "role": roles.get(car, "third"),
            "x": round(float(position[car].real), 2),
            "y": round(float(position[car].imag), 2),
            "heading": round(float(np.angle(facing[car]) + cars.angle[car]), 3),
            "speed": round(float(cars.speed[car]), 2),
        }
        for car in np.flatnonzero(seen).tolist()
    ]
