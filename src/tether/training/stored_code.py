"""The Python code that a run's config names, which `eval` and `resume` run."""

import importlib.machinery
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from tether.errors import InputError
from tether.policies.loaders.formats import parse_reference
from tether.training.config import Config, split_task
from tether.training.config_files import read_config
from tether.training.logging.display import console
from tether.user_code.references import UNNAMED, CodeReference


def announce_code(task: str | None, fixed: Mapping[str, str]) -> None:
    """Say which files are about to be run because a file names them, even in a quiet run."""
    for role, code in _code(task, fixed):
        console().print(f"Running {code.file or _module_file(code.source)}, for the {role} {code}")


def check_same_code(study: Config, member: Path, task: bool, fixed: bool) -> None:
    """One run of several may name no other task or fixed policy than their own config does."""
    own = read_config(member)
    for key, flag, used in (("task", "--task", task), ("fixed", "--fix", fixed)):
        if used and getattr(own, key) != getattr(study, key):
            raise InputError(
                f"{member} names the {key} {getattr(own, key)}, but the config.json above it names "
                f"{getattr(study, key)}. Choose with {flag}, or evaluate that folder by itself."
            )


def _code(task: str | None, fixed: Mapping[str, str]) -> Iterator[tuple[str, CodeReference]]:
    scheme, _, rest = (inner := split_task(task or "")[1]).partition(":")
    if scheme.lower() == "gym" and ":" in rest:
        yield "task", CodeReference.of(rest)
    elif rest and scheme.lower() not in ("gym", "jaxmarl"):
        yield "task", CodeReference.of(inner)
    for reference in map(parse_reference, fixed.values()):
        if isinstance(reference, CodeReference) and reference.source != UNNAMED:
            yield "fixed policy", reference


def _module_file(module: str) -> str:
    """It is found without importing anything."""
    places, found = [str(Path.cwd()), *sys.path], f"the module {module}"
    for part in module.split("."):
        if not (spec := importlib.machinery.PathFinder.find_spec(part, places)):
            return f"the module {module}"
        places, found = [str(Path(place, part)) for place in places], spec.origin or found
    return found
