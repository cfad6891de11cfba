"""Where a batch's workers send their outcomes, and learn that it has been stopped."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

import trio

from .._errors import ClaudeError, JournalError
from .jobs import Outcome


class Outcomes:
    """The reader's end of a batch. One that was stopped ends with the reason."""

    def __init__(self) -> None:
        self.sender, self._receiver = trio.open_memory_channel[Outcome](0)
        self.stopped_by: ClaudeError | None = None
        self.is_told = False
        self._scopes: dict[trio.CancelScope, bool] = {}  # and whether each is a turn's

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Outcome:
        try:
            return await self._receiver.receive()
        except trio.EndOfChannel:
            self.is_told = True
        raise self.stopped_by or StopAsyncIteration

    def stop(self, error: ClaudeError) -> None:
        """Start nothing more. Running turns go on, unless their answers could not be recorded."""
        self.stopped_by = self.stopped_by or error
        for scope, is_turn in self._scopes.items():
            if isinstance(error, JournalError) or not is_turn:
                scope.cancel()

    @contextmanager
    def until_stopped(self, *, is_turn: bool = False) -> Iterator[None]:
        with trio.CancelScope() as scope:
            if self.stopped_by:
                scope.cancel()
            self._scopes[scope] = is_turn
            try:
                yield
            except JournalError as error:
                self.stop(error)
            finally:
                del self._scopes[scope]
