"""`SharedTurn`: a turn that runs whether or not anyone reads it, for any number of readers."""

from __future__ import annotations

from collections.abc import AsyncIterator
from typing import Self

import trio

from ..._errors import ClaudeError
from ..._groups import lone_error
from ..._protocol.messages.conversation import Message
from ..._protocol.messages.envelope import size_of
from ..._protocol.messages.result import ResultMessage
from ...events import Event, Translator
from ...events._activity import Activity
from ..routing.mailbox import Pacer
from .active import ActiveTurn
from .backlog import Backlog, dropped
from .views import ActivityStream, TextStream

_BATCH = 256


class History:
    """What a shared turn has produced. Events are made only once somebody has asked for them."""

    def __init__(self, active: ActiveTurn) -> None:
        self.active = active
        self.messages = Backlog[Message]()
        self.events = Backlog[Event]()
        self.cancelled = trio.Event()
        self._translator: Translator | None = None

    async def record(self) -> None:
        """Read the turn to its end, and stop it if asked to."""
        active = self.active
        try:
            with lone_error():
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._stop_when_cancelled)
                    while message := await active.mailbox.receive(trio.lowlevel.checkpoint):
                        size = size_of([message])
                        self.messages.append(message, size)
                        self._translate(message, size)
                    await active.conclude()
                    nursery.cancel_scope.cancel()
        finally:
            self.messages.close()
            self.events.close()

    async def _stop_when_cancelled(self) -> None:
        await self.cancelled.wait()
        await self.active.stop()

    def begin_events(self) -> None:
        if self._translator is None:
            if self.messages.first:
                raise dropped()
            self._translator = self.active.translator()
            self.events.append(self._translator.start()[0], 0)
            for message, size in self.messages.held():
                self._translate(message, size)

    async def end_events(self) -> None:
        self._translate(await self.active.conclude(), 0)

    def _translate(self, item: Message | ClaudeError, size: int) -> None:
        if self._translator:
            events = self.active.translate(self._translator, item)
            for event in events:
                self.events.append(event, size // len(events))


class SharedTurn:
    """A turn from `Session.start_turn`. Each reader starts at the beginning, however late it is.

    Readers never slow or stop the turn, and cancelling one affects no other. About the latest
    64 MiB of output is kept: a reader that needs more gets `BufferLimitError`.
    """

    def __init__(self, history: History) -> None:
        self._history = history
        self._active = history.active

    @property
    def prompt_id(self) -> str:
        """The prompt's uuid, which `Session.rewind_files` takes."""
        return self._active.prompt.id

    @property
    def result(self) -> ResultMessage | None:
        """The result, once it is in."""
        return self._active.known_result

    def messages(self) -> AsyncIterator[Message]:
        """Iterate over every message, ending with the result, as over a `Turn`."""
        return _Messages(self._history)

    def text_stream(self) -> AsyncIterator[str]:
        """Iterate over the main agent's text, as `Turn.text_stream` does."""
        return TextStream(self.messages(), self._active)

    def activity(self) -> AsyncIterator[Activity]:
        """Iterate over the tool calls, as `Turn.activity` does."""
        return ActivityStream(self.messages(), self._active)

    def events(self, after: int | None = None) -> AsyncIterator[Event]:
        """Iterate as `Turn.events` does, over the events with a `sequence_number` above `after`."""
        if after is not None and (type(after) is not int or after < -1):
            raise ValueError(f"after must be an event's sequence_number, an int, not {after!r}.")
        return _Events(self._history, 0 if after is None else after + 1)

    async def wait(self) -> ResultMessage:
        """Return the result, or raise as `Turn.wait` does. Cancelling this stops only the wait."""
        return await self._active.answer()

    def cancel(self) -> None:
        """Interrupt the turn, without waiting. Readers get the rest, and the interrupted result."""
        self._history.cancelled.set()


class _Cursor(Pacer):
    def __init__(self, history: History, number: int = 0) -> None:
        self._history = history
        self._number = number

    def __aiter__(self) -> Self:
        return self


class _Messages(_Cursor):
    async def __anext__(self) -> Message:
        held = self._history.messages
        message = await held.get(self._number, self)
        if message is None:
            if self._number > held.count:
                raise StopAsyncIteration
            message = await self._history.active.result()
        self._number += 1
        return message


class Batches(_Cursor):
    """For a reader whose every read is costly, as one with a time limit is."""

    def __init__(self, turn: SharedTurn) -> None:
        super().__init__(turn._history)  # noqa: SLF001 (its own module)

    async def take(self) -> list[Message]:
        """The next messages. None are left once the result is due, and that is not among them."""
        await self._history.messages.get(self._number, self)
        batch = self._history.messages.since(self._number, _BATCH)
        self._number += len(batch)
        return batch


class _Events(_Cursor):
    async def __anext__(self) -> Event:
        history = self._history
        history.begin_events()
        if (event := await history.events.get(self._number, self)) is None:
            await history.end_events()
            if (event := await history.events.get(self._number, self)) is None:
                await history.active.answer()  # raises what the terminal event has announced
                raise StopAsyncIteration
        self._number += 1
        return event


async def wait_or_interrupt(turn: SharedTurn) -> None:
    """Wait for its end. Cancelling this interrupts it, as cancelling its nursery would."""
    active = turn._active  # noqa: SLF001 (its own module)
    try:
        await active.ended.wait()
    finally:
        with trio.CancelScope(shield=True):  # bounded by interrupt_timeout
            await active.stop()
