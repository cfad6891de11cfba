"""The face for asyncio: it waits on the caller's loop, and runs the caller's coroutines there."""

from __future__ import annotations

import asyncio
import contextvars
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import trio

from .doorbell import call_soon, use_doorbell
from .faces import Face
from .signal import Signal
from .thread import PortalTask
from .visitor import Visitor

# The asyncio task that is running a callback, and the session's task that waits for it.
_in_callback = contextvars.ContextVar[tuple[object, trio.lowlevel.Task]]("in_callback")


class OnLoop(Face):
    async def wait(self, signal: Signal) -> None:
        loop = asyncio.get_running_loop()
        future = loop.create_future()
        signal.listen(wake := partial(call_soon, loop, partial(_wake, future)))
        try:
            await future
        finally:
            signal.ignore(wake)

    async def pace(self) -> None:
        await asyncio.sleep(0)

    def visitor(self) -> Visitor:
        task = asyncio.current_task()
        assert task is not None
        running, callback = _in_callback.get((None, None))
        run = partial(_await_on, asyncio.get_running_loop())
        return Visitor(task, lambda: not task.done(), callback if running is task else None, run)

    def reader(self) -> object:
        return asyncio.current_task()

    @staticmethod
    def may_read_on(reader: asyncio.Task[object]) -> bool:
        return not reader.done()

    def can_wait(self) -> bool:
        return super().can_wait() and asyncio._get_running_loop() is not None

    def watch(self, portal_task: PortalTask) -> Callable[[], None]:
        """As a `TaskGroup` does, cancel the block's task, and take that back as it leaves."""
        task, broke_in, inside = asyncio.current_task(), False, True
        assert task is not None
        stop_using_doorbell = use_doorbell(task.get_loop())

        def break_in() -> None:
            nonlocal broke_in
            if inside and portal_task.failure.error:
                broke_in = task.cancel()

        def leave() -> None:
            nonlocal inside
            inside = False
            if not self.portal.is_lost():  # a forked child shares its parent's selector
                stop_using_doorbell()
            if broke_in:
                task.uncancel()

        portal_task.done.listen(partial(call_soon, task.get_loop(), break_in))
        return leave


def _wake(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


async def _await_on(loop: asyncio.AbstractEventLoop, start: Callable[[], Awaitable[Any]]) -> Any:
    """Called in trio. Cancelling this cancels the coroutine, and waits until it has ended."""
    token, waiter, done = (
        trio.lowlevel.current_trio_token(),
        trio.lowlevel.current_task(),
        trio.Event(),
    )

    async def run() -> tuple[Any, BaseException | None]:
        _in_callback.set((asyncio.current_task(), waiter))
        try:
            return await start(), None
        except BaseException as error:  # in a task, a SystemExit would stop the loop
            return None, error

    def begin() -> None:
        tasks.append(loop.create_task(run(), name="trio_claude callback"))
        tasks[0].add_done_callback(lambda _: token.run_sync_soon(done.set))

    tasks: list[asyncio.Task[tuple[Any, BaseException | None]]] = []
    loop.call_soon_threadsafe(begin)
    try:
        await done.wait()
    except trio.Cancelled:
        loop.call_soon_threadsafe(lambda: tasks[0].cancel())
        with trio.CancelScope(shield=True):  # as long as the callback's own clean-up
            await done.wait()
        if tasks[0].cancelled() or isinstance(tasks[0].result()[1], asyncio.CancelledError | None):
            raise
    value, error = (None, asyncio.CancelledError()) if tasks[0].cancelled() else tasks[0].result()
    if isinstance(error, asyncio.CancelledError):
        raise RuntimeError("A callback was cancelled, but not by its session.") from error
    if error:
        raise error
    return value
