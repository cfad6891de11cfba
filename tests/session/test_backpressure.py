"""Memory is bounded, and replies to our requests never wait behind data."""

import math

import pytest
import trio

import trio_claude as tc
from tests.support import ASSISTANT, FOREVER, RESULT, next_result, until
from trio_claude.testing import ControlReply, Crash, Emit, FakeCLI, Flood

LIMIT = 200_000
ONE_READ = 65_536


def numbered(count):
    return b"".join(ASSISTANT.replace(b"Hello", b"%0900d" % number) for number in range(count))


async def test_the_pump_pauses_at_the_limit_and_nothing_is_lost(autojump_clock):
    options = FakeCLI([Flood(3000)]).options(max_buffered_bytes=LIMIT)
    async with tc.query("Go.", options) as turn:
        await trio.sleep(1)
        assert LIMIT <= turn._mailbox.size < LIMIT + ONE_READ + 2000
        assert len([text async for text in turn.text_stream()]) == 3000


async def test_a_consumer_that_stops_reading_can_still_interrupt(run_fake):
    options = run_fake(FakeCLI([Flood()]), max_buffered_bytes=LIMIT, control_timeout=20)
    async with tc.open_session(options) as session:
        async with session.turn("Go.") as turn:
            await until(lambda: turn._mailbox.size >= LIMIT)
            await session.interrupt()
            assert (await turn.wait()).interrupted
        assert (await session.ask("next")).text == "next"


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
        assert 2 * LIMIT <= turn._mailbox.size < 2 * (LIMIT + ONE_READ) + 2000


async def test_a_crash_behind_a_paused_pump_loses_nothing(tmp_path):
    fake = FakeCLI([[Flood(90), Crash(2)]])
    async with tc.open_session(fake.child_options(tmp_path, max_buffered_bytes=40_000)) as session:
        async with session.turn("Go.") as turn:
            await session._connection.finished.wait()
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


async def test_used_messages_lose_nothing_between_turns(autojump_clock):
    async with tc.open_session(FakeCLI([Flood(2000)]).options(max_buffered_bytes=LIMIT)) as session:
        await session.send("Go.")
        await trio.sleep(1)
        assert session._router.unclaimed.size < LIMIT + ONE_READ + 2000
        assert not (await next_result(session.messages())).is_error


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
