"""The lines on their way to the CLI. One task writes them, so none is ever cut."""

from __future__ import annotations

import logging
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress

import trio

from .._errors import log
from .._waiting import Pending
from . import trace
from .child import Child


class Outbox:
    def __init__(self) -> None:
        self._lines: deque[tuple[bytes, Pending[bool]]] = deque()
        self._holds: deque[Callable[[], Awaitable[None]]] = deque()
        self._idle_writer = trio.lowlevel.ParkingLot()
        self._writing: trio.CancelScope | None = None
        self.closed = False

    def write(self, line: bytes, /) -> Pending[bool]:
        """Settled with `True` once the line is written, or with `None` once it never will be."""
        written: Pending[bool] = Pending()
        if self.closed:
            written.settle()
        else:
            self._lines.append((line, written))
            self._idle_writer.unpark_all()
        return written

    def hold(self, job: Callable[[], Awaitable[None]], /) -> None:
        """Await `job` before the next line is written. Closing cancels it."""
        self._holds.append(job)

    def discard(self) -> None:
        """Give up on the lines that are not yet written."""
        while self._lines:
            self._lines.popleft()[1].settle()

    def close(self) -> None:
        self.closed = True
        if self._lines and self._writing:
            self._writing.cancel()
        self._idle_writer.unpark_all()

    async def run(self, child: Child) -> None:
        """Return once this end or the CLI's is closed."""
        with trio.CancelScope() as self._writing, suppress(trio.BrokenResourceError):
            while not self.closed:
                if not self._lines:
                    await self._idle_writer.park()
                    continue
                while self._holds:
                    await self._holds.popleft()()
                await trio.lowlevel.checkpoint_if_cancelled()  # the line may be for the next child
                line, written = self._lines[0]
                if log.isEnabledFor(logging.DEBUG):
                    trace.sent(child.pid, line)
                await child.write(line)
                if not written.settled.is_set():  # or it was discarded meanwhile
                    self._lines.popleft()[1].settle(True)
        self.closed = True
        self.discard()
