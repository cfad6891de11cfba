"""Finds what would make the API reach the network on a request's behalf."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from ._http import Refusal

# Tools that the client runs, or that stay inside the API. Any other kind counts as reaching out.
_CONTAINED = ("custom", "tool_search_tool_", "advisor_", "bash_", "text_editor_", "memory_")


def parsed(body: bytes) -> dict[str, Any]:
    """Only a body that the API cannot read in another way than we do."""
    try:
        request = json.loads(body.decode(), object_pairs_hook=_unambiguous)
    except (ValueError, RecursionError) as error:
        raise Refusal(400, f"The Gateway takes only plain JSON: {error}") from None
    if not isinstance(request, dict):
        raise Refusal(400, "The Gateway takes only a JSON object.")
    return request


def _unambiguous(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return fields


def reaching_out(request: dict[str, Any]) -> Iterator[str]:
    yield from (key for key in ("mcp_servers", "container") if request.get(key))
    tools = request.get("tools") or []
    yield from _uncontained(tools if isinstance(tools, list) else [tools])
    waiting = [request.get("system"), request.get("messages")]
    while waiting:
        if isinstance(value := waiting.pop(), list):
            waiting += value
        elif isinstance(value, dict):
            if value.get("type") == "url":
                yield "a source by URL"
            if isinstance(value.get("type"), str) and value["type"].startswith("web_"):
                yield f"the tool {value['type']:.60}"  # one can be added in mid-conversation
            # A call's arguments and a tool's schema are the agent's own data.
            waiting += [each for key, each in value.items() if key not in ("input", "input_schema")]


def _uncontained(tools: list[Any]) -> Iterator[str]:
    for tool in tools:
        kind = str((tool.get("type") or "custom") if isinstance(tool, dict) else tool)
        if not kind.startswith(_CONTAINED):
            yield f"the tool {kind:.60}"
