"""Read JSON, YAML and TOML as people save them. Nothing in a file is ever run."""

import ast
import codecs
import json
import os
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from tether.errors import InputError, located, usable_path


def read_text(path: str | os.PathLike[str]) -> str:
    """The text of a UTF-8 or UTF-16 file, with plain line ends."""
    try:
        raw = usable_path(path).read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    encoding = "utf-8-sig"
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif b"\0" in raw[:2]:
        encoding = "utf-16-be" if raw[0] == 0 else "utf-16-le"
    try:
        return raw.decode(encoding).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 or UTF-16 text. Save it as UTF-8.") from None


def read_settings(path: str | os.PathLike[str]) -> dict[str, Any]:
    """The keys and values in a settings file, whose extension gives its language."""
    text = read_text(path)
    parsers = {".json": parse_json, ".yaml": _parse_yaml, ".yml": _parse_yaml, ".toml": _parse_toml}
    with located(str(path)):
        parse = parsers.get(Path(path).suffix.lower())
        if parse is None:
            raise InputError("settings must be in a .json, .yaml or .toml file. Rename it.")
        if not text.strip():
            raise InputError("the file is empty. Fill it in, or leave it out.")
        data = parse(text)
        if not isinstance(data, dict):
            raise InputError("expected keys with values at the top of the file.")
    return data


def parse_json(text: str) -> Any:
    """JSON, or a dictionary pasted from Python. A repeated key is refused."""
    try:
        return json.loads(text, object_pairs_hook=_without_repeats)
    except RecursionError:
        raise InputError("the JSON is nested too deeply.") from None
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " if "\n" in text.strip() else ""
        problem = f"not valid JSON at {line}column {error.colno} ({error.msg}). Correct it there."
    except InputError:
        raise
    except ValueError:
        raise InputError("a number has thousands of digits. Shorten it.") from None
    try:
        tree = ast.parse(text.strip(), mode="eval")
        data = ast.literal_eval(tree)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise InputError(problem) from None
    for node in ast.walk(tree):
        if isinstance(node, ast.Dict):
            _without_repeats((ast.literal_eval(key), None) for key in node.keys if key)
    return data


def _without_repeats(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, Any]:
    data = {}
    for key, value in pairs:
        if key in data:
            raise InputError(f"the key {key!r} is given twice. Keep one.")
        data[key] = value
    return data


class _YamlLoader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        _without_repeats((k.value, None) for k, _ in node.value if isinstance(k, yaml.ScalarNode))
        return super().construct_mapping(node, deep)


def _parse_yaml(text: str) -> Any:
    try:
        return yaml.load(text, _YamlLoader)
    except InputError:
        raise
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f" at line {mark.line + 1}" if mark else ""
        problem = getattr(error, "problem", None) or str(error).partition("\n")[0]
        raise InputError(f"not valid YAML{line} ({problem}). Correct it there.") from None


def _parse_toml(text: str) -> Any:
    try:
        return tomllib.loads(text)
    except ValueError as error:
        raise InputError(f"not valid TOML: {error}. Correct it there.") from None
