"""Carries out the state machine's decisions: fills mailboxes, and wakes whoever waits."""

from __future__ import annotations

import contextvars
from collections.abc import Callable

import trio

from ..._callbacks.caller import caller_of
from ..._callbacks.dispatcher import Dispatcher
from ..._protocol.callbacks.hook_answers import deferral
from ..._protocol.control.frames import (
    ControlCancel,
    ControlRequest,
    ControlResponse,
    Reply,
    refusal,
)
from ..._protocol.decoding.lines import Frame
from ..._protocol.errors import BufferLimitError
from ..._protocol.messages.conversation import Message
from ..._protocol.messages.result import ResultMessage
from ..._protocol.messages.system import InitMessage
from ..._protocol.state import CLOSED, Continued, Decision, Deliver, Ended, Prompt, State
from ..seam.runner import ExtensionRunner
from .idle import IdleTimer
from .mailbox import TurnMailbox, UnclaimedMailbox
from .requests import Requests

# How long `wait_idle` lets a full `messages()` that has no reader hold the stream up.
_READER_GRACE = 5.0


class Router:
    """`check_init` may raise a `ClaudeError`, which ends the session and loses no frame."""

    def __init__(
        self,
        state: State,
        requests: Requests,
        dispatcher: Dispatcher,
        extensions: ExtensionRunner,
        idle: IdleTimer,
        check_init: Callable[[InitMessage], None],
        limit: int,
        wake_pump: Callable[[], object],
    ) -> None:
        self.unclaimed = UnclaimedMailbox(limit, wake_pump)
        # A turn that the CLI is continuing. Its callbacks wait until the program has taken it.
        self.continued: TurnMailbox | None = None
        self._waiting_calls: dict[str, ControlRequest] = {}
        self._deferring = True  # whether nobody wants that turn, so its call is deferred again
        self._state = state
        self._requests = requests
        self._dispatcher = dispatcher
        self._extensions = extensions
        self._idle = idle
        self._check_init = check_init
        self._limit = limit
        self._wake_pump = wake_pump
        self._turn: TurnMailbox | None = None
        self._changed = trio.lowlevel.ParkingLot()
        self._undelivered = 0  # bytes of an unfinished line
        self._impatient = 0  # waiters whom an unread `messages()` may not hold up
        # Callbacks see the context of whoever sent the current prompt, or else the one before.
        self._contexts: dict[Prompt | None, contextvars.Context] = {}
        self._last_context = contextvars.copy_context()

    # What the prompter does

    def open_turn(self, prompt: Prompt) -> TurnMailbox:
        self._state.open_turn(prompt)
        self._contexts[prompt] = contextvars.copy_context()
        self._turn = TurnMailbox(prompt, self._limit, self._wake_pump)
        self._wake_pump()
        return self._turn

    def send(self, prompt: Prompt) -> None:
        self._state.send(prompt)
        self._contexts[prompt] = contextvars.copy_context()
        self.unclaimed.in_use |= not prompt.quiet

    def want_continued(self, prompt: Prompt) -> None:
        self._state.want_continuation(prompt)
        self._deferring = False

    def take_continued(self, turn: TurnMailbox) -> None:
        self.continued = None
        if not turn.ended.is_set():
            self._contexts[turn.prompt] = contextvars.copy_context()
        self._go_through_waiting_calls()

    def defer_continued(self) -> None:
        self._state.want_continuation(None)
        self._deferring = self.continued is None or self._state.at_deferred_call
        if self._state.end and self.is_deferring:
            # The CLI may be waiting for an MCP server of ours, which is about to be cancelled.
            for request_id in self._dispatcher.unanswered:
                self._requests.answer(refusal(request_id, CLOSED))
        self._go_through_waiting_calls()

    @property
    def is_deferring(self) -> bool:
        """Meanwhile an interrupt, or the CLI's end, would record the call as rejected."""
        return self._deferring and self.continued is not None and self._state.at_deferred_call

    async def wait_until_deferred(self) -> None:
        while self.is_deferring:
            await self._changed.park()

    def _go_through_waiting_calls(self) -> None:
        calls, self._waiting_calls = self._waiting_calls, {}
        for call in calls.values():
            self._on_call(call)

    def disown(self, turn: TurnMailbox) -> None:
        """Nobody will read this turn, so its messages are unclaimed."""
        if self._turn is turn:
            self._turn = None
            self._state.disown_turn()
        if held := [*turn.take_all(), *filter(None, [turn.prompt.result])]:
            self._leave_unclaimed(held)

    async def wait_until_free(self) -> None:
        """Wait until no prompt of ours is open."""
        await self._wait_impatiently(lambda: self._state.busy)

    async def wait_idle(self) -> None:
        """Wait for background work too, at the pace of whoever reads `messages()`."""

        def working() -> bool:
            return self._state.busy or not self._state.agent_idle

        while working():
            with trio.move_on_after(_READER_GRACE) as quiet:
                await self._changed.park()
            reader = caller_of(self.unclaimed.reader)
            has_reader = reader.identity is not caller_of().identity and reader.is_alive()
            if quiet.cancelled_caught and self.unclaimed.room <= 0 and not has_reader:
                await self._wait_impatiently(working)

    async def _wait_impatiently(self, working: Callable[[], bool]) -> None:
        self._impatient += 1
        try:
            while working():
                self._wake_pump()
                await self._changed.park()
        finally:
            self._impatient -= 1

    def renew_unclaimed(self) -> None:
        """Those who were reading `messages()` get nothing that comes from now on."""
        self.unclaimed.close()
        self.unclaimed = UnclaimedMailbox(self._limit, self._wake_pump)

    def close(self) -> None:
        self._waiting_calls.clear()
        self._carry_out(self._state.finish())
        self.unclaimed.close()
        self._requests.abandon_all()

    # What the pump does

    @property
    def reply_due(self) -> bool:
        return self._requests.reply_due

    def is_full(self) -> bool:
        if self._turn:
            return self._turn.room <= 0
        return self.unclaimed.in_use and not self._impatient and self.unclaimed.room <= 0

    def accept(self, data: bytes, frames: list[Frame]) -> None:
        size, count = self._undelivered + len(data), len(frames)
        self._undelivered = 0 if frames else size
        self._extensions.on_output(data, frames)
        if not frames:
            return
        if self._idle.seconds:
            self._idle.hear(frames)
        if self._turn and self._state.only_continue_turn(frames):
            # If an extension has taken some out, the size is worked out from those that are left.
            self._turn.put(frames, size if len(frames) == count else 0)  # type: ignore[arg-type]
        else:
            self._carry_out(self._state.receive(frames))

    def _carry_out(self, decisions: list[Decision]) -> None:
        inits = []
        for decision in decisions:
            match decision:
                case Deliver(True, messages):
                    assert self._turn is not None
                    self._turn.put(messages)
                case Deliver(_, messages):
                    self._leave_unclaimed(messages)
                case InitMessage():
                    inits.append(decision)
                    self._deferring = False  # it is past that call
                case ResultMessage():
                    self._extensions.hold_result(decision)
                case Ended(prompt):
                    self._end(prompt)
                case ControlResponse(reply):
                    self._requests.settle(reply)
                case Continued(prompt):
                    self._turn = self.continued = TurnMailbox(prompt, self._limit, self._wake_pump)
                case ControlRequest():
                    self._on_call(decision)
                case ControlCancel(request_id):
                    self._waiting_calls.pop(request_id, None)
                    self._dispatcher.withdraw(request_id)
        if not self._state.busy or (inits and self.continued):
            self._changed.unpark_all()
        for init in inits:  # last, since it may raise
            self._check_init(init)

    def _on_call(self, call: ControlRequest) -> None:
        match call.request if self.continued else None:
            case {"input": {"hook_event_name": "PreToolUse"}} if self._deferring:
                self._state.expect_deferral()
                self._requests.answer(Reply(call.request_id, response=deferral()))
            case {"subtype": "mcp_message"} if self._state.end:
                self._requests.answer(refusal(call.request_id, CLOSED))
            case {"subtype": "hook_callback"} if self._deferring:
                self._start_callback(call)
            case {"subtype": "hook_callback" | "can_use_tool"}:
                self._waiting_calls[call.request_id] = call
            case _:
                self._start_callback(call)

    def _start_callback(self, request: ControlRequest) -> None:
        context = self._contexts.get(self._state.current, self._last_context).copy()
        context.run(self._extensions.on_callback, request)
        if self._state.end is None:
            context.run(self._dispatcher.start, request)

    def _end(self, prompt: Prompt) -> None:
        if self._turn and self._turn.prompt is prompt:
            self._turn.close()
            self._turn.ended.set()
            self._turn = None
            if self._deferring and self.continued and prompt.result and prompt.result.deferred:
                self.continued = None  # as if it had never begun
        self._last_context = self._contexts.pop(prompt, self._last_context)
        self._extensions.on_turn_end(prompt)

    def _leave_unclaimed(self, messages: list[Message]) -> None:
        mailbox = self.unclaimed
        if not mailbox.in_use:
            while mailbox.room <= 0:
                mailbox.drop_oldest()
        elif mailbox.room <= 0 and (self._turn or self._impatient):
            mailbox.overflow(
                BufferLimitError(
                    f"messages() fell more than max_buffered_bytes ({self._limit:,}) behind while "
                    "a turn was waiting, and later messages were dropped. Read it in a task of "
                    "its own, or raise that limit."
                )
            )
        mailbox.put(messages)
