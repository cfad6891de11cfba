"""The pool's supply of sessions.

Each slot is a task that starts a session, offers it, waits until its borrower is done, and starts
again. So no session is offered twice, and there are never more than there are slots.
"""

from __future__ import annotations

import itertools
import math
import os
from typing import NamedTuple

import trio

from .._errors import ControlError, ProcessError, SessionClosedError
from .._groups import lone_error
from .._options.options import Options
from .._protocol.state import End
from .._session.connection import Connection
from .._session.opening import run_connection

_ATTEMPTS = 3
_RETRY_DELAY = 0.2
# A spare that dies younger than this counts as a start that failed.
_SHORTEST_HEALTHY_LIFE = 5.0


class Lease:
    """A session on loan. It runs in its slot's task, but its errors are the borrower's."""

    connection: Connection

    def __init__(self) -> None:
        self.ready_at = math.inf
        self.taken = False
        self.error: Exception | None = None
        self.ended = trio.Event()

    async def relay_errors(self) -> None:
        """Run in the borrower's nursery, to make that block behave as `open_session` does."""
        try:
            await self.ended.wait()
        finally:
            self.connection.ending.begin(End.CLOSED)
            with trio.CancelScope(shield=True):  # bounded by the keeper's ladder
                await self.ended.wait()
            if self.error:
                raise self.error


class _Failure(NamedTuple):
    error: Exception
    at: int


class Slots:
    def __init__(self, options: Options, size: int, nursery: trio.Nursery) -> None:
        self.size = size
        self._options = options
        self._nursery = nursery
        self._offer, self._offers = trio.open_memory_channel[Lease | _Failure](0)
        self._moments = itertools.count()
        # Starting is CPU-bound, so starting more at once would only make each one time out.
        self._starting = trio.CapacityLimiter(2 * (os.cpu_count() or 1))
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

    async def take(self) -> Lease:
        """Raises only the error of a start that failed while this was waiting."""
        asked = next(self._moments)
        while True:
            try:
                offer = await self._offers.receive()
            except trio.EndOfChannel:
                raise SessionClosedError("The pool is closed. Use it inside its block.") from None
            if isinstance(offer, Lease):
                return offer
            if offer.at > asked:
                raise offer.error

    def close(self) -> None:
        self._nursery.cancel_scope.cancel()
        self._offer.close()

    async def _fill(self, slot: int) -> None:
        while True:
            if error := await self._lend_one(slot):
                if not self._ready.is_set():
                    self._first_failure = error
                    self._ready.set()
                await trio.lowlevel.checkpoint_if_cancelled()
                # Nothing more is started until somebody has asked for a session.
                await self._offer.send(_Failure(error, next(self._moments)))

    async def _lend_one(self, slot: int) -> Exception | None:
        """Start sessions until one is borrowed. Returns the error if that keeps failing."""
        failures = 0
        while True:
            lease = Lease()
            try:
                await self._run(slot, lease)
            except Exception as error:
                lease.error = error
            finally:
                lease.ended.set()
            if lease.taken:
                return None
            aged = trio.current_time() - lease.ready_at > _SHORTEST_HEALTHY_LIFE
            failures = 0 if aged else failures + 1
            if failures == _ATTEMPTS or not isinstance(lease.error, ProcessError | ControlError):
                return lease.error
            await trio.sleep(_RETRY_DELAY * failures)

    async def _run(self, slot: int, lease: Lease) -> None:
        """Return when the session has ended. Raises if it was never borrowed."""
        with lone_error():
            async with trio.open_nursery() as nursery:
                async with self._starting:
                    lease.connection = await nursery.start(run_connection, self._options)
                lease.ready_at = trio.current_time()
                self._unready.discard(slot)
                if not self._unready:
                    self._ready.set()
                ending = lease.connection.ending
                async with trio.open_nursery() as offering:
                    offering.start_soon(self._make_offer, lease)
                    await ending.begun.wait()
                    offering.cancel_scope.cancel()
        if not lease.taken:
            await ending.raise_error()

    async def _make_offer(self, lease: Lease) -> None:
        await self._offer.send(lease)
        lease.taken = True
