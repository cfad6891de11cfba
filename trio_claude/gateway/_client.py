"""The gateway's own connections, which keep to the host's proxy variables and CA bundle."""

from __future__ import annotations

import base64
import os
import ssl
from collections.abc import AsyncIterable, AsyncIterator, Callable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

import h11
import httpx
import trio

from .._callbacks.calling import run_in_thread
from .._errors import OptionsError
from ._http import Exchange, Headers, Refusal, end_to_end, next_event

_CONNECT_LIMIT = 30.0
_BUNDLES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE")


class Client:
    """Only connecting has a time limit. The agent's side has its own for the rest."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env
        self._transports: dict[tuple[str | None, bool], httpx.AsyncHTTPTransport] = {}

    async def prepare(self, url: httpx.URL) -> httpx.AsyncHTTPTransport:
        """Raises `OptionsError` for a proxy or a bundle that cannot be used."""
        proxy = self._proxy_for(url)
        key = str(proxy.url) if proxy else None, url.scheme == "https"
        if key not in self._transports:
            trusted = await self._trusted() if key[1] else _trusting_nobody()
            if proxy and proxy.url.scheme == "https":
                proxy.ssl_context = await self._trusted()
            limits = httpx.Limits(max_connections=None, keepalive_expiry=30)
            transport = httpx.AsyncHTTPTransport(trusted, proxy=proxy, limits=limits)
            self._transports.setdefault(key, transport)
        return self._transports[key]

    def _proxy_for(self, url: httpx.URL) -> httpx.Proxy | None:
        def variable(name: str) -> str:
            return self._env.get(name) or self._env.get(name.upper(), "")

        given = variable(f"{url.scheme}_proxy") or variable("all_proxy")
        if not given or proxy_bypass_environment(url.netloc.decode(), {"no": variable("no_proxy")}):
            return None
        with suppress(ValueError, httpx.InvalidURL):  # whose message would show its password
            proxy = httpx.Proxy(given if "://" in given else f"http://{given}")
            if proxy.url.scheme in ("http", "https"):
                return proxy
        raise OptionsError(f"A gateway's proxy for {url.scheme} must be an http or https URL.")

    async def _trusted(self) -> ssl.SSLContext:
        bundles = tuple((name, self._env[name]) for name in _BUNDLES if self._env.get(name))
        context: ssl.SSLContext = await run_in_thread(lambda: _trusting(bundles))
        return context

    async def forward(
        self,
        exchange: Exchange,
        url: httpx.URL,
        headers: Headers,
        body: bytes | AsyncIterable[bytes],
        see: Callable[[int, bytes], None] | None = None,
    ) -> None:
        """Pass the response on as it comes. Cancelling this closes the connection for it."""
        request = httpx.Request(
            exchange.request.method.decode(), url, headers=[*headers], content=body
        )
        try:
            response = await _send(await self.prepare(url), request)
            pieces = response.aiter_raw()
            try:
                await exchange.begin(response.status_code, end_to_end(response.headers.raw))
                async for data in pieces:
                    if see:
                        see(response.status_code, data)
                    await exchange.write(data)
            finally:
                await _abandon(pieces)
            await exchange.end()
        except (httpx.TransportError, ssl.SSLError, h11.LocalProtocolError, OptionsError) as error:
            raise _unreachable(url.netloc.decode(), error) from error

    async def connect(self, host: str, port: int) -> tuple[trio.abc.Stream, bytes]:
        """A stream to that port, and what has already come from it."""
        url = httpx.URL(scheme="https", host=host, port=port)
        target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        try:
            with trio.fail_after(_CONNECT_LIMIT):
                if (proxy := self._proxy_for(url)) is None:
                    return await trio.open_tcp_stream(host, port), b""
                return await self._through(proxy, target)
        except (
            *(OSError, OptionsError, h11.ProtocolError),
            *(trio.TooSlowError, trio.BrokenResourceError),
        ) as error:
            raise _unreachable(target, error) from error

    async def _through(self, proxy: httpx.Proxy, target: str) -> tuple[trio.abc.Stream, bytes]:
        is_secure, host = proxy.url.scheme == "https", proxy.url.host
        trusted = await self._trusted() if is_secure else None
        stream: trio.abc.Stream = await trio.open_tcp_stream(
            host, proxy.url.port or (443 if is_secure else 80)
        )
        try:
            if trusted:
                stream = trio.SSLStream(
                    stream, trusted, server_hostname=host, https_compatible=True
                )
            headers, http = [(b"host", target.encode())], h11.Connection(h11.CLIENT)
            if proxy.raw_auth:
                login = base64.b64encode(b":".join(proxy.raw_auth))
                headers.append((b"proxy-authorization", b"Basic " + login))
            await stream.send_all(
                http.send(h11.Request(method="CONNECT", target=target, headers=headers))
            )
            answer = await next_event(http, stream)
            if not (isinstance(answer, h11.Response) and 200 <= answer.status_code < 300):
                raise OSError(f"the host's proxy answered {getattr(answer, 'status_code', '')}")
        except BaseException:
            await trio.aclose_forcefully(stream)
            raise
        return stream, http.trailing_data[0]

    async def aclose(self) -> None:
        for transport in self._transports.values():
            await transport.aclose()


async def _send(transport: httpx.AsyncHTTPTransport, request: httpx.Request) -> httpx.Response:
    """httpx would leave a socket open if it were cancelled in the TLS handshake."""
    opened = []

    async def trace(event: str, about: dict[str, Any]) -> None:
        if event == "connection.connect_tcp.complete":
            opened.append(about["return_value"].get_extra_info("socket"))

    request.extensions = {"timeout": {"connect": _CONNECT_LIMIT}, "trace": trace}
    try:
        return await transport.handle_async_request(request)
    except BaseException:
        for socket in opened:
            socket.close()
        raise


async def _abandon(pieces: AsyncIterator[bytes]) -> None:
    """httpx nests generators, which only an error from the innermost read closes, all in turn."""
    with trio.CancelScope(shield=True) as scope, suppress(httpx.TransportError):
        scope.cancel()
        async for _ in pieces:
            pass


def _unreachable(host: str, error: Exception) -> Refusal:
    cause: BaseException = error
    while not str(cause) and (deeper := cause.__cause__ or cause.__context__):
        cause = deeper
    reason = str(cause) or type(error).__name__
    return Refusal(
        502,
        f"The Gateway could not connect to {host}: {reason}",
        may_pass="CERTIFICATE_VERIFY_FAILED" not in reason,
    )


@cache
def _trusting_nobody() -> ssl.SSLContext:
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


@cache  # since loading the certificates costs more than all else that a session's gateway does
def _trusting(bundles: tuple[tuple[str, str], ...]) -> ssl.SSLContext:
    context = httpx.create_ssl_context(trust_env=False)
    context.load_default_certs()
    for name, path in bundles:
        try:
            context.load_verify_locations(**{"capath" if os.path.isdir(path) else "cafile": path})
        except OSError as error:
            raise OptionsError(f"Cannot load the CA bundle {path} of {name}: {error}") from error
    return context
