"""Read a PyTorch state dictionary as NumPy arrays, without PyTorch and without running the file.

The file is a zip of raw arrays and one pickle that describes them. Only the few names below are
resolved, each to a harmless stand-in; any other stops the reading.
"""

import collections
import io
import pickle
import zipfile
from typing import Any

import numpy as np

from tether.errors import InputError

_STORAGES = {
    "FloatStorage": "<f4",
    "DoubleStorage": "<f8",
    "HalfStorage": "<f2",
    "LongStorage": "<i8",
}


def read_state_dict(content: bytes) -> dict[str, np.ndarray]:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            weights = _Reader(archive).load()
        if not all(isinstance(k, str) and isinstance(v, np.ndarray) for k, v in weights.items()):
            raise ValueError("not named arrays")
    except InputError:
        raise
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise InputError(
            f"its weights cannot be read ({type(error).__name__}: {error}). Save the model again."
        ) from None
    return dict(weights)


class _Reader(pickle.Unpickler):
    def __init__(self, archive: zipfile.ZipFile) -> None:
        (name,) = (name for name in archive.namelist() if name.endswith("/data.pkl"))
        super().__init__(io.BytesIO(archive.read(name)))
        self._archive, self._folder = archive, name.removesuffix("data.pkl")

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return collections.OrderedDict
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            # A fresh function each time, because a pickle can set attributes on what it is given.
            return lambda *arguments: _tensor(*arguments[:4])
        if module == "torch" and name in _STORAGES:
            return name
        raise InputError(
            f"its weights refer to the code {module}.{name}, and Tether never runs code from a "
            "model file. If you trust it, load it yourself in a Python victim (file.py:name)."
        )

    def persistent_load(self, pid: Any) -> np.ndarray:
        _, storage, key, *_ = pid
        return np.frombuffer(self._archive.read(f"{self._folder}data/{key}"), _STORAGES[storage])


def _tensor(
    storage: np.ndarray, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]
) -> np.ndarray:
    if np.prod(shape, dtype=float) > storage.size:
        raise ValueError("an array is larger than its data")
    # Plain indexing checks the bounds, which a strided view would not.
    axes = np.indices(shape, sparse=True)
    index = offset + sum(axis * stride for axis, stride in zip(axes, strides, strict=True))
    return np.asarray(storage[index])
