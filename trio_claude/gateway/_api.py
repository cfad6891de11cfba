"""The Messages API as a session's CLI sees it."""

from __future__ import annotations

import hmac
from collections.abc import Callable
from functools import partial

import httpx

from .._errors import log
from ._cassettes.deck import Deck
from ._cassettes.player import Player
from ._client import Client
from ._credentials import Upstream
from ._http import Exchange, Refusal
from ._reaching_out import parsed, reaching_out

LARGEST_BODY = 32 * 1024 * 1024  # as for the API itself
_MOST_HELD = 4 * LARGEST_BODY

_MESSAGES, _COUNT = b"/v1/messages", b"/v1/messages/count_tokens"
# The starts of their names. None of these carries a credential, or a route.
_PASSED_HEADERS = (
    *(b"accept", b"anthropic-", b"content-type", b"content-encoding", b"user-agent", b"trace"),
    *(b"x-app", b"x-stainless-", b"x-claude-", b"x-client-", b"x-anthropic-"),
)


class Api:
    def __init__(
        self,
        upstream: Upstream,
        placeholder: str,
        client: Client,
        cassette: Deck | None,
        *,
        max_requests: int | None,
        web_access: bool,
    ) -> None:
        self.requests = 0
        self._upstream = upstream
        self._placeholder = placeholder.encode()
        self._client = client
        self._cassette = cassette
        self._max_requests = max_requests
        self._web_access = web_access
        self._held = 0  # bytes of bodies

    async def answer(self, exchange: Exchange) -> None:
        target, body = self._target_of(exchange), bytearray()
        try:
            await self._read(exchange, body)
            await self._pass_on(exchange, target, bytes(body))
        finally:
            self._held -= len(body)

    def _target_of(self, exchange: Exchange) -> bytes:
        """The placeholder shows that a request is the session's own: as its key, or in its path."""
        target, prefix = exchange.request.target, b""
        if not target.startswith(b"/v1/"):
            prefix, slash, rest = target[1:].partition(b"/")
            target = slash + rest
        shown = prefix, exchange.header(b"x-api-key"), exchange.header(b"authorization")[7:]
        if not any(hmac.compare_digest(each, self._placeholder) for each in shown):
            raise Refusal(403, "This Gateway serves only its own session.")
        is_served = target.removesuffix(b"?beta=true") in (_MESSAGES, _COUNT)
        if not is_served or exchange.request.method != b"POST":
            raise Refusal(404, "The Gateway serves only the Messages API.")
        return target

    async def _read(self, exchange: Exchange, body: bytearray) -> None:
        declared = int(exchange.header(b"content-length") or 0)
        while declared <= LARGEST_BODY and (data := await exchange.read_some()):
            body += data
            declared, self._held = max(declared, len(body)), self._held + len(data)
            if self._held > _MOST_HELD:
                raise Refusal(503, "The Gateway holds too many large requests.", may_pass=True)
        if declared > LARGEST_BODY:
            raise Refusal(413, f"The Gateway takes at most {LARGEST_BODY:,} bytes in a request.")

    async def _pass_on(self, exchange: Exchange, target: bytes, body: bytes) -> None:
        is_count, cassette = target.startswith(_COUNT), self._cassette
        if cassette or not self._web_access:
            if exchange.header(b"content-encoding"):
                raise Refusal(415, "The Gateway takes no compressed request.")
            request = parsed(body)
        for found in () if self._web_access else reaching_out(request):
            log.warning("The gateway refused a request with %r, which reaches the network.", found)
            raise Refusal(403, f"The Gateway refuses {found}, as the network is limited.")
        self.requests += not is_count
        if not is_count and self._max_requests and self.requests > self._max_requests:
            raise Refusal(
                403,
                f"This session has made the {self._max_requests} requests that "
                "Gateway(max_requests=) allows. Raise that, or ask for less.",
            )
        async with exchange.while_connected():
            if isinstance(cassette, Player) and is_count:
                await exchange.respond(200, {"input_tokens": len(body) // 4})
            elif cassette and not is_count:
                await cassette.answer(
                    exchange, request, partial(self._forward, exchange, target, body)
                )
            else:
                await self._forward(exchange, target, body)

    async def _forward(
        self,
        exchange: Exchange,
        target: bytes,
        body: bytes,
        see: Callable[[int, bytes], None] | None = None,
    ) -> None:
        ours = {name.encode(): value.encode() for name, value in self._upstream.headers.items()}
        ours |= {b"accept-encoding": b"identity"} if see else {}
        theirs = [
            (name, value)
            for name, value in exchange.request.headers
            if name.startswith(_PASSED_HEADERS) and name not in ours
        ]
        url = httpx.URL(self._upstream.url + target.decode())
        await self._client.forward(exchange, url, [*theirs, *ours.items()], body, see)
