"""The blocking `Conversations`."""

from __future__ import annotations

import os
from collections.abc import Sequence

from .._options.store import ConversationInfo
from .._portal.blocking import Blocking
from .._portal.proxies.conversations import ConversationsProxy
from .._protocol.messages.conversation import Message
from ..conversations._conversations import Location
from ._scope import OUTERMOST


class Conversations:
    """The conversations in a store, or in a config directory: by default, where the CLI looks.

    A call that times out may still take effect. An unknown id raises `ConversationNotFoundError`.
    In a store, changing a conversation that a session is writing raises `ConversationBusyError`.
    """

    def __init__(self, source: Location | None = None) -> None:
        self._proxy = ConversationsProxy(Blocking, source)

    def list(
        self,
        cwd: str | os.PathLike[str] | None = None,
        limit: int | None = None,
        *,
        timeout: float | None = None,
    ) -> Sequence[ConversationInfo]:
        """Return the newest first: all of them, or those that began in `cwd`."""
        return OUTERMOST.call(self._proxy.list(cwd, limit), timeout)

    def read(
        self,
        id: str,
        *,
        subagent: str | None = None,
        whole: bool = False,
        raw: bool = False,
        timeout: float | None = None,
    ) -> Sequence[Message]:
        """Return the messages that the model would see on resuming, in its order.

        With `whole`, return those before each compaction too. `subagent` is from `subagents`.
        With `raw`, a message's `raw` is its whole entry, which more than doubles the memory.
        """
        return OUTERMOST.call(
            self._proxy.read(id, subagent=subagent, whole=whole, raw=raw), timeout
        )

    def subagents(self, id: str, *, timeout: float | None = None) -> Sequence[str]:
        """Return the ids of the conversation's subagents."""
        return OUTERMOST.call(self._proxy.subagents(id), timeout)

    def fork(self, id: str, at: str | None = None, *, timeout: float | None = None) -> str:
        """Copy a conversation, up to the message with the uuid `at` if given. Returns its id."""
        return OUTERMOST.call(self._proxy.fork(id, at), timeout)

    def rename(self, id: str, title: str, *, timeout: float | None = None) -> None:
        """Set the title."""
        OUTERMOST.call(self._proxy.rename(id, title), timeout)

    def tag(self, id: str, tag: str | None, *, timeout: float | None = None) -> None:
        """Set the tag, or with `None` remove it."""
        OUTERMOST.call(self._proxy.tag(id, tag), timeout)

    def delete(self, id: str, *, timeout: float | None = None) -> None:
        """Remove the conversation, with its subagents, large outputs and file history."""
        OUTERMOST.call(self._proxy.delete(id), timeout)

    def copy_to(
        self, id: str, other: Conversations | Location, *, timeout: float | None = None
    ) -> None:
        """Copy it there under the same id. Raises `FileExistsError` if that id is taken."""
        target = other._proxy if isinstance(other, Conversations) else other  # noqa: SLF001
        OUTERMOST.call(self._proxy.copy_to(id, target), timeout)
