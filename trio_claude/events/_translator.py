"""A turn's messages to Open Responses events.

The CLI sends each block twice: as deltas, and then whole in an `AssistantMessage`. The whole
block confirms the streamed one, so an item stays open until it comes. A whole block that was
never streamed is an item of its own, and a streamed one that is never confirmed was cut off.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import msgspec

from .._errors import ClaudeError, ProcessError
from .._protocol.messages import stream as s
from .._protocol.messages.blocks import TextBlock, ThinkingBlock, ToolResultBlock, ToolUseBlock
from .._protocol.messages.conversation import AssistantMessage, Message, PartialMessage, UserMessage
from .._protocol.messages.result import ResultMessage, TurnFailedError, failure_of
from .._protocol.messages.system import ApiRetryMessage, ModelFallbackMessage
from . import _types as t
from ._output import Draft, ItemBlock, Output
from ._text import same_reply


class Translator:
    """Turns one turn's messages into events, with no I/O and no clock.

    Call `start`, then `feed` for each message. A `ResultMessage` or `fail` gives the one terminal
    event, after which `ended` is true and nothing more comes out. `response` is the latest state.
    """

    def __init__(self, *, id: str = "resp_0", model: str = "claude", created_at: int = 0) -> None:
        self.response = t.Response(id=id, model=model, created_at=created_at)
        self.ended = False
        self._output = Output(id)
        self._output.events.append(t.ResponseCreated(self._output.next_number(), self.response))
        self._model = model
        # Of the reply being streamed: its id, its blocks by index, and those not yet confirmed.
        self._reply_id: str | None = None
        self._streamed: list[tuple[int, Draft]] = []
        self._unconfirmed: list[Draft] = []
        # A tool can finish while the model is still writing. Its item waits for the open one.
        self._tool_results: list[tuple[ToolResultBlock, str | None]] = []
        self._by_message: dict[str | None, list[Draft]] = defaultdict(list)  # by its uuid

    def start(self) -> list[t.Event]:
        """Return `response.created`. If this is not called, the first `feed` returns it."""
        return self._output.take_events()

    def feed(self, message: Message) -> list[t.Event]:
        """Return the events that this message gives rise to."""
        if self.ended or getattr(message, "parent_tool_use_id", None):
            pass
        elif type(message) is PartialMessage:
            self._on_partial(message)
        elif isinstance(message, AssistantMessage):
            self._retract(message.supersedes or ())
            if message.error is None:  # else it is the CLI's error text, and the result follows
                self._on_whole_blocks(message)
        elif isinstance(message, UserMessage):
            self._tool_results += [
                (b, message.uuid) for b in message.content if isinstance(b, ToolResultBlock)
            ]
            if message.text:  # a notice, which is all that older CLIs say of a cut-off block
                self._drop_open()
            elif self._output.open is None:
                self._close("completed")
        elif isinstance(message, ModelFallbackMessage):
            self._retract(message.retracted_message_uuids)
        elif isinstance(message, ApiRetryMessage):
            self._drop_open()
        elif isinstance(message, ResultMessage):
            self._on_result(message)
        return self._output.take_events()

    def fail(self, error: ClaudeError) -> list[t.Event]:
        """End with `response.failed`, because no result will come or the result is a failure."""
        if not self.ended:
            self._fail(error)
        return self._output.take_events()

    def _on_partial(self, message: PartialMessage) -> None:
        match message.event:
            case s.ContentBlockDelta(delta, index):
                self._on_delta(delta, index)
            case s.ContentBlockStart(block, index):
                self._close("completed")
                if isinstance(block, ItemBlock):
                    draft = self._begin_streamed(block, index)
                    if not isinstance(block, ToolUseBlock):  # whose input starts as {}
                        self._output.extend(draft, _body(block))
            case s.MessageStart() as start:
                self._drop_open()
                self._reply_id, self._streamed, self._unconfirmed = start.message_id, [], []
                self._model = start.model or self._model
            case s.MessageStop() if message.abandoned_blocks:
                for index, draft in self._streamed:
                    if index >= message.abandoned_blocks.from_block_index:
                        self._output.withdraw(draft)
                self._unconfirmed = []
                self._close("incomplete")
            case s.MessageDelta() as tail if tail.stop_reason:
                self._close("completed")

    def _on_delta(self, delta: s.Delta, index: int) -> None:
        draft = self._output.open
        kind: type[TextBlock | ThinkingBlock]
        if type(delta) is s.TextDelta:
            kind, piece = TextBlock, delta.text
        elif type(delta) is s.ThinkingDelta:
            kind, piece = ThinkingBlock, delta.thinking
        else:
            if type(delta) is s.InputJsonDelta and draft and draft.kind is ToolUseBlock:
                self._output.extend(draft, delta.partial_json)
            return
        if draft is None or draft.kind is not kind:  # a capture may lack the block's start
            self._close("completed")
            draft = self._begin_streamed(kind(""), index)
        self._output.extend(draft, piece)

    def _begin_streamed(self, block: ItemBlock, index: int) -> Draft:
        draft = self._output.begin(block)
        self._streamed.append((index, draft))
        self._unconfirmed.append(draft)
        return draft

    def _on_whole_blocks(self, message: AssistantMessage) -> None:
        self._model = message.model or self._model
        if not same_reply(self._reply_id, message.message_id):  # a retry without streaming
            self._drop_open()
            self._unconfirmed = []
        for block in message.content:
            if not isinstance(block, ItemBlock):
                continue
            draft = self._confirm(block)
            if draft is None:
                self._close("completed")
                draft = self._output.begin(block)
            self._by_message[message.uuid].append(draft)
            if draft is self._output.open:
                whole, so_far = _body(block), draft.text
                if whole.startswith(so_far):
                    self._output.extend(draft, whole[len(so_far) :])
                elif not isinstance(block, ToolUseBlock):  # the same JSON may be spelt otherwise
                    draft.pieces = [whole]
                self._close("incomplete" if message.aborted else "completed")

    def _confirm(self, block: ItemBlock) -> Draft | None:
        """Find the streamed block that a whole one repeats."""
        for draft in self._unconfirmed:
            if draft.kind is type(block) and (draft is self._output.open or _repeats(block, draft)):
                self._unconfirmed.remove(draft)
                return draft
        return None

    def _retract(self, uuids: Sequence[str]) -> None:
        self._tool_results = [each for each in self._tool_results if each[1] not in uuids]
        for uuid in uuids:
            for draft in self._by_message.pop(uuid, ()):
                self._output.withdraw(draft)

    def _drop_open(self) -> None:
        if self._output.open:
            self._output.withdraw(self._output.open)
        self._close("incomplete")

    def _close(self, status: t.Status) -> None:
        self._output.close(status)
        while self._tool_results:
            self._add_whole(*self._tool_results.pop(0))

    def _add_whole(self, block: ItemBlock, uuid: str | None = None) -> None:
        draft = self._output.begin(block)
        self._by_message[uuid].append(draft)
        self._output.extend(draft, _body(block))
        self._output.close("completed")

    def _on_result(self, result: ResultMessage) -> None:
        if result.interrupted or result.deferred:
            self._close("incomplete")
            details = t.IncompleteDetails("deferred" if result.deferred else "interrupted")
            self._end(t.ResponseIncomplete, result, status="incomplete", incomplete_details=details)
        elif failure := failure_of(result):
            self._fail(failure)
        else:
            self._close("completed")
            if result.text and not any(type(i) is t.MessageItem for i in self._output.items):
                self._add_whole(TextBlock(result.text))  # such as structured output
            completed_at = self.response.created_at + int(result.duration_ms / 1000)
            self._end(t.ResponseCompleted, result, status="completed", completed_at=completed_at)

    def _fail(self, error: ClaudeError) -> None:
        result = error.result if isinstance(error, TurnFailedError) else None
        code = (result and result.terminal_reason) or type(error).__name__
        # Events are forwarded to clients, and the lines after the first may be the CLI's stderr.
        cause = t.ResponseError(code, str(error).partition("\n")[0])
        self._close("incomplete")
        self._end(t.ResponseFailed, result, status="failed", error=cause)

    def _end(self, event: type[t.TerminalEvent], result: ResultMessage | None, **own: Any) -> None:
        if result:
            known = {"session_id": result.session_id, "cost_usd": result.cost_usd}
            own["metadata"] = {key: str(value) for key, value in known.items() if value is not None}
            own["usage"] = _usage(result)
        self.response = msgspec.structs.replace(
            self.response, model=self._model, output=self._output.items, **own
        )
        self.ended = True
        self._output.events.append(event(self._output.next_number(), self.response))


def translate(messages: Iterable[Message]) -> Iterator[t.Event]:
    """Yield the events of the first turn in `messages`, such as a decoded capture.

    If the messages run out before a result, the last event is `response.failed`.
    """
    translator = Translator()
    yield from translator.start()
    for message in messages:
        yield from translator.feed(message)
        if translator.ended:
            return
    yield from translator.fail(ProcessError("The stream ended before the turn's result."))


def _body(block: ItemBlock) -> str:
    match block:
        case TextBlock() | ToolResultBlock():
            return block.text
        case ThinkingBlock():
            return block.thinking
        case ToolUseBlock():
            return msgspec.json.encode(block.input).decode()
        case _:
            return ""


def _repeats(block: ItemBlock, draft: Draft) -> bool:
    if isinstance(block, ToolUseBlock):
        return isinstance(draft.item, t.FunctionCallItem) and draft.item.call_id == block.id
    return draft.text == _body(block)


def _usage(result: ResultMessage) -> t.ResponseUsage:
    usage = result.usage
    return t.ResponseUsage(
        input_tokens=usage.all_input_tokens,
        output_tokens=usage.output_tokens,
        total_tokens=usage.all_input_tokens + usage.output_tokens,
        input_tokens_details={
            "cached_tokens": usage.cache_read_input_tokens,
            "cache_write_tokens": usage.cache_creation_input_tokens,
        },
        output_tokens_details={"reasoning_tokens": usage.thinking_tokens},
    )
