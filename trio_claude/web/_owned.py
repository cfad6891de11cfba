"""One owner's chats, under trio or asyncio. All that the web does to a chat goes through here."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import TypeAlias, TypeVar

from .._portal.bridge import SHARE_BYTES, Bridge, feed_from
from .._portal.faces import Face
from .._portal.proxies.chats import Chats as AioChats
from .._protocol.messages.conversation import UserMessage
from ..chats._chats import Chats
from ..chats._keys import conversation_id
from ..chats._turn import ChatTurn
from ..chats._view import View, view_of
from ._answer import Encoder
from ._frames import TurnFrames
from ._request import NOT_PENDING, BadRequest, ChatRequest

T = TypeVar("T")

AnyChats: TypeAlias = Chats | AioChats


class OwnedChats:
    def __init__(self, chats: AnyChats, owner: str) -> None:
        if not isinstance(owner, str):
            raise TypeError(f"owner is the signed-in user's id, a str, not {owner!r}.")
        if not owner:
            raise ValueError("owner is empty, so all such users would share their chats.")
        if not isinstance(chats, AnyChats):
            raise TypeError(
                f"chats must be from chats.open_chats or aio.open_chats, not {chats!r}."
            )
        self._owner = owner
        self._face: Face | None = chats._face if isinstance(chats, AioChats) else None
        self._chats = chats._real if isinstance(chats, AioChats) else chats

    async def view(self, chat_id: str) -> View:
        return await self._call(partial(self._chats._view, (self._owner, chat_id)))

    async def current(self, chat_id: str) -> ChatTurn | None:
        async def find() -> ChatTurn | None:
            return self._chats._current(conversation_id((self._owner, chat_id)))

        return await self._call(find)

    async def submit(self, request: ChatRequest) -> ChatTurn:
        """Put its turn in line, and do not wait for that to begin."""
        return await self._call(partial(self._submit, request), undo=ChatTurn.abandon)

    def abandon(self, turn: ChatTurn) -> None:
        if self._face:
            self._face.portal.tell(turn.abandon)
        else:
            turn.abandon()

    def frames(
        self, chat_id: str, turn: ChatTurn, encoder: Encoder, *, rejoins: bool = False
    ) -> AsyncIterator[bytes]:
        async def before() -> View:
            if turn.verdict or encoder.needs_history:
                return await self._chats._view((self._owner, chat_id), turn)
            return view_of(turn.conversation, b"", turn)

        frames = TurnFrames(turn, before, encoder, rejoins)
        if self._face is None:
            return frames
        return Bridge(self._face, feed_from(lambda: frames, SHARE_BYTES, lambda one: len(one[0])))

    async def _submit(self, request: ChatRequest) -> ChatTurn:
        chats, key, prompt = self._chats, (self._owner, request.chat_id), request.prompt
        view = None
        if request.verdicts or chats._current(conversation_id(key)):
            view = await chats._view(key)
        had = [each.id for each in view.messages if isinstance(each, UserMessage)] if view else []
        if prompt and not (request.verdicts and prompt.id in had):
            # An edit would only wait for an answer that it then throws away.
            if_busy = "interrupt" if prompt.id in had else "wait"
            return await chats._submit(key, prompt.content, prompt.id, if_busy)
        for call in view.pending if view else ():
            verdict = request.verdicts.get(call.id)
            if verdict and (turn := await chats._submit_decision(key, call.id, verdict)):
                return turn
        raise BadRequest(NOT_PENDING, 409)

    async def _call(
        self, work: Callable[[], Awaitable[T]], undo: Callable[[T], object] | None = None
    ) -> T:
        return await (self._face.call(work, undo) if self._face else work())
