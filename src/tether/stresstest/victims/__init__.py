"""The policies under test, in each form that users have them."""

import hashlib
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from tether.driving.driver_names import DRIVERS, Driver
from tether.errors import InputError, unknown, usable_path
from tether.policies.guard import Guard, Guarded, GuardedPolicy, located_victim
from tether.policies.loaders import LoadedPolicy
from tether.policies.loaders.formats import READERS, file_sha256, parse_reference, read_model
from tether.policies.loaders.python import BatchedModel, BatchedPython, load_python
from tether.policies.spaces import PolicySpaces
from tether.user_code.loading import code_reference, load_object
from tether.user_code.references import CodeReference, DataReference, Reference

if TYPE_CHECKING:
    from tether.envs.wrappers.fixed_agents import FixedPolicy


@dataclass(frozen=True)
class Victim:
    """Either a built-in driver or a `policy` that acts on observations."""

    reference: Driver | Reference
    """What finds it again."""
    policy: "FixedPolicy | None" = None
    hashes: tuple[str, ...] = ()
    """The SHA-256 of its files, and then any by which an earlier release knew the same victim."""
    batched: bool = False
    """Whether Python code is handed every row of a batch, wanted or not."""
    warnings: tuple[str, ...] = ()
    """Reasons to doubt that a test of it says anything about the user's policy."""

    @property
    def name(self) -> str:
        return str(self.reference)

    @property
    def driver(self) -> Driver | None:
        return self.reference if isinstance(self.reference, str) else None

    @property
    def sha256(self) -> str | None:
        """Its fingerprint, if it is data."""
        return self.fingerprint if isinstance(self.reference, DataReference) else None

    @property
    def fingerprint(self) -> str:
        """It changes with the victim's files, though not with those that its code imports."""
        return self.fingerprints[0]

    @property
    def fingerprints(self) -> tuple[str, ...]:
        return self.hashes or (self.name,)


def victim_reference(source: object) -> Driver | Reference | None:
    """What a user's victim names, or None if it is a Python object itself."""
    if isinstance(source, CodeReference | DataReference):
        return source
    if not isinstance(source, str | os.PathLike):
        return None
    driver = next((x for x in DRIVERS if isinstance(source, str) and source.lower() == x), None)
    return driver or parse_reference(source)


def load_victim(source: object, spaces: PolicySpaces, batched: bool = False) -> Victim:
    """A victim from its name, its file, a reference to Python code, or that code itself."""
    reference = victim_reference(source)
    if isinstance(reference, str):
        return Victim(reference)
    if isinstance(reference, DataReference):
        victim, loaded = read_victim(reference.path, spaces)
        return replace(victim, warnings=_warnings(loaded))
    code, victim = load_object(reference) if reference else source, python_victim(reference, source)
    if isinstance(code, Guarded):
        inner = load_victim(located_victim(code), replace(spaces, compile=False), code.batched)
        victim = behind_guard(victim, inner, guard := Guard(code, spaces))
        assert inner.policy
        return replace(victim, policy=GuardedPolicy(inner.policy, guard))
    loaded = load_python(code, spaces, batched)
    batched = isinstance(loaded.policy, BatchedPython | BatchedModel)
    return replace(victim, policy=loaded.policy, batched=batched, warnings=_warnings(loaded))


def behind_guard(named: Victim, inner: Victim, guard: Guard) -> Victim:
    """The record of a `Guarded` victim, whose fingerprint changes with either of its parts."""
    if inner.driver:
        raise InputError(f"the built-in victim {inner.driver!r} cannot have a guard.")
    both = hashlib.sha256(f"{inner.fingerprint} {guard.sha256}".encode()).hexdigest()
    return replace(named, hashes=(both,), batched=inner.batched, warnings=inner.warnings)


def _warnings(loaded: LoadedPolicy) -> tuple[str, ...]:
    unmasked = (
        "The policy takes action masks, which only your own environment can give, so here it "
        "chooses among all actions. Test it with --env file.py:name."
    )
    return (*loaded.warnings, unmasked) if loaded.takes_masks else loaded.warnings


def python_victim(reference: CodeReference | None, source: object) -> Victim:
    """The reference and the hash of Python code, without a policy."""
    code = reference.resolved() if reference else code_reference(source)
    hashes = (file_sha256(code.file),) if code.file and code.file.is_file() else ()
    return Victim(code, hashes=hashes)


def read_victim(given: Path, spaces: PolicySpaces) -> tuple[Victim, LoadedPolicy]:
    """A victim from a model's file or a run folder, and all that the reader said of it."""
    path = given
    if usable_path(given).is_dir():
        from tether.store.folder import POLICY

        path = given / POLICY
    suffix = path.suffix.lower()
    if suffix == ".py":
        raise InputError(f"say which function or class of {given} drives, as in {given}:act.")
    if suffix not in READERS:
        raise InputError(
            f"{unknown('victim', str(given), DRIVERS)} For your own, give a Stable-Baselines3 "
            ".zip, an .onnx file, a run folder, file.py:name or module:name."
        )
    loaded = read_model(path, spaces, given)
    # A link is followed only if the file's own name says which format it has too.
    is_alike = (real := path.resolve()).suffix.lower() == suffix
    reference = DataReference(real if is_alike else path.parent.resolve() / path.name)
    return Victim(reference, loaded.policy, loaded.hashes, warnings=loaded.warnings), loaded
