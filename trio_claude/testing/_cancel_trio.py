"""One run of `cancel_everywhere` under trio."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager

import trio

from .._callbacks.caller import is_running
from .._callbacks.calling import runs_under
from .._groups import lone_error
from ._frames import is_the_users
from ._strict import Run


class TrioCanceller(trio.abc.Instrument):
    """Cancels a scope the `point`th time that a task of the scenario yields to the scheduler."""

    def __init__(self, point: int) -> None:
        self.fired_at: str | None = None
        self.run = Run()
        self._remaining = point
        self._scope: trio.CancelScope | None = None
        self._counting = False

    async def play(self, scenario: Callable[[], Awaitable[None]]) -> None:
        trio.lowlevel.add_instrument(self)
        try:
            with lone_error():
                async with trio.open_nursery() as self._nursery:
                    self._nursery.start_soon(scenario)
        finally:
            trio.lowlevel.remove_instrument(self)

    @contextmanager
    def region(self) -> Iterator[trio.CancelScope]:
        with trio.CancelScope() as self._scope:
            try:
                yield self._scope
            finally:
                self._scope = None

    def before_task_step(self, task: trio.lowlevel.Task) -> None:
        self._counting = runs_under(self._nursery, task)  # afterwards it may have exited

    def after_task_step(self, task: trio.lowlevel.Task) -> None:
        if self._counting and self._scope is not None:
            self._remaining -= 1
            if self._remaining == 0:
                self.fired_at = _position(self._nursery, task)
                self.run.cancelled = True
                self._scope.cancel()


def _position(nursery: trio.Nursery, stepped: trio.lowlevel.Task) -> str:
    """The user's line: in the task that has just run, or else in the scenario's own."""
    for task in (stepped, *nursery.child_tasks):
        stack = task.iter_await_frames() if is_running(task) else ()
        for frame, line in reversed(list(stack)):
            if is_the_users(frame):
                return f"{frame.f_code.co_filename}:{line}"
    return "the scenario's end"
