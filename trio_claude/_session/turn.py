"""`Turn`: one prompt's messages, ending with its result."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any, Self

import trio

from .._errors import TurnFailedError
from .._protocol.messages import Message
from .._protocol.result import ABORTED, ResultMessage, failure_of
from ..events import Event, Response
from .connection import Connection
from .router import Exchange
from .views import EventStream, TextStream

# A CLI that an outside signal interrupted exits within its own timeouts, of up to 2 s.
_EXIT_AFTER_SIGNAL = 3.0


class Turn:
    """One prompt and its answer, from `Session.turn` or `query`.

    Read it once, in one task: iterate over it for every `Message`, ending with the
    `ResultMessage`, or use `text_stream`, `events`, `response` or `wait`. It is always safe to
    `break`, and a cancelled read loses nothing. If the session ends before the result, reading
    raises `ProcessError` or `SessionClosedError` after the messages that did arrive.
    """

    def __init__(
        self, connection: Connection, exchange: Exchange, free: Callable[[], None]
    ) -> None:
        self._connection = connection
        self._exchange = exchange
        self._mailbox = exchange.mailbox
        self._free_session = free
        self._concluded = False
        self._text: TextStream | None = None
        self._events: EventStream | None = None

    @property
    def prompt_id(self) -> str:
        """The prompt's uuid, which `Session.rewind_files` takes."""
        return self._exchange.prompt_id

    @property
    def result(self) -> ResultMessage | None:
        """The result, once it is in. After leaving early: the interrupted one, with its cost."""
        return self._exchange.result

    def __aiter__(self) -> Self:
        return self

    def __anext__(self) -> Coroutine[Any, Any, Message]:
        return self._mailbox.receive(self._result_once)

    def text_stream(self) -> AsyncIterator[str]:
        """Iterate over the main agent's text as it is written. Raises as `wait` does.

        Text may repeat after an API retry; `result.text` and `events` are exact.
        """
        self._text = self._text or TextStream(self)
        return self._text

    def events(self) -> AsyncIterator[Event]:
        """Iterate over the turn as Open Responses events.

        The last event is always a terminal one. After `response.failed`, this raises as `wait`
        does.
        """
        return self._event_stream()

    async def response(self) -> Response:
        """Wait for the response object that `events` ends with. Raises as `wait` does."""
        events = self._event_stream()
        async for _ in events:
            pass
        await self.wait()
        return events.response

    async def wait(self) -> ResultMessage:
        """Skip the unread messages and return the result.

        Raises `TurnFailedError` if the turn failed; an interrupt that the program asked for is
        no failure. Cancelling this leaves the turn running until its block is left.
        """
        while not isinstance(result := await self._mailbox.receive(self._conclude), ResultMessage):
            pass
        if failure := self._failure(result):
            raise failure
        return result

    def _event_stream(self) -> EventStream:
        if self._events is None:
            if self._mailbox.was_read or self._concluded:
                raise RuntimeError(
                    "This turn has already been read in another way, so its events would be "
                    "incomplete. Call events() or response() first."
                )
            self._events = EventStream(self)
        return self._events

    def _failure(self, result: ResultMessage) -> TurnFailedError | None:
        return None if self._stopped_on_purpose(result) else failure_of(result)

    def _stopped_on_purpose(self, result: ResultMessage) -> bool:
        by_hook = result.terminal_reason not in ABORTED
        return result.interrupted and (by_hook or self._exchange.interrupt_expected)

    async def _result_once(self) -> ResultMessage:
        if self._concluded:
            raise StopAsyncIteration
        return await self._conclude()

    async def _conclude(self) -> ResultMessage:
        """Return the result, unless the session's end outranks it."""
        ending = self._connection.ending
        # Always a checkpoint, so that a callback requested in the same read gets to fail first.
        await self._exchange.ended.wait()
        result = self._exchange.result
        if result is not None and self._concluded:
            return result
        unexplained = result and result.interrupted and not self._stopped_on_purpose(result)
        if unexplained:  # by a signal, so the CLI is about to exit
            with trio.move_on_after(_EXIT_AFTER_SIGNAL):
                await ending.begun.wait()
        if result is None or ending.callback_error or (unexplained and ending.begun.is_set()):
            await ending.announced.wait()
            self._free_session()
            await ending.raise_error()
        self._concluded = True
        self._free_session()
        return result
