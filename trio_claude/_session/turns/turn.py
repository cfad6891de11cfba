"""`Turn`: one prompt's messages, ending with its result."""

from __future__ import annotations

from collections.abc import AsyncIterator, Coroutine
from functools import partial
from typing import Any

from ..._protocol.messages.conversation import Message
from ..._protocol.messages.result import ResultMessage
from ...events import Event, Response
from ...events._activity import Activity
from ..routing.readers import second_reader
from .active import ActiveTurn
from .views import ActivityStream, EventStream, TextStream


class Turn:
    """One prompt and its answer, from `Session.turn` or `query`.

    Read it once, in one task: iterate over it for every `Message`, ending with the
    `ResultMessage`, or use `text_stream`, `events`, `response` or `wait`. It is always safe to
    `break`, and a cancelled read loses nothing. If the session ends before the result, reading
    raises `ProcessError` or `SessionClosedError` after the messages that did arrive. A second
    reader gets `RuntimeError`: `Session.start_turn` is for several.
    """

    def __init__(self, active: ActiveTurn) -> None:
        self._active = active
        self._mailbox = active.mailbox
        self._mailbox.at_end = partial(_result_once, active)
        self._text: TextStream | None = None
        self._activity: ActivityStream | None = None
        self._events: EventStream | None = None

    @property
    def prompt_id(self) -> str:
        """The prompt's uuid, which `Session.rewind_files` takes."""
        return self._active.prompt.id

    @property
    def result(self) -> ResultMessage | None:
        """The result, once it is in. After leaving early: the interrupted one, with its cost."""
        return self._active.known_result

    def __aiter__(self) -> AsyncIterator[Message]:
        return aiter(self._mailbox)

    def __anext__(self) -> Coroutine[Any, Any, Message]:
        return self._mailbox.receive(self._mailbox.at_end)

    def text_stream(self) -> AsyncIterator[str]:
        """Iterate over the main agent's text as it is written. Raises as `wait` does.

        Text may repeat after an API retry; `result.text` and `events` are exact.
        """
        self._text = self._text or TextStream(self._mailbox, self._active)
        return self._text

    def events(self) -> AsyncIterator[Event]:
        """Iterate over the turn as Open Responses events.

        The last event is always a terminal one. After `response.failed`, this raises as `wait`
        does.
        """
        return self._event_stream()

    def activity(self) -> AsyncIterator[Activity]:
        """Iterate over `ToolStarted` and `ToolFinished` items. Raises as `wait` does."""
        self._activity = self._activity or ActivityStream(self._mailbox, self._active)
        return self._activity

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
        await self._mailbox.skip_all()
        return await self._active.answer()

    def _event_stream(self) -> EventStream:
        if self._events is None:
            if self._mailbox.was_read or isinstance(self._active.outcome, ResultMessage):
                raise RuntimeError(
                    "This turn has already been read in another way, so its events would be "
                    "incomplete. Call events() or response() first."
                )
            self._events = EventStream(self._active)
        return self._events


def active_turn_of(turn: Turn) -> ActiveTurn:
    return turn._active  # noqa: SLF001 (its own module)


async def _result_once(active: ActiveTurn) -> ResultMessage:
    if active.mailbox.was_taken_over():
        raise second_reader()
    if isinstance(active.outcome, ResultMessage):
        raise StopAsyncIteration
    return await active.result()
