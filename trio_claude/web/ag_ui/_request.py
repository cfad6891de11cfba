"""A `RunAgentInput`. Only its `resume` and its last message are read."""

from __future__ import annotations

from typing import Literal

import msgspec

from ..._protocol.callbacks.permissions import Allow, Deny
from ..._protocol.messages.blocks import TextBlock
from .._request import (
    ChatRequest,
    Id,
    NewPrompt,
    PromptBlock,
    attached,
    attached_url,
    malformed,
    new_prompt,
    read_body,
    read_field,
    verdict,
)


class _ResumePayload(msgspec.Struct):
    approved: bool
    reason: str | None = None


class _ResumeEntry(msgspec.Struct, rename="camel"):
    interrupt_id: str
    status: Literal["resolved", "cancelled"]
    payload: _ResumePayload | None = None


class _RunInput(msgspec.Struct, rename="camel"):
    thread_id: Id
    run_id: Id
    messages: list[msgspec.Raw]
    resume: list[_ResumeEntry] | None = None


class _PartSource(msgspec.Struct, rename="camel"):
    type: Literal["data", "url"]
    value: str
    mime_type: str | None = None


class _ContentPart(msgspec.Struct):
    type: Literal["text", "image", "document"]
    text: str | None = None
    source: _PartSource | None = None


class _AnyMessage(msgspec.Struct):
    role: str


class _UsersMessage(msgspec.Struct):
    id: Id
    content: str | list[_ContentPart]


def parse(data: bytes) -> tuple[ChatRequest, str]:
    """Returns the run's id too."""
    run = read_body(data, _RunInput)
    resume, prompt = run.resume or [], None
    verdicts = {e.interrupt_id: _verdict(e, f"$.resume[{n}]") for n, e in enumerate(resume)}
    # The client cannot send a new prompt without cancelling the call that waits.
    if run.messages and all(each.status == "cancelled" for each in resume):
        prompt = _prompt(run.messages[-1], f"$.messages[{len(run.messages) - 1}]")
    if not (prompt or verdicts):
        raise malformed("$.messages", "Unless the run has `resume`, the last must be the user's")
    return ChatRequest(run.thread_id, prompt, verdicts), run.run_id


def _verdict(entry: _ResumeEntry, where: str) -> Allow | Deny:
    if entry.status == "cancelled":
        return verdict(False)
    if entry.payload is None:
        raise malformed(f"{where}.payload", "Expected an object with `approved`")
    return verdict(entry.payload.approved, entry.payload.reason)


def _prompt(data: msgspec.Raw, where: str) -> NewPrompt | None:
    if read_field(data, _AnyMessage, where).role != "user":
        return None
    message, where = read_field(data, _UsersMessage, where), f"{where}.content"
    if isinstance(message.content, str):
        return new_prompt(message.id, [TextBlock(message.content)], where)
    blocks = [_block(part, f"{where}[{number}]") for number, part in enumerate(message.content)]
    return new_prompt(message.id, blocks, where)


def _block(part: _ContentPart, where: str) -> PromptBlock:
    match part:
        case _ContentPart("text", str(text)):
            return TextBlock(text)
        case _ContentPart("text"):
            raise malformed(f"{where}.text", "Expected `str`")
        case _ContentPart(source=_PartSource("data", data, media_type)):
            return attached(media_type or "", data, None, f"{where}.source")
        case _ContentPart(source=_PartSource(value=url)):
            return attached_url(url, None, f"{where}.source")
    raise malformed(f"{where}.source", "Expected `object`")
