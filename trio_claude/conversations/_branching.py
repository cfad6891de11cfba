"""Transcripts that we make for the CLI to go on from: a fork, or an empty beginning."""

from __future__ import annotations

import io
import re
import uuid
from datetime import UTC, datetime

from .._protocol.errors import ConversationNotFoundError
from ._files import TRANSCRIPT, Files, entry_line, is_transcript, line_around
from ._transcript import Transcript


def forked(files: Files, id: str, new: str, at: str | None = None) -> Files:
    data = files[TRANSCRIPT] if at is None else _up_to(files[TRANSCRIPT], id, at)
    files = {**files, TRANSCRIPT: data + turn_closer(data, id)}
    old = re.compile(rb'("sessionId": ?")%b' % id.encode())
    return {
        name: old.sub(rb"\g<1>" + new.encode(), data) if is_transcript(name) else data
        for name, data in files.items()
    }


def _up_to(data: bytes, id: str, at: str) -> bytes:
    transcript, found = Transcript(io.BytesIO(data)), None
    if at in transcript.entries:
        at = transcript.end_of_output(at) or at
        found = line_of(data, at)
    if not found:
        raise ConversationNotFoundError(f"{id} has no message {at!r}. See read().")
    return data[: found[1]].rstrip() + b"\n" + entry_line("last-prompt", id, leafUuid=at)


def line_of(data: bytes, uuid: str) -> tuple[int, int] | None:
    """Where the entry with that uuid begins and ends."""
    found = re.search(rb'"uuid": ?"%b"' % re.escape(uuid.encode()), data)
    return line_around(data, found.start()) if found else None


def turn_closer(data: bytes, id: str) -> bytes:
    """What to add to a transcript that ends with typed output. Otherwise nothing.

    Its last entry is a tool's result, and the CLI would make up a reply to that as it resumed.
    """
    if b'"toolEndsTurn"' not in data:
        return b""
    transcript = Transcript(io.BytesIO(data))
    if not (transcript.leaf and transcript.entries[transcript.leaf].tool_ends_turn):
        return b""
    unseen = {"type": "structured_output", "data": None}
    return b"\n" * (not data.endswith(b"\n")) + leaf_entry(
        "attachment", id, transcript.leaf, attachment=unseen
    )


def beginning(id: str) -> bytes:
    """The least that the CLI will resume. The model sees nothing of it."""
    return leaf_entry("system", id, None, subtype="informational", content="", level="info")


def leaf_entry(kind: str, id: str, parent: str | None, **fields: object) -> bytes:
    place = {"uuid": str(uuid.uuid4()), "parentUuid": parent, "isSidechain": False}
    entry = entry_line(kind, id, **place, timestamp=datetime.now(UTC), **fields)
    return entry + entry_line("last-prompt", id, leafUuid=place["uuid"])
