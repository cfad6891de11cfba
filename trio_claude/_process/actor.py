"""The process actor: the tasks that own a child's pipes, from its start until it is reaped."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from typing import Protocol

import trio

from .._errors import ClaudeError, log
from .._options.options import Options
from .._protocol.decoding.decoder import FrameDecoder
from .._protocol.decoding.lines import Frame
from .._protocol.errors import BufferLimitError, StreamError
from .._protocol.state import End
from .child import Child, spawn
from .launch import Launch
from .outbox import Outbox
from .reports import Exit
from .stderr import StderrCallback, StderrLog
from .trace import received

_FRAMES_PER_STEP = 200
_LONG_PAUSE = 10.0


class Sink(Protocol):
    """Where frames go."""

    @property
    def reply_due(self) -> bool: ...
    def accept(self, data: bytes, frames: list[Frame]) -> None: ...
    def is_full(self) -> bool: ...


class Actor:
    """Pumps stdout into a sink, writes the outbox to stdin, and drains stderr.

    It tells `on_end` whatever ends the session, and `on_error` of any error that is not the
    library's. Each must then call `stop`.
    """

    # From `start` on:
    child: Child
    _retired: trio.CancelScope

    def __init__(
        self,
        options: Options,
        on_end: Callable[[End, BaseException | None], None],
        on_error: Callable[[BaseException], None],
    ) -> None:
        self.exit: Exit | None = None
        self.stderr = StderrLog()
        self.outbox = Outbox()
        self._options = options
        self._on_end = on_end
        self._on_error = on_error
        self._retired_pid = 0
        self._paused = trio.lowlevel.ParkingLot()
        self.wake = self._paused.unpark_all  # when the sink's `is_full` or `reply_due` may change
        self._overdraft = 0  # bytes read since the sink filled up
        self._warned = False

    @property
    def pid(self) -> int:
        return self.child.pid or self._retired_pid

    def start(self, options: Options, launch: Launch) -> None:
        """`run` must follow, with no checkpoint in between."""
        self.child = spawn(options, launch)
        self._stderr_callback = StderrCallback(options.stderr, self._on_error)
        self.exit, self._retired = None, trio.CancelScope()
        if self.outbox.closed:
            self.child.stop()

    def retire(self) -> None:
        """End this child but not the session. The next gets only what is written from now on."""
        self._retired_pid = self.pid
        self._retired.cancel()
        self.outbox.discard()
        self.child.stop()
        self.wake()

    def stop(self) -> None:
        if hasattr(self, "child"):
            self.child.stop()
        self.outbox.close()
        self.wake()

    @trio.lowlevel.enable_ki_protection
    async def run(self, sink: Sink, total_cost_usd: float | None) -> None:
        """Run until the child is reaped and its output is delivered. It cannot be cancelled."""
        self._sink, self._cost_before = sink, total_cost_usd
        # Shielded, since a CLI whose stdout is unread takes 2 s longer to exit. `stop` bounds it.
        with trio.CancelScope(shield=True), closing(self.child):
            async with trio.open_nursery() as nursery:
                for job in (self._pump, self._write_lines, self._drain_stderr):
                    nursery.start_soon(self._end_session_on_error, job)
                await self._end_session_on_error(self._supervise)

    @trio.lowlevel.enable_ki_protection
    async def _end_session_on_error(self, job: Callable[[], Awaitable[None]]) -> None:
        """An error must not cancel the other jobs' cleanup."""
        try:
            await job()
        except ClaudeError as error:
            self._on_end(End.BROKEN, error)
        except BaseException as error:
            self._on_error(error)

    async def _supervise(self) -> None:
        try:
            self.exit = await self.child.supervise()
        finally:
            self._stderr_callback.hurry()
        self._on_exit()

    def _on_exit(self) -> None:
        if not self._retired.cancel_called:
            self._on_end(End.EXITED, None)

    async def _pump(self) -> None:
        await self._end_session_on_error(self._deliver)
        self._on_exit()
        while await self.child.read_stdout():
            pass

    async def _deliver(self) -> None:
        options, sink, read = self._options, self._sink, self.child.read_stdout
        total = self._cost_before
        decoder = FrameDecoder(options.max_line_bytes, control_frames=True, total_cost_usd=total)
        while data := await read():
            frames: list[Frame] = []
            try:
                decoder.feed(data, frames)
            finally:
                if log.isEnabledFor(logging.DEBUG):
                    received(self.child.pid, frames)
                sink.accept(data, frames)
            # A reader gets one time slice to each of our steps. Without these extra ones a burst
            # would pile up to the limit, however quick the reader.
            if len(frames) >= _FRAMES_PER_STEP:
                for _ in range(len(frames) // _FRAMES_PER_STEP):
                    await trio.lowlevel.checkpoint()
            if sink.is_full():
                await self._wait_for_room(len(data))
            else:
                self._overdraft = 0
        frames = []
        with suppress(StreamError):  # half a line means that the CLI died, and that is the error
            decoder.close(frames)
        sink.accept(b"", frames)

    async def _wait_for_room(self, just_read: int) -> None:
        """Pause while the sink is full, unless something is awaited from behind its data."""
        # The read that filled the sink is within the limit; only the later ones count.
        self._overdraft += just_read if self._overdraft else 1
        while self._sink.is_full():
            if self.exit is not None:  # no more than a pipe's worth is left
                return
            if self._sink.reply_due or self.outbox.closed:
                if self._overdraft > self._options.max_line_bytes:
                    raise BufferLimitError(
                        "Unread messages grew past max_buffered_bytes and max_line_bytes together "
                        "while a reply from the CLI was due. Keep reading the turn or messages() "
                        "while a control request is open, or raise the limits."
                    )
                return
            await self._pause()
        self._overdraft = 0

    async def _pause(self) -> None:
        if not self._warned:
            with trio.move_on_after(_LONG_PAUSE):
                return await self._paused.park()
            self._warned = True
            log.warning(
                "Nothing has been read from CLI %s for %g s, with max_buffered_bytes unread. Until "
                "its turn or messages() is read again, no tool, hook or permission callback runs.",
                self.child.pid,
                _LONG_PAUSE,
            )
        else:
            await self._paused.park()

    async def _write_lines(self) -> None:
        with self._retired:
            await self.outbox.run(self.child)
        self._on_exit()
        self.child.close_stdin()

    async def _drain_stderr(self) -> None:
        while True:
            data = await self.child.read_stderr()
            await self._stderr_callback.tell(self.stderr.feed(data))
            if not data:
                return
