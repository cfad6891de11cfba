"""The control requests of a blocking `Session`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .._options.servers import ExternalServer
from .._portal.proxies import session
from .._protocol.callbacks.permissions import PermissionMode
from .._protocol.control.replies import ContextUsage, McpChanges, RewindResult, SessionUsage
from .._protocol.messages.system import McpServerStatus
from ._scope import Scope


class Controls:
    _proxy: session.Session
    _scope: Scope

    def set_model(self, model: str | None, *, timeout: float | None = None) -> None:
        """Use another model from the next API request on; `None` is the CLI's default."""
        self._scope.call(self._proxy.set_model(model), timeout)

    def set_permission_mode(
        self, mode: PermissionMode | str, *, timeout: float | None = None
    ) -> None:
        """Change what the CLI does about tool calls that no rule covers."""
        self._scope.call(self._proxy.set_permission_mode(mode), timeout)

    def set_max_thinking_tokens(self, tokens: int | None, *, timeout: float | None = None) -> None:
        """Set the budget of a model that takes one: 0 for no thinking, `None` for the default."""
        self._scope.call(self._proxy.set_max_thinking_tokens(tokens), timeout)

    def update_settings(self, settings: Mapping[str, Any], *, timeout: float | None = None) -> None:
        """Add settings to those of `Options`. A top-level key replaces that of an earlier call."""
        self._scope.call(self._proxy.update_settings(settings), timeout)

    def rename(self, title: str, *, timeout: float | None = None) -> None:
        """Give the conversation a title."""
        self._scope.call(self._proxy.rename(title), timeout)

    def withdraw(self, prompt_id: str, *, timeout: float | None = None) -> bool:
        """Drop one prompt from `send` that has not started yet. Returns whether it could."""
        return self._scope.call(self._proxy.withdraw(prompt_id), timeout)

    def set_mcp_servers(
        self, servers: Mapping[str, ExternalServer], *, timeout: float | None = None
    ) -> McpChanges:
        """Connect to these in place of an earlier call's. Those of `Options` stay as they are."""
        return self._scope.call(self._proxy.set_mcp_servers(servers), timeout)

    def mcp_status(self, *, timeout: float | None = None) -> list[McpServerStatus]:
        """Return each MCP server's state, with its tools or the reason that it failed."""
        return self._scope.call(self._proxy.mcp_status(), timeout)

    def reconnect_mcp_server(self, name: str, *, timeout: float | None = None) -> None:
        """Connect again to an MCP server that failed or went away."""
        self._scope.call(self._proxy.reconnect_mcp_server(name), timeout)

    def toggle_mcp_server(self, name: str, enabled: bool, *, timeout: float | None = None) -> None:
        """Switch an MCP server and its tools on or off."""
        self._scope.call(self._proxy.toggle_mcp_server(name, enabled), timeout)

    def usage(self, *, timeout: float | None = None) -> SessionUsage:
        """Return the cost so far. Unlike `total_cost_usd`, it moves in the middle of a turn."""
        return self._scope.call(self._proxy.usage(), timeout)

    def context_usage(self, *, timeout: float | None = None) -> ContextUsage:
        """Return how full the context window is, and with what."""
        return self._scope.call(self._proxy.context_usage(), timeout)

    def rewind_files(
        self, prompt_id: str, *, dry_run: bool = False, timeout: float | None = None
    ) -> RewindResult:
        """Undo the agent's edits since the turn with this `Turn.prompt_id` began.

        Needs `Options.enable_file_checkpointing`. What Bash commands changed is not tracked.
        """
        return self._scope.call(self._proxy.rewind_files(prompt_id, dry_run=dry_run), timeout)

    def stop_task(self, task_id: str, *, timeout: float | None = None) -> None:
        """Stop the subagent or background command that a `TaskStartedMessage` announced."""
        self._scope.call(self._proxy.stop_task(task_id), timeout)

    def control(
        self, subtype: str, fields: Mapping[str, Any] | None = None, *, timeout: float | None = None
    ) -> dict[str, Any]:
        """Send any control request, and return its reply. Both are in the CLI's own spelling."""
        return self._scope.call(self._proxy.control(subtype, fields), timeout)
