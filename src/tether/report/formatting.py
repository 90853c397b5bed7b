"""Numbers and names as the page prints them."""

import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any, TypeGuard

MISSING = "\N{EN DASH}"

# Lone surrogates cannot be encoded, and control characters are not allowed in HTML.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f\ud800-\udfff]")


def is_number(value: object) -> TypeGuard[float]:
    return isinstance(value, Real) and math.isfinite(value)


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("\N{REPLACEMENT CHARACTER}", text)


def clip(text: str, most: int) -> str:
    """Cut the middle out, because a path is told by both of its ends."""
    if len(text) <= most:
        return text
    return f"{text[: most // 2]}…{text[-((most - 1) // 2) :]}"


def short_name(victim: str) -> str:
    """A victim's name without its folders."""
    return clip(re.split(r"[/\\]", victim.rstrip("/\\"))[-1] or victim, 60)


def team_name(name: str, own_env: bool = False) -> str:
    """A summary's `traffic` is not the policy's own traffic, so it is not shown under that name."""
    if own_env:
        return {"trained": "tuned", "traffic": "no attackers"}.get(name, name)
    return "IDM drivers" if name == "traffic" else name


def percent(rate: float | None) -> str:
    """A rate, which reads 0% or 100% only if it is exactly that."""
    if not is_number(rate):
        return MISSING
    if rate in (0, 1):
        return f"{rate:.0%}"
    if rate < 0.01:
        return f"{Decimal(f'{100 * rate:.2g}'):f}%"
    return ">99.9%" if rate > 0.9994 else f"{rate:.1%}"


def percent_range(interval: Sequence[float] | None) -> str:
    if not interval:
        return MISSING
    return f"{percent(interval[0]).removesuffix('%')} to {percent(interval[1])}"


def number(value: float | None) -> str:
    """Three significant digits, or every digit of a large number."""
    if not is_number(value):
        return MISSING
    return f"{value:,.0f}" if abs(value) >= 100 else f"{round(value, 4) + 0:.3g}"


def compact(value: float) -> str:
    """A number short enough for an axis, such as 250k."""
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if abs(value) >= size:
            return f"{value / size:.4g}{suffix}"
    return f"{value + 0:.4g}"


def count(amount: int, noun: str, plural: str | None = None) -> str:
    return f"{amount:,} {noun if amount == 1 else plural or noun + 's'}"


def band_name(low: float | None, high: float | None, unit: str, with_unit: bool = False) -> str:
    """The values from `low` up to `high`. Without a unit they are whole, and `high` is left out."""
    shown = f" {unit}" if with_unit and unit else ""
    if high is None:
        return "measured" if low is None else f"{low:g}{shown} or more"
    if not unit:
        low, high = low or 0, high - 1
    if low is None:
        return f"under {high:g}{shown}"
    return f"{low:g}" if low == high else f"{low:g} to {high:g}{shown}"


def duration(seconds: float | None) -> str:
    if not is_number(seconds):
        return MISSING
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def date(moment: str) -> str:
    """A time in UTC, from ISO 8601."""
    return f"{moment[:10]} {moment[11:16]} UTC"


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Nested settings as (dotted name, value) pairs."""
    for key, value in tree.items():
        name = f"{prefix}{key}"
        if isinstance(value, Mapping) and value:
            yield from flatten(value, f"{name}.")
        else:
            if not isinstance(value, str):
                value = json.dumps(value, ensure_ascii=False, default=str)
            yield clip(name, 100), clip(value, 600)
