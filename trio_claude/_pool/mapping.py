"""`Pool.map`, as a function of `Pool.run`. It needs no trio, so it runs wherever its caller is."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from inspect import isawaitable
from typing import Any, TypeAlias

from .._protocol.control.prompts import PromptInput
from .._protocol.messages.result import TurnFailedError
from .jobs import Job, Outcome

OnProgress: TypeAlias = Callable[[int, int], object]


async def map_prompts(
    run: Callable[[list[Job]], AbstractAsyncContextManager[AsyncIterator[Outcome]]],
    prompts: Iterable[PromptInput],
    on_progress: OnProgress | None,
    collect_errors: bool,
) -> list[Any]:
    if isinstance(prompts, str):
        raise TypeError("map takes a list of prompts. For a single one, use [prompt].")
    jobs = [Job(prompt, index) for index, prompt in enumerate(prompts)]
    ends: dict[object, Any] = {}
    async with run(jobs) as outcomes:
        while outcome := await _next(outcomes, jobs, ends):
            ends[outcome.job.id] = outcome.result or outcome.error
            if outcome.error:
                outcome.error.add_note(f"This was prompt {outcome.job.id} of the batch.")
                if not collect_errors:
                    raise outcome.error
            if on_progress and isawaitable(reported := on_progress(len(ends), len(jobs))):
                await reported
    return [ends[job.id] for job in jobs]


async def _next(
    outcomes: AsyncIterator[Outcome], jobs: list[Job], ends: dict[object, Any]
) -> Outcome | None:
    try:
        return await anext(outcomes, None)
    except TurnFailedError as stop:  # it stands for each job that was not run
        for job in jobs:
            ends.setdefault(job.id, stop)
        return None
