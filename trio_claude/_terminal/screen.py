"""Writing to a terminal what a model, a tool or the CLI said."""

from __future__ import annotations

import json
import sys
from contextlib import AbstractAsyncContextManager
from typing import TextIO

import msgspec

from .. import events
from .._protocol.messages.result import ResultMessage
from .._protocol.values.encoding import to_json
from .._session.turns.turn import Turn, active_turn_of
from ..events._activity import Activity, ToolStarted

# Every control character but tab and newline, so that no text can move the cursor or start an
# escape sequence, however it is split into pieces.
_VISIBLE = {
    code: f"\\x{code:02x}" for code in (*range(0x20), *range(0x7F, 0xA0)) if chr(code) not in "\t\n"
}
_SUMMARY_LENGTH = 200


def show(text: str, stream: TextIO | None = None, end: str = "\n") -> None:
    print(text.replace("\r\n", "\n").translate(_VISIBLE), end=end, file=stream, flush=True)


async def show_turn(opening: AbstractAsyncContextManager[Turn], *, as_json: bool = False) -> None:
    """Stream the answer to stdout, and everything about it to stderr."""
    turn = None
    try:
        async with opening as turn:
            await (_show_json if as_json else _show_text)(turn)
    finally:
        if turn and turn.result:  # after the block, when an interrupted turn has one too
            _show_cost(turn.result)


async def _show_json(turn: Turn) -> None:
    async for event in turn.events():
        show(json.dumps(msgspec.to_builtins(event)))  # ASCII, so `show` changes nothing


async def _show_text(turn: Turn) -> None:
    """A turn is read once, so both views are fed from its messages."""
    active = active_turn_of(turn)
    translator, tracker = active.translator(), active.tracker()
    async for message in turn:
        _show_events(active.translate(translator, message))
        for item in tracker.feed(message):
            _show_activity(item)
    await turn.wait()


def _show_activity(item: Activity) -> None:
    indent = "  " * bool(item.subagent)
    if isinstance(item, ToolStarted):
        show(f"{indent}[tool] {item.name} {summary(to_json(item.input).decode())}", sys.stderr)
    else:
        label = "result" if item.error is None else "tool failed"
        took = "" if item.duration is None else f" ({item.name}, {item.duration:.2f} s)"
        show(f"{indent}[{label}] {summary(item.error or item.output or '')}{took}", sys.stderr)


def _show_events(batch: list[events.Event]) -> None:
    for event in batch:
        match event:
            case events.OutputTextDelta():
                show(event.delta, end="")
            case events.OutputTextDone() if not event.text.endswith("\n"):
                show("")
            case events.OutputItemAdded(item=events.ReasoningItem()):
                show("[thinking] ", sys.stderr, end="")
            case events.ReasoningDelta():
                show(event.delta, sys.stderr, end="")
            case events.OutputItemDone(item=events.ReasoningItem()):
                show("", sys.stderr)
            case events.OutputItemDone(item=events.MessageItem(status="incomplete")):
                show("[that text was cut off]", sys.stderr)


def _show_cost(result: ResultMessage) -> None:
    cost = "cost unknown" if result.cost_usd is None else f"${result.cost_usd:.4f}"
    read, written = result.usage.all_input_tokens, result.usage.output_tokens
    tokens = "interrupted" if result.interrupted else f"{read} tokens in, {written} out"
    fresh_line = "\n" * result.interrupted
    show(f"{fresh_line}[{cost}, {tokens}, session {result.session_id}]", sys.stderr)


def summary(text: str) -> str:
    line = " ".join(text[: _SUMMARY_LENGTH + 1].split())
    return line if len(text) <= _SUMMARY_LENGTH else f"{line}..."
