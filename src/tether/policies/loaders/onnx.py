"""Policies in ONNX files, run by onnxruntime."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tether.errors import InputError, import_extra
from tether.policies.loaders import RANDOM_VICTIM, LoadedPolicy
from tether.policies.spaces import PolicySpaces
from tether.spec import Box, Discrete, MultiDiscrete
from tether.spec.spaces import parts_of
from tether.user_code.watchdog import POLICY_CALLS

if TYPE_CHECKING:
    from onnx import ModelProto, NodeProto

    from tether.envs.wrappers.fixed_agents import Rows

_TYPES = {
    "tensor(float)": np.float32,
    "tensor(double)": np.float64,
    "tensor(float16)": np.float16,
    "tensor(uint8)": np.uint8,
    "tensor(int64)": np.int64,
}


class _Feed(NamedTuple):
    """One input of a model, and the part of the observation that it gets."""

    name: str
    key: str
    shape: tuple[int, ...]
    dtype: type


def read_onnx(path: Path, spaces: PolicySpaces) -> LoadedPolicy:
    """The policy in an ONNX file, with a warning if it acts at random."""
    policy, graph = OnnxPolicy(path, spaces), OnnxGraph(path)
    sign = f"its output depends on {' and '.join(drawing := graph.random_operators())}"
    warnings: tuple[str, ...] = (RANDOM_VICTIM.format(sign=sign),) if drawing else ()
    if policy.guessed:
        pairs = ", ".join(f"{feed.key!r} as {feed.name}" for feed in policy.feeds)
        warnings += (
            f"The ONNX model's inputs are not named for the observation's parts, so it gets "
            f"{pairs}. If that is wrong, export it with those parts as its input_names.",
        )
    return LoadedPolicy(policy, warnings, graph.external_files())


class OnnxPolicy:
    """An ONNX model whose first output is a score for each action, or the action itself.

    Its input is an observation or the same flattened, with a free, fixed or absent batch axis. For
    a dictionary, it has such an input for each part that it uses.
    """

    compiled = False

    def __init__(self, path: Path, spaces: PolicySpaces) -> None:
        runtime = import_extra("onnxruntime", "onnx")
        options = runtime.SessionOptions()
        # Idle threads would spin on the cores that the simulator needs between calls.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.log_severity_level = 4
        try:
            self._session = runtime.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors share no narrower base.
            problem = f"not a usable ONNX model ({_brief(error)})"
            raise InputError(f"{problem}. Export it again.") from None
        self._spaces, self._output = spaces, self._session.get_outputs()[0].name
        inputs, parts = self._session.get_inputs(), parts_of(spaces.observation)
        names = [each.name for each in inputs]
        # The exporter's own names say nothing, but it keeps the order of a dictionary's parts.
        keys = names if set(names) <= set(parts) else list(parts)
        if not inputs or len(inputs) != len(keys) or any(x.type not in _TYPES for x in inputs):
            found = ", ".join(f"{each.name}: {each.type}" for each in inputs)
            wanted = "one array of numbers" if "" in parts else f"arrays named {', '.join(parts)}"
            raise InputError(
                f"the model must take {wanted}, but takes {found or 'nothing'}. "
                "Wrap it in a Python class."
            )
        self.guessed = len(inputs) > 1 and keys != names
        """Whether its inputs were matched with a dictionary's parts by their order alone."""
        self.feeds = list[_Feed]()
        rows = set[int | None]()
        for each, key in zip(inputs, keys, strict=True):
            shape, count = _layout(each.shape, spaces, key)
            self.feeds.append(_Feed(each.name, key, shape, _TYPES[each.type]))
            rows.add(count)
        self._rows = min(filter(None, rows), default=None)

    def init(self, batch: int) -> None:
        return None

    def act(self, observations: Rows, memory: None, first: Rows, wanted: Rows) -> tuple[Rows, None]:
        actions, rows = self._spaces.blank_actions(len(wanted)), np.flatnonzero(wanted)
        size = self._rows or max(len(rows), 1)
        for start in range(0, len(rows), size):
            chunk = rows[start : start + size]
            actions[chunk] = self._run(observations, np.resize(chunk, size))[: len(chunk)]
        return actions, memory

    def first_output(self, observations: Rows | Mapping[str, Rows], rows: np.ndarray) -> np.ndarray:
        parts = observations if isinstance(observations, Mapping) else {"": observations}
        feed = {x.name: parts[x.key][rows].reshape(x.shape).astype(x.dtype) for x in self.feeds}
        try:
            with POLICY_CALLS:
                return np.asarray(self._session.run([self._output], feed)[0])
        except Exception as error:
            shapes = " and ".join(str(each.shape) for each in feed.values())
            raise InputError(
                f"the ONNX model failed on observations of shape {shapes} ({_brief(error)}). "
                f"{self._spaces.wording.failure_hint}"
            ) from None

    def _run(self, observations: Rows | Mapping[str, Rows], rows: np.ndarray) -> np.ndarray:
        output, count = self.first_output(observations, rows), len(rows)
        scores = output.dtype.kind == "f" and output.size > count and output.size % count == 0
        if scores and not isinstance(space := self._spaces.action, Box) and np.isnan(output).any():
            raise InputError("the ONNX model gave NaN as an action's score. Check its weights.")
        if scores and isinstance(space, Discrete):
            self._spaces.check_action_count(output.size // count)
            output = output.reshape(count, -1).argmax(axis=1) + space.start
        elif scores and isinstance(space, MultiDiscrete) and output.size == count * space.width:
            each = np.split(output.reshape(count, -1), np.cumsum(space.sizes)[:-1], axis=1)
            output = np.stack([own.argmax(axis=1) for own in each], axis=1) + space.firsts
        return self._spaces.checked_actions(output, count)


def _layout(
    declared: list[int | str | None], spaces: PolicySpaces, key: str = ""
) -> tuple[tuple[int, ...], int | None]:
    """The shape to feed, and how many observations it holds if that is fixed."""
    sizes = [size if isinstance(size, int) and size > 0 else None for size in declared]
    whole = parts_of(spaces.observation)[key].shape
    flat = (math.prod(whole),)
    # A free axis is taken for the batch, so a layout without one must give every size.
    for shape in ((-1, *whole), (-1, *flat), *([] if None in sizes else [whole, flat])):
        if len(shape) == len(sizes) and all(
            wanted == -1 or size in (None, wanted)
            for size, wanted in zip(sizes, shape, strict=True)
        ):
            return shape, sizes[0] if shape[0] == -1 else 1
    raise spaces.wrong_shape(tuple(declared[1:] if len(declared) > 2 else declared))


def _brief(error: Exception) -> str:
    return " ".join(str(error).split())[-160:]


_RANDOM = {
    "Bernoulli", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform",
    "RandomUniformLike",
}  # fmt: skip


class OnnxGraph:
    """The structure of a model that onnxruntime has accepted. External data is not read."""

    def __init__(self, path: Path) -> None:
        self._onnx, self._folder = import_extra("onnx", "onnx"), path.parent
        self._model: ModelProto = self._onnx.load(path, "protobuf", load_external_data=False)

    def external_files(self) -> tuple[Path, ...]:
        """The files that hold the rest of its weights."""
        names = {
            entry.value
            for part in _parts(self._model)
            if isinstance(part, self._onnx.TensorProto) and part.data_location == part.EXTERNAL
            for entry in part.external_data
            if entry.key == "location"
        }
        return tuple(path for name in sorted(names) if (path := self._folder / name).is_file())

    def random_operators(self) -> list[str]:
        """Those that the first output depends on. Other outputs may draw as they like."""
        needed, used = {self._model.graph.output[0].name}, set[str]()
        for node in reversed(self._model.graph.node):
            if needed.intersection(node.output):
                for inner in self._nodes(node):
                    needed.update(filter(None, inner.input))
                    used.add(inner.op_type)
        return sorted(used & _RANDOM)

    def _nodes(self, root: NodeProto) -> Iterator[NodeProto]:
        """The node, and those in its subgraphs and in the functions that they call."""
        functions = {(each.domain, each.name): each for each in self._model.functions}
        waiting: list[object] = [root]
        while waiting:
            for part in _parts(waiting.pop()):
                if isinstance(part, self._onnx.NodeProto):
                    yield part
                    waiting += filter(None, [functions.pop((part.domain, part.op_type), None)])


def _parts(message: object) -> Iterator[object]:
    """A protobuf message, and every message within it."""
    yield message
    for field, value in message.ListFields():  # type: ignore[attr-defined]
        if field.message_type:
            for each in [value] if hasattr(value, "ListFields") else value:
                yield from _parts(each)
