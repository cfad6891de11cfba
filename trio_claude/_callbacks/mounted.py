"""A server object from the official `mcp` package, run as a task of the session."""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, Protocol

import trio

from .._errors import log
from .._protocol.callbacks import limits, mcp
from .._protocol.callbacks.tool_results import uncut
from .._protocol.values.encoding import to_json


class McpServerObject(Protocol):
    """An `MCPServer` or low-level `Server` from the `mcp` package."""

    def run(self, *args: Any, **kwargs: Any) -> Any: ...


def is_server_object(value: object) -> bool:
    return any(cls.__module__.startswith("mcp.server.") for cls in type(value).__mro__)


class MountedServer:
    """Relays the CLI's MCP messages to a server object, and its answers back."""

    def __init__(
        self,
        server: McpServerObject,
        start_task: Callable[[Callable[[], Awaitable[None]]], None],
        notify: Callable[[mcp.Rpc], object],
    ) -> None:
        # An MCPServer has no public way to serve a pair of streams.
        self._server: Any = getattr(server, "_lowlevel_server", server)
        self._start_task = start_task
        self._notify = notify
        self._connection = trio.CancelScope()
        self._inbox: Any = None
        self._waiting: dict[object, trio.MemorySendChannel[mcp.Rpc]] = {}

    async def answer(self, message: mcp.Rpc) -> mcp.Rpc:
        # `initialize` is also how the CLI reconnects.
        if message.get("method") == "initialize" or self._inbox is None:
            self._connect()
        try:
            return await self._pass_on(message)
        except ValueError as error:  # pydantic's, for a message that is not JSON-RPC
            return mcp.rpc_error(message, mcp.INVALID_REQUEST, str(error))

    async def _pass_on(self, message: mcp.Rpc) -> mcp.Rpc:
        if "id" not in message or "method" not in message:
            self._tell(message)
            return mcp.rpc_result(message, {})
        self._waiting[message["id"]], answers = trio.open_memory_channel[mcp.Rpc](1)
        try:
            self._tell(message)
            return _whole(message, await answers.receive())
        finally:
            self._waiting.pop(message["id"], None)

    def _connect(self) -> None:
        import anyio

        self._connection.cancel()
        self._connection = trio.CancelScope()
        self._inbox, incoming = anyio.create_memory_object_stream[Any](math.inf)
        self._start_task(partial(self._serve, self._connection, self._inbox, incoming))

    def _tell(self, message: mcp.Rpc) -> None:
        from mcp.shared.message import SessionMessage
        from mcp.types import jsonrpc_message_adapter

        self._inbox.send_nowait(SessionMessage(jsonrpc_message_adapter.validate_python(message)))

    async def _serve(self, connection: trio.CancelScope, inbox: Any, incoming: Any) -> None:
        import anyio
        from mcp.server.lowlevel import NotificationOptions

        outgoing, outbox = anyio.create_memory_object_stream[Any](math.inf)
        with connection, inbox, incoming, outgoing, outbox:
            async with trio.open_nursery() as nursery:
                # The CLI listens only for the changes that a server says it may announce.
                changes = NotificationOptions(True, True, True)
                settings = self._server.create_initialization_options(changes)
                nursery.start_soon(self._server.run, incoming, outgoing, settings)
                async for sent in outbox:
                    self._relay(
                        sent.message.model_dump(mode="json", by_alias=True, exclude_none=True)
                    )

    def _relay(self, message: mcp.Rpc) -> None:
        if "method" not in message:
            if waiter := self._waiting.pop(message.get("id"), None):
                waiter.send_nowait(message)
        elif "id" in message:  # refused, or the server would wait for ever
            why = "A server mounted in process cannot send requests to the CLI."
            self._tell(mcp.rpc_error(message, mcp.METHOD_NOT_FOUND, why))
        else:
            self._notify(message)


def _whole(request: mcp.Rpc, answer: mcp.Rpc) -> mcp.Rpc:
    """The server's answer, in a form that the CLI does not cut."""
    match request["method"], answer:
        case "tools/list", {"result": {"tools": tools}}:
            for listed in tools:
                listed["_meta"] = limits.RESULT_META | listed.get("_meta", {})
        case "tools/call", {"result": {"content": _} as result}:
            return mcp.rpc_result(request, uncut(result))
        case "tools/call", {"error": {"message": why}} if limits.length(why) > limits.ERROR:
            return mcp.rpc_result(request, mcp.tool_output(why, is_error=True))
        case "resources/read", {"result": result} if (
            limits.length(to_json(result).decode()) > limits.RESOURCE
        ):
            log.warning(
                "The resource %s is over %d characters, so the CLI may give the model only its "
                "start and a file's path. Return it from a tool to pass on all of it.",
                request.get("params", {}).get("uri"),
                limits.RESOURCE,
            )
    return answer
