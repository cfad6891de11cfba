"""`Budget(hard=True)`: charges each reply, and stops the turn before the model is asked again."""

from __future__ import annotations

from .._errors import BudgetError
from .._options.budget import Budget
from .._protocol.callbacks.hooks import HookInput
from .._protocol.control.frames import ControlRequest, Reply
from .._protocol.control.requests import INTERRUPT
from .._protocol.decoding.lines import Frame
from .._protocol.messages.blocks import ToolUseBlock
from .._protocol.messages.conversation import AssistantMessage, UserMessage
from .._protocol.messages.result import ResultMessage
from .._protocol.messages.system import ApiRetryMessage
from .._protocol.state import Prompt
from .budget import overspent
from .metering import MeteredBudgets


class HardBudgets(MeteredBudgets):
    """An answer is kept, since the CLI ends the turn there before anything can stop it.

    A hook stops the turn. An interrupt serves only where none is due: during the one that follows
    a reply's tools it crashes CLI 2.1.285, and during a Stop hook the turn ends as if answered.
    """

    def __init__(self, own: Budget | None, *, is_new: bool) -> None:
        super().__init__(own)
        self._total = 0.0 if is_new else None
        self._stopped_by: BudgetError | None = None
        self._unheld: str | None = None  # the reply whose tools a hook has yet to follow
        self._holds = 0  # hooks of ours that the main agent waits in
        self._has_hooks = True  # until one fails to come, as with --bare
        self._sent_back = False  # by a Stop hook, in this turn

    async def before_turn(self, prompt: Prompt) -> BudgetError | None:
        if self._total is None:  # what the conversation has cost before
            self._ask()
        return await super().before_turn(prompt)

    def on_output(self, data: bytes, frames: list[Frame]) -> None:
        for frame in frames:
            if type(frame) is AssistantMessage and frame.parent_tool_use_id is None:
                self._on_reply(frame)
            elif type(frame) is ResultMessage:
                self._unheld = None
            elif type(frame) in (UserMessage, ApiRetryMessage):
                self._ask()  # as after the token cap, the model may go on with no hook to hold it
            elif type(frame) is ControlRequest:
                match frame.request:
                    case {"input": {"hook_event_name": "Stop", "stop_hook_active": True}}:
                        self._sent_back = True
            super().on_output(data, [frame])

    def _on_reply(self, reply: AssistantMessage) -> None:
        if self._unheld not in (None, reply.message_id):
            self._has_hooks, self._unheld = False, None
            self._interrupt_if_spent()
        if self._has_hooks and any(type(each) is ToolUseBlock for each in reply.content):
            self._unheld = reply.message_id

    async def before_request(self, given: HookInput) -> BudgetError | None:
        is_main = given.agent_id is None
        self._holds += is_main
        try:
            self._ask()
            await self._wait_for_replies()
        finally:
            self._holds -= is_main
        if is_main:
            self._has_hooks, self._unheld = True, None
        return self._reason_to_stop()

    def _on_usage(self, reply: Reply) -> None:
        super()._on_usage(reply)
        if not (self._unheld or self._holds):
            self._interrupt_if_spent()

    def _interrupt_if_spent(self) -> None:
        if self._reason_to_stop() and not self.session.stopping.is_set():
            self.session.tell(INTERRUPT)

    def _reason_to_stop(self) -> BudgetError | None:
        """It is kept for the turn's result."""
        for budget in self._charged:
            if budget.hard and overspent((budget,)):
                self._stopped_by = BudgetError(
                    f"The budget of ${budget.usd:g} is spent (${budget.spent_usd:.4f} so far), so "
                    "the turn was stopped. Go on with a larger one."
                )
                return self._stopped_by
        return None

    async def before_result(self, result: ResultMessage) -> BudgetError | None:
        error, self._stopped_by = self._stopped_by, None
        sent_back, self._sent_back = self._sent_back, False
        was_stopped = result.interrupted or result.terminal_reason == "stop_hook_prevented"
        # An interrupt may have withdrawn the Stop hooks before they could send it back again.
        return error if was_stopped or sent_back else None
