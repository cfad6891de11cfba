"""What a program has changed in a running CLI, for another that is to take its place."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import msgspec

from ..callbacks.permissions import PermissionUpdate
from ..values.salvage import salvage
from .frames import Reply
from .requests import CLAIM, Request, apply_settings

_LASTING = ("set_max_thinking_tokens", "mcp_set_servers", "mcp_toggle")
_IN_MEMORY = ("session", "cliArg")


class Changes:
    def __init__(self) -> None:
        self.claim: Mapping[str, Any] | None = None
        self.restriction: PermissionUpdate | None = None  # which no request can make again
        self._settings: dict[str, Any] = {}
        self._requests: dict[object, Request] = {}

    def requests(self) -> list[Request]:
        settings = [apply_settings(self._settings)] if self._settings else []
        return [*settings, *self._requests.values()]

    def server_of(self, tool: str) -> dict[str, Any]:
        """The MCP server that has this tool, if it was added late."""
        request = self._requests.get(("mcp_set_servers", None))
        servers = request.fields.get("servers", {}) if request else {}
        return {n: s for n, s in servers.items() if tool.startswith(f"mcp__{_in_a_name(n)}__")}

    def note_obeyed(self, request: Request) -> None:
        if request.subtype == CLAIM:
            self.claim = request.fields
        elif request.subtype == "apply_flag_settings":
            self._settings |= request.fields.get("settings", {})
        elif request.subtype in _LASTING:
            key = request.subtype, request.fields.get("serverName")
            self._requests.pop(key, None)  # to keep their order
            self._requests[key] = request

    def note_answer(self, reply: Reply) -> None:
        match reply.response:
            case {"updatedPermissions": list(updates)} | {
                "hookSpecificOutput": {"decision": {"updatedPermissions": list(updates)}}
            }:
                for update in salvage(msgspec.to_builtins(updates), list[PermissionUpdate]):
                    if update.destination in _IN_MEMORY and _restricts(update):
                        self.restriction = update


def _in_a_name(server: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", server)


def _restricts(update: PermissionUpdate) -> bool:
    if update.type == "addRules":
        return update.behavior != "allow"
    return update.type not in ("setMode", "addDirectories")
