"""Which tools are running, worked out from a turn's messages.

The CLI announces every call of a reply before the first has run. It then runs them in order, and
overlaps only those that change nothing. So a call starts once those before it have finished.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeAlias

import msgspec

from .._protocol.messages.blocks import ToolResultBlock, ToolUseBlock
from .._protocol.messages.conversation import AssistantMessage, Message, UserMessage
from .._protocol.messages.result import ResultMessage

_OVERLAPPING = frozenset(
    ["Agent", "Task", "Glob", "Grep", "Read", "ToolSearch", "WebFetch", "WebSearch"]
)


class ToolStarted(msgspec.Struct, frozen=True):
    """A tool call's turn has come. `subagent` is the id of the `Agent` call that it belongs to."""

    id: str
    name: str
    input: dict[str, Any]
    subagent: str | None = None


class ToolFinished(msgspec.Struct, frozen=True):
    """That call has an `output`, or an `error`. `duration` is in seconds, if it can be known."""

    id: str
    name: str
    input: dict[str, Any]
    subagent: str | None = None
    output: str | None = None
    error: str | None = None
    duration: float | None = None


Activity: TypeAlias = ToolStarted | ToolFinished


@dataclass
class _Call:
    about: ToolStarted
    since: datetime | None  # when it was announced, and then when it started
    running: bool = False


class ToolTracker:
    """`read_only` names more tools that overlap. `held` is the seconds that guards took, by id."""

    def __init__(
        self, read_only: Collection[str] = (), held: Mapping[str, float] | None = None
    ) -> None:
        self._overlapping = _OVERLAPPING | set(read_only)
        self._held = {} if held is None else held
        self._open: dict[str | None, dict[str, _Call]] = defaultdict(dict)  # by subagent, in order

    def feed(self, message: Message) -> list[Activity]:
        if isinstance(message, ResultMessage):
            return self.close()
        if not isinstance(message, AssistantMessage | UserMessage):
            return []
        calls = self._open[message.parent_tool_use_id]
        items: list[Activity] = []
        for block in message.content:
            if isinstance(block, ToolUseBlock):
                about = ToolStarted(block.id, block.name, block.input, message.parent_tool_use_id)
                calls[block.id] = _Call(about, now := message.timestamp)
            elif isinstance(block, ToolResultBlock) and block.tool_use_id in calls:
                items += self._finish(calls.pop(block.tool_use_id), block, now := message.timestamp)
            else:
                continue
            items += self._start_due(calls.values(), now)
        return items

    def close(self) -> list[Activity]:
        """The turn is over, so what is still running gets an error."""
        running = [c for calls in self._open.values() for c in calls.values() if c.running]
        self._open.clear()
        cut = ToolResultBlock("", "The turn ended before this call did.", is_error=True)
        return [item for call in running[::-1] for item in self._finish(call, cut, None)]

    def go_on(self, call: ToolUseBlock | None) -> list[Activity]:
        """The turn begins with this deferred call, which the CLI does not announce again."""
        if call is None:
            return []
        self._open[None].setdefault(
            call.id, _Call(ToolStarted(call.id, call.name, call.input), None)
        )
        return self.start(call.id)

    def start(self, id: str) -> list[Activity]:
        """The call is known to be running, whatever its place."""
        found = [
            calls[id] for calls in self._open.values() if id in calls and not calls[id].running
        ]
        for call in found:
            call.running = True
        return [call.about for call in found]

    def _start_due(self, calls: Iterable[_Call], now: datetime | None) -> Iterator[Activity]:
        for position, call in enumerate(calls):
            overlaps = call.about.name in self._overlapping
            if not call.running and (overlaps or position == 0):
                call.running, call.since = True, now
                yield call.about
            if not overlaps:
                return

    def _finish(self, call: _Call, result: ToolResultBlock, now: datetime | None) -> list[Activity]:
        about, duration = call.about, None
        if now and call.since:
            duration = max(
                now.timestamp() - call.since.timestamp() - self._held.get(about.id, 0), 0
            )
        output, error = (None, result.text) if result.is_error else (result.text, None)
        finished = ToolFinished(
            about.id, about.name, about.input, about.subagent, output, error, duration
        )
        return [finished] if call.running else [about, finished]


def activity(messages: Iterable[Message]) -> Iterator[Activity]:
    """Yield what `Turn.activity` does, for messages such as a decoded recording.

    There a duration includes the wait for permission, and your `read_only` tools are not known.
    """
    tracker = ToolTracker()
    for message in messages:
        yield from tracker.feed(message)
    yield from tracker.close()
