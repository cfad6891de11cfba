"""The Vercel AI SDK's UI message stream, which `useChat` speaks."""

from __future__ import annotations

from typing import Literal

from starlette.requests import Request
from starlette.responses import Response

from .._http import MAX_BODY_BYTES, PRIVATE, OnDisconnect, history_of, respond_to
from .._owned import AnyChats, OwnedChats
from .._response import TurnResponse
from ._history import ui_messages
from ._request import parse
from ._stream import encoder_for

__all__ = ["history", "reconnect", "respond"]

_HEADERS = {"x-vercel-ai-ui-message-stream": "v1"}


async def respond(
    request: Request,
    chats: AnyChats,
    *,
    owner: str,
    on_disconnect: OnDisconnect = "interrupt",
    sdk_version: Literal[6, 7] = 6,
    max_body_bytes: int = MAX_BODY_BYTES,
) -> Response:
    """Take the POST's newest prompt or decision into the chat `(owner, id)`, and stream its turn.

    `sdk_version` is the oldest `ai` package among your clients. With 7, text that a retry withdraws
    leaves the screen. If this call is cancelled, no turn is left running.
    """
    encoder, owned = encoder_for(sdk_version), OwnedChats(chats, owner)
    return await respond_to(
        request, owned, lambda body: (parse(body), encoder), _HEADERS, on_disconnect, max_body_bytes
    )


async def reconnect(
    chats: AnyChats, chat_id: str, *, owner: str, sdk_version: Literal[6, 7] = 6
) -> Response:
    """Stream the running answer from its start, or give 204. Closing this stream stops nothing."""
    encoder, owned = encoder_for(sdk_version), OwnedChats(chats, owner)
    if turn := await owned.current(chat_id):
        frames = owned.frames(chat_id, turn, encoder, rejoins=True)
        return TurnResponse(frames, encoder.cut_off, _HEADERS)
    return Response(None, 204, PRIVATE)


async def history(chats: AnyChats, chat_id: str, *, owner: str) -> Response:
    """A JSON list of `UIMessage`s. A running answer is left out, since `reconnect` has it."""
    return await history_of(OwnedChats(chats, owner), chat_id, ui_messages)
