"""The fake CLI as a task: a `Child` with pipes in memory, so it runs on a virtual clock."""

from __future__ import annotations

import signal
from collections.abc import Callable, Sequence
from typing import Any

import trio

from .._process.keeper import INTERRUPT_GRACE
from .._process.process import Exit
from ._fake_engine import Engine, Scenario

_PIPE_BYTES = 64 * 1024


class _Pipe:
    """As a real pipe: bounded, and readable to the end once it is closed."""

    def __init__(self) -> None:
        self._held = b""
        self._open = True
        self._waiting = trio.lowlevel.ParkingLot()

    async def write(self, data: bytes) -> None:
        for start in range(0, len(data), _PIPE_BYTES):
            while self._held and self._open:
                await self._waiting.park()
            if not self._open:
                raise trio.BrokenResourceError
            self._held = data[start : start + _PIPE_BYTES]
            self._waiting.unpark_all()

    async def read(self) -> bytes:
        while self._open and not self._held:
            await self._waiting.park()
        data, self._held = self._held, b""
        self._waiting.unpark_all()
        return data

    def close(self) -> None:
        self._open = False
        self._waiting.unpark_all()


class _MemoryConsole:
    def __init__(self, log: Callable[[str, Any], None]) -> None:
        self.stdin, self.stdout, self.stderr = _Pipe(), _Pipe(), _Pipe()
        self.read = self.stdin.read
        self.write = self.stdout.write
        self.write_error = self.stderr.write
        self.log = log

    def leave_daemon(self) -> None:
        pass


class MemoryChild:
    pid = None

    def __init__(
        self, scenario: Scenario, argv: Sequence[str], log: Callable[[str, Any], None]
    ) -> None:
        self._console = console = _MemoryConsole(log)
        self._engine = Engine(scenario, argv, console)
        self._until_killed = trio.CancelScope()
        self._stopped = False
        self.write = console.stdin.write
        self.close_stdin = console.stdin.close
        self.read_stdout = console.stdout.read
        self.read_stderr = console.stderr.read

    async def supervise(self) -> Exit:
        code = -int(signal.SIGKILL)
        try:
            with self._until_killed:
                code = await self._engine.run()
        finally:
            self.close()
        return Exit(code, unprompted=not self._stopped)

    def stop(self) -> None:
        if not self._stopped:
            self._stopped = True
            self._until_killed.deadline = trio.current_time() + INTERRUPT_GRACE
            self._engine.on_signal()

    def close(self) -> None:
        self._console.stdin.close()
        self._console.stdout.close()
        self._console.stderr.close()
