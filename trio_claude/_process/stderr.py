"""The CLI's stderr: a bounded tail for error messages, and lines for `Options.stderr`."""

from __future__ import annotations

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
