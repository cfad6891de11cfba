"""`assert_no_leaks`: compares what is alive before and after a block."""

from __future__ import annotations

import asyncio
import ctypes
import os
import socket
import stat
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Collection, Hashable, Iterator
from contextlib import suppress
from pathlib import Path
from types import TracebackType

import trio

from .._process.keeper import PR_SET_CHILD_SUBREAPER, prctl, processes
from .._process.launch import private_prefix
from ._frames import is_the_users

_PR_GET_CHILD_SUBREAPER = 37
_POLL = 0.005
# Where a pool's thread waits for its next job: an executor's, such as asyncio's, and trio's.
_IDLE = {("concurrent.futures.thread", "_worker"), ("trio._core._thread_cache", "_work")}

# Each thing that is alive, under a key that identifies it, with a description for the report.
_Census = dict[Hashable, str]

# The servers of the running scripted models, by port. A connection that a killed CLI had opened
# lingers there for seconds, and is that model's to clean up.
model_servers: dict[int, trio.Nursery] = {}


class assert_no_leaks:
    """Fail if the block leaves a process, zombie, task, descriptor or private file behind.

    Outside trio a thread counts too, unless it is a pool's idle worker. Use it with `with`
    anywhere, or with `async with` under trio or asyncio, which allows `grace` seconds of real time
    for things to go, such as a test server's end of a connection. `with` allows that only to
    threads. It looks at the whole process, apart from scripted models opened outside the block. On
    Linux the process is a subreaper meanwhile, so escaped daemons are found too.
    """

    def __init__(self, *, grace: float = 1.0) -> None:
        self._grace = grace

    def __enter__(self) -> None:
        _warm_up_uvloop()
        self._was_subreaper = _set_subreaper(True)
        self._outer_models = dict(model_servers)
        # A thread that is idle now is missing from this, so it counts if the block leaves it busy.
        self._before = _census(self._outer_models)

    def __exit__(
        self,
        exc_type: type[BaseException] | None,
        exc_value: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        deadline = time.monotonic() + self._grace
        try:
            # A worker hands over its result a moment before it is idle.
            while dict(_threads()).keys() - self._before.keys() and time.monotonic() < deadline:
                time.sleep(_POLL)
        finally:
            self._judge(exc_value)

    def _judge(self, exc_value: BaseException | None) -> None:
        leaks = self._leaks()
        _set_subreaper(self._was_subreaper)
        report = "The block left behind:" + "".join(f"\n  {leak}" for leak in leaks)
        if leaks and isinstance(exc_value, Exception):
            exc_value.add_note(report)
        elif leaks:
            raise AssertionError(report)

    async def __aenter__(self) -> None:
        if trio.lowlevel.in_trio_task():
            await trio.lowlevel.checkpoint()
        self.__enter__()

    async def __aexit__(
        self,
        exc_type: type[BaseException] | None,
        exc_value: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        deadline = time.monotonic() + self._grace
        try:
            while self._leaks() and time.monotonic() < deadline:  # the loop's clock may be virtual
                if trio.lowlevel.in_trio_task():
                    await trio.lowlevel.cancel_shielded_checkpoint()
                else:
                    await asyncio.sleep(_POLL)
        except BaseException:  # cancelled, so what is left has not had its time
            _set_subreaper(self._was_subreaper)
            raise
        self._judge(exc_value)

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


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


def _warm_up_uvloop() -> None:
    """libuv keeps a pipe from a process's first loop on, and a spare from a loop's first socket."""
    if not (uvloop := sys.modules.get("uvloop")):
        return
    loop = _running_loop()
    if loop is None or not isinstance(loop, uvloop.Loop):
        uvloop.new_event_loop().close()
        return
    unbound = socket.socket()
    try:  # it has nothing to wait for, so a plain `with` can run it too
        loop.create_server(asyncio.Protocol, sock=unbound, start_serving=False).send(None)
    except StopIteration as returned:
        returned.value.close()


def _census(models: dict[int, trio.Nursery]) -> _Census:
    running = (*_descendants(), *_threads(), *_trio_tasks(models.values()), *_asyncio_tasks())
    return dict((*running, *_descriptors(models.keys()), *_private_files()))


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


def _threads() -> Iterator[tuple[Hashable, str]]:
    if trio.lowlevel.in_trio_run():  # where abandoning a thread is how it is cancelled
        return
    frames = sys._current_frames()
    for thread in threading.enumerate():
        top = frames.get(thread.ident or 0)
        if top and (top.f_globals.get("__name__"), top.f_code.co_name) not in _IDLE:
            own = (f.f_code.co_name for f, _ in traceback.walk_stack(top) if is_the_users(f))
            place = next(own, None)
            yield thread, f"thread {thread.name}" + (f" (in {place})" if place else "")


def _asyncio_tasks() -> Iterator[tuple[Hashable, str]]:
    for task in asyncio.all_tasks() if _running_loop() else ():
        yield task, f"task {task.get_name()} ({getattr(task.get_coro(), '__qualname__', '?')})"


def _trio_tasks(ignored: Collection[trio.Nursery]) -> Iterator[tuple[Hashable, str]]:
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


def _private_files() -> Iterator[tuple[Hashable, str]]:
    for folder in {tempfile.gettempdir(), "/tmp"}:  # the latter under a launcher
        for path in Path(folder).glob(f"{private_prefix()}*"):
            yield path, f"private files {path}"


def _local_port(fd: int) -> int | None:
    view = socket.socket(fileno=fd)
    try:
        return view.getsockname()[1] if view.family == socket.AF_INET else None
    finally:
        view.detach()
