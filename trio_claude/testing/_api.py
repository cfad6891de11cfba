"""A reply's steps as the Messages API streams them, for the scripted model and the fake CLI."""

from __future__ import annotations

import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import msgspec

from .._protocol.values.encoding import exact_json, to_json
from .._protocol.values.schema import wrap_output
from ._script import (
    Delay,
    Echo,
    RedactedThinking,
    Step,
    StructuredOutput,
    Text,
    Thinking,
    TokenCap,
    ToolCall,
)

Json = dict[str, Any]

INPUT_TOKENS = 100
OUTPUT_TOKENS = 50


class ApiReply:
    """Iterating gives stream events, and between them the steps that are not content.

    `blocks` holds the content so far, the open block last.
    """

    def __init__(
        self, steps: Sequence[Step], model: str, prompt: str, schema: Mapping[str, Any] | None
    ) -> None:
        self.blocks: list[Json] = []
        self._steps = [_spelt_out(step, prompt, schema) for step in steps if step != TokenCap()]
        self.capped = TokenCap() in steps
        calls_tools = any(isinstance(step, ToolCall) for step in self._steps)
        self._stop_reason = (
            "max_tokens" if self.capped else "tool_use" if calls_tools else "end_turn"
        )
        self.head: Json = {
            "id": f"msg_{uuid.uuid4().hex}",
            "type": "message",
            "role": "assistant",
            "model": model,
            "content": [],
            "stop_reason": None,
            "stop_sequence": None,
            "usage": {"input_tokens": INPUT_TOKENS, "output_tokens": 1},
        }

    def whole(self) -> Json:
        usage = {"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS}
        return {
            **self.head,
            "content": self.blocks,
            "stop_reason": self._stop_reason,
            "usage": usage,
        }

    def __iter__(self) -> Iterator[Json | Step]:
        yield {"type": "message_start", "message": self.head}
        # A block is closed only by the next, or by the end: a pause or a fault finds it open.
        for step in self._steps:
            if isinstance(step, Text | Thinking | RedactedThinking | ToolCall):
                yield from self._close_block()
                yield from self._open_block(step)
            else:
                yield step
        yield from self._close_block()
        yield {
            "type": "message_delta",
            "delta": {"stop_reason": self._stop_reason, "stop_sequence": None},
            "usage": {"output_tokens": OUTPUT_TOKENS},
        }
        yield {"type": "message_stop"}

    def _open_block(
        self, step: Text | Thinking | RedactedThinking | ToolCall
    ) -> Iterator[Json | Step]:
        if isinstance(step, RedactedThinking):
            yield self._start({"type": "redacted_thinking", "data": step.data})
        elif isinstance(step, ToolCall):
            call_id = f"toolu_{uuid.uuid4().hex}"
            yield self._start({"type": "tool_use", "id": call_id, "name": step.name, "input": {}})
            arguments = to_json(step.input)
            self.blocks[-1]["input"] = msgspec.json.decode(arguments)
            yield self._delta("input_json_delta", partial_json=arguments.decode())
        else:
            kind = "text" if isinstance(step, Text) else "thinking"
            yield self._start({"type": kind, kind: ""})
            for piece in step._pieces():
                self.blocks[-1][kind] += piece
                yield self._delta(f"{kind}_delta", **{kind: piece})
                if step.delay:
                    yield Delay(step.delay)

    def _close_block(self) -> Iterator[Json]:
        if self.blocks:
            if self.blocks[-1]["type"] == "thinking":
                self.blocks[-1]["signature"] = "c2NyaXB0ZWQ="
                yield self._delta("signature_delta", signature=self.blocks[-1]["signature"])
            yield {"type": "content_block_stop", "index": len(self.blocks) - 1}

    def _start(self, block: Json) -> Json:
        self.blocks.append(dict(block))
        index = len(self.blocks) - 1
        return {"type": "content_block_start", "index": index, "content_block": block}

    def _delta(self, kind: str, **fields: str) -> Json:
        index = len(self.blocks) - 1
        return {"type": "content_block_delta", "index": index, "delta": {"type": kind, **fields}}


def _spelt_out(step: Step, prompt: str, schema: Mapping[str, Any] | None) -> Step:
    match step:
        case Echo():
            return Text(prompt)
        case StructuredOutput(value):
            return ToolCall(
                "StructuredOutput", wrap_output(exact_json("The value", value), schema or {})
            )
        case _:
            return step


def spoken(message: Json) -> Iterator[str]:
    """A message's blocks as lines, for the report of a test that failed."""
    content = message["content"]
    for block in [{"text": content}] if isinstance(content, str) else content:
        shown = block.get("text") or block.get("content") or (block.get("name"), block.get("input"))
        yield f"  {message.get('role', 'user')} {block.get('type', 'text')}: {str(shown)[:300]}"
