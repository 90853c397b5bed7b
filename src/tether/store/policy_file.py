"""policy.safetensors: a policy's arrays by name, with all that is needed to rebuild it."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import safetensors
import safetensors.numpy

from tether.envs.central import central_spec
from tether.errors import InputError, located
from tether.nn import Network, Policy
from tether.settings import Settings, build, parse_json, tidy_keys, to_data
from tether.spec import EnvSpec
from tether.store.folder import check_format, write_atomically

FORMAT = 1


@dataclass(frozen=True)
class _Manifest(Settings):
    format: int
    task: EnvSpec
    centralised: bool
    actor: Network
    normalised: bool


class SavedPolicy(NamedTuple):
    policy: Policy
    task: EnvSpec
    """The task as it is, before any centralisation."""
    centralised: bool


def write_policy(path: Path, saved: SavedPolicy) -> None:
    network = next(iter(saved.policy.actors.values())).network
    shape = build(
        Network,
        {
            "hidden": [bias.shape[-1] for bias in network.biases[:-1]],
            "activation": network.activation,
        },
    )
    manifest = _Manifest(
        FORMAT, saved.task, saved.centralised, shape, bool(saved.policy.normalisers)
    )
    # safetensors silently scrambles arrays that are not in C order.
    arrays = {name: np.asarray(leaf, order="C") for name, leaf in _by_name(saved.policy).items()}
    write_atomically(
        path, safetensors.numpy.save(arrays, {"tether": json.dumps(to_data(manifest))})
    )


def read_policy(path: Path) -> SavedPolicy:
    if not path.is_file():
        raise InputError(
            f"there is no policy at {path}. Give the folder of a run of `tether train`."
        )
    with located(str(path)):
        try:
            with safetensors.safe_open(path, "numpy") as file:
                header = (file.metadata() or {}).get("tether")
                arrays = file.get_tensors()
        except (safetensors.SafetensorError, OSError, TypeError) as error:
            raise InputError(f"the file is damaged ({error}). Restore it from a copy.") from None
        if header is None:
            raise InputError("this is not a Tether policy.")
        data = tidy_keys(parse_json(header))
        check_format(data.get("format"), FORMAT)
        manifest = build(_Manifest, data)

        spec = central_spec(manifest.task) if manifest.centralised else manifest.task
        blank = Policy.create(spec, manifest.actor, manifest.normalised, np.random.default_rng(0))
        wanted = _by_name(blank)
        for name in sorted(wanted.keys() | arrays.keys()):
            array, like = arrays.get(name), wanted.get(name)
            fits = array is not None and like is not None and array.shape == like.shape
            if not fits or arrays[name].dtype != np.float32 or not np.isfinite(arrays[name]).all():
                raise InputError(f"the array {name!r} is damaged. Restore the file from a copy.")
    policy = jax.tree.unflatten(jax.tree.structure(blank), [arrays[name] for name in wanted])
    return SavedPolicy(jax.device_put(policy), manifest.task, manifest.centralised)


def _by_name(policy: Policy) -> dict[str, Any]:
    leaves = jax.tree.leaves_with_path(policy)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in leaves}
