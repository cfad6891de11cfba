"""One run of `cancel_everywhere` under asyncio.

A loop has no instruments, so a task factory wraps each new task's coroutine to see it suspend.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from ._frames import is_the_users
from ._strict import Run, current_run

PATIENCE = 60.0  # for a cancelled region to be left. It is longer than any bound of the library's.


@dataclass
class Region:
    """What `with cancellable as` gives, under the names that a trio `CancelScope` has."""

    cancel_called: bool = False
    cancelled_caught: bool = False


class AsyncioCanceller:
    """Cancels the region's task the `point`th time that a task of the scenario suspends."""

    def __init__(self, point: int) -> None:
        self.fired_at: str | None = None
        self.run = Run()
        self._remaining = point
        self._loop = asyncio.get_running_loop()
        self._region = Region()
        self._inside: asyncio.Task[Any] | None = None
        self._overdue = self._loop.create_future()
        self._timer: asyncio.TimerHandle | None = None

    async def play(self, scenario: Callable[[], Coroutine[Any, Any, None]]) -> None:
        with self._watching_new_tasks():
            task = self._loop.create_task(scenario(), name="scenario")
            try:
                await asyncio.wait([task, self._overdue], return_when=asyncio.FIRST_COMPLETED)
                if not task.done():
                    raise AssertionError(
                        f"It was still running {PATIENCE:g} s later, at {_position(task)}. "
                        "Look for what swallows the CancelledError, or waits in its clean-up."
                    )
            finally:
                if task.cancel():
                    await asyncio.wait([task], timeout=PATIENCE)
        try:
            task.result()
        except asyncio.CancelledError as error:  # which would pass for the caller's own
            raise AssertionError("A stray CancelledError came out of the scenario.") from error

    @contextmanager
    def region(self) -> Iterator[Region]:
        task = self._inside = asyncio.current_task()
        assert task is not None
        others = task.cancelling()
        try:
            yield self._region
        except asyncio.CancelledError:
            if not self._region.cancel_called or task.uncancel() > others:
                raise
            self._region.cancelled_caught = True
        else:
            if self._region.cancel_called:  # asyncio, unlike trio, delivers it only once
                raise AssertionError(
                    "The CancelledError was swallowed, so the work went on. Raise it again."
                )
        finally:
            self._inside = None
            if self._timer:
                self._timer.cancel()

    @contextmanager
    def _watching_new_tasks(self) -> Iterator[None]:
        previous = self._loop.get_task_factory()

        def create(loop: asyncio.AbstractEventLoop, coroutine: Any, **more: Any) -> Any:
            watched = _Watched(coroutine, self._on_suspension)
            if previous:
                return previous(loop, watched, **more)
            return asyncio.Task(watched, loop=loop, **more)

        self._loop.set_task_factory(create)
        try:
            yield
        finally:
            self._loop.set_task_factory(previous)

    def _on_suspension(self) -> None:
        if self._inside and current_run.get(None) is self.run:
            self._remaining -= 1
            if self._remaining == 0:
                # Between steps, so that the region's task is waiting and is sure to get it.
                self._loop.call_soon(self._cancel, asyncio.current_task())

    def _cancel(self, stepped: asyncio.Task[Any] | None) -> None:
        if self._inside:
            self.fired_at = _position(stepped, self._inside)
            self.run.cancelled = self._region.cancel_called = True
            self._timer = self._loop.call_later(PATIENCE, self._overdue.set_result, None)
            self._inside.cancel()


class _Watched(Coroutine[Any, Any, Any]):
    """Passes for the coroutine that it wraps, and tells each time that it has suspended."""

    def __init__(self, coroutine: Any, on_suspension: Callable[[], None]) -> None:
        self._coroutine = coroutine
        self._on_suspension = on_suspension

    def __getattr__(self, name: str) -> Any:
        return getattr(self._coroutine, name)

    def __await__(self) -> Any:
        return self._coroutine.__await__()

    def close(self) -> None:
        self._coroutine.close()

    def send(self, value: Any) -> Any:
        awaited = self._coroutine.send(value)
        self._on_suspension()
        return awaited

    def throw(self, *error: Any) -> Any:
        awaited = self._coroutine.throw(*error)
        self._on_suspension()
        return awaited


def _position(*tasks: asyncio.Task[Any] | None) -> str:
    """The user's innermost line, in the first of these tasks that has one."""
    for task in filter(None, tasks):
        found: str | None = None
        awaited: object = task.get_coro()
        while frame := getattr(awaited, "cr_frame", None):
            if is_the_users(frame):
                found = f"{frame.f_code.co_filename}:{frame.f_lineno}"
            awaited = getattr(awaited, "cr_await", None)
        if found:
            return found
    return "the scenario's end"
