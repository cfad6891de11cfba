"""`cancel_everywhere`: one run of a scenario for each point at which it can be cancelled."""

from __future__ import annotations

import itertools
import os
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager

import trio

from .._callbacks.calling import runs_under
from .._groups import lone_error
from ._leaks import assert_no_leaks

_TRIO = os.path.dirname(trio.__file__) + os.sep


class _Canceller(trio.abc.Instrument):
    """Cancels a scope the `point`th time that a task of the scenario yields to the scheduler."""

    def __init__(self, point: int, nursery: trio.Nursery) -> None:
        self.fired_at: str | None = None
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
                self.fired_at = _position(task)
                self._scope.cancel()


def _position(task: trio.lowlevel.Task) -> str:
    stack = task.iter_await_frames() if getattr(task.coro, "cr_frame", None) else ()
    frames = [(frame.f_code.co_filename, line) for frame, line in stack]
    own = [f"{file}:{line}" for file, line in frames if not file.startswith(_TRIO)]
    return f"task {task.name} " + (f"was at {own[-1]}" if own else "had just ended")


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
            f"Cancelling at scheduling point {point}, when {canceller.fired_at}, gave "
            f"{type(error).__name__}: {error}\nRun it alone with only={point}."
        ) from error
    finally:
        if canceller is not None:
            trio.lowlevel.remove_instrument(canceller)
    return canceller.fired_at is not None
