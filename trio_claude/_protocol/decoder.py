"""Bytes in any chunking to frames, in time linear in the bytes."""

from __future__ import annotations

import io
import json
import logging
import re
from collections.abc import Iterator

from .._errors import BufferLimitError, StreamError
from .envelope import Envelope, set_line, set_previous_total
from .frames import (
    UNREADABLE,
    Frame,
    broken_json,
    decode_known,
    decode_tolerant,
    excerpt,
    finish,
)
from .messages import ConversationResetMessage, Message, PartialMessage
from .result import ResultMessage
from .surrogates import mend_surrogates

MAX_LINE_BYTES = 128 * 1024 * 1024

_log = logging.getLogger("trio_claude")
_skip_space = re.compile(r"\s*").match
_scan_value = json.JSONDecoder().raw_decode


class FrameDecoder:
    """Decodes every frame, control frames too.

    Frames are appended to the caller's list, so an error takes none with it. The lines after a
    bad one are held for the next call.
    """

    def __init__(self, max_line_bytes: int, *, total_cost_usd: float | None = None) -> None:
        self._limit = max_line_bytes
        self._total_cost_usd = total_cost_usd
        # The unfinished line; None while the rest of an over-long one is skipped.
        self._partial: io.BytesIO | None = io.BytesIO()
        self._held = b""

    def feed(self, data: bytes, frames: list[Frame]) -> None:
        if self._held:
            data, self._held = self._held + data, b""
        lines = io.BytesIO(data).readlines()
        if not lines:
            return
        unread = iter(lines)
        try:
            if self._partial is None or self._partial.tell():
                self._extend(next(unread), frames)
            limit = self._limit
            for line in unread:
                if len(line) > limit or line[-1] != 10:
                    self._extend(line, frames)
                    continue
                try:
                    wire = decode_known(line)
                except UNREADABLE:
                    self._take_unusual(line, frames)
                    continue
                if type(wire) is PartialMessage:  # most lines, and they need nothing more
                    set_line(wire, line)
                    frames.append(wire)
                else:
                    frames.append(self._follow_cost(finish(wire, line)))
        except StreamError:
            self._held = b"".join(unread)
            raise

    def close(self, frames: list[Frame]) -> None:
        self.feed(b"\n", frames)

    def _extend(self, piece: bytes, frames: list[Frame]) -> None:
        """Add to the unfinished line, and decode it if this piece ends it."""
        partial, ends = self._partial, piece[-1] == 10
        if ends:
            self._partial = io.BytesIO()
        if partial is None:
            return
        room = self._limit - partial.tell()
        if len(piece) - ends > room:
            partial.write(piece[:room])
            if not ends:
                self._partial = None
            head = partial.getvalue()
            raise BufferLimitError(
                f"A line is longer than max_line_bytes ({self._limit:,}): {excerpt(head)}. "
                "Raise that limit if lines so large are expected.",
                head,
            )
        partial.write(piece)
        if ends:
            line = partial.getvalue()
            try:
                wire = decode_known(line)
            except UNREADABLE:
                self._take_unusual(line, frames)
            else:
                frames.append(self._follow_cost(finish(wire, line)))

    def _take_unusual(self, line: bytes, frames: list[Frame]) -> None:
        """Deal with a line that is not exactly one frame with only known parts."""
        line = line.removeprefix(b"\xef\xbb\xbf").strip()
        if not line.startswith(b"{"):
            if line:
                _log.warning("Skipped a line that is not a JSON object: %s", excerpt(line))
            return
        for piece in _objects(mend_surrogates(line)):
            frames.append(self._follow_cost(finish(decode_tolerant(piece), piece)))

    def _follow_cost(self, frame: Frame) -> Frame:
        """Tell each result the total before it, from which it works out its own cost."""
        if type(frame) is ResultMessage:
            set_previous_total(frame, self._total_cost_usd)
            if frame.total_cost_usd is not None:
                self._total_cost_usd = frame.total_cost_usd
        elif type(frame) is ConversationResetMessage:
            self._total_cost_usd = 0.0
        return frame


def _objects(line: bytes) -> Iterator[bytes]:
    """Split a line into the JSON values on it."""
    try:
        text, start = line.decode(), 0
        while start < len(text):
            end = _scan_value(text, start)[1]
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
        self._frames = FrameDecoder(max_line_bytes)

    def feed(self, data: bytes) -> list[Message]:
        """Return the messages that `data` completes."""
        frames: list[Frame] = []
        try:
            self._frames.feed(data, frames)
        except StreamError as error:
            error.preceding = _messages(frames)
            raise
        return _messages(frames)

    def close(self) -> list[Message]:
        """Return the messages still held, such as one on a last line without a newline."""
        return self.feed(b"\n")


def _messages(frames: list[Frame]) -> list[Message]:
    return [f for f in frames if type(f) is PartialMessage or isinstance(f, Envelope)]
