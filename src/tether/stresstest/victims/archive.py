"""Read a zip file's members, within a budget for what they unpack to."""

import zipfile
from pathlib import Path
from typing import IO, Self

from tether.errors import InputError
from tether.settings.ceilings import MIB, UNPACKED_BYTES


class Archive:
    def __init__(self, source: Path | IO[bytes]) -> None:
        self._zip, self._left = zipfile.ZipFile(source), UNPACKED_BYTES
        self.names = self._zip.namelist()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._zip.close()

    def read(self, name: str, most: int = UNPACKED_BYTES) -> bytes:
        member = self._zip.getinfo(name)
        # The other methods unpack all that they are given at once, whatever size is stated.
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InputError(
                "it was packed again with bzip2 or LZMA. Give the file as it was saved."
            )
        if member.file_size > min(most, self._left):
            raise InputError(
                f"{name} in it unpacks to over the limit of {most // MIB} MiB. If it is a real "
                "model, load it yourself in a Python victim (file.py:name)."
            )
        self._left -= member.file_size
        with self._zip.open(member) as file:
            return file.read(member.file_size + 1)
