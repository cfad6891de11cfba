"""What a request is known by: the prompts, and how each tool call ended.

No two runs send the same body, since ids, dates, paths and the tools' output all differ.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .file import Json, Take, Trail

# The record of a /clear is there only if a pool happened to use that CLI again.
_NO_PROMPTS = ("<system-reminder>", "[Image: source:", "<local-command-", "<command-name>/clear<")
# These go on with ids, times and paths of the CLI's own.
_KNOWN_BY_THEIR_START = ("<task-notification>", "This session is being continued")
_FAILURES = ("Exit code ", "<tool_use_error>")


def trail_of(request: Json, portable: Callable[[str], str]) -> Trail:
    steps, calls = [], dict[str, str]()
    for message in _dicts(request.get("messages")):
        blocks = _blocks(message.get("content"))
        if message.get("role") == "assistant":
            calls = {str(b.get("id")): str(b.get("name")) for b in blocks if "input" in b}
        elif message.get("role") == "user":
            results = {str(b["tool_use_id"]): b for b in blocks if "tool_use_id" in b}
            steps += [f"{calls[id]} {_ending(results[id])}: {id}" for id in calls if id in results]
            steps += _prompts(blocks, portable)
    return tuple(steps)


def details_of(request: Json, portable: Callable[[str], str]) -> str:
    """A digest of the model and the tools' output, which tells apart requests with one trail."""
    blocks = [b for m in _dicts(request.get("messages")) for b in _blocks(m.get("content"))]
    outputs = [portable(_text(block)) for block in blocks if "tool_use_id" in block]
    return _digest([request.get("model"), sorted(outputs)])


def all_told(request: Json) -> Iterator[str]:
    for message in _dicts(request.get("messages")):
        if message.get("role") != "assistant":
            yield from map(_text, _blocks(message.get("content")))


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:12]


def _text(block: Json) -> str:
    return "".join(str(each.get("text", "")) for each in (block, *_blocks(block.get("content"))))


def _dicts(value: Any) -> list[Json]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _blocks(content: Any) -> list[Json]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else _dicts(content)


def _ending(result: Json) -> str:
    if not result.get("is_error"):
        return "succeeded"
    return "failed" if _text(result).startswith(_FAILURES) else "was denied or failed"


def _prompts(blocks: list[Json], portable: Callable[[str], str]) -> Iterator[str]:
    for block in blocks:
        if "source" in block:
            yield f"{block.get('type')}: {_digest(block['source'])}"
        elif (text := str(block.get("text", "")).strip()) and not text.startswith(_NO_PROMPTS):
            text = next((each for each in _KNOWN_BY_THEIR_START if text.startswith(each)), text)
            yield f"prompt: {portable(text)}"


def difference(trail: Trail, takes: Sequence[Take]) -> str:
    """Between a request that has no reply, and the nearest that has one."""

    def shared(other: Sequence[object], ours: Sequence[object] = trail) -> int:
        pairs = enumerate(zip(other, ours, strict=False))
        return next((n for n, (a, b) in pairs if a != b), min(len(other), len(ours)))

    def nearness(other: Trail) -> tuple[int, int]:
        at = shared(other)
        return at, shared(other[at], trail[at]) if at < min(len(other), len(trail)) else -1

    nearest = max((take.trail for take in takes), key=nearness, default=())
    at, letters = nearness(nearest)

    def shown(steps: Trail) -> str:
        start = max(letters - 60, 0)
        return repr("..." * bool(start) + steps[at][start:][:200]) if at < len(steps) else "no more"

    return f"The model is now told {shown(trail)}, where the recording has {shown(nearest)}."
