"""Servers for the gateway to reach, all on loopback, and a client in the agent's place."""

import json
import ssl
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import h11
import trio
import trustme

from trio_claude.gateway._http import next_event

KEY = "sk-ant-api03-kumquat-medlar-quince"


@asynccontextmanager
async def serving(handle):
    """Yields the port."""

    async def quietly(stream):
        with suppress(trio.BrokenResourceError, h11.RemoteProtocolError):
            await handle(stream)

    async with trio.open_nursery() as nursery:
        [listener] = await nursery.start(partial(trio.serve_tcp, quietly, 0, host="127.0.0.1"))
        yield listener.socket.getsockname()[1]
        nursery.cancel_scope.cancel()


async def read_request(stream):
    http, body = h11.Connection(h11.SERVER), b""
    request = await next_event(http, stream)
    if not isinstance(request, h11.Request):
        raise trio.BrokenResourceError
    while isinstance(event := await next_event(http, stream), h11.Data):
        body += event.data
    return request, body


class Site:
    """Answers every request with `response`, and keeps them."""

    def __init__(self, body=b"hello", head=b"200 OK"):
        self.requests = []
        self.response = b"HTTP/1.1 %b\r\ncontent-length: %d\r\n\r\n%b" % (head, len(body), body)

    async def __call__(self, stream):
        self.requests.append(await read_request(stream))
        await stream.send_all(self.response)


async def splice(one, other):
    async def copy(source, sink):
        with suppress(trio.BrokenResourceError):
            async for data in source:
                await sink.send_all(data)
        nursery.cancel_scope.cancel()

    try:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(copy, one, other)
            nursery.start_soon(copy, other, one)
    finally:
        await trio.aclose_forcefully(other)


class Authority:
    def __init__(self, folder, *names):
        self.bundle, ca = str(folder / "ca.pem"), trustme.CA()
        ca.cert_pem.write_to_path(self.bundle)
        self._context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        ca.issue_cert(*names).configure_cert(self._context)

    def secured(self, handle):
        return lambda stream: handle(
            trio.SSLStream(stream, self._context, server_side=True, https_compatible=True)
        )


def to_port(port):
    async def handle(stream):
        await splice(stream, await trio.open_tcp_stream("127.0.0.1", port))

    return handle


class HostsProxy:
    """Whatever host is asked for, `handle` plays it."""

    def __init__(self, handle):
        self.requests = []
        self._handle = handle

    async def __call__(self, stream):
        self.requests.append((await read_request(stream))[0])
        await stream.send_all(b"HTTP/1.1 200 OK\r\n\r\n")
        await self._handle(stream)


def port_of(model):
    return int(model.url.rpartition(":")[2])


class Agent:
    """Calls a session's gateway as its Bash could."""

    def __init__(self, session, pid=None):
        pairs = Path(f"/proc/{pid or session.pid}/environ").read_text().split("\0")
        env = dict(pair.partition("=")[::2] for pair in pairs)
        self.socket = f"/proc/{pid or session.pid}/root{env['ANTHROPIC_UNIX_SOCKET']}"
        self.placeholder = env["ANTHROPIC_API_KEY"]

    async def open(self, target="/v1/messages", body=b"{}", method="POST", **headers):
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        fields = {
            "host": "x",
            "x_api_key": self.placeholder,
            "content_length": len(body),
            **headers,
        }
        lines = [f"{k.replace('_', '-')}: {v}\r\n" for k, v in fields.items() if v is not None]
        stream = await trio.open_unix_socket(self.socket)
        await stream.send_all(f"{method} {target} HTTP/1.1\r\n{''.join(lines)}\r\n".encode() + body)
        return stream

    async def call(self, *args, **kwargs):
        async with await self.open(*args, **kwargs) as stream:
            response = await stream.receive_some()
            await stream.send_eof() if not response.startswith(b"HTTP/1.1 200") else None
            return response + b"".join([data async for data in stream])

    async def status(self, *args, **kwargs):
        return int((await self.call(*args, **kwargs)).split()[1])
