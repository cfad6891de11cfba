"""Cancels at every scheduling point of open, turn, interrupt and close."""

import random
from contextlib import suppress

import pytest
import trio

import trio_claude as tc
from tests.support import FOREVER, first_delta
from trio_claude.testing import (
    ControlReply,
    Crash,
    Delay,
    Echo,
    FakeCLI,
    Text,
    ToolCall,
    assert_no_leaks,
    cancel_everywhere,
)

SCRIPT = [Text("a b", delay=0.001), ["long", FOREVER]]


async def converse(session):
    assert (await session.ask("one")).text == "a b"
    async with session.turn("two") as turn:
        await first_delta(turn)
        await session.interrupt()
        assert (await turn.wait()).interrupted


async def with_open_session(options):
    async with tc.open_session(options) as session:
        await converse(session)


async def with_connect(options):
    async with trio.open_nursery() as nursery:
        session = await tc.connect(nursery, options)
        await converse(session)
        await session.aclose()


async def with_query(options):
    async with tc.query("one", options) as turn:
        assert [event async for event in turn.events()][-1].response.output_text == "a b"


async def with_pool(options):
    async with tc.open_pool(options, size=2) as pool:
        async with pool.session() as session:
            await converse(session)
        assert [result.text for result in await pool.map(["x", "y"])] == ["a b"] * 2


@pytest.mark.parametrize("scenario", [with_open_session, with_connect, with_query, with_pool])
async def test_in_memory(scenario, autojump_clock):
    assert await cancel_everywhere(lambda: scenario(FakeCLI(SCRIPT).options())) > 15


async def test_with_a_real_child_and_private_files(tmp_path, monkeypatch):
    options = FakeCLI(SCRIPT).child_options(tmp_path, settings={"model": "x"})
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    assert await cancel_everywhere(lambda: with_open_session(options)) > 15
    assert not list(tmp_path.glob("trio-claude-*"))


async def test_while_asking_for_the_version(autojump_clock):
    fake = FakeCLI(SCRIPT, control={"initialize": ControlReply({})})
    assert await cancel_everywhere(lambda: with_query(fake.options())) > 15


async def test_connect_cancelled_alone_leaves_its_nursery_free(autojump_clock):
    async def scenario(cancellable):
        async with trio.open_nursery() as nursery:
            with cancellable:
                async with await tc.connect(nursery, FakeCLI().options()) as session:
                    await session.ask("hi")
            assert not nursery.child_tasks

    assert await cancel_everywhere(scenario, region=True) > 10


async def test_a_turn_with_callbacks_leaves_the_session_usable(autojump_clock):
    inside = []

    async def busy(_):
        inside.append(1)
        try:
            await trio.sleep(1)
        finally:
            inside.pop()

    async def work(amount: int):
        await busy(amount)

    async def gate(request):
        await busy(request)
        return tc.Allow()

    async def scenario(cancellable):
        calls = [ToolCall("mcp__python__work", {"amount": 1}), ToolCall("Bash")]
        fake = FakeCLI([calls], then=[Delay(1), Echo()])
        hooks = [tc.Hook(event, busy) for event in ("PreToolUse", "PostToolUse", "Stop")]
        options = fake.options(python_tools=[work], can_use_tool=gate, hooks=hooks)
        async with tc.open_session(options) as session:
            with cancellable:
                assert (await session.ask("first")).text == "first"
            await trio.sleep(0.001)
            assert not inside
            assert (await session.ask("second")).text == "second"

    async def whole():
        await scenario(trio.CancelScope())

    assert await cancel_everywhere(scenario, region=True) > 15
    assert await cancel_everywhere(whole) > 50


@pytest.mark.parametrize("seed", range(10))
async def test_random_sequences_of_operations(seed, autojump_clock):
    for round_ in range(20):
        async with assert_no_leaks():
            await random_session(random.Random(seed * 100 + round_))


async def random_session(chance):
    def reply():
        crash = [Crash()] if chance.random() < 0.04 else []
        return [Delay(chance.random()), *crash, Echo(), Delay(chance.random())]

    async def operate(name):
        for step in range(6):
            prompt = f"{name} {step}"
            kind = chance.choices(["ask", "send", "interrupt", "close"], [20, 4, 4, 0.4])[0]
            with trio.move_on_after(chance.choice([0, chance.random() * 2, 100])) as scope:
                if kind == "ask":
                    async with session.turn(prompt) as turn:
                        result = await turn.wait()
                    assert turn.prompt_id in result.user_message_uuids
                    steered = len(result.user_message_uuids) > 1
                    assert result.interrupted or steered or result.text == prompt
                elif kind == "send":
                    await session.send(prompt)
                else:
                    await (session.interrupt if kind == "interrupt" else session.aclose)()
            assert not (scope.cancelled_caught and trio.current_time() - began > 90), "it hung"

    async def task(name):
        with suppress(tc.ProcessError, tc.SessionClosedError):
            await operate(name)

    began = trio.current_time()
    with suppress(tc.ProcessError):
        async with tc.open_session(FakeCLI([reply() for _ in range(20)]).options()) as session:
            async with trio.open_nursery() as nursery:
                for name in "abc":
                    nursery.start_soon(task, name)


@pytest.mark.parametrize("reuse", [False, True])
async def test_a_cancelled_borrower_gives_its_slot_back(autojump_clock, reuse):
    async def scenario(region):
        async with tc.open_pool(FakeCLI().options(), size=1, reuse=reuse) as pool:
            with region:
                async with pool.session() as session:
                    await session.ask("one")
            with trio.fail_after(60):
                assert [result.text for result in await pool.map(["two"])] == ["two"]

    assert await cancel_everywhere(scenario, region=True) > 5
