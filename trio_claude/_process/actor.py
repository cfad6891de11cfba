"""The process actor: the tasks that own a child's pipes, from its start until it is reaped."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from typing import BinaryIO, Protocol

import trio

from .._errors import BufferLimitError, ClaudeError, OptionsError, StreamError
from .._options.options import Options
from .._options.validation import has_history
from .._protocol.decoder import FrameDecoder
from .._protocol.frames import Frame
from .child import Child
from .process import Exit
from .stderr import StderrLog

_FRAMES_PER_STEP = 200


class Sink(Protocol):
    """Where frames go. It calls `Actor.wake` when `is_full` or `reply_due` may have changed."""

    def accept(self, frames: list[Frame]) -> None: ...
    def is_full(self) -> bool: ...
    def reply_due(self) -> bool: ...
    def stop(self, cause: ClaudeError | None) -> None: ...
    def callback_failed(self, error: BaseException, /) -> None: ...


class Outgoing:
    """A line for the CLI. `settled` is set once it is `written`, or never will be."""

    def __init__(self, line: bytes) -> None:
        self.line = line
        self.written = False
        self.settled = trio.Event()


class Actor:
    """Pumps stdout into a sink, writes whole lines to stdin, and drains stderr."""

    def __init__(self, child: Child, options: Options, sink: Sink) -> None:
        self.exit: Exit | None = None
        self.stderr = StderrLog()
        self._child = child
        self._options = options
        self._sink = sink
        self._outbox: deque[Outgoing] = deque()
        self._idle_writer = trio.lowlevel.ParkingLot()
        self._writing = trio.CancelScope()
        self._paused = trio.lowlevel.ParkingLot()
        self._fault: BaseException | None = None
        self._overdraft = 0  # bytes read since the sink filled up

    @property
    def stopping(self) -> bool:
        return self._writing.cancel_called

    def write(self, line: bytes) -> Outgoing:
        outgoing = Outgoing(line)
        if self.stopping:
            outgoing.settled.set()
        else:
            self._outbox.append(outgoing)
            self._idle_writer.unpark_all()
        return outgoing

    def wake(self) -> None:
        if self._paused:
            self._paused.unpark_all()

    def stop(self) -> None:
        self._child.stop()
        self._writing.cancel()
        self.wake()

    @trio.lowlevel.enable_ki_protection
    async def run(self) -> None:
        """Run until the child is reaped and its output is delivered. It cannot be cancelled."""
        # Shielded, since a CLI whose stdout is unread takes 2 s longer to exit. `stop` bounds it.
        with trio.CancelScope(shield=True):
            try:
                async with trio.open_nursery() as nursery:
                    for job in (self._pump, self._write_lines, self._drain_stderr):
                        nursery.start_soon(self._contain, job)
                    await self._contain(self._supervise)
            finally:
                self._child.close()
        if self._fault:
            raise self._fault

    @trio.lowlevel.enable_ki_protection
    async def _contain(self, job: Callable[[], Awaitable[None]]) -> None:
        """Turn a job's end into the session's. An error must not cancel the others' cleanup."""
        try:
            await job()
        except ClaudeError as error:
            self._sink.stop(error)
        except BaseException as error:
            self._fail(error)

    def _fail(self, error: BaseException) -> None:
        self._fault = self._fault or error
        self._sink.callback_failed(error)

    async def _supervise(self) -> None:
        self.exit = await self._child.supervise()
        self._sink.stop(None)

    async def _pump(self) -> None:
        try:
            with ExitStack() as stack:
                path = self._options.record_to
                await self._deliver(stack.enter_context(_open_recording(path)) if path else None)
        except ClaudeError as error:
            self._sink.stop(error)
        self._sink.stop(None)
        while await self._child.read_stdout():
            pass

    async def _deliver(self, recording: BinaryIO | None) -> None:
        options, sink, read = self._options, self._sink, self._child.read_stdout
        total = None if has_history(options) else 0.0
        decoder = FrameDecoder(options.max_line_bytes, control_frames=True, total_cost_usd=total)
        while data := await read():
            if recording:
                recording.write(data)
            frames: list[Frame] = []
            try:
                decoder.feed(data, frames)
            finally:
                sink.accept(frames)
            # A reader gets one time slice to each of our steps. Without these extra ones a burst
            # would pile up to the limit, however quick the reader.
            for _ in range(len(frames) // _FRAMES_PER_STEP):
                await trio.lowlevel.checkpoint()
            if sink.is_full():
                await self._wait_for_room(len(data))
            else:
                self._overdraft = 0
        frames = []
        with suppress(StreamError):  # half a line means that the CLI died, and that is the error
            decoder.close(frames)
        sink.accept(frames)

    async def _wait_for_room(self, just_read: int) -> None:
        """Pause while the sink is full, unless something is awaited from behind its data."""
        # The read that filled the sink is within the limit; only the later ones count.
        self._overdraft += just_read if self._overdraft else 1
        while self._sink.is_full():
            if self.exit is not None:  # no more than a pipe's worth is left
                return
            if self._sink.reply_due() or self.stopping:
                if self._overdraft > self._options.max_line_bytes:
                    raise BufferLimitError(
                        "Unread messages grew past max_buffered_bytes and max_line_bytes together "
                        "while a reply from the CLI was due. Keep reading the turn or messages() "
                        "while a control request is open, or raise the limits."
                    )
                return
            await self._paused.park()
        self._overdraft = 0

    async def _write_lines(self) -> None:
        """The only writer, so that a cancelled caller never leaves half a line."""
        with self._writing, suppress(trio.BrokenResourceError):
            while True:
                while not self._outbox:
                    await self._idle_writer.park()
                await self._child.write(self._outbox[0].line)
                self._outbox[0].written = True
                self._outbox.popleft().settled.set()
        self._sink.stop(None)
        self._child.close_stdin()
        while self._outbox:
            self._outbox.popleft().settled.set()

    async def _drain_stderr(self) -> None:
        callback = self._options.stderr
        while True:
            data = await self._child.read_stderr()
            for line in self.stderr.feed(data):
                try:
                    if callback:
                        callback(line)
                except Exception as error:
                    callback = None
                    self._fail(error)
            if not data:
                return


def _open_recording(path: str | os.PathLike[str]) -> BinaryIO:
    try:
        return open(path, "wb", buffering=0, opener=lambda name, flags: os.open(name, flags, 0o600))
    except OSError as error:
        raise OptionsError(f"Cannot write record_to: {error}. Choose another path.") from error
