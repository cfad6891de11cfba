"""`Options.budget`: charges each result to the budgets in force where its prompt was sent."""

from __future__ import annotations

import contextvars

from .._errors import BudgetError
from .._options.budget import Budget, charge
from .._protocol.control.frames import ControlRequest
from .._protocol.decoding.lines import Frame
from .._protocol.messages.result import ResultMessage
from .._protocol.state import Prompt
from .._session.seam.extension import Extension

# Those of the batch, or of the agent, on whose behalf the current task works.
budgets_in_force = contextvars.ContextVar[tuple[Budget, ...]]("budgets", default=())


def overspent(budgets: tuple[Budget, ...]) -> BudgetError | None:
    for budget in budgets:
        if budget.spent_usd >= budget.usd:
            return BudgetError(
                f"The budget of ${budget.usd:g} is spent (${budget.spent_usd:.4f} so far), so this "
                "was not started. Go on with a larger one."
            )
    return None


class Budgets(Extension):
    def __init__(self, own: Budget | None) -> None:
        self._own = () if own is None else (own,)
        self._charged = self._in_force()

    def _in_force(self) -> tuple[Budget, ...]:
        return tuple({*self._own, *budgets_in_force.get()})

    async def before_turn(self, prompt: Prompt) -> BudgetError | None:
        if refusal := overspent(budgets := self._in_force()):
            return refusal
        self._charged = budgets
        return None

    def on_callback(self, request: ControlRequest) -> None:
        budgets_in_force.set(self._charged)  # so that an agent that a tool starts is charged too

    def on_output(self, data: bytes, frames: list[Frame]) -> None:
        for frame in frames if self._charged else ():
            if type(frame) is ResultMessage:
                self._charge(cost_of(frame))

    def _charge(self, usd: float) -> None:
        for budget in self._charged:
            charge(budget, usd)


def cost_of(result: ResultMessage) -> float:
    if result.deferred and not result.usage.output_tokens:  # it was only deferred again
        return 0.0
    # Where a turn's own cost is unknown, the conversation's errs on the safe side.
    return (result.total_cost_usd if result.cost_usd is None else result.cost_usd) or 0.0
