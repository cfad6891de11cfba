"""A real CLI process, started under a keeper: the host's side of keeper.py."""

from __future__ import annotations

import marshal
import os
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, NamedTuple

import trio

from .._callbacks.calling import run_in_thread
from .._errors import ProcessError, log
from .._groups import lone_error
from .._waiting import set_within
from . import keeper
from .discovery import check_interpreter
from .launch import Launch
from .listening import accept_until, listening_at
from .pipes import PipeReader
from .reports import Exit, Reports

# Only Linux has subreapers.
SUBREAPER = sys.platform == "linux"

# The keeper is imported, for its cached bytecode: compiling a script would delay each session.
_RUN_KEEPER = "import sys; sys.path.append(sys.argv[1]); import keeper; keeper.main(sys.argv[2])"
_KEEPER_ARGUMENTS = ("-I", "-S", "-B", "-c", _RUN_KEEPER, os.path.dirname(keeper.__file__))
# Longer than the keeper's whole ladder, so it only matters if the keeper itself is stuck.
_KEEPER_LIMIT = 3.8


class LastStep(NamedTuple):
    """A function that the keeper calls once all else is gone, even if the host is.

    Its package may import only the standard library. It returns warnings.
    """

    package: str  # the folder
    function: str
    arguments: tuple[object, ...]
    descriptors: list[int]  # which the keeper holds for it, and the CLI does not get


class KeptProcess:
    """Implements `Child`. The CLI itself starts once `supervise` has given the keeper its job."""

    @trio.lowlevel.enable_ki_protection
    def __init__(self, cli: str, launch: Launch, last_step: LastStep | None = None) -> None:
        check_interpreter(cli, launch.env)
        self._cli = cli
        self._launch = launch
        self._last_step = last_step
        self._reports = Reports(cli, launch)
        self._stopped = trio.Event()
        # Nothing here is a checkpoint, so there is no half-started state to be cancelled in.
        with ExitStack() as ours, ExitStack() as theirs:
            try:
                lifeline, far_end = socket.socketpair()
                ours.enter_context(lifeline)
                theirs.enter_context(far_end)
                stdin, to_stdin = _pipe(theirs, ours)
                from_stdout, stdout = _pipe(ours, theirs)
                from_stderr, stderr = _pipe(ours, theirs)
                self._keeper = subprocess.Popen(
                    [sys.executable, *_KEEPER_ARGUMENTS, str(far_end.fileno())],
                    stdin=stdin,
                    stdout=stdout,
                    stderr=stderr,
                    pass_fds=[far_end.fileno(), *(last_step.descriptors if last_step else ())],
                    # Only what the interpreter may need in order to load.
                    env={k: v for k, v in os.environ.items() if k.endswith("LD_LIBRARY_PATH")},
                    start_new_session=True,  # out of reach of the terminal's Ctrl-C
                )
            except OSError as error:
                raise ProcessError(
                    f"Could not start a process with {sys.executable}: {error}. "
                    "Check the limits on open files and processes (`ulimit -a`)."
                ) from error
            ours.pop_all()
        self._lifeline = trio.socket.from_stdlib_socket(lifeline)
        self._stdin = trio.lowlevel.FdStream(to_stdin)
        self._stdout = PipeReader(from_stdout)
        self._stderr = PipeReader(from_stderr)
        self.close_stdin = self._stdin.close
        self.read_stdout = self._stdout.read
        self.read_stderr = self._stderr.read

    @property
    def pid(self) -> int | None:
        return self._reports.pid

    async def write(self, data: bytes) -> None:
        if self.pid is None:  # so that whoever gets a reply can rely on `pid`
            await self._reports.running.wait()
        await self._stdin.send_all(data)

    async def supervise(self) -> Exit:
        gone = trio.Event()
        with lone_error():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._hear_reports, gone, nursery)
                await self._stopped.wait()
                if not await set_within(gone, _KEEPER_LIMIT):
                    log.warning("The keeper of CLI %s is stuck, and is being killed.", self.pid)
                    nursery.cancel_scope.cancel()
        # Its end of the lifeline closes as it exits, so this is a formality unless it is stuck.
        self._keeper.kill()
        self._keeper.wait()
        if self._launch.files:
            shutil.rmtree(self._launch.private_dir, ignore_errors=True)  # if it was killed
        self._stdout.finish()
        self._stderr.finish()
        return self._reports.outcome()

    @trio.lowlevel.enable_ki_protection
    async def _hear_reports(self, gone: trio.Event, nursery: trio.Nursery) -> None:
        lifeline = trio.SocketStream(self._lifeline)
        reports = b""
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):  # stopped meanwhile
            await lifeline.send_all(self._job())
        with suppress(trio.BrokenResourceError):
            async for data in lifeline:
                *lines, reports = (reports + data).split(b"\n")
                for line in lines:
                    self._reports.note(line)
                    if line.startswith(b"pid"):  # so its private folder is there
                        self._listen(nursery, gone)
        gone.set()
        self._stopped.set()

    def _listen(self, nursery: trio.Nursery, gone: trio.Event) -> None:
        for path, take in self._launch.listeners.items():
            try:
                nursery.start_soon(accept_until, listening_at(str(path)), take, gone)
            except FileNotFoundError:  # the CLI has ended already
                pass
            except OSError as error:
                self._reports.fail(ProcessError(f"Cannot listen at {path}: {error}. Check TMPDIR."))
                self.stop()

    def stop(self) -> None:
        if not self._stopped.is_set():
            self._stopped.set()
            with suppress(OSError):
                self._lifeline.shutdown(socket.SHUT_WR)

    async def read_file(self, path: str) -> bytes | None:
        return await trio.to_thread.run_sync(keeper.read_file, path, abandon_on_cancel=True)

    async def on_copy(self, job: bytes, argument: bytes) -> bytes | None:
        from .copies import JOBS

        answer: bytes = await run_in_thread(partial(JOBS[job], argument))
        return answer

    def is_alone(self) -> bool:
        below = keeper.children(self._keeper.pid)
        if not SUBREAPER or below != {self.pid}:
            return False
        threads = os.listdir(f"/proc/{self.pid}/task")
        return not any(keeper.children(self.pid or 0, int(thread)) for thread in threads)

    def close(self) -> None:
        self._lifeline.close()
        self._stdin.close()
        self._stdout.finish()
        self._stderr.finish()

    def _job(self) -> bytes:
        launch = self._launch
        argv = [os.fsencode(word) for word in (self._cli, *launch.args)]
        env = {os.fsencode(key): os.fsencode(value) for key, value in launch.env.items()}
        cwd = os.fsencode(launch.cwd or "")
        last_step: Any = self._last_step and (*self._last_step,)
        return marshal.dumps(
            (argv, env, cwd, launch.private_dir, launch.files, SUBREAPER, last_step)
        )


def _pipe(reader: ExitStack, writer: ExitStack) -> tuple[int, int]:
    """Open a pipe, and hand each end to the stack that is to close it."""
    ends = os.pipe()
    reader.callback(os.close, ends[0])
    writer.callback(os.close, ends[1])
    return ends
