"""Budgets for a session that spends between results, as a background subagent does.

One that is stopped causes no result. So we ask the CLI for its total, and charge that ahead.
"""

from __future__ import annotations

import trio

from .._errors import BudgetError
from .._options.budget import Budget
from .._process.launch import Launch
from .._protocol.control.frames import ControlResponse, Reply
from .._protocol.control.requests import USAGE
from .._protocol.decoding.lines import Frame
from .._protocol.messages.result import ResultMessage
from .._protocol.messages.system import TaskNotificationMessage, TaskStartedMessage
from .._protocol.state import Prompt
from .budget import Budgets, cost_of

_REPLY_WAIT = 5.0


class MeteredBudgets(Budgets):
    def __init__(self, own: Budget | None) -> None:
        super().__init__(own)
        self._total: float | None = None  # as of the last result, or else of the first reply to us
        self._ahead = 0.0  # charged since then
        self._agents: set[str] = set()  # those that are running
        self._asked: dict[str, trio.Event] = {}

    async def reopen(self, launch: Launch, session_id: str) -> Launch:
        self._ahead, self._agents, self._asked = 0.0, set(), {}
        return launch

    async def before_turn(self, prompt: Prompt) -> BudgetError | None:
        await self._wait_for_replies()
        return await super().before_turn(prompt)

    async def _wait_for_replies(self) -> None:
        if (answered := self._last_asked()) is not None:
            with trio.move_on_after(_REPLY_WAIT):
                await answered.wait()

    def before_stop(self) -> trio.Event | None:
        if self._agents:
            self._ask()
        return self._last_asked()

    def on_output(self, data: bytes, frames: list[Frame]) -> None:
        for frame in frames:
            if type(frame) is ResultMessage:
                self._charge(max(cost_of(frame) - self._ahead, 0.0))
                self._total, self._ahead = frame.total_cost_usd, 0.0
            elif type(frame) is TaskStartedMessage and frame.task_type != "local_bash":
                self._agents.add(frame.task_id)
            elif type(frame) is TaskNotificationMessage and frame.task_id in self._agents:
                self._agents.remove(frame.task_id)
                self._ask()
            elif type(frame) is ControlResponse and frame.response.request_id in self._asked:
                self._on_usage(frame.response)

    def _ask(self) -> None:
        if self._charged:
            self._asked[self.session.tell(USAGE)] = trio.Event()

    def _last_asked(self) -> trio.Event | None:
        return next(reversed(self._asked.values()), None)

    def _on_usage(self, reply: Reply) -> None:
        self._asked.pop(reply.request_id).set()
        match reply.response:
            case {"session": {"total_cost_usd": float(total) | int(total)}}:
                self._total = total if self._total is None else self._total
                more = max(total - self._total - self._ahead, 0.0)
                self._charge(more)
                self._ahead += more
