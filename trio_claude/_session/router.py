"""Who gets each message. All turn state lives in this file, and nothing here waits on the CLI.

- The open turn owns the messages from its prompt's lifecycle `started` to the result that lists
  that prompt.
- Until the CLI has named one of our prompts in a lifecycle frame, it may be one that never does.
  Then the open turn owns every message, unless another prompt is known to be running.
- Everything else goes to `unclaimed`, which `Session.messages()` reads.
"""

from __future__ import annotations

import enum
from collections.abc import Callable

import trio

from .._errors import BufferLimitError
from .._protocol.control import Lifecycle
from .._protocol.messages import Message
from .._protocol.result import ResultMessage, never_started
from .._protocol.system import SessionStateMessage
from .mailbox import Mailbox


class Phase(enum.Enum):
    QUEUED = enum.auto()
    STARTED = enum.auto()


class Exchange:
    """One turn's prompt and what came of it. The result is kept here, not in the mailbox."""

    def __init__(self, prompt_id: str, mailbox: Mailbox) -> None:
        self.prompt_id = prompt_id
        self.mailbox = mailbox
        self.result: ResultMessage | None = None
        self.interrupt_expected = False
        self.ended = trio.Event()


class Router:
    def __init__(self, limit: int, wake_pump: Callable[[], None]) -> None:
        self.session_id: str | None = None
        self.total_cost_usd: float | None = None
        self.last_result: ResultMessage | None = None
        self.unclaimed = Mailbox(wake_pump)
        # Whether the application uses `send` or `messages`, and so would miss a dropped message.
        self.duplex = False
        self._limit = limit
        self._wake_pump = wake_pump
        self._turn: Exchange | None = None  # from its prompt to its result
        self._prompts: dict[str, Phase] = {}  # ours, the turn's included, until they end
        self._foreign: set[str] = set()  # the CLI's own running prompts, such as a cron job's
        self._correlated = False
        self._agent_idle = True
        self._closed = False
        self._waiters = trio.lowlevel.ParkingLot()

    # What the session does

    def open_turn(self, prompt_id: str) -> Exchange:
        assert self._turn is None, "turns run one at a time"
        self._turn = Exchange(prompt_id, Mailbox(self._wake_pump))
        self._prompts[prompt_id] = Phase.QUEUED
        self._wake_pump()
        return self._turn

    def note_sent(self, prompt_id: str) -> None:
        self.duplex = True
        self._prompts[prompt_id] = Phase.QUEUED

    def expect_interrupt(self) -> None:
        if self._turn:
            self._turn.interrupt_expected = True

    @property
    def busy(self) -> bool:
        return bool(self._prompts)

    async def wait_until_free(self, *, of_background_work: bool = False) -> None:
        """Wait until no prompt of ours is open, or the session has ended."""
        while not self._closed and (self._prompts or (of_background_work and not self._agent_idle)):
            self._wake_pump()
            await self._waiters.park()

    def close(self) -> None:
        self._closed = True
        self._end_turn(None)
        self.unclaimed.close()
        self._waiters.unpark_all()

    # What the pump does

    def is_full(self) -> bool:
        if self._turn:
            return self._turn.mailbox.size >= self._limit
        return self.duplex and not self._waiters and self.unclaimed.size >= self._limit

    def deliver(self, messages: list[Message]) -> None:
        if not messages:
            return
        self.session_id = getattr(messages[-1], "session_id", None) or self.session_id
        if turn := self._owner():
            turn.mailbox.put(messages)
        else:
            self._leave_unclaimed(messages)

    def on_state(self, message: SessionStateMessage) -> None:
        self._agent_idle = message.state == "idle"
        if self._correlated:
            self.deliver([message])
        else:  # the first one comes before the first lifecycle frame, and is no part of a turn
            self._leave_unclaimed([message])
        self._waiters.unpark_all()

    def on_lifecycle(self, frame: Lifecycle) -> None:
        prompt_id, state = frame.command_uuid, frame.state
        if prompt_id not in self._prompts:
            if state == "started":
                self._foreign.add(prompt_id)
            elif state != "queued":
                self._foreign.discard(prompt_id)
            return
        self._correlated = True
        turn = self._turn if self._turn and self._turn.prompt_id == prompt_id else None
        if state == "started":
            self._prompts[prompt_id] = Phase.STARTED
        elif state == "cancelled" and self._prompts[prompt_id] is Phase.QUEUED:
            self.on_result(never_started(prompt_id, self.session_id, self.total_cost_usd))
        elif state in ("completed", "cancelled") and not turn:
            # A prompt folded into another ends before their result. A turn waits on for that.
            self._forget([prompt_id])

    def on_result(self, result: ResultMessage) -> None:
        self.last_result = result
        self.session_id = result.session_id or self.session_id
        if result.total_cost_usd is not None:
            self.total_cost_usd = result.total_cost_usd
        answered = result.user_message_uuids or self._presumably_answered(result)
        if self._turn and self._turn.prompt_id in answered:
            self._end_turn(result)
        else:
            self._leave_unclaimed([result])
        self._foreign.difference_update(answered)
        self._forget(answered)

    def _presumably_answered(self, result: ResultMessage) -> list[str]:
        if result.origin is not None or self._foreign:
            return []
        if turn := self._owner():
            return [turn.prompt_id]
        return [] if self._correlated else list(self._prompts)[:1]

    def _owner(self) -> Exchange | None:
        turn = self._turn
        if turn and self._prompts[turn.prompt_id] is Phase.STARTED:
            return turn
        return None if self._correlated or self._foreign else turn

    def _leave_unclaimed(self, messages: list[Message]) -> None:
        mailbox = self.unclaimed
        if not self.duplex:
            while mailbox.size >= self._limit:
                mailbox.drop_oldest()
        elif mailbox.size >= self._limit and (self._turn or self._waiters):
            mailbox.overflow(
                BufferLimitError(
                    f"messages() fell more than max_buffered_bytes ({self._limit:,}) behind while "
                    "a turn was waiting, and later messages were dropped. Read it in a task of "
                    "its own, or raise that limit."
                )
            )
        mailbox.put(messages)

    def _end_turn(self, result: ResultMessage | None) -> None:
        if turn := self._turn:
            self._turn = None
            turn.result = result
            turn.mailbox.close()
            turn.ended.set()

    def _forget(self, prompt_ids: list[str]) -> None:
        for prompt_id in prompt_ids:
            self._prompts.pop(prompt_id, None)
        if not self._prompts:
            self._waiters.unpark_all()
