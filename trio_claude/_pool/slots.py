"""A cap on the number of CLIs, for pools and chats.

Each slot is a task that offers itself, and waits until its borrower is done. So there are never
more sessions than there are slots, and borrowers are served in order.
"""

from __future__ import annotations

import itertools
import math
import os
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import trio

from .._errors import SessionClosedError
from .._groups import lone_error
from .._session.session import Session
from .forecast import Spare
from .reuse import Reuse

_LEASE_WAIT = 4.0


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


class FailedStart(NamedTuple):
    error: Exception
    at: int


class Slots:
    """Empty ones, in which the borrower starts a session. `closed` is what a late one is told."""

    def __init__(self, size: int, nursery: trio.Nursery, closed: str) -> None:
        self.size = size
        # Starting is CPU-bound, so starting more at once would only make each one time out.
        self._starting = trio.CapacityLimiter(2 * (os.cpu_count() or 1))
        self._nursery = nursery
        self._closed = closed
        self._offer, self._offers = trio.open_memory_channel[Loan | FailedStart](0)
        self._elsewhere: dict[trio.CancelScope, trio.Event] = {}  # and when each has ended
        self._moments = itertools.count()
        for slot in range(size):
            nursery.start_soon(self._fill, slot)

    async def take(self) -> Loan:
        """Raises only the error of a start that failed while this was waiting."""
        asked = next(self._moments)
        while True:
            try:
                offer = await self._offers.receive()
            except trio.EndOfChannel:
                raise SessionClosedError(self._closed) from None
            if isinstance(offer, Loan):
                return offer
            if offer.at > asked:
                raise offer.error

    async def run_for_borrower(
        self,
        connect: Callable[[trio.Nursery], Awaitable[Session]],
        task_status: trio.TaskStatus[Session],
    ) -> None:
        """A session in the borrower's nursery, which may be outside the pool's block."""
        scope, session = trio.CancelScope(), None
        self._elsewhere[scope] = trio.Event()
        if self._nursery.cancel_scope.cancel_called:
            scope.cancel()
        try:
            with scope, lone_error():
                async with trio.open_nursery() as nursery, self._starting:
                    task_status.started(session := await connect(nursery))
        finally:
            self._elsewhere.pop(scope).set()
        if session is None:
            raise SessionClosedError(self._closed)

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
            await self._lend_empty()

    async def _lend_empty(self) -> None:
        await self._offer.send(empty := Loan())
        await empty.returned.wait()
