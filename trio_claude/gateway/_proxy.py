"""The HTTP proxy of a sandbox whose network is limited. It reaches only the named hosts."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Self

import httpx
import trio

from .._errors import log
from ._client import Client
from ._http import Exchange, Refusal, end_to_end

# In the sandbox's own network, where every port is free.
PORT = 3129

_LOOPBACK = ("localhost", "127.0.0.1", "::1")


def proxy_variables(hosts: Sequence[str]) -> dict[str, str]:
    """The agent's own servers are reached directly, unless a name could mean one of the host's."""
    named = {each.rpartition(":")[0].strip("[]") for each in hosts}
    direct = "" if named.intersection(_LOOPBACK) else ",".join(_LOOPBACK)
    variables = dict.fromkeys(("http_proxy", "https_proxy"), f"http://127.0.0.1:{PORT}")
    variables |= {"no_proxy": direct, "all_proxy": ""}
    return variables | {name.upper(): value for name, value in variables.items()}


class Proxy:
    def __init__(self, hosts: Sequence[str], client: Client) -> None:
        self._hosts = hosts
        self._client = client

    async def answer(self, exchange: Exchange) -> None:
        target, is_tunnel = exchange.request.target.decode(), exchange.request.method == b"CONNECT"
        try:
            url = httpx.URL(f"tunnel://{target}" if is_tunnel else target)
            host, port = url.raw_host.decode(), url.port or (0 if is_tunnel else 80)
            if not (url.host and re.fullmatch(r"[\w.:-]+", host)):  # which all read in one way
                raise ValueError("its host is no name")
        except (httpx.InvalidURL, ValueError) as error:
            raise Refusal(400, f"The proxy cannot read that address: {error}") from None
        if not (self._allows(host, port) and (is_tunnel or url.scheme == "http")):
            log.warning("The sandbox was refused a connection to %r.", f"{host:.255}:{port}")
            raise Refusal(403, f"{host}:{port} is not among the hosts of Bubblewrap(network=).")
        if is_tunnel:
            return await self._tunnel(exchange, host, port)
        await self._forward(exchange, url)

    def _allows(self, host: str, port: int) -> bool:
        wanted = (f"[{host}]:{port}" if ":" in host else f"{host.removesuffix('.')}:{port}").lower()
        return any(
            wanted.endswith(each[1:]) if each.startswith("*.") else wanted == each
            for each in self._hosts
        )

    async def _forward(self, exchange: Exchange, url: httpx.URL) -> None:
        headers = end_to_end(exchange.request.headers)
        if exchange.header(b"transfer-encoding") or int(exchange.header(b"content-length") or 0):
            return await self._client.forward(exchange, url, headers, _Body(exchange))
        async with exchange.while_connected():
            await self._client.forward(exchange, url, headers, b"")

    async def _tunnel(self, exchange: Exchange, host: str, port: int) -> None:
        while await exchange.read_some():
            pass
        far, early = await self._client.connect(host, port)

        async def copy(source: trio.abc.Stream, sink: trio.abc.Stream, data: bytes) -> None:
            with suppress(trio.BrokenResourceError):
                while data := data or bytes(await source.receive_some()):
                    await sink.send_all(data)
                    data = b""
            nursery.cancel_scope.cancel()

        try:
            await exchange.begin(200, last=False)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(copy, exchange.stream, far, exchange.unparsed)
                nursery.start_soon(copy, far, exchange.stream, early)
        finally:
            await trio.aclose_forcefully(far)


class _Body:
    """It may be of any size, so it is passed on as it comes."""

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> bytes:
        if data := await self._exchange.read_some():
            return data
        raise StopAsyncIteration
