import pickle
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import pytest
import trio

import trio_claude as tc
from tests.support import ASSISTANT, FOREVER, RESULT, bash, exists, python, read_until, until
from trio_claude.agent import AgentStream, ClaudeAgent, CodingAgent, Done, Message, Prompt, Response
from trio_claude.testing import Crash, Daemon, Emit, FakeCLI, HttpError, assert_no_leaks

PROMPT = Prompt(system="You are helpful", user="Fix the bug")
BUSY = [[Daemon(), Emit(ASSISTANT), FOREVER]]


def helpers():
    return [thread for thread in threading.enumerate() if thread.name == "trio-claude"]


def test_the_two_minimal_lines(run_fake):
    fake = FakeCLI([[Emit(ASSISTANT + RESULT), FOREVER]])
    agent = ClaudeAgent(run_fake(fake))
    with assert_no_leaks():
        stream = agent.run(PROMPT)
        assert list(stream) == [Message("Hello"), Done(Response("Done", 1, 150, 0.01))]
    assert next(stream, "end") == "end"
    assert isinstance(stream, Iterator)
    assert isinstance(agent, CodingAgent)
    assert not helpers()
    [argv] = fake.launches
    assert {"-p", "--verbose", "--append-system-prompt=You are helpful"} <= set(argv)
    assert argv[argv.index("--output-format") + 1] == "stream-json"
    assert fake.prompts == ["Fix the bug"]


@pytest.mark.parametrize("system", ["--be brief", "rule " * 50_000], ids=["argv", "handshake"])
async def test_with_the_real_cli_from_another_thread(model, system):
    model.add(["Looking.", bash("true")], "Fixed.")
    stream = ClaudeAgent(model.options()).run(Prompt(system, "Fix the bug"))
    *messages, done = await trio.to_thread.run_sync(list, stream)
    assert messages == [Message("Looking."), Message("Fixed.")]
    assert (done.response.content, done.response.turns, done.response.tokens) == ("Fixed.", 2, 300)
    assert system.strip() in model.requests[0].system


@pytest.mark.parametrize(
    ("step", "kind"), [(Crash(), tc.ProcessError), (HttpError(400), tc.TurnFailedError)]
)
def test_failures_raise_after_what_arrived(step, kind):
    stream = ClaudeAgent(FakeCLI([[Emit(ASSISTANT), step]]).options()).run(PROMPT)
    assert next(stream) == Message("Hello")
    with pytest.raises(kind):
        next(stream)
    assert list(stream) == []


@pytest.mark.parametrize("read", [0, 1])
@pytest.mark.parametrize("how", ["close", "drop"])
def test_closing_or_dropping_ends_the_child_and_the_thread(tmp_path, how, read):
    with assert_no_leaks():
        stream = ClaudeAgent(FakeCLI(BUSY).child_options(tmp_path)).run(PROMPT)
        [helper] = helpers()
        if read:
            assert next(stream) == Message("Hello")
        if how == "close":
            stream.close()
            assert list(stream) == []
        else:
            del stream
            helper.join(30)
        assert not helper.is_alive()


def test_closing_from_another_thread_wakes_the_reader():
    with ClaudeAgent(FakeCLI(BUSY).options()).run(PROMPT) as stream, ThreadPoolExecutor() as pool:
        next(stream)
        rest = pool.submit(list, stream)
        stream.close()
        assert rest.result(30) == []


SCRIPT = """
import pickle, sys, threading
from trio_claude.agent import ClaudeAgent, Prompt
stream = ClaudeAgent(pickle.load(sys.stdin.buffer)).run(Prompt("", "Go."))
try:
    print(next(stream), flush=True)
    if "wait" in sys.argv:
        next(stream)
except KeyboardInterrupt:
    stream.close()
    sys.exit(40 + threading.active_count())
"""


@pytest.mark.parametrize(("how", "code"), [("wait", 41), ("exit", 0)])
async def test_ctrl_c_and_interpreter_exit(tmp_path, how, code):
    fake = FakeCLI(BUSY)
    async with python("-c", SCRIPT, how) as script:
        await script.stdin.send_all(pickle.dumps(fake.child_options(tmp_path)))
        await read_until(script.stdout, b"Hello")
        if how == "wait":
            script.send_signal(signal.SIGINT)
        assert await script.wait() == code
        assert await script.stderr.receive_some() == b""
        await until(lambda: not exists(fake.daemons[0]))


def test_it_runs_on_a_strict_fake():
    first, _ = ClaudeAgent(FakeCLI(["Fixed."], strict=True).options()).run(PROMPT)
    assert first == Message("Fixed.")


def test_another_agent_can_make_a_stream():
    with AgentStream([Message("a"), Message("b")]) as stream:
        assert next(stream) == Message("a")
    assert list(stream) == []


def test_a_slow_reader_holds_the_agent_back():
    reached = threading.Event()
    hooks = [tc.Hook("Stop", lambda stop: reached.set())]
    fake = FakeCLI([Emit(ASSISTANT.replace(b"Hello", b"x" * 1000) * 3000)])
    with ClaudeAgent(fake.options(max_buffered_bytes=100_000, hooks=hooks)).run(PROMPT) as stream:
        next(stream)
        assert not reached.wait(0.5)
        assert len(list(stream)) == 3000
    assert reached.is_set()


def test_every_close_waits_until_the_cli_is_gone(tmp_path):
    fake = FakeCLI(BUSY)
    stream = ClaudeAgent(fake.child_options(tmp_path)).run(PROMPT)
    next(stream)

    def close():
        stream.close()
        return exists(fake.daemons[0])

    with ThreadPoolExecutor() as pool:
        assert [each.result() for each in [pool.submit(close) for _ in range(3)]] == [False] * 3
