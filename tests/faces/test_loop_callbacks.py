"""On `aio`, an async callback is a task on the caller's loop."""

import asyncio

import pytest

from tests.faces.driving import on_faces
from tests.support import bash
from trio_claude import Allow, aio
from trio_claude.testing import FakeCLI


def gated(gate):
    return FakeCLI([bash("ls"), "Done."]).options(can_use_tool=gate)


@on_faces("aio")
async def test_a_block_lasts_until_a_cancelled_callback_has_cleaned_up(face):
    async def gate(request):
        started.set()
        try:
            await asyncio.Future()
        finally:
            await aio.ask("Go.", FakeCLI().options())
            cleaned.set()

    started, cleaned = asyncio.Event(), asyncio.Event()
    async with aio.query("Go.", gated(gate)):
        await started.wait()
    assert cleaned.is_set()


@pytest.mark.parametrize("when", ["before it begins", "as it waits"])
@on_faces("aio")
async def test_a_callback_that_something_else_cancels_is_an_error(face, when):
    async def gate(request):
        asyncio.current_task().cancel()
        await asyncio.Future()

    def cancelled_task(loop, coroutine, **more):
        loop.set_task_factory(None)
        task = asyncio.Task(coroutine, loop=loop, **more)
        task.cancel()
        return task

    if when == "before it begins":
        asyncio.get_running_loop().set_task_factory(cancelled_task)
    with pytest.raises(RuntimeError, match="cancelled, but not by its session"):
        await aio.ask("Go.", gated(gate))


@on_faces("aio")
async def test_a_task_that_a_callback_starts_may_wait_for_the_session(face):
    async def gate(request):
        later.append(asyncio.create_task(session.ask("Later.")))
        await asyncio.sleep(0)
        await session.usage()  # so that it has asked while the callback is running
        return Allow()

    later = []
    async with aio.open_session(gated(gate)) as session:
        assert (await session.ask("Go.")).text == "Done."
        assert (await later[0]).text == "Later."
