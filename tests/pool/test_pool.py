import os
import signal

import pytest
import trio

import trio_claude as tc
from tests.support import executable, exists, pid_in, until
from trio_claude.testing import (
    Crash,
    Delay,
    FakeCLI,
    Hang,
    IgnoreSignals,
    ToolCall,
    assert_no_leaks,
)


def by_prompt(**fields):
    """A fake whose turn takes as many seconds as its prompt says, and fails on "bad"."""

    async def act(call):
        if call.prompt == "bad":
            return tc.Deny("bad prompt")
        await trio.sleep(float(call.prompt))
        return None

    fake = FakeCLI(**fields)
    return fake, fake.options(hooks=[tc.Hook("UserPromptSubmit", act)])


def in_turn(*fakes):
    """Options under which each start runs the next of these fakes, and then the last again."""
    waiting = list(fakes)
    return tc.Options(
        _spawn=lambda *start: (waiting.pop(0) if waiting[1:] else waiting[0])._spawn(*start)
    )


async def test_sessions_are_fresh_and_ended_with_the_real_cli(model):
    async with assert_no_leaks(), tc.open_pool(model.options(), size=1) as pool:
        for word in ("kumquat", "medlar"):
            async with pool.session() as session:
                assert (await session.ask(word)).text == word
            assert not exists(session.pid)
    assert "kumquat" not in str(model.requests[1].body)


async def test_a_spare_is_started_ahead_of_need(autojump_clock):
    async with tc.open_pool(FakeCLI(startup=Delay(5)).options(), size=2) as pool:
        for _ in range(3):
            asked = trio.current_time()
            async with pool.session() as session:
                await session.ask("hi")
            assert trio.current_time() == asked
            await trio.sleep(10)


async def test_map_keeps_order_caps_concurrency_and_reports_progress(autojump_clock):
    prompts, progress = ["5", "1", "1", "4"], []
    async with tc.open_pool(by_prompt()[1], size=2) as pool:
        results = await pool.map(iter(prompts), on_progress=lambda *step: progress.append(step))
        assert await pool.map([]) == []
    assert [result.text for result in results] == prompts
    assert trio.current_time() == 6
    assert progress == [(1, 4), (2, 4), (3, 4), (4, 4)]


async def test_map_collects_errors_and_times_each_prompt_alone(autojump_clock):
    async with tc.open_pool(by_prompt()[1], size=1) as pool:
        first, bad, slow, last = await pool.map(
            ["2", "bad", "9", "2"], timeout=3, collect_errors=True
        )
    assert (first.text, last.text) == ("2", "2")
    assert isinstance(bad, tc.TurnFailedError)
    assert isinstance(slow, tc.TurnTimeoutError)
    assert slow.result.interrupted


async def test_map_fails_fast_with_one_bare_error(autojump_clock):
    fake, options = by_prompt()
    async with tc.open_pool(options, size=3) as pool:
        with pytest.raises(tc.TurnFailedError, match="bad prompt"):
            await pool.map(["100", "bad", "bad", "7"])
        assert trio.current_time() == 0
        assert "7" not in fake.prompts
        assert (await pool.map(["1"]))[0].text == "1"


async def test_map_refuses_bad_input_before_asking_anything():
    fake = FakeCLI()
    async with tc.open_pool(fake.options(), size=1) as pool:
        with pytest.raises(TypeError, match="list of prompts"):
            await pool.map("one prompt")
        with pytest.raises(ValueError, match="empty"):
            await pool.map(["fine", ""])
    assert fake.prompts == []
    with pytest.raises(tc.SessionClosedError, match="pool is closed"):
        await pool.map(["late"])


async def test_a_spare_that_died_is_replaced(tmp_path):
    fake = FakeCLI()
    script = f'#!/bin/sh\necho $$ > {tmp_path}/pid\nexec {fake.install(tmp_path)} "$@"\n'
    options = tc.Options(cli_path=executable(tmp_path / "cli", script), inherit_env=False)
    async with tc.open_pool(options, size=1) as pool:
        first = await pid_in(tmp_path / "pid")
        os.kill(first, signal.SIGKILL)
        await until(lambda: len(fake.launches) == 2)
        async with pool.session() as session:
            assert (await session.ask("hi")).text == "hi"


async def test_a_first_start_that_keeps_failing_raises(autojump_clock):
    fake = FakeCLI(startup=Crash(1, "broken"))
    with pytest.raises(tc.ProcessError, match="broken"):
        async with tc.open_pool(fake.options(), size=1):
            pytest.fail("The pool opened.")
    assert len(fake.launches) == 3


async def test_a_later_start_that_keeps_failing_raises_and_does_not_loop(autojump_clock):
    broken = FakeCLI(startup=Crash(1, "broken"))
    async with tc.open_pool(in_turn(FakeCLI(), *[broken] * 6, FakeCLI()), size=1) as pool:
        await pool.map(["uses the spare"])
        await trio.sleep(1000)
        assert len(broken.launches) == 3
        with pytest.raises(tc.ProcessError, match="broken"):
            await pool.map(["is told"])
        assert (await pool.map(["recovers"]))[0].text == "recovers"


async def test_an_outage_that_is_over_is_not_reported(autojump_clock):
    good, broken = FakeCLI(), FakeCLI(startup=Crash(1, "broken"))
    async with tc.open_pool(in_turn(good, good, *[broken] * 6, good), size=2) as pool:
        await pool.map(["uses", "the spares"])
        await trio.sleep(1000)
        assert len(broken.launches) == 6
        assert [result.text for result in await pool.map(["a", "b"])] == ["a", "b"]


async def test_progress_may_be_async():
    seen = []

    async def report(done, total):
        seen.append(done)

    async with tc.open_pool(FakeCLI().options(), size=1) as pool:
        await pool.map(["a", "b"], on_progress=report)
    assert seen == [1, 2]


async def test_a_callbacks_error_goes_to_its_borrower_and_spares_the_pool(autojump_clock):
    async def gate(request):
        raise ZeroDivisionError

    options = FakeCLI([ToolCall("Bash")]).options(can_use_tool=gate)
    async with tc.open_pool(options, size=1) as pool:
        for wait in (lambda s: s.ask("Go."), send_and_sleep):
            with pytest.raises(ZeroDivisionError):
                async with pool.session() as session:
                    await wait(session)


async def send_and_sleep(session):
    await session.send("Go.")
    await trio.sleep_forever()


async def test_cancelling_a_borrower_starts_the_ladder_at_once(autojump_clock):
    async with tc.open_pool(FakeCLI([[IgnoreSignals(), Hang()]]).options(), size=1) as pool:
        with trio.move_on_after(1):
            await pool.map(["Go."])
        assert trio.current_time() == 1 + 2.5


@pytest.mark.parametrize(
    ("fields", "size"), [({}, 0), ({"resume": "x"}, 1), ({"continue_conversation": True}, 1)]
)
async def test_options_that_would_share_a_history_are_refused(fields, size):
    with pytest.raises(tc.OptionsError):
        async with tc.open_pool(FakeCLI().options(**fields), size=size):
            pytest.fail("The pool opened.")


async def test_closing_ends_a_start_that_another_task_is_waiting_for(nursery):
    async def borrow():
        with pytest.raises(tc.SessionClosedError, match="pool is closed"):
            async with pool.session(**stuck):
                pass
        refused.set()

    hanging, refused = FakeCLI(startup=Hang()), trio.Event()
    stuck = {"_spawn": hanging.options()._spawn}
    async with tc.open_pool(FakeCLI().options(), size=1) as pool:
        nursery.start_soon(borrow)
        await until(lambda: hanging.launches)
    await refused.wait()


async def test_no_session_starts_after_the_pool_has_closed_whenever_that_is(autojump_clock):
    async def borrow():
        with pytest.raises(tc.SessionClosedError):
            async with pool.session(max_turns=3) as session:
                await closed.wait()
                await session.ask("Too late.")

    for steps in range(40):
        closed = trio.Event()
        async with trio.open_nursery() as nursery:
            async with tc.open_pool(FakeCLI().options(), size=1) as pool:
                nursery.start_soon(borrow)
                for _ in range(steps):
                    await trio.lowlevel.checkpoint()
            closed.set()
