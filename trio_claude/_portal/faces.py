"""`Face`: how a caller outside trio waits for the portal, on an asyncio loop or by blocking.

All that is built on a face is written once, as coroutines.
"""

from __future__ import annotations

import os
import threading
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from .._errors import RewindError, SessionClosedError
from .signal import Signal
from .thread import Portal, PortalTask, current_portal
from .visitor import Visitor

T = TypeVar("T")


class Face(ABC):
    """It belongs to the process that made it, as does everything that is opened through it."""

    def __init__(self, portal: Portal | None = None) -> None:
        self.portal = portal or current_portal()

    @abstractmethod
    async def wait(self, signal: Signal) -> None:
        """Raises whatever cancels this kind of caller."""

    @abstractmethod
    async def pace(self) -> None:
        """Called now and then by a reader that has not had to wait."""

    @abstractmethod
    def visitor(self) -> Visitor:
        """Whoever is calling."""

    @abstractmethod
    def reader(self) -> Any:
        """Who is reading a turn."""

    @staticmethod
    @abstractmethod
    def may_read_on(reader: Any) -> bool:
        """Whether that reader counts as using the turn between two reads."""

    def watch(self, portal_task: PortalTask) -> Callable[[], None]:
        """Break into the caller's block if its task fails. Returns what stops that."""
        return lambda: None

    def can_wait(self) -> bool:
        """A block may also be left by a finaliser, in any thread and during the exit."""
        return not self.portal.is_lost() and self.portal.thread is not threading.current_thread()

    def check(self) -> None:
        """Raise if a call from here would never be answered."""
        if self.portal.is_lost():
            self.check_process()
            raise SessionClosedError("The interpreter is exiting, which ends every session.")
        if self.portal.thread is threading.current_thread():
            raise RuntimeError(
                "An async callback cannot make a blocking call. Make it a plain one."
            )

    def check_process(self) -> None:
        if self.portal.pid != os.getpid():
            raise SessionClosedError(
                f"This belongs to process {self.portal.pid}, and this one was forked from it. "
                "Open sessions and pools after the fork, such as in each worker."
            )

    def task(self, work: Callable[[], Awaitable[Any]]) -> PortalTask:
        """A task, not yet started, that acts for the caller."""
        self.check()
        return PortalTask(self.portal, self.visitor(), work)

    async def join(self, portal_task: PortalTask) -> None:
        """Wait for its end. Cancelling this cancels it, and is raised only once it has ended."""
        cancellation: BaseException | None = None
        while True:  # waits at least once, so that every call can be cancelled
            try:
                await self.wait(portal_task.done)
                break
            except GeneratorExit:
                raise
            except BaseException as error:
                cancellation = cancellation or error
                if portal_task.done.is_set:  # anyio cancels every wait
                    break
                portal_task.cancel()
        if portal_task.last_in:
            portal_task.last_in.join()  # which has nothing left to do
        if cancellation:
            raise cancellation

    async def call(
        self, work: Callable[[], Awaitable[T]], undo: Callable[[T], object] | None = None
    ) -> T:
        """Run `work` in the portal, as `join` waits. `undo` is for a value that comes too late."""
        portal_task = self.task(work)
        try:
            portal_task.start()
            await self.join(portal_task)
        except BaseException as error:
            portal_task.cancel()
            if not (portal_task.done.is_set or isinstance(error, GeneratorExit)):
                await self.join(portal_task)  # Ctrl-C came between two of these lines
            if undo and portal_task.value:
                self.portal.tell(undo, portal_task.value)
            if not isinstance(portal_task.failure.error, RewindError):  # which nothing may hide
                raise
        portal_task.failure.deliver()
        value: T = portal_task.value
        return value
