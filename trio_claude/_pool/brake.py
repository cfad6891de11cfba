"""A rate limit is the account's, and a store is shared. So both hold back a whole pool."""

from __future__ import annotations

import math
from datetime import UTC, datetime, timedelta

import trio

from .._errors import log

_WORTH_A_WARNING = 10.0
_LONGEST = 31 * 24 * 3600.0  # whatever is said


class Brake:
    _deadline = -math.inf
    _until: datetime | None = None

    @property
    def until(self) -> datetime | None:
        """Any thread may read this."""
        until = self._until
        return until if until and until > datetime.now(UTC) else None

    def apply(self, seconds: float) -> None:
        seconds = min(seconds, _LONGEST)
        if (more := seconds - max(self._deadline - trio.current_time(), 0)) > 0:
            self._deadline = trio.current_time() + seconds
            self._until = datetime.now(UTC) + timedelta(seconds=seconds)
            if more >= _WORTH_A_WARNING:
                log.warning("The pool's jobs wait until %s.", local_time(self._until))

    async def wait(self) -> None:
        while trio.current_time() < self._deadline:  # noqa: ASYNC110 (it may be applied again)
            await trio.sleep_until(self._deadline)


def local_time(when: datetime) -> str:
    return f"{when.astimezone():%Y-%m-%d %H:%M:%S %Z}"
