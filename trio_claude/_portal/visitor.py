"""A caller from outside trio, as the sessions in a portal see it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import trio

from .._callbacks.caller import Caller
from .._callbacks.calling import run_in_thread


class Visitor(NamedTuple):
    """An asyncio task or a thread."""

    identity: object
    is_alive: Callable[[], bool]
    callback: trio.lowlevel.Task | None
    # Awaits a coroutine on the visitor's own loop, if it has one.
    run: Callable[[Callable[[], Awaitable[Any]]], Awaitable[Any]] | None = None


class Failure:
    """An error on its way out of the portal. Its session counts it as reported once it is raised.

    So a crash that only a read-ahead or a cancelled call has met still comes out of the block.
    """

    def __init__(self) -> None:
        self.error: BaseException | None = None
        self.notes: list[Callable[[], object]] = []

    def deliver(self) -> None:
        """Raise the error, if there is one, once."""
        error, self.error = self.error, None
        if error:
            while self.notes:
                self.notes.pop()()
            raise error


class VisitingCaller(Caller):
    """Makes the current task stand in for a visitor."""

    def __init__(self, visitor: Visitor, failure: Failure) -> None:
        super().__init__(trio.lowlevel.current_task())
        self.identity, self.callback = visitor.identity, visitor.callback
        self._visitor = visitor
        self._notes = failure.notes
        self._token = trio.lowlevel.current_trio_token()

    def is_alive(self) -> bool:
        return self._visitor.is_alive()

    def run(self, start: Callable[[], Awaitable[Any]]) -> Awaitable[Any]:
        # A callback's thread may have begun a trio run of its own, which inherits the caller.
        if self._visitor.run and self._token is trio.lowlevel.current_trio_token():
            return self._visitor.run(start)
        return start()

    async def run_plain(self, function: Callable[[], object]) -> None:
        await run_in_thread(function)

    def once_told(self, note: Callable[[], object]) -> None:
        self._notes.append(note)
