"""Every way in which a CLI misbehaves, in memory and as a real child."""

import math

import pytest
import trio

import trio_claude as tc
from tests.support import ASSISTANT, FOREVER, RESULT, ended, first_delta
from trio_claude.testing import (
    Crash,
    Delay,
    Dribble,
    Emit,
    FakeCLI,
    Hang,
    IgnoreSignals,
    StopReading,
    assert_no_leaks,
)


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        ([Crash(3, "boom")], tc.ProcessError),
        ([Crash(0)], tc.ProcessError),
        ([Emit(RESULT[:40]), Crash(0)], tc.ProcessError),
        ([Emit(b"{garbage\n"), FOREVER], tc.JSONDecodeError),
        ([Emit({"type": "assistant"}), FOREVER], tc.MessageParseError),
        ([Emit(b"x" * 200_000), FOREVER], tc.BufferLimitError),
    ],
    ids=["crash", "exit-0", "half-line", "garbage", "shapeless", "endless"],
)
async def test_a_fault_is_raised_after_what_was_received(run_fake, fault, kind):
    options = run_fake(FakeCLI([[Emit(ASSISTANT), *fault]]), max_line_bytes=100_000)
    seen = []
    async with assert_no_leaks(), tc.open_session(options) as session:
        with pytest.raises(kind) as caught:
            async with session.turn("Go.") as turn:
                async for message in turn:
                    seen.append(message)
        assert seen[-1].text == "Hello"
        assert turn.result is None
        for later in (session.interrupt, lambda: session.ask("x"), lambda: session.send("x")):
            with pytest.raises(kind):
                await later()
    if kind is tc.ProcessError:
        assert (caught.value.exit_code, caught.value.stderr) == (fault[-1].code, fault[-1].stderr)


async def test_dribbled_bytes_and_noise_change_nothing(run_fake):
    fake = FakeCLI([[Emit(b"a warning\n"), "né 😀"]], startup=Dribble())
    assert (await tc.ask("Go.", run_fake(fake))).text == "né 😀"


async def test_an_unreported_crash_is_raised_at_block_exit(run_fake):
    fake = FakeCLI([[Emit(RESULT), Crash(5, "late")]])
    with pytest.raises(tc.ProcessError, match="late"):
        async with tc.open_session(run_fake(fake)) as session:
            assert (await session.ask("Go.")).text == "Done"
            await ended(session)


async def test_an_unreported_crash_does_not_hide_the_blocks_exception(run_fake):
    with pytest.raises(ZeroDivisionError):
        async with tc.open_session(run_fake(FakeCLI([Crash()])), prompt="Go.") as session:
            await ended(session)
            raise ZeroDivisionError


async def test_a_crash_ends_messages_after_what_was_received(run_fake):
    async with tc.open_session(run_fake(FakeCLI([[Emit(ASSISTANT), Crash(0)]]))) as session:
        await session.send("Go.")
        with pytest.raises(tc.ProcessError, match="before it had answered"):
            async for message in session.messages():
                last = message
    assert last.text == "Hello"


async def test_send_raises_if_the_cli_dies_before_taking_the_prompt(autojump_clock):
    fake = FakeCLI([[StopReading(), Delay(1), Crash()]])
    async with tc.open_session(fake.options(), prompt="Taken.") as session:
        await trio.sleep(0.5)
        with pytest.raises(tc.ProcessError):
            await session.send("Never taken.")


async def test_waiting_tasks_all_hear_of_a_crash(autojump_clock):
    told = []

    async def ask():
        with pytest.raises(tc.ProcessError):
            await session.ask("Go.")
        told.append(trio.current_time())

    async with tc.open_session(FakeCLI([[Delay(1), Crash()]]).options()) as session:
        async with trio.open_nursery() as nursery:
            for _ in range(5):
                nursery.start_soon(ask)
    assert told == [1] * 5


@pytest.mark.parametrize("fault", [[Hang()], [StopReading(), FOREVER]], ids=["hang", "deaf"])
async def test_a_cli_that_ignores_the_interrupt_is_stopped(run_fake, fault):
    options = run_fake(FakeCLI([[Emit(ASSISTANT), *fault]]), interrupt_timeout=0.1)
    async with assert_no_leaks(), tc.open_session(options) as session:
        async with session.turn("Go.") as turn:
            await anext(turn.text_stream())
        with pytest.raises(tc.SessionClosedError, match="interrupt_timeout"):
            await session.ask("next")


async def test_the_bounds_of_a_turn_and_of_a_session(autojump_clock):
    options = FakeCLI([[IgnoreSignals(), "stuck", Hang()]]).options()
    async with tc.open_session(options) as session:
        async with session.turn("Go.") as turn:
            await first_delta(turn)
        assert trio.current_time() == options.interrupt_timeout == 2.5
    assert trio.current_time() == 5

    # When the whole session is cancelled, the ladder does not wait for the interrupt to fail.
    with trio.move_on_after(1) as scope:
        await tc.ask("Go.", options)
    assert scope.cancelled_caught
    assert trio.current_time() == 5 + 1 + 2.5


async def test_a_huge_prompt_cancelled_mid_write_arrives_whole(run_fake):
    fake, prompt = FakeCLI(then="ok"), "x" * 8_000_000
    async with tc.open_session(run_fake(fake)) as session:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(session.send, prompt)
            for _ in range(10):
                await trio.lowlevel.checkpoint()
            assert nursery.child_tasks, "still writing"
            nursery.cancel_scope.cancel()
        assert (await session.ask("after")).text == "ok"
    assert fake.prompts == [prompt, "after"]


async def test_a_huge_prompt_to_a_cli_that_does_not_read_cannot_block_the_exit(run_fake):
    options = run_fake(FakeCLI([[StopReading(), "ok"]]), interrupt_timeout=math.inf)
    async with assert_no_leaks():
        with trio.CancelScope() as scope:
            async with tc.open_session(options) as session:
                await session.ask("Go.")
                scope.relative_deadline = 0.1
                await session.ask("x" * 8_000_000)
    assert scope.cancelled_caught
