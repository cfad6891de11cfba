"""Requests that change a live session, and the notices that applications act on, by effect."""

import json
import sys

import pytest

import trio_claude as tc
from tests.support import FOREVER, ROOT, bash, decode, first_delta, next_result, transcript
from trio_claude.testing import HttpError, ToolCall

SERVER = tc.McpStdioServer(
    sys.executable, [ROOT / "tests/callbacks/mcp_server.py"], always_load=True
)


async def test_mcp_servers_come_and_go_and_python_tools_stay(model):
    async def ping() -> str:
        return "pong"

    async with tc.open_session(model.options(python_tools=[ping])) as session:
        changes = await session.set_mcp_servers({"s": SERVER, "bad": tc.McpStdioServer("/no")})
        assert ("s" in changes.added, list(changes.errors), changes.removed) == (True, ["bad"], [])
        await session.ask("Go.")
        assert "mcp__s__add" in json.dumps(model.requests[-1].body)
        await session.set_mcp_servers({})
        model.add([ToolCall("mcp__python__ping"), ToolCall("mcp__s__add", {"a": 1, "b": 2})])
        await session.ask("Again.")
    assert [told.is_error for told in model.requests[-1].tool_results] == [False, True]


async def test_thinking_and_settings(model):
    async with tc.open_session(model.options(model="claude-sonnet-4-5")) as session:
        await session.set_max_thinking_tokens(2000)
        await session.update_settings({"permissions": {"allow": ["Bash"]}})
        model.add(bash("touch ran"))
        await session.ask("Go.")
        with pytest.raises(tc.OptionsError, match="Did you mean 'deny'"):
            await session.update_settings({"permissions": {"denny": []}})
    assert model.requests[0].body["thinking"]["budget_tokens"] == 2000
    assert (model.cwd / "ran").exists()


async def test_one_queued_prompt_is_withdrawn(model):
    model.add(["Working", FOREVER])
    async with tc.open_session(model.options()) as session:
        async with session.turn("Go.") as turn:
            await first_delta(turn)
            unwanted = await session.send("unwanted")
            assert [await session.withdraw(unwanted) for _ in range(2)] == [True, False]
            assert (await next_result(session.messages())).user_message_uuids == [unwanted]
            assert turn.result is None
        await session.ask("next")
    assert "unwanted" not in str(model.requests[-1].body)


async def test_context_and_a_title_start_no_turn(model):
    async with tc.open_session(model.options()) as session:
        await session.add_context("The build is red.")
        await session.wait_idle()
        assert not model.requests
        assert (await session.ask("Go.")).text == "Go."
        await session.rename("Otters")
    assert "The build is red." in str(model.requests[0].body)
    assert '"customTitle":"Otters"' in transcript(model)
    assert not [m async for m in session.messages() if isinstance(m, tc.ResultMessage)]


async def test_notices_are_typed(model):
    job = ToolCall("Agent", {"description": "job", "prompt": "Inner."})
    model.add(bash("touch ran"), job, "Inner done.", "Done.", HttpError(404))
    command = {"type": "command", "command": "echo fine"}
    options = model.options(
        model="claude-sonnet-4-5",
        fallback_model="haiku",
        include_hook_events=True,
        settings={"hooks": {"Stop": [{"hooks": [command]}]}},
        hooks=[tc.Hook("UserPromptSubmit", lambda prompt: tc.HookReply(system_message="Hello."))],
    )
    seen = {}
    async with tc.open_session(options) as session:
        for prompt in "ab":
            async with session.turn(prompt) as turn:
                seen = {type(message): message async for message in turn} | seen
    assert seen[tc.PermissionDeniedMessage].tool_name == "Bash"
    assert seen[tc.TaskUpdatedMessage].patch.status == "completed"
    assert seen[tc.HookStartedMessage].hook_event == "Stop"
    assert seen[tc.HookFinishedMessage].stdout == "fine\n"
    assert "Hello." in seen[tc.InformationalMessage].content
    assert "haiku" in seen[tc.ModelFallbackMessage].fallback_model


def test_tool_progress_is_typed():
    """From a recording, since the CLI reports only after 30 s."""
    messages = decode((ROOT / "tests/recordings/slow_tool.ndjson").read_bytes())
    [progress] = [message for message in messages if isinstance(message, tc.ToolProgressMessage)]
    assert (progress.tool_name, progress.elapsed_time_seconds >= 29) == ("Bash", True)
