"""A turn's messages seen as text, events or tool activity. No view parses or pumps anything."""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncIterator
from typing import Self

from ..._errors import ClaudeError
from ..._protocol.messages.conversation import Message
from ...events import Event, Response
from ...events._activity import Activity
from ...events._text import TextPicker
from .active import ActiveTurn

# These are classes, not async generators: cancelling one read would finish a generator for good.


class TextStream:
    def __init__(self, messages: AsyncIterator[Message], active: ActiveTurn) -> None:
        self._messages = messages
        self._active = active
        self._pick = TextPicker().pick

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> str:
        async for message in self._messages:
            if text := self._pick(message):
                return text
        await self._active.answer()
        raise StopAsyncIteration


class EventStream:
    def __init__(self, active: ActiveTurn) -> None:
        self._active = active
        self._mailbox = active.mailbox
        self._translator = active.translator()
        self._ready: deque[Event] = deque(self._translator.start())

    @property
    def response(self) -> Response:
        return self._translator.response

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        active = self._active
        if self._ready:
            await self._mailbox.pace()
        while not self._ready:
            if self._translator.ended:
                await active.answer()  # raises what the terminal event has announced
                raise StopAsyncIteration
            item = await self._mailbox.receive(active.conclude)
            self._ready.extend(active.translate(self._translator, item))
        return self._ready.popleft()


class ActivityStream:
    def __init__(self, messages: AsyncIterator[Message], active: ActiveTurn) -> None:
        self._messages = messages
        self._active = active
        self._tracker = active.tracker()
        self._ready: deque[Activity] = deque(self._tracker.go_on(active.prompt.call))

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Activity:
        while not self._ready:
            try:
                self._ready.extend(self._tracker.feed(await anext(self._messages)))
            except (StopAsyncIteration, ClaudeError) as end:
                self._ready.extend(self._tracker.close())
                if not self._ready:
                    if isinstance(end, StopAsyncIteration):
                        await self._active.answer()
                    raise
        return self._ready.popleft()
