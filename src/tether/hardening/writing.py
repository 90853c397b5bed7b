"""Write the result: as the user's own Stable-Baselines3 file, as ONNX, or behind a guard."""

from pathlib import Path
from typing import cast

import jax
import numpy as np
from jax import Array

from tether._version import __version__
from tether.exports.onnx.writer import FORMAT
from tether.hardening.folder import GUARDED, HARDENED_ONNX, HARDENED_PY
from tether.hardening.network import TOLERANCE, GuardNetwork, network_outputs
from tether.policies.loaders.sb3.compiled import JAX
from tether.policies.loaders.sb3.network import NumpyNetwork
from tether.policies.loaders.torch_weights import Archive, with_weights
from tether.spec import Box
from tether.stresstest.victims import Victim
from tether.user_code.references import relative_name

_ROLE, _WEIGHTS = "victim", "policy.pth"
_GUARDED = '''"""A policy behind its guard. Give Tether {file}:{name} as a victim."""

from pathlib import Path

import tether

{name} = tether.Guarded(
    victim={victim!a},
    guard="./{guard}",
    batched={batched},
    folder=Path(__file__).parent,
)
'''


def as_sb3(original: Path, policy: NumpyNetwork) -> bytes:
    """The original's file, in which only the weights that act and their targets are changed."""
    targets = {name.replace(".", "_target.", 1): x for name, x in policy.weights.items()}
    with Archive(original, _ROLE) as archive:
        content = with_weights(archive.unpack(_WEIGHTS), {**targets, **policy.weights}, _ROLE)
        return archive.with_members({_WEIGHTS: content})


def as_guarded(victim: Victim, folder: Path) -> bytes:
    """Python code that names the victim and the guard in that folder."""
    names = {"file": HARDENED_PY, "name": GUARDED, "guard": HARDENED_ONNX}
    own = relative_name(victim.name, folder)
    return _GUARDED.format(victim=own, batched=victim.batched, **names).encode()


def as_onnx(policy: NumpyNetwork) -> bytes:
    """From a batch of observations to the scores of discrete actions, or to a continuous one.

    A guard's scores are below 0 for the actions that it replaces.
    """
    from tether.exports.onnx.graph import BATCH, Graph
    from tether.exports.onnx.translation import translate

    design, graph = policy.network, Graph()
    weights = {name: x.astype(np.float32) for name, x in policy.weights.items()}
    is_continuous, shape = isinstance(design.space, Box), (BATCH, *design.inputs[0].shape)

    def act(observations: Array) -> np.ndarray:
        outputs = network_outputs(JAX, design, weights, cast(np.ndarray, observations))
        if isinstance(policy, GuardNetwork):
            outputs = outputs - outputs.max(axis=1, keepdims=True) + TOLERANCE
        return design.actions(JAX, outputs, None) if is_continuous else outputs

    traced = jax.make_jaxpr(act)(jax.ShapeDtypeStruct(shape, np.float32))
    (result,) = translate(graph, traced, [graph.input("observation", shape, np.float32)])
    name = "action" if is_continuous else "scores"
    graph.output(name, result, traced.out_avals[0].shape, np.float32)
    content: bytes = graph.model(__version__, FORMAT).SerializeToString()
    return content
