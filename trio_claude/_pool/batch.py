"""Running jobs: the workers, retries, the budget and the journal."""

from __future__ import annotations

import math
import random
from collections.abc import AsyncIterable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import TypeAlias

import trio

from .._callbacks.caller import await_users
from .._errors import ClaudeError, ControlError, JournalError, ProcessError, SessionClosedError
from .._extensions.budget import budgets_in_force, overspent
from .._options.budget import Budget, charge
from .._protocol.control.prompts import PromptInput
from .._protocol.messages.result import (
    ResultMessage,
    TurnFailedError,
    TurnTimeoutError,
    is_transient,
)
from .._protocol.messages.system import ApiRetryMessage
from .._session.session import Session
from .jobs import Job, Outcome
from .journal import Journal, Key

Jobs: TypeAlias = Iterable[Job | PromptInput] | AsyncIterable[Job | PromptInput]
_Keyed: TypeAlias = tuple[Job, Key | None]

_FIRST_DELAY, _LONGEST_DELAY = 1.0, 60.0
_RATE_LIMITED = 429


class Brake:
    """A rate limit is the account's, so it holds back every worker of the pool."""

    _until = -math.inf

    def apply(self, seconds: float) -> None:
        self._until = max(self._until, trio.current_time() + seconds)

    async def wait(self) -> None:
        while trio.current_time() < self._until:  # noqa: ASYNC110 (it may be applied again)
            await trio.sleep_until(self._until)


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


@dataclass
class Batch:
    borrow: Callable[..., AbstractAsyncContextManager[Session]]
    brake: Brake
    feed: JobFeed
    retries: int
    limit: float
    budgets: tuple[Budget, ...]
    journal: Journal | None

    async def work(self, outcomes: trio.MemorySendChannel[Outcome]) -> None:
        while keyed := await self.feed.next():
            job, key = keyed
            stored = self.journal.stored(key, job) if self.journal and key else None
            await outcomes.send(stored or await _Attempts(self, job, key).run())
        outcomes.close()  # not on an error, or the reader would take the batch for finished


class _Attempts:
    def __init__(self, batch: Batch, job: Job, key: Key | None) -> None:
        self._batch = batch
        self._job = job
        self._key = key
        self._count = 0
        self._meter = Budget(math.inf)
        self._outcome: Outcome | None = None

    async def run(self) -> Outcome:
        budgets_in_force.set((*self._batch.budgets, self._meter))
        try:
            while self._outcome is None:
                try:
                    await self._attempt()
                except ClaudeError as error:
                    await self._after(error)
            return self._outcome
        except trio.Cancelled:
            if self._outcome is None and self._meter.spent_usd:  # so that a restart counts it
                self._end(None, SessionClosedError("The batch was stopped."))
            raise

    async def _attempt(self) -> None:
        batch = self._batch
        await batch.brake.wait()
        if refusal := overspent(batch.budgets):
            raise refusal
        self._count += 1
        async with batch.borrow(**self._job.changes) as session:
            await batch.brake.wait()
            async with session.turn(self._job.prompt) as turn:
                with trio.move_on_after(batch.limit):
                    async for message in turn:
                        if (
                            type(message) is ApiRetryMessage
                            and message.error_status == _RATE_LIMITED
                        ):
                            batch.brake.apply(message.retry_delay_ms / 1000)
                    result = await turn.wait()
                    return self._end(result, None)  # now: ending the session takes time
        raise TurnTimeoutError(
            f"The prompt was interrupted after {batch.limit:g} s. Raise timeout, or ask for less.",
            turn.result,
        )

    async def _after(self, error: ClaudeError) -> None:
        if isinstance(error, JournalError):
            raise error
        if self._outcome:  # the job was done before its CLI went wrong
            return
        failed = error.result if isinstance(error, TurnFailedError) else None
        delay = min(_FIRST_DELAY * 2 ** min(self._count - 1, 10), _LONGEST_DELAY)
        if failed and failed.api_error_status == _RATE_LIMITED:
            self._batch.brake.apply(delay)
        may_recover = (
            is_transient(failed) if failed else isinstance(error, ProcessError | ControlError)
        )
        if may_recover and self._count <= self._batch.retries:
            await trio.sleep(delay * random.uniform(1, 1.25))
        else:
            self._end(None, error)

    def _end(self, result: ResultMessage | None, error: ClaudeError | None) -> None:
        self._outcome = Outcome(self._job, result, error, self._count, self._meter.spent_usd)
        if self._batch.journal and self._key and self._count:
            self._batch.journal.record(self._key, self._outcome)


def budgets_for(
    usd: float | None, own: Budget | None, journal: Journal | None
) -> tuple[Budget, ...]:
    budgets = {*budgets_in_force.get(), *filter(None, [own])}
    if usd is not None:
        budgets.add(budget := Budget(usd))
        charge(budget, journal.cost_usd if journal else 0.0)
    return tuple(budgets)
