"""The pool's supply of sessions.

Each slot starts a spare, offers it, waits until its borrower is done, and starts again. So no
session is offered twice. A borrower that the spare does not fit, or that finds it stale, ends it
and starts its own in that slot.
"""

from __future__ import annotations

import math

import trio

from .._errors import ControlError, ProcessError
from .._groups import lone_error
from .._open import connect_with
from .._options.options import Options
from .._session.session import hand_over
from .api_waits import Watchdog
from .forecast import Forecast, Spare
from .freshness import far_snapshot, snapshot
from .reuse import Reuse
from .slots import FailedStart, Loan, Running, Slots

_ATTEMPTS = 3
_RETRY_DELAY = 0.2
# A spare that dies younger than this counts as a start that failed.
_SHORTEST_HEALTHY_LIFE = 5.0


class Spares(Slots):
    def __init__(self, options: Options, size: int, reuse: bool, nursery: trio.Nursery) -> None:
        super().__init__(size, nursery, "The pool is closed. Use it inside its block.")
        self.options = options
        self.forecast = Forecast(options)
        self._reuse = reuse
        self._unready = set(range(size))
        self._ready = trio.Event()
        self._first_failure: Exception | None = None

    async def wait_ready(self) -> None:
        """Wait until every slot has had a session. Raises if one cannot get its first."""
        await self._ready.wait()
        if self._first_failure:
            raise self._first_failure

    async def _fill(self, slot: int) -> None:
        while True:
            spare = self.forecast.spare
            error = await self._lend_one(slot, spare) if spare else None
            await trio.lowlevel.checkpoint_if_cancelled()
            if spare is None or (error and spare != self.forecast.first):
                # The borrower starts its own, and so hears at first hand of what is wrong.
                self.forecast.can_park &= not (spare and spare.parked)
                await self._lend_empty()
            elif error:
                if not self._ready.is_set():
                    self._first_failure = error
                    self._ready.set()
                # Nothing more is started until somebody has asked for a session.
                await self._offer.send(FailedStart(error, next(self._moments)))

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
