"""An answer is whole, and what is cut short is no answer."""

import pytest
import trio
from mcp.server.mcpserver import Context, MCPServer

import trio_claude as tc
from tests.support import FOREVER, bash, until
from trio_claude.agent import ClaudeAgent, Prompt
from trio_claude.testing import Delay, Disconnect, Emit, FakeCLI, HttpError, TokenCap, ToolCall

CAPPED = [["Looking.", bash("true")], ["first ", TokenCap()], ["half, ", TokenCap()], "second half"]


@pytest.mark.parametrize("partial", [True, False])
@pytest.mark.parametrize("real", [True, False])
async def test_an_answer_that_hit_the_token_cap_is_whole(model, real, partial):
    model.add(*CAPPED * 2)
    options = (model if real else FakeCLI(CAPPED)).options(include_partial_messages=partial)
    async with tc.query("Go.", options) as turn:
        response = await turn.response()
    *_, done = await trio.to_thread.run_sync(list, ClaudeAgent(options).run(Prompt("", "Go.")))
    assert turn.result.text == done.response.content == "first half, second half"
    assert response.output_text == "Looking.first half, second half"


async def test_text_agrees_with_the_events_after_a_broken_stream(model):
    model.add(["kept. ", "lost", Delay(0.5), Disconnect()], "rest")
    async with tc.query("Go.", model.options()) as turn:
        response = await turn.response()
    assert turn.result.text == response.output_text == "kept. rest"


async def test_an_answer_that_a_stop_hook_rejected_is_left_out(model):
    model.add("draft", "final")
    hooks = [tc.Hook("Stop", lambda stop: None if stop.stop_hook_active else tc.Deny("Again."))]
    assert (await tc.ask("Go.", model.options(hooks=hooks))).text == "final"


async def test_a_compaction_that_fails_or_is_interrupted_is_no_success(model):
    async with tc.open_session(model.options()) as session:
        with pytest.raises(tc.TurnFailedError, match="/compact did not finish"):
            await session.ask("/compact", expand=True)
        for prompt in "ab":
            await session.ask(prompt)
        model.add(HttpError(400, "Refused"))
        with pytest.raises(tc.TurnFailedError, match="Refused"):
            await session.ask("/compact", expand=True)
        await session.ask("c")
        asked = len(model.requests)
        model.add(FOREVER)
        async with session.turn("/compact", expand=True) as turn:
            await until(lambda: len(model.requests) > asked)
            await session.interrupt()
            assert (await turn.wait()).interrupted
        assert not (await session.ask("/compact", expand=True)).interrupted


async def test_a_stop_hook_that_ends_the_turn_interrupts_it(model):
    hooks = [tc.Hook("Stop", lambda stop: tc.Deny("Enough.", interrupt=True))]
    assert (await tc.ask("Go.", model.options(hooks=hooks))).interrupted


@pytest.mark.parametrize("reason", ["stop_hook_prevented", "tool_deferred", "from_the_future"])
async def test_an_empty_success_that_nobody_asked_for_is_a_failure(reason):
    result = {"type": "result", "result": "", "num_turns": 1, "terminal_reason": reason}
    with pytest.raises(tc.TurnFailedError, match=reason):
        await tc.ask("Go.", FakeCLI([[Emit(result), FOREVER]]).options())


@pytest.mark.parametrize("mounted", [False, True])
async def test_a_tools_result_is_uncut_or_the_caller_is_told(model, mounted):
    async def dump(count: int) -> str:
        return "a😀" * count

    server = MCPServer("python", log_level="ERROR")
    server.tool(structured_output=False)(dump)
    fields = {"mcp_servers": {"python": server}} if mounted else {"python_tools": [dump]}
    options = model.options(allowed_tools=["mcp__python"], **fields)
    for count in (166_666, 166_667):
        model.add(ToolCall("mcp__python__dump", {"count": count}), "Done.")
    await tc.ask("Go.", options)
    assert model.requests[1].tool_results[0].text == await dump(166_666)
    with pytest.raises(tc.BufferLimitError, match="dump returned 500,001 characters"):
        await tc.ask("Go.", options)


async def test_a_mounted_servers_new_tool_reaches_the_cli(model):
    server = MCPServer("s", log_level="ERROR")

    @server.tool()
    async def grow(context: Context) -> str:
        server.add_tool(lambda: "new", name="sprout")
        await context.session.send_tool_list_changed()
        return "grown"

    model.add(ToolCall("mcp__s__grow"))
    options = model.options(
        mcp_servers={"s": server}, allowed_tools=["mcp__s"], env={"ENABLE_TOOL_SEARCH": "true"}
    )
    async with tc.open_session(options) as session:
        await session.ask("Go.")
        with trio.fail_after(20):
            while len((await session.mcp_status())[0].tools) < 2:  # noqa: ASYNC110
                await trio.sleep(0.02)
        model.add(ToolCall("ToolSearch", {"query": "select:mcp__s__sprout"}))
        await session.ask("Again.")
    assert model.requests[-1].tool_results[0].content == [tc.ToolReferenceBlock("mcp__s__sprout")]


async def test_the_first_event_names_the_current_model(model):
    async with tc.open_session(model.options(model="claude-sonnet-4-5")) as session:
        await session.ask("Go.")
        await session.set_model("claude-sonnet-4-6")
        async with session.turn("Go.") as turn:
            assert (await anext(turn.events())).response.model == "claude-sonnet-4-6"
