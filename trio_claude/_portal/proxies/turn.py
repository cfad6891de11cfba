"""The real `Turn` and its views, run on the caller's side over a bridge."""

from __future__ import annotations

from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from functools import partial
from time import perf_counter
from typing import Any, Self, TypeVar, cast

from ..._errors import ClaudeError
from ..._protocol.messages.conversation import Message
from ..._protocol.messages.result import ResultMessage
from ..._session.routing.mailbox import TurnMailbox
from ..._session.routing.readers import Readers
from ..._session.turns.active import ActiveTurn
from ..._session.turns.turn import Turn, active_turn_of
from ..block import Block
from ..bridge import SHARE_BYTES, Bridge
from ..faces import Face

T = TypeVar("T")


def turn_block(face: Face, opening: Callable[[], AbstractAsyncContextManager[Turn]]) -> Block[Turn]:
    def present(real: Turn) -> Turn:
        active = _ActiveTurnProxy(face, active_turn_of(real))
        left.listen(active.mailbox.discard)
        return Turn(cast(ActiveTurn, active))

    block = Block(face, opening, present)
    left = block.left
    return block


class _MailboxProxy(Bridge[Message]):
    """What `Turn` uses of a `TurnMailbox`."""

    at_end: Callable[[], Awaitable[Message]]

    def __init__(self, face: Face, real: TurnMailbox) -> None:
        super().__init__(face, partial(real.forward, share=SHARE_BYTES))
        self.was_read = False
        self._readers = Readers(face.may_read_on)
        self._waiting = self._drained = False

    def __aiter__(self) -> Self:
        self._claim()
        return self

    def is_at_hand(self) -> bool:
        return bool(self.ready) and perf_counter() < self._slice_end and not self._readers.former

    async def __anext__(self) -> Message:
        if self.is_at_hand():
            return self.ready.popleft()
        return await self.receive(self.at_end)

    async def receive(self, at_end: Callable[[], Awaitable[T]]) -> Message | T:
        if not self._drained:
            self._claim()
            self._waiting = True
            try:
                if await self._refill():
                    self.was_read = True
                    return self.ready.popleft()
            finally:
                self._waiting = False
            self._drained = True
        return await at_end()

    async def skip_all(self) -> None:
        while await self.receive(self.pace):
            self.ready.clear()

    def discard(self) -> None:
        self.ready, self._drained = deque(), True
        self._far.ready.clear()

    def was_taken_over(self) -> bool:
        return self._face.reader() in self._readers.former

    def _claim(self) -> None:
        if not self._drained and (reader := self._face.reader()) != self._readers.current:
            self._readers.change_to(reader, one_is_waiting=self._waiting)


class _ActiveTurnProxy:
    """What `Turn` uses of an `ActiveTurn`, with the waiting done in the portal."""

    def __init__(self, face: Face, real: ActiveTurn) -> None:
        self._face = face
        self._real = real
        self.outcome: ResultMessage | ClaudeError | None = None  # once the caller has had it
        self.mailbox = _MailboxProxy(face, real.mailbox)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    async def _settled(self, wait: Callable[[], Awaitable[T]]) -> T:
        value = await self._face.call(wait)
        self.outcome = self._real.outcome
        return value

    async def conclude(self) -> ResultMessage | ClaudeError:
        return await self._settled(self._real.conclude)

    async def result(self) -> ResultMessage:
        return await self._settled(self._real.result)

    async def answer(self) -> ResultMessage:
        return await self._settled(self._real.answer)
