"""The control requests that a `Session` offers, apart from `interrupt`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar, cast

import msgspec

from .._errors import ControlError, OptionsError
from .._options import checks, values
from .._options.options import Options
from .._options.servers import ExternalServer, external_server, server_config
from .._protocol.callbacks.permissions import PermissionMode
from .._protocol.control import requests
from .._protocol.control.replies import (
    ContextUsage,
    McpChanges,
    McpStatus,
    RewindResult,
    SessionUsage,
    UsageReply,
)
from .._protocol.messages.system import McpServerStatus
from .._protocol.state import CONTINUATION
from .._protocol.values.salvage import salvage

T = TypeVar("T")


class Controls(ABC):
    """Each of these works during a turn too, and raises `ControlError` if the CLI refuses it or
    takes longer than `Options.control_timeout`. A cancelled one may still take effect.
    """

    _options: Options
    _own_servers: Sequence[str]  # the MCP servers in this process

    @abstractmethod
    async def _request(self, request: requests.Request) -> dict[str, Any]: ...

    async def set_model(self, model: str | None) -> None:
        """Use another model from the next API request on; `None` is the CLI's default."""
        await self._request(requests.set_model(checks.optional(checks.word)("model", model)))

    async def set_permission_mode(self, mode: PermissionMode | str) -> None:
        """Change what the CLI does about tool calls that no rule covers."""
        await self._request(
            requests.set_permission_mode(checks.one_of(*PermissionMode)("mode", mode))
        )

    async def set_max_thinking_tokens(self, tokens: int | None) -> None:
        """Set the budget of a model that takes one: 0 for no thinking, `None` for the default."""
        limit = tokens if tokens in (0, None) else checks.count("tokens", tokens)
        await self._request(requests.set_max_thinking_tokens(limit))

    async def update_settings(self, settings: Mapping[str, Any]) -> None:
        """Add settings to those of `Options`. A top-level key replaces that of an earlier call."""
        checked = values.settings(
            "settings", checks.instance(Mapping, "a dict")("settings", settings)
        )
        if "sandbox" in checked:
            raise OptionsError(
                "A sandbox is checked only as a session starts. Use Options.sandbox."
            )
        await self._request(requests.apply_settings(checked))

    async def rename(self, title: str) -> None:
        """Give the conversation a title."""
        await self._request(requests.rename(checks.word("title", title)))

    async def withdraw(self, prompt_id: str) -> bool:
        """Drop one prompt from `send` that has not started yet. Returns whether it could."""
        return (await self._request(requests.withdraw(prompt_id))).get("cancelled") is True

    async def set_mcp_servers(self, servers: Mapping[str, ExternalServer]) -> McpChanges:
        """Connect to these in place of an earlier call's. Those of `Options` stay as they are."""
        ours = self._own_servers
        given = checks.dict_of(external_server)("servers", servers)
        for name in given.keys() & {*ours, *self._options.mcp_servers}:
            raise OptionsError(f"Options already has an MCP server {name!r}. Use another name.")
        spelt = {name: server_config(server) for name, server in given.items()}
        return await self._typed(requests.set_mcp_servers(spelt, ours), McpChanges)

    async def mcp_status(self) -> list[McpServerStatus]:
        """Return each MCP server's state, with its tools or the reason that it failed."""
        return (await self._typed(requests.MCP_STATUS, McpStatus)).mcp_servers

    async def reconnect_mcp_server(self, name: str) -> None:
        """Connect again to an MCP server that failed or went away."""
        await self._request(requests.mcp_reconnect(name))

    async def toggle_mcp_server(self, name: str, enabled: bool) -> None:
        """Switch an MCP server and its tools on or off."""
        await self._request(requests.mcp_toggle(name, enabled))

    async def usage(self) -> SessionUsage:
        """Return the cost so far. Unlike `total_cost_usd`, it moves in the middle of a turn."""
        return (await self._typed(requests.USAGE, UsageReply)).session

    async def context_usage(self) -> ContextUsage:
        """Return how full the context window is, and with what."""
        return await self._typed(requests.CONTEXT_USAGE, ContextUsage)

    async def rewind_files(self, prompt_id: str, *, dry_run: bool = False) -> RewindResult:
        """Undo the agent's edits since the turn with this `Turn.prompt_id` began.

        Needs `Options.enable_file_checkpointing`. What Bash commands changed is not tracked.
        """
        if prompt_id == CONTINUATION:
            raise ControlError(
                "A continued turn has no prompt of its own to rewind to. Pass the prompt_id of "
                "the turn that was deferred."
            )
        return await self._typed(requests.rewind_files(prompt_id, dry_run), RewindResult)

    async def stop_task(self, task_id: str) -> None:
        """Stop the subagent or background command that a `TaskStartedMessage` announced."""
        await self._request(requests.stop_task(task_id))

    async def control(
        self, subtype: str, fields: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """Send any control request, and return its reply. Both are in the CLI's own spelling."""
        return await self._request(requests.Request(subtype, fields or {}))

    async def _typed(self, request: requests.Request, reply_type: type[T]) -> T:
        try:
            return cast(T, salvage(await self._request(request), reply_type))
        except msgspec.ValidationError as error:
            raise ControlError(
                f"The reply to {request.subtype!r} has a shape this release does not know "
                f"({error}). Session.control returns it untyped."
            ) from error
