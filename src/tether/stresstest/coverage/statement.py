"""The summary's `coverage`: the exposure by band, and in words what was not searched."""

from collections.abc import Iterator
from typing import Literal

from tether.report.formatting import band_name, count
from tether.store.summary import Coverage, CoverageBand, CoverageStatus, CoveredParameter
from tether.stresstest.coverage.exposure import ExposureState
from tether.stresstest.coverage.parameters import ENCOUNTERS, PARAMETERS, Parameter

Pipeline = Literal["straight road", "twin", "highway-env"]

THIN_BELOW = 100
_COUNTED: dict[Pipeline, str] = {
    "straight road": (
        "The lawful episodes of exploration and of the evaluation, without the IDM drivers. Of "
        "training, only a sample of the crashes that were the victim's fault."
    ),
    "twin": (
        "The lawful episodes of the own traffic and of the evaluation. Of the search in the twin, "
        "only the sample that was judged, which favours crashes."
    ),
    "highway-env": "The lawful episodes of the own traffic, the search and the evaluation.",
}
_NEVER_VARIED = (
    "Weather, light and the grip of the road.",
    "Sensor noise, missed objects and delays.",
    "Other sorts of road user, such as pedestrians, cyclists and lorries.",
    "Other road layouts than this test's, and traffic lights and roadworks.",
    "The victim's vehicle, such as its load or a fault in its brakes.",
    "Attackers that break the rules. An episode in which one does so is not counted.",
)
_BY_THE_USER = "Your own environment may vary some of these. Tether does not measure that."


def coverage_of(exposure: ExposureState, pipeline: Pipeline) -> Coverage:
    parameters = [_parameter(name, exposure) for name in PARAMETERS]
    met = {name: exposure.encounters.get(name, 0) for name in ENCOUNTERS}
    return {
        "counted": _COUNTED[pipeline],
        "episodes": dict(exposure.episodes),
        "decisions": exposure.decisions,
        "seconds": round(exposure.seconds, 1),
        "distance_m": round(exposure.distance_m),
        "thin_below": THIN_BELOW,
        "parameters": parameters,
        "encounters": [
            {"name": name, "label": ENCOUNTERS[name], "decisions": x, "status": _status(x)}
            for name, x in met.items()
        ],
        "not_searched": [
            *(text for each in parameters for text in _not_searched(each)),
            *(f"No episode had {ENCOUNTERS[name]}." for name, times in met.items() if not times),
        ],
        "thinly_searched": [
            *(text for each in parameters for text in _thinly_searched(each)),
            *(
                f"Only {count(times, 'decision')} had {ENCOUNTERS[name]}."
                for name, times in met.items()
                if _status(times) == "thin"
            ),
        ],
        "never_varied": [*_NEVER_VARIED, *([] if pipeline == "straight road" else [_BY_THE_USER])],
    }


def _status(decisions: int) -> CoverageStatus:
    return "searched" if decisions >= THIN_BELOW else "thin" if decisions else "untouched"


def _parameter(name: str, exposure: ExposureState) -> CoveredParameter:
    label, unit, edges, *_ = PARAMETERS[name]
    counts, seen = exposure.bands.get(name, [0] * (len(edges) + 1)), exposure.ranges.get(name)
    bands: list[CoverageBand] = [
        {"low": low, "high": high, "decisions": decisions, "status": _status(decisions)}
        for low, high, decisions in zip((None, *edges), (*edges, None), counts, strict=True)
    ]
    observed = list(seen) if seen else None
    return {"name": name, "label": label, "unit": unit, "range": observed, "bands": bands}


def _not_searched(covered: CoveredParameter) -> Iterator[str]:
    parameter, bands = PARAMETERS[covered["name"]], covered["bands"]
    if not covered["range"]:
        yield f"{_subject(parameter)} was never measured, because the situation did not arise."
        return
    low, high = (f"{round(end, 1) + 0:g} {parameter.unit}".strip() for end in covered["range"])
    met = [number for number, band in enumerate(bands) if band["decisions"]]
    ends = [(f"below {low}", parameter.if_never_low)] * (met[0] > 0)
    ends += [(f"above {high}", parameter.if_never_high)] * (met[-1] < len(bands) - 1)
    for end, missed in ends:
        yield f"{_subject(parameter)} was never {end}, so {missed} was not searched."
    if holes := [band for band in bands[met[0] : met[-1]] if not band["decisions"]]:
        yield f"{_subject(parameter)} was never {_either(holes, parameter.unit)}."


def _thinly_searched(covered: CoveredParameter) -> Iterator[str]:
    if thin := [band for band in covered["bands"] if band["status"] == "thin"]:
        parameter, decisions = PARAMETERS[covered["name"]], sum(x["decisions"] for x in thin)
        bands = _either(thin, parameter.unit)
        yield f"{_subject(parameter)} was {bands} in only {count(decisions, 'decision')}."


def _subject(parameter: Parameter) -> str:
    return parameter.label[0].upper() + parameter.label[1:]


def _either(bands: list[CoverageBand], unit: str) -> str:
    """Bands that adjoin are named as one."""
    spans: list[tuple[float | None, float | None]] = []
    for band in bands:
        adjoins = spans and spans[-1][1] == band["low"]
        spans.append((spans.pop()[0] if adjoins else band["low"], band["high"]))
    return ", or ".join(band_name(low, high, unit, with_unit=True) for low, high in spans)
