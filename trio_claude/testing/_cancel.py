"""`cancel_everywhere`: one run of a scenario for each point at which it can be cancelled."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import trio

from .. import _groups
from .._callbacks.caller import is_running
from .._callbacks.calling import runs_under
from .._groups import lone_error
from ._leaks import assert_no_leaks
from ._strict import Run, current_run

_NOT_THE_USERS = (
    *(f"{Path(file).parent}{os.sep}" for file in (trio.__file__, _groups.__file__)),
    contextlib.__file__,
)


class _Canceller(trio.abc.Instrument):
    """Cancels a scope the `point`th time that a task of the scenario yields to the scheduler."""

    def __init__(self, point: int, nursery: trio.Nursery) -> None:
        self.fired_at: str | None = None
        self.run = Run()
        self._remaining = point
        self._nursery = nursery
        self._scope: trio.CancelScope | None = None
        self._counting = False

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
            if not frame.f_code.co_filename.startswith(_NOT_THE_USERS):
                return f"{frame.f_code.co_filename}:{line}"
    return "the scenario's end"


async def cancel_everywhere(
    async_fn: Callable[..., Awaitable[object]],
    *,
    region: bool = False,
    only: int | None = None,
    limit: int = 5000,
) -> int:
    """Run `async_fn()` again and again, cancelling it at its 1st, 2nd, ... scheduling point.

    Each run is checked with `assert_no_leaks`. The runs stop when one finishes uncancelled, and
    the number of points tried is returned. A run that leaks or raises gives an `AssertionError`
    that names the point; pass that as `only` to run it alone. More than `limit` points fail too.

    With `region`, `async_fn` gets one argument, a context manager that it enters once. Only that
    block is cancelled, so the code after it can check that everything still works.
    """
    for point in itertools.count(1) if only is None else [only]:
        if point > limit:
            raise AssertionError(
                f"The scenario has more than {limit} scheduling points. Shorten it, or raise limit."
            )
        if not await _run_once(async_fn, point, region):
            if only is not None or point == 1:  # nothing was checked
                raise AssertionError(f"The scenario has no scheduling point {point} to cancel at.")
            return point - 1
    return 1


async def _run_once(async_fn: Callable[..., Awaitable[object]], point: int, region: bool) -> bool:
    """Returns whether the run lasted long enough to be cancelled."""

    async def scenario(cancellable: AbstractContextManager[trio.CancelScope]) -> None:
        assert canceller is not None
        current_run.set(canceller.run)
        if region:
            await async_fn(cancellable)
        else:
            with cancellable:
                await async_fn()

    canceller = None
    try:
        async with assert_no_leaks():
            with lone_error():
                async with trio.open_nursery() as nursery:
                    canceller = _Canceller(point, nursery)
                    nursery.start_soon(scenario, canceller.region())
                    trio.lowlevel.add_instrument(canceller)
    except Exception as error:
        if canceller is None or canceller.fired_at is None:
            raise AssertionError(f"The scenario failed without being cancelled: {error}") from error
        raise AssertionError(
            f"{canceller.fired_at}: cancelling here, at scheduling point {point}, gave "
            f"{type(error).__name__}: {error}\nRun it alone with only={point}."
        ) from error
    finally:
        if canceller is not None:
            trio.lowlevel.remove_instrument(canceller)
    return canceller.fired_at is not None
