"""A prompt that the CLI drops, or goes silent on, ends in an error, and the session goes on."""

import enum
import sys
import time

import pytest
import trio

import trio_claude as tc
from tests.support import FOREVER, bash, executable, first_delta, line, next_result
from trio_claude.testing import (
    Delay,
    Emit,
    FakeCLI,
    Flood,
    Hang,
    Text,
    ToolCall,
    open_scripted_model,
)

IDLE = {"type": "system", "subtype": "session_state_changed", "state": "idle"}


async def test_a_prompt_denied_during_a_follow_up_turn_fails():
    following_up = trio.Event()

    def reply(request):
        if request.prompt == "next":
            return "next"
        if request.prompt == "Inner.":
            return [Delay(0.5), "Inner done."]
        if "task-notification" in str(request.body["messages"][-2:]) and not following_up.is_set():
            following_up.set()
            return bash("until [ -e go ]; do sleep 0.05; done")
        if request.tool_results or following_up.is_set():
            return "Done."
        return ToolCall("Agent", {"description": "job", "prompt": "Inner."})

    async def screen(submitted):
        return tc.Deny("No.") if submitted.prompt == "denied" else None

    async with open_scripted_model(then=reply) as model:
        hooks = [tc.Hook("UserPromptSubmit", screen)]
        options = model.options(background_tasks=True, hooks=hooks, allowed_tools=["Bash"])
        async with tc.open_session(options) as session:
            await session.ask("Delegate.")
            await following_up.wait()
            async with session.turn("denied") as turn:
                await session.mcp_status()  # so the CLI has the prompt
                (model.cwd / "go").touch()
                with pytest.raises(tc.TurnFailedError, match="no result"):
                    await turn.wait()
            assert (await session.ask("next")).text == "next"


def dropping(tmp_path, *frames):
    """A CLI that gives its first prompt these lifecycle states and frames, and answers the next."""
    script = f"""#!{sys.executable}
import json, sys
frames = {frames!r}
def say(**frame): print(json.dumps(frame), flush=True)
for frame in map(json.loads, sys.stdin):
    if frame["type"] == "control_request":
        reply = dict(request_id=frame["request_id"], response=dict(claude_code_version="2.1.358"))
        say(type="control_response", response=reply)
        continue
    for each in frames or ["started", dict(type="result", result="next")]:
        if isinstance(each, str):
            each = dict(type="command_lifecycle", command_uuid=frame["uuid"], state=each)
        say(**each)
    frames = None
"""
    return tc.Options(cli_path=executable(tmp_path / "cli", script), inherit_env=False)


@pytest.mark.parametrize(
    "frames",
    [
        ["queued", "discarded"],
        ["queued", "started", "discarded"],
        ["queued", "started", "completed"],
        ["queued", "evaporated", IDLE],
        ["started", "evaporated", IDLE],
    ],
    ids=str,
)
@pytest.mark.parametrize("way", ["wait", "iterate", "events", "send"])
async def test_a_dropped_prompt_fails_and_the_session_goes_on(tmp_path, frames, way):
    async with tc.open_session(dropping(tmp_path, *frames)) as session:
        if way == "send":
            await session.send("Go.")
            assert (await next_result(session.messages())).is_error
        else:
            seen = []
            with pytest.raises(tc.TurnFailedError, match="no result"):
                async with session.turn("Go.") as turn:
                    if way == "wait":
                        await turn.wait()
                    async for item in turn.events() if way == "events" else turn:
                        seen.append(item.type)
            assert seen == ["response.created", "response.failed"] * (way == "events")
        assert (await session.ask("Again.")).text == "next"


class Word(str):
    pass


class Colour(enum.StrEnum):
    RED = "red"


async def test_subclasses_of_str_are_text_and_blank_parts_are_left_out(model):
    async def name() -> str:
        return Word("from a tool")

    model.add(ToolCall("mcp__python__name"))
    async with tc.open_session(model.options(python_tools=[name])) as session:
        await session.ask(Word("plain"))
        await session.ask([Colour.RED, "", tc.TextBlock(Word("block"))])
    first, second, third = model.requests
    assert (first.prompt, second.tool_results[0].text) == ("plain", "from a tool")
    assert "red" in str(third.body["messages"][-2:])
    assert third.prompt == "block"


async def test_a_silent_turn_times_out_with_the_real_cli(model):
    model.add(["Working", FOREVER])
    async with tc.open_session(model.options(idle_timeout=3)) as session:
        with pytest.raises(tc.TurnTimeoutError, match="idle_timeout") as caught:
            await session.ask("Go.")
        assert caught.value.result.interrupted
        assert (await session.ask("next")).text == "next"


async def test_idle_time_is_only_the_clis_own_silence(autojump_clock):
    async def slow_gate(request):
        await trio.sleep(1000)
        return tc.Allow()

    script = [[Text("a b c", delay=9), ToolCall("Bash")], [Delay(9), Flood(400), FOREVER]]
    options = FakeCLI(script).options(
        idle_timeout=10, can_use_tool=slow_gate, max_buffered_bytes=100_000
    )
    async with tc.open_session(options) as session:
        await trio.sleep(64)  # between turns
        async with session.turn("Go.") as turn:
            await trio.sleep(2000)  # with the stream paused for the last part
            assert turn.result is None
            with pytest.raises(tc.TurnTimeoutError):
                async for _ in turn:
                    pass
        assert trio.current_time() == pytest.approx(64 + 2000 + 10)


async def test_a_cli_that_is_silent_and_deaf_times_out_too(autojump_clock):
    async with tc.open_session(FakeCLI([Hang()]).options(idle_timeout=10)) as session:
        with pytest.raises(tc.TurnTimeoutError) as caught:
            await session.ask("Go.")
        assert caught.value.result is None
        with pytest.raises(tc.SessionClosedError, match="interrupt_timeout"):
            await session.ask("next")


async def block_the_loop(seconds):
    time.sleep(seconds)  # noqa: ASYNC251


async def test_a_blocked_host_does_not_blame_the_cli(tmp_path, caplog):
    fake = FakeCLI([["Working", FOREVER]])
    options = fake.child_options(tmp_path, interrupt_timeout=1, control_timeout=1, idle_timeout=1)
    async with trio.open_nursery() as nursery, tc.open_session(options) as session:
        async with session.turn("Go.") as turn:
            await first_delta(turn)
            nursery.start_soon(block_the_loop, 1.2)
        nursery.start_soon(block_the_loop, 1.2)
        await session.set_model("other")
        nursery.start_soon(block_the_loop, 1.2)
        assert (await session.ask("next")).text == "next"
        nursery.start_soon(block_the_loop, 4)
    assert caplog.text == ""


async def test_a_full_disk_under_record_to_is_a_clear_error():
    with pytest.raises(tc.OptionsError, match=r"record_to.*No space left"):
        await tc.ask("Go.", FakeCLI().options(record_to="/dev/full"))


@pytest.mark.parametrize("fields", [{}, {"cwd": "."}, {"cwd": "/", "add_dirs": ["here"]}])
async def test_a_deleted_working_directory_is_a_clear_error(tmp_path, monkeypatch, fields):
    (tmp_path / "gone").mkdir()
    monkeypatch.chdir(tmp_path / "gone")
    (tmp_path / "gone").rmdir()
    with pytest.raises(tc.OptionsError, match="working directory is gone"):
        await tc.ask("Go.", FakeCLI().options(**fields))


def rpc(**message):
    return {"subtype": "mcp_message", "server_name": "python", "message": message}


@pytest.mark.parametrize(
    "request_",
    [
        {},
        {"subtype": ["can_use_tool"]},
        {"subtype": "hook_callback", "callback_id": [], "input": {}},
        {"subtype": "hook_callback", "callback_id": "0", "input": None},
        {"subtype": "hook_callback", "callback_id": "0", "input": {"hook_event_name": []}},
        {"subtype": "mcp_message", "server_name": {}, "message": {}},
        rpc(id=[1], method="tools/list"),
        rpc(id=1, method="initialize"),
        rpc(id=1, method="tools/call", params={"name": ["echo"]}),
        rpc(method="notifications/cancelled", params=None),
        rpc(method="notifications/cancelled", params={"requestId": {}}),
    ],
    ids=str,
)
async def test_a_malformed_request_is_answered_and_breaks_nothing(autojump_clock, request_):
    async def echo(text: str) -> str:
        return text

    async def watch(call):
        pass

    frame = {"type": "control_request", "request_id": "odd", "request": request_}
    fake = FakeCLI([[Emit(line(frame)), Delay(1), "fine"]])
    options = fake.options(python_tools=[echo], hooks=[tc.Hook("PreToolUse", watch)])
    assert (await tc.ask("Go.", options)).text == "fine"
    assert fake.received[-1]["response"]["request_id"] == "odd"
