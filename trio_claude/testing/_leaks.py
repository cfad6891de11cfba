"""`assert_no_leaks`: compares processes, tasks and descriptors before and after a block."""

from __future__ import annotations

import ctypes
import os
import socket
import stat
import subprocess
import sys
import time
from collections.abc import Collection, Hashable, Iterator
from contextlib import suppress
from pathlib import Path
from types import TracebackType

import trio

from .._process.keeper import PR_SET_CHILD_SUBREAPER, prctl, processes

_PR_GET_CHILD_SUBREAPER = 37

# Each thing that is alive, under a key that identifies it, with a description for the report.
_Census = dict[Hashable, str]

# The servers of the running scripted models, by port. A connection that a killed CLI had opened
# lingers there for seconds, and is that model's to clean up.
model_servers: dict[int, trio.Nursery] = {}


class assert_no_leaks:
    """Fail if the block leaves a process, a zombie, a trio task or a file descriptor behind.

    Use it with `with`, inside trio or outside, or with `async with`, which allows `grace` seconds
    of real time for things to go, such as a test server's end of a connection. It looks at the
    whole process, apart from scripted models opened outside the block. On Linux the process is a
    subreaper meanwhile, so escaped daemons are found too.
    """

    def __init__(self, *, grace: float = 1.0) -> None:
        self._grace = grace

    def __enter__(self) -> None:
        self._was_subreaper = _set_subreaper(True)
        self._outer_models = dict(model_servers)
        self._before = _census(self._outer_models)

    def __exit__(
        self,
        exc_type: type[BaseException] | None,
        exc_value: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        leaks = self._leaks()
        _set_subreaper(self._was_subreaper)
        report = "The block left behind:" + "".join(f"\n  {leak}" for leak in leaks)
        if leaks and isinstance(exc_value, Exception):
            exc_value.add_note(report)
        elif leaks:
            raise AssertionError(report)

    async def __aenter__(self) -> None:
        await trio.lowlevel.checkpoint()
        self.__enter__()

    async def __aexit__(
        self,
        exc_type: type[BaseException] | None,
        exc_value: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        deadline = time.monotonic() + self._grace
        while self._leaks() and time.monotonic() < deadline:  # trio's clock may be virtual
            await trio.lowlevel.cancel_shielded_checkpoint()
        self.__exit__(exc_type, exc_value, traceback)

    def _leaks(self) -> list[str]:
        now = _census(self._outer_models)
        return [what for key, what in now.items() if key not in self._before]


def _set_subreaper(on: bool) -> bool:
    """Returns the previous setting."""
    previous = ctypes.c_int()
    if sys.platform == "linux":
        prctl(_PR_GET_CHILD_SUBREAPER, ctypes.addressof(previous))
        prctl(PR_SET_CHILD_SUBREAPER, on)
    return bool(previous.value)


def _census(models: dict[int, trio.Nursery]) -> _Census:
    return dict((*_descendants(), *_tasks(models.values()), *_descriptors(models.keys())))


def _descendants() -> Iterator[tuple[Hashable, str]]:
    table = processes() or _processes_from_ps()
    parents = [os.getpid()]
    for parent in parents:
        for pid, (state, its_parent) in table.items():
            if its_parent == parent:
                parents.append(pid)
                command = b""
                with suppress(OSError):
                    command = Path(f"/proc/{pid}/cmdline").read_bytes().replace(b"\0", b" ")
                kind = "zombie" if state.startswith(b"Z") else "process"
                yield pid, f"{kind} {pid} {os.fsdecode(command[:200])}".rstrip()


def _processes_from_ps() -> dict[int, tuple[bytes, int]]:
    with subprocess.Popen(["ps", "-Ao", "pid=,stat=,ppid="], stdout=subprocess.PIPE) as ps:
        rows = map(bytes.split, ps.communicate()[0].splitlines())
    return {int(pid): (state, int(parent)) for pid, state, parent in rows if int(pid) != ps.pid}


def _tasks(ignored: Collection[trio.Nursery]) -> Iterator[tuple[Hashable, str]]:
    root = trio.lowlevel.current_root_task() if trio.lowlevel.in_trio_run() else None
    tasks = [root] if root else []
    for task in tasks:
        nurseries = [nursery for nursery in task.child_nurseries if nursery not in ignored]
        tasks += [child for nursery in nurseries for child in nursery.child_tasks]
        yield task, f"task {task.name}"


def _descriptors(ignored_ports: Collection[int]) -> Iterator[tuple[Hashable, str]]:
    for fd in map(int, os.listdir("/dev/fd")):
        with suppress(OSError):  # the listing's own descriptor
            status, target = os.fstat(fd), ""
            with suppress(OSError):
                target = os.readlink(f"/dev/fd/{fd}")
            if not (
                ignored_ports and stat.S_ISSOCK(status.st_mode) and _local_port(fd) in ignored_ports
            ):
                yield (fd, status.st_ino), f"descriptor {fd} {target}".rstrip()


def _local_port(fd: int) -> int | None:
    view = socket.socket(fileno=fd)
    try:
        return view.getsockname()[1] if view.family == socket.AF_INET else None
    finally:
        view.detach()
