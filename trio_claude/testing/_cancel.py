"""`cancel_everywhere`: one run of a scenario for each point at which it can be cancelled."""

from __future__ import annotations

import itertools
from collections.abc import Awaitable, Callable

import trio

from ._cancel_asyncio import AsyncioCanceller
from ._cancel_trio import TrioCanceller
from ._leaks import assert_no_leaks
from ._strict import current_run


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

    It runs under trio or asyncio. Under asyncio, a run that swallows its `CancelledError` fails.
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
    canceller = TrioCanceller(point) if trio.lowlevel.in_trio_task() else AsyncioCanceller(point)

    async def scenario() -> None:
        current_run.set(canceller.run)
        if region:
            await async_fn(canceller.region())
        else:
            with canceller.region():
                await async_fn()

    try:
        async with assert_no_leaks():
            await canceller.play(scenario)
    except Exception as error:
        if canceller.fired_at is None:
            raise AssertionError(f"The scenario failed without being cancelled: {error}") from error
        raise AssertionError(
            f"{canceller.fired_at}: cancelling here, at scheduling point {point}, gave "
            f"{type(error).__name__}: {error}\nRun it alone with only={point}."
        ) from error
    return canceller.fired_at is not None
