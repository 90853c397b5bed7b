"""What an ONNX model's graph shows that running it does not: other files, and random draws."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from tether.errors import import_extra

if TYPE_CHECKING:
    from onnx import ModelProto, NodeProto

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

    def _nodes(self, root: "NodeProto") -> Iterator["NodeProto"]:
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
