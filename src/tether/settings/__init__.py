"""Settings: frozen dataclasses that check themselves, and the files that users write them in."""

from tether.settings.files import parse_json, read_settings, read_text
from tether.settings.schema import (
    Count,
    FrozenDict,
    NonNegative,
    Positive,
    Rule,
    Seed,
    Settings,
    Share,
    Whole,
    build,
    convert,
    tidy_keys,
    to_data,
    update,
)

__all__ = [
    "Count",
    "FrozenDict",
    "NonNegative",
    "Positive",
    "Rule",
    "Seed",
    "Settings",
    "Share",
    "Whole",
    "build",
    "convert",
    "parse_json",
    "read_settings",
    "read_text",
    "tidy_keys",
    "to_data",
    "update",
]
