"""The control requests that a `Session` offers, apart from `interrupt`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeVar, cast

import msgspec

from .._errors import ControlError
from .._options import checks
from .._protocol import requests
from .._protocol.permissions import PermissionMode
from .._protocol.replies import ContextUsage, McpStatus, RewindResult
from .._protocol.salvage import salvage
from .._protocol.system import McpServerStatus
from .connection import Connection

T = TypeVar("T")


class Controls:
    """Each of these works during a turn too, and raises `ControlError` if the CLI refuses it or
    takes longer than `Options.control_timeout`. A cancelled one may still take effect.
    """

    _connection: Connection

    async def set_model(self, model: str | None) -> None:
        """Use another model from the next API request on; `None` is the CLI's default."""
        await self._request(requests.set_model(checks.optional(checks.word)("model", model)))

    async def set_permission_mode(self, mode: PermissionMode | str) -> None:
        """Change what the CLI does about tool calls that no rule covers."""
        await self._request(
            requests.set_permission_mode(checks.one_of(*PermissionMode)("mode", mode))
        )

    async def mcp_status(self) -> list[McpServerStatus]:
        """Return each MCP server's state, with its tools or the reason that it failed."""
        return (await self._typed(requests.MCP_STATUS, McpStatus)).mcp_servers

    async def reconnect_mcp_server(self, name: str) -> None:
        """Connect again to an MCP server that failed or went away."""
        await self._request(requests.mcp_reconnect(name))

    async def toggle_mcp_server(self, name: str, enabled: bool) -> None:
        """Switch an MCP server and its tools on or off."""
        await self._request(requests.mcp_toggle(name, enabled))

    async def context_usage(self) -> ContextUsage:
        """Return how full the context window is, and with what."""
        return await self._typed(requests.CONTEXT_USAGE, ContextUsage)

    async def rewind_files(self, prompt_id: str, *, dry_run: bool = False) -> RewindResult:
        """Undo the agent's edits since the turn with this `Turn.prompt_id` began.

        Needs `Options.enable_file_checkpointing`. What Bash commands changed is not tracked.
        """
        return await self._typed(requests.rewind_files(prompt_id, dry_run), RewindResult)

    async def stop_task(self, task_id: str) -> None:
        """Stop the subagent or background command that a `TaskStartedMessage` announced."""
        await self._request(requests.stop_task(task_id))

    async def control(
        self, subtype: str, fields: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        """Send any control request, and return its reply. Both are in the CLI's own spelling."""
        return await self._request(requests.Request(subtype, fields or {}))

    async def _request(self, request: requests.Request) -> dict[str, Any]:
        limit = self._connection.options.control_timeout
        return await self._connection.requests.ask(request, limit, "Options.control_timeout")

    async def _typed(self, request: requests.Request, reply_type: type[T]) -> T:
        try:
            return cast(T, salvage(await self._request(request), reply_type))
        except msgspec.ValidationError as error:
            raise ControlError(
                f"The reply to {request.subtype!r} has a shape this release does not know "
                f"({error}). Session.control returns it untyped."
            ) from error
