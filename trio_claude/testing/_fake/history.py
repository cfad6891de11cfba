"""The conversation that one session of the fake is in: its id, its past and its transcript."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Mapping
from contextlib import suppress

import msgspec

from ..._protocol.decoding.lines import UNREADABLE
from ...conversations._deferred import DEFERRAL, deferred_call
from ...conversations._transcript import Transcript
from .._api import Json
from .bookmarks import Bookmark, Bookmarks

# A copy by `Conversations.fork` has an id that the fake has never seen, but keeps this field.
_SCRIPTED_IN = "scriptedIn"


class FakeHistory:
    """`read` gives the transcript at a path, which is how a session resumes from a store.

    `bookmark` is that of the conversation which is resumed, if this fake has had it.
    """

    def __init__(
        self, flags: Mapping[str, str], cwd: str, read: Callable[[str], bytes], marks: Bookmarks
    ) -> None:
        self._cwd = cwd
        self._marks = None if "--no-session-persistence" in flags else marks
        resume = flags.get("--resume", "")
        data = read(resume) if resume.endswith(".jsonl") else b""
        past, transcript = _entries(lines := data.splitlines()), Transcript(lines)
        self._parent = flags.get("--resume-session-at") or transcript.leaf
        self._uuids = set(past)
        origin = resume.rpartition("/")[2].removesuffix(".jsonl")
        found = []
        if "--continue" in flags:
            found = [each for each in marks.newest_first() if each.cwd == cwd]
            origin = found[0].id if found else ""
        elif origin:
            ids = origin, past.get(self._parent or "", {}).get(_SCRIPTED_IN)
            found = [*filter(None, map(marks.newest_of, ids))]
        self.bookmark = found[0] if found else None
        self.deferred = self.bookmark.deferred if self.bookmark else None
        if DEFERRAL.encode() in data or (data and not transcript.messages()):
            call = deferred_call(data, transcript.messages())
            self.deferred = msgspec.structs.asdict(call) if call else None
        forks = "--fork-session" in flags
        self.id = flags.get("--session-id") or ("" if forks else origin) or str(uuid.uuid4())
        self._copied = [*past.values()] if forks else []

    def mark(self, position: int, total_cost_usd: float, id: str | None = None) -> None:
        if self._marks:
            self._marks.add(
                Bookmark(id or self.id, self._cwd, position, total_cost_usd, self.deferred)
            )

    def clear(self) -> None:
        self.id, self._parent, self._copied = str(uuid.uuid4()), None, []

    def add(self, kind: str, message: Json, its_uuid: str | None) -> list[Json]:
        """Return the transcript's new entries. A fork's first come after a copy of its past."""
        if its_uuid in self._uuids:  # replayed after its original, which a reader would merge with
            its_uuid, message = None, message | {"id": f"{message.get('id')}_{len(self._uuids)}"}
        its_uuid = its_uuid or str(uuid.uuid4())
        entry = {"type": kind, "uuid": its_uuid, "parentUuid": self._parent, "message": message}
        entries = [*self._copied, entry | {"cwd": self._cwd, _SCRIPTED_IN: self.id}]
        self._parent, self._copied = its_uuid, []
        return [each | {"sessionId": self.id} for each in entries]

    def deferral(self, call: Json) -> Json:
        about = {"toolUseID": call["id"], "toolName": call["name"], "toolInput": call["input"]}
        return {"type": "attachment", "attachment": {"type": DEFERRAL, **about}}


def _entries(lines: list[bytes]) -> dict[str, Json]:
    entries = {}
    for line in lines:
        with suppress(*UNREADABLE, KeyError):  # such as a title, which is no part of the chain
            entry = msgspec.json.decode(line, type=Json)
            entries[entry["uuid"]] = entry
    return entries
