"""`Budget`: one cap on spending, for any number of sessions."""

from __future__ import annotations

import threading

from . import checks

_lock = threading.Lock()


class Budget:
    """Once `spent_usd` has reached `usd`, no session with this budget starts another turn.

    A turn counts when it ends, so those that are running by then overshoot it by their whole cost.
    It is shared among threads, but a pickled copy counts by itself.
    """

    def __init__(self, usd: float) -> None:
        self._usd = checks.seconds("usd", usd)
        self._spent_usd = 0.0

    @property
    def usd(self) -> float:
        """The cap."""
        return self._usd

    @property
    def spent_usd(self) -> float:
        """The cost of every turn that has ended, failed and cancelled ones included."""
        return self._spent_usd

    def __repr__(self) -> str:
        return f"Budget({self._usd!r}, spent_usd={self._spent_usd!r})"


def charge(budget: Budget, usd: float) -> None:
    with _lock:
        budget._spent_usd += usd  # noqa: SLF001 (its own module)
