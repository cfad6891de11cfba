"""Cancelling a turn interrupts it, with the real CLI."""

import json

import pytest
import trio

import trio_claude as tc
from tests.support import FOREVER, bash, exists, first_delta, pid_in, until
from trio_claude.testing import Thinking, open_scripted_model

MORE_WORK = bash("touch too-late")


def options_for(model):
    return model.options(can_use_tool=lambda request: tc.Allow())


@pytest.mark.parametrize("during", ["text", "thinking", "bash"])
async def test_cancelled_turn_stops_and_the_next_gets_its_own_answer(model, during):
    model.add(
        {
            "text": ["Working", FOREVER, MORE_WORK],
            "thinking": [Thinking("Hmm"), FOREVER, MORE_WORK],
            "bash": [bash("echo $$ > shell; sleep 300; touch too-late"), MORE_WORK],
        }[during]
    )
    async with tc.open_session(options_for(model)) as session:
        with trio.CancelScope() as scope:
            async with session.turn("Go.") as turn:
                await first_delta(turn)
                shell = await pid_in(model.cwd / "shell") if during == "bash" else None
                scope.cancel()
                await turn.wait()
        assert scope.cancelled_caught
        assert turn.result.interrupted
        assert turn.result.cost_usd == session.total_cost_usd
        assert (await session.ask("next")).text == "next"
        await until(lambda: not exists(shell))
    assert len(model.requests) == 2
    assert not (model.cwd / "too-late").exists()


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
