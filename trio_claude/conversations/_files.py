"""A conversation as a set of files, named relative to the folder beside its transcript."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import TypeAlias, TypeVar

import msgspec

from .._options.store import Record
from .._protocol.decoding.lines import UNREADABLE
from .._protocol.values.encoding import to_json

T = TypeVar("T")
Files: TypeAlias = Mapping[str, bytes]

TRANSCRIPT = ""
_CUT = "trio-claude-cut"
ID = re.compile(r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")
SIDE_FILE = re.compile(r"(?:subagents|tool-results)(?:/\w[\w.-]*)+", re.ASCII)
# How a transcript tells the model of an output that was too large to show.
SAVED_OUTPUT = re.compile(rb'saved to:? (/(?:[^"\\]|\\[^n]){0,2000}?/)(tool-results/[\w-]+\.\w+)')


def check_id(id: object) -> str:
    if not (isinstance(id, str) and ID.fullmatch(id)):
        raise ValueError(f"A conversation's id is a UUID, such as result.session_id, not {id!r}.")
    return id


def is_transcript(name: str) -> bool:
    return name == TRANSCRIPT or (name.startswith("subagents/") and name.endswith(".jsonl"))


def entry_line(kind: str, id: str, **fields: object) -> bytes:
    return to_json({"type": kind, **fields, "sessionId": id}) + b"\n"


def line_around(data: bytes, position: int) -> tuple[int, int]:
    return data.rfind(b"\n", 0, position) + 1, data.find(b"\n", position) + 1 or len(data)


def entries_of(data: bytes, kind: str, shape: type[T]) -> Iterator[tuple[T, bytes]]:
    """The entries of a rare `type` that have this shape, each with its line."""
    for line in lines_with(data, b'"%b"' % kind.encode()):
        with suppress(*UNREADABLE):
            if (entry := msgspec.json.decode(line, type=dict)).get("type") == kind:
                yield msgspec.convert(entry, shape), line


def lines_with(data: bytes, mark: bytes) -> Iterator[bytes]:
    end = 0
    while (at := data.find(mark, end)) >= 0:
        start, end = line_around(data, at)
        yield data[start:end]


class _Cut(msgspec.Struct):
    version: int
    keep: int


def cut_record(keep: int) -> Record:
    """Drops all but so many bytes of the transcript so far, as for a prompt that is replaced."""
    return Record(_CUT, to_json(_Cut(1, keep)))


def files_of(records: Iterable[Record]) -> Files:
    """A transcript's records are appended to each other. Any other file's replace each other."""
    pieces: dict[str, list[bytes]] = defaultdict(list)
    for record in records:
        if is_transcript(record.name):
            pieces[record.name].append(record.data)
        elif record.name == _CUT:
            keep = msgspec.json.decode(record.data, type=_Cut).keep
            pieces[TRANSCRIPT] = [b"".join(pieces[TRANSCRIPT])[:keep]]
        else:
            pieces[record.name] = [record.data]
    return {n: b"".join(p) for n, p in pieces.items() if n == TRANSCRIPT or SIDE_FILE.fullmatch(n)}


def laid_out(files: Files, id: str, folder: str) -> dict[str, bytes]:
    """The files by their paths in `folder`, where the transcripts then say they are."""
    home = to_json(f"{folder}/{id}/")[1:-1]

    def moved(found: re.Match[bytes]) -> bytes:
        is_here = found[2].decode() in files
        return found[0].partition(b"/")[0] + home + found[2] if is_here else found[0]

    return {
        f"{id}/{name}" if name else f"{id}.jsonl": (
            SAVED_OUTPUT.sub(moved, data) if is_transcript(name) and len(files) > 1 else data
        )
        for name, data in files.items()
    }
