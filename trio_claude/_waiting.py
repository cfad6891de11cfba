"""Waiting for another task, and time-outs that do not blame another process for our delays."""

from typing import Generic, TypeVar

import trio

T = TypeVar("T")

_STEPS = 20
_LATE = 0.05


class Pending(Generic[T]):
    """A value that another task supplies. It stays `None` if that task gives up."""

    def __init__(self) -> None:
        self.value: T | None = None
        self.settled = trio.Event()

    def settle(self, value: T | None = None) -> None:
        self.value = value
        self.settled.set()


async def set_within(event: trio.Event, seconds: float) -> bool:
    """Wait for `event`, and return whether it came within `seconds`.

    The wait is taken in steps. One that ends late means that our own loop was blocked, and could
    neither write nor read, so that step does not count. That can at most double the steps.
    """
    deadline, excuses = trio.current_time() + seconds, _STEPS
    while (began := trio.current_time()) < deadline:
        due = min(began + seconds / _STEPS, deadline)
        with trio.move_on_at(due):
            await event.wait()
        if event.is_set():
            break
        if excuses and (now := trio.current_time()) > due + _LATE:
            deadline, excuses = deadline + now - began, excuses - 1
    return event.is_set()
