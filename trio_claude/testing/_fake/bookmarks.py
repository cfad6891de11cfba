"""How far each of a fake's conversations has got in the script, so that a resume can go on."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import msgspec

from ..._protocol.values.encoding import to_json
from .._api import Json


class Bookmark(NamedTuple):
    id: str
    cwd: str
    position: int  # in the script, of the next reply
    total_cost_usd: float
    deferred: Json | None  # the tool call that a resume goes on with


class Bookmarks:
    """In memory until the fake is installed. From then on all its sessions share one file."""

    def __init__(self) -> None:
        self._kept: dict[str, Bookmark] = {}
        self._file: Path | None = None

    def share_in(self, directory: Path) -> None:
        if not (self._file and self._file.exists()):
            self._file = directory / "bookmarks.ndjson"
            self._file.touch()

    def add(self, bookmark: Bookmark) -> None:
        if self._file:  # which may be in another install's folder, and have gone with it
            with suppress(OSError), self._file.open("ab", buffering=0) as file:
                file.write(to_json(bookmark) + b"\n")
                return
        self._kept.pop(bookmark.id, None)
        self._kept[bookmark.id] = bookmark

    def newest_of(self, id: object) -> Bookmark | None:
        if self._file is None:
            return self._kept.get(str(id))
        return next((each for each in self.newest_first() if each.id == id), None)

    def newest_first(self) -> list[Bookmark]:
        lines = []
        with suppress(OSError):  # what follows the last newline is still being written
            lines = self._file.read_bytes().split(b"\n")[:-1] if self._file else []
        shared = (msgspec.json.decode(line, type=Bookmark) for line in lines)
        return [*self._kept.values(), *shared][::-1]
