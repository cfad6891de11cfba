"""The portal: a thread that runs trio for as long as it has work, which any thread may give it.

Ctrl-C, a finaliser or a fork can come between any two of a caller's lines. So a caller takes no
lock and keeps no count: it only appends to a queue, and the thread decides by itself when to end.
"""

from __future__ import annotations

import contextvars
import os
import sys
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any

import trio

from .._callbacks.caller import acting_for
from .._errors import ProcessError
from .._groups import is_cancellation
from .signal import Signal
from .visitor import Failure, VisitingCaller, Visitor


class PortalTask:
    """Acts for a visitor, in a copy of its context, and holds the portal open.

    If it was cancelled, it is `done` with no `value` and no error. The last task is done only
    as the thread ends, and then `last_in` is that thread.
    """

    def __init__(
        self, portal: Portal, visitor: Visitor, work: Callable[[], Awaitable[Any]]
    ) -> None:
        self.done = Signal()
        self.value: Any = None
        self.failure = Failure()
        self.last_in: threading.Thread | None = None
        self._portal = portal
        self._visitor = visitor
        self._work: Callable[[], Awaitable[Any]] | None = work
        self._context = contextvars.copy_context()
        self._scope = trio.CancelScope()
        self._is_cancelled = False

    def start(self) -> None:
        self._portal.submit(self)

    def cancel(self) -> None:
        """It will be `done`, even if `start` was cut short."""
        self._is_cancelled = True
        if not self.done.is_set:
            self._portal.submit(self)

    def __call__(self) -> None:
        """As a job of the portal, it catches up with what its caller has asked for."""
        if self._is_cancelled:
            self._scope.cancel()
        if work := self._work:
            self._work = None
            self._portal.hold()
            self._context.run(self._portal.nursery.start_soon, self._run, work)

    async def _run(self, work: Callable[[], Awaitable[Any]]) -> None:
        acting_for.set(VisitingCaller(self._visitor, self.failure))
        try:
            with self._scope:
                self.value = await work()
        except BaseException as error:
            if is_cancellation(error):
                raise
            self.failure.error = error
        finally:
            self._portal.let_go(self)


class _Alarm:
    """Wakes the portal's thread. trio's own way takes a lock, which its shutdown needs too."""

    _ends: tuple[int, ...] = ()

    def __init__(self) -> None:
        self._ends = os.pipe()
        os.set_blocking(self._ends[1], False)

    def __del__(self) -> None:
        """Only now, since a caller who still has this may be about to write."""
        for end in self._ends:
            os.close(end)

    def ring(self) -> None:
        with suppress(BlockingIOError):
            os.write(self._ends[1], b"!")

    async def wait(self) -> None:
        await trio.lowlevel.wait_readable(self._ends[0])
        os.read(self._ends[0], 4096)


class Portal(trio.abc.Instrument):
    """Its thread is a daemon, and never delays the interpreter's exit: keepers then end the CLIs.

    A task in `nursery` that is no `PortalTask` must end by itself once its session has.
    """

    nursery: trio.Nursery

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.holders = 0
        self.thread: threading.Thread | None = None
        # Called once the current step is over. A thread woken sooner would fight for the GIL.
        self.after_step: list[Callable[[], object]] = []
        self._jobs: deque[Callable[[], object]] = deque()
        self._running = threading.Lock()  # only ever taken by a thread of the portal's own
        self._alarm: _Alarm | None = None  # while the thread takes jobs
        self._last: PortalTask | None = None

    # What any thread may call

    def is_lost(self) -> bool:
        """Whether the thread is out of reach: left behind by a fork, or frozen for the exit."""
        return self.pid != os.getpid() or sys.is_finalizing()

    def submit(self, job: Callable[[], object]) -> None:
        if self.is_lost():
            return
        self._jobs.append(job)
        if alarm := self._alarm:
            alarm.ring()
        elif not self._running.locked():  # a thread that is running looks again before it ends
            threading.Thread(target=self._run, name="trio-claude", daemon=True).start()

    def tell(self, function: Callable[..., object], *args: object) -> None:
        """`submit`, for what matters only to a task that is running."""
        if self._running.locked():
            self.submit(partial(function, *args))

    # What its own thread calls

    def hold(self) -> None:
        self.holders += 1
        if last := self._last:
            self._last = None
            last.done.set()

    def let_go(self, task: PortalTask) -> None:
        self.holders -= 1
        if self.holders:
            task.done.set()
        else:
            self._last = task
            if self._alarm:
                self._alarm.ring()

    def before_io_wait(self, timeout: float) -> None:
        while self.after_step:
            self.after_step.pop()()

    def _run(self) -> None:
        last = None
        while self._jobs and self._running.acquire(blocking=False):
            self.thread, self._last = threading.current_thread(), last
            try:
                trio.run(self._serve, instruments=[self])
            except OSError as error:  # trio needs descriptors of its own
                self._refuse_jobs(error)
            finally:
                last, self._last, self._alarm = self._last, None, None
                self._running.release()
        if last:
            last.last_in = threading.current_thread()
            last.done.set()

    def _refuse_jobs(self, error: OSError) -> None:
        while self._jobs:
            if isinstance(task := self._jobs.popleft(), PortalTask):
                task.failure.error = ProcessError(
                    f"Could not start trio's thread: {error}. "
                    "Check the limit on open files (`ulimit -n`)."
                )
                self.hold()
                self.let_go(task)

    async def _serve(self) -> None:
        self._alarm = _Alarm()
        async with trio.open_nursery() as self.nursery:
            while self._jobs or self.holders:
                if self._jobs:
                    self._jobs.popleft()()
                else:
                    await self._alarm.wait()
            self._alarm = None


# By pid. A forked child keeps its parent's, since collecting that would end the parent's sessions.
_portals: dict[int, Portal] = {}


def current_portal() -> Portal:
    return _portals.get(os.getpid()) or _portals.setdefault(os.getpid(), Portal())
