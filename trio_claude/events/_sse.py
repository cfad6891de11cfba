"""Events as server-sent events, and their JSON schema."""

from __future__ import annotations

from typing import Any, Final, Literal

import msgspec

from ._types import Event, TerminalEvent

_NAMES: dict[str, dict[str, str]] = {
    "openresponses": {},
    # The `openai` client gives `response.reasoning.*` the wrong types.
    "openai": {
        "response.reasoning.delta": "response.reasoning_text.delta",
        "response.reasoning.done": "response.reasoning_text.done",
    },
}
# JSON escapes CR and LF, but not these, at which Python's `splitlines` and so some clients break.
_LINE_BREAKS = {char.encode(): b"\\u%04x" % ord(char) for char in "\x85\u2028\u2029"}

SSE_DONE: Final[bytes] = b"data: [DONE]\n\n"


def to_sse(event: Event, dialect: Literal["openresponses", "openai"] = "openresponses") -> bytes:
    """Frame one event for a `text/event-stream` body. No text in it can break the framing.

    Send `SSE_DONE` after the terminal event: Open Responses ends a stream with it.
    """
    if dialect not in _NAMES:
        raise ValueError(f"dialect must be 'openresponses' or 'openai', not {dialect!r}.")
    name = _NAMES[dialect].get(event.type, event.type)
    changed = dialect == "openai" and (name != event.type or isinstance(event, TerminalEvent))
    data = one_line(_for_openai(event, name) if changed else event)
    return b"event: %b\ndata: %b\n\n" % (name.encode(), data)


def one_line(value: object) -> bytes:
    """As JSON that no client takes for more than one line."""
    data = msgspec.json.encode(value)
    if not data.isascii():
        for char, escape in _LINE_BREAKS.items():
            data = data.replace(char, escape)
    return data


def _for_openai(event: Event, name: str) -> dict[str, Any]:
    """That client allows only its own codes and reasons, so ours move to `metadata`."""
    fields: dict[str, Any] = {**msgspec.to_builtins(event), "type": name}
    response = fields.get("response", {})
    if error := response.get("error"):
        response["metadata"]["error_code"], error["code"] = error["code"], "server_error"
    if details := response.get("incomplete_details"):
        response["metadata"]["incomplete_reason"], details["reason"] = details["reason"], None
    return fields


def json_schema() -> dict[str, Any]:
    """Return the JSON schema that every event satisfies, in the `openresponses` dialect."""
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **msgspec.json.schema(Event)}
