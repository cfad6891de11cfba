"""The MCP servers that the CLI connects to by itself."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias
from urllib.parse import urlsplit

import msgspec

from .._callbacks.mounted import McpServerObject
from .._errors import OptionsError
from .._protocol.values.base import present
from .._protocol.values.encoding import exact_json
from . import checks


def _timeout(name: str, value: Any) -> float:
    seconds = checks.amount(name, value)
    return (
        seconds if seconds >= 1 else checks.refuse(name, "at least 1, or the CLI ignores it", value)
    )


_COMMON = {"always_load": checks.flag, "timeout": checks.optional(_timeout)}


class McpStdioServer(msgspec.Struct, frozen=True, tag="stdio"):
    """An MCP server that the CLI starts as a child process. `repr` hides `args` and `env`.

    With `always_load`, the model has its tools without searching for them. `timeout` is the most
    seconds for one call, from 1 up.
    """

    command: str | os.PathLike[str]
    args: Sequence[str | os.PathLike[str]] = ()
    env: Mapping[str, str] = {}
    always_load: bool = False
    timeout: float | None = None

    def __post_init__(self) -> None:
        checks.apply(
            self,
            {
                "command": checks.path,
                "args": checks.list_of(checks.argument_or_path),
                "env": checks.environment(checks.argument),
                **_COMMON,
            },
        )

    def __repr__(self) -> str:
        args = "<hidden>" if self.args else "()"
        return f"McpStdioServer(command={self.command!r}, args={args}, env={self.env!r})"


class _RemoteServer(msgspec.Struct, frozen=True):
    url: str
    headers: Mapping[str, str] = {}
    always_load: bool = False
    timeout: float | None = None

    def __post_init__(self) -> None:
        checks.apply(
            self, {"url": _url, "headers": checks.dict_of(checks.text, checks.SecretMap), **_COMMON}
        )

    def __repr__(self) -> str:
        # Tokens turn up in a URL's user, path and query alike.
        parts = urlsplit(self.url)
        origin = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
        return f"{type(self).__name__}(url='{origin}/...', headers={self.headers!r})"


class McpHttpServer(_RemoteServer, frozen=True, tag="http"):
    """An MCP server reached over streamable HTTP. `repr` shows only the URL's origin."""


class McpSseServer(_RemoteServer, frozen=True, tag="sse"):
    """An MCP server reached over server-sent events. `repr` shows only the URL's origin."""


ExternalServer: TypeAlias = McpStdioServer | McpHttpServer | McpSseServer
McpServer: TypeAlias = ExternalServer | McpServerObject


external_server = checks.instance(
    ExternalServer,  # type: ignore[arg-type]
    "an McpStdioServer, McpHttpServer or McpSseServer",
)


def server_config(server: ExternalServer) -> dict[str, Any]:
    config: dict[str, Any] = exact_json("An MCP server", server)
    config["alwaysLoad"] = config.pop("always_load") or None
    config["timeout"] = server.timeout and round(server.timeout * 1000)
    return present(config)


def _url(name: str, value: Any) -> str:
    try:
        parts = urlsplit(checks.text(name, value))
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return str(value)
        problem = f"its scheme is {parts.scheme!r}" if parts.hostname else "it has no host"
    except ValueError:
        problem = "its type, host or port is malformed"
    raise OptionsError(
        f"An MCP server's url must be like http://host/path or https://host/path, but {problem}. "
        "For a local program, use McpStdioServer."
    )
