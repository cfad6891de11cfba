"""Tool activity, the cost so far, and rewinding. With `kit`, on both the real CLI and the fake."""

import os
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import pytest
import trio

import trio_claude as tc
from tests.support import FOREVER, bash, decode, needs, until
from trio_claude.launchers import Bubblewrap
from trio_claude.testing import (
    ControlReply,
    Crash,
    FakeCLI,
    HttpError,
    ToolCall,
    open_scripted_model,
)


def write_file(arguments):
    Path(arguments["file_path"]).write_text(arguments["content"])


def writes(path, content):
    return ToolCall("Write", {"file_path": str(path), "content": content})


@pytest.fixture(params=["real", "fake"])
def kit(request, strict_model):
    if request.param == "real":
        return strict_model
    fake = FakeCLI(tool_outputs={"Write": write_file}, strict=True)
    fake.cwd = strict_model.cwd
    return fake


async def test_a_call_is_running_only_when_its_turn_has_come(kit, tmp_path):
    async def slow() -> str:
        await trio.sleep(1)
        return "slept"

    async def ponder(request):
        await trio.sleep(1)
        return tc.Allow()

    kit.add([ToolCall("mcp__python__slow"), writes(kit.cwd / "a", "x")], "Done.")
    options = kit.options(python_tools=[slow], can_use_tool=ponder, record_to=tmp_path / "record")
    async with tc.open_session(options) as session, session.turn("Go.") as turn:
        items = []
        async for item in turn.activity():
            items.append(item)
            if len(items) == 3:
                assert (await session.usage()).total_cost_usd > 0 == session.total_cost_usd
    order = [(type(item), item.name[-5:]) for item in items]
    assert order == [(k, n) for n in ("_slow", "Write") for k in (tc.ToolStarted, tc.ToolFinished)]
    assert (items[1].output, items[1].error, items[3].input["content"]) == ("slept", None, "x")
    assert items[3].duration < 0.99 <= items[1].duration
    messages = decode((tmp_path / "record").read_bytes())
    assert [(type(item), item.name[-5:]) for item in tc.activity(messages)] == order
    said = next(message for message in messages if isinstance(message, tc.AssistantMessage))
    assert abs(datetime.now(UTC) - said.timestamp).total_seconds() < 600


async def test_a_subagents_calls_and_a_failed_one_with_the_real_cli(strict_model):
    job = ToolCall("Agent", {"description": "job", "prompt": "Inner."})
    strict_model.add(job, bash("exit 3"), "Inner done.", "Done.")
    async with tc.query("Go.", strict_model.options(allowed_tools=["Bash"])) as turn:
        agent, inner, failed, done = [item async for item in turn.activity()]
    assert (inner.subagent, failed.error, done.id) == (agent.id, "Exit code 3", agent.id)


async def test_a_crash_finishes_what_was_running():
    async with tc.query("Go.", FakeCLI([[bash("x"), "then", Crash()]]).options()) as turn:
        items = []
        with pytest.raises(tc.ProcessError):
            async for item in turn.activity():
                items.append(item)
    assert [type(item) for item in items] == [tc.ToolStarted, tc.ToolFinished]


async def test_max_budget_usd_stops_the_turn(kit):
    kit.add(writes(kit.cwd / "a", "x"))
    with pytest.raises(tc.TurnFailedError, match="max_budget_usd"):
        await tc.ask("Go.", kit.options(max_budget_usd=1e-6))


async def end_badly(how, kit, **fields):
    new = kit.cwd / "new"
    last = {"fails": HttpError(400), "raises": "Done.", "succeeds": "Done."}.get(how, FOREVER)
    kit.add(writes(kit.cwd / "kept", "x"), "Done.", writes(new, "x"), last)
    options = kit.options(allowed_tools=["Write"], enable_file_checkpointing=True, **fields)
    with trio.CancelScope() as whole, suppress(tc.TurnFailedError, KeyError):
        async with tc.open_session(options) as session:
            await session.ask("First.", rewind_on_failure=True)
            async with session.turn("Go.", rewind_on_failure=True) as turn:
                await until(new.exists)
                if last is FOREVER:
                    await until(lambda: len(getattr(kit, "requests", "four")) == 4)
                if how == "cancelled":
                    whole.cancel()
                if how != "left":
                    await turn.wait()
                if how == "raises":
                    raise KeyError
    return sorted(path.name for path in kit.cwd.iterdir())


@pytest.mark.parametrize("how", ["succeeds", "fails", "raises", "left", "cancelled"])
async def test_only_a_turn_that_ends_badly_is_undone(kit, how):
    assert await end_badly(how, kit) == ["kept", "new"][: 1 + (how == "succeeds")]


@needs("bwrap")
async def test_a_cancelled_session_in_a_sandbox_is_undone(strict_model):
    assert await end_badly("cancelled", strict_model, launcher=Bubblewrap()) == ["kept"]


async def test_an_undo_needs_checkpointing():
    with pytest.raises(tc.OptionsError, match="enable_file_checkpointing"):
        async with tc.open_session(FakeCLI().options()) as session:
            await session.ask("Go.", rewind_on_failure=True)


async def test_an_undo_is_bounded(autojump_clock, tmp_path):
    never = {"rewind_files": ControlReply(delay=1e6)}
    fake = FakeCLI([writes(tmp_path / "a", "x"), HttpError(400)], control=never)
    with pytest.raises(tc.RewindError, match="20 s"):
        await tc.ask("Go.", fake.options(allowed_tools=["Write"]), rewind_on_failure=True)
    assert trio.current_time() == 20


async def lookup(order_id: int) -> str:
    return "found"


@pytest.mark.parametrize(
    ("script", "says"),
    [
        (["Done.", "spare"], "1 of the script's replies went unused.*spare"),
        ([ToolCall("mcp__python__lookup", {"order_id": 1})], "run out of replies"),
        ([ToolCall("lookup", {"order_id": 1}), "Done."], "Did you mean 'mcp__python__lookup'"),
        ([ToolCall("mcp__python__lookup", {"order_id": "x"}), "Done."], "rejected.*Expected `int`"),
        ([ToolCall("Write", {"content": "x"}), "Done."], "(?s)Write were rejected.*file_path"),
    ],
    ids=["unused", "short", "name", "arguments", "built-in"],
)
@pytest.mark.parametrize("on", ["real", "memory", "child"])
async def test_a_strict_kit_says_what_is_wrong_with_a_script(tmp_path, on, script, says):
    fake = FakeCLI(script, strict=True)
    with pytest.raises(AssertionError, match=says):
        if on == "real":
            async with open_scripted_model(script, strict=True) as model:
                await tc.ask("Go.", model.options(python_tools=[lookup]))
        else:
            options = fake.options() if on == "memory" else fake.child_options(tmp_path)
            await tc.ask("Go.", options.replace(python_tools=[lookup]))


async def test_a_strict_fake_refuses_what_it_would_ignore_and_has_a_harmless_pid(strict_fake):
    with pytest.raises(tc.OptionsError, match="would ignore max_turns"):
        await tc.ask("Go.", strict_fake.options().replace(max_turns=1))
    async with tc.open_session(strict_fake.options()) as session:
        with pytest.raises(ProcessLookupError):
            os.kill(session.pid, 0)


def test_a_failing_test_shows_the_conversation(pytester):
    pytester.makeconftest('pytest_plugins = ["trio_claude.testing.fixtures"]')
    pytester.makepyfile("""
        import pytest
        from trio_claude import sync

        @pytest.mark.parametrize("which", [0, 1])
        def test_it(scripted_model, fake_cli, which):
            sync.ask("kum" + "quat", (scripted_model, fake_cli)[which].options())
            assert False
    """)
    assert pytester.runpytest_subprocess().stdout.str().count("user text: kumquat") == 2


async def test_an_inner_agents_failure_names_the_callback():
    async def delegate() -> str:
        return (await tc.ask("Inner.", FakeCLI([HttpError(400)]).options())).text

    options = FakeCLI([ToolCall("mcp__python__delegate")]).options(python_tools=[delegate])
    with pytest.raises(tc.TurnFailedError, match=r"out of the callback \S*delegate"):
        await tc.ask("Go.", options)


@pytest.mark.parametrize(
    ("script", "prompt", "advice"),
    [
        ([HttpError(529)], "Go.", "overloaded"),
        ([HttpError(401)], "Go.", "API key"),
        ([], "Go.", "for the reason above"),
        ([], "/help", "lists the /commands"),
    ],
)
async def test_advice_fits_the_cause(script, prompt, advice):
    async with open_scripted_model(script) as model:
        with pytest.raises(tc.TurnFailedError) as caught:
            await tc.ask(prompt, model.options(max_retries=0), expand=True)
    assert advice in str(caught.value).splitlines()[-1]
