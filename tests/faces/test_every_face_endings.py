"""Cancelling, crashing and closing: the same on every face."""

import asyncio
import math
import time
from contextlib import suppress

import pytest

import trio_claude as tc
from tests.faces.driving import (
    Prompts,
    collect,
    on_every_face,
    on_faces,
    pass_a_flood,
    sleep,
    until,
)
from tests.support import FOREVER, bash, exists, first_delta, next_result
from trio_claude.testing import Crash, Daemon, FakeCLI, Hang, Text

WORKING = ["one two three", FOREVER]
SOURCES = ["turn", "shared turn", "messages"]


async def read_from(face, session, source, read):
    """Send a prompt, and call `read` with the messages that answer it."""
    if source == "turn":
        async with session.turn("Go.") as turn:
            await read(turn)
    elif source == "shared turn":
        await read((await face.start_turn(session, "Go.")).messages())
    else:
        await session.send("Go.")
        await read(session.messages())


def interrupts(fake):
    return sum(frame.get("request", {}).get("subtype") == "interrupt" for frame in fake.received)


@on_every_face
async def test_a_cancelled_ask_is_interrupted_with_its_callback(face):
    fake, prompts = FakeCLI(), Prompts()
    async with face.open_session(fake.options(hooks=prompts.hooks)) as session:
        async with face.cancelled_once(lambda: prompts.held):
            await session.ask("Slow.")
        assert interrupts(fake) == 1
        await until(lambda: prompts.let_go)
        assert (await session.ask("next")).text == "next"


@on_every_face
async def test_an_ask_that_times_out_leaves_the_session_usable(face):
    prompts = Prompts()
    async with face.open_session(FakeCLI().options(hooks=prompts.hooks)) as session:
        while not prompts.held:  # on a slow machine it can time out before it is sent
            with pytest.raises(TimeoutError):
                async with face.within(0.05):
                    await session.ask("Slow.")
        assert (await session.ask("next")).text == "next"


@pytest.mark.parametrize("how", ["returns", "raises", "is cancelled"])
@on_every_face
async def test_a_turn_left_early_is_interrupted_and_its_unread_messages_are_discarded(face, how):
    async with face.open_session(FakeCLI([WORKING]).options()) as session:
        read = []
        if how == "is cancelled":
            async with face.cancelled_once(lambda: read), session.turn("Go.") as turn:
                read.append(await first_delta(turn))
                await turn.wait()
        else:
            with suppress(KeyError):
                async with session.turn("Go.") as turn:
                    await first_delta(turn)
                    await session.usage()  # its reply comes after the rest of the text
                    assert turn.result is None
                    if how == "raises":
                        raise KeyError
                assert how == "returns"
        assert (turn.result.interrupted, turn.result.cost_usd) == (True, 0.001)
        assert await collect(turn) == [turn.result]
        async with session.turn("next") as turn:
            assert await collect(turn.text_stream()) == ["next"]
    assert await collect(session.messages()) == []


@on_every_face
async def test_a_timeout_around_a_block_covers_the_calls_inside(face):
    prompts, turn = Prompts(), None
    async with face.open_session(FakeCLI().options(hooks=prompts.hooks)) as session:
        while turn is None:
            with pytest.raises(TimeoutError):
                async with face.within(0.05), session.turn("Slow.") as turn:
                    await turn.wait()
        assert turn.result.interrupted
        assert (await session.ask("next")).text == "next"


@on_every_face
async def test_a_cli_that_ignores_the_interrupt_is_closed(face):
    options = FakeCLI([["Working", Hang()]]).options(interrupt_timeout=0.05)
    async with face.open_session(options) as session:
        async with session.turn("Go.") as turn:
            await first_delta(turn)
        assert turn.result is None
        with pytest.raises(tc.SessionClosedError, match="ignored an interrupt"):
            await session.ask("next")


@pytest.mark.parametrize("source", SOURCES)
@on_every_face
async def test_a_cancelled_read_loses_nothing_and_stops_nothing(face, source):
    async def gate(request):
        await until(lambda: released)
        return tc.Allow()

    async def text_of(messages):
        async for message in messages:
            if isinstance(message, tc.ResultMessage):
                return message.text
            if isinstance(message, tc.AssistantMessage) and message.text:
                said.append(message.text)

    async def read_in_two_goes(messages):
        async with face.cancelled_once(lambda: said):
            await text_of(messages)
        released.append(True)
        assert (await text_of(messages), said) == ("after", ["before", "after"])

    said, released = [], []
    fake = FakeCLI([["before", bash("ls")], "after"])
    async with face.open_session(fake.options(can_use_tool=gate)) as session:
        await read_from(face, session, source, read_in_two_goes)


@on_every_face
async def test_reads_that_time_out_as_text_arrives_lose_nothing(face):
    words, pieces = [f"{number} " for number in range(50)], []
    async with face.query("Go.", FakeCLI([[Text(words, delay=0.002), FOREVER]]).options()) as turn:
        while words[-1] not in pieces:
            with suppress(TimeoutError):
                async with face.within(0.002):
                    pieces.append(await anext(turn.text_stream()))
        with pytest.raises(TimeoutError):
            async with face.within(0.002):
                await anext(turn.text_stream())
        assert (pieces, turn.result) == (words, None)


@on_every_face
async def test_only_cancel_stops_a_shared_turn(face):
    fake = FakeCLI([WORKING])
    async with face.open_session(fake.options()) as session:
        turn = await face.start_turn(session, "Go.")
        pieces = turn.text_stream()
        assert await anext(pieces) == "one "
        with pytest.raises(TimeoutError):
            async with face.within(0.01):
                await turn.wait()
        await session.usage()
        assert (turn.result, interrupts(fake)) == (None, 0)
        turn.cancel()
        assert await collect(pieces) == ["two ", "three"]
        assert (await turn.wait()).interrupted
        assert (await session.ask("next")).text == "next"
    turn.cancel()  # harmless, even now
    assert interrupts(fake) == 1


@on_faces("trio", "aio")
async def test_a_shared_turn_holds_its_group_open_and_is_cancelled_with_it(face):
    fake = FakeCLI([Text("a b c", delay=0.01), WORKING])
    async with face.open_session(fake.options()) as session:
        async with face.task_group() as group:
            turn = await session.start_turn(group, "Go.")
        assert turn.result.text == "a b c"
        with pytest.RaisesGroup(KeyError):
            async with face.task_group() as group:
                turn = await session.start_turn(group, prompt="Go.")
                await anext(turn.text_stream())
                raise KeyError
        assert turn.result.interrupted
        assert (await session.ask("next")).text == "next"


@on_every_face
async def test_a_start_turn_cancelled_in_line_never_sends_its_prompt(face):
    fake = FakeCLI([WORKING])
    async with face.open_session(fake.options()) as session:
        first = await face.start_turn(session, "first")
        await anext(first.text_stream())
        with pytest.raises(TimeoutError):
            async with face.within(0.02):
                await face.start_turn(session, "second")
        first.cancel()
        await session.ask("third")
    assert fake.prompts == ["first", "third"]


@on_every_face
async def test_a_start_turn_cancelled_at_any_moment_leaves_no_turn_running(face):
    async with face.open_session(FakeCLI().options(hooks=Prompts().hooks)) as session:
        for step in range(30):
            with suppress(TimeoutError):
                async with face.within(1e-5 * 1.25**step):
                    (await face.start_turn(session, "Slow.")).cancel()
            async with face.within(30):
                assert (await session.ask("next")).text == "next"


@on_faces("aio")
async def test_a_start_turn_cancelled_just_as_it_succeeds_leaves_no_turn_running(face):
    fake = FakeCLI([WORKING])
    async with face.open_session(fake.options()) as session:
        starting = asyncio.ensure_future(session.start_turn("Go."))
        while not fake.prompts:
            await asyncio.sleep(0)
            time.sleep(0.1)  # noqa: ASYNC251 (so that the loop does not hear of the success)
        starting.cancel()
        with suppress(asyncio.CancelledError):
            (await starting).cancel()
        async with face.within(30):
            assert (await session.ask("next")).text == "next"


@pytest.mark.parametrize("source", SOURCES)
@on_every_face
async def test_a_crash_comes_once_and_after_the_messages_before_it(face, source):
    async def read(messages):
        await until(lambda: stderr)
        with pytest.raises(tc.ProcessError, match="boom") as caught:
            async for message in messages:
                if isinstance(message, tc.AssistantMessage):
                    said.append(message.text)
        assert (said, caught.value.exit_code) == (["a", "b"], 3)

    said, stderr, fake = [], [], FakeCLI([["a", "b", "unfinished", Crash(3, "boom\n")]])
    async with face.open_session(fake.options(stderr=stderr.append)) as session:
        await read_from(face, session, source, read)


@on_every_face
async def test_a_crash_that_no_call_reported_comes_at_the_exit_unless_the_block_raised(face):
    stderr = []
    options = FakeCLI([Crash(3, "boom\n")]).options(stderr=stderr.append)
    with pytest.raises(tc.ProcessError, match="boom"):
        async with face.open_session(options, prompt="Go."):
            await until(lambda: stderr)
    stderr.clear()
    with pytest.raises(KeyError):
        async with face.open_session(options, prompt="Go."):
            await until(lambda: stderr)
            raise KeyError


@pytest.mark.parametrize("source", SOURCES)
@on_every_face
async def test_a_crash_that_the_reader_never_got_to_still_comes_at_the_exit(face, source):
    async def read_a_little(messages):
        await first_delta(messages)
        await until(lambda: stderr)
        await pass_a_flood(face, 100)  # in which reading ahead gets as far as the crash

    stderr, fake = [], FakeCLI([["a b", Crash(3, "boom\n")]])
    with pytest.raises(tc.ProcessError, match="boom"):
        async with face.open_session(fake.options(stderr=stderr.append)) as session:
            await read_from(face, session, source, read_a_little)


async def in_a_session(face, options):
    async with face.open_session(options) as session:
        await session.ask("Go.")


async def in_a_query(face, options):
    async with face.query("Go.", options) as turn:
        await collect(turn)


async def in_an_ask(face, options):
    await face.ask("Go.", options)


async def in_duplex(face, options):
    async with face.open_session(options, prompt="Go.") as session:
        await next_result(session.messages())


async def in_a_pools_session(face, options):
    async with face.open_pool(options, size=1) as pool, pool.session() as session:
        await session.ask("Go.")


async def in_a_map(face, options):
    async with face.open_pool(options, size=1) as pool:
        await pool.map(["Go."])


EVERYWHERE = [in_a_session, in_a_query, in_an_ask, in_duplex, in_a_pools_session, in_a_map]


@pytest.mark.parametrize("kind", ["plain", "async"])
@pytest.mark.parametrize("work", EVERYWHERE)
@on_every_face
async def test_a_callbacks_exception_comes_out_as_itself_and_the_tool_does_not_run(
    face, work, kind
):
    def plain(request):
        raise error

    async def gate(request):
        raise error

    error, ran = ZeroDivisionError(), []
    fake = FakeCLI([bash("ls")], tool_outputs={"Bash": ran.append})
    with pytest.raises(ZeroDivisionError) as caught:
        await work(face, fake.options(can_use_tool=plain if kind == "plain" else gate))
    assert (caught.value, ran) == (error, [])


@on_faces("trio", "aio")
async def test_a_callbacks_exception_cancels_a_block_that_is_doing_something_else(face):
    options = FakeCLI([bash("ls")]).options(can_use_tool=lambda request: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        async with face.open_session(options, prompt="Go."):
            await sleep(math.inf)


@on_faces("sync")
async def test_with_no_loop_a_callbacks_exception_is_the_cause_of_the_next_calls_error(face):
    options = FakeCLI([bash("ls")]).options(can_use_tool=lambda request: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        async with face.open_session(options, prompt="Go.") as session:
            try:
                await session.wait_idle()
            except Exception as error:
                raised = error
    assert (type(raised), type(raised.__cause__)) == (tc.SessionClosedError, ZeroDivisionError)


@pytest.mark.parametrize("work", EVERYWHERE)
@on_every_face
async def test_a_start_that_fails_raises_bare_and_one_that_hangs_can_be_cancelled(face, work):
    with pytest.raises(tc.ProcessError, match="boom"):
        await work(face, FakeCLI(startup=Crash(3, "boom")).options())
    fake = FakeCLI(startup=Hang())
    async with face.cancelled_once(lambda: fake.launches):
        await work(face, fake.options())
    assert (len(fake.launches), fake.prompts) == (1, [])


@pytest.mark.parametrize("work", [in_a_session, in_an_ask])
@on_every_face
async def test_a_cancellation_comes_out_only_when_every_process_is_gone(face, tmp_path, work):
    fake = FakeCLI([[Daemon(), FOREVER]])
    async with face.cancelled_once(lambda: fake.daemons):
        await work(face, fake.child_options(tmp_path))
    assert not exists(fake.daemons[0])


async def assert_closed(face, session):
    for call in (session.ask, session.send, session.add_context, session.set_model):
        with pytest.raises(tc.SessionClosedError):
            await call("late")
    for call in (session.interrupt, session.wait_idle, lambda: face.start_turn(session, "late")):
        with pytest.raises(tc.SessionClosedError):
            await call()
    with pytest.raises(tc.SessionClosedError):
        async with session.turn("late"):
            pass
    assert await collect(session.messages()) == []
    await session.aclose()


@on_every_face
async def test_after_its_block_a_session_refuses_work_and_keeps_what_it_knew(face):
    fake = FakeCLI()
    async with face.open_session(fake.options()) as session, session.turn("Go.") as turn:
        result = await turn.wait()
    await assert_closed(face, session)
    assert (await turn.wait(), session.session_id) == (result, result.session_id)
    assert (session.total_cost_usd, fake.prompts) == (0.001, ["Go."])


@on_every_face
async def test_closing_a_session_fails_the_turn_that_another_task_awaits(face):
    prompts = Prompts()
    async with face.open_session(FakeCLI().options(hooks=prompts.hooks)) as session:
        asking = face.start(lambda: session.ask("Slow."))
        await until(lambda: prompts.held)
        await session.aclose()
        with pytest.raises(tc.SessionClosedError):
            await asking.join()
        await assert_closed(face, session)


@on_every_face
async def test_sessions_may_end_in_another_order_than_they_began(face):
    async def older():
        async with face.open_session(FakeCLI().options()):
            opened.append("older")
            await until(lambda: "newer" in opened)

    opened = []
    task = face.start(older)
    await until(lambda: opened)
    async with face.open_session(FakeCLI().options()) as session:
        opened.append("newer")
        await task.join()
        assert (await session.ask("Go.")).text == "Go."


@on_every_face
async def test_a_connected_session_runs_until_any_task_closes_it(face, tmp_path):
    options = FakeCLI().child_options(tmp_path)
    session = await face.start(lambda: face.connect(options=options)).join()
    assert ((await session.ask("Go.")).text, exists(session.pid)) == ("Go.", True)
    await session.aclose()
    assert not exists(session.pid)
    await assert_closed(face, session)


@on_faces("sync")
async def test_a_connected_blocking_session_has_close_too(face):
    session = await face.connect(FakeCLI().options())
    session.close()
    session.close()
    await assert_closed(face, session)


@on_every_face
async def test_a_connected_session_is_a_context_manager(face):
    session = await face.connect(FakeCLI().options())
    async with session as entered:
        assert entered is session
        assert (await session.ask("Go.")).text == "Go."
    await assert_closed(face, session)
    with pytest.raises(KeyError):
        async with await face.connect(FakeCLI().options()) as session:
            raise KeyError
    await assert_closed(face, session)


@on_every_face
async def test_closing_a_connected_session_reports_its_crash_once(face):
    stderr = []
    session = await face.connect(FakeCLI([Crash(3, "boom\n")]).options(stderr=stderr.append))
    await session.send("Go.")
    await until(lambda: stderr)
    with pytest.raises(tc.ProcessError, match="boom"):
        await session.aclose()
    await session.aclose()


@on_every_face
async def test_a_connect_that_fails_or_is_cancelled_leaves_nothing(face):
    with pytest.raises(tc.ProcessError, match="boom"):
        await face.connect(FakeCLI(startup=Crash(3, "boom")).options())
    fake = FakeCLI(startup=Hang())
    async with face.cancelled_once(lambda: fake.launches):
        await face.connect(fake.options())


@pytest.mark.parametrize("changes", [{}, {"max_turns": 3}], ids=["a spare", "its own"])
@on_every_face
async def test_closing_a_pool_ends_the_sessions_that_others_hold(face, tmp_path, changes):
    async def borrow():
        async with pool.session(**changes) as session, session.turn("Go.") as turn:
            await first_delta(turn)
            pids.append(session.pid)
            await turn.wait()

    fake, pids = FakeCLI([["Working", FOREVER]]), []
    async with face.open_pool(fake.child_options(tmp_path), size=1) as pool:
        borrower = face.start(borrow)
        await until(lambda: pids)
    assert not exists(pids[0])
    with pytest.raises(tc.SessionClosedError):
        await borrower.join()
