"""A hardening run's folder: the files that it adds to a run's usual ones, and its config."""

import contextlib
import os
from pathlib import Path

from tether._version import __version__
from tether.errors import InputError, located, usable_path
from tether.hardening.settings import HardenSettings
from tether.policies.loaders.sb3.normalisation import expected_name
from tether.settings import to_data
from tether.store.files import check_format, read_stored_json
from tether.store.folder import CONFIG, HARDEN_TASK, RunFolder, is_hardening_run
from tether.stresstest.gate.results import cleared_folder
from tether.stresstest.own_env.config import EnvStressConfig, env_sha256
from tether.stresstest.victims import Victim, victim_reference
from tether.user_code.loading import code_reference
from tether.user_code.references import CodeReference, relative_name

FORMAT = 1
HARDENED_ZIP, HARDENED_ONNX, HARDENED_PY = "hardened.zip", "hardened.onnx", "hardened.py"
GUARDED = "policy"
"""The name of the guarded victim in the last of those."""
GATE_FOLDERS = {False: "gate", True: "gate-straight"}
"""By whether the gate is on the straight road."""
STATISTICS = expected_name(Path(HARDENED_ZIP))
_POLICY_FILES = HARDENED_ZIP, HARDENED_ONNX, HARDENED_PY, STATISTICS
_IN_WORDS = {
    "victim_fingerprint": "the victim has changed",
    "env_sha256": "the environment's file has changed",
}


def hardening_folder(
    out: str | os.PathLike[str] | None, victim: object, overwrite: bool, resume: bool
) -> RunFolder:
    """Nothing is touched yet. No file of the user's may be in the way, least of all the victim."""
    reference = victim_reference(victim) or code_reference(victim)
    own = reference.file if isinstance(reference, CodeReference) else Path(str(reference))
    if out is not None:
        is_own = is_hardening_run(path := usable_path(out))
        for file in (path / name for name in _POLICY_FILES if (path / name).exists()):
            if own and own.exists() and file.samefile(own):
                raise InputError(f"the victim is the policy in {path}. Choose another --out.")
            if not is_own:
                raise InputError(f"{file} would be lost. Choose another --out.")
        if resume and (path / CONFIG).exists():
            if not is_own:
                raise InputError(f"{path} is no hardening run. Choose another --out.")
            return RunFolder.reopened(path)
    return RunFolder(out, f"harden-{Path(str(reference)).stem}", overwrite)


def claim(
    folder: RunFolder, plan: EnvStressConfig, victim: Victim, settings: HardenSettings
) -> None:
    """Begin a new run in the folder, or check that a resumed one was begun in the same way."""
    env = plan.setup.env
    deciding: dict[str, object] = {
        **to_data(settings),
        "victim_fingerprint": victim.fingerprint,
        "env_sha256": env_sha256(env),
        "env": relative_name(env.name, folder.path),
        "highway_config": to_data(env.config),
        "batched": victim.batched,
        "scenario": to_data(plan.setup.scenario),
    }
    if folder.resumed:
        stored = read_stored_json(folder.path / CONFIG)
        with located(str(folder.path / CONFIG)):
            check_format(stored.get("format"), FORMAT)
        for key in (key for key, value in deciding.items() if stored.get(key) != value):
            what = _IN_WORDS.get(key, key)
            raise InputError(
                f"{folder.path} was begun with other settings: {what}. Repeat its command."
            )
        return
    header = {"format": FORMAT, "tether": __version__, "task": HARDEN_TASK}
    folder.open(header | {"victim": relative_name(victim.name, folder.path)} | deciding)
    with folder.writing():
        for name in _POLICY_FILES:
            (folder.path / name).unlink(missing_ok=True)
    for name in GATE_FOLDERS.values():
        with contextlib.suppress(OSError):  # There is none, or it holds files of the user's.
            cleared_folder(folder.path / name).rmdir()
