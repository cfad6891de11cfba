"""An observer that charges each result to the budgets in force where its prompt was sent."""

from __future__ import annotations

import contextvars

from .._errors import BudgetError
from .._options.budget import Budget, charge
from .._protocol.control.frames import ControlRequest
from .._protocol.messages.result import ResultMessage
from .._protocol.state import Prompt
from .._session.seam.extension import Observer

# Those of the batch, or of the agent, on whose behalf the current task works.
budgets_in_force = contextvars.ContextVar[tuple[Budget, ...]]("budgets", default=())


def check_budgets(budgets: tuple[Budget, ...]) -> None:
    for budget in budgets:
        if budget.spent_usd >= budget.usd:
            raise BudgetError(
                f"The budget of ${budget.usd:g} is spent (${budget.spent_usd:.4f} so far), so this "
                "was not started. Go on with a larger one."
            )


class Meter(Observer):
    def __init__(self, own: Budget | None) -> None:
        self._own = () if own is None else (own,)
        self._charged = self._in_force()

    def _in_force(self) -> tuple[Budget, ...]:
        return tuple({*self._own, *budgets_in_force.get()})

    def admit(self) -> None:
        check_budgets(self._in_force())

    def prompt_sent(self, prompt: Prompt, line: bytes) -> None:
        self._charged = self._in_force()

    def callback_starts(self, request: ControlRequest) -> None:
        budgets_in_force.set(self._charged)  # so that an agent that a tool starts is charged too

    def result_came(self, result: ResultMessage) -> None:
        # Where a turn's own cost is unknown, the conversation's errs on the safe side.
        cost = result.total_cost_usd if result.cost_usd is None else result.cost_usd
        for budget in self._charged:
            charge(budget, cost or 0.0)
