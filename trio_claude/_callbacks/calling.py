"""Calling a user's function, async or not, and knowing when code runs inside such a call."""

from __future__ import annotations

import contextvars
import inspect
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import trio

from .caller import await_users, caller_of

# The task whose callback a worker thread runs. `trio.from_thread` carries it back into trio.
thread_callback = contextvars.ContextVar[trio.lowlevel.Task]("callback")


async def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Await an async function, or run a plain one in a thread, which cancelling abandons."""
    try:
        return await _call(function, partial(function, *args, **kwargs))
    except Exception as error:
        inner = function.func if isinstance(function, partial) else function
        error.add_note(f"It came out of the callback {getattr(inner, '__qualname__', inner)}.")
        raise


async def _call(function: Callable[..., Any], bound: Callable[[], Any]) -> Any:
    if inspect.iscoroutinefunction(function):
        return await await_users(bound)
    task = trio.lowlevel.current_task()

    def in_thread() -> list[Any]:
        thread_callback.set(task)
        return [bound()]  # trio refuses a bare coroutine, which a lambda may well return

    [value] = await run_in_thread(in_thread)
    return await await_users(lambda: value) if inspect.isawaitable(value) else value


async def run_in_thread(function: Callable[[], Any]) -> Any:
    # A thread cannot be killed, and waiting for one would leave the session's end unbounded. An
    # abandoned one keeps its place in its limiter, so it shares none; the CLI bounds their number.
    limiter = trio.CapacityLimiter(math.inf)
    return await trio.to_thread.run_sync(function, abandon_on_cancel=True, limiter=limiter)


def acts_for(nursery: trio.Nursery) -> bool:
    """Whether a task of `nursery` is waiting for the current task, directly or through a thread."""
    task = trio.lowlevel.current_task()
    if runs_under(nursery, task):
        return True
    if (caller := caller_of(task)).identity is not task:
        return caller.callback is not None and runs_under(nursery, caller.callback)
    # A thread calls back as a child of the root. Any other task has only inherited the variable.
    lineage = [task, *(parent.parent_task for parent in _nurseries_above(task))]
    waiting = lineage[-2].context.get(thread_callback) if len(lineage) > 1 else None
    return waiting is not None and runs_under(nursery, waiting)


def runs_under(nursery: trio.Nursery, task: trio.lowlevel.Task) -> bool:
    """Whether `task` belongs to `nursery`, however indirectly."""
    return nursery in _nurseries_above(task)


def _nurseries_above(task: trio.lowlevel.Task) -> Iterator[trio.Nursery]:
    while (parent := task.parent_nursery) is not None:
        yield parent
        task = parent.parent_task
