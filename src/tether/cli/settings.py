"""Turn `--limit`, `--task.*` and the flags of an algorithm's settings into Python arguments."""

import contextlib
import io
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import tyro

from tether.errors import InputError, located, unknown
from tether.onpolicy import OnPolicy
from tether.settings import NonNegative, convert, to_data


def parse_limits(given: Sequence[str] | None) -> float | dict[str, float] | None:
    if not given:
        return None
    limits: dict[str, float] = {}
    for text in given:
        name, _, value = text.rpartition("=")
        with located(f"--limit {text}"):
            if name in limits or (not name and len(given) > 1):
                raise InputError("give each cost one limit, as NAME=VALUE.")
            limits[name] = convert(value, NonNegative)
    return limits.get("", limits)


def parse_sweep(given: str | bool | None) -> Any:
    """`[NAME=]A,B,...` as the `sweep` of `stress`, which checks it."""
    if not isinstance(given, str):
        return given
    name, _, values = given.rpartition("=")
    return {name.strip(): values.split(",")} if name else values.split(",")


def parse_settings(
    words: Sequence[str], learner: OnPolicy, own_flags: Sequence[str], task_options: bool
) -> dict[str, Any]:
    """What the flags that argparse left over change, as the `settings` of `train` and `stress`."""
    known = list(_flags(to_data(learner)))
    switches = {flag.replace("--", "--no-") for flag in known}
    settings: dict[str, Any] = {}
    for typed, values in _split(words):
        flag = typed.replace("_", "-")
        if task_options and flag.startswith("--task."):
            if len(values) > 1:
                raise InputError(f"{flag} takes one value, but got {' '.join(values)}.")
            settings.setdefault("task_options", {})[flag[7:]] = values[0] if values else True
        elif flag in known or flag in switches:
            with located(flag):
                learner = _with_flag(learner, flag, values)
        else:
            raise unknown("option", typed, [*known, *own_flags])
    return {**settings, **to_data(learner)}


def describe_settings(name: str, learner: OnPolicy) -> str:
    """Every flag with its help and its default."""
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        _parse(learner, ["--help"], prog=f"tether train {name} TASK")
    return text.getvalue()


def _with_flag(learner: OnPolicy, flag: str, values: list[str]) -> OnPolicy:
    # tyro would print an error of its own, several lines long, and exit.
    try:
        with contextlib.redirect_stderr(io.StringIO()):
            return _parse(learner, [flag, *values])
    except SystemExit as stop:
        cause: BaseException | None = stop
        while cause and not isinstance(cause, InputError):
            cause = cause.__context__
        problem = f"cannot be {' '.join(values)!r}" if values else "needs a value"
        raise InputError(str(cause or f"{problem}. See `tether list settings`.")) from None


def _parse(learner: OnPolicy, words: list[str], **options: Any) -> OnPolicy:
    # A preset has chosen its parts already, so they need no subcommands.
    parsed: OnPolicy = tyro.cli(
        OnPolicy, default=learner, args=words, config=(tyro.conf.AvoidSubcommands,), **options
    )
    return parsed


def _split(words: Sequence[str]) -> list[tuple[str, list[str]]]:
    flags: list[tuple[str, list[str]]] = []
    for word in words:
        if word.startswith("--"):
            flag, equals, value = word.partition("=")
            flags.append((flag, [value] if equals else []))
        elif flags:
            flags[-1][1].append(word)
        else:
            raise InputError(f"unexpected {word!r}. Settings come last, each as --name VALUE.")
    return flags


def _flags(data: Mapping[str, Any], prefix: str = "--") -> Iterator[str]:
    for key, value in data.items():
        flag = prefix + key.replace("_", "-")
        if isinstance(value, Mapping):
            yield from _flags(value, flag + ".")
        elif key not in ("type", "constraint"):
            yield flag
