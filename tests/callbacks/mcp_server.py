"""An MCP server for the tests. As a script it serves stdio, and can start a helper process."""

import subprocess
import sys
from pathlib import Path
from typing import Annotated

import anyio
from mcp.server.mcpserver import Elicit, ElicitationResult, MCPServer, Resolve
from pydantic import BaseModel


class Name(BaseModel):
    name: str


def ask_name() -> Elicit[Name]:
    return Elicit("Who are you?", Name)


def build():
    server = MCPServer("tools", log_level="ERROR")

    @server.tool()
    def add(a: int, b: int) -> int:
        """Add two numbers."""
        return a + b

    @server.tool()
    async def stall() -> None:
        await anyio.sleep_forever()

    @server.tool()
    def greet(answer: Annotated[ElicitationResult[Name], Resolve(ask_name)]) -> str:
        """Ask the user's name."""
        return f"Hello, {answer.data.name}" if answer.action == "accept" else answer.action

    return server


if __name__ == "__main__":
    for pid_file in sys.argv[1:]:
        helper = subprocess.Popen(
            ["sleep", "300"], stdin=subprocess.DEVNULL, start_new_session=True
        )
        Path(pid_file).write_text(str(helper.pid))
    build().run()
