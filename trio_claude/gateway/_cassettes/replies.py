"""A streamed reply as one message, which reads well in a file, and back again."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress

from .file import Json

_OF_THE_END = ("stop_reason", "stop_sequence", "stop_details", "context_management")


def assembled(data: bytes) -> tuple[Json, bool] | None:
    """The message so far, and whether that is all of it. `None` if the API reported an error."""
    if data.lstrip().startswith(b"{"):  # it was not streamed
        with suppress(ValueError):
            return json.loads(data), True
    message: Json = {"content": []}
    is_whole, arguments = False, dict[int, str]()
    for line in data.split(b"\n")[:-1]:
        event = json.loads(line[5:]) if line.startswith(b"data:") else {}
        match event.get("type"):
            case "message_start":
                message = event["message"]
            case "content_block_start":
                message["content"].append(event["content_block"])
            case "content_block_delta" if "partial_json" in event["delta"]:
                index = event["index"]
                arguments[index] = arguments.get(index, "") + event["delta"]["partial_json"]
            case "content_block_delta":
                _grow(message["content"][event["index"]], event["delta"])
            case "message_delta":
                counted = {k: v for k, v in event.get("usage", {}).items() if v is not None}
                message |= event["delta"] | {"usage": message.get("usage", {}) | counted}
            case "message_stop":
                is_whole = True
            case "error":
                return None
    for index, text in arguments.items():
        with suppress(ValueError):  # it was cut off
            message["content"][index]["input"] = json.loads(text)
    return message, is_whole


def _grow(block: Json, delta: Json) -> None:
    for name, value in delta.items():
        if name == "citation":
            block["citations"] = [*(block.get("citations") or ()), value]
        elif name != "type":
            block[name] = (block.get(name) or "") + value if isinstance(value, str) else value


def streamed(message: Json, *, unfinished: bool) -> Iterator[bytes]:
    for event in _events(message, unfinished):
        yield f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()


def _events(message: Json, unfinished: bool) -> Iterator[Json]:
    if unfinished and "id" not in message:
        return
    ending = {name: message[name] for name in _OF_THE_END if name in message}
    yield {"type": "message_start", "message": message | dict.fromkeys(ending) | {"content": []}}
    for index, block in enumerate(message["content"]):
        start, deltas = _parts(block)
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": d} for d in deltas)
        if not (unfinished and index == len(message["content"]) - 1):
            yield {"type": "content_block_stop", "index": index}
    if not unfinished:
        yield {"type": "message_delta", "delta": ending, "usage": message.get("usage", {})}
        yield {"type": "message_stop"}


def _parts(block: Json) -> tuple[Json, list[Json]]:
    if "input" in block:
        text = json.dumps(block["input"])
        return block | {"input": {}}, [{"type": "input_json_delta", "partial_json": text}]
    if (kind := block.get("type")) not in ("text", "thinking"):
        return block, []
    words = re.findall(r"\S+\s*|\s+", str(block.get(kind, "")))
    deltas = [{"type": f"{kind}_delta", kind: word} for word in words]
    if "signature" in block:
        deltas.append({"type": "signature_delta", "signature": block["signature"]})
    return block | {kind: ""}, deltas
