"""Moves files between folders, and follows no link."""

import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_DEEPEST = 10

_Names = Sequence[Path | str]


def carry(source: _Names, target: _Names, name: str, *, shared: bool = True) -> None:
    """Bring the regular files at or under `name` from one `folder_at` to another.

    A `shared` file is a hard link where it can be. Then what is added to it later is there at
    once, even if everything is killed.
    """
    with suppress(FileNotFoundError, NotADirectoryError), folder_at(*source) as origin:
        kind = os.lstat(name, dir_fd=origin).st_mode
        if stat.S_ISDIR(kind):
            with folder_at(*source, name) as below:
                names = os.listdir(f"/proc/self/fd/{below}")
            for each in names if len(source) < _DEEPEST else ():
                carry([*source, name], [*target, name], each, shared=shared)
        elif stat.S_ISREG(kind):
            with folder_at(*target, create=True) as destination:
                _carry_file(origin, destination, name, shared)


def _carry_file(origin: int, destination: int, name: str, shared: bool) -> None:
    with open(os.open(name, os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=origin), "rb") as file:
        new = os.fstat(file.fileno())
        with suppress(FileNotFoundError):
            old = os.lstat(name, dir_fd=destination)
            is_copy = old.st_size == new.st_size and old.st_mtime_ns >= new.st_mtime_ns
            if is_copy or os.path.samestat(old, new):
                return
        if not stat.S_ISREG(new.st_mode):
            return
        unfinished = f".{os.urandom(8).hex()}"
        if shared:
            with suppress(OSError):  # such as between two file systems
                os.link(f"/proc/self/fd/{file.fileno()}", unfinished, dst_dir_fd=destination)
        if not os.access(unfinished, os.F_OK, dir_fd=destination):
            write_file(destination, unfinished, file.read())
        os.rename(unfinished, name, src_dir_fd=destination, dst_dir_fd=destination)


def write_file(folder: int, name: str, data: bytes) -> None:
    flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW
    with open(os.open(name, flags, 0o600, dir_fd=folder), "wb") as file:
        file.write(data)


@contextmanager
def folder_at(*path: Path | str, create: bool = False) -> Iterator[int]:
    """The first part is a path of our own. A link among the others is `NotADirectoryError`."""
    if create:
        os.makedirs(path[0], 0o700, exist_ok=True)
    with ExitStack() as stack:
        stack.callback(os.close, folder := os.open(path[0], os.O_PATH))
        for name in path[1:]:
            if create:
                with suppress(FileExistsError):
                    os.mkdir(name, 0o700, dir_fd=folder)
            flags = os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW
            stack.callback(os.close, folder := os.open(name, flags, dir_fd=folder))
        yield folder
