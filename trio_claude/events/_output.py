"""Writes a response's items one at a time, as a gapless sequence of events."""

from __future__ import annotations

import itertools

from msgspec.structs import replace

from .._protocol.messages.blocks import (
    RedactedThinkingBlock,
    TextBlock,
    ThinkingBlock,
    ToolResultBlock,
    ToolUseBlock,
)
from . import _types as t
from ._blocks import Draft, ItemBlock

_DELTAS: dict[type, type[t.OutputTextDelta | t.ReasoningDelta | t.ArgumentsDelta]] = {
    TextBlock: t.OutputTextDelta,
    ThinkingBlock: t.ReasoningDelta,
    ToolUseBlock: t.ArgumentsDelta,
}


class ItemDraft(Draft):
    """`item` is how it was announced: empty."""

    def __init__(self, block: ItemBlock, index: int, item: t.Item) -> None:
        super().__init__(block)
        self.index = index
        self.item = item


class Output:
    def __init__(self, response_id: str) -> None:
        self.items: list[t.Item] = []
        self.events: list[t.Event] = []
        self.open: ItemDraft | None = None
        self.next_number = itertools.count().__next__
        self._suffix = response_id.removeprefix("resp_")

    def take_events(self) -> list[t.Event]:
        events, self.events = self.events, []
        return events

    def begin(self, block: ItemBlock, reply_id: str | None) -> ItemDraft:
        assert self.open is None, "items do not overlap"
        index = len(self.items)
        item = _empty_item(block, f"{self._suffix}_{index}")
        self.items.append(item)
        self.events.append(t.OutputItemAdded(self.next_number(), index, item))
        if isinstance(block, TextBlock | ThinkingBlock):
            part = t.OutputText("") if isinstance(block, TextBlock) else t.ReasoningText("")
            self.events.append(t.ContentPartAdded(self.next_number(), item.id, index, part))
        self.open = ItemDraft(block, index, item)
        return self.open

    def extend(self, draft: ItemDraft, piece: str) -> None:
        if piece:
            draft.pieces.append(piece)
            if delta := _DELTAS.get(draft.kind):
                self.events.append(delta(self.next_number(), draft.item.id, draft.index, piece))

    def close(self, status: t.Status) -> None:
        """Close the open item, if there is one."""
        draft, self.open = self.open, None
        if draft is None:
            return
        item, text = replace(draft.item, status=status), draft.text
        number, emit, place = self.next_number, self.events.append, (item.id, draft.index)
        if draft.kind is TextBlock:
            emit(t.OutputTextDone(number(), *place, text))
            emit(t.ContentPartDone(number(), *place, t.OutputText(text)))
            item = replace(item, content=[t.OutputText(text)])
        elif draft.kind is ThinkingBlock:
            emit(t.ReasoningDone(number(), *place, text))
            emit(t.ContentPartDone(number(), *place, t.ReasoningText(text)))
            item = replace(item, content=[t.ReasoningText(text)])
        elif draft.kind is ToolUseBlock:
            emit(t.ArgumentsDone(number(), *place, text))
            item = replace(item, arguments=text)
        elif draft.kind is ToolResultBlock:
            item = replace(item, output=text)
        self.items[draft.index] = item
        draft.pieces = [text]
        emit(t.OutputItemDone(number(), draft.index, item))

    def withdraw(self, draft: ItemDraft) -> None:
        """Empty an item in the final output. It keeps its place, so that indices stay true."""
        if draft is self.open:
            self.close("incomplete")
        self.items[draft.index] = replace(draft.item, status="incomplete")


def _empty_item(block: ItemBlock, key: str) -> t.Item:
    match block:
        case TextBlock():
            return t.MessageItem(f"msg_{key}", "in_progress")
        case ThinkingBlock():
            return t.ReasoningItem(f"rs_{key}", "in_progress")
        case RedactedThinkingBlock(data):
            return t.ReasoningItem(f"rs_{key}", "in_progress", encrypted_content=data)
        case ToolUseBlock(call_id, name):
            return t.FunctionCallItem(f"fc_{key}", "in_progress", call_id, name)
        case ToolResultBlock(call_id, is_error=is_error):
            return t.FunctionCallOutputItem(f"fco_{key}", "in_progress", call_id, "", is_error)
