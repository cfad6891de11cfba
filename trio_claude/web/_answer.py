"""What a client shows for one prompt. A live turn and a stored one are read alike, with no I/O."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from hashlib import blake2s
from typing import TypeAlias

from .._protocol.messages.blocks import TextBlock, ThinkingBlock, ToolResultBlock, ToolUseBlock
from .._protocol.messages.conversation import AssistantMessage, UserMessage
from .._protocol.messages.result import ResultMessage
from ..chats._past import Decision, is_prompt
from ..chats._view import View
from ..events._blocks import BlockReader, Draft, ItemBlock
from ..events._sse import one_line

Json: TypeAlias = dict[str, object]

_NO_RESULT = "This call has no result, as its turn ended first."


class Part(Draft):
    """Text or reasoning. Its `id` is the same whenever it is read, and empty until it is shown."""

    def __init__(self, block: ItemBlock, reply_id: str | None) -> None:
        super().__init__(block)
        self.id = ""
        self.reply_id = reply_id
        self.is_done = False


class CallPart(Part):
    block: ToolUseBlock
    decision: Decision | None = None
    result: ToolResultBlock | None = None
    is_pending = False  # in a history, where one with no result may also be running


class Encoder:
    """Writes an answer's changes as one protocol's server-sent events. This one writes none."""

    needs_history = False
    cut_off = b""  # a terminal event that fits at any point

    def __init__(self) -> None:
        self.frames: list[bytes] = []

    def send(self, type: str, **fields: object) -> None:
        self.frames.append(b"data: %b\n\n" % one_line({"type": type, **fields}))

    def take(self) -> bytes:
        frames, self.frames = self.frames, []
        return b"".join(frames)

    def start(self, answers: Sequence[Answer]) -> None:
        """The last is the one to come. The others are there only with `needs_history`."""

    def begin(self, part: Part) -> None: ...

    def extend(self, part: Part, piece: str) -> None: ...

    def end(self, part: Part) -> None: ...

    def settle(self, call: CallPart) -> None:
        """It has its result, or else is pending."""

    def withdraw(self, part: Part) -> None:
        """It has left its answer, and may not have ended."""

    def finish(self, result: ResultMessage | None) -> None:
        """With no result, the turn was stopped before it began. So there was no `start`."""

    def fail(self, text: str, code: str) -> None:
        """In place of `finish`, with or without a `start`."""


class Answer:
    """All that follows a prompt, across approvals. Give its `reader` the messages."""

    def __init__(self, prompt: UserMessage, decisions: Mapping[str, Decision]) -> None:
        self.id = f"answer-{prompt.uuid}"
        self.prompt = prompt
        self.parts: list[Part] = []
        self.calls: dict[str, CallPart] = {}
        self.open: Part | None = None
        self.encoder = Encoder()
        self.reader = BlockReader[Part](self)
        self._decisions = decisions
        self._counts = Counter[str | None]()  # of parts, by reply

    def begin(self, block: ItemBlock, reply_id: str | None) -> Part:
        if isinstance(block, ToolUseBlock) and block.id not in self.calls:
            self.open = self.calls[block.id] = call = CallPart(block, reply_id)
            call.decision = self._decisions.get(block.id)
            self._show(call)
        else:
            self.open = Part(block, reply_id)
        return self.open

    def extend(self, draft: Part, piece: str) -> None:
        if piece and not draft.id and draft.kind in (TextBlock, ThinkingBlock):
            self._show(draft)
        draft.pieces.append(piece)
        if piece and draft.id:
            self.encoder.extend(draft, piece)

    def close(self, status: str) -> None:
        part, self.open = self.open, None
        match part:
            case Part(block=ToolResultBlock(id) as result) if call := self.calls.get(id):
                denial = call.decision and call.decision.reason  # without the CLI's words around it
                call.result = ToolResultBlock(id, denial, True) if denial else result
                self.encoder.settle(call)
            case Part() if part.id:
                part.is_done = True
                self.encoder.end(part)

    def withdraw(self, draft: Part) -> None:
        if draft is self.open:
            self.open = None
        if draft in self.parts:
            self.parts.remove(draft)
            if isinstance(draft, CallPart):
                del self.calls[draft.block.id]
            self.encoder.withdraw(draft)

    def finish(self, pending: Collection[str]) -> None:
        """A client would show a call with no result as running, for ever."""
        self.reader.close("incomplete")
        for id, call in self.calls.items():
            if call.result is None:
                call.result = None if id in pending else ToolResultBlock(id, _NO_RESULT, True)
                self.encoder.settle(call)

    def _show(self, part: Part) -> None:
        self._counts[part.reply_id] += 1
        place = f"{self.id} {part.reply_id} {self._counts[part.reply_id]}"
        part.id = blake2s(place.encode(), digest_size=8).hexdigest()
        self.parts.append(part)
        self.encoder.begin(part)


def answers_in(view: View, replay_to: Encoder | None = None) -> list[Answer]:
    """One for each prompt. `replay_to` is started, and is given what the last one has so far."""
    groups: list[tuple[UserMessage, list[UserMessage | AssistantMessage]]] = []
    for message in view.messages:
        if isinstance(message, UserMessage) and is_prompt(message):
            groups.append((message, []))
        elif groups:
            groups[-1][1].append(message)
    answers = []
    for prompt, messages in groups:
        answers.append(answer := Answer(prompt, view.decisions))
        is_last = len(answers) == len(groups)
        if is_last and replay_to:
            answer.encoder = replay_to
            replay_to.start(answers)
        for message in messages:
            answer.reader.feed(message)
        if not (is_last and (view.is_running or view.runs_elsewhere)):
            answer.finish([call.id for call in view.pending])
        for call in answer.calls.values():
            call.is_pending = any(call.block.id == each.id for each in view.pending)
    return answers
