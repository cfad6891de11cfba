"""Running jobs: the workers, retries, the budget and the journal."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from dataclasses import dataclass, replace
from typing import Any

import trio

from .._errors import ClaudeError, ControlError, JournalError, ProcessError
from .._extensions.budget import budgets_in_force, overspent
from .._options.budget import Budget, charge
from .._options.options import Options
from .._protocol.errors import ConversationBusyError, ConversationNotFoundError, StoreError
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
from .journal import BEGUN, Journal, Key
from .outcomes import Outcomes

_FIRST_DELAY, _LONGEST_DELAY = 1.0, 60.0
_MAY_HOLD_A_KEY = {"inherit_env", "settings", "setting_sources", "launcher", "gateway"}
_KEY_VARIABLES = ("_API_KEY", "_AUTH_TOKEN", "_OAUTH_TOKEN", "_BASE_URL")
_RESUMING: Any = {"session_id": None, "fork_session": False, "resume_session_at": None}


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
        self._shares_account = not _has_own_key(job, batch.options)
        self._brake = batch.brake if self._shares_account else Brake()
        # Whether the conversation that its `session_id` names, if there is one, is the job's own.
        self._has_begun = bool(batch.journal and key and batch.journal.has_begun(key))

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
            await self._brake.wait()
        return not self._batch.outcomes.stopped_by

    async def _attempt(self) -> None:
        batch = self._batch
        if not await self._may_start():
            return None
        if refusal := overspent(batch.budgets):
            raise refusal
        self._count += 1
        async with AsyncExitStack() as stack:
            session = await self._borrow(stack)
            if not await self._may_start():
                return None
            ending = await self._ask(session)
            if isinstance(ending, ResultMessage):
                return self._end(ending, None)  # now: ending the session takes time
        raise ending

    async def _borrow(self, stack: AsyncExitStack) -> Session:
        """A `session_id` can begin only once. It is resumed after that, which deletes nothing."""
        changes, borrow = self._job.changes, self._batch.borrow
        if (id := changes.get("session_id")) and self._has_begun:
            again = {**changes, **_RESUMING, "resume": id, "continue_conversation": False}
            with suppress(ConversationNotFoundError, ProcessError):  # nothing of it was saved
                return await stack.enter_async_context(borrow(**again))
        session = await stack.enter_async_context(borrow(**changes))
        if id and not self._has_begun:
            self._has_begun = True
            self._record(Outcome(self._job, None, None, self._count, 0.0), BEGUN)
        return session

    async def _ask(self, session: Session) -> ResultMessage | ClaudeError:
        limit = self._batch.limit
        waits = ApiWaits(self._brake, trio.current_time() + limit)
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
        delay = min(_FIRST_DELAY * 2 ** min(self._count - 1, 10), _LONGEST_DELAY)
        if isinstance(error, ConversationBusyError):  # as by a try that could not let go of it
            store = self._job.changes.get("store", batch.options.store)
            delay = max(delay, store.lease_seconds if store else 0)
        elif isinstance(error, StoreError):
            batch.brake.apply(delay)
        elif failed and failed.api_error_status == 429:
            self._brake.apply(delay)
        elif failed and is_about_the_account(failed) and self._shares_account:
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


def _has_own_key(job: Job, pools: Options) -> bool:
    def keys(env: Mapping[str, str | None]) -> dict[str, str | None]:
        return {
            name: value
            for name, value in env.items()
            if name.startswith(("ANTHROPIC", "CLAUDE")) and name.endswith(_KEY_VARIABLES)
        }

    differs = any(
        job.changes[name] != getattr(pools, name) for name in _MAY_HOLD_A_KEY & {*job.changes}
    )
    return differs or keys(job.changes.get("env", pools.env)) != keys(pools.env)


def budgets_for(
    usd: float | None, own: Budget | None, journal: Journal | None
) -> tuple[Budget, ...]:
    budgets = {*budgets_in_force.get(), *filter(None, [own])}
    if usd is not None:
        budgets.add(budget := Budget(usd))
        charge(budget, journal.cost_usd if journal else 0.0)
    return tuple(budgets)
