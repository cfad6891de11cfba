"""The reading end of a pipe from the CLI."""

from __future__ import annotations

import os
import sys
from contextlib import suppress

import trio

_USUAL_PIPE = 64 * 1024
_WIDE_PIPE = 256 * 1024
_LARGEST_PIPE = 1024 * 1024


class PipeReader:
    """Unlike trio's FdStream, it can finish while some process still holds the other end."""

    def __init__(self, fd: int) -> None:
        os.set_blocking(fd, False)
        self._fd = fd
        self._capacity = _USUAL_PIPE
        self._rest: bytes | None = None

    async def read(self) -> bytes:
        """Return some bytes, or `b""` at the end. A cancelled read takes none."""
        while self._rest is None:
            # Waiting first is the one checkpoint; trying first would cost a slow stream two.
            try:
                await trio.lowlevel.wait_readable(self._fd)
                if self._rest is None:
                    data = os.read(self._fd, self._capacity)
                    if len(data) == _USUAL_PIPE == self._capacity:
                        self._widen()
                    return data
            except (trio.ClosedResourceError, BlockingIOError):
                continue
        rest, self._rest = self._rest, b""
        return rest

    def _widen(self) -> None:
        """A full pipe is worth fewer, larger reads. Only then: pipes share a quota."""
        self._capacity = _WIDE_PIPE
        if sys.platform == "linux":
            import fcntl

            with suppress(OSError):
                fcntl.fcntl(self._fd, fcntl.F_SETPIPE_SZ, _WIDE_PIPE)

    def finish(self) -> None:
        """Close the pipe. What is in it now can still be read."""
        if self._rest is None:
            try:
                self._rest = os.read(self._fd, _LARGEST_PIPE)
            except BlockingIOError:
                self._rest = b""
            trio.lowlevel.notify_closing(self._fd)
            os.close(self._fd)
