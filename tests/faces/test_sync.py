"""The promises in a program with no event loop."""

import asyncio
import pickle
import signal
import threading

import pytest

import trio_claude as tc
from tests.support import FOREVER, exists, python, read_until
from trio_claude import sync
from trio_claude.testing import (
    Daemon,
    Delay,
    FakeCLI,
    ToolCall,
    assert_no_leaks,
    open_scripted_model,
)


def test_a_conversation_with_the_real_cli():
    def double(number: int) -> int:
        return 2 * number

    script = [ToolCall("mcp__python__double", {"number": 21}), "It is 42.", ["Working", FOREVER]]
    with open_scripted_model(script, then="Done.") as model, assert_no_leaks():
        with sync.open_session(model.options(python_tools=[double])) as session:
            with session.turn("Go.") as turn:
                assert "".join(turn.text_stream()) == "It is 42."
            with pytest.raises(TimeoutError) as caught:
                session.ask("Slow.", timeout=1)
            assert isinstance(pickle.loads(pickle.dumps(caught.value)), tc.TurnTimeoutError)
            with session.turn("next") as turn:
                assert list(turn)[-1].text == "Done."
        assert model.requests[1].tool_results[0].text == "42"
        [info] = sync.Conversations(model.cwd.parent / "home/.claude").list()
        assert info.id == session.session_id
    assert not [thread for thread in threading.enumerate() if thread.name == "trio-claude"]


def test_what_a_timeout_covers():
    script = [["a ", Delay(0.4), "b"], FOREVER]
    with sync.open_session(FakeCLI(script).options()) as session:
        with session.turn("Go.") as turn:
            assert next(turn.text_stream(timeout=30)) == "a "
            with pytest.raises(TimeoutError):
                next(turn.text_stream(timeout=0.001))
            assert list(turn.text_stream()) == ["b"]
        with pytest.raises(TimeoutError), session.turn("Go.", timeout=0.1) as turn:
            turn.wait()
        assert turn.result.interrupted
        assert session.start_turn("shared").wait().text == "shared"


def test_it_works_inside_a_running_loop_and_a_callbacks_error_comes_out():
    def gate(request):
        raise ZeroDivisionError

    async def cell():
        with sync.open_pool(FakeCLI().options(), size=1) as pool:
            assert pool.map(["a"])[0].text == "a"
        with pytest.raises(ZeroDivisionError):
            with sync.open_session(FakeCLI([ToolCall("Bash")]).options(can_use_tool=gate)) as s:
                s.ask("Go.")

    asyncio.run(cell())


BODY = """
import asyncio, os, pickle, sys
from trio_claude import aio, sync
options = pickle.load(sys.stdin.buffer)
async def main():
    async with aio.open_session(options) as session, session.turn("Go.") as turn:
        async for text in turn.text_stream():
            print(text, flush=True)
try:
    if "aio" in sys.argv:
        asyncio.run(main())
    with sync.open_session(options) as session, session.turn("Go.") as turn:
        for text in turn.text_stream():
            print(text, flush=True)
except KeyboardInterrupt:
    os._exit(42)
"""


@pytest.mark.parametrize("face", ["aio", "sync"])
async def test_ctrl_c_ends_the_cli_before_it_comes_out(tmp_path, face):
    fake = FakeCLI([[Daemon(), "Working", FOREVER]])
    async with python("-c", BODY, face) as script:
        await script.stdin.send_all(pickle.dumps(fake.child_options(tmp_path)))
        await read_until(script.stdout, b"Working")
        script.send_signal(signal.SIGINT)
        assert await script.wait() == 42
        assert not exists(fake.daemons[0])
