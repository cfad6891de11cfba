"""A memory channel of messages, one item per read of the pipe, that knows its size in bytes."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import perf_counter
from typing import TypeVar

import trio
from trio.lowlevel import checkpoint, checkpoint_if_cancelled

from .._errors import BufferLimitError
from .._protocol.envelope import size_of
from .._protocol.messages import Message

# A trip through the scheduler costs several times more than decoding a message, so a reader
# with a backlog makes one per slice. Only such a trip lets trio notice a deadline.
_TIME_SLICE = 0.001

T = TypeVar("T")
_Batch = tuple[list[Message], int]


class Mailbox:
    def __init__(self, on_shrink: Callable[[], None]) -> None:
        self.size = 0
        self.was_read = False
        self._on_shrink = on_shrink
        self._sender, self._receiver = trio.open_memory_channel[_Batch | BufferLimitError](math.inf)
        self._ready: deque[Message] = deque()
        self._accepting = True
        self._slice_end = 0.0

    def put(self, messages: list[Message]) -> None:
        if self._accepting:
            size = size_of(messages)
            self.size += size
            self._sender.send_nowait((messages, size))

    def overflow(self, error: BufferLimitError) -> None:
        """Drop new messages until the reader has caught up and been given `error`."""
        if self._accepting:
            self._accepting = False
            self._sender.send_nowait(error)

    def drop_oldest(self) -> None:
        batch = self._receiver.receive_nowait()
        assert isinstance(batch, tuple), "a mailbox that may drop never overflows"
        self.size -= batch[1]

    def close(self) -> None:
        """What is held can still be read."""
        self._accepting = False
        self._sender.close()

    def discard(self) -> None:
        """Drop what is held, and whatever comes."""
        self.close()
        with suppress(trio.EndOfChannel):
            while True:
                self.drop_oldest()
        self._ready.clear()
        self._on_shrink()

    def pace(self) -> Awaitable[None]:
        """The checkpoint for one step of reading: always for cancellation, at times a full one."""
        if perf_counter() < self._slice_end:
            return checkpoint_if_cancelled()  # noqa: ASYNC105 (saves a coroutine per message)
        return self._next_slice()

    async def _next_slice(self) -> None:
        await checkpoint()
        # Timed from here, or a busy neighbour would use up the slice and leave one message to it.
        self._slice_end = perf_counter() + _TIME_SLICE

    async def receive(self, at_end: Callable[[], Awaitable[T]]) -> Message | T:
        """Return the next message, or else what `at_end` does. If cancelled, it has taken none."""
        if self._ready:
            await self.pace()
        while not self._ready:  # another reader may have been quicker
            try:
                batch = await self._receiver.receive()
            except trio.EndOfChannel:
                break
            if isinstance(batch, BufferLimitError):
                self._accepting = self._sender.statistics().open_send_channels > 0
                raise batch
            self._slice_end = perf_counter() + _TIME_SLICE
            self.was_read = True
            self._ready.extend(batch[0])
            self.size -= batch[1]
            self._on_shrink()
        return self._ready.popleft() if self._ready else await at_end()
