"""The main agent's blocks among a turn's messages: each once, and one at a time.

The CLI sends each block twice: as deltas, and then whole in an `AssistantMessage`. The whole
block confirms the streamed one, so a block stays open until it comes. A whole block that was
never streamed stands on its own, and a streamed one that is never confirmed was cut off.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from typing import Generic, Protocol, TypeVar

import msgspec

from .._protocol.messages import stream as s
from .._protocol.messages.blocks import (
    RedactedThinkingBlock,
    TextBlock,
    ThinkingBlock,
    ToolResultBlock,
    ToolUseBlock,
)
from .._protocol.messages.conversation import AssistantMessage, Message, PartialMessage, UserMessage
from .._protocol.messages.system import ApiRetryMessage, ModelFallbackMessage
from ._text import same_reply
from ._types import Status

ItemBlock = TextBlock | ThinkingBlock | RedactedThinkingBlock | ToolUseBlock | ToolResultBlock


class Draft:
    """A block, from when it opens. `block` is how it began, until the whole one confirms it."""

    def __init__(self, block: ItemBlock) -> None:
        self.block = block
        self.kind = type(block)
        self.pieces: list[str] = []

    @property
    def text(self) -> str:
        return "".join(self.pieces)


D = TypeVar("D", bound=Draft)


class BlockSink(Protocol[D]):
    open: D | None

    def begin(self, block: ItemBlock, reply_id: str | None) -> D: ...

    def extend(self, draft: D, piece: str) -> None: ...

    def close(self, status: Status) -> None:
        """Close the open block, if there is one."""

    def withdraw(self, draft: D) -> None:
        """It may be open, or have been withdrawn before."""


class BlockReader(Generic[D]):
    def __init__(self, sink: BlockSink[D], model: str = "") -> None:
        self.model = model  # of the latest reply
        self._sink = sink
        # Of the reply being streamed: its id, its blocks by index, and those not yet confirmed.
        self._reply_id: str | None = None
        self._streamed: list[tuple[int, D]] = []
        self._unconfirmed: list[D] = []
        # A tool can finish while the model is still writing. Its result waits for the open block.
        self._tool_results: list[tuple[ToolResultBlock, str | None]] = []
        self._by_message: dict[str | None, list[D]] = defaultdict(list)  # by its uuid

    def feed(self, message: Message) -> None:
        if getattr(message, "parent_tool_use_id", None):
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
            elif self._sink.open is None:
                self.close("completed")
        elif isinstance(message, ModelFallbackMessage):
            self._retract(message.retracted_message_uuids)
        elif isinstance(message, ApiRetryMessage):
            self._drop_open()

    def _on_partial(self, message: PartialMessage) -> None:
        match message.event:
            case s.ContentBlockDelta(delta, index):
                self._on_delta(delta, index)
            case s.ContentBlockStart(block, index):
                self.close("completed")
                if isinstance(block, ItemBlock):
                    draft = self._begin_streamed(block, index)
                    if not isinstance(block, ToolUseBlock):  # whose input starts as {}
                        self._sink.extend(draft, _body(block))
            case s.MessageStart() as start:
                self._drop_open()
                self._reply_id, self._streamed, self._unconfirmed = start.message_id, [], []
                self.model = start.model or self.model
            case s.MessageStop() if message.abandoned_blocks:
                for index, draft in self._streamed:
                    if index >= message.abandoned_blocks.from_block_index:
                        self._sink.withdraw(draft)
                self._unconfirmed = []
                self.close("incomplete")
            case s.MessageDelta() as tail if tail.stop_reason:
                self.close("completed")

    def _on_delta(self, delta: s.Delta, index: int) -> None:
        draft = self._sink.open
        kind: type[TextBlock | ThinkingBlock]
        if type(delta) is s.TextDelta:
            kind, piece = TextBlock, delta.text
        elif type(delta) is s.ThinkingDelta:
            kind, piece = ThinkingBlock, delta.thinking
        else:
            if type(delta) is s.InputJsonDelta and draft and draft.kind is ToolUseBlock:
                self._sink.extend(draft, delta.partial_json)
            return
        if draft is None or draft.kind is not kind:  # a capture may lack the block's start
            self.close("completed")
            draft = self._begin_streamed(kind(""), index)
        self._sink.extend(draft, piece)

    def _begin_streamed(self, block: ItemBlock, index: int) -> D:
        draft = self._sink.begin(block, self._reply_id)
        self._streamed.append((index, draft))
        self._unconfirmed.append(draft)
        return draft

    def _on_whole_blocks(self, message: AssistantMessage) -> None:
        self.model = message.model or self.model
        if not same_reply(self._reply_id, message.message_id):  # a retry without streaming
            self._drop_open()
            self._unconfirmed = []
        for block in message.content:
            if not isinstance(block, ItemBlock):
                continue
            draft = self._confirm(block)
            if draft is None:
                self.close("completed")
                draft = self._sink.begin(block, message.message_id)
            draft.block = block
            self._by_message[message.uuid].append(draft)
            if draft is self._sink.open:
                whole, so_far = _body(block), draft.text
                if whole.startswith(so_far):
                    self._sink.extend(draft, whole[len(so_far) :])
                elif not isinstance(block, ToolUseBlock):  # the same JSON may be spelt otherwise
                    draft.pieces = [whole]
                self.close("incomplete" if message.aborted else "completed")

    def _confirm(self, block: ItemBlock) -> D | None:
        """Find the streamed block that a whole one repeats."""
        for draft in self._unconfirmed:
            if draft.kind is type(block) and (draft is self._sink.open or _repeats(block, draft)):
                self._unconfirmed.remove(draft)
                return draft
        return None

    def _retract(self, uuids: Sequence[str]) -> None:
        self._tool_results = [each for each in self._tool_results if each[1] not in uuids]
        for uuid in uuids:
            for draft in self._by_message.pop(uuid, ()):
                self._sink.withdraw(draft)

    def _drop_open(self) -> None:
        if self._sink.open:
            self._sink.withdraw(self._sink.open)
        self.close("incomplete")

    def close(self, status: Status) -> None:
        """Close the open block, if there is one."""
        self._sink.close(status)
        while self._tool_results:
            self.add_whole(*self._tool_results.pop(0))

    def add_whole(self, block: ItemBlock, uuid: str | None = None) -> None:
        draft = self._sink.begin(block, None)
        self._by_message[uuid].append(draft)
        self._sink.extend(draft, _body(block))
        self._sink.close("completed")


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
        return isinstance(draft.block, ToolUseBlock) and draft.block.id == block.id
    return draft.text == _body(block)
