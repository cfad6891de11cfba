"""`Pool`: sessions started ahead of need, with a cap on how many exist at once."""

from __future__ import annotations

import math
import os
from collections.abc import AsyncIterator, Iterable
from contextlib import ExitStack, asynccontextmanager
from datetime import datetime
from functools import partial
from typing import Literal, Unpack, overload

import trio

from .._errors import ClaudeError, JournalError, OptionsError, SessionClosedError
from .._groups import lone_error
from .._open import connect_with, or_default
from .._options import checks
from .._options.changes import OptionChanges
from .._options.options import Options
from .._protocol.control.prompts import PromptInput
from .._protocol.messages.result import ResultMessage
from .._session.session import Session, hand_over
from .api_waits import Watchdog
from .batch import Batch, budgets_for
from .brake import Brake
from .feed import JobFeed, Jobs
from .forecast import Spare, is_one_of_a_kind
from .freshness import far_snapshot, snapshot
from .jobs import Outcome
from .journal import open_journal
from .mapping import OnProgress, map_prompts
from .outcomes import Outcomes
from .slots import Loan, Running
from .spares import Spares


class Pool:
    """Fresh sessions on demand, from `open_pool`."""

    def __init__(self, slots: Spares) -> None:
        self._slots = slots
        self._brake = Brake()

    @property
    def waiting_until(self) -> datetime | None:
        """When jobs will start again, while the API or a store's outage holds them back."""
        return self._brake.until

    @asynccontextmanager
    async def session(self, **changes: Unpack[OptionChanges]) -> AsyncIterator[Session]:
        """Yield a session with no history, waiting in line if all are taken.

        `changes` are to the pool's options. The block keeps every promise of `open_session`:
        leaving it ends that CLI, unless the pool can reuse it. If starts keep failing, this raises
        the last start's error.
        """
        slots = self._slots
        options = slots.options.replace(**changes) if changes else slots.options
        loan = await slots.take()
        try:
            slots.forecast.note(options)
            if loan.cli and (cli := await self._fitted(loan.cli, options)):
                block = self._borrowed(loan, cli)
            else:
                await loan.end_session()
                block = self._started(options)
            async with block as session:
                yield session
        finally:
            if not loan.kept:
                await loan.end_session()
            loan.returned.set()

    async def _fitted(self, cli: Running, options: Options) -> Running | None:
        """That CLI, if it is or can be made what a cold start with these options would be."""
        spare = cli.spare
        now = await far_snapshot(cli.session) if spare.waits_afar else snapshot(spare.to_start())
        if now is None or now != cli.started_from:
            return None
        if spare.parked:  # it is about to read its folder
            now = snapshot(options)
        if not await self._slots.forecast.fit(spare, cli.session, options):
            return None
        return cli._replace(spare=Spare(options), started_from=now)

    @asynccontextmanager
    async def _borrowed(self, loan: Loan, cli: Running) -> AsyncIterator[Session]:
        with lone_error():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(loan.relay_errors)
                try:
                    async with cli.session as session:
                        yield session
                        if self._slots.forecast.spare == cli.spare and cli.reuse.is_possible():
                            loan.keep(cli._replace(session=hand_over(session)))
                except SessionClosedError:
                    await loan.end_session()
                    if loan.error is None:
                        raise  # otherwise `relay_errors` raises the cause itself

    @asynccontextmanager
    async def _started(self, options: Options) -> AsyncIterator[Session]:
        with lone_error():
            async with trio.open_nursery() as nursery:
                session: Session = await nursery.start(
                    self._slots.run_for_borrower,
                    lambda within: connect_with(within, options, Watchdog(options)),
                )
                async with session:
                    yield session

    @asynccontextmanager
    async def run(
        self,
        jobs: Jobs,
        retries: int = 0,
        budget_usd: float | None = None,
        timeout: float | None = None,  # noqa: ASYNC109 (it is per attempt)
        journal: str | os.PathLike[str] | None = None,
    ) -> AsyncIterator[AsyncIterator[Outcome]]:
        """Run each `Job` or prompt in a session of its own, and yield an iterator of `Outcome`s.

        They come as the jobs end. `jobs` may be lazy or async. Overload, rate limits, a store's
        outage and a crashed CLI are tried again up to `retries` times, **which repeats the job's
        side effects**. `timeout` is for each attempt. Jobs that have succeeded in `journal` are not
        run again. After a bad key or an empty balance no more start, and the iterator ends with
        `TurnFailedError`. Leaving the block stops everything.
        """
        limit = math.inf if timeout is None else checks.seconds("timeout", timeout)
        if retries != 0:
            checks.count("retries", retries)
        checks.optional(checks.amount)("budget_usd", budget_usd)
        options, outcomes = self._slots.options, Outcomes()
        with ExitStack() as stack, lone_error():
            log = None if journal is None else stack.enter_context(open_journal(journal))
            if log:
                await trio.to_thread.run_sync(log.load)
            budgets = budgets_for(budget_usd, options.budget, log)
            feed = JobFeed(jobs, log)
            batch = Batch(
                options, self.session, self._brake, feed, retries, limit, budgets, log, outcomes
            )
            async with trio.open_nursery() as nursery:
                with outcomes.sender as sender:
                    for _ in range(self._slots.size):
                        nursery.start_soon(batch.work, stack.enter_context(sender.clone()))
                yield outcomes
                nursery.cancel_scope.cancel()
            if isinstance(outcomes.stopped_by, JournalError) and not outcomes.is_told:
                raise outcomes.stopped_by

    @overload
    async def map(
        self,
        prompts: Iterable[PromptInput],
        *,
        timeout: float | None = None,  # noqa: ASYNC109 (it is per prompt)
        on_progress: OnProgress | None = None,
        collect_errors: Literal[False] = False,
    ) -> list[ResultMessage]: ...
    @overload
    async def map(
        self,
        prompts: Iterable[PromptInput],
        *,
        timeout: float | None = None,  # noqa: ASYNC109 (it is per prompt)
        on_progress: OnProgress | None = None,
        collect_errors: bool,
    ) -> list[ResultMessage | ClaudeError]: ...
    async def map(
        self,
        prompts: Iterable[PromptInput],
        *,
        timeout: float | None = None,  # noqa: ASYNC109 (it is per prompt)
        on_progress: OnProgress | None = None,
        collect_errors: bool = False,
    ) -> list[ResultMessage] | list[ResultMessage | ClaudeError]:
        """Ask each prompt in a fresh session, and return the results in the prompts' order.

        A prompt that runs longer than `timeout` seconds, not counting its wait for a session, is
        interrupted and fails with `TurnTimeoutError`. The first failure cancels the rest and is
        raised; with `collect_errors` it takes its result's place instead. `on_progress(done,
        total)`, async or not, is called as each prompt ends. Cancelling this ends every
        session in use.
        """
        run = partial(self.run, timeout=timeout)
        return await map_prompts(run, prompts, on_progress, collect_errors)


@asynccontextmanager
async def open_pool(
    options: Options | None = None, *, size: int, reuse: bool = False
) -> AsyncIterator[Pool]:
    """Start `size` sessions, and yield a `Pool` that replaces each one after its use.

    There are never more than `size` CLIs, spare and in use together. However the block is left,
    all of them are gone afterwards. With `reuse`, a CLI that has left nothing behind is cleared
    and used again, for the same options and folder.
    """
    options = or_default(options)
    checks.count("size", size)
    if is_one_of_a_kind(options):
        raise OptionsError(
            "A pool's sessions would share one history or file. Leave out continue_conversation, "
            "session_id and record_to, and with resume set fork_session."
        )
    with lone_error():
        async with trio.open_nursery() as nursery:
            slots = Spares(options, size, checks.flag("reuse", reuse), nursery)
            try:
                await slots.wait_ready()
                yield Pool(slots)
            finally:
                await slots.aclose()
