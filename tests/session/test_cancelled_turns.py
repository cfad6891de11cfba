"""Cancelling a turn interrupts it, with the real CLI."""

import json

import pytest
import trio

import trio_claude as tc
from tests.support import FOREVER, bash, exists, first_delta, is_oldest_cli, pid_in, until
from trio_claude.testing import Thinking, open_scripted_model


async def cancel_when(session, ready):
    with trio.CancelScope() as scope:
        async with session.turn("Go.") as turn:
            await first_delta(turn)
            found = await ready()
            scope.cancel()
            await turn.wait()
    assert scope.cancelled_caught
    assert turn.result.interrupted
    assert turn.result.cost_usd == session.total_cost_usd
    assert (await session.ask("next")).text == "next"
    return found


@pytest.mark.parametrize("doing", ["Working", Thinking("Hmm")], ids=["text", "thinking"])
async def test_cancelled_turn_stops_and_the_next_gets_its_own_answer(model, doing):
    model.add([doing, FOREVER])
    async with tc.open_session(model.options()) as session:
        await cancel_when(session, trio.lowlevel.checkpoint)
    assert len(model.requests) == 2


async def test_cancelled_turn_kills_its_command_and_runs_no_more(model):
    model.add([bash("echo $$ > shell; sleep 300; touch too-late"), bash("touch too-late")])
    async with tc.open_session(model.options(can_use_tool=lambda request: tc.Allow())) as session:
        shell = await cancel_when(session, lambda: pid_in(model.cwd / "shell"))
        await until(lambda: not exists(shell))
    assert len(model.requests) == 2
    assert not (model.cwd / "too-late").exists()


async def test_a_cancel_behind_a_huge_prompt_does_not_end_the_session(model):
    model.add(FOREVER)
    async with tc.open_session(model.options(interrupt_timeout=1)) as session:
        async with session.turn("word " * 6_000_000) as turn:
            await trio.sleep(0.3)
        assert turn.result.is_error  # interrupted, or found too long first
        assert await session.mcp_status() == []


async def test_cancelling_straight_after_the_prompt():
    def reply(request):
        return [FOREVER] if request.prompt.startswith("doomed") else request.prompt

    async with (
        open_scripted_model(then=reply) as model,
        tc.open_session(model.options(interrupt_timeout=30)) as session,
    ):
        for number, pause in enumerate([0, 0, 0, 0.001, 0.002, 0.005, 0.01, 0.02, 0.04]):
            async with session.turn(f"doomed {number}") as turn:
                await trio.sleep(pause)
            assert turn.result.interrupted
            assert (await session.ask(f"wanted {number}")).text == f"wanted {number}"


async def test_cancelled_session_keeps_the_cost_and_resumes_with_its_history(model):
    model.add("Noted.", ["Half an answer", FOREVER])
    with trio.CancelScope() as scope:
        async with tc.open_session(model.options()) as session:
            await session.ask("Remember the word kumquat.")
            async with session.turn("Go on.") as turn:
                await first_delta(turn)
                scope.cancel()
                await turn.wait()
    assert scope.cancelled_caught
    if turn.result or not is_oldest_cli(session):  # which may exit before it writes one
        assert turn.result.interrupted
    assert session.total_cost_usd > 0
    await tc.ask("Back.", model.options(resume=session.session_id))
    history = json.dumps(model.requests[-1].body["messages"])
    assert "kumquat" in history
    assert "Half" in history


async def test_closing_from_another_task_is_session_closed(model):
    model.add(["Working", FOREVER])
    async with tc.open_session(model.options()) as session, session.turn("Go.") as turn:
        await first_delta(turn)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(session.aclose)
            with pytest.raises(tc.SessionClosedError):
                await turn.wait()
