"""The part of MCP that the CLI tunnels to the host: JSON-RPC for tools, and elicitation."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias

import msgspec

from ..messages.blocks import DocumentBlock, ImageBlock, Source, TextBlock
from ..values.base import CamelValue, Value
from ..values.encoding import to_json
from .limits import RESULT_META
from .tool_results import refuse_if_cut as refuse_if_cut
from .tool_results import uncut

Rpc: TypeAlias = dict[str, Any]

PYTHON_SERVER = "python"

INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
REQUEST_CANCELLED = -32800


class ElicitationRequest(Value, frozen=True):
    """An MCP server asks the user for input: a form per `requested_schema`, or a `url` to open."""

    server_name: str = msgspec.field(name="mcp_server_name")
    message: str = ""
    mode: str = "form"
    requested_schema: dict[str, Any] | None = None
    url: str | None = None


class ElicitationReply(Value, frozen=True):
    """The answer to an `ElicitationRequest`. `content` fills the form when accepting."""

    action: Literal["accept", "decline", "cancel"]
    content: Mapping[str, Any] | None = None


class _Params(CamelValue, frozen=True):
    name: str | None = None
    request_id: int | str | None = None
    protocol_version: str | None = None


class _Shape(Value, frozen=True):
    id: int | str | None = None
    method: str | None = None
    params: _Params = _Params()


class McpCall(Value, frozen=True):
    """A control request that carries a JSON-RPC message for one of the host's servers."""

    server_name: str
    message: Rpc

    def __post_init__(self) -> None:
        msgspec.convert(self.message, _Shape)  # so that its readers need not check it


class ToolHints(CamelValue, frozen=True):
    title: str | None = None
    read_only_hint: bool | None = None
    destructive_hint: bool | None = None
    idempotent_hint: bool | None = None
    open_world_hint: bool | None = None


def rpc_result(request: Rpc, result: Mapping[str, Any]) -> Rpc:
    # The CLI waits for an answer even to a notification, which has no id.
    return {"jsonrpc": "2.0", "id": request.get("id", 0), "result": result}


def rpc_error(request: Rpc, code: int, message: str) -> Rpc:
    error = {"code": code, "message": message}
    return {"jsonrpc": "2.0", "id": request.get("id", 0), "error": error}


def cancelled_id(message: Rpc) -> object | None:
    """The id of the call that this message withdraws, if that is what it does."""
    if message.get("method") != "notifications/cancelled":
        return None
    call_id: object = message.get("params", {}).get("requestId")
    return call_id


def server_greeting(request: Rpc) -> dict[str, Any]:
    return {
        "protocolVersion": request.get("params", {}).get("protocolVersion", "2025-06-18"),
        "capabilities": {"tools": {}},
        "serverInfo": {"name": PYTHON_SERVER, "version": "1"},
    }


def tool_listing(name: str, about: str, schema: Mapping[str, Any], hints: ToolHints) -> Rpc:
    return {
        "name": name,
        "description": about,
        "inputSchema": schema,
        "annotations": hints,
        "_meta": {"anthropic/alwaysLoad": True, **RESULT_META},  # else the model must search for it
    }


def tool_output(value: object, *, is_error: bool = False) -> dict[str, Any]:
    """Spell what a tool returned: text, blocks, or any other value as JSON."""
    parts: Sequence[object] = value if isinstance(value, list | tuple) else [value]
    if not any(isinstance(part, TextBlock | ImageBlock | DocumentBlock) for part in parts):
        parts = [] if value is None else [value]
    return uncut({"content": [_content(part) for part in parts], "isError": is_error})


def _content(part: object) -> dict[str, Any]:
    match part:
        case str(text) | TextBlock(text) | DocumentBlock(Source("text", data=str(text))):
            return {"type": "text", "text": text}
        case ImageBlock(Source("base64", media_type, data)):
            return {"type": "image", "mimeType": media_type, "data": data}
        case DocumentBlock(Source("base64", media_type, data), title):
            resource = {"uri": f"attachment:{title or ''}", "mimeType": media_type, "blob": data}
            return {"type": "resource", "resource": resource}
        case ImageBlock(source) | DocumentBlock(source):
            raise TypeError(f"A tool cannot return a {source.type!r} source. Return its bytes.")
        case _:
            return {"type": "text", "text": to_json(part).decode()}
