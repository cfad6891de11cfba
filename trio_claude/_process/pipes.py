"""The reading end of a pipe from the CLI."""

from __future__ import annotations

import os
from contextlib import suppress

import trio

# A pipe's usual capacity. Smaller reads cost more CPU, and larger ones gain nothing.
_READ_SIZE = 64 * 1024
_LARGEST_PIPE = 1024 * 1024


class PipeReader:
    """Unlike trio's FdStream, it can finish while some process still holds the other end."""

    def __init__(self, fd: int) -> None:
        os.set_blocking(fd, False)
        self._fd = fd
        self._rest: bytes | None = None

    async def read(self) -> bytes:
        """Return some bytes, or `b""` at the end. A cancelled read takes none."""
        while self._rest is None:
            # Waiting first is the one checkpoint; trying first would cost a slow stream two.
            with suppress(trio.ClosedResourceError, BlockingIOError):
                await trio.lowlevel.wait_readable(self._fd)
                if self._rest is None:
                    return os.read(self._fd, _READ_SIZE)
        rest, self._rest = self._rest, b""
        return rest

    def finish(self) -> None:
        """Close the pipe. What is in it now can still be read."""
        if self._rest is None:
            try:
                self._rest = os.read(self._fd, _LARGEST_PIPE)
            except BlockingIOError:
                self._rest = b""
            trio.lowlevel.notify_closing(self._fd)
            os.close(self._fd)
