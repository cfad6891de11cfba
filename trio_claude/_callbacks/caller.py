"""Calls that come from outside trio, through a portal: who makes them, and from which loop."""

from __future__ import annotations

import contextvars
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import trio
from trio.lowlevel import Task


class Visitor(NamedTuple):
    """The asyncio task or the thread for which `task` acts."""

    task: Task
    token: trio.lowlevel.TrioToken
    identity: object
    is_alive: Callable[[], bool]
    # The task of the callback that the visitor is running, if any.
    callback: Task | None
    # Awaits a user's coroutine where the visitor's own run.
    at_home: Callable[[Callable[[], Awaitable[Any]]], Awaitable[Any]] | None


visitor = contextvars.ContextVar[Visitor]("visitor")


def visitor_of(task: Task) -> Visitor | None:
    """A task that merely inherited the variable acts for nobody."""
    found = task.context.get(visitor)
    return found if found and found.task is task else None


def identity(task: Task) -> object:
    found = visitor_of(task)
    return found.identity if found else task


def is_alive(task: Task) -> bool:
    return getattr(task.coro, "cr_frame", None) is not None


def owner_is_alive(task: Task) -> bool:
    found = visitor_of(task)
    return found.is_alive() if found else is_alive(task)


def await_at_home(start: Callable[[], Awaitable[Any]]) -> Awaitable[Any]:
    """Await a user's coroutine: on the asyncio loop whose call led here, or else in this task."""
    found = visitor.get(None)
    if found and found.at_home and found.token is trio.lowlevel.current_trio_token():
        return found.at_home(start)
    return start()
