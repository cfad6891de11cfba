"""A cassette's file. Each reply follows an earlier one, and lists only what was new since that."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from ..._errors import CassetteError

VERSION = 1

Trail = tuple[str, ...]
Json = dict[str, Any]


class Take(NamedTuple):
    """A reply, and the `trail` of what the model had been told. An interrupt may cut it short."""

    trail: Trail
    details: str
    reply: Json
    unfinished: bool = False


class _Written(msgspec.Struct, kw_only=True):
    after: int | None = None  # an earlier one's position
    told: list[str]
    details: str = ""
    reply: Json
    unfinished: bool = False


class _Reply(msgspec.Struct):
    content: list[Json]


def read_cassette(path: str) -> list[Take]:
    takes: list[Take] = []
    try:
        document = json.loads(Path(path).read_text(encoding="utf-8-sig"))
        if (version := document["version"]) != VERSION:
            raise CassetteError(
                f"The cassette {path} has version {version!r}. Upgrade trio-claude."
            )
        for each in msgspec.convert(document["replies"], list[_Written]):
            msgspec.convert(each.reply, _Reply)
            before = () if each.after is None else takes[each.after].trail
            takes.append(Take((*before, *each.told), each.details, each.reply, each.unfinished))
    except FileNotFoundError:
        raise CassetteError(f'There is no cassette {path}. Record it with record="once".') from None
    except (
        OSError,
        ValueError,
        LookupError,
        TypeError,
        RecursionError,
        msgspec.MsgspecError,
    ) as error:
        raise CassetteError(
            f"Cannot read the cassette {path} ({type(error).__name__}: {error}). Mend it, or "
            'record it again with record="always".'
        ) from error
    return takes


def write_cassette(path: str, takes: Sequence[Take]) -> None:
    """Whole, or not at all."""
    replies, positions = [], dict[Trail, int]()
    for position, take in enumerate(takes):
        known = next((n for n in range(len(take.trail), 0, -1) if take.trail[:n] in positions), 0)
        after = {"after": positions[take.trail[:known]]} if known else {}
        ending = {"unfinished": True} if take.unfinished else {}
        asked = {**after, "told": take.trail[known:], "details": take.details}
        replies.append({**asked, "reply": take.reply, **ending})
        positions[take.trail] = position
    text = json.dumps({"version": VERSION, "replies": replies}, indent=2, ensure_ascii=False)
    target = Path(os.path.realpath(path))
    unfinished = target.with_name(f".{os.urandom(8).hex()}.partial")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            unfinished.write_text(text + "\n", encoding="utf-8", errors="backslashreplace")
            unfinished.replace(target)
        finally:
            unfinished.unlink(missing_ok=True)
    except OSError as error:
        raise CassetteError(f"Cannot write the cassette {path}: {error}") from error
