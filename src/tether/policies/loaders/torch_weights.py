"""Read and change a PyTorch state dictionary, without PyTorch and without running the file.

The file is a zip of raw arrays and one pickle that describes them. Only the few names below are
resolved, each to a harmless stand-in; any other stops the reading.
"""

import collections
import io
import operator
import pickle
import pickletools
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO

import numpy as np

from tether.errors import InputError
from tether.settings.input_limits import MIB, UNPACKED_BYTES, too_large

_STORAGES = {
    "FloatStorage": "<f4",
    "DoubleStorage": "<f8",
    "HalfStorage": "<f2",
    "LongStorage": "<i8",
}


def read_state_dict(content: bytes, role: str) -> dict[str, np.ndarray]:
    """The arrays by name. `role` is what messages call the policy."""
    try:
        with Archive(io.BytesIO(content), role) as archive:
            weights = _WeightsUnpickler(archive).load()
        if not all(isinstance(k, str) and isinstance(v, np.ndarray) for k, v in weights.items()):
            raise ValueError("not named arrays")
    except InputError:
        raise
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise InputError(
            f"its weights cannot be read ({type(error).__name__}: {error}). Save the model again."
        ) from None
    return dict(weights)


def with_weights(content: bytes, weights: Mapping[str, np.ndarray], role: str) -> bytes:
    """The same state dictionary, with other values in those of its arrays that `weights` names."""
    with Archive(io.BytesIO(content), role) as archive:
        unpickler = _WeightsUnpickler(archive)
        for name, array in unpickler.load().items():  # Each is a view of a storage.
            array[...] = weights.get(name, array)
        return archive.with_members(unpickler.storages)


class _WeightsUnpickler(pickle.Unpickler):
    def __init__(self, archive: "Archive") -> None:
        (name,) = (name for name in archive.namelist() if name.endswith("/data.pkl"))
        _check_references(content := archive.unpack(name, MIB))
        super().__init__(io.BytesIO(content))
        self.storages, self._used = dict[str, bytearray](), 0
        self._archive, self._folder = archive, name.removesuffix("data.pkl")

    def find_class(self, module: str, name: str) -> object:
        if (module, name) == ("collections", "OrderedDict"):
            return lambda: collections.OrderedDict()
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            # A fresh function each time, because a pickle can set attributes on what it is given.
            return lambda *arguments: self._tensor(*arguments[:4])
        if module == "torch" and name in _STORAGES:
            return name
        raise InputError(
            f"its weights refer to the code {module}.{name}, and Tether never runs code from a "
            f"model file. If you trust it, load it yourself in a Python {self._archive.role} "
            "(file.py:name)."
        )

    def persistent_load(self, pid: tuple[str, ...]) -> np.ndarray:
        _, storage, key, *_ = pid
        if (member := f"{self._folder}data/{key}") not in self.storages:
            self.storages[member] = bytearray(self._archive.unpack(member))
        return np.frombuffer(self.storages[member], _STORAGES[storage])

    def _tensor(
        self, storage: np.ndarray, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]
    ) -> np.ndarray:
        size = storage.itemsize  # Given a buffer, NumPy checks that the view stays within it.
        steps = [operator.index(stride) * size for stride in strides]
        view = np.ndarray(shape, storage.dtype, storage.data, operator.index(offset) * size, steps)
        if view.size > storage.size:
            raise ValueError("an array is larger than its data")
        self._used += view.nbytes
        if self._used > UNPACKED_BYTES:
            raise too_large("the sum of its arrays", UNPACKED_BYTES)
        return view


def _check_references(content: bytes) -> None:
    """PyTorch refers back only to names. Other references let a short pickle take any room."""
    names, memos, last = set(), 0, ""
    for operation, argument, _ in pickletools.genops(content):
        if operation.name in ("BINPUT", "LONG_BINPUT", "PUT", "MEMOIZE"):
            if argument not in (None, memos):
                raise ValueError("its entries are out of order")
            names |= {memos} if "GLOBAL" in last or "UNICODE" in last else set()
            memos += 1
        elif operation.name == "DUP" or ("GET" in operation.name and argument not in names):
            raise ValueError("it refers back to more than a name")
        last = operation.name


class Archive(zipfile.ZipFile):
    """A zip file that unpacks no more than the input limit, over all of its members."""

    def __init__(self, source: Path | IO[bytes], role: str) -> None:
        super().__init__(source)
        self.role, self._left = role, UNPACKED_BYTES

    def unpack(self, name: str, most: int = UNPACKED_BYTES) -> bytes:
        member = self.getinfo(name)
        # The other methods unpack all that they are given at once, whatever size is stated.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InputError(
                "it was packed again with bzip2 or LZMA. Give the file as it was saved."
            )
        if member.file_size > min(most, self._left):
            raise InputError(
                f"{name} in it unpacks to over the limit of {most // MIB} MiB. If it is a real "
                f"model, load it yourself in a Python {self.role} (file.py:name)."
            )
        self._left -= member.file_size
        with self.open(member) as file:
            return file.read(member.file_size + 1)

    def with_members(self, changed: Mapping[str, bytes | bytearray]) -> bytes:
        """A copy of the whole file, in which these members have other contents."""
        with zipfile.ZipFile(written := io.BytesIO(), "w") as copy:
            for name in self.namelist():
                content = changed[name] if name in changed else self.unpack(name)
                copy.writestr(zipfile.ZipInfo(name), content)
        return written.getvalue()
