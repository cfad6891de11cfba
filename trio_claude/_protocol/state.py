"""The state of a session and of its prompts. Everything that changes it is in this file.

Commands and frames go in, and decisions come out. There is no I/O, no trio and no clock.

Who gets a message
1. A turn owns the messages from its prompt's lifecycle `started` until that prompt ends.
2. Until the CLI has named one of our prompts in a lifecycle frame, it may be one that never does.
   The open turn then owns every message, unless another prompt is known to be running.
   A CLI that resumes with a deferred call goes on with it as a turn, from the handshake on.
3. Every other message is unclaimed, for `Session.messages()`.

How a prompt ends: exactly once, by the first of these
4. A result lists it. A result that lists nothing and has no `origin` ends the turn that owns the
   messages, but never while a prompt of the CLI's own is running.
5. It is `cancelled` while queued. It gets the interrupted result that the CLI leaves out.
6. The CLI is done with it, and no result is to come. It gets an `UNANSWERED` result when
   - it is `discarded`;
   - it is `completed` or `cancelled` while nothing runs, or the next result does not list it
     (a prompt that was folded into a turn is `completed` before their shared result);
   - the CLI goes idle after starting it, or after giving it a state that we do not know.
7. The session ends. It gets no result.

How a session ends
8. The first cause stands, with three exceptions. A callback's error outranks all others. An error
   that explains the CLI's exit replaces the bare exit. And a CLI that had crashed before our
   request to stop reached it has crashed.

How long a call is deferred
9. From the result that names it, until a CLI goes on with it, another result comes from the model,
   or the conversation is left.
"""

from __future__ import annotations

import enum
import signal
import uuid
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias, get_args

from .._errors import ClaudeError, ProcessError, SessionClosedError
from .control.frames import (
    ControlCancel,
    ControlFrame,
    ControlRequest,
    ControlResponse,
    Lifecycle,
    Reply,
)
from .control.prompts import PromptInput, check_prompt, prompt_line
from .decoding.lines import Frame
from .messages.blocks import ToolUseBlock
from .messages.conversation import AssistantMessage, Message, PartialMessage
from .messages.result import (
    ABORTED,
    UNANSWERED,
    ResultMessage,
    TurnTimeoutError,
    failure_of,
    missing_result,
)
from .messages.system import InitMessage, SessionStateMessage


class Phase(enum.Enum):
    QUEUED = enum.auto()
    RUNNING = enum.auto()
    DONE = enum.auto()  # the CLI is done with it, but a result may still list it
    ENDED = enum.auto()


class End(enum.Enum):
    """How a session ended."""

    CLOSED = enum.auto()  # the program closed or cancelled it
    UNRESPONSIVE = enum.auto()  # the CLI ignored an interrupt, and was stopped
    EXITED = enum.auto()  # the CLI left by itself: idle and with code 0, or not yet reaped
    CRASHED = enum.auto()  # it left while busy, or with another code
    BROKEN = enum.auto()  # it could not start, or its output could not be used
    CALLBACK_FAILED = enum.auto()


@dataclass(eq=False)
class Prompt:
    """A prompt of ours, and what came of it. Only `State` changes one."""

    id: str
    content: PromptInput = ""
    expand: bool = False
    quiet: bool = False  # it asks the model nothing, so its result is nobody's
    rewind_on_failure: bool = False
    phase: Phase = Phase.QUEUED
    unknown_state: str | None = None
    interrupt_expected: bool = False
    deferral_expected: bool = False
    timed_out_after: float | None = None
    result: ResultMessage | None = None
    call: ToolUseBlock | None = None  # the deferred one, which a continuation begins with

    @classmethod
    def new(
        cls,
        content: PromptInput,
        *,
        expand: bool = False,
        quiet: bool = False,
        rewind_on_failure: bool = False,
    ) -> Prompt:
        return cls(str(uuid.uuid4()), check_prompt(content), expand, quiet, rewind_on_failure)

    @classmethod
    def continuation(cls, *, rewind_on_failure: bool = False) -> Prompt:
        return cls(CONTINUATION, rewind_on_failure=rewind_on_failure)

    @property
    def is_continuation(self) -> bool:
        return self.id == CONTINUATION

    def line(self) -> bytes:
        return prompt_line(self.id, self.content, expand=self.expand, quiet=self.quiet)

    @property
    def stopped_on_purpose(self) -> bool:
        if self.result and self.result.deferred and not self.result.is_error:
            return self.deferral_expected
        if self.result is None or not self.result.interrupted:
            return False
        return self.interrupt_expected or self.result.terminal_reason == "hook_stopped"

    def error_for_result(self) -> ClaudeError | None:
        """The error that an ended turn gives in place of a result."""
        result = self.result
        if self.timed_out_after is not None and (result is None or result.interrupted):
            return TurnTimeoutError(
                f"The turn was interrupted, as the CLI said nothing for {self.timed_out_after:g} s."
                " If its tools or the model are only slow, raise Options.idle_timeout.",
                result,
            )
        return failure_of(result) if result and result.terminal_reason == UNANSWERED else None

    @property
    def is_own_command(self) -> bool:
        """One that the program does not see, such as a pool's /clear."""
        return self.quiet and self.expand

    def failure(self) -> ClaudeError | None:
        """The error that the result stands for, if it is no answer."""
        return None if self.result is None or self.stopped_on_purpose else failure_of(self.result)


class Deliver(NamedTuple):
    """These messages go to the open turn, or with `to_turn` false to `Session.messages()`."""

    to_turn: bool
    messages: list[Message]


class Continued(NamedTuple):
    """The CLI has begun this turn by itself, to go on with a deferred call."""

    prompt: Prompt


class Ended(NamedTuple):
    prompt: Prompt


# A frame among the decisions is one for the layers above to act on.
Decision: TypeAlias = (
    Deliver
    | Continued
    | Ended
    | InitMessage
    | ResultMessage
    | ControlRequest
    | ControlCancel
    | ControlResponse
)

CLOSED = "The session is closed. Open another; Options.resume continues it."

CONTINUATION = "continuation"  # in place of a uuid, as it has no prompt
_STEERING = frozenset((ResultMessage, SessionStateMessage, InitMessage, *get_args(ControlFrame)))
_REPLIES = frozenset((AssistantMessage, PartialMessage))


class State:
    def __init__(self, *, show_agent_state: bool = True, resumed: bool = False) -> None:
        self.session_id: str | None = None
        self.model: str | None = None  # as the CLI last reported it, or the program last set it
        self.changed_model: str | None = None  # the same, once it is not the first
        self.permission_mode: str | None = None
        self.total_cost_usd: float | None = None
        self.spent_usd = 0.0  # by this session alone, since any `/clear`
        self.has_had_a_turn = False
        self.deferral: ResultMessage | None = None
        self.last_result: ResultMessage | None = None
        self.turn: Prompt | None = None
        self.agent_idle = True
        self.end: End | None = None
        self.cause: BaseException | None = None
        self._show_agent_state = show_agent_state
        self._prompts: dict[str, Prompt] = {}  # the turn's included, until they end
        self._foreign: set[str] = set()  # the CLI's own running prompts, such as a cron job's
        self._may_continue = resumed  # until the first prompt
        self._continuation: Prompt | None = None  # the one that the program waits for
        self._correlated = False
        self._turn_owns = False
        self._mid_turn = False  # whether the CLI, for whomever, has begun a turn and not ended it
        self._reported = False

    @property
    def busy(self) -> bool:
        return bool(self._prompts)

    @property
    def current(self) -> Prompt | None:
        """The prompt of ours that the CLI is working on, or will be next."""
        return self.turn or next(iter(self._prompts.values()), None)

    @property
    def at_deferred_call(self) -> bool:
        """Whether the CLI is going on with a deferred call, and has not got past it."""
        return CONTINUATION in self._prompts and not self._mid_turn

    def snapshot(self) -> State:
        """A state that keeps this one's id and cost, and that nothing changes."""
        kept = State()
        kept.session_id, kept.total_cost_usd = self.session_id, self.total_cost_usd
        return kept

    # Commands

    def open_turn(self, prompt: Prompt) -> None:
        assert not self._prompts, "a turn waits for the prompts before it"
        self.send(prompt)
        self.turn = prompt
        self._find_owner()

    def send(self, prompt: Prompt) -> None:
        self._may_continue = False
        self._prompts[prompt.id] = prompt

    def disown_turn(self) -> None:
        """From here on, treat the open turn as a prompt that was only sent."""
        self.turn, self._turn_owns = None, False

    def restarted(self) -> None:
        """What comes from here on is another CLI's, which resumes the conversation."""
        self._may_continue, self._mid_turn, self.deferral = True, False, None
        self._foreign.clear()

    def want_continuation(self, prompt: Prompt | None) -> None:
        self._continuation = prompt

    def expect_no_continuation(self) -> None:
        self._may_continue = False

    def expect_deferral(self) -> None:
        if self.turn:
            self.turn.deferral_expected = True

    def expect_interrupt(self) -> None:
        if self.turn:
            self.turn.interrupt_expected = True

    def set_model(self, model: str | None) -> None:
        self.model = self.changed_model = model or "default"

    def set_permission_mode(self, mode: str | None) -> None:
        self.permission_mode = mode or self.permission_mode

    def time_out(self, seconds: float) -> None:
        if self.turn and not self.turn.interrupt_expected:
            self.turn.timed_out_after = seconds

    # Frames

    def only_continue_turn(self, frames: list[Frame]) -> bool:
        """True, as for nearly every read, if these go to the open turn and need no `receive`."""
        return self._turn_owns and self._mid_turn and _STEERING.isdisjoint(map(type, frames))

    def receive(self, frames: list[Frame]) -> list[Decision]:
        """Keep each run of ordinary messages together, and act on the frames between."""
        decisions: list[Decision] = []
        start = 0
        for position in [n for n, frame in enumerate(frames) if type(frame) in _STEERING]:
            decisions += self._deliver(frames[start:position])
            if self._may_continue and _shows_work(frames[position]):
                decisions.append(self._continue())
            decisions += self._on_steering(frames[position])
            self._find_owner()
            start = position + 1
        return decisions + self._deliver(frames[start:])

    def _deliver(self, messages: list[Any]) -> list[Decision]:
        if not messages:
            return []
        self.session_id = getattr(messages[-1], "session_id", None) or self.session_id
        if not self._mid_turn:  # a capture may lack `init`
            self._mid_turn = not _REPLIES.isdisjoint(map(type, messages))
        return [Deliver(self._turn_owns, messages)]

    def _continue(self) -> Continued:
        prompt, self._continuation = self._continuation or Prompt.continuation(), None
        prompt.phase = Phase.RUNNING
        self.open_turn(prompt)
        return Continued(prompt)

    def _find_owner(self) -> None:
        self._turn_owns = self.turn is not None and (
            self.turn.phase is not Phase.QUEUED or not (self._correlated or self._foreign)
        )

    def _on_steering(self, frame: Frame) -> list[Decision]:
        match frame:
            case ResultMessage():
                return [frame, *self._on_result(frame)]
            case Lifecycle(prompt_id, state):
                return self._on_lifecycle(prompt_id, state)
            case SessionStateMessage():
                return self._on_agent_state(frame)
            case InitMessage():
                self._on_init(frame)
                return [*self._deliver([frame]), frame]
            case ControlRequest() if self.end is None or self.at_deferred_call:
                return [frame]
            case ControlCancel() | ControlResponse():
                return [frame]
        return []

    def _on_init(self, init: InitMessage) -> None:
        if self.has_had_a_turn and init.model not in (None, self.model):
            self.changed_model = init.model
        self._mid_turn = self.has_had_a_turn = True
        self.model = init.model or self.model
        self.set_permission_mode(init.permission_mode)

    def _on_lifecycle(self, prompt_id: str, state: str) -> list[Decision]:
        prompt = self._prompts.get(prompt_id)
        if prompt is None:
            if state == "started":
                self._foreign.add(prompt_id)
            elif state != "queued":
                self._foreign.discard(prompt_id)
            return []
        self._correlated = True
        prompt.unknown_state = None
        if state == "started":
            prompt.phase = Phase.RUNNING
        elif state == "cancelled" and prompt.phase is Phase.QUEUED:
            return self._end_without_result(prompt, ABORTED[0])
        elif state in ("completed", "cancelled") and self._mid_turn:
            prompt.phase = Phase.DONE
        elif state in ("completed", "cancelled", "discarded"):
            return self._end_unanswered(prompt, state)
        elif state != "queued":
            prompt.unknown_state = state
        return []

    def _on_result(self, result: ResultMessage) -> list[Decision]:
        if self.last_result and result.session_id not in (None, self.last_result.session_id):
            self.spent_usd = 0.0
        self.last_result, self._mid_turn = result, False
        self.session_id = result.session_id or self.session_id
        if result.total_cost_usd is not None:
            self.total_cost_usd = result.total_cost_usd
        self.spent_usd += result.cost_usd or 0.0
        if result.deferred:
            self.deferral = result
        elif self.deferral and (result.num_turns or result.session_id != self.deferral.session_id):
            self.deferral = None
        listed = result.user_message_uuids or self._presumably_answered(result)
        if CONTINUATION in self._prompts:  # it runs first, and no result lists it
            listed = [*listed, CONTINUATION]
        self._foreign.difference_update(listed)
        for_turn = self.turn is not None and self.turn.id in listed
        quiet = listed and all(p in self._prompts and self._prompts[p].quiet for p in listed)
        decisions: list[Decision] = [] if for_turn or quiet else [Deliver(False, [result])]
        for prompt in list(self._prompts.values()):
            if prompt.id in listed:
                decisions.append(self._end(prompt, result))
            elif prompt.phase is Phase.DONE:
                decisions += self._end_unanswered(prompt, "completed")
        return decisions

    def _presumably_answered(self, result: ResultMessage) -> list[str]:
        if result.origin is not None or self._foreign:
            return []
        if self.turn and self._turn_owns:
            return [self.turn.id]
        return [] if self._correlated else list(self._prompts)[:1]

    def _on_agent_state(self, message: SessionStateMessage) -> list[Decision]:
        self.agent_idle = message.state == "idle"
        decisions: list[Decision] = []
        if self._show_agent_state:
            # The first comes before the first lifecycle frame, and is no part of a turn.
            decisions.append(Deliver(self._turn_owns and self._correlated, [message]))
        if self.agent_idle:
            self._mid_turn = False
            self._foreign.clear()
            for prompt in list(self._prompts.values()):
                if prompt.phase is not Phase.QUEUED or prompt.unknown_state:
                    decisions += self._end_unanswered(prompt, prompt.unknown_state or "over")
        return decisions

    def _end_unanswered(self, prompt: Prompt, state: str) -> list[Decision]:
        why = f"The CLI gave no result for this prompt, which it reports as {state}."
        return self._end_without_result(prompt, UNANSWERED, why)

    def _end_without_result(self, prompt: Prompt, *why: str) -> list[Decision]:
        result = missing_result(prompt.id, self.session_id, self.total_cost_usd, *why)
        told: list[Decision] = [] if prompt is self.turn else [Deliver(False, [result])]
        return [result, *told, self._end(prompt, result)]

    def _end(self, prompt: Prompt, result: ResultMessage | None) -> Ended:
        del self._prompts[prompt.id]
        prompt.phase, prompt.result = Phase.ENDED, result
        if prompt is self.turn:
            self.turn, self._turn_owns = None, False
        return Ended(prompt)

    # The session's end

    def stop(self, end: End, cause: BaseException | None = None) -> None:
        """The session is ending. Frames may still come, until `finish`."""
        explains_exit = self.end is End.EXITED and end is End.BROKEN
        outranks = end is End.CALLBACK_FAILED and self.end is not end
        if self.end is None or explains_exit or outranks:
            self.end, self.cause = end, cause

    def reaped(self, code: int | None, stderr: str, *, unprompted: bool) -> None:
        """The CLI is gone, and its output has been received."""
        self.stop(End.EXITED)
        asked_to = self.end in (End.CLOSED, End.UNRESPONSIVE)
        if self.end is End.EXITED or (asked_to and unprompted and code):
            self.end = End.CRASHED if self.busy or code != 0 else End.EXITED
            self.cause = ProcessError(_describe_exit(code, self.busy), code, stderr)

    def finish(self) -> list[Decision]:
        """Nothing more will come."""
        self.agent_idle = True
        return [self._end(prompt, None) for prompt in list(self._prompts.values())]

    @property
    def failed(self) -> bool:
        return self.end in (End.CRASHED, End.BROKEN, End.CALLBACK_FAILED)

    def error(self) -> ClaudeError:
        """The error for a call that the end has cut short."""
        if self.end is End.CALLBACK_FAILED:
            error = SessionClosedError(
                f"The session ended because a callback raised {self.cause!r}."
            )
            error.__cause__ = self.cause
            return error
        if isinstance(self.cause, ClaudeError):
            return self.cause
        return SessionClosedError(CLOSED)

    def report(self, error: ClaudeError) -> None:
        """Note that `error` is being raised to the program."""
        self._reported = self._reported or error is self.cause

    def unreported(self) -> ClaudeError | None:
        """The fault that no call has raised, if any. A callback's comes out by itself."""
        untold = self.end in (End.CRASHED, End.BROKEN) and not self._reported
        return self.error() if untold else None


def _shows_work(frame: Frame) -> bool:
    match frame:
        case ControlResponse(Reply(response={"resumes_deferred_tool": True})):
            return True
        case SessionStateMessage(state="running"):  # the only sign from older CLIs
            return True
    return False


def _describe_exit(code: int | None, busy: bool) -> str:
    if code is None:
        how = "was lost, as its keeper process died,"
    elif code < 0:
        how = f"was killed by signal {-code} ({signal.strsignal(-code)})"
    else:
        how = f"exited with code {code}"
    when = "before it had answered" if busy else "while the session was open"
    return f"The CLI {how} {when}. Open another session; Options.resume continues this one."
