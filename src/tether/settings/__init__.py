"""Settings: frozen dataclasses that check themselves, and the files that users write them in."""

from tether.settings.code import Code
from tether.settings.files import parse_json, read_settings
from tether.settings.schedules import PositiveScheduled, Progress, Schedule, Scheduled, value_at
from tether.settings.schema import (
    Count,
    Fraction,
    FrozenDict,
    NonNegative,
    Positive,
    Rule,
    Seed,
    Settings,
    Share,
    Whole,
    at_most,
    build,
    changed,
    convert,
    tidy_keys,
    tidy_word,
    to_data,
    update,
    walk,
)
from tether.settings.text import read_lines, read_text

__all__ = [
    "Code",
    "Count",
    "Fraction",
    "FrozenDict",
    "NonNegative",
    "Positive",
    "PositiveScheduled",
    "Progress",
    "Rule",
    "Schedule",
    "Scheduled",
    "Seed",
    "Settings",
    "Share",
    "Whole",
    "at_most",
    "build",
    "changed",
    "convert",
    "parse_json",
    "read_lines",
    "read_settings",
    "read_text",
    "tidy_keys",
    "tidy_word",
    "to_data",
    "update",
    "value_at",
    "walk",
]
