"""A memory channel of messages, one item per read of the pipe, that knows its size in bytes."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from time import perf_counter
from typing import Self, TypeVar

import trio
from trio.lowlevel import Task, checkpoint, checkpoint_if_cancelled, current_task

from ..._callbacks.caller import is_running
from ..._protocol.errors import BufferLimitError
from ..._protocol.messages.conversation import Message
from ..._protocol.messages.envelope import size_of
from ..._protocol.state import Prompt
from .readers import Readers

# A trip through the scheduler costs several times more than decoding a message, so a reader
# with a backlog makes one per slice. Only such a trip lets trio notice a deadline.
TIME_SLICE = 0.001

T = TypeVar("T")
_Item = tuple[list[Message], int] | BufferLimitError


class Pacer:
    """The checkpoint for one step of reading: always for cancellation, at times a full one."""

    _slice_end = 0.0

    async def pace(self) -> None:
        if perf_counter() < self._slice_end:
            await checkpoint_if_cancelled()
        else:
            await checkpoint()
            # Timed from here, or a busy neighbour would use up the slice and leave us one message.
            self._slice_end = perf_counter() + TIME_SLICE


class Mailbox(Pacer):
    """`on_room` is called when it is no longer full."""

    def __init__(self, limit: int, on_room: Callable[[], object]) -> None:
        self.room = limit
        self.was_read = False
        self.reader: Task | None = None  # the task that read last
        self._on_room = on_room
        self._sender, self._receiver = trio.open_memory_channel[_Item](math.inf)
        self._ready: deque[Message] = deque()
        self._accepting = True

    def put(self, messages: list[Message], size: int = 0) -> None:
        if self._accepting:
            size = size or size_of(messages)
            self.room -= size
            self._sender.send_nowait((messages, size))

    def put_back(self, message: Message) -> None:
        self._ready.appendleft(message)

    def overflow(self, error: BufferLimitError) -> None:
        """Drop new messages until the reader has caught up and been given `error`."""
        if self._accepting:
            self._accepting = False
            self._sender.send_nowait(error)

    def drop_oldest(self) -> list[Message]:
        batch = self._receiver.receive_nowait()
        assert isinstance(batch, tuple), "a mailbox that may drop never overflows"
        self.room += batch[1]
        return batch[0]

    def close(self) -> None:
        """What is held can still be read."""
        self._accepting = False
        self._sender.close()

    def take_all(self) -> list[Message]:
        """Return what is held, and drop whatever comes."""
        self.close()
        held = list(self._ready)
        self._ready.clear()
        with suppress(trio.EndOfChannel):
            while True:
                held += self.drop_oldest()
        self._on_room()
        return held

    async def receive(self, at_end: Callable[[], Awaitable[T]]) -> Message | T:
        """Return the next message, or else what `at_end` does. If cancelled, it has taken none."""
        if current_task() is not self.reader:
            self._change_reader(current_task())
        ready = self._ready
        if ready:
            await self.pace()
        while not ready:  # another reader may have been quicker
            try:
                batch = await self._receiver.receive()
            except trio.EndOfChannel:
                break
            if isinstance(batch, BufferLimitError):
                self._accepting = self._sender.statistics().open_send_channels > 0
                raise batch
            self._slice_end = perf_counter() + TIME_SLICE
            self.was_read = True
            ready.extend(batch[0])
            self._free(batch[1])
        return ready.popleft() if ready else await at_end()

    def _free(self, size: int) -> None:
        if self.room <= 0:
            self._on_room()
        self.room += size

    def _change_reader(self, task: Task) -> None:
        self.reader = task


class UnclaimedMailbox(Mailbox):
    # Whether the application uses `send` or `messages`, and so would miss a dropped message.
    in_use = False


class TurnMailbox(Mailbox):
    """A turn's messages. Its result is kept on its prompt instead."""

    at_end: Callable[[], Awaitable[Message]]

    def __init__(self, prompt: Prompt, limit: int, on_room: Callable[[], object]) -> None:
        super().__init__(limit, on_room)
        self.prompt = prompt
        self.ended = trio.Event()
        self._readers = Readers(is_running)
        self._outlet: Callable[[list[Message]], object] | None = None  # while `forward` waits
        self._share = 0

    def put(self, messages: list[Message], size: int = 0) -> None:
        size = size or size_of(messages)
        # Waking the task in `forward` would cost a live stream more than decoding it does.
        if self._outlet and size < self._share and self._accepting:
            self._share -= size
            self._outlet(messages)
        else:
            self._outlet = None
            super().put(messages, size)

    async def forward(self, outlet: Callable[[list[Message]], object], share: int) -> None:
        """In place of reading: pass messages on as they come, until they weigh `share` bytes.

        Raises `StopAsyncIteration` if they end first.
        """
        self._share = share
        try:
            while self._share > 0:
                if not self._receiver.statistics().current_buffer_used:
                    self._outlet = outlet
                batch = await anext(self._receiver)
                assert isinstance(batch, tuple), "a turn's mailbox never overflows"
                outlet(batch[0])
                self._share -= batch[1]
                self._free(batch[1])
        finally:
            self._outlet = None

    def __aiter__(self) -> Self:
        if current_task() is not self.reader:
            self._change_reader(current_task())
        return self

    async def __anext__(self) -> Message:
        # `receive`, cut down to what a lone reader with a backlog needs: this is the hot path.
        if self._ready and perf_counter() < self._slice_end and not self._readers.former:
            await checkpoint_if_cancelled()
            return self._ready.popleft()
        return await self.receive(self.at_end)

    async def skip_all(self) -> None:
        while await self.receive(checkpoint_if_cancelled):
            self._ready.clear()

    def _change_reader(self, task: Task) -> None:
        held = self._receiver.statistics()
        if self._ready or held.current_buffer_used or self._accepting:  # the result is anyone's
            self._readers.change_to(task, one_is_waiting=held.tasks_waiting_receive > 0)
            self.reader = task

    def was_taken_over(self) -> bool:
        """Whether another task has read to the end from where this one had got to."""
        return current_task() in self._readers.former
