"""The faces through what happens to a real process: its exit, a fork, Ctrl-C and the collector."""

import pickle
import subprocess
import sys

import pytest
import trio

from tests.faces.driving import engine_threads
from tests.support import FOREVER, exists, until
from trio_claude import sync
from trio_claude.testing import Daemon, FakeCLI, ToolCall

PRELUDE = """
import asyncio, atexit, os, pickle, sys
from trio_claude import SessionClosedError, aio, sync
from trio_claude.agent import ClaudeAgent, Prompt
options = pickle.load(sys.stdin.buffer)
"""


async def run(program, options):
    with trio.fail_after(40):
        done = await trio.run_process(
            [sys.executable, "-W", "ignore::DeprecationWarning", "-c", PRELUDE + program],
            stdin=pickle.dumps(options),
            capture_stdout=True,
            stderr=subprocess.STDOUT,
            check=False,
        )
    return done.returncode, done.stdout.decode().splitlines()


HOLDERS = {
    "generator": """
def stream():
    with sync.open_session(options) as session, session.turn("Go.") as turn:
        yield from turn.text_stream()
pieces = stream()
print(next(pieces))
""",
    "finaliser": """
class Holder:
    def __init__(self):
        self.block = sync.open_session(options)
        self.session = self.block.__enter__()
    def __del__(self):
        self.session.close()
        self.block.__exit__(None, None, None)
holder = Holder()
print(next(holder.session.start_turn("Go.").text_stream()))
""",
    "atexit": """
session = sync.connect(options)
atexit.register(session.close)
print(next(session.start_turn("Go.").text_stream()))
""",
    "coroutine": """
async def stream(first):
    async with aio.query("Go.", options) as turn:
        first.set_result(await anext(turn.text_stream()))
        await turn.wait()
loop = asyncio.new_event_loop()
task = loop.create_task(stream(first := loop.create_future()))
task._log_destroy_pending = False
print(loop.run_until_complete(first))
""",
}


@pytest.mark.parametrize("holder", HOLDERS)
async def test_the_interpreter_exits_while_a_block_is_held(tmp_path, holder):
    fake = FakeCLI([[Daemon(), "Working", FOREVER]])
    assert await run(HOLDERS[holder], fake.child_options(tmp_path)) == (0, ["Working"])
    await until(lambda: not exists(fake.daemons[0]))


NO_DESCRIPTORS = """
import resource
from trio_claude import ProcessError
limits = resource.getrlimit(resource.RLIMIT_NOFILE)
resource.setrlimit(resource.RLIMIT_NOFILE, (3, limits[1]))
try:
    sync.ask("Go.", options)
except ProcessError as error:
    print("ulimit" in str(error))
resource.setrlimit(resource.RLIMIT_NOFILE, limits)
print(sync.ask("Again.", options).text)
"""


async def test_a_thread_that_cannot_start_trio_fails_the_call_and_not_the_next(tmp_path):
    assert await run(NO_DESCRIPTORS, FakeCLI().child_options(tmp_path)) == (0, ["True", "Again."])


FORKING = """
def refusal(use):
    try:
        use()
    except SessionClosedError as error:
        return "forked" in str(error)

history = sync.Conversations(os.path.dirname(options.cli_path))
stream = ClaudeAgent(options).run(Prompt("", "Go."))
block = sync.open_session(options)
session = block.__enter__()
shared = session.start_turn("Shared.")
shared.wait()
with session.turn("Before.") as turn:
    if (child := os.fork()) == 0:
        uses = turn.wait, session.interrupt, session.close, shared.wait, shared.cancel
        uses += stream.close, lambda: list(session.messages())
        uses += (lambda: block.__exit__(None, None, None),)
        print(all(map(refusal, uses)), sync.ask("Own.", options).text, history.list(), flush=True)
        sys.exit(7)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), turn.wait().text)
print(session.ask("After.").text, list(stream)[-1].response.content)
block.__exit__(None, None, None)
"""

FORKING_ON_ASYNCIO = """
async def use(session):
    try:
        await session.ask("Child.")
    except SessionClosedError as error:
        print("forked" in str(error), (await aio.ask("Own.", options)).text, flush=True)

session = asyncio.run(aio.connect(options))
if (child := os.fork()) == 0:
    sys.exit(asyncio.run(use(session)))
os.waitpid(child, 0)
print(asyncio.run(session.ask("After.")).text)
asyncio.run(session.aclose())
"""


async def test_a_forked_child_is_refused_and_leaves_the_parents_session_alone(tmp_path):
    options = FakeCLI().child_options(tmp_path)
    assert await run(FORKING, options) == (0, ["True Own. []", "7 Before.", "After. Go."])
    assert await run(FORKING_ON_ASYNCIO, options) == (0, ["True Own.", "After."])


def test_a_generator_may_be_collected_in_the_librarys_own_thread(tmp_path):
    def stream():
        with sync.query("Go.", fake.child_options(tmp_path)) as turn:
            yield from turn.text_stream()

    async def drop() -> None:
        held.clear()

    fake, held = FakeCLI([[Daemon(), "Working", FOREVER]]), [stream()]
    next(held[0])
    dropping = FakeCLI([ToolCall("mcp__python__drop"), "Dropped."]).options(python_tools=[drop])
    assert sync.ask("Go.", dropping, timeout=30).text == "Dropped."
    for thread in engine_threads():
        thread.join(30)
    assert not exists(fake.daemons[0])
