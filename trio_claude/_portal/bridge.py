"""A trio iterator, read from outside the portal. Items cross in batches of a bounded size."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from time import perf_counter
from typing import Any, Generic, Self, TypeVar

from .._protocol.messages.envelope import size_of
from .._session.routing.readers import second_reader
from .faces import Face
from .thread import PortalTask, Signal

T = TypeVar("T")

_MOST_BYTES = 512 * 1024
_TIME_SLICE = 0.001


class Bridge(Generic[T]):
    """A task reads ahead until it has carried its share, and the next starts when that is used up.

    `source` is called once, in the portal. `weigh` gives an item's part of that share, in bytes.
    `at_hand` takes the messages that follow an item and need no waiting, all in one step.
    """

    def __init__(
        self,
        face: Face,
        source: Callable[[], AsyncIterator[T]],
        weigh: Callable[[T], int],
        at_hand: Callable[[], list[Any]] = list,
    ) -> None:
        self._at_hand = at_hand
        self._face = face
        self._source = source
        self._weigh = weigh
        self._iterator: AsyncIterator[T] | None = None
        self._ready: deque[T] = deque()
        self._portal_task: PortalTask | None = None
        self._starting = threading.Lock()
        self._arrival = Signal()
        self._awaited = False
        self._slice_end = 0.0

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        if not (self._ready and perf_counter() < self._slice_end):
            await self._refill()
        return self._ready.popleft()

    async def pace(self) -> None:
        if perf_counter() > self._slice_end:
            await self._face.pace()
            self._slice_end = perf_counter() + _TIME_SLICE

    async def _refill(self) -> None:
        if self._ready:
            await self.pace()
        if self._ready:
            return
        portal = self._face.hold()
        try:
            while not self._ready:
                with self._starting:
                    if self._arrival.is_set:
                        self._arrival = Signal()
                    arrival, self._awaited = self._arrival, True
                    if self._portal_task and self._portal_task.done.is_set and not self._ready:
                        ended, self._portal_task = self._portal_task, None
                        if ended.error:
                            raise ended.error
                    if self._portal_task is None:
                        self._portal_task = self._face.start(portal, self._carry)
                        self._portal_task.done.listen(self._announce)
                if not self._ready:
                    await self._face.wait(arrival)
        finally:
            await self._face.let_go(portal)
        self._slice_end = perf_counter() + _TIME_SLICE

    def _announce(self) -> None:
        self._awaited = False
        self._arrival.set()

    async def _carry(self) -> None:
        self._iterator = self._iterator or self._source()
        ready, weigh, room = self._ready, self._weigh, _MOST_BYTES
        async for item in self._iterator:
            ready.append(item)
            if more := self._at_hand():
                ready += more
                room -= size_of(more)
            if self._awaited:
                self._announce()
            if (room := room - weigh(item)) <= 0:
                return
        raise StopAsyncIteration


class TurnBridge(Bridge[Any]):
    """Stands in for a `TurnMailbox`, so that the real `Turn` and its views run outside trio."""

    at_end: Callable[[], Awaitable[Any]]
    was_read = _waiting = _drained = False
    _readers: tuple[Any, ...] = ()  # the last is the current one

    def __aiter__(self) -> Self:
        self._claim()
        return self

    async def __anext__(self) -> Any:
        if self._ready and perf_counter() < self._slice_end and len(self._readers) == 1:
            return self._ready.popleft()
        return await self.receive(self.at_end)

    async def receive(self, at_end: Callable[[], Awaitable[Any]]) -> Any:
        self._claim()
        self._waiting = True
        try:
            await self._refill()
        except StopAsyncIteration:
            self._drained = True
        finally:
            self._waiting = False
        if not self._ready:
            return await at_end()
        self.was_read = True
        return self._ready.popleft()

    async def skip_all(self) -> None:
        while await self.receive(self._face.pace):
            self._ready.clear()

    def discard(self) -> None:
        self._ready.clear()

    def was_taken_over(self) -> bool:
        return any(reader is self._face.visitor().identity for reader, _ in self._readers[:-1])

    def _claim(self) -> None:
        """The rules of `TurnMailbox`, for asyncio tasks and threads."""
        caller, is_alive, *_ = self._face.visitor()
        if self._drained or (self._readers and self._readers[-1][0] is caller):
            return
        if self._waiting or (self.was_taken_over() and self._readers[-1][1]()):
            raise second_reader()
        others = (each for each in self._readers if each[1]() and each[0] is not caller)
        self._readers = (*others, (caller, is_alive))
