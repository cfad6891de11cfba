"""Carries out the state machine's decisions: fills mailboxes, and wakes whoever waits."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import trio

from ..._callbacks.caller import caller_of
from ..._callbacks.dispatcher import Dispatcher
from ..._protocol.control.frames import ControlCancel, ControlRequest, ControlResponse
from ..._protocol.decoding.lines import Frame
from ..._protocol.errors import BufferLimitError
from ..._protocol.messages.conversation import Message
from ..._protocol.messages.result import ResultMessage
from ..._protocol.messages.system import InitMessage
from ..._protocol.state import Continued, Decision, Deliver, Ended, Prompt, State
from ..seam.extension import Observer
from .mailbox import Mailbox, TurnMailbox
from .requests import Requests

# How long `wait_idle` lets a full `messages()` that has no reader hold the stream up.
_READER_GRACE = 5.0


class OpenTurn:
    """Where a turn's messages go. Its result is kept on its prompt, not in the mailbox."""

    def __init__(self, prompt: Prompt, mailbox: TurnMailbox) -> None:
        self.prompt = prompt
        self.mailbox = mailbox
        self.ended = trio.Event()


class Router:
    def __init__(
        self,
        state: State,
        requests: Requests,
        dispatcher: Dispatcher,
        observers: Sequence[Observer],
        limit: int,
        wake_pump: Callable[[], None],
    ) -> None:
        self.unclaimed = Mailbox(limit, wake_pump)
        # Whether the application uses `send` or `messages`, and so would miss a dropped message.
        self.duplex = False
        self._state = state
        self._requests = requests
        self._dispatcher = dispatcher
        self._observers = observers
        self._see = [each.saw for each in observers if type(each).saw is not Observer.saw]
        self._limit = limit
        self._wake_pump = wake_pump
        self._turn: OpenTurn | None = None
        # A continued turn that the program has yet to take, and the callbacks that wait for that.
        self._continued: OpenTurn | None = None
        self._waiting_calls: dict[str, ControlRequest] = {}
        self._changed = trio.lowlevel.ParkingLot()
        self._undelivered = 0  # bytes of an unfinished line
        self._impatient = 0  # waiters whom an unread `messages()` may not hold up
        # Callbacks see the context of whoever sent the current prompt, or else the one before.
        self._contexts: dict[Prompt | None, contextvars.Context] = {}
        self._last_context = contextvars.copy_context()

    # What the session does

    def open_turn(self, prompt_id: str, line: bytes) -> OpenTurn:
        self._admit()
        prompt = self._note_sent(self._state.open_turn(prompt_id), line)
        self._turn = OpenTurn(prompt, TurnMailbox(self._limit, self._wake_pump))
        self._wake_pump()
        return self._turn

    def send(self, prompt_id: str, line: bytes, *, quiet: bool) -> None:
        self._admit()
        self.duplex = self.duplex or not quiet
        self._note_sent(self._state.send(prompt_id, quiet=quiet), line)

    @contextmanager
    def watched_by(self, observer: Observer | None) -> Iterator[None]:
        before, self._see = self._see, [*self._see, *([observer.saw] if observer else ())]
        try:
            yield
        finally:
            if observer:
                self._see = before

    def _admit(self) -> None:
        for observer in self._observers:
            observer.admit()

    def take_continued(self) -> OpenTurn | None:
        turn, self._continued = self._continued, None
        if turn and not turn.ended.is_set():
            self._note_sent(turn.prompt, b"")
        while self._waiting_calls:
            self._start_callback(self._waiting_calls.pop(next(iter(self._waiting_calls))))
        return turn

    def pass_over_continued(self) -> None:
        """The program is doing something else, so that turn's messages are unclaimed."""
        if turn := self.take_continued():
            if self._turn is turn:
                self._turn = None
                self._state.disown_turn()
            if held := [*turn.mailbox.take_all(), *filter(None, [turn.prompt.result])]:
                self._leave_unclaimed(held)

    def _note_sent(self, prompt: Prompt, line: bytes) -> Prompt:
        for observer in self._observers:
            observer.prompt_sent(prompt, line)
        self._contexts[prompt] = contextvars.copy_context()
        return prompt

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

    def start_afresh(self) -> None:
        """Those who were reading `messages()` get nothing of the session's next user."""
        self.unclaimed.close()
        self.unclaimed, self.duplex = Mailbox(self._limit, self._wake_pump), False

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
            return self._turn.mailbox.room <= 0
        return self.duplex and not self._impatient and self.unclaimed.room <= 0

    def accept(self, data: bytes, frames: list[Frame]) -> None:
        size, count = self._undelivered + len(data), len(frames)
        self._undelivered = 0 if frames else size
        try:
            for see in self._see:
                see(data, frames)
        finally:
            if frames:
                size *= len(frames) == count  # else it is worked out from those that are left
                if self._turn and self._state.only_continue_turn(frames):
                    self._turn.mailbox.put(frames, size)  # type: ignore[arg-type]
                else:
                    self._carry_out(self._state.receive(frames))

    def _carry_out(self, decisions: list[Decision]) -> None:
        inits = []
        for decision in decisions:
            match decision:
                case Deliver(True, messages):
                    assert self._turn is not None
                    self._turn.mailbox.put(messages)
                case Deliver(_, messages):
                    self._leave_unclaimed(messages)
                case InitMessage():
                    inits.append(decision)
                case ResultMessage():
                    for observer in self._observers:
                        observer.result_came(decision)
                case Ended(prompt):
                    self._end(prompt)
                case ControlResponse(reply):
                    self._requests.settle(reply)
                case Continued(prompt):
                    mailbox = TurnMailbox(self._limit, self._wake_pump)
                    self._turn = self._continued = OpenTurn(prompt, mailbox)
                case ControlRequest(request_id, {"subtype": "hook_callback" | "can_use_tool"}) if (
                    self._continued
                ):
                    self._waiting_calls[request_id] = decision
                case ControlRequest():
                    self._start_callback(decision)
                case ControlCancel(request_id):
                    self._waiting_calls.pop(request_id, None)
                    self._dispatcher.withdraw(request_id)
        if not self._state.busy:
            self._changed.unpark_all()
        for init in inits:  # last, since an observer may raise
            for observer in self._observers:
                observer.turn_began(init)

    def _start_callback(self, request: ControlRequest) -> None:
        context = self._contexts.get(self._state.current, self._last_context).copy()
        for observer in self._observers:
            context.run(observer.callback_starts, request)
        context.run(self._dispatcher.start, request)

    def _end(self, prompt: Prompt) -> None:
        if self._turn and self._turn.prompt is prompt:
            self._turn.mailbox.close()
            self._turn.ended.set()
            self._turn = None
        if prompt in self._contexts:  # as every prompt is, but a continued turn that nobody took
            self._last_context = self._contexts.pop(prompt)
            for observer in self._observers:
                observer.prompt_ended(prompt)

    def _leave_unclaimed(self, messages: list[Message]) -> None:
        mailbox = self.unclaimed
        if not self.duplex:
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
