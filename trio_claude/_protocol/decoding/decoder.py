"""Bytes in any chunking to frames, in time linear in the bytes."""

from __future__ import annotations

import io
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import repeat
from typing import Any

from msgspec.structs import force_setattr

from ..._errors import log
from ..errors import BufferLimitError, JSONDecodeError, StreamError
from ..messages.conversation import (
    AssistantFrame,
    AssistantMessage,
    Message,
    PartialMessage,
    UserFrame,
    UserMessage,
)
from ..messages.envelope import Envelope
from ..messages.system import SystemMessage
from ..values.surrogates import mend_surrogates
from .lines import (
    SYSTEM_TYPES,
    UNREADABLE,
    Frame,
    broken_json,
    decode_any,
    decode_event,
    decode_known,
    excerpt,
    finish,
)
from .results import ResultTracker

MAX_LINE_BYTES = 128 * 1024 * 1024

_NEWLINE = ord("\n")
_MANY = 16
# White space, and the terminal's escape sequences: CSI, OSC and the short ones.
_NOISE = r"\s|\x1b(?:\[[0-?]*+[ -/]*+[@-~]|\][^\x07\x1b]*+(?:\x07|\x1b\\)|[ -/]*+[0-z|-~])"
_skip_space = re.compile(f"(?:{_NOISE})*+").match
_skip_noise = re.compile(rf"(?:{_NOISE}|\xef\xbb\xbf)*+".encode()).match  # and a byte-order mark


class FrameDecoder:
    """Appends frames to the caller's list, so that an error takes none with it.

    The lines after a bad one are held for the next call.
    """

    def __init__(
        self, max_line_bytes: int, *, control_frames: bool, total_cost_usd: float | None = None
    ) -> None:
        self._limit = max_line_bytes
        self._control_frames = control_frames
        self._results = ResultTracker(total_cost_usd)
        self._partial = io.BytesIO()  # the unfinished line
        self._skipping = False  # the rest of an over-long one
        # After an error, the lines that were not reached and what follows them.
        self._held: deque[bytes] = deque()

    def feed(self, data: bytes, frames: list[Frame]) -> None:
        partial = self._partial
        if self._held or self._skipping or partial.tell() + len(data) > self._limit:
            return self._feed_slowly(data, frames)
        if _NEWLINE not in data:
            partial.write(data)
            return None
        lines = io.BytesIO(data).readlines()
        if partial.tell():
            partial.write(lines[0])
            lines[0], self._partial = partial.getvalue(), io.BytesIO()
        rest = b"" if data[-1] == _NEWLINE else lines.pop()
        unread = iter(lines)
        try:
            if len(lines) > _MANY and lines[1].startswith(b'{"type":"stream_event"'):
                self._take_deltas(lines, unread, frames)
            self._take(unread, frames)
        except StreamError:
            self._held += [*unread, rest]
            raise
        if rest:
            self._partial.write(rest)
        return None

    def close(self, frames: list[Frame]) -> None:
        self.feed(b"\n", frames)

    @property
    def holds_input(self) -> bool:
        return bool(self._partial.tell() or self._held or self._skipping)

    def _feed_slowly(self, data: bytes, frames: list[Frame]) -> None:
        """Piece by piece: after an error, or when a line may be over the limit."""
        self._held += io.BytesIO(data)
        while self._held:
            piece = self._held.popleft()
            ends = piece.endswith(b"\n")
            if self._skipping:
                self._skipping = not ends
                continue
            room = self._limit - self._partial.tell()
            if len(piece) - ends > room:
                self._skipping = not ends
                self._partial.write(piece[:room])
                head, self._partial = self._partial.getvalue(), io.BytesIO()
                raise BufferLimitError(
                    f"A line is longer than max_line_bytes ({self._limit:,}): {excerpt(head)}. "
                    "Raise that limit if lines so large are expected.",
                    head,
                )
            self._partial.write(piece)
            if ends:
                line, self._partial = self._partial.getvalue(), io.BytesIO()
                self._take([line], frames)

    def _take_deltas(
        self, lines: list[bytes], unread: Iterator[bytes], frames: list[Frame]
    ) -> None:
        """Take the streaming events that `lines` begins with, in loops that run in C."""
        events: list[Any] = []
        with suppress(*UNREADABLE):  # at the first other line
            events.extend(map(decode_event, lines))
        any(map(force_setattr, events, repeat("_line"), unread))
        frames += events

    def _take(self, lines: Iterable[bytes], frames: list[Frame]) -> None:
        spoken = self._results.spoken
        for line in lines:
            try:
                wire = decode_known(line)
            except UNREADABLE:
                self._take_unusual(line, frames)
                continue
            message: Message
            if type(wire) is PartialMessage:  # these kinds are most lines, and need no more
                message = wire
            elif type(wire) is AssistantFrame:  # `flatten`, without the cost of calling it
                body: Any = wire.message
                message = AssistantMessage(
                    body.content,
                    wire.parent_tool_use_id,
                    wire.session_id,
                    wire.uuid,
                    body.id,
                    body.model,
                    body.usage,
                    body.stop_reason,
                    wire.error,
                    wire.aborted,
                    wire.supersedes,
                )
                spoken.append(message)
            elif type(wire) is UserFrame:
                body = wire.message
                message = UserMessage(
                    body.content, wire.parent_tool_use_id, wire.session_id, wire.uuid
                )
                spoken.append(message)
            elif type(wire) is SystemMessage and wire.subtype not in SYSTEM_TYPES:
                message = wire
            else:
                self._add(finish(wire, line), frames)
                continue
            force_setattr(message, "_line", line)
            frames.append(message)
        if spoken:
            self._results.catch_up()

    def _take_unusual(self, line: bytes, frames: list[Frame]) -> None:
        """Deal with a line that is not exactly one frame with only known parts."""
        line = line[_skip_noise(line).end() :].rstrip()  # type: ignore[union-attr]
        if not line.startswith(b"{"):
            if line:
                log.warning("Skipped a line that is not a JSON object: %s", excerpt(line))
            return
        line = mend_surrogates(line)
        try:
            self._add(finish(decode_any(line), line), frames)
        except JSONDecodeError:  # unless it is several objects
            for piece in _objects(line):
                self._add(finish(decode_any(piece), piece), frames)

    def _add(self, frame: Frame, frames: list[Frame]) -> None:
        if isinstance(frame, Envelope):
            self._results.note(frame)
        elif not self._control_frames:
            return
        frames.append(frame)


def _objects(line: bytes) -> Iterator[bytes]:
    """Split a line into the JSON values on it."""
    import json  # which is slow to import, and rarely needed

    scan = json.JSONDecoder().raw_decode
    try:
        text, start = line.decode(), 0
        while start < len(text):
            end = scan(text, start)[1]
            yield text[start:end].encode()
            start = _skip_space(text, end).end()  # type: ignore[union-attr]
    except (ValueError, RecursionError) as error:
        raise broken_json(line, error) from error


class Decoder:
    """An incremental decoder of the CLI's `stream-json` output. It does no I/O.

    Any chunking of the same bytes gives the same messages. Control and lifecycle frames are left
    out, and lines that do not start as JSON objects are logged and skipped.

    `feed` and `close` raise `JSONDecodeError`, `MessageParseError` or `BufferLimitError`, with
    the messages before the fault in `.preceding`. The next call carries on with the next line.
    """

    def __init__(self, max_line_bytes: int = MAX_LINE_BYTES) -> None:
        if max_line_bytes < 1:
            raise ValueError(f"max_line_bytes must be at least 1, not {max_line_bytes}.")
        self._frames = FrameDecoder(max_line_bytes, control_frames=False)

    def feed(self, data: bytes) -> list[Message]:
        """Return the messages that `data` completes."""
        messages: list[Any] = []
        try:
            self._frames.feed(bytes(data), messages)
        except StreamError as error:
            error.preceding = messages
            raise
        return messages

    def close(self) -> list[Message]:
        """Return the messages still held, such as one on a last line without a newline."""
        return self.feed(b"\n") if self._frames.holds_input else []
