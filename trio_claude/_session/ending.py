"""The three moments of a session's end, for tasks to wait on. `State` knows how it ended."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import NoReturn

import trio

from .._errors import ClaudeError
from .._protocol.state import End, State


class Ending:
    def __init__(self, state: State) -> None:
        self.begun = trio.Event()
        self.announced = trio.Event()  # the CLI is reaped, and every prompt has ended
        self.finished = trio.Event()  # no task is left
        self.on_begin: list[Callable[[], None]] = []
        self._state = state

    def begin(self, how: End, cause: BaseException | None = None) -> None:
        """Start ending the session, without waiting."""
        self._state.stop(how, cause)
        if not self.begun.is_set():
            self.begun.set()
            for stop in self.on_begin:
                stop()

    async def check_open(self) -> None:
        """Raise if cancelled, or if the session is over. Otherwise this does not yield."""
        await trio.lowlevel.checkpoint_if_cancelled()
        if self.begun.is_set():
            await self.raise_error()

    async def error(self) -> ClaudeError:
        """The error for a call that the end has cut short, once the end is announced."""
        await self.announced.wait()
        await trio.lowlevel.checkpoint_if_cancelled()  # Cancelled wins over what it caused
        return self._state.error()

    async def raise_error(self) -> NoReturn:
        self.report(await self.error())

    def report(self, error: ClaudeError) -> NoReturn:
        """Raise a copy, since several tasks may be told."""
        self._state.report(error)
        raise copy.copy(error) from error.__cause__
