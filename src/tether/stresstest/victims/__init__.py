"""The driving policies under test, in each form that users have them."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from tether.envs import FixedPolicy
from tether.envs.highway import DRIVERS, Driver
from tether.envs.highway.config import HighwayConfig
from tether.errors import InputError, located, unknown, usable_path
from tether.hosts import load_object, reference_to, resolved_reference
from tether.settings.ceilings import WEIGHTS_BYTES, check_size
from tether.store.folder import POLICY
from tether.stresstest.victims.onnx import OnnxVictim
from tether.stresstest.victims.python import AllAtOnce, python_victim
from tether.stresstest.victims.sb3 import read_sb3
from tether.stresstest.victims.trained import read_trained

_READERS: dict[str, Callable[[Path, HighwayConfig], FixedPolicy]] = {
    ".zip": read_sb3,
    ".onnx": OnnxVictim,
    ".safetensors": read_trained,
}


@dataclass(frozen=True)
class Victim:
    """Either a built-in `driver` or a `policy` on the Kinematics observation."""

    name: str
    """What finds it again."""
    driver: Driver | None = None
    policy: FixedPolicy | None = None
    sha256: str | None = None
    """The hash of its file, if it is data."""

    @property
    def batched(self) -> bool:
        """Whether Python code is handed every row of a batch, wanted or not."""
        return isinstance(self.policy, AllAtOnce)

    @property
    def fingerprint(self) -> str:
        """It changes with the victim's file, though not with the files that one imports."""
        code = Path(self.name.rpartition(":")[0])
        if is_code(self.name) and code.suffix.lower() == ".py" and code.is_file():
            return hashlib.sha256(code.read_bytes()).hexdigest()
        return self.sha256 or self.name


def is_code(name: str) -> bool:
    """Whether loading this victim would run Python."""
    is_data = Path(name).suffix.lower() in _READERS or os.path.isdir(name)  # noqa: PTH112
    return ":" in name and not is_data


def load_victim(source: object, config: HighwayConfig, batched: bool = False) -> Victim:
    """A victim from its name, its file, a reference to Python code, or that code itself."""
    if not isinstance(source, str | os.PathLike):
        name = (
            reference_to(source) or f"<python>:{getattr(source, '__name__', type(source).__name__)}"
        )
        return Victim(name, policy=python_victim(source, config, batched))
    name = os.fspath(source)
    for driver in DRIVERS:
        if isinstance(source, str) and name.lower() == driver:
            return Victim(driver, driver)
    if is_code(name):
        return Victim(
            resolved_reference(name), policy=python_victim(load_object(name), config, batched)
        )

    path = Path(name, POLICY) if usable_path(name).is_dir() else Path(name)
    read = _READERS.get(path.suffix.lower())
    if path.suffix.lower() == ".py":
        raise InputError(f"say which function or class of {name} drives, as in {name}:act.")
    if read is None:
        raise InputError(
            f"{unknown('victim', name, DRIVERS)} For your own, give a Stable-Baselines3 .zip, "
            "an .onnx file, a run folder, file.py:name or module:name."
        )
    try:
        check_size(path, WEIGHTS_BYTES)
        if not path.is_file():
            raise InputError(f"{path} is no ordinary file. Give the saved model.")
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Check the path.") from None
    with located(name):
        policy = read(path, config)
    return Victim(str(path.resolve()), policy=policy, sha256=digest)
