"""Where the trio thread can no longer answer, a call is refused and never left waiting."""

from tests.faces.test_process_life import run
from tests.support import FOREVER
from trio_claude.testing import FakeCLI

DURING_THE_EXIT = """
class Holder:
    def __del__(self):
        try:
            self.session.ask("Late.")
        except SessionClosedError as error:
            print(error)
holder = Holder()
holder.session = sync.connect(options)
"""

PENDING_AT_THE_EXIT = """
async def call():
    session = await aio.connect(options)
    await session.start_turn("Go.")
    began.set_result("Waiting")
    await session.wait_idle()
loop = asyncio.new_event_loop()
loop.set_exception_handler(lambda *_: None)
began, task = loop.create_future(), loop.create_task(call())
print(loop.run_until_complete(began), flush=True)
class Holder:
    write = os.write
    def __del__(self):
        self.coroutine.close()
        self.write(1, b"Finalised")
pickle.holder = Holder()  # since the call keeps this module's own names alive
pickle.holder.coroutine = task.get_coro()
"""

READ_AHEAD_OF_A_FORK = """
import time
with sync.open_session(options) as session, session.turn("a b c") as turn:
    next(turn)
    while turn.result is None:
        time.sleep(0.01)
    if (child := os.fork()) == 0:
        time.sleep(0.01)  # past the reader's time slice
        try:
            print(next(turn), flush=True)
        except SessionClosedError as error:
            print("forked" in str(error), flush=True)
        os._exit(0)
    os.waitpid(child, 0)
    print(turn.wait().text)
"""


async def test_a_call_from_a_finaliser_during_the_exit_is_refused(tmp_path):
    refusal = "The interpreter is exiting, which ends every session."
    assert await run(DURING_THE_EXIT, FakeCLI().child_options(tmp_path)) == (0, [refusal])


async def test_a_pending_call_that_is_finalised_does_not_hold_up_the_exit(tmp_path):
    options = FakeCLI([FOREVER]).child_options(tmp_path)
    assert await run(PENDING_AT_THE_EXIT, options) == (0, ["Waiting", "Finalised"])


async def test_a_forked_child_is_refused_even_what_was_read_ahead(tmp_path):
    options = FakeCLI().child_options(tmp_path)
    assert await run(READ_AHEAD_OF_A_FORK, options) == (0, ["True", "a b c"])
