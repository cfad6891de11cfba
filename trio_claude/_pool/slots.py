"""The pool's supply of sessions.

Each slot is a task that starts a spare, offers it, waits until its borrower is done, and starts
again. So no session is offered twice, and there are never more than there are slots. A borrower
that the spare does not fit, or that finds it stale, ends it and starts its own in that slot.
"""

from __future__ import annotations

import itertools
import math
import os
from typing import NamedTuple

import trio

from .._errors import ControlError, ProcessError, SessionClosedError
from .._groups import lone_error
from .._open import connect_with
from .._options.options import Options
from .._session.session import Session, hand_over
from .api_waits import Watchdog
from .forecast import Forecast, Spare
from .freshness import far_snapshot, snapshot
from .reuse import Reuse

_ATTEMPTS = 3
_RETRY_DELAY = 0.2
# A spare that dies younger than this counts as a start that failed.
_SHORTEST_HEALTHY_LIFE = 5.0
_LEASE_WAIT = 4.0
_CLOSED = "The pool is closed. Use it inside its block."


class Running(NamedTuple):
    """A slot's CLI."""

    spare: Spare
    session: Session
    reuse: Reuse
    started_from: object  # a snapshot


class Loan:
    """A slot on loan. Its session runs in the slot's task, but its errors are the borrower's."""

    def __init__(self, cli: Running | None = None, ready_at: float = math.inf) -> None:
        self.cli = cli
        self.ready_at = ready_at
        self.taken = False
        self.kept: Running | None = None  # if the borrower has handed the CLI back alive
        self.error: Exception | None = None
        self.returned = trio.Event()
        self.ended = trio.Event()  # the borrower's conversation is over
        self._watching = trio.CancelScope()

    async def relay_errors(self) -> None:
        """Run in the borrower's nursery, to make that block behave as `open_session` does."""
        try:
            with self._watching:
                await self.ended.wait()
        finally:
            if not self.kept:
                await self.end_session()
                if self.error:
                    raise self.error

    async def end_session(self) -> None:
        if self.cli:
            with trio.CancelScope(shield=True):  # bounded by the keeper's ladder
                await trio.aclose_forcefully(self.cli.session)
                await self.ended.wait()

    def keep(self, cli: Running) -> None:
        self.kept = cli
        self.returned.set()
        # A store's lease lasts until the CLI is cleared, and the borrower may want to resume.
        has_lease = cli.spare.options.store is not None
        self._watching.deadline = trio.current_time() + (_LEASE_WAIT if has_lease else 0)


class _Failure(NamedTuple):
    error: Exception
    at: int


class Slots:
    def __init__(self, options: Options, size: int, reuse: bool, nursery: trio.Nursery) -> None:
        self.size = size
        self.options = options
        self.forecast = Forecast(options)
        # Starting is CPU-bound, so starting more at once would only make each one time out.
        self._starting = trio.CapacityLimiter(2 * (os.cpu_count() or 1))
        self._reuse = reuse
        self._nursery = nursery
        self._offer, self._offers = trio.open_memory_channel[Loan | _Failure](0)
        self._elsewhere: dict[trio.CancelScope, trio.Event] = {}  # and when each has ended
        self._moments = itertools.count()
        self._unready = set(range(size))
        self._ready = trio.Event()
        self._first_failure: Exception | None = None
        for slot in range(size):
            nursery.start_soon(self._fill, slot)

    async def wait_ready(self) -> None:
        """Wait until every slot has had a session. Raises if one cannot get its first."""
        await self._ready.wait()
        if self._first_failure:
            raise self._first_failure

    async def take(self) -> Loan:
        """Raises only the error of a start that failed while this was waiting."""
        asked = next(self._moments)
        while True:
            try:
                offer = await self._offers.receive()
            except trio.EndOfChannel:
                raise SessionClosedError(_CLOSED) from None
            if isinstance(offer, Loan):
                return offer
            if offer.at > asked:
                raise offer.error

    async def run_for_borrower(
        self, options: Options, task_status: trio.TaskStatus[Session]
    ) -> None:
        """A session in the borrower's nursery, which may be outside the pool's block."""
        scope, session = trio.CancelScope(), None
        self._elsewhere[scope] = trio.Event()
        if self._nursery.cancel_scope.cancel_called:
            scope.cancel()
        try:
            with scope, lone_error():
                async with trio.open_nursery() as nursery, self._starting:
                    task_status.started(
                        session := await connect_with(nursery, options, Watchdog(options))
                    )
        finally:
            self._elsewhere.pop(scope).set()
        if session is None:
            raise SessionClosedError(_CLOSED)

    async def aclose(self) -> None:
        self._nursery.cancel_scope.cancel()
        self._offer.close()
        for scope in self._elsewhere:
            scope.cancel()
        with trio.CancelScope(shield=True):  # bounded by the keeper's ladder
            for ended in list(self._elsewhere.values()):
                await ended.wait()

    async def _fill(self, slot: int) -> None:
        while True:
            spare = self.forecast.spare
            error = await self._lend_one(slot, spare) if spare else None
            await trio.lowlevel.checkpoint_if_cancelled()
            if spare is None or (error and spare != self.forecast.first):
                # The borrower starts its own, and so hears at first hand of what is wrong.
                self.forecast.can_park &= not (spare and spare.parked)
                await self._offer.send(empty := Loan())
                await empty.returned.wait()
            elif error:
                if not self._ready.is_set():
                    self._first_failure = error
                    self._ready.set()
                # Nothing more is started until somebody has asked for a session.
                await self._offer.send(_Failure(error, next(self._moments)))

    async def _lend_one(self, slot: int, spare: Spare) -> Exception | None:
        """Start sessions until one is borrowed. Returns the error if that keeps failing."""
        failures = 0
        while True:
            loans = [Loan()]  # a CLI that is used again gets a new one in this place
            try:
                await self._run(slot, spare, loans)
            except Exception as error:
                loans[0].error = error
            finally:
                loans[0].ended.set()
            [loan] = loans
            if loan.taken:
                await loan.returned.wait()
                return None
            aged = trio.current_time() - loan.ready_at > _SHORTEST_HEALTHY_LIFE
            failures = 0 if aged else failures + 1
            if failures == _ATTEMPTS or not isinstance(loan.error, ProcessError | ControlError):
                return loan.error
            await trio.sleep(_RETRY_DELAY * failures)

    async def _run(self, slot: int, spare: Spare, loans: list[Loan]) -> None:
        """Return when the session has ended. Raises if it ended while on offer."""
        reuse = Reuse(spare.options, self._reuse)
        with lone_error():
            async with trio.open_nursery() as nursery:
                async with self._starting:
                    before = snapshot(options := spare.to_start())
                    session = await connect_with(nursery, options, reuse, Watchdog(options))
                if spare.waits_afar:
                    before = await far_snapshot(session)
                loans[0] = Loan(Running(spare, session, reuse, before), trio.current_time())
                self._unready.discard(slot)
                if not self._unready:
                    self._ready.set()
                async with trio.open_nursery() as offering:
                    offering.start_soon(self._keep_offering, loans)
                    await reuse.session.stopping.wait()
                    offering.cancel_scope.cancel()
        if (cli := loans[0].cli) and not loans[0].taken:
            await cli.session.wait_idle()  # which raises how it ended

    async def _keep_offering(self, loans: list[Loan]) -> None:
        while True:
            [loan] = loans
            await self._offer.send(loan)
            loan.taken = True
            await loan.returned.wait()
            if (cli := loan.kept) is None:  # so the borrower has ended it
                return None
            if not await cli.reuse.clear(cli.session.session_id):
                return await trio.aclose_forcefully(cli.session)
            loan.ended.set()
            # A new session again, which has seen nothing of the clearing.
            loans[0] = Loan(cli._replace(session=hand_over(cli.session)), -math.inf)
