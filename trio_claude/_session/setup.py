"""An observer of how the CLI says that it is set up, at the start of each turn."""

from __future__ import annotations

from .._process.trace import log
from .._protocol.system import InitMessage
from .observers import Observer


class SetupCheck(Observer):
    def __init__(self) -> None:
        self._failed_servers: set[str] = set()

    def turn_began(self, init: InitMessage) -> None:
        # The CLI carries on without them, and a caller of `ask` never sees this message.
        failed = {server.name for server in init.mcp_servers if server.status == "failed"}
        for name in sorted(failed - self._failed_servers):
            log.warning("The MCP server %r failed; Session.mcp_status() says why.", name)
        self._failed_servers = failed
