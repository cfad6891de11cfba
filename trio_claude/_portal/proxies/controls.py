"""The control requests of a `Session` that is held outside trio."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..._options.servers import ExternalServer
from ..._protocol.callbacks.permissions import PermissionMode
from ..._protocol.control.replies import ContextUsage, McpChanges, RewindResult, SessionUsage
from ..._protocol.messages.system import McpServerStatus
from ..._session import session
from ..faces import Face


class Controls:
    _face: Face
    _real: session.Session

    async def set_model(self, model: str | None) -> None:
        """Use another model from the next API request on; `None` is the CLI's default."""
        await self._face.call(lambda: self._real.set_model(model))

    async def set_permission_mode(self, mode: PermissionMode | str) -> None:
        """Change what the CLI does about tool calls that no rule covers."""
        await self._face.call(lambda: self._real.set_permission_mode(mode))

    async def set_max_thinking_tokens(self, tokens: int | None) -> None:
        """Set the budget of a model that takes one: 0 for no thinking, `None` for the default."""
        await self._face.call(lambda: self._real.set_max_thinking_tokens(tokens))

    async def update_settings(self, settings: Mapping[str, Any]) -> None:
        """Add settings to those of `Options`. A top-level key replaces that of an earlier call."""
        await self._face.call(lambda: self._real.update_settings(settings))

    async def rename(self, title: str) -> None:
        """Give the conversation a title."""
        await self._face.call(lambda: self._real.rename(title))

    async def withdraw(self, prompt_id: str) -> bool:
        """Drop one prompt from `send` that has not started yet. Returns whether it could."""
        return await self._face.call(lambda: self._real.withdraw(prompt_id))

    async def set_mcp_servers(self, servers: Mapping[str, ExternalServer]) -> McpChanges:
        """Connect to these in place of an earlier call's. Those of `Options` stay as they are."""
        return await self._face.call(lambda: self._real.set_mcp_servers(servers))

    async def mcp_status(self) -> list[McpServerStatus]:
        """Return each MCP server's state, with its tools or the reason that it failed."""
        return await self._face.call(self._real.mcp_status)

    async def reconnect_mcp_server(self, name: str) -> None:
        """Connect again to an MCP server that failed or went away."""
        await self._face.call(lambda: self._real.reconnect_mcp_server(name))

    async def toggle_mcp_server(self, name: str, enabled: bool) -> None:
        """Switch an MCP server and its tools on or off."""
        await self._face.call(lambda: self._real.toggle_mcp_server(name, enabled))

    async def usage(self) -> SessionUsage:
        """Return the cost so far. Unlike `total_cost_usd`, it moves in the middle of a turn."""
        return await self._face.call(self._real.usage)

    async def context_usage(self) -> ContextUsage:
        """Return how full the context window is, and with what."""
        return await self._face.call(self._real.context_usage)

    async def rewind_files(self, prompt_id: str, *, dry_run: bool = False) -> RewindResult:
        """Undo the agent's edits since the turn with this `Turn.prompt_id` began.

        Needs `Options.enable_file_checkpointing`. What Bash commands changed is not tracked.
        """
        return await self._face.call(lambda: self._real.rewind_files(prompt_id, dry_run=dry_run))

    async def stop_task(self, task_id: str) -> None:
        """Stop the subagent or background command that a `TaskStartedMessage` announced."""
        await self._face.call(lambda: self._real.stop_task(task_id))

    async def control(
        self, subtype: str, fields: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """Send any control request, and return its reply. Both are in the CLI's own spelling."""
        return await self._face.call(lambda: self._real.control(subtype, fields))
