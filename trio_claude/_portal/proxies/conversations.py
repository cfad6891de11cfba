"""`Conversations`, held outside trio."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Self

from ..._options.store import ConversationInfo
from ..._protocol.messages.conversation import Message
from ...conversations import _conversations as real
from ...conversations._conversations import Location
from ..faces import Face


class ConversationsProxy:
    """Nothing is held open between calls, so each has a new face, and a fork does no harm."""

    def __init__(self, new_face: Callable[[], Face], source: Location | None) -> None:
        self._new_face = new_face
        self._real = real.Conversations(source)

    async def list(
        self, cwd: str | os.PathLike[str] | None = None, limit: int | None = None
    ) -> Sequence[ConversationInfo]:
        """Return the newest first: all of them, or those that began in `cwd`."""
        return await self._new_face().call(lambda: self._real.list(cwd, limit))

    async def read(
        self, id: str, *, subagent: str | None = None, whole: bool = False, raw: bool = False
    ) -> Sequence[Message]:
        """Return the messages that the model would see on resuming, in its order.

        With `whole`, return those before each compaction too. `subagent` is from `subagents`.
        With `raw`, a message's `raw` is its whole entry, which more than doubles the memory.
        """
        return await self._new_face().call(
            lambda: self._real.read(id, subagent=subagent, whole=whole, raw=raw)
        )

    async def subagents(self, id: str) -> Sequence[str]:
        """Return the ids of the conversation's subagents."""
        return await self._new_face().call(lambda: self._real.subagents(id))

    async def fork(self, id: str, at: str | None = None) -> str:
        """Copy a conversation, up to the message with the uuid `at` if given. Returns its id."""
        return await self._new_face().call(lambda: self._real.fork(id, at))

    async def rename(self, id: str, title: str) -> None:
        """Set the title."""
        await self._new_face().call(lambda: self._real.rename(id, title))

    async def tag(self, id: str, tag: str | None) -> None:
        """Set the tag, or with `None` remove it."""
        await self._new_face().call(lambda: self._real.tag(id, tag))

    async def delete(self, id: str) -> None:
        """Remove the conversation, with its subagents, large outputs and file history."""
        await self._new_face().call(lambda: self._real.delete(id))

    async def copy_to(self, id: str, other: Self | Location) -> None:
        """Copy it there under the same id. Raises `FileExistsError` if that id is taken."""
        target = other._real if isinstance(other, ConversationsProxy) else other
        await self._new_face().call(lambda: self._real.copy_to(id, target))
