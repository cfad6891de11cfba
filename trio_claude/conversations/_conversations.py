"""`Conversations`: the same methods over the CLI's own files and over a store."""

from __future__ import annotations

import io
import os
import re
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias, TypeVar

import msgspec
import trio

from .._options import checks
from .._options.declaring import absolute
from .._options.store import ConversationInfo, Store
from .._process.folders import config_dir
from .._protocol.errors import ConversationNotFoundError
from .._protocol.messages.conversation import Message
from ._branching import forked
from ._files import TRANSCRIPT, Files, check_id, entry_line
from ._in_directory import InDirectory
from ._in_store import InStore
from ._transcript import Transcript

T = TypeVar("T")
Location: TypeAlias = str | os.PathLike[str] | Store

_SUBAGENT = re.compile(r"subagents/(?:.*/)?agent-(.+)\.jsonl")


class Conversations:
    """The conversations in a store, or in a config directory: by default, where the CLI looks.

    The work is done in a thread. A cancelled call returns at once, and may still take effect. An
    unknown id raises `ConversationNotFoundError`. In a store, changing a conversation that a
    session is writing raises `ConversationBusyError`.
    """

    def __init__(self, source: Location | None = None) -> None:
        self._source: InDirectory | InStore
        if isinstance(source, Store):
            self._source = InStore(source)
        else:
            config = config_dir(os.environ) if source is None else checks.path("source", source)
            self._source = InDirectory(Path(absolute(config)))

    async def list(
        self, cwd: str | os.PathLike[str] | None = None, limit: int | None = None
    ) -> Sequence[ConversationInfo]:
        """Return the newest first: all of them, or those that began in `cwd`."""
        if limit != 0:
            checks.optional(checks.count)("limit", limit)
        return await _in_thread(
            lambda: self._source.list(
                None if cwd is None else os.path.realpath(absolute(cwd)), limit
            )
        )

    async def read(
        self, id: str, *, subagent: str | None = None, whole: bool = False, raw: bool = False
    ) -> Sequence[Message]:
        """Return the messages that the model would see on resuming, in its order.

        With `whole`, return those before each compaction too. `subagent` is from `subagents`.
        With `raw`, a message's `raw` is its whole entry, which more than doubles the memory.
        """
        if subagent is not None:
            return await _in_thread(self._read_subagent, check_id(id), subagent, whole, raw)
        check_id(id)
        return await _in_thread(
            lambda: Transcript(self._source.lines(id), raw=raw).messages(whole=whole)
        )

    async def subagents(self, id: str) -> Sequence[str]:
        """Return the ids of the conversation's subagents."""
        return await _in_thread(self._subagents, check_id(id))

    async def fork(self, id: str, at: str | None = None) -> str:
        """Copy a conversation, up to the message with the uuid `at` if given. Returns its id."""
        return await _in_thread(self._fork, check_id(id), at)

    async def rename(self, id: str, title: str) -> None:
        """Set the title."""
        line = entry_line("custom-title", id, customTitle=checks.word("title", title))
        await _in_thread(self._source.append, check_id(id), line)

    async def tag(self, id: str, tag: str | None) -> None:
        """Set the tag, or with `None` remove it."""
        line = entry_line("tag", id, tag=checks.optional(checks.word)("tag", tag) or "")
        await _in_thread(self._source.append, check_id(id), line)

    async def delete(self, id: str) -> None:
        """Remove the conversation, with its subagents, large outputs and file history.

        In a store, that includes the CLI's own copy, if its sessions ran on this machine.
        """
        await _in_thread(self._source.delete, check_id(id))

    async def copy_to(self, id: str, other: Conversations | Location) -> None:
        """Copy it there under the same id. Raises `FileExistsError` if that id is taken."""
        target = other if isinstance(other, Conversations) else Conversations(other)
        files = await _in_thread(self._source.files, check_id(id))
        await _in_thread(target._source.create, id, files)  # noqa: SLF001 (its own class)

    def _read_subagent(self, id: str, subagent: str, whole: bool, raw: bool) -> Sequence[Message]:
        files = self._source.files(id)
        for name in files:
            if (found := _SUBAGENT.fullmatch(name)) and found[1] == subagent:
                call = None
                with suppress(KeyError, TypeError, msgspec.DecodeError):
                    call = msgspec.json.decode(files[f"{name[:-6]}.meta.json"])["toolUseId"]
                transcript = Transcript(io.BytesIO(files[name]), subagent=True, raw=raw)
                return transcript.messages(whole=whole, parent=call)
        if inline := _inline_subagents(files, raw).get(subagent):
            return inline[0].messages(whole=whole, parent=inline[1])
        raise ConversationNotFoundError(f"{id} has no subagent {subagent!r}. See subagents().")

    def _subagents(self, id: str) -> Sequence[str]:
        files = self._source.files(id)
        named = sorted(found[1] for found in map(_SUBAGENT.fullmatch, files) if found)
        return [*named, *_inline_subagents(files, False)]

    def _fork(self, id: str, at: str | None) -> str:
        new = str(uuid.uuid4())
        self._source.create(new, forked(self._source.files(id), id, new, at), beside=id)
        return new


def _inline_subagents(files: Files, raw: bool) -> dict[str, tuple[Transcript, str | None]]:
    data = files[TRANSCRIPT]
    has_any = re.search(rb'"isSidechain": ?true', data)
    return Transcript(io.BytesIO(data), raw=raw).inline_subagents() if has_any else {}


async def _in_thread(function: Callable[..., T], *args: object) -> T:
    return await trio.to_thread.run_sync(function, *args, abandon_on_cancel=True)
