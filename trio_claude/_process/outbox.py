"""The lines on their way to the CLI. One task writes them, so none is ever cut."""

from __future__ import annotations

import logging
from collections import deque
from contextlib import suppress

import trio

from . import trace
from .child import Child


class Outgoing:
    """A line for the CLI. `settled` is set once it is `written`, or never will be."""

    def __init__(self, line: bytes) -> None:
        self.line = line
        self.written = False
        self.settled = trio.Event()


class Outbox:
    def __init__(self) -> None:
        self._lines: deque[Outgoing] = deque()
        self._idle_writer = trio.lowlevel.ParkingLot()
        self._writing: trio.CancelScope | None = None
        self.closed = False

    def write(self, line: bytes, /) -> Outgoing:
        outgoing = Outgoing(line)
        if self.closed:
            outgoing.settled.set()
        else:
            self._lines.append(outgoing)
            self._idle_writer.unpark_all()
        return outgoing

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
                if trace.log.isEnabledFor(logging.DEBUG):
                    trace.sent(child.pid, self._lines[0].line)
                await child.write(self._lines[0].line)
                self._lines[0].written = True
                self._lines.popleft().settled.set()
        self.closed = True
        while self._lines:
            self._lines.popleft().settled.set()
