"""Victims in ONNX files, run by onnxruntime."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from tether.envs.highway.config import HighwayConfig, MetaAction
from tether.errors import InputError, import_extra
from tether.hosts.watchdog import POLICY_CALLS
from tether.stresstest.victims.checks import (
    RANDOM_VICTIM,
    Loaded,
    blank_actions,
    check_action_count,
    checked_actions,
    wrong_shape,
)
from tether.stresstest.victims.onnx_graph import OnnxGraph

_TYPES = {"tensor(float)": np.float32, "tensor(double)": np.float64, "tensor(float16)": np.float16}


def read_onnx(path: Path, config: HighwayConfig) -> Loaded:
    policy, graph = OnnxVictim(path, config), OnnxGraph(path)
    sign = f"its output depends on {' and '.join(drawing := graph.random_operators())}"
    warnings = (RANDOM_VICTIM.format(sign=sign),) if drawing else ()
    return Loaded(policy, warnings, graph.external_files())


class OnnxVictim:
    """The input is a matrix or a flat row, with a free, fixed or absent batch axis.

    The first output is a score for each action, or the action itself.
    """

    compiled = False

    def __init__(self, path: Path, config: HighwayConfig) -> None:
        runtime = import_extra("onnxruntime", "onnx")
        options = runtime.SessionOptions()
        # Idle threads would spin on the cores that the simulator needs between calls.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.log_severity_level = 4
        try:
            self._session = runtime.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as error:  # onnxruntime's errors share no narrower base.
            raise InputError(
                f"not a usable ONNX model ({_brief(error)}). Export it again."
            ) from None
        inputs = self._session.get_inputs()
        if len(inputs) != 1 or inputs[0].type not in _TYPES:
            found = ", ".join(f"{each.name}: {each.type}" for each in inputs)
            raise InputError(
                f"the model must take one array of floats, but takes {found or 'nothing'}. "
                "Wrap it in a Python class."
            )
        self._config, self._input = config, inputs[0]
        self._output = self._session.get_outputs()[0].name
        self._shape, self._rows = _layout(self._input.shape, config)

    def init(self, batch: int) -> None:
        return None

    def act(self, observations: Any, memory: Any, first: Any, wanted: Any) -> tuple[Any, Any]:
        actions, rows = blank_actions(len(wanted), self._config), np.flatnonzero(wanted)
        size = self._rows or max(len(rows), 1)
        for start in range(0, len(rows), size):
            chunk = rows[start : start + size]
            actions[chunk] = self._run(observations[np.resize(chunk, size)])[: len(chunk)]
        return actions, memory

    def _run(self, observations: np.ndarray) -> np.ndarray:
        feed = observations.reshape(self._shape).astype(_TYPES[self._input.type])
        try:
            with POLICY_CALLS:
                output = np.asarray(self._session.run([self._output], {self._input.name: feed})[0])
        except Exception as error:
            raise InputError(
                f"the ONNX model failed on observations of shape {feed.shape} ({_brief(error)}). "
                "Check --highway-config against the settings that it was trained with."
            ) from None
        count = len(observations)
        scores = isinstance(self._config.action, MetaAction) and output.dtype.kind == "f"
        if scores and output.size > count and output.size % count == 0:
            check_action_count(output.size // count, self._config)
            if np.isnan(output).any():
                raise InputError("the ONNX model gave NaN as an action's score. Check its weights.")
            output = output.reshape(count, -1).argmax(axis=1)
        return checked_actions(output, count, self._config)


def _layout(declared: list[Any], config: HighwayConfig) -> tuple[tuple[int, ...], int | None]:
    """The shape to feed, and how many observations it holds if that is fixed."""
    sizes = [size if isinstance(size, int) and size > 0 else None for size in declared]
    matrix = config.observation.shape
    flat = (math.prod(matrix),)
    # A free axis is taken for the batch, so a layout without one must give every size.
    for shape in ((-1, *matrix), (-1, *flat), *([] if None in sizes else [matrix, flat])):
        if len(shape) == len(sizes) and all(
            wanted == -1 or size in (None, wanted)
            for size, wanted in zip(sizes, shape, strict=True)
        ):
            return shape, sizes[0] if shape[0] == -1 else 1
    raise wrong_shape(tuple(declared[1:] if len(declared) > 2 else declared), config)


def _brief(error: Exception) -> str:
    return " ".join(str(error).split())[-160:]
