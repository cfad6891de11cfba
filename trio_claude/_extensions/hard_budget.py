"""`Budget(hard=True)`: charges each reply, and stops the turn before the model is asked again."""

from __future__ import annotations

from .._errors import BudgetError
from .._options.budget import Budget
from .._protocol.callbacks.hooks import HookInput
from .._protocol.control.frames import Reply
from .._protocol.control.requests import INTERRUPT
from .._protocol.decoding.lines import Frame
from .._protocol.messages.blocks import ToolUseBlock
from .._protocol.messages.conversation import AssistantMessage, UserMessage
from .._protocol.messages.result import ResultMessage
from .._protocol.state import Prompt
from .budget import overspent
from .metering import MeteredBudgets


class HardBudgets(MeteredBudgets):
    """A reply that gives the answer is paid for already, so nothing is stopped after one.

    The hook that follows a reply's tools stops the turn. An interrupt serves only where no such
    hook is due, since one that comes during it crashes CLI 2.1.285.
    """

    def __init__(self, own: Budget | None, *, is_new: bool) -> None:
        super().__init__(own)
        self._total = 0.0 if is_new else None
        self._is_answered = False
        self._stopped_by: BudgetError | None = None
        self._unheld: str | None = None  # the reply whose tools that hook has yet to follow
        self._has_hooks = True  # until one fails to come, as with --bare

    async def before_turn(self, prompt: Prompt) -> BudgetError | None:
        if self._total is None:  # what the conversation has cost before
            self._ask()
        return await super().before_turn(prompt)

    def on_output(self, data: bytes, frames: list[Frame]) -> None:
        for frame in frames:
            if type(frame) is AssistantMessage and frame.parent_tool_use_id is None:
                self._on_reply(frame)
            elif type(frame) is ResultMessage:
                self._is_answered, self._unheld = False, None
            elif type(frame) is UserMessage and not self._is_answered:
                self._ask()  # as after the token cap, the model may go on with no hook to hold it
            super().on_output(data, [frame])

    def _on_reply(self, reply: AssistantMessage) -> None:
        calls = [each.name for each in reply.content if type(each) is ToolUseBlock]
        self._is_answered = "StructuredOutput" in calls
        if self._unheld not in (None, reply.message_id):
            self._has_hooks, self._unheld = False, None
            self._interrupt_if_spent()
        if calls and self._has_hooks:
            self._unheld = reply.message_id

    async def before_request(self, given: HookInput) -> BudgetError | None:
        if not self._is_answered:
            self._ask()
            await self._wait_for_replies()
        if given.agent_id is None:
            self._has_hooks, self._unheld = True, None
        return self._reason_to_stop()

    def _on_usage(self, reply: Reply) -> None:
        super()._on_usage(reply)
        if not self._unheld:
            self._interrupt_if_spent()

    def _interrupt_if_spent(self) -> None:
        if self._reason_to_stop() and not self.session.stopping.is_set():
            self.session.tell(INTERRUPT)

    def _reason_to_stop(self) -> BudgetError | None:
        """It is kept for the turn's result."""
        for budget in () if self._is_answered else self._charged:
            if budget.hard and overspent((budget,)):
                self._stopped_by = BudgetError(
                    f"The budget of ${budget.usd:g} is spent (${budget.spent_usd:.4f} so far), so "
                    "the turn was stopped. Go on with a larger one."
                )
                return self._stopped_by
        return None

    async def before_result(self, result: ResultMessage) -> BudgetError | None:
        error, self._stopped_by = self._stopped_by, None
        return error if result.interrupted else None
