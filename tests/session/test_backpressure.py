"""Memory is bounded, and replies to our requests never wait behind data."""

import math

import pytest
import trio
import trio.testing

import trio_claude as tc
from tests.support import ASSISTANT, FOREVER, RESULT, ended, first_delta, next_result
from trio_claude.testing import ControlReply, Crash, Emit, FakeCLI, Flood, ToolCall

LIMIT = 200_000
IN_TRANSIT = 4 * 65_536  # the read that fills a buffer, and what the fake has yet to hand over


def numbered(count):
    return b"".join(ASSISTANT.replace(b"Hello", b"%0900d" % number) for number in range(count))


async def bytes_in(messages):
    total = 0
    async for message in messages:
        if isinstance(message, tc.ResultMessage):
            break
        total += len(message.raw) + 1
    return total


async def test_a_paused_stream_loses_nothing_and_says_once_that_callbacks_wait(
    autojump_clock, caplog
):
    called = []

    async def gate(request):
        called.append(trio.current_time())
        return tc.Allow()

    fake = FakeCLI([[Flood(3000), ToolCall("Bash")], []])
    async with tc.query("Go.", fake.options(max_buffered_bytes=LIMIT, can_use_tool=gate)) as turn:
        await trio.sleep(100)
        await anext(turn.text_stream())
        await trio.sleep(100)
        assert len([text async for text in turn.text_stream()]) == 2999
    assert called == [200]
    assert caplog.text.count("no tool, hook or permission callback runs") == 1


async def test_a_consumer_that_stops_reading_holds_only_the_limit_and_can_interrupt(autojump_clock):
    async with tc.open_session(FakeCLI([Flood()]).options(max_buffered_bytes=LIMIT)) as session:
        async with session.turn("Go.") as turn:
            await trio.sleep(1)
            await session.interrupt()
            assert LIMIT <= await bytes_in(turn) < LIMIT + IN_TRANSIT
            assert turn.result.interrupted
        assert (await session.ask("next")).text == "next"


async def test_a_reply_comes_from_behind_a_full_pipe(tmp_path):
    options = FakeCLI([Flood()]).child_options(tmp_path, max_buffered_bytes=LIMIT)
    async with tc.open_session(options) as session, session.turn("Go.") as turn:
        await first_delta(turn)
        await trio.testing.wait_all_tasks_blocked(0.1)
        await session.interrupt()
        assert (await turn.wait()).interrupted


async def test_leaving_a_flood_unread_interrupts_it(autojump_clock):
    async with tc.open_session(FakeCLI([Flood()]).options(max_buffered_bytes=LIMIT)) as session:
        async with session.turn("Go.") as turn:
            await trio.sleep(1)
        assert turn.result.interrupted
        assert (await session.ask("next")).text == "next"


async def test_reading_on_for_a_reply_has_a_limit(autojump_clock):
    fake = FakeCLI([Flood()], control={"mcp_status": ControlReply(delay=math.inf)})
    options = fake.options(max_buffered_bytes=LIMIT, max_line_bytes=LIMIT)
    async with tc.open_session(options) as session, session.turn("Go.") as turn:
        await trio.sleep(1)
        with pytest.raises(tc.BufferLimitError, match="reply from the CLI was due"):
            await session.mcp_status()
        held = []
        with pytest.raises(tc.BufferLimitError):
            async for message in turn:
                held.append(len(message.raw) + 1)
        assert 2 * LIMIT <= sum(held) < 2 * LIMIT + IN_TRANSIT


async def test_a_crash_behind_a_paused_pump_loses_nothing(tmp_path):
    fake = FakeCLI([[Flood(90), Crash(2)]])
    async with tc.open_session(fake.child_options(tmp_path, max_buffered_bytes=40_000)) as session:
        async with session.turn("Go.") as turn:
            await ended(session)
            pieces = []
            with pytest.raises(tc.ProcessError):
                async for text in turn.text_stream():
                    pieces.append(text)
    assert len(pieces) == 90


async def test_unused_messages_keep_only_the_newest(autojump_clock):
    fake = FakeCLI([[Emit(RESULT + numbered(2000)), FOREVER]])
    async with tc.open_session(fake.options(max_buffered_bytes=LIMIT)) as session:
        await session.ask("Go.")
        await trio.sleep(1)
        kept = []
        with trio.move_on_after(1):
            async for message in session.messages():
                kept.append(int(message.text))
    assert 150 < len(kept) < 300
    assert kept == list(range(2000 - len(kept), 2000))


async def test_used_messages_pause_the_stream_between_turns(autojump_clock):
    async with tc.open_session(FakeCLI([Flood()]).options(max_buffered_bytes=LIMIT)) as session:
        await session.send("Go.")
        await trio.sleep(1)
        await session.interrupt()
        assert LIMIT <= await bytes_in(session.messages()) < LIMIT + IN_TRANSIT


async def test_wait_idle_goes_at_the_pace_of_a_slow_reader(autojump_clock):
    kept = []

    async def read():
        async for message in session.messages():
            if isinstance(message, tc.AssistantMessage):
                kept.append(int(message.text))
                await trio.sleep(60 if len(kept) % 500 == 0 else 0)

    options = FakeCLI([Emit(numbered(2000))]).options(max_buffered_bytes=LIMIT)
    async with trio.open_nursery() as nursery, tc.open_session(options, prompt="Go.") as session:
        nursery.start_soon(read)
        await session.wait_idle()
        assert len(kept) >= 1500
    assert kept == list(range(2000))


async def test_wait_idle_with_no_reader_ends_and_says_what_was_dropped(autojump_clock):
    options = FakeCLI([Flood(2000)]).options(max_buffered_bytes=LIMIT)
    async with tc.open_session(options, prompt="Go.") as session:
        await session.wait_idle()
        with pytest.raises(tc.BufferLimitError, match="dropped"):
            await next_result(session.messages())


async def test_unread_messages_never_block_a_turn_and_say_what_was_dropped(autojump_clock):
    fake = FakeCLI([Emit(numbered(2000))])
    async with tc.open_session(fake.options(max_buffered_bytes=LIMIT)) as session:
        await session.send("unread")
        assert (await session.ask("asked")).text == "asked"
        kept = []
        with pytest.raises(tc.BufferLimitError, match="dropped"):
            async for message in session.messages():
                if isinstance(message, tc.AssistantMessage):
                    kept.append(int(message.text))
        assert kept == list(range(len(kept))) != []
        await session.send("again")
        assert (await next_result(session.messages())).text == "again"


async def test_replies_that_are_late_doubled_or_out_of_order(autojump_clock):
    replies = {
        "slow": ControlReply({"is": "slow"}, delay=2),
        "twice": ControlReply({"is": "twice"}, times=2),
        "late": ControlReply({"is": "late"}, delay=4),
        "no": ControlReply(error="not today"),
        "mcp_status": ControlReply({"mcpServers": 3}),
    }
    answered = []

    async def request(subtype):
        answered.append((subtype, (await session.control(subtype))["is"]))

    async with tc.open_session(FakeCLI(control=replies).options(control_timeout=3)) as session:
        with pytest.raises(tc.ControlError, match=r"'late' within 3 s.*control_timeout"):
            await session.control("late")
        async with trio.open_nursery() as nursery:  # the late reply comes among these
            for subtype in ("slow", "twice", "twice"):
                nursery.start_soon(request, subtype)
        with pytest.raises(tc.ControlError, match="not today"):
            await session.control("no")
        with pytest.raises(tc.ControlError, match="shape"):
            await session.mcp_status()
    assert answered == [("twice", "twice"), ("twice", "twice"), ("slow", "slow")]
