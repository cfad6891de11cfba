"""On `aio`, what happens between two steps of the caller's loop, or after its last."""

import asyncio
import time

import anyio
import pytest

from tests.faces.driving import Prompts, on_faces, until
from tests.faces.test_every_face_features import editing, writes
from tests.support import FOREVER
from trio_claude import RewindError, aio, sync
from trio_claude.testing import ControlReply, FakeCLI, Flood, assert_no_leaks


def hold_the_loop_until(condition):
    """The last blocking call gives the trio thread the steps that it needs to finish up."""
    while not condition():
        sync.ask("Go.", FakeCLI().options())
    sync.ask("Go.", FakeCLI().options())


@on_faces("aio")
async def test_a_call_that_is_cancelled_just_as_it_succeeds_is_cancelled(face):
    async with aio.open_session(FakeCLI().options()) as session:
        asking = asyncio.create_task(session.ask("Go."))
        await asyncio.sleep(0)
        hold_the_loop_until(lambda: session.total_cost_usd)
        asking.cancel()
        await asyncio.wait([asking])
        assert asking.cancelled()


@on_faces("aio")
async def test_an_answer_that_comes_as_the_loops_last_block_ends_is_delivered(face):
    async with await aio.connect(FakeCLI().options()) as session:
        async with aio.open_session(FakeCLI().options()):
            asking = asyncio.create_task(session.ask("Go."))
            await asyncio.sleep(0)
            hold_the_loop_until(lambda: session.total_cost_usd)
        assert (await asyncio.wait_for(asking, 30)).text == "Go."


@on_faces("aio")
async def test_a_reader_with_a_backlog_lets_the_loop_run(face):
    async with aio.query("Go.", FakeCLI([Flood(50)]).options()) as turn:
        await anext(turn)
        await until(lambda: turn.result)
        asyncio.get_running_loop().call_soon((ran := asyncio.Event()).set)
        time.sleep(0.01)  # noqa: ASYNC251 (past the reader's time slice)
        await anext(turn)
        assert ran.is_set()


@on_faces("aio")
async def test_a_group_that_fails_before_its_next_step_interrupts_its_turn(face):
    async with aio.open_session(FakeCLI([FOREVER]).options()) as session:
        with pytest.RaisesGroup(KeyError):
            async with asyncio.TaskGroup() as group:
                turn = await session.start_turn(group, "Go.")
                raise KeyError
        assert (await asyncio.wait_for(turn.wait(), 30)).interrupted


@on_faces("aio")
async def test_a_group_that_has_ended_is_refused_and_leaves_no_turn_running(face):
    async with asyncio.TaskGroup() as group:
        pass
    async with aio.open_session(FakeCLI().options(hooks=Prompts().hooks)) as session:
        with pytest.raises(RuntimeError, match="is finished"):
            await session.start_turn(group, "Slow.")
        assert (await asyncio.wait_for(session.ask("Next."), 30)).text == "Next."


@on_faces("aio")
async def test_a_block_takes_back_no_cancellation_but_its_own(face):
    async def work():
        async with aio.open_session(FakeCLI().options()):
            task.cancel()
            await asyncio.Future()

    await asyncio.wait([task := asyncio.create_task(work())])
    assert (task.cancelled(), task.cancelling()) == (True, 1)


@on_faces("aio")
async def test_a_turn_that_is_cancelled_as_it_is_entered_says_that_it_was_not_undone(
    face, tmp_path
):
    def cancel_once_begun():
        hold_the_loop_until(file.exists)
        task.cancel()

    file, task = tmp_path / "file", asyncio.current_task()
    options = editing(writes(file), FOREVER, control={"rewind_files": ControlReply(error="No.")})
    async with aio.open_session(options) as session:
        task.get_loop().call_soon(cancel_once_begun)
        with pytest.raises(RewindError):
            async with session.turn("Go.", rewind_on_failure=True):
                pytest.fail("The block was entered.")
        task.uncancel()


@on_faces("aio")
async def test_an_anyio_scope_which_cancels_every_wait_ends_a_call(face):
    fake = FakeCLI([FOREVER])
    async with aio.open_session(fake.options()) as session:
        async with anyio.create_task_group() as group:
            group.start_soon(session.ask, "Slow.")
            await until(lambda: fake.prompts)
            group.cancel_scope.cancel()
        with anyio.CancelScope() as scope:
            scope.cancel()
            await session.ask("Never.")
        assert scope.cancelled_caught
        assert (await session.ask("Next.")).text == "Next."


def test_a_call_whose_loop_was_closed_harms_no_session():
    with assert_no_leaks():
        fake = FakeCLI([FOREVER])
        session = asyncio.run(aio.connect(fake.options()))
        loop = asyncio.new_event_loop()
        loop.set_exception_handler(lambda *_: None)  # which would log the pending task
        left_behind = loop.create_task(session.ask("Slow."))
        loop.run_until_complete(until(lambda: fake.prompts))
        loop.close()
        asyncio.run(session.interrupt())
        assert asyncio.run(session.ask("Next.")).text == "Next."
        asyncio.run(session.aclose())
        assert not left_behind.done()
