"""Where callbacks run: in whose context, in which threads, and what counts as being in one."""

import contextvars
import threading

import pytest
import trio
import trio.testing

import trio_claude as tc
from tests.support import next_result, until
from trio_claude.testing import FakeCLI, ToolCall

USER = contextvars.ContextVar("user", default="nobody")


@pytest.mark.parametrize("threaded", [False, True])
async def test_callbacks_see_the_context_of_whoever_started_the_turn(threaded):
    seen = []

    def plain(request):
        seen.append(USER.get())
        USER.set("a callback")
        return tc.Allow()

    async def gate(request):
        return plain(request)

    async def visit(user):
        USER.set(user)
        if user == "sender":
            await session.send("Go.")
            await next_result(session.messages())
        elif user == "sharer":
            await (await session.start_turn(nursery, "Go.")).wait()
        else:
            await session.ask("Go.")

    fake = FakeCLI([[ToolCall("Bash")] * 2, "Done."] * 3)
    USER.set("opener")
    async with tc.open_session(fake.options(can_use_tool=plain if threaded else gate)) as session:
        for user in ("asker", "sender", "sharer"):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(visit, user)
    assert seen == ["asker", "asker", "sender", "sender", "sharer", "sharer"]


async def test_a_coroutine_that_a_plain_callback_returns_is_awaited(model):
    async def gate(command):
        return tc.Allow(updated_input={"command": command})

    model.add(ToolCall("Bash", {"command": "touch asked"}), "Done.")
    await tc.ask("Go.", model.options(can_use_tool=lambda request: gate("touch allowed")))
    assert [path.name for path in model.cwd.iterdir()] == ["allowed"]


async def test_abandoned_tools_block_no_other_thread():
    release, started = threading.Event(), []

    def stuck() -> None:
        started.append(1)
        release.wait()

    fake = FakeCLI(then=ToolCall("mcp__python__stuck"))
    try:
        async with tc.open_session(fake.options(python_tools=[stuck])) as session:
            for count in range(1, 46):
                async with session.turn("Go."):
                    await until(lambda count=count: len(started) == count)
            with trio.fail_after(30):
                assert await trio.to_thread.run_sync(int, "7") == 7
    finally:
        release.set()


@pytest.mark.parametrize("threaded", [False, True])
async def test_a_task_that_a_callback_starts_elsewhere_may_start_a_turn(threaded):
    answers = []

    async def follow_up():
        answers.append((await session.ask("later")).text)

    async def gate(request):
        nursery.start_soon(follow_up)
        await trio.testing.wait_all_tasks_blocked()
        return tc.Allow()

    callback = (lambda request: trio.from_thread.run(gate, request)) if threaded else gate
    options = FakeCLI([ToolCall("Bash")]).options(can_use_tool=callback)
    async with tc.open_session(options) as session, trio.open_nursery() as nursery:
        await session.ask("Go.")
    assert answers == ["later"]
