"""`Conversations`, as a caller outside trio holds it."""

from __future__ import annotations

from ..conversations import _conversations as real
from .faces import Face
from .proxies import Proxy, call_in_portal


class Conversations(Proxy):
    def __init__(self, face: Face, source: real.Location | None) -> None:
        super().__init__(face, real.Conversations(source))

    list = call_in_portal(real.Conversations.list)
    read = call_in_portal(real.Conversations.read)
    subagents = call_in_portal(real.Conversations.subagents)
    fork = call_in_portal(real.Conversations.fork)
    rename = call_in_portal(real.Conversations.rename)
    tag = call_in_portal(real.Conversations.tag)
    delete = call_in_portal(real.Conversations.delete)

    async def copy_to(self, id: str, other: Conversations | real.Location) -> None:
        target = other._real if isinstance(other, Proxy) else other
        await self._face.call(lambda: self._real.copy_to(id, target))
