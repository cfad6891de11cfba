"""Where a batch's workers get their jobs."""

from __future__ import annotations

from collections.abc import AsyncIterable, Iterable, Sequence
from typing import TypeAlias

import trio

from .._callbacks.caller import await_users
from .._protocol.control.prompts import PromptInput
from .jobs import Job
from .journal import Journal, Key

Jobs: TypeAlias = Iterable[Job | PromptInput] | AsyncIterable[Job | PromptInput]
_Keyed: TypeAlias = tuple[Job, Key | None]


def refuse_lone_job(jobs: Jobs) -> None:
    if isinstance(jobs, str | Job):
        raise TypeError("A batch takes a list of jobs. For a single one, use [job].")


class JobFeed:
    """Hands out the jobs one at a time. A list of them is checked before any is run."""

    def __init__(self, jobs: Jobs, journal: Journal | None) -> None:
        refuse_lone_job(jobs)
        self._journal = journal
        self._lock = trio.Lock()
        self._async = aiter(jobs) if isinstance(jobs, AsyncIterable) else None
        keyed = map(self._keyed, () if isinstance(jobs, AsyncIterable) else jobs)
        self._plain = iter(list(keyed)) if isinstance(jobs, Sequence) else keyed

    def _keyed(self, given: Job | PromptInput) -> _Keyed:
        job = given if isinstance(given, Job) else Job(given)
        return job, self._journal.key_of(job) if self._journal else None

    async def next(self) -> _Keyed | None:
        async with self._lock:
            if (jobs := self._async) is None:
                return next(self._plain, None)
            given = await await_users(lambda: anext(jobs, self))
            return None if given is self else self._keyed(given)
