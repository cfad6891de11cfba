"""The bridge: what trio produces, read from outside the portal, a bounded share at a time."""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import cache, partial
from time import perf_counter
from typing import Generic, Self, TypeAlias, TypeVar

import trio

from .._callbacks.caller import acting_for
from .._session.routing.mailbox import TIME_SLICE
from .faces import Face
from .signal import Signal
from .thread import Portal
from .visitor import Failure, VisitingCaller, Visitor

T = TypeVar("T")

# Passes a share of the items to an outlet, and returns. At their end it raises StopAsyncIteration.
Feed: TypeAlias = Callable[[Callable[[list[T]], object]], Awaitable[None]]

SHARE_BYTES = 512 * 1024


def feed_from(
    source: Callable[[], AsyncIterator[T]], share: int, weigh: Callable[[list[T]], int] = len
) -> Feed[T]:
    """`source` is called once, in the portal."""
    items = cache(source)

    async def feed(outlet: Callable[[list[T]], object]) -> None:
        left = share
        while left > 0:
            outlet(batch := [await anext(items())])
            left -= weigh(batch)

    return feed


class _FarEnd(Generic[T]):
    """The portal's end of a bridge. From outside, `ready` and `failure` are only emptied.

    Whoever takes `arrival`, and then finds nothing to take, is sure to be woken by it.
    """

    def __init__(self, portal: Portal, feed: Feed[T]) -> None:
        self.ready: deque[T] = deque()
        self.failure = Failure()
        self.ended = False
        self.arrival = Signal()
        self.feeding: trio.CancelScope | None = None
        self._portal = portal
        self._feed = feed

    def start_filling(self, visitor: Visitor) -> None:
        self._portal.nursery.start_soon(self.fill, visitor)

    async def fill(self, visitor: Visitor) -> None:
        if self.feeding or self.ready or self.failure.error or self.ended:  # a stale request
            return
        acting_for.set(VisitingCaller(visitor, self.failure))
        try:
            with trio.CancelScope() as self.feeding:
                await self._feed(self._put)
        except StopAsyncIteration:
            self.ended = True
        except Exception as error:
            self.failure.error = error
        finally:
            self.feeding = None
            self._announce()

    def close(self) -> None:
        self.ended = True
        if self.feeding:
            self.feeding.cancel()

    def _put(self, items: list[T]) -> None:
        self.ready += items
        self._portal.after_step.append(self._announce)

    def _announce(self) -> None:
        arrival, self.arrival = self.arrival, Signal()
        arrival.set()


class Bridge(Generic[T]):
    """The feed is run whenever its last share is used up. A cancelled read loses nothing."""

    def __init__(self, face: Face, feed: Feed[T]) -> None:
        self._face = face
        self._far = _FarEnd(face.portal, feed)
        self.ready = self._far.ready
        self._slice_end = 0.0

    def __del__(self) -> None:
        """The portal has no hold on this end, so a reader that walks away stops the feed."""
        if hasattr(self, "_far") and not self._far.ended:
            self._face.portal.tell(self._far.close)

    def __aiter__(self) -> Self:
        return self

    def is_at_hand(self) -> bool:
        """Whether the next item may be taken from `ready` with no more ado."""
        return bool(self.ready) and perf_counter() < self._slice_end

    async def __anext__(self) -> T:
        while self.is_at_hand() or await self._refill():
            try:
                return self.ready.popleft()
            except IndexError:  # another thread was quicker
                continue
        raise StopAsyncIteration

    async def pace(self) -> None:
        if perf_counter() > self._slice_end:
            self._face.check()
            await self._face.pace()
            self._slice_end = perf_counter() + TIME_SLICE

    def read_ahead(self) -> None:
        if not self._far.feeding:
            self._face.portal.submit(partial(self._far.start_filling, self._face.visitor()))

    async def _refill(self) -> bool:
        """Wait until an item is ready, or return `False` at the end."""
        face, far = self._face, self._far
        if self.ready:
            await self.pace()
        while True:
            # In this order, since the far end adds its last items before it says how it ended.
            arrival, failed, ended = far.arrival, far.failure.error, far.ended
            if self.ready or ended:
                return bool(self.ready)
            face.check()
            if failed:
                far.failure.deliver()
            if face.portal.holders:
                self.read_ahead()
                await face.wait(arrival)
            else:  # every session is closed, so the rest is at hand
                await face.call(partial(far.fill, face.visitor()))
            self._slice_end = perf_counter() + TIME_SLICE
