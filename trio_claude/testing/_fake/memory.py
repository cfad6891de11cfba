"""The fake CLI as a `Child` with no process, so that it runs on a virtual clock."""

from __future__ import annotations

import itertools
import math
import os
import signal
from collections.abc import Callable
from typing import Any

import trio

from ..._process.keeper import INTERRUPT_GRACE
from ..._process.launch import Launch
from ..._process.reports import Exit
from .engine import Engine, Scenario
from .tools import Checkpoint

_PIPE_BYTES = 64 * 1024


# Above the most that Linux hands out, so that a signal sent to one reaches no real process.
_pids = itertools.count(2**22 + 1)


class MemoryChild:
    def __init__(
        self,
        scenario: Scenario,
        launch: Launch,
        log: Callable[[str, Any], None],
        checkpoints: list[Checkpoint],
    ) -> None:
        def read(path: str) -> bytes:  # its private files are never written
            return launch.files.get(path.removeprefix(f"{launch.private_dir}/"), b"")

        self.pid = next(_pids)
        cwd = os.path.realpath(launch.cwd or ".")
        self._engine = Engine(
            scenario, launch.args, launch.env, cwd, read, log, lambda: None, checkpoints
        )
        self._killed_at = math.inf
        self._exited = trio.Event()
        self.read_stdout = self._engine.wire.read
        self.close_stdin = self._engine.on_end_of_input

    async def write(self, data: bytes) -> None:
        for start in range(0, len(data), _PIPE_BYTES):
            if start:  # a long line takes several steps, as it does through a pipe
                await trio.lowlevel.checkpoint()
            await self._engine.feed(data[start : start + _PIPE_BYTES])

    async def read_stderr(self) -> bytes:
        if not self._exited.is_set():
            await self._exited.wait()
        text, self._engine.stderr = self._engine.stderr, ""
        return text.encode()

    async def supervise(self) -> Exit:
        try:
            await self._engine.run()
        finally:
            self._exited.set()
        killed = trio.current_time() >= self._killed_at
        code = -int(signal.SIGKILL) if killed else self._engine.exit_code
        return Exit(code, unprompted=self._killed_at == math.inf)

    def stop(self) -> None:
        if self._killed_at == math.inf and not self._exited.is_set():
            self._killed_at = self._engine.life.deadline = trio.current_time() + INTERRUPT_GRACE
            self._engine.on_signal()

    async def read_file(self, path: str) -> bytes | None:
        return None

    async def on_copy(self, job: bytes, argument: bytes) -> bytes | None:
        return None

    def is_alone(self) -> bool:
        return True

    def close(self) -> None:
        pass
