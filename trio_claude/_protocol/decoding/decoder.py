"""Bytes in any chunking to frames, in time linear in the bytes."""

from __future__ import annotations

import io
import logging
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import repeat
from operator import length_hint
from typing import Any

from msgspec.structs import force_setattr

from ..errors import BufferLimitError, JSONDecodeError, StreamError
from ..messages.conversation import (
    AssistantFrame,
    AssistantMessage,
    ConversationResetMessage,
    Message,
    PartialMessage,
    UserFrame,
    UserMessage,
)
from ..messages.envelope import Envelope
from ..messages.result import ResultMessage
from ..messages.system import ModelFallbackMessage, StatusMessage, SystemMessage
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
_log = logging.getLogger("trio_claude")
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
        self._partial: io.BytesIO | None = None  # the unfinished line
        self._skipping = False  # the rest of an over-long one
        # After an error, the lines that were not reached and what follows them.
        self._held: deque[bytes] = deque()

    def feed(self, data: bytes, frames: list[Frame]) -> None:
        lines = io.BytesIO(data).readlines() if _NEWLINE in data else [data]  # spares a copy
        if self._held or self._skipping or len(data) > self._limit:
            self._held += lines
            while self._held:
                self._take_piece(self._held.popleft(), frames)
            return
        rest = None if data.endswith(b"\n") else lines.pop()
        unread = iter(lines)
        try:
            if self._partial and lines:
                self._take_piece(next(unread), frames)
            if len(lines) > _MANY and lines[1].startswith(b'{"type":"stream_event"'):
                self._take_deltas(lines[-length_hint(unread) :], unread, frames)
            self._take(unread, frames)
        except StreamError:
            self._held += [*unread, rest or b""]
            raise
        if rest:
            self._take_piece(rest, frames)

    def close(self, frames: list[Frame]) -> None:
        self.feed(b"\n", frames)

    def _take_piece(self, piece: bytes, frames: list[Frame]) -> None:
        """Take a line, or any part of one, minding the limit."""
        ends = piece.endswith(b"\n")
        if self._skipping:
            self._skipping = not ends
            return
        partial, self._partial = self._partial or io.BytesIO(), None
        room = self._limit - partial.tell()
        if len(piece) - ends > room:
            self._skipping = not ends
            partial.write(piece[:room])
            head = partial.getvalue()
            raise BufferLimitError(
                f"A line is longer than max_line_bytes ({self._limit:,}): {excerpt(head)}. "
                "Raise that limit if lines so large are expected.",
                head,
            )
        partial.write(piece)
        if ends:
            self._take([partial.getvalue()], frames)
        else:
            self._partial = partial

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
        for line in lines:
            try:
                wire = decode_known(line)
            except UNREADABLE:
                self._take_unusual(line, frames)
                continue
            message: Message
            if type(wire) is PartialMessage:  # these kinds are most lines, and need no more
                message = wire
            elif type(wire) is AssistantFrame:
                message = wire.flatten()
                self._results.assistant(message)
            elif type(wire) is UserFrame:
                message = wire.flatten()
                self._results.user(message, line)
            elif type(wire) is SystemMessage and wire.subtype not in SYSTEM_TYPES:
                message = wire
            else:
                self._add(finish(wire, line), frames)
                continue
            force_setattr(message, "_line", line)
            frames.append(message)

    def _take_unusual(self, line: bytes, frames: list[Frame]) -> None:
        """Deal with a line that is not exactly one frame with only known parts."""
        line = line[_skip_noise(line).end() :].rstrip()  # type: ignore[union-attr]
        if not line.startswith(b"{"):
            if line:
                _log.warning("Skipped a line that is not a JSON object: %s", excerpt(line))
            return
        line = mend_surrogates(line)
        try:
            self._add(finish(decode_any(line), line), frames)
        except JSONDecodeError:  # unless it is several objects
            for piece in _objects(line):
                self._add(finish(decode_any(piece), piece), frames)

    def _add(self, frame: Frame, frames: list[Frame]) -> None:
        match frame:
            case ResultMessage():
                self._results.result(frame)
            case AssistantMessage():
                self._results.assistant(frame)
            case UserMessage():
                self._results.user(frame, frame.raw)
            case StatusMessage():
                self._results.status(frame)
            case ModelFallbackMessage():
                self._results.retract(frame.retracted_message_uuids)
            case ConversationResetMessage():
                self._results.total_cost_usd = 0.0
        if self._control_frames or isinstance(frame, Envelope):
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
        return self.feed(b"\n")
