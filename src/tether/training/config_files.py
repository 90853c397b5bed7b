"""Settings from files: the config.json of a run, and those that users give with --config."""

import dataclasses
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tether._version import __version__
from tether.algorithms.onpolicy.algorithm import OnPolicy
from tether.algorithms.presets import PRESETS, is_own, tidy_name
from tether.errors import InputError, located
from tether.settings import (
    build,
    read_settings,
    tidy_keys,
    update,
)
from tether.store import check_format
from tether.store.files import read_stored_json
from tether.store.folder import (
    CAMPAIGN,
    CONFIG,
    OTHER_RUNS,
    is_env_config,
    is_env_run,
    is_hardening_run,
)
from tether.training.config import FORMAT, Config, config_class, split_task, with_options
from tether.user_code.references import absolute_name, relative_name

SettingsSource = str | os.PathLike[str] | Mapping[str, object]

_UNRECORDED = (
    ("step", "final_kl_share", {"shrinking": "kl"}),
    ("constraint", "max_correction", {"lookahead": 1}),
)
"""A part, a key that tells its kind, and the values that earlier runs had."""


@dataclass(frozen=True)
class _StoredConfig(Config):
    """The config of a run whose algorithm is a user's code, read without that code."""

    unread: Mapping[str, object] = field(default_factory=dict)
    """The algorithm's settings, as plain data."""

    def record(self) -> dict[str, Any]:
        record = super().record()
        del record["unread"]
        return {**record, **self.unread, "tether": __version__}


def layered(
    base: Config,
    config: SettingsSource | None,
    discount: float | None = None,
    settings: Mapping[str, object] | None = None,
    **given: object,
) -> Config:
    """`base`, then a settings file, then the discount, then the rest. None means not given."""
    result = base
    if config is not None:
        data = config if isinstance(config, Mapping) else read_config_file(Path(config))
        with located("config" if isinstance(config, Mapping) else str(config)):
            result = with_config_file(base, data)
    if discount is not None:
        result = update(result, {"reward_discount": discount, "cost_discount": discount})
    changes = tidy_keys(settings or {}) | {k: v for k, v in given.items() if v is not None}
    if "task_options" in changes:
        with located("task_options"):
            changes["task_options"] = with_options(result.task_options, changes["task_options"])
    return update(result, changes)


def with_config_file(base: Config, data: Mapping[str, object]) -> Config:
    """`base` with the contents of a --config file, which must be for the same algorithm.

    A user's algorithm may have moved, so its class decides, and not where it was found.
    """
    if "task" in data and is_env_config(data):
        raise InputError("these settings are for `tether stress --env`. Give them to that command.")
    settings = _without_header(data)
    name = str(settings.pop("algorithm", base.algorithm))
    if not (is_own(name) and is_own(base.algorithm)) and tidy_name(name) != base.algorithm:
        raise InputError(f"these settings are for {name}, not {base.algorithm}.")
    if (kind := data.get("algorithm_class")) not in (None, tag := base.algorithm_class.tag):
        raise InputError(f"these settings are for an algorithm of the class {kind}, not {tag}.")
    return update(base, settings)


def read_config(folder: Path) -> Config:
    """A run's config. It imports nothing, so a user's algorithm has no parts in it."""
    path = folder / CONFIG
    if (folder / CAMPAIGN).exists():
        raise InputError(f"{folder} is a campaign. To go on with it, repeat its command.")
    if not path.is_file():
        raise InputError(f"{folder} has no {CONFIG}. Give the folder of a run of `tether train`.")
    if is_hardening_run(folder):
        raise InputError(
            f"{folder} is a hardening run, whose policy is hardened.zip. To go on with it, repeat "
            "its command, with --resume."
        )
    if is_env_run(folder):
        raise InputError(
            f"{folder} is a stress test in a highway-env environment, which trains no policy. "
            "Its summary.json and report.html hold the results. To go on with it, repeat its "
            "command, with --resume."
        )
    data = _with_paths(read_stored_json(path), lambda name: absolute_name(name, folder))
    with located(str(path)):
        check_format(data.get("format"), FORMAT)
        name, settings = str(data.get("algorithm", "")), _without_header(data)
        if not is_own(name):
            return build(config_class(type(PRESETS.get(tidy_name(name), OnPolicy()))), settings)
        known = {each.name for each in dataclasses.fields(Config)} & settings.keys()
        unread = {key: value for key, value in data.items() if key not in known}
        return build(_StoredConfig, {key: settings[key] for key in known} | {"unread": unread})


def stored_in(folder: Path, record: Mapping[str, object]) -> dict[str, object]:
    """A config's record with its paths relative to the run's folder, so that both can be moved."""
    return _with_paths(record, lambda name: relative_name(name, folder))


def read_config_file(path: Path) -> dict[str, object]:
    """Paths in a file that a person wrote stay relative to the working directory."""
    data = read_settings(path)
    if "tether" not in data:
        return data
    return _with_paths(data, lambda name: absolute_name(name, path.parent))


def _with_paths(record: Mapping[str, object], change: Callable[[str], str]) -> dict[str, object]:
    def changed(part: object, *keys: str) -> object:
        if isinstance(part, Mapping):
            return {k: changed(v) if k in (keys or part) else v for k, v in part.items()}
        return change(part) if isinstance(part, str) else part

    paths, task = ("algorithm", "fixed", "from_run"), record.get("task")
    result = {k: changed(v) if k in paths else v for k, v in record.items()}
    if (kind := OTHER_RUNS.get(str(task))) and "task_options" in record:
        result["task_options"] = changed(record["task_options"], *kind.path_options)
    elif isinstance(task, str):
        prefixes, inner = split_task(task)
        result["task"] = prefixes + change(inner)
    return result


def _without_header(data: Mapping[str, object]) -> dict[str, object]:
    settings = tidy_keys(data)
    check_format(settings.pop("format", FORMAT), FORMAT)
    settings.pop("algorithm_class", None)
    return _with_unrecorded(settings) if settings.pop("tether", None) else settings


def _with_unrecorded(stored: Mapping[str, object]) -> dict[str, object]:
    """A run's settings, with those that it had without recording them. Presets may have others."""
    settings = dict(stored)
    for part, beside, earlier in _UNRECORDED:
        if isinstance(given := settings.get(part), Mapping) and beside in given:
            settings[part] = {**earlier, **given}
    if isinstance(teams := settings.get("teams"), Mapping):
        own = {k: _with_unrecorded(v) for k, v in teams.items() if isinstance(v, Mapping)}
        settings["teams"] = {**teams, **own}
    return settings
