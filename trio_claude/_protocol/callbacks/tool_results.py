"""An MCP tool's result, respelt so that the CLI passes all of it on, or else reported."""

from __future__ import annotations

import base64
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypeAlias

import msgspec

from ..._errors import log
from ..values.encoding import to_json
from . import limits

Json: TypeAlias = dict[str, Any]

_FAILED = "This tool call failed.\n"  # as the CLI itself marks an error that has an image
_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_LABEL = 100  # room for the words that the CLI puts around a resource


def uncut(result: Json) -> Json:
    parts = [_decoded(part) for part in result.get("content", ())]
    structured = result.get("structuredContent")
    if result.get("isError"):
        return _error(parts, structured)
    if structured is not None:  # which the CLI shows in place of all text, but beside resources
        copies = _spellings(structured)
        parts = [
            _resource("mcp:text", part["text"])
            if part["type"] == "text" and not _is_among(part["text"], copies)
            else part
            for part in parts
        ]
    return {**result, "content": parts}


def _error(parts: list[Json], structured: object) -> Json:
    """Of an error the CLI keeps only text, and little of it. More must go as a plain result."""
    if structured is not None:
        copies = _spellings(structured)
        if not any(part["type"] == "text" and _is_among(part["text"], copies) for part in parts):
            parts = [*parts, {"type": "text", "text": to_json(structured).decode()}]
    texts = [part["text"] for part in parts if part["type"] == "text"]
    if len(texts) == len(parts) and limits.length("\n".join(texts)) <= limits.ERROR:
        return {"content": parts, "isError": True}
    return {"content": [{"type": "text", "text": _FAILED}, *parts], "isError": False}


def _decoded(part: Json) -> Json:
    """The CLI would save even text to a file, if it came as bytes."""
    match part:
        case {"resource": {"uri": uri, "blob": blob, "mimeType": str(kind)}} if kind.startswith(
            ("text/", "application/json")
        ):
            with suppress(ValueError):
                return _resource(uri, base64.b64decode(blob).decode())
    return part


def _resource(uri: str, text: str) -> Json:
    return {"type": "resource", "resource": {"uri": uri, "text": text}}


def _spellings(structured: object) -> set[bytes]:
    """What a text may say and add nothing. Servers wrap other values than objects in `result`."""
    inner = structured.get("result", structured) if isinstance(structured, dict) else structured
    values = [structured, inner, *(inner if isinstance(inner, list) else ())]
    return {to_json(value) for value in values}


def _is_among(text: str, spellings: set[bytes]) -> bool:
    if to_json(text) in spellings:
        return True
    with suppress(msgspec.DecodeError, ValueError, RecursionError):  # it is not JSON
        return to_json(msgspec.json.decode(text)) in spellings
    return False


def refuse_if_cut(tool: object, result: Mapping[str, Any]) -> None:
    """Raises if the CLI would cut text. Warns of what the model may or may not get to see."""
    structured = result.get("structuredContent")
    size = 0 if structured is None else limits.length(to_json(structured).decode())
    images = 0
    for part in result.get("content", ()):
        body = part.get("resource", part)
        if part["type"] == "text":
            size += limits.length(part["text"]) if structured is None else 0
        elif not body.keys() & {"data", "blob"}:
            shown = (body.get(key) or "" for key in ("uri", "text", "name", "description"))
            size += _LABEL + sum(map(limits.length, shown))
        elif body.get("mimeType") in _IMAGES:
            images += 1
        else:
            log.warning(
                "The tool %s returned %s, which the CLI saves to a file. The model gets only the "
                "path, and needs a tool such as Read to see more. Return text to be sure it does.",
                tool,
                body.get("mimeType") or "bytes",
            )
    limit = limits.RESULT_WITH_IMAGES if images else limits.RESULT
    limits.refuse_over(limit, size, f"The tool {tool} returned")
    if images and size + images * limits.IMAGE > limits.ALL_WITH_IMAGES:
        log.warning(
            "The tool %s returned %d images, and the CLI drops the last of so many unless they are "
            "small. Return fewer at once.",
            tool,
            images,
        )
