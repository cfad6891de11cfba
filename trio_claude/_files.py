"""A private file that one writer has to itself."""

from __future__ import annotations

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO, cast


@contextmanager
def open_alone(path: str | os.PathLike[str], flags: int) -> Iterator[BinaryIO]:
    """Raises `BlockingIOError` if any process has the file open so. One that dies lets go."""
    import fcntl  # which Windows lacks

    mode = "r+b" if flags & os.O_RDWR else "wb"
    with cast(BinaryIO, os.fdopen(os.open(path, flags | os.O_CREAT, 0o600), mode)) as file:
        if not is_regular(file):  # such as /dev/null
            yield file
            return
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        try:
            yield file
        finally:
            fcntl.flock(file, fcntl.LOCK_UN)  # closing is not enough while a fork holds a copy


def is_regular(file: BinaryIO) -> bool:
    return stat.S_ISREG(os.fstat(file.fileno()).st_mode)


def write_all(file: BinaryIO, data: bytes) -> None:
    """Past the file's buffer, so that nothing is left to fail later."""
    while data:  # a disk that fills up takes a part first
        data = data[os.write(file.fileno(), data) :]
