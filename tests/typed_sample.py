"""A user's typed program. mypy checks it with trio's own types and with trio-typing's stubs."""

from typing import assert_type

import msgspec
import trio

from trio_claude import (
    Allow,
    AssistantMessage,
    ClaudeError,
    Deny,
    Hook,
    McpStdioServer,
    Options,
    PermissionRequest,
    ResultMessage,
    Session,
    TextBlock,
    ToolHookInput,
    connect,
    events,
    open_pool,
    open_session,
    tool,
)
from trio_claude.agent import ClaudeAgent, CodingAgent, Done, Message, Prompt
from trio_claude.testing import FakeCLI, assert_no_leaks, cancel_everywhere


class Finding(msgspec.Struct):
    line: int


@tool(read_only=True)
async def lookup(order_id: int) -> Finding:
    return Finding(order_id)


async def gate(request: PermissionRequest) -> Allow | Deny:
    return Deny("read-only") if request.tool_name == "Write" else Allow()


async def audit(call: ToolHookInput) -> Deny | None:
    return None if call.tool_input else Deny("empty")


OPTIONS = (
    Options(python_tools=[lookup], can_use_tool=gate, hooks=[Hook("PreToolUse", audit)])
    .allow_tools("Read")
    .with_mcp_server("db", McpStdioServer(command="db-mcp"))
)


async def converse() -> None:
    async with open_session(OPTIONS) as session:
        async with session.turn("Explain") as turn:
            async for message in turn:
                match message:
                    case AssistantMessage(content=[TextBlock(text)]):
                        assert_type(text, str)
            async for piece in turn.text_stream():
                assert_type(piece, str)
            async for event in turn.events():
                assert_type(events.to_sse(event), bytes)
        assert_type(turn.result, ResultMessage | None)
        assert_type((await session.ask("List")).output(list[Finding]), list[Finding])
    assert_type(await lookup(1), Finding)


async def own_nursery() -> None:
    async with trio.open_nursery() as nursery, await connect(nursery, FakeCLI().options()) as s:
        resource: trio.abc.AsyncResource = s
        assert_type(s, Session)
        await resource.aclose()
    async with assert_no_leaks(), open_pool(OPTIONS, size=2) as pool:
        assert_type(await pool.map(["a"]), list[ResultMessage])
        assert_type(await pool.map(["a"], collect_errors=True), list[ResultMessage | ClaudeError])
    assert_type(await cancel_everywhere(converse), int)


def blocking() -> None:
    agent: CodingAgent = ClaudeAgent()
    for event in agent.run(Prompt(system="Be brief", user="Fix it")):
        match event:
            case Message(text):
                assert_type(text, str)
            case Done(response):
                assert_type(response.cost, float)
