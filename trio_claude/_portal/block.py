"""A trio `async with`, held open in the portal for as long as a caller's block."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from types import TracebackType
from typing import Any, Generic, TypeVar

import trio

from .faces import Face
from .signal import Signal
from .thread import PortalTask

T = TypeVar("T")


class Block(Generic[T]):
    """Leaving it with an exception cancels the trio block. Either way it waits for that one's end.

    `present` turns what the trio block yields into what the caller gets.
    """

    def __init__(
        self,
        face: Face,
        opening: Callable[[], AbstractAsyncContextManager[Any]],
        present: Callable[[Any], T],
    ) -> None:
        self.left = Signal()
        self._face = face
        self._opening = opening
        self._present = present
        self._portal_task: PortalTask | None = None
        self._leave = trio.Event()

    async def open(self, *, watch: bool = False) -> T:
        """Enter the trio block. With `watch`, its failure breaks into the caller's."""
        if self._portal_task:
            raise RuntimeError("This block has been entered before. Open another.")
        entered, values = Signal(), []

        async def hold_open() -> None:
            async with self._opening() as value:
                values.append(value)
                entered.set()
                await self._leave.wait()

        self._portal_task = portal_task = self._face.task(hold_open)
        try:
            portal_task.done.listen(entered.set)
            portal_task.start()
            await self._face.wait(entered)
            if not values:
                portal_task.failure.deliver()
            value = self._present(values.pop())
            if watch:
                self._stop_watching = self._face.watch(portal_task)
            return value
        except BaseException as error:
            self.cancel()
            if not isinstance(error, GeneratorExit):  # a dropped coroutine may not wait
                await self.finish()
            raise

    def let_end(self) -> None:
        self._face.portal.tell(self._leave.set)

    def cancel(self) -> None:
        if self._portal_task:
            self._portal_task.cancel()

    async def end(self) -> None:
        """End the trio block ahead of the caller's. Its error is raised here, and there again."""
        self.let_end()
        await self._join()
        if self._portal_task and self._portal_task.failure.error:
            raise self._portal_task.failure.error

    async def finish(self) -> None:
        """Wait for the trio block's end, and raise its error, once."""
        try:
            await self._join()
        finally:  # such as a callback's exception, which outranks whatever it has caused
            if self._portal_task:
                self._portal_task.failure.deliver()

    async def _join(self) -> None:
        try:
            if self._portal_task and self._face.can_wait():
                await self._face.join(self._portal_task)
        finally:
            self.left.set()

    async def __aenter__(self) -> T:
        return await self.open(watch=True)

    async def __aexit__(
        self,
        exc_type: type[BaseException] | None,
        exc_value: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if exc_value is None:
            self._face.check_process()
            self.let_end()
        else:
            self.cancel()
        self._stop_watching()
        await self.finish()
