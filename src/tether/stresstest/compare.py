"""Stress tests side by side."""

import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from tether.driving.registry import parse_scenario
from tether.errors import InputError, located, usable_path
from tether.settings import Rule, Share, Whole, convert, tidy_keys, to_data
from tether.store import check_format
from tether.store.folder import SUMMARY, is_env_run
from tether.store.summary import FORMAT, RATES, read_summary
from tether.stresstest.matching import matched_causes, stored_causes
from tether.stresstest.own_env.settings import stored_settings
from tether.training.config_files import read_config

_COUNTS = ("episodes", "train_steps", "valid_failures", "failure_kinds", "too_late_failures")
_OWN_TRAFFIC: dict[str, Any] = {
    "episodes": Whole, "crash_rate": Share, "fault_rate": Share, "off_road_rate": Share,
    "mean_speed": float, "return": float,
}  # fmt: skip
_Kinds = Annotated[
    tuple[Any, ...],
    Rule("a list of kinds", lambda kinds: all(isinstance(kind, dict) for kind in kinds)),
]


def compare_stress_tests(*runs: str | os.PathLike[str]) -> dict[str, Any]:
    """What `tether compare --json` prints. A figure that a run did not record is None."""
    if len(runs) < 2:
        raise InputError("give at least two runs of `tether stress` to compare.")
    columns = [_column(usable_path(run)) for run in runs]
    envs, scenarios = zip(*(_conditions(Path(run)) for run in runs), strict=True)
    same_env = all(env == envs[0] for env in envs)
    alike = same_env and all(scenario == scenarios[0] for scenario in scenarios)
    if not same_env:
        warnings.warn(
            "these runs had different environments or highway configs, so their rates differ too.",
            stacklevel=2,
        )
    elif not alike:
        warnings.warn(
            "these runs had different scenarios, so their rates differ too.", stacklevel=2
        )
    for column in (column for column in columns if column["interrupted"]):
        warnings.warn(f"{column['path']} was interrupted. A full run may find more.", stacklevel=2)
    names = dict.fromkeys(name for column in columns for name in column["kinds"] or ())
    kinds = {
        name: [None if c["kinds"] is None else c["kinds"].get(name, 0) for c in columns]
        for name in names
    }
    causes = matched_causes([column.pop("causes") for column in columns])
    rows = [{key: value for key, value in column.items() if key != "kinds"} for column in columns]
    return {"causes": causes, "runs": rows, "kinds": kinds, "same_scenario": alike}


def _column(folder: Path) -> dict[str, Any]:
    path = folder / SUMMARY
    if not path.is_file():
        what = f"{folder} has no {SUMMARY}" if folder.exists() else f"there is no folder {folder}"
        raise InputError(f"{what}. Give the folder of a run of `tether stress`.")
    summary = dict(read_summary(folder))
    with located(str(path)):
        check_format(summary.get("format"), FORMAT)
        if summary.get("campaign"):
            raise InputError("this is a campaign's. Give the folders of its jobs.")

        def field(key: str, hint: object, source: dict[str, object] = summary) -> Any:
            with located(key):
                return convert(source.get(key), hint)

        intervals, kinds = tidy_keys(summary.get("intervals", {})), field("kinds", _Kinds | None)
        rates: dict[str, float | None] = {name: field(name, Share | None) for name in RATES}
        baselines, causes = tidy_keys(summary.get("baselines", {})), stored_causes(summary)
        return {
            "path": str(folder),
            "victim": field("victim", str),
            **rates,
            "intervals": {
                name: list(field(name, tuple[Share, Share], intervals))
                for name, rate in rates.items()
                if rate is not None
            },
            "untrained_fault_rate": max(
                (field("fault_rate", Share, tidy_keys(team)) for team in baselines.values()),
                default=None,
            ),
            **{name: field(name, Whole | None) for name in _COUNTS},
            "limits_met": field("limits_met", bool),
            "interrupted": bool(field("interrupted", bool | None)),
            **_in_own_env(summary),
            "causes": causes,
            "unexplained_share": causes.unexplained_share if causes else None,
            "kinds": None
            if kinds is None
            else {field("kind", str, kind): field("cases", Whole, kind) for kind in kinds},
        }


def _in_own_env(summary: Mapping[str, object]) -> dict[str, object]:
    """The figures that only a run with --env has."""
    if summary.get("own_traffic") is None:
        return {}
    with located("own_traffic"):
        own = tidy_keys(summary["own_traffic"])
        intervals = convert(own.get("intervals", {}), Mapping[str, tuple[float, float]])
        figures = {name: convert(own.get(name), hint | None) for name, hint in _OWN_TRAFFIC.items()}
    with located("env"):
        env = convert(summary.get("env"), str | None)
    return {"env": env, "own_traffic": figures | {"intervals": to_data(intervals)}}


def _conditions(folder: Path) -> tuple[object, object]:
    """A run's environment, if it has one, and its scenario.

    What a victim sees is its own affair, and no difference between the tests.
    """
    if is_env_run(folder):
        settings = stored_settings(folder)
        config = {
            k: v for k, v in tidy_keys(settings["highway_config"]).items() if k != "observation"
        }
        return (settings["env"], settings["env_sha256"], config), settings["scenario"]
    stored = read_config(folder).task_options.get("scenario")
    with located(f"{folder}: scenario"):
        scenario = parse_scenario(stored)
    return None, scenario.for_comparison()
