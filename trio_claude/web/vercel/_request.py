"""A POST from `useChat`. Of its messages only the last is read."""

from __future__ import annotations

import msgspec

from ..._protocol.messages.blocks import TextBlock
from .._request import (
    ChatRequest,
    Id,
    Messages,
    PromptBlock,
    attached_url,
    malformed,
    new_prompt,
    read_body,
    read_field,
    verdict,
)


class _UIBody(msgspec.Struct):
    id: Id
    messages: Messages


class _UIApproval(msgspec.Struct):
    id: str
    approved: bool | None = None
    reason: str | None = None


class _UIPart(msgspec.Struct):
    type: str
    text: str | None = None
    url: str = ""
    filename: str | None = None
    state: str | None = None
    approval: _UIApproval | None = None


class _UIMessage(msgspec.Struct):
    id: Id
    role: str
    parts: list[_UIPart]


def parse(data: bytes) -> ChatRequest:
    body = read_body(data, _UIBody)
    where = f"$.messages[{len(body.messages) - 1}]"
    last = read_field(body.messages[-1], _UIMessage, where)
    if last.role == "user":
        blocks = [
            _block(part, f"{where}.parts[{number}]")
            for number, part in enumerate(last.parts)
            if part.type in ("text", "file")
        ]
        return ChatRequest(body.id, new_prompt(last.id, blocks, f"{where}.parts"), {})
    verdicts = {
        given.id: verdict(given.approved, given.reason)
        for part in last.parts
        if part.state == "approval-responded"
        if (given := part.approval) and given.approved is not None
    }
    if last.role != "assistant" or not verdicts:
        raise malformed(where, "The last message must be the user's, or answer an approval")
    return ChatRequest(body.id, None, verdicts)


def _block(part: _UIPart, where: str) -> PromptBlock:
    if part.type == "file":
        return attached_url(part.url, part.filename, f"{where}.url")
    if part.text is None:
        raise malformed(f"{where}.text", "Expected `str`")
    return TextBlock(part.text)
