"""What a list shows of a conversation, found without decoding most of its transcript."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime

import msgspec

from .._options.store import ConversationInfo
from .._protocol.decoding.lines import UNREADABLE
from .._protocol.values.surrogates import mend_surrogates
from ._files import line_around

_TITLE_LENGTH = 200


class _Block(msgspec.Struct):
    text: str = ""


class _Message(msgspec.Struct):
    content: str | list[_Block] = ""


class _SummaryEntry(msgspec.Struct, rename="camel"):
    type: str = ""
    cwd: str | None = None
    message: _Message | None = None
    is_meta: bool = False
    is_compact_summary: bool = False
    custom_title: str | None = None
    ai_title: str | None = None
    summary: str | None = None
    tag: str | None = None


_decode = msgspec.json.Decoder(_SummaryEntry).decode


def blank(id: str, updated_at: datetime) -> ConversationInfo:
    return ConversationInfo(id, "", None, updated_at)


def summarised(info: ConversationInfo, data: bytes, updated_at: datetime) -> ConversationInfo:
    """Bring `info` up to date with these further lines."""
    cwd, prompt, tag = info.cwd, info.first_prompt, info.tag
    title = info.title if info.title != prompt else ""
    for entry in () if prompt else _entries(data, b'"user"'):
        cwd = cwd or entry.cwd
        if prompt := _prompt(entry):
            break
    # One search finds both kinds of title. The last of a kind wins, and a person's beats the CLI's.
    named = None
    for entry in _entries(data, b'-title"', backwards=True):
        if entry.custom_title is not None:
            title = named = entry.custom_title
            break
        named = named or entry.ai_title
    if not (title or named):  # as older CLIs name one
        named = next((e.summary for e in _entries(data[:4096], b'"summary"') if e.summary), None)
    tags = (entry for entry in _entries(data, b'"tag"', backwards=True) if entry.type == "tag")
    if last := next(tags, None):
        tag = last.tag or None
    return ConversationInfo(info.id, title or named or prompt, cwd, updated_at, tag, prompt)


def _entries(data: bytes, mark: bytes, *, backwards: bool = False) -> Iterator[_SummaryEntry]:
    """The readable entries whose line holds `mark`."""
    low, high = 0, len(data)
    while (at := (data.rfind if backwards else data.find)(mark, low, high)) >= 0:
        start, end = line_around(data, at)
        low, high = (low, start) if backwards else (end, high)
        line = data[start:end]
        try:
            yield _decode(line)
        except UNREADABLE:
            with suppress(*UNREADABLE):
                yield _decode(mend_surrogates(line.removeprefix(b"\xef\xbb\xbf")))


def _prompt(entry: _SummaryEntry) -> str:
    if entry.type != "user" or not entry.message or entry.is_meta or entry.is_compact_summary:
        return ""
    content = entry.message.content
    text = content if isinstance(content, str) else " ".join(block.text for block in content)
    is_command = text.startswith(("<command-", "<local-command-"))
    return "" if is_command else " ".join(text[:_TITLE_LENGTH].split())
