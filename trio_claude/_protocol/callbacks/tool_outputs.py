"""Replacing a tool's output. The CLI shows the model the original unless the shape is the same."""

from __future__ import annotations

from typing import Any

# The keys that say which of a tool's shapes an output has.
_TAGS = ("type", "mode", "status")


def replacement(tool: str, original: Any, given: Any) -> Any:
    """Return `given` in the shape of `original`, with none of that one's text. Or raise."""
    if tool.startswith("mcp__"):
        parts = given if isinstance(given, list) else [given]
        if isinstance(given, str) or all(isinstance(p, dict) and "type" in p for p in parts):
            return [{"type": "text", "text": given}] if isinstance(given, str) else parts
        raise _misfit(tool, "it is neither text nor a list of content blocks")
    if isinstance(given, str) and tool == "Bash":
        return {"stdout": given, "stderr": "", "interrupted": False}
    if isinstance(given, str) and tool == "Read":
        lines = dict.fromkeys(("numLines", "totalLines"), given.count("\n") + 1)
        return {"type": "text", "file": {"filePath": "", "content": given, "startLine": 1, **lines}}
    return _fitted(tool, "the output", original, given)


def _fitted(tool: str, where: str, original: Any, given: Any) -> Any:
    if _kind(given) != _kind(original):
        raise _misfit(tool, f"{where} must be {_kind(original)}, not {_kind(given)}")
    if isinstance(original, list):
        model = original[0] if original else ""
        return [each if each in original else _fitted(tool, where, model, each) for each in given]
    if not isinstance(original, dict):
        return given
    for key, value in given.items():
        if key not in original or (key in _TAGS and value != original[key]):
            raise _misfit(tool, f"{where} cannot have {key}={value!r}")
    return {
        key: _fitted(tool, key, value, given.get(key, _blank(key, value)))
        for key, value in original.items()
    }


def _blank(key: str, value: Any) -> Any:
    return type(value)() if isinstance(value, str | list | dict) and key not in _TAGS else value


def _kind(value: object) -> str:
    return "a number" if type(value) in (int, float) else f"a {type(value).__name__}"


def _misfit(tool: str, why: str) -> TypeError:
    return TypeError(
        f"The CLI would ignore this updated_output for {tool}, and show the model the original: "
        f"{why}. Return a changed copy of tool_response."
    )
