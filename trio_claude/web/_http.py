"""The Starlette side of both protocols: reading a POST, refusing one, and giving a history."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import aclosing
from functools import partial
from typing import Literal, TypeAlias

from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response

from .._errors import ClaudeError, log
from .._options import checks
from .._protocol.errors import TooManyWaitingError
from .._protocol.values.encoding import to_json
from ..chats._view import View
from ._answer import Encoder
from ._owned import OwnedChats
from ._request import BadRequest, ChatRequest
from ._response import TurnResponse

OnDisconnect: TypeAlias = Literal["interrupt", "continue"]

MAX_BODY_BYTES = 32 * 1024 * 1024
PRIVATE = {"cache-control": "no-store"}

_check_on_disconnect = checks.one_of("interrupt", "continue")


async def respond_to(
    request: Request,
    chats: OwnedChats,
    parse: Callable[[bytes], tuple[ChatRequest, Encoder]],
    headers: Mapping[str, str],
    on_disconnect: OnDisconnect,
    max_body_bytes: int,
) -> Response:
    _check_on_disconnect("on_disconnect", on_disconnect)
    checks.count("max_body_bytes", max_body_bytes)
    try:
        asked, encoder = parse(await _json_body(request, max_body_bytes))
        turn = await chats.submit(asked)
    except BadRequest as refusal:
        return PlainTextResponse(str(refusal), refusal.status)
    except ClaudeError as error:
        return _unavailable(error)
    frames = chats.frames(asked.chat_id, turn, encoder)
    on_close = partial(chats.abandon, turn) if on_disconnect == "interrupt" else None
    return TurnResponse(frames, encoder.cut_off, headers, on_close)


async def history_of(chats: OwnedChats, chat_id: str, shape: Callable[[View], object]) -> Response:
    try:
        view = await chats.view(chat_id)
    except ClaudeError as error:
        return _unavailable(error)
    return Response(to_json(shape(view)), 200, PRIVATE, "application/json")


async def _json_body(request: Request, most: int) -> bytes:
    # Another site's page can send any other type without the browser asking us first.
    media_type = request.headers.get("content-type", "").partition(";")[0]
    if media_type.strip().lower() != "application/json":
        raise BadRequest("The Content-Type must be application/json.", 415)
    too_large = BadRequest(f"The body is larger than {most:,} bytes.", 413)
    if int(request.headers.get("content-length", 0)) > most:
        raise too_large
    body = bytearray()
    try:
        async with aclosing(request.stream()) as pieces:
            async for piece in pieces:
                body += piece
                if len(body) > most:
                    raise too_large
    except ClientDisconnect:
        raise BadRequest("The body was cut off.") from None
    return bytes(body)


def _unavailable(error: ClaudeError) -> Response:
    if isinstance(error, TooManyWaitingError):
        return PlainTextResponse("The server is full. Try again soon.", 503, {"retry-after": "5"})
    log.error("A chat cannot be served.", exc_info=error)
    return PlainTextResponse(f"The chat is not available ({type(error).__name__}).", 503)
