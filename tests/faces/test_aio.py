"""The promises under asyncio, on its own loop and on uvloop."""

import asyncio
import contextvars
import functools
import threading

import pytest
import uvloop

import trio_claude as tc
from tests.support import FOREVER, exists, first_delta, next_result
from trio_claude import aio
from trio_claude.conversations import SQLiteStore
from trio_claude.testing import (
    Crash,
    Daemon,
    FakeCLI,
    Flood,
    Text,
    ToolCall,
    open_scripted_model,
)

USER = contextvars.ContextVar("user")


def on_asyncio(test):
    """Run it on both loops, and check that it leaves no thread or task."""

    async def main(fixtures):
        async with asyncio.timeout(30):
            await test(**fixtures)
        assert asyncio.all_tasks() == {asyncio.current_task()}

    @functools.wraps(test)
    def run(**fixtures):
        for runner in (asyncio.run, uvloop.run):
            runner(main(fixtures))
            assert not [each for each in threading.enumerate() if each.name == "trio-claude"]

    return run


@on_asyncio
async def test_a_timeout_interrupts_the_turn_with_the_real_cli():
    async with (
        open_scripted_model([["Working", FOREVER]], then="Done.") as model,
        aio.open_session(model.options()) as session,
    ):
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(None) as limit, session.turn("Go.") as turn:
                await first_delta(turn)
                limit.reschedule(0)
                await turn.wait()
        assert turn.result.interrupted
        async with session.turn("next") as turn:
            assert [text async for text in turn.text_stream()] == ["Done."]
    assert not exists(session.pid)
    assert (await turn.wait()).text == "Done."
    with pytest.raises(tc.SessionClosedError):
        await session.ask("late")


@pytest.mark.parametrize("how", ["twice", "group"])
@on_asyncio
async def test_the_block_lasts_until_the_cli_is_reaped(tmp_path, how):
    fake, busy = FakeCLI([[Daemon(), "Working", FOREVER]]), asyncio.Event()

    async def work():
        try:
            async with aio.query("Go.", fake.child_options(tmp_path)) as turn:
                await first_delta(turn)
                busy.set()
                await turn.wait()
        finally:
            left.append(exists(fake.daemons[0]))

    left = []
    if how == "group":
        with pytest.RaisesGroup(ZeroDivisionError):
            async with asyncio.TaskGroup() as group:
                group.create_task(work())
                await busy.wait()
                raise ZeroDivisionError
    else:
        task = asyncio.create_task(work())
        await busy.wait()
        while task.cancel():  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        assert task.cancelled()
    assert left == [False]


@on_asyncio
async def test_cancelled_reads_lose_nothing_and_views_share_one_stream():
    words = [f"{number} " for number in range(60)]
    async with aio.query("Go.", FakeCLI([Text(words, delay=0.002)]).options()) as turn:
        pieces, timeouts = [(await first_delta(turn)).event.delta.text], 0
        while len(pieces) < len(words):
            try:
                async with asyncio.timeout(0.001):
                    pieces.append(await anext(turn.text_stream()))
            except TimeoutError:
                timeouts += 1
        assert (pieces, timeouts > 0) == (words, True)
        assert (await turn.wait()).text == "".join(words)


@on_asyncio
async def test_callbacks_run_on_the_callers_loop_in_its_context_and_end_with_the_turn():
    seen, started = [], asyncio.Event()

    async def stall() -> None:
        seen.append((asyncio.get_running_loop(), USER.get()))
        await session.set_model("other")
        with pytest.raises(RuntimeError, match="A callback cannot"):
            await session.ask("inner")
        started.set()
        try:
            await asyncio.Future()
        finally:
            ended.set()

    ended = asyncio.Event()
    options = FakeCLI([ToolCall("mcp__python__stall")]).options(python_tools=[stall])
    USER.set("opener")
    async with aio.open_session(options) as session:
        USER.set("asker")
        async with session.turn("Go."):
            await started.wait()
            with pytest.raises(RuntimeError, match="its own turn"):
                await session.ask("second")
        await ended.wait()
    assert seen == [(asyncio.get_running_loop(), "asker")]


@on_asyncio
async def test_exceptions_arrive_as_themselves():
    async def gate(request):
        raise ZeroDivisionError

    options = FakeCLI([ToolCall("Bash")]).options(can_use_tool=gate)
    for _ in range(5):
        for wait in (lambda s: s.ask("Go."), send_and_sleep):
            with pytest.raises(ZeroDivisionError):
                async with aio.open_session(options) as session:
                    await wait(session)
            assert asyncio.current_task().cancelling() == 0
    with pytest.raises(tc.ProcessError, match="boom"):
        await aio.ask("Go.", FakeCLI([Crash(1, "boom")]).options())
    with pytest.raises(KeyError):
        async with aio.query("Go.", FakeCLI([FOREVER]).options()):
            raise KeyError


async def send_and_sleep(session):
    await session.send("Go.")
    await asyncio.Future()


@on_asyncio
async def test_back_pressure_crosses_the_portal():
    async with aio.query("Go.", FakeCLI([Flood(5000)]).options(max_buffered_bytes=10**5)) as turn:
        await first_delta(turn)
        await asyncio.sleep(0.5)
        assert turn.result is None
        assert len([text async for text in turn.text_stream()]) == 4999


@on_asyncio
async def test_a_second_reader_raises():
    async with aio.query("Go.", FakeCLI([FOREVER]).options()) as turn:
        with pytest.RaisesGroup(pytest.RaisesExc(RuntimeError, match="start_turn")):
            async with asyncio.TaskGroup() as group:
                for _ in range(2):
                    group.create_task(turn.wait())


@on_asyncio
async def test_shared_turns_duplex_pools_and_conversations(tmp_path):
    store = SQLiteStore(tmp_path / "db")
    async with aio.open_session(FakeCLI([["a b", FOREVER]]).options(store=store)) as session:
        with pytest.RaisesGroup(KeyError):
            async with asyncio.TaskGroup() as group:
                turn = await session.start_turn(group, "Go.")
                await anext(turn.text_stream())
                raise KeyError
        assert turn.result.interrupted
        assert [event async for event in turn.events(after=2)][-1].type == "response.incomplete"
        assert (await (await session.start_turn("loose")).wait()).text == "loose"
        await session.send("sent")
        assert (await next_result(session.messages())).text == "sent"
    assert (await aio.Conversations(store).read(session.session_id))[-1].text == "sent"
    threads = set()
    async with aio.open_pool(FakeCLI().options(), size=2) as pool:
        results = await pool.map(
            ["a", "b"], on_progress=lambda *_: threads.add(threading.get_ident())
        )
        async with pool.session() as session:
            results.append(await session.ask("c"))
    assert ([r.text for r in results], threads) == (["a", "b", "c"], {threading.get_ident()})


def test_the_kit_works_under_pytest_asyncio(pytester):
    pytester.makeconftest('pytest_plugins = ["trio_claude.testing.fixtures"]')
    pytester.makepyfile("""
        from trio_claude import aio

        async def test_both(scripted_model, fake_cli):
            for kit in (scripted_model, fake_cli):
                kit.add("Scripted.")
                assert (await aio.ask("Go.", kit.options())).text == "Scripted."
    """)
    done = pytester.runpytest_subprocess("-p", "no:trio", "--asyncio-mode=auto")
    done.assert_outcomes(passed=1)
