"""`Budget`: one cap on spending, for any number of sessions."""

from __future__ import annotations

import math
import threading

from . import checks

_lock = threading.Lock()


class Budget:
    """Once `spent_usd` has reached `usd`, no session with this budget starts another turn.

    A turn counts when it ends, so those that are running by then overshoot it by their whole cost.
    With `hard`, each reply counts, and a running turn is stopped with `BudgetError`. `spent_usd`
    starts from what an earlier run spent. It is shared among threads, but a pickled copy counts by
    itself.
    """

    def __init__(self, usd: float, spent_usd: float = 0.0, hard: bool = False) -> None:
        self._usd = checks.seconds("usd", usd)
        if not (isinstance(spent_usd, int | float) and 0 <= spent_usd < math.inf):
            checks.refuse("spent_usd", "a number from 0 up", spent_usd)
        self._spent_usd = float(spent_usd)
        self._hard: bool = checks.flag("hard", hard)

    @property
    def hard(self) -> bool:
        """Whether it stops a running turn."""
        return self._hard

    @property
    def usd(self) -> float:
        """The cap."""
        return self._usd

    @property
    def spent_usd(self) -> float:
        """The cost of every turn that has ended, failed and cancelled ones included."""
        return self._spent_usd

    def __repr__(self) -> str:
        hard = ", hard=True" * self._hard
        return f"Budget({self._usd!r}, spent_usd={self._spent_usd!r}{hard})"


def charge(budget: Budget, usd: float) -> None:
    with _lock:
        budget._spent_usd += usd  # noqa: SLF001 (its own module)
