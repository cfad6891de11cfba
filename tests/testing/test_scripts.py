import sys

import pytest
import trio

import trio_claude as tc
from tests.support import RECORDINGS, bash, decode
from trio_claude.testing import Crash, FakeCLI, ToolCall, open_scripted_model


async def everything(session, prompt):
    async with session.turn(prompt) as turn:
        return [message async for message in turn]


async def test_a_recorded_session_replays_the_same(model, run_fake, tmp_path):
    capture = tmp_path / "session.ndjson"
    model.add(bash("echo hi"), "First.", "Second.")
    async with tc.open_session(model.options(record_to=capture)) as session:
        live = [await everything(session, prompt) for prompt in ("one", "two")]
    async with tc.open_session(run_fake(FakeCLI.replay(capture))) as session:
        for *messages, result in live:
            *replayed, its_result = await everything(session, "anything")
            assert replayed == messages
            assert (its_result.text, its_result.cost_usd) == (
                result.text,
                pytest.approx(result.cost_usd),
            )
        with pytest.raises(tc.ProcessError, match="no more turns"):
            await session.ask("three")


@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.stem)
async def test_stored_captures_replay(path, autojump_clock):
    results = [m for m in decode(path.read_bytes()) if isinstance(m, tc.ResultMessage)]
    async with tc.open_session(FakeCLI.replay(path).options()) as session:
        for result in results:
            assert (await everything(session, "Go."))[-1].uuid == result.uuid


async def test_a_capture_that_is_cut_short_or_empty(tmp_path):
    capture = tmp_path / "cut.ndjson"
    capture.write_bytes(RECORDINGS[-1].read_bytes().partition(b'"total_cost_usd"')[0])
    async with tc.query("Go.", FakeCLI.replay(capture).options()) as turn:
        assert await anext(turn.text_stream()) == "Let me check."
        with pytest.raises(tc.ProcessError):
            await turn.wait()
    capture.write_bytes(b"not json\n")
    with pytest.raises(ValueError, match="no messages"):
        FakeCLI.replay(capture)


async def test_the_model_is_isolated_and_cleans_up(monkeypatch):
    monkeypatch.setenv("HOST_SECRET", "hunter2")
    async with open_scripted_model([bash("env"), "Done."]) as model:
        await tc.ask("Go.", model.options(env={"GIVEN": "yes"}, allowed_tools=["Bash"]))
        seen = model.requests[1].tool_results[0].text
        assert "hunter2" not in seen
        assert "GIVEN=yes" in seen
        assert f"HOME={model.cwd.parent}" in seen
        assert model.url.startswith("http://127.0.0.1:")
        with pytest.raises(tc.TurnFailedError, match="run out of replies"):
            await tc.ask("More.", model.options())
    assert not model.cwd.parent.exists()


async def test_tool_results_are_in_the_order_of_the_calls(model):
    fast_is_over = trio.Event()

    @tc.tool(read_only=True)
    async def run(pace: str) -> str:
        """Run at a pace."""
        if pace == "slow":
            await fast_is_over.wait()
        return pace

    model.add([ToolCall("mcp__python__run", {"pace": pace}) for pace in ("slow", "fast")])
    async with tc.query("Go.", model.options(python_tools=[run])) as turn:
        async for message in turn:
            if isinstance(message, tc.UserMessage):
                fast_is_over.set()
    assert [told.text for told in model.requests[1].tool_results] == ["slow", "fast"]


@pytest.mark.parametrize(
    ("then", "kind"), [(lambda request: 1 / 0, ZeroDivisionError), (Crash(), TypeError)]
)
async def test_a_mistake_in_the_script_comes_out_of_the_block(then, kind):
    with pytest.raises(kind):
        async with open_scripted_model(then=then) as model:
            await tc.ask("Go.", model.options())


async def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "hypercorn.config", None)
    with pytest.raises(ModuleNotFoundError, match=r"trio-claude\[testing\]"):
        async with open_scripted_model():
            pytest.fail("It opened.")
