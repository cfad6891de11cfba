"""A trio `async with`, held open in the portal for as long as a caller's block."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from types import TracebackType
from typing import Any, Generic, TypeVar

import trio

from .._errors import SessionClosedError
from .faces import Face
from .thread import Portal, Signal

T = TypeVar("T")


class Block(Generic[T]):
    """Leaving it with an exception cancels the trio block. Either way it waits for that one's end.

    With `own_portal`, it has a thread to itself.
    """

    def __init__(
        self,
        face: Face,
        opening: Callable[[], AbstractAsyncContextManager[Any]],
        present: Callable[[Any], T],
        *,
        own_portal: bool = False,
    ) -> None:
        self.left = Signal()
        self._face = face
        self._opening = opening
        self._present = present
        self._own_portal = own_portal
        self._entered, self._leave = Signal(), trio.Event()
        self._values: list[Any] = []

    async def _hold_open(self) -> None:
        async with self._opening() as value:
            self._values.append(value)
            self._entered.set()
            await self._leave.wait()

    async def __aenter__(self) -> T:
        self._portal = Portal() if self._own_portal else self._face.hold()
        try:
            self._portal_task = self._face.start(self._portal, self._hold_open)
            self._portal_task.done.listen(self._entered.set)
        except BaseException:
            await self._let_go()
            raise
        try:
            await self._face.wait(self._entered)
            if not self._values:
                raise self._portal_task.error or SessionClosedError("The portal has closed.")
            value = self._present(self._values.pop())
        except BaseException:
            await self._close(cancel=True)
            raise
        self._stop_watching = self._face.on_failure(self._portal_task)
        return value

    async def __aexit__(
        self,
        exc_type: type[BaseException] | None,
        exc_value: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        broke_in = self._stop_watching()
        try:
            if broke_in:
                await self._face.pace()  # takes that cancellation, if it has not landed yet
        except BaseException:
            pass
        await self._close(cancel=exc_value is not None)
        # Such as a callback's exception, which outranks the errors that it has caused.
        if self._portal_task.error:
            raise self._portal_task.error

    async def _close(self, *, cancel: bool) -> None:
        if cancel:
            self._portal_task.cancel()
        else:
            self._portal.soon(self._leave.set)
        try:
            await self._face.wait_shielded(self._portal_task.done, self._portal_task.cancel)
        finally:
            self.left.set()
            await self._let_go()

    async def _let_go(self) -> None:
        if self._own_portal:
            self._portal.close()
            await self._face.end(self._portal)
        else:
            await self._face.let_go(self._portal)
