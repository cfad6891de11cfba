"""`Options.record_to`: an observer that copies the CLI's stdout to a file."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import BinaryIO

from .._errors import OptionsError
from .._protocol.frames import Frame
from .observers import Observer


class _Recorder(Observer):
    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def saw(self, data: bytes, frames: list[Frame]) -> None:
        try:
            while data:  # a disk that fills up takes a part first
                data = data[self._file.write(data) :]
        except OSError as error:
            raise _cannot_write(error) from error


@asynccontextmanager
async def open_recorder(path: str | os.PathLike[str]) -> AsyncIterator[Observer]:
    with _create(path) as file:
        yield _Recorder(file)


def _create(path: str | os.PathLike[str]) -> BinaryIO:
    try:
        return open(path, "wb", buffering=0, opener=lambda name, flags: os.open(name, flags, 0o600))
    except OSError as error:
        raise _cannot_write(error) from error


def _cannot_write(error: OSError) -> OptionsError:
    return OptionsError(f"Cannot write record_to: {error}. Make room, or choose another path.")
