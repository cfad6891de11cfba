"""The CLI's stderr: a bounded tail for error messages, and lines for `Options.stderr`."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from functools import partial

import trio

from .._callbacks.caller import first_caller

_LAST_CALLS = 0.4
_TAIL_BYTES = 8 * 1024
_LINE_BYTES = 64 * 1024


class StderrLog:
    def __init__(self) -> None:
        self._tail = b""
        self._partial = b""

    @property
    def tail(self) -> str:
        return self._tail.decode(errors="replace")

    def feed(self, data: bytes) -> list[str]:
        """Return the lines that `data` completes. `b""` is the end; a long line comes in parts."""
        self._tail = (self._tail + data)[-_TAIL_BYTES:]
        *lines, self._partial = (self._partial + data).split(b"\n")
        if self._partial and (not data or len(self._partial) > _LINE_BYTES):
            lines.append(self._partial)
            self._partial = b""
        return [line.decode(errors="replace").removesuffix("\r") for line in lines]


class StderrCallback:
    """Calls `Options.stderr` with each line, in order, until it raises."""

    def __init__(
        self, callback: Callable[[str], object] | None, on_error: Callable[[BaseException], None]
    ) -> None:
        self._callback = callback
        self._on_error = on_error
        self._deadline = math.inf
        self._calling = trio.CancelScope()

    async def tell(self, lines: list[str]) -> None:
        if self._callback and lines:
            with trio.CancelScope(deadline=self._deadline) as self._calling:
                try:
                    await first_caller().run_plain(partial(_call_with_each, self._callback, lines))
                except Exception as error:
                    self._callback = None
                    self._on_error(error)

    def hurry(self) -> None:
        """The CLI is gone. A callback that runs in a thread may not hold up the session's end."""
        self._calling.deadline = self._deadline = trio.current_time() + _LAST_CALLS


def _call_with_each(callback: Callable[[str], object], lines: list[str]) -> None:
    for line in lines:
        if inspect.iscoroutine(unawaited := callback(line)):
            unawaited.close()
            raise TypeError("Options.stderr must be a plain function, not an async one.")
