"""A chat as AG-UI messages: what the client makes of the events in `_stream`.

Each call is a message of its own, so its result follows it, whichever call finished first.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from ..._protocol.messages.blocks import (
    ContentBlock,
    DocumentBlock,
    ImageBlock,
    TextBlock,
    ToolResultBlock,
)
from ..._protocol.messages.conversation import UserMessage
from ..._protocol.values.encoding import to_json
from .._answer import Answer, CallPart, Json, Part


def ag_ui_messages(answers: Iterable[Answer], *, marks_running: bool = False) -> list[Json]:
    messages = []
    for answer in answers:
        messages.append({"id": answer.prompt.id, "role": "user", **_content(answer.prompt)})
        messages += [each for part in answer.parts for each in _messages(part, marks_running)]
    return messages


def arguments_of(call: CallPart) -> str:
    return to_json(call.block.input).decode()


def result_of(result: ToolResultBlock) -> Json:
    """The event has no field for an error."""
    marked = {"metadata": {"isError": True}} if result.is_error else {}
    return {"role": "tool", "toolCallId": result.tool_use_id, "content": result.text, **marked}


def _messages(part: Part, marks_running: bool) -> Iterator[Json]:
    if not isinstance(part, CallPart):
        role = "assistant" if part.kind is TextBlock else "reasoning"
        yield {"id": part.id, "role": role, "content": part.text}
        return
    function = {"name": part.block.name, "arguments": arguments_of(part) if part.is_done else ""}
    call = {"id": part.block.id, "type": "function", "function": function}
    is_running = marks_running and not (part.result or part.is_pending)
    marked = {"metadata": {"isRunning": True}} if is_running else {}
    yield {"id": part.id, "role": "assistant", "toolCalls": [call], **marked}
    if part.result:
        yield {"id": f"{part.id}-result", **result_of(part.result)}


def _content(prompt: UserMessage) -> Json:
    match prompt.content:
        case [TextBlock(text)]:
            return {"content": text}
    return {"content": [part for block in prompt.content if (part := _content_part(block))]}


def _content_part(block: ContentBlock) -> Json | None:
    match block:
        case TextBlock(text):
            return {"type": "text", "text": text}
        case ImageBlock(source) | DocumentBlock(source) if source.type == "base64":
            data = {"type": "data", "value": source.data, "mimeType": source.media_type}
            return {"type": "image" if type(block) is ImageBlock else "document", "source": data}
    return None
