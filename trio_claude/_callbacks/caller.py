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

    async def run_plain(self, function: Callable[[], object]) -> None:
        """Call one of this caller's plain functions, where its code belongs."""
        function()

    def once_told(self, note: Callable[[], object]) -> None:
        """Call `note` if the error that `task` is about to raise reaches this caller."""
        note()


acting_for = contextvars.ContextVar[Caller]("caller")


def caller_of(task: Task | None = None) -> Caller:
    """A task that merely inherited `acting_for` is its own caller."""
    task = task or current_task()
    found = task.context.get(acting_for)
    return found if found and found.task is task else Caller(task)


def first_caller() -> Caller:
    """The caller whose call led to the current task."""
    return acting_for.get(None) or caller_of()


def await_users(start: Callable[[], Awaitable[Any]]) -> Awaitable[Any]:
    """Await a user's coroutine, where the `first_caller`'s code belongs."""
    return first_caller().run(start)


def is_running(task: Task) -> bool:
    return getattr(task.coro, "cr_frame", None) is not None
