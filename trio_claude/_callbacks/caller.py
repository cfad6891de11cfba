"""Who is calling the library: the current trio task, unless that stands in for other code."""

from __future__ import annotations

import contextvars
from collections.abc import Awaitable, Callable
from typing import Any

from trio.lowlevel import Task, current_task


class Caller:
    """A trio task. A subclass can describe other code, for which `task` makes the calls."""

    def __init__(self, task: Task) -> None:
        self.task = task
        self.identity: object = task
        self.callback: Task | None = None  # the task of the callback that this caller is running

    def is_alive(self) -> bool:
        return is_running(self.task)

    def run(self, start: Callable[[], Awaitable[Any]]) -> Awaitable[Any]:
        """Await one of this caller's coroutines, where its code belongs."""
        return start()


acting_for = contextvars.ContextVar[Caller]("caller")


def caller_of(task: Task | None = None) -> Caller:
    """A task that merely inherited `acting_for` is its own caller."""
    task = task or current_task()
    found = task.context.get(acting_for)
    return found if found and found.task is task else Caller(task)


def await_users(start: Callable[[], Awaitable[Any]]) -> Awaitable[Any]:
    """Await a user's coroutine, for the caller whose call led to the current task."""
    found = acting_for.get(None)
    return found.run(start) if found else start()


def is_running(task: Task) -> bool:
    return getattr(task.coro, "cr_frame", None) is not None
