"""`tether.compare`: stress tests side by side."""

import os
import warnings
from pathlib import Path
from typing import Annotated, Any

from tether.errors import InputError, located
from tether.settings import Rule, Share, Whole, convert, parse_json, read_text, tidy_keys
from tether.store import check_format
from tether.store.folder import SUMMARY
from tether.stresstest.summary import FORMAT, RATES
from tether.training.config import read_config

_COUNTS = ("episodes", "train_steps", "valid_failures", "failure_kinds", "too_late_failures")
_Kinds = Annotated[
    tuple[Any, ...],
    Rule("a list of kinds", lambda kinds: all(isinstance(kind, dict) for kind in kinds)),
]


def compare(*runs: str | os.PathLike[str]) -> dict[str, Any]:
    """What `tether compare --json` prints. A figure that a run did not record is None."""
    if len(runs) < 2:
        raise InputError("give at least two runs of `tether stress` to compare.")
    columns = [_column(Path(run)) for run in runs]
    scenarios = [_comparable(read_config(Path(run)).task_options.get("scenario")) for run in runs]
    alike = all(_agree(scenario, scenarios[0]) for scenario in scenarios)
    if not alike:
        warnings.warn(
            "these runs had different scenarios, so their rates differ too.", stacklevel=2
        )
    names = dict.fromkeys(name for column in columns for name in column["kinds"] or ())
    kinds = {
        name: [None if c["kinds"] is None else c["kinds"].get(name, 0) for c in columns]
        for name in names
    }
    rows = [{key: value for key, value in column.items() if key != "kinds"} for column in columns]
    return {"runs": rows, "kinds": kinds, "same_scenario": alike}


def _column(folder: Path) -> dict[str, Any]:
    path = folder / SUMMARY
    if not path.is_file():
        raise InputError(f"{folder} has no {SUMMARY}. Give the folder of a run of `tether stress`.")
    text = read_text(path)
    with located(str(path)):
        summary = tidy_keys(parse_json(text))
        check_format(summary.get("format"), FORMAT)

        def field(key: str, hint: Any, source: dict[str, Any] = summary) -> Any:
            with located(key):
                return convert(source.get(key), hint)

        intervals, kinds = tidy_keys(summary.get("intervals", {})), field("kinds", _Kinds | None)
        rates = {name: field(name, Share | None) for name in RATES}
        return {
            "path": str(folder),
            "victim": field("victim", str),
            **rates,
            "intervals": {
                name: list(field(name, tuple[Share, Share], intervals))
                for name, rate in rates.items()
                if rate is not None
            },
            **{name: field(name, Whole | None) for name in _COUNTS},
            "limits_met": field("limits_met", bool),
            "interrupted": bool(field("interrupted", bool | None)),
            "kinds": None
            if kinds is None
            else {field("kind", str, kind): field("cases", Whole, kind) for kind in kinds},
        }


def _comparable(scenario: Any) -> Any:
    """What a victim sees is its own affair, and no difference between the tests."""
    if isinstance(scenario, dict) and isinstance(scenario.get("highway"), dict):
        return scenario | {"highway": scenario["highway"] | {"observation": None}}
    return scenario


def _agree(first: Any, second: Any) -> bool:
    """On the keys that both have: a later release may record more."""
    if isinstance(first, dict) and isinstance(second, dict):
        return all(_agree(first[key], second[key]) for key in first.keys() & second.keys())
    return bool(first == second)
