"""Calling a user's function, async or not, and knowing when code runs inside such a call."""

from __future__ import annotations

import contextvars
import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import trio

# The task whose callback a worker thread runs. `trio.from_thread` carries it back into trio.
_thread_caller = contextvars.ContextVar[trio.lowlevel.Task | None]("caller", default=None)


async def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Await an async function, or run a plain one in a thread, which cancelling abandons."""
    bound = partial(function, *args, **kwargs)
    if inspect.iscoroutinefunction(function):
        return await bound()
    caller = trio.lowlevel.current_task()

    def in_thread() -> Any:
        _thread_caller.set(caller)
        return bound()

    # A thread cannot be killed, and waiting for one would leave the session's end unbounded.
    value = await trio.to_thread.run_sync(in_thread, abandon_on_cancel=True)
    return await value if inspect.isawaitable(value) else value


def acting_task() -> trio.lowlevel.Task:
    """The current task, or the one whose callback's thread has called into it."""
    return _thread_caller.get() or trio.lowlevel.current_task()


def runs_under(nursery: trio.Nursery, task: trio.lowlevel.Task) -> bool:
    """Whether `task` belongs to `nursery`, however indirectly."""
    while (parent := task.parent_nursery) is not None:
        if parent is nursery:
            return True
        task = parent.parent_task
    return False
