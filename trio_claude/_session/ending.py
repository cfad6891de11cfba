"""Why a session ended, and who has been told."""

from __future__ import annotations

import copy
import signal
from typing import NoReturn

import trio

from .._errors import ClaudeError, ProcessError, SessionClosedError
from .._process.process import Exit


def closed() -> SessionClosedError:
    return SessionClosedError("The session is closed. Open another; Options.resume continues it.")


class Ending:
    """A session's end is noted when it begins, and announced once the CLI has been reaped."""

    def __init__(self) -> None:
        self.begun = trio.Event()
        self.announced = trio.Event()
        self.callback_error: BaseException | None = None
        # Whether it is worth raising where nothing else was waiting.
        self.is_fault = False
        self._error: ClaudeError | None = None
        self._reported = False

    def note(self, cause: ClaudeError | None) -> None:
        """`None` means that the CLI left by itself. The first cause stands."""
        too_late = self.begun.is_set() and isinstance(cause, SessionClosedError)
        if self._error is None and not too_late:
            self._error = cause
        self.begun.set()

    def settle(self, exit: Exit | None, stderr: str, *, busy: bool) -> None:
        code = exit.code if exit else None
        closed_by_us = isinstance(self._error, SessionClosedError)
        # The CLI may have crashed a moment before it was asked to stop.
        if self._error is None or (closed_by_us and exit and exit.unprompted and code):
            self._error = ProcessError(_describe(code, busy), code, stderr)
            self.is_fault = busy or code != 0
        else:
            self.is_fault = not closed_by_us

    async def raise_error(self) -> NoReturn:
        """Raise the error for a call that the end cut short, once the end is announced."""
        await self.announced.wait()
        await trio.lowlevel.checkpoint_if_cancelled()  # Cancelled wins over what it caused
        if self.callback_error:
            raise SessionClosedError(
                f"The session ended because a callback raised {self.callback_error!r}."
            ) from self.callback_error
        assert self._error is not None
        self._reported = True
        raise copy.copy(self._error) from self._error.__cause__

    def take_unreported(self) -> ClaudeError | None:
        """Return the fault that no call has raised, if any."""
        unreported = self.is_fault and not self._reported and not self.callback_error
        self._reported = True
        return self._error if unreported else None


def _describe(code: int | None, busy: bool) -> str:
    if code is None:
        how = "was lost, as its keeper process died,"
    elif code < 0:
        how = f"was killed by signal {-code} ({signal.strsignal(-code)})"
    else:
        how = f"exited with code {code}"
    when = "before it had answered" if busy else "while the session was open"
    return f"The CLI {how} {when}. Open another session; Options.resume continues this one."
