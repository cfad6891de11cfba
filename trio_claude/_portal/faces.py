"""How a caller waits for the portal: on an asyncio loop, or by blocking its thread.

All that is built on a `Face` is written once, as coroutines. Under `Blocking` those never suspend.
"""

from __future__ import annotations

import contextvars
import math
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

from .._callbacks.caller import acting_for
from .._callbacks.calling import thread_callback
from .._errors import RewindError
from .._protocol.messages.result import TurnTimeoutError
from .thread import Portal, PortalTask, Signal, hold, let_go
from .visitor import VisitingCaller, Visitor

T = TypeVar("T")


class Face(ABC):
    @abstractmethod
    async def wait(self, signal: Signal) -> None:
        """Raises whatever cancels this kind of caller."""

    @abstractmethod
    async def pace(self) -> None:
        """Called now and then by a reader that has not had to wait."""

    @abstractmethod
    def visitor(self) -> Visitor:
        """Whoever is calling."""

    def on_failure(self, portal_task: PortalTask) -> Callable[[], bool]:
        """Break into the caller's block if it fails. Returns what stops that and tells."""
        return lambda: False

    def hold(self) -> Portal:
        return hold()

    async def let_go(self, portal: Portal) -> None:
        if let_go(portal):
            await self.end(portal)

    async def end(self, portal: Portal) -> None:
        try:
            await self.wait_shielded(portal.ended)
        finally:
            portal.thread.join()

    async def wait_shielded(self, signal: Signal, on_cancel: Callable[[], object] = tuple) -> None:
        """Wait however often this is cancelled, and only then raise the first cancellation."""
        first: BaseException | None = None
        token = deadline.set(deadline.get())
        while not signal.is_set:
            try:
                await self.wait(signal)
            except GeneratorExit:
                on_cancel()
                raise
            except BaseException as error:
                first = first or error
                deadline.set(math.inf)
                on_cancel()
        deadline.reset(token)
        if first:
            raise first

    def start(self, portal: Portal, work: Callable[[], Awaitable[Any]]) -> PortalTask:
        visitor = self.visitor()

        def as_visitor() -> Awaitable[Any]:
            acting_for.set(VisitingCaller(visitor))
            deadline.set(math.inf)  # a callback's own calls are not the caller's
            return work()

        return portal.start(as_visitor)

    async def call(
        self, work: Callable[[], Awaitable[T]], undo: Callable[[T], object] | None = None
    ) -> T:
        """Run `work` in the portal. Cancelling this cancels it, and waits until it has ended."""
        portal = self.hold()
        try:
            portal_task = self.start(portal, work)
            try:
                await self.wait_shielded(portal_task.done, portal_task.cancel)
            except BaseException:
                if undo and portal_task.value:
                    portal.soon(undo, portal_task.value)
                # Which a cancellation must not hide.
                if not isinstance(portal_task.error, RewindError):
                    raise
        finally:
            await self.let_go(portal)
        if portal_task.error:
            raise portal_task.error
        value: T = portal_task.value
        return value


deadline = contextvars.ContextVar("deadline", default=math.inf)


class CallTimeoutError(TurnTimeoutError, TimeoutError):
    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.result)


class Blocking(Face):
    async def wait(self, signal: Signal) -> None:
        done = threading.Event()
        signal.listen(done.set)
        left = deadline.get() - time.monotonic()
        if not done.wait(None if left > threading.TIMEOUT_MAX else left):
            raise _timed_out()

    async def pace(self) -> None:
        if time.monotonic() > deadline.get():
            raise _timed_out()

    def visitor(self) -> Visitor:
        thread = threading.current_thread()
        return Visitor(thread, thread.is_alive, thread_callback.get(None))

    def hold(self) -> Portal:
        portal = hold()
        if portal.thread is threading.current_thread():
            let_go(portal)
            raise RuntimeError(
                "An async callback cannot make a blocking call. Make it a plain one."
            )
        return portal


def _timed_out() -> CallTimeoutError:
    return CallTimeoutError("The call passed its timeout, and was cancelled.", None)


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    try:
        coroutine.send(None)
    except StopIteration as stop:
        value: T = stop.value
        return value
    raise AssertionError("a blocking face never suspends")
