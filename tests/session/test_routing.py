"""A turn gets its own messages, and has exactly one end. With the fake, on a virtual clock."""

import contextlib

import pytest
import trio
import trio.testing

import trio_claude as tc
from tests.support import FOREVER, RESULT, first_delta, next_result
from trio_claude.testing import Delay, Emit, FakeCLI, Flood, Text


async def test_many_tasks_share_a_session_in_order():
    fake, answers = FakeCLI(), {}

    async def ask(prompt):
        answers[prompt] = (await session.ask(prompt)).text

    prompts = [f"prompt {number}" for number in range(50)]
    async with tc.open_session(fake.options()) as session, trio.open_nursery() as nursery:
        async with session.turn("first"):
            for prompt in prompts:
                nursery.start_soon(ask, prompt)
                await trio.testing.wait_all_tasks_blocked()
    assert list(answers.items()) == [(prompt, prompt) for prompt in prompts]
    assert len({frame["uuid"] for frame in fake.received if "uuid" in frame}) == 51


async def test_a_turn_waits_for_sent_prompts(autojump_clock):
    async with tc.open_session(FakeCLI([[Delay(5), "slow"]]).options()) as session:
        await session.send("sent")
        result = await session.ask("asked")
        assert (result.text, len(result.user_message_uuids), trio.current_time()) == ("asked", 1, 5)
        assert (await next_result(session.messages())).text == "slow"


async def test_steering_that_comes_too_late_is_answered_in_messages(autojump_clock):
    async with tc.open_session(FakeCLI([["own", Delay(1)]]).options()) as session:
        async with session.turn("Go.") as turn:
            await first_delta(turn)
            await session.send("late")
            assert (await turn.wait()).text == "own"
        assert (await session.ask("next")).text == "next"
        assert (await next_result(session.messages())).text == "late"


async def test_a_second_turn_in_the_same_task_needs_the_first_result():
    async with tc.open_session(FakeCLI().options()) as session, session.turn("one") as turn:
        for stuck in (lambda: session.ask("two"), session.wait_idle):
            with pytest.raises(RuntimeError, match="its own turn"):
                await stuck()
        await turn.wait()
        assert (await session.ask("two")).text == "two"
        assert (await turn.wait()).text == "one"


async def test_break_and_cancelled_reads_lose_nothing(autojump_clock):
    fake = FakeCLI([Text("a b c d e f", delay=1)])
    async with tc.query("Go.", fake.options()) as turn:
        pieces = []
        async for text in turn.text_stream():
            pieces.append(text)
            break
        timeouts = 0
        while True:
            with trio.move_on_after(0.3):
                async for text in turn.text_stream():
                    pieces.append(text)
                break
            timeouts += 1
    assert "".join(pieces) == "a b c d e f"
    assert timeouts > 10


@pytest.mark.parametrize("view", [aiter, tc.Turn.text_stream, tc.Turn.events])
async def test_every_step_checks_for_cancellation(view, autojump_clock):
    async with tc.query("Go.", FakeCLI(["a b c d"]).options()) as turn:
        stream = view(turn)
        await anext(stream)
        await trio.sleep(1)
        for _ in range(3):
            with trio.CancelScope() as scope:
                scope.cancel()
                await anext(stream)
            assert scope.cancelled_caught
            await anext(stream)


async def test_a_reader_with_a_backlog_yields_once_its_time_slice_is_over(
    monkeypatch, autojump_clock
):
    now = [0.0]
    monkeypatch.setattr("trio_claude._session.routing.mailbox.perf_counter", lambda: now[0])
    async with tc.query("Go.", FakeCLI([Flood(50, 1)]).options()) as turn:
        await trio.sleep(1)
        await anext(turn)
        now[0] += 0.0011
        with trio.testing.assert_checkpoints():
            await anext(turn)


async def test_a_generator_may_yield_inside_a_turn():
    async def body():
        async with session.turn("Go.") as turn:
            async for text in turn.text_stream():
                yield text

    async with tc.open_session(FakeCLI([["a b", FOREVER]]).options()) as session:
        async with contextlib.aclosing(body()) as stream:
            with trio.CancelScope():  # trio would object to a scope left open in the generator
                assert await anext(stream) == "a "
        assert (await session.ask("next")).text == "next"


async def test_leaving_early_discards_the_rest_and_keeps_the_cost():
    async with tc.open_session(FakeCLI([["a b c", FOREVER]]).options()) as session:
        async with session.turn("Go.") as turn:
            await first_delta(turn)
        assert (turn.result.interrupted, turn.result.cost_usd) == (True, 0.001)
        assert [message async for message in turn] == [turn.result]
        await session.aclose()
        assert [message async for message in session.messages()] == []


async def test_an_interrupt_that_nobody_asked_for_is_not_an_answer(autojump_clock):
    aborted = {"type": "result", "is_error": True, "terminal_reason": "aborted_streaming"}
    with pytest.raises(tc.TurnFailedError, match="aborted_streaming"):
        await tc.ask("Go.", FakeCLI([[Emit(aborted), FOREVER]]).options())


async def test_new_output_reaches_the_turn():
    fake = FakeCLI([[Emit({"type": "hologram", "depth": 3}), Emit(RESULT), FOREVER]])
    async with tc.query("Go.", fake.options()) as turn:
        assert tc.UnknownMessage("hologram", {"depth": 3}) in [message async for message in turn]


@pytest.mark.parametrize(
    ("prompt", "kind"),
    [
        *[(empty, ValueError) for empty in (" ", [], [""], [tc.TextBlock("\n"), " "])],
        *[(wrong, TypeError) for wrong in (b"x", [{}], [tc.TextBlock(None)], [tc.TextBlock(1)])],
        ([tc.ImageBlock(None)], ValueError),
        ([tc.ImageBlock(tc.Source("base64", "image/png"))], ValueError),
        ([tc.DocumentBlock(tc.Source("url", url="https://a.test/a.pdf"), title=3)], ValueError),
    ],
)
async def test_a_bad_prompt_is_refused_and_harms_nothing(prompt, kind):
    async with tc.open_session(FakeCLI().options()) as session:
        for call in (session.ask, session.send):
            with pytest.raises(kind, match="prompt"):
                await call(prompt)
        assert (await session.ask("fine")).text == "fine"


@pytest.mark.parametrize("error", [KeyError("k"), ExceptionGroup("mine", [KeyError("k")])])
async def test_the_blocks_exception_comes_out_as_it_is(error):
    with pytest.raises(type(error)) as caught:
        async with tc.query("Go.", FakeCLI([FOREVER]).options()):
            raise error
    assert repr(caught.value) == repr(error)  # trio itself copies a group
    assert isinstance(error, ExceptionGroup) or error.__context__ is None


@pytest.mark.parametrize("second", [aiter, tc.Turn.text_stream, tc.Turn.wait])
@pytest.mark.parametrize("pause", [0, 1.5], ids=["waiting", "busy"])
async def test_a_second_reader_raises(autojump_clock, second, pause):
    async def read(way):
        if way is tc.Turn.wait:
            await turn.wait()
            return
        async for _ in way(turn):
            await trio.sleep(pause)

    async with tc.query("Go.", FakeCLI([Text("a b c d e f", delay=1)]).options()) as turn:
        with pytest.RaisesGroup(pytest.RaisesExc(RuntimeError, match="start_turn")):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(read, aiter)
                await trio.sleep(0.5)
                nursery.start_soon(read, second)


async def test_a_reader_whose_messages_another_took_is_told(autojump_clock):
    async with tc.query("Go.", FakeCLI(["a b c"]).options()) as turn:
        await anext(turn)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(turn.wait)
        with pytest.raises(RuntimeError, match="start_turn"):
            await anext(turn)
        assert (await turn.wait()).text == "a b c"


async def test_reading_may_be_handed_from_task_to_task(autojump_clock):
    pieces = []

    async def read_one():
        pieces.append(await anext(turn.text_stream()))

    async with tc.query("Go.", FakeCLI([Text("a b c d", delay=1)]).options()) as turn:
        for _ in range(2):
            await read_one()
            async with trio.open_nursery() as nursery:
                nursery.start_soon(read_one)
        assert "".join(pieces) == (await turn.wait()).text
