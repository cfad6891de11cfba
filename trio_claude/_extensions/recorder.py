"""`Options.record_to`: an observer that copies the CLI's stdout to a file."""

from __future__ import annotations

import os
import stat
from collections.abc import AsyncIterator, Iterator
from contextlib import ExitStack, asynccontextmanager, contextmanager
from typing import BinaryIO

from .._errors import OptionsError
from .._protocol.decoding.lines import Frame
from .._session.seam.extension import Observer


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
    with ExitStack() as stack:
        try:
            descriptor = os.open(path, os.O_WRONLY | os.O_CREAT, 0o600)
            file = stack.enter_context(os.fdopen(descriptor, "wb", buffering=0))
            if stat.S_ISREG(os.fstat(descriptor).st_mode):
                stack.enter_context(sole_use(file))
                file.truncate()
        except BlockingIOError:
            raise OptionsError(
                f"Another session is recording to {path}. Give each its own record_to."
            ) from None
        except OSError as error:
            raise _cannot_write(error) from error
        yield _Recorder(file)


@contextmanager
def sole_use(file: BinaryIO) -> Iterator[None]:
    """Raises `BlockingIOError` if any process is using the file so. One that dies lets go."""
    import fcntl  # which Windows lacks

    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    try:
        yield
    finally:
        fcntl.flock(file, fcntl.LOCK_UN)  # closing is not enough while a fork holds a copy


def _cannot_write(error: OSError) -> OptionsError:
    return OptionsError(f"Cannot write record_to: {error}. Make room, or choose another path.")
