"""`Options.gateway`: serves one session's CLI, from before it starts until it is gone."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial

import trio

from .._options.launching import hosts_of
from .._options.options import Options
from .._process.launch import Launch, Listeners
from .._protocol.state import Prompt
from .._session.seam.extension import Extension
from ._gateway import Gateway, shelf_of

try:
    import httpx

    from ._api import Api
    from ._cassettes.player import Player
    from ._cassettes.recorder import CassetteRecorder
    from ._client import Client
    from ._credentials import Upstream, exposed_in, upstream_of, without_key
    from ._http import Exchange, serve
    from ._proxy import PORT, Proxy, proxy_variables
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        f'A Gateway needs {error.name}. Run `pip install "trio-claude[gateway]"`.'
    ) from error

_MOST_CONNECTIONS = 256


async def with_gateway(options: Options) -> tuple[Options, list[Extension]]:
    """The options for a CLI that knows no key, and the extensions that serve it."""
    gateway, hosts = options.gateway, hosts_of(options.launcher)
    assert isinstance(gateway, Gateway)
    shelf, placeholder = shelf_of(gateway), f"gateway-placeholder-{os.urandom(16).hex()}"
    replays = bool(shelf and await trio.to_thread.run_sync(shelf.load))
    upstream = upstream_of(options, gateway, needs_key=not replays)
    options = without_key(options, upstream, placeholder)
    client, cassette = Client(upstream.env), None
    if not replays:
        await client.prepare(httpx.URL(upstream.url))
    if shelf:
        cassette = (Player if replays else CassetteRecorder)(shelf, options, upstream.secrets())
        options = options.with_env(CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1")  # such as titles
    if hosts is not None:
        options = options.with_env(**proxy_variables(hosts))
    web_access = hosts is None if gateway.web_access is None else gateway.web_access
    api = Api(
        upstream,
        placeholder,
        client,
        cassette,
        max_requests=gateway.max_requests,
        web_access=web_access,
    )
    serving = Serving(api, None if hosts is None else Proxy(hosts, client), client, upstream)
    return options, [*filter(None, [cassette]), serving]


class Serving(Extension):
    def __init__(self, api: Api, proxy: Proxy | None, client: Client, upstream: Upstream) -> None:
        self._api = api
        self._proxy = proxy
        self._client = client
        self._upstream = upstream

    @asynccontextmanager
    async def open(self, launch: Launch) -> AsyncIterator[Launch]:
        try:
            async with trio.open_nursery() as self._nursery:
                yield self._served(launch)
                self._nursery.cancel_scope.cancel()
        finally:
            with trio.move_on_after(0.5, shield=True):  # it only closes sockets
                await self._client.aclose()

    async def reopen(self, launch: Launch, session_id: str) -> Launch:
        return self._served(launch)

    async def before_turn(self, prompt: Prompt) -> None:
        if prompt.is_own_command:  # the pool clears this CLI for another session
            self._api.requests = 0

    def _served(self, launch: Launch) -> Launch:
        for name, option in (("settings.json", "settings"), ("mcp-config.json", "mcp_servers")):
            if self._upstream.is_in(launch.files.get(name, b"").decode()):
                raise exposed_in(option)
        path = f"{launch.private_dir}/gateway.sock"
        listeners: Listeners = {path: partial(self._take, self._api.answer)}
        if self._proxy:
            listeners[PORT] = partial(self._take, self._proxy.answer)
        return dataclasses.replace(
            launch,
            env=launch.env | {"ANTHROPIC_UNIX_SOCKET": path},
            files=launch.files | {"gateway": b""},  # so that the folder is made
            listeners=listeners,
            withheld=[name for name in os.environ if _is_credential(name, self._upstream)],
        )

    def _take(self, answer: Callable[[Exchange], Awaitable[None]], stream: trio.abc.Stream) -> None:
        is_full = len(self._nursery.child_tasks) >= _MOST_CONNECTIONS
        work = trio.aclose_forcefully if is_full else partial(serve, answer=answer)
        self._nursery.start_soon(work, stream, name="trio_claude gateway")


def _is_credential(name: str, upstream: Upstream) -> bool:
    return name.startswith(("ANTHROPIC_", "CLAUDE_")) or upstream.is_in(os.environ[name])
