"""A chat as `UIMessage`s: what the client makes of the chunks in `_stream`."""

from __future__ import annotations

from collections.abc import Iterator

from ..._protocol.messages.blocks import ContentBlock, DocumentBlock, ImageBlock, TextBlock
from ...chats._past import Decision
from ...chats._view import View
from .._answer import Answer, CallPart, Json, answers_in
from .._request import reason_in


def ui_messages(view: View) -> list[Json]:
    messages: list[Json] = []
    for answer in answers_in(view):
        asked = [part for block in answer.prompt.content if (part := _prompt_part(block))]
        messages.append({"id": answer.prompt.id, "role": "user", "parts": asked})
        messages.append({"id": answer.id, "role": "assistant", "parts": [*_parts(answer)]})
    return messages[:-1] if view.is_running else messages


def approval_of(decision: Decision) -> Json:
    reason = reason_in(decision.reason)
    return {"approved": decision.approved, **({"reason": reason} if reason else {})}


def _prompt_part(block: ContentBlock) -> Json | None:
    match block:
        case TextBlock(text):
            return {"type": "text", "text": text}
        case ImageBlock(source) | DocumentBlock(source) if source.type == "base64":
            url = f"data:{source.media_type};base64,{source.data}"
            named = {"filename": name} if (name := getattr(block, "title", None)) else {}
            return {"type": "file", "mediaType": source.media_type, "url": url, **named}
    return None


def _parts(answer: Answer) -> Iterator[Json]:
    for number, part in enumerate(answer.parts):
        if number == 0 or part.reply_id != answer.parts[number - 1].reply_id:
            yield {"type": "step-start"}
        if isinstance(part, CallPart):
            call = part.block
            about = {"toolCallId": call.id, "toolName": call.name, "input": call.input}
            yield {"type": "dynamic-tool", **about, "providerExecuted": True, **_state(part)}
        elif part.kind is TextBlock:
            yield {"type": "text", "text": part.text, "state": "done"}
        else:
            yield {"type": "reasoning", "id": part.id, "text": part.text, "state": "done"}


def _state(call: CallPart) -> Json:
    if call.is_pending:
        return {"state": "approval-requested", "approval": {"id": call.block.id}}
    if call.result is None:
        return {"state": "input-available"}
    decided: Json = {}
    if call.decision:
        decided["approval"] = {"id": call.block.id, **approval_of(call.decision)}
        if not call.decision.approved:
            return {"state": "output-denied", **decided}
    if call.result.is_error:
        return {"state": "output-error", "errorText": call.result.text, **decided}
    return {"state": "output-available", "output": call.result.text, **decided}
