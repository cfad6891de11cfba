"""A turn's messages seen as text or as events. Neither view parses or pumps anything."""

from __future__ import annotations

import time
from collections import deque
from typing import TYPE_CHECKING, Self

from .._errors import ClaudeError
from .._protocol.result import ResultMessage
from ..events import Event, Response, Translator
from ..events._text import TextPicker

if TYPE_CHECKING:
    from .turn import Turn

# These are classes, not async generators: cancelling one read would finish a generator for good.


class TextStream:
    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._pick = TextPicker().pick

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> str:
        async for message in self._turn:
            if text := self._pick(message):
                return text
        await self._turn.wait()
        raise StopAsyncIteration


class EventStream:
    def __init__(self, turn: Turn) -> None:
        self._turn = turn
        self._translator = Translator(
            id=f"resp_{turn.prompt_id.replace('-', '')}",
            model=turn._connection.options.model or "claude",
            created_at=int(time.time()),
        )
        self._ready: deque[Event] = deque(self._translator.start())

    @property
    def response(self) -> Response:
        return self._translator.response

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Event:
        if self._ready:
            await self._turn._mailbox.pace()
        while not self._ready:
            if self._translator.ended:
                await self._turn.wait()  # raises what the terminal event has announced
                raise StopAsyncIteration
            try:
                message = await self._turn.__anext__()
            except StopAsyncIteration:  # `wait` has taken the result meanwhile
                message = await self._turn._conclude()
            except ClaudeError as error:
                self._ready.extend(self._translator.fail(error))
                continue
            if type(message) is ResultMessage and (failure := self._turn._failure(message)):
                self._ready.extend(self._translator.fail(failure))
            else:
                self._ready.extend(self._translator.feed(message))
        return self._ready.popleft()
