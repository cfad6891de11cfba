"""A shared turn runs unread, and any number of readers get all of it."""

import pytest
import trio

import trio_claude as tc
from tests.support import FOREVER, ended
from trio_claude.testing import Crash, Delay, FakeCLI, Flood, HttpError, Text, cancel_everywhere


async def listed(stream):
    return [item async for item in stream]


async def test_early_slow_and_late_readers_get_the_same(autojump_clock):
    seen = []

    async def read(pause):
        events = []
        async for event in turn.events():
            events.append(event)
            await trio.sleep(pause)
        seen.append(events)

    async with tc.open_session(FakeCLI([Text("a b c", delay=1)]).options()) as session:
        async with trio.open_nursery() as nursery:
            turn = await session.start_turn(nursery, "Go.")
            nursery.start_soon(read, 0)
            nursery.start_soon(read, 100)
            with trio.move_on_after(1.5):
                await listed(turn.messages())
            assert (await session.ask("next")).text == "next"
            assert trio.current_time() == 3
    assert seen[0] == seen[1] == await listed(turn.events())
    assert [event.sequence_number for event in seen[0]] == list(range(len(seen[0])))
    assert seen[0][-1].response.output_text == "a b c"
    for after in (0, 3, len(seen[0]) - 1, 1000):
        assert await listed(turn.events(after=after)) == seen[0][after + 1 :]
    assert await listed(turn.text_stream()) == ["a ", "b ", "c"]
    assert (await listed(turn.messages()))[-1] is turn.result is await turn.wait()


async def test_cancel_interrupts_it_with_the_real_cli(model):
    model.add(["Working", FOREVER])
    async with tc.open_session(model.options()) as session, trio.open_nursery() as nursery:
        turn = await session.start_turn(nursery, "Go.")
        await anext(turn.text_stream())
        turn.cancel()
        assert (await listed(turn.events()))[-1].type == "response.incomplete"
        assert (await turn.wait()).interrupted
        following = await session.start_turn(nursery, "next")
        turn.cancel()
        assert (await following.wait()).text == "next"


async def test_cancelling_its_nursery_interrupts_it():
    async with tc.open_session(FakeCLI([["Working", FOREVER]]).options()) as session:
        async with trio.open_nursery() as nursery:
            turn = await session.start_turn(nursery, "Go.")
            await anext(turn.text_stream())
            nursery.cancel_scope.cancel()
        assert (await listed(turn.events()))[-1].type == "response.incomplete"
        assert (await turn.wait()).interrupted
        assert (await session.ask("next")).text == "next"


@pytest.mark.parametrize(
    ("fault", "kind"), [(HttpError(400), tc.TurnFailedError), (Crash(), tc.ProcessError)]
)
async def test_a_failure_goes_to_every_reader_and_not_to_the_nursery(fault, kind):
    async with tc.open_session(FakeCLI([["Half", fault]]).options()) as session:
        async with trio.open_nursery() as nursery:
            turn = await session.start_turn(nursery, "Go.")
        for _ in range(2):
            types = []
            with pytest.raises(kind):
                async for event in turn.events():
                    types.append(event.type)
            assert types[-1] == "response.failed"
            for read in (turn.wait, lambda: listed(turn.text_stream())):
                with pytest.raises(kind):
                    await read()


async def test_a_crash_that_no_reader_saw_is_raised_at_block_exit():
    with pytest.raises(tc.ProcessError):
        async with tc.open_session(FakeCLI([Crash()]).options()) as session:
            async with trio.open_nursery() as nursery:
                await session.start_turn(nursery, "Go.")
            await ended(session)


async def test_only_a_reader_that_needs_what_was_dropped_fails(autojump_clock):
    fake = FakeCLI([[Delay(1), Flood(70, 1 << 20)]])
    async with tc.open_session(fake.options()) as session, trio.open_nursery() as nursery:
        turn = await session.start_turn(nursery, "Go.")
        events = await listed(turn.events())
        for late in (turn.messages(), turn.text_stream(), turn.events(after=2)):
            with pytest.raises(tc.BufferLimitError, match="64 MiB"):
                await anext(late)
        assert await listed(turn.events(after=20)) == events[21:]
        assert not (await turn.wait()).is_error


async def test_cancelled_anywhere_it_leaves_the_session_usable():
    async def scenario(cancellable):
        async with tc.open_session(FakeCLI().options()) as session:
            with cancellable:
                async with trio.open_nursery() as nursery:
                    turn = await session.start_turn(nursery, "first")
                    await listed(turn.events())
            assert (await session.ask("second")).text == "second"

    assert await cancel_everywhere(scenario, region=True) > 5
