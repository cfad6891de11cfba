"""One request and its response, on a connection from the agent's side. h11 does the parsing."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus

import h11
import trio

from .._groups import lone_error
from .._protocol.values.encoding import to_json

Headers = Iterable[tuple[bytes, bytes]]

_HEAD_LIMIT = 30.0
_LINGER = 2.0
_ONE_HOP = {
    *(b"connection", b"keep-alive", b"te", b"trailer", b"transfer-encoding", b"upgrade"),
    *(b"proxy-connection", b"proxy-authenticate", b"proxy-authorization", b"host", b"expect"),
}
_ERROR_TYPES = {403: "permission_error", 404: "not_found_error", 413: "request_too_large"}


class Refusal(Exception):
    """Raise this before a response has begun, and it is the response, in the API's own shape."""

    def __init__(self, status: int, reason: str, *, may_pass: bool = False) -> None:
        super().__init__(reason)
        self.status = status
        self.may_pass = may_pass


def end_to_end(headers: Headers) -> list[tuple[bytes, bytes]]:
    return [(name, value) for name, value in headers if name.lower() not in _ONE_HOP]


class Exchange:
    request: h11.Request

    def __init__(self, stream: trio.abc.Stream) -> None:
        self.stream = stream
        self._http = h11.Connection(h11.SERVER)

    def header(self, name: bytes) -> bytes:
        return b",".join(value for each, value in self.request.headers if each == name)

    @property
    def unparsed(self) -> bytes:
        return self._http.trailing_data[0]

    async def read_head(self) -> bool:
        with trio.move_on_after(_HEAD_LIMIT):
            if isinstance(event := await next_event(self._http, self.stream), h11.Request):
                self.request = event
                return True
        return False

    async def read_some(self) -> bytes:
        """The body's next piece, or nothing at its end."""
        if self._http.they_are_waiting_for_100_continue:
            await self._send(h11.InformationalResponse(status_code=100, headers=[]))
        event = await next_event(self._http, self.stream)
        return bytes(event.data) if isinstance(event, h11.Data) else b""

    @asynccontextmanager
    async def while_connected(self) -> AsyncIterator[None]:
        """Once the request has been read. The block is cancelled if the client goes away."""

        async def watch() -> None:
            await self._drain()
            nursery.cancel_scope.cancel()

        with lone_error():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(watch)
                yield
                nursery.cancel_scope.cancel()

    async def begin(self, status: int, headers: Headers = (), *, last: bool = True) -> None:
        reason = next((each.phrase for each in HTTPStatus if each == status), "")
        headers = [*headers, *[(b"connection", b"close")] * last]
        await self._send(h11.Response(status_code=status, headers=headers, reason=reason))

    async def write(self, data: bytes) -> None:
        await self._send(h11.Data(data))

    async def end(self) -> None:
        await self._send(h11.EndOfMessage())

    async def respond(self, status: int, body: object, headers: Headers = ()) -> None:
        data = to_json(body)
        about = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(data))]
        await self.begin(status, [*about, *headers])
        if not (hasattr(self, "request") and self.request.method == b"HEAD"):
            await self.write(data)
        await self.end()

    async def refuse(self, refusal: Refusal) -> None:
        """A response that has begun can only be broken off."""
        if self._http.our_state not in (h11.IDLE, h11.SEND_RESPONSE):
            return
        error = {"type": _ERROR_TYPES.get(refusal.status, "api_error"), "message": str(refusal)}
        retry = [(b"x-should-retry", b"true" if refusal.may_pass else b"false")]
        await self.respond(refusal.status, {"type": "error", "error": error}, retry)
        with trio.move_on_after(_LINGER):  # or a client that is still sending would miss that
            await self._drain()

    async def _drain(self) -> None:
        with suppress(trio.BrokenResourceError):
            while await self.stream.receive_some():
                pass

    async def _send(self, event: h11.Event) -> None:
        if data := self._http.send(event):
            await self.stream.send_all(data)


async def next_event(http: h11.Connection, stream: trio.abc.Stream) -> object:
    while (event := http.next_event()) is h11.NEED_DATA:
        http.receive_data(bytes(await stream.receive_some()))
    return event


async def serve(stream: trio.abc.Stream, answer: Callable[[Exchange], Awaitable[None]]) -> None:
    exchange = Exchange(stream)
    try:
        with suppress(trio.BrokenResourceError):
            try:
                if await exchange.read_head():
                    await answer(exchange)
            except h11.RemoteProtocolError as error:
                await exchange.refuse(Refusal(400, f"That is no HTTP request: {error}"))
            except Refusal as refusal:
                await exchange.refuse(refusal)
    finally:
        await trio.aclose_forcefully(stream)
