"""Copies a file, puts it back or adds to it. It runs where the CLI does, with the CLI's rights.

A launcher sends it to other machines, so it uses nothing else of ours, and keeps to Python 3.8.
A copy is bytes that only this module reads. Its path is resolved as it is taken, and from then on
no link is followed: the agent may have put one anywhere.
"""

import marshal
import os
import stat

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

LARGEST = 64 * 1024 * 1024

_FILE = os.O_NOFOLLOW | os.O_NONBLOCK


def take(path: bytes) -> bytes:
    real = os.path.realpath(path)
    return marshal.dumps((real, _state(real)), 2)


def put_back(copy: bytes) -> bytes:
    """Returns why the file is not as it was, or nothing."""
    real, before = marshal.loads(copy)
    if _state(real) == before:
        return b""
    if isinstance(before, str):
        return f"no copy could be taken, as {before}".encode()
    try:
        folder = _open_folder(real, make=True)
        try:
            if before is None:
                os.unlink(os.path.basename(real), dir_fd=folder)
            else:
                _write(folder, os.path.basename(real), *before)
        finally:
            os.close(folder)
    except OSError as error:
        return str(error.strerror).encode()
    return b""


def append(path_and_data: bytes) -> bytes:
    """The two are parted by a NUL. Returns why the data was not added, or nothing."""
    path, _, data = path_and_data.partition(b"\0")
    try:
        with open(os.open(path, os.O_WRONLY | os.O_APPEND | _FILE), "wb") as file:
            file.write(data)
    except OSError as error:
        return str(error.strerror).encode()
    return b""


JOBS = {b"take": take, b"put_back": put_back, b"append": append}


def _state(real: bytes) -> "Any":
    """A file's mode and content, `None` if there is none, or words that change when it does."""
    name, folder = os.path.basename(real), None
    try:
        folder = _open_folder(real, make=False)
        about = os.stat(name, dir_fd=folder, follow_symlinks=False)
        if not stat.S_ISREG(about.st_mode):
            return "it was not a regular file"
        if about.st_size > LARGEST or not os.access(name, os.R_OK, dir_fd=folder):
            why = "too large" if about.st_size > LARGEST else "unreadable"
            return f"it was {why} ({about.st_size:,} bytes, dated {about.st_mtime})"
        with open(os.open(name, os.O_RDONLY | _FILE, dir_fd=folder), "rb") as file:
            return about.st_mode & 0o777, file.read(LARGEST)
    except FileNotFoundError:
        return None
    except OSError as error:
        return f"it could not be read ({error.strerror})"
    finally:
        if folder is not None:
            os.close(folder)


def _open_folder(real: bytes, make: bool) -> int:
    flags = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY | os.O_NOFOLLOW
    folder = os.open("/", flags)
    for name in real.split(b"/")[1:-1]:
        above = folder
        try:
            if make and not os.access(name, os.F_OK, dir_fd=above):
                os.mkdir(name, dir_fd=above)
            folder = os.open(name, flags, dir_fd=above)
        finally:
            os.close(above)
    return folder


def _write(folder: int, name: bytes, mode: int, content: bytes) -> None:
    with open(_open_to_write(folder, name), "wb") as file:
        file.truncate()
        file.write(content)
        if os.fstat(file.fileno()).st_mode & 0o777 != mode:
            os.fchmod(file.fileno(), mode)


def _open_to_write(folder: int, name: bytes) -> int:
    """In place, which keeps its owner, unless it is read-only or any kind of link."""
    try:
        descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | _FILE, 0o600, dir_fd=folder)
    except OSError:
        pass
    else:
        about = os.fstat(descriptor)
        if stat.S_ISREG(about.st_mode) and about.st_nlink == 1:
            return descriptor
        os.close(descriptor)
    os.unlink(name, dir_fd=folder)
    return os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
