"""Running jobs: the workers, retries, the budget and the journal."""

from __future__ import annotations

import math
import random
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, replace

import trio

from .._errors import ClaudeError, ControlError, JournalError, ProcessError
from .._extensions.budget import budgets_in_force, overspent
from .._options.budget import Budget, charge
from .._options.options import Options
from .._protocol.errors import ConversationBusyError, StoreError
from .._protocol.messages.result import (
    ResultMessage,
    TurnFailedError,
    TurnTimeoutError,
    api_failure,
    is_about_the_account,
    is_transient,
)
from .._session.session import Session
from .api_waits import ApiWaits, api_waits
from .brake import Brake
from .feed import JobFeed
from .jobs import Job, Outcome, shortfall
from .journal import Journal, Key
from .outcomes import Outcomes

_FIRST_DELAY, _LONGEST_DELAY = 1.0, 60.0
# A job that changes one of these may have a key of its own.
_CREDENTIALS = {"env", "inherit_env", "settings", "setting_sources", "launcher", "gateway"}


@dataclass
class Batch:
    options: Options
    borrow: Callable[..., AbstractAsyncContextManager[Session]]
    brake: Brake
    feed: JobFeed
    retries: int
    limit: float
    budgets: tuple[Budget, ...]
    journal: Journal | None
    outcomes: Outcomes

    async def work(self, sender: trio.MemorySendChannel[Outcome]) -> None:
        while outcome := await self._next():
            await sender.send(outcome)
        sender.close()  # not on an error, or the reader would take the batch for finished

    async def _next(self) -> Outcome | None:
        job = None
        with self.outcomes.until_stopped():
            job, key = await self.feed.next() or (None, None)
            if job and key and self.journal and (stored := self.journal.stored(key, job)):
                return stored
        return await _Attempts(self, job, key).run() if job else None


class _Attempts:
    def __init__(self, batch: Batch, job: Job, key: Key | None) -> None:
        self._batch = batch
        self._job = job
        self._key = key
        self._count = 0
        self._meter = Budget(math.inf)
        self._outcome: Outcome | None = None

    async def run(self) -> Outcome | None:
        """Returns `None` for a job that the batch's stop has left to a restart."""
        outcomes = self._batch.outcomes
        budgets_in_force.set((*self._batch.budgets, self._meter))
        try:
            while self._outcome is None and not outcomes.stopped_by:
                try:
                    with outcomes.until_stopped(is_turn=True):
                        await self._attempt()
                except ClaudeError as error:
                    await self._after(error)
        finally:
            # So that a restart counts it: of a job that was cut off, or of a background subagent.
            if rest := self._meter.spent_usd - (self._outcome.cost_usd if self._outcome else 0):
                self._record(Outcome(self._job, None, None, self._count, rest), "It was stopped.")
        return self._outcome and replace(self._outcome, cost_usd=self._meter.spent_usd)

    async def _may_start(self) -> bool:
        with self._batch.outcomes.until_stopped():
            await self._batch.brake.wait()
        return not self._batch.outcomes.stopped_by

    async def _attempt(self) -> None:
        batch = self._batch
        if not await self._may_start():
            return None
        if refusal := overspent(batch.budgets):
            raise refusal
        self._count += 1
        async with batch.borrow(**self._job.changes) as session:
            if not await self._may_start():
                return None
            ending = await self._ask(session)
            if isinstance(ending, ResultMessage):
                return self._end(ending, None)  # now: ending the session takes time
        raise ending

    async def _ask(self, session: Session) -> ResultMessage | ClaudeError:
        limit = self._batch.limit
        waits = ApiWaits(self._batch.brake, trio.current_time() + limit)
        api_waits.set(waits)
        try:
            async with session.turn(self._job.prompt) as turn:
                with trio.move_on_after(limit):
                    async for message in turn:
                        if waits.is_too_much(message):
                            await session.interrupt()
                    result = await turn.wait()
                    if (retry := waits.given_up_at) and result.interrupted:
                        raise api_failure(result, retry.error_status, retry.error)
                    return result
        finally:
            api_waits.set(None)
        return TurnTimeoutError(
            f"The prompt was interrupted after {limit:g} s. Raise timeout, or ask for less.",
            turn.result,
        )

    async def _after(self, error: ClaudeError) -> None:
        batch = self._batch
        if self._outcome:  # the job was done before its CLI went wrong
            return None
        failed = error.result if isinstance(error, TurnFailedError) else None
        is_outage = isinstance(error, StoreError) and not isinstance(error, ConversationBusyError)
        delay = min(_FIRST_DELAY * 2 ** min(self._count - 1, 10), _LONGEST_DELAY)
        if is_outage or (failed and failed.api_error_status == 429):
            batch.brake.apply(delay)
        if failed and is_about_the_account(failed) and not _CREDENTIALS & self._job.changes.keys():
            stop = TurnFailedError(
                f"The batch was stopped, as every job would fail. {error}", failed
            )
            batch.outcomes.stop(stop)
        may_pass = isinstance(error, ProcessError | ControlError | StoreError)
        if (is_transient(failed) if failed else may_pass) and self._count <= batch.retries:
            with batch.outcomes.until_stopped():
                return await trio.sleep(delay * random.uniform(1, 1.25))
        self._end(None, error)

    def _end(self, result: ResultMessage | None, error: ClaudeError | None) -> None:
        self._outcome = Outcome(self._job, result, error, self._count, self._meter.spent_usd)
        typed = self._job.changes.get("output_type", self._batch.options.output_type) is not None
        self._record(self._outcome, shortfall(result, typed=typed) if result else str(error))

    def _record(self, outcome: Outcome, problem: str | None) -> None:
        if self._batch.journal and self._key and self._count:
            try:
                self._batch.journal.record(self._key, outcome, problem)
            except JournalError as error:
                self._batch.outcomes.stop(error)


def budgets_for(
    usd: float | None, own: Budget | None, journal: Journal | None
) -> tuple[Budget, ...]:
    budgets = {*budgets_in_force.get(), *filter(None, [own])}
    if usd is not None:
        budgets.add(budget := Budget(usd))
        charge(budget, journal.cost_usd if journal else 0.0)
    return tuple(budgets)
