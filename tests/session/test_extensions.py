"""The seam: no way of starting a turn goes around an extension, and none can wedge a session."""

import re
from contextlib import asynccontextmanager, nullcontext
from functools import partial

import pytest
import trio

import trio_claude as tc
from tests.support import FOREVER, ROOT, bash, next_result, write
from trio_claude._groups import lone_error
from trio_claude._open import connect_with
from trio_claude._session.seam.extension import Extension
from trio_claude._session.seam.runner import CLOSE_LIMIT, LIMIT
from trio_claude.testing import Delay, FakeCLI, IgnoreSignals, assert_no_leaks, cancel_everywhere


@asynccontextmanager
async def open_with(options, *extensions):
    with lone_error():
        async with trio.open_nursery() as nursery:
            async with await connect_with(nursery, options, *extensions) as session:
                yield session


class Toy(Extension):
    """Notes each call, and does `act` in one of them."""

    def __init__(self, where=None, act=None, calls=None):
        self.calls = [] if calls is None else calls
        self.where, self.act = where, act

    def called(self, name):
        self.calls.append((name, self))
        return self.act() if name == self.where else None

    async def awaited(self, name):
        acting = self.called(name)
        return await acting if acting else await trio.lowlevel.checkpoint()

    def count(self, name):
        return self.calls.count((name, self))

    @asynccontextmanager
    async def open(self, launch):
        await self.awaited("enter")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.background)
            try:
                yield launch
            finally:
                self.calls.append(("leaving", self))
            await self.awaited("leave")

    async def background(self):
        if self.where == "task":
            await trio.sleep(1)
            self.called("task")

    def on_output(self, data, frames):
        if b'"assistant"' in data:
            self.called("on_output")

    def on_input(self, sent):
        if getattr(sent, "response", None):
            self.called("on_input")

    def on_callback(self, request):
        self.called("on_callback")

    def on_turn_end(self, prompt):
        self.called("on_turn_end")

    async def before_turn(self, prompt):
        return await self.awaited("before_turn")

    async def before_result(self, result):
        return await self.awaited("before_result")

    async def after_block(self, prompt, raised):
        return await self.awaited("after_block")


async def by_turn(session):
    async with session.turn("Go.") as turn:
        return [message async for message in turn][-1]


async def by_ask(session):
    return await session.ask("Go.")


async def by_send(session):
    await session.send("Go.")
    return await next_result(session.messages())


async def by_start_turn(session):
    with lone_error():
        async with trio.open_nursery() as nursery:
            return await (await session.start_turn(nursery, "Go.")).wait()


WAYS = [by_turn, by_ask, by_send, by_start_turn]


def boom():
    raise KeyError("boom")


async def refuse():
    return tc.BudgetError("refused")


@pytest.mark.parametrize("way", WAYS)
async def test_every_way_has_the_same_start_and_end(autojump_clock, way):
    async with open_with(FakeCLI().options(), toy := Toy()) as session:
        assert (await way(session)).text == "Go."
        seen = [name for name, _ in toy.calls if name != "after_block"]
    assert seen == ["enter", "before_turn", "on_output", "on_turn_end", "before_result"]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("where", ["before_turn", "before_result"])
async def test_a_hold_delays_and_a_refusal_leaves_the_session_usable(autojump_clock, way, where):
    fake, toy = FakeCLI(), Toy(where, refuse)
    async with open_with(fake.options(), toy) as session:
        with pytest.raises(tc.BudgetError, match="refused"):
            await way(session)
        assert (len(fake.prompts), toy.count("on_turn_end")) == (where == "before_result", 1)
        toy.act = partial(trio.sleep, 5)
        assert (await way(session)).text == "Go."
        assert trio.current_time() == 5


@pytest.mark.parametrize(("where", "asked"), [("before_turn", 0), ("before_result", 1)])
async def test_after_a_turn_has_run_a_refusal_hides_it_from_no_other(autojump_clock, where, asked):
    async with open_with(FakeCLI().options(), Toy(where, refuse), later := Toy()) as session:
        with pytest.raises(tc.BudgetError, match="refused"):
            await session.ask("Go.")
    assert later.count(where) == asked


def approval(approve):
    """The example in the docs."""
    text = (ROOT / "docs" / "architecture.md").read_text()
    exec(re.search(r"```python\n(.*?)```", text, re.DOTALL)[1], names := {})
    return names["Approval"](approve)


@pytest.mark.parametrize(
    ("approve", "error", "seconds"),
    [
        (partial(trio.sleep, 1), None, 1),
        (boom, KeyError, 0),
        (trio.sleep_forever, TimeoutError, LIMIT),
    ],
    ids=["refuses", "raises", "hangs"],
)
async def test_the_documented_example(autojump_clock, approve, error, seconds):
    fake, refusals = FakeCLI(), []
    with pytest.raises(error) if error else nullcontext():
        async with open_with(fake.options(), approval(lambda content: approve())) as session:
            try:
                await session.ask("Go.")
            except tc.ClaudeError as refusal:
                refusals.append(str(refusal))
    assert (fake.prompts, trio.current_time()) == ([], seconds)
    assert refusals == ([] if error else ["That prompt was not approved."])


async def test_a_held_result_is_not_known_and_a_refused_one_never_is(autojump_clock):
    async def refuse_late():
        await trio.sleep(2)
        return await refuse()

    async with open_with(FakeCLI().options(), toy := Toy("before_result", refuse_late)) as session:
        async with session.turn("Go.") as turn:
            for _ in range(3):
                await trio.sleep(0.9)
                assert turn.result is None
        assert turn.result is None
        toy.act = partial(trio.sleep, 2)
        async with session.turn("Go.") as turn:
            await trio.sleep(3)
            assert turn.result.text == "Go."


async def test_a_turn_whose_start_is_held_still_waits_for_a_prompt_sent_meanwhile(autojump_clock):
    toy = Toy("before_turn", partial(trio.sleep, 1))
    async with open_with(FakeCLI([[Delay(2), "Sent."]]).options(), toy) as session:
        async with trio.open_nursery() as nursery:

            async def send_meanwhile():
                await trio.sleep(0.5)
                toy.where = None
                await session.send("Meanwhile.")

            nursery.start_soon(send_meanwhile)
            assert (await session.ask("Mine.")).text == "Mine."
        assert (await next_result(session.messages())).text == "Sent."


EVERYWHERE = ["enter", "task", "on_output", "on_callback", "on_input", "on_turn_end", "leave"]
HOLDS = ["before_turn", "before_result", "after_block"]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("where", EVERYWHERE + HOLDS)
async def test_one_that_raises_ends_the_session_as_a_callback_does(autojump_clock, way, where):
    if (where, way) == ("after_block", by_send):
        way = by_ask  # a prompt that is only sent has no block
    ran, asked, answers = [], [], []

    async def gate(request):
        asked.append(request)
        return tc.Allow()

    script = [[Delay(2), bash("true")], [Delay(1), "Done."]]
    fake = FakeCLI(script, tool_outputs={"Bash": lambda call: ran.append(call) or ""})
    first, toy = Toy(), Toy(where, boom)
    with pytest.raises(KeyError, match="boom"), assert_no_leaks():
        async with open_with(fake.options(can_use_tool=gate), first, toy) as session:
            answers.append(await way(session))
            if where != "leave":
                await trio.sleep_forever()
    assert bool(answers) == (where in ("after_block", "leave"))
    assert bool(ran) == (where in ("on_turn_end", "before_result", "after_block", "leave"))
    assert bool(asked) == (bool(ran) or where == "on_input")
    assert (toy.count(where), first.count("leave")) == (1, 1)


async def test_one_that_has_raised_is_not_called_again(autojump_clock):
    fake = FakeCLI([["One.", Delay(1), "Two.", FOREVER]])
    with pytest.raises(KeyError, match="boom"):
        async with open_with(fake.options(), toy := Toy("on_output", boom)) as session:
            await session.ask("Go.")
    assert [name for name, _ in toy.calls] == [
        "enter",
        "before_turn",
        "on_output",
        "leaving",
        "leave",
    ]


async def test_once_a_holder_of_results_has_raised_none_is_handed_over(autojump_clock):
    results = []
    with pytest.raises(KeyError, match="boom"):
        async with open_with(FakeCLI().options(), Toy("on_output", boom)) as session:
            results.append(await by_send(session))
    assert results == []


async def test_a_hold_that_returns_something_else_lets_nothing_through(autojump_clock):
    async def no():
        return False

    with pytest.raises(TypeError, match="returned False"):
        async with open_with((fake := FakeCLI()).options(), Toy("before_turn", no)) as session:
            await session.ask("Go.")
    assert fake.prompts == []


async def test_a_cancellation_while_one_is_entered_starts_nothing(autojump_clock):
    async def cancel():
        scope.cancel()

    with trio.CancelScope() as scope:
        async with open_with((fake := FakeCLI()).options(), Toy("enter", cancel)):
            pass
    assert (scope.cancelled_caught, fake.launches) == (True, [])


async def test_one_that_raises_after_the_session_is_over_is_heard_too(autojump_clock):
    async with open_with(FakeCLI([FOREVER]).options(), Toy("after_block", boom)) as session:
        with pytest.raises(KeyError, match="boom"):
            async with session.turn("Go."):
                await session.aclose()


@pytest.mark.parametrize("where", ["enter", *HOLDS])
async def test_one_that_hangs_ends_the_session_in_time(autojump_clock, where):
    with pytest.raises(TimeoutError, match="took more than"), assert_no_leaks():
        async with open_with(FakeCLI().options(), Toy(where, trio.sleep_forever)) as session:
            await session.ask("Go.")
    assert trio.current_time() == LIMIT


@pytest.mark.parametrize("where", ["enter", "before_turn", "before_result", "leave"])
async def test_one_that_hangs_does_not_hold_up_a_cancellation(autojump_clock, where):
    with trio.move_on_after(1) as scope, assert_no_leaks():
        async with open_with(FakeCLI().options(), Toy(where, trio.sleep_forever)) as session:
            await session.ask("Go.")
            await trio.sleep_forever()
    assert scope.cancelled_caught
    assert trio.current_time() <= 1 + CLOSE_LIMIT


@pytest.mark.parametrize("where", ["before_turn", "before_result"])
async def test_closing_cuts_a_hold_short_and_hands_nothing_over(autojump_clock, where):
    async def close_soon():
        await trio.sleep(1)
        await session.aclose()

    async with open_with(FakeCLI().options(), Toy(where, trio.sleep_forever)) as session:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(close_soon)
            with pytest.raises(tc.SessionClosedError):
                await session.ask("Go.")
    assert trio.current_time() == 1 + CLOSE_LIMIT


async def test_they_are_left_in_reverse_after_the_last_result_even_if_cancelled(autojump_clock):
    calls = []
    outer, inner = Toy(calls=calls), Toy("before_result", partial(trio.sleep, 1), calls)
    with trio.move_on_after(1):
        async with open_with(FakeCLI([FOREVER]).options(), outer, inner) as session:
            await session.ask("Go.")
    order = [call for call in calls if call[0] in ("enter", "before_result", "leave")]
    assert order == [
        *[(name, each) for name in ("enter", "before_result") for each in (outer, inner)],
        ("leave", inner),
        ("leave", outer),
    ]
    assert trio.current_time() == 2


async def test_one_may_end_the_session_before_the_cli_has_started(autojump_clock):
    toy = Toy("enter", lambda: toy.session.end(tc.StoreError("gone")))
    with pytest.raises(tc.StoreError, match="gone"), assert_no_leaks():
        async with open_with(FakeCLI(startup=IgnoreSignals()).options(), toy):
            pass


async def test_a_variable_that_one_sets_and_the_programs_own_both_reach_the_agent(model):
    write(model.cwd / ".claude/settings.json", '{"env": {"ADDED": "lost", "OWN": "lost"}}')
    model.add(*[bash("echo $ADDED $OWN"), "Done."] * 2)
    async with open_with(model.options(allowed_tools=["Bash"]), toy := Toy()) as session:
        toy.session.set_env({"ADDED": "a"})
        await session.update_settings({"env": {"OWN": "b"}})
        await session.ask("Go.")
        toy.session.set_env({"ADDED": "c"})
        await session.ask("Go.")
    assert [request.tool_results[0].text for request in model.requests[1::2]] == ["a b", "c b"]


@pytest.mark.parametrize("way", WAYS)
async def test_cancelled_anywhere_each_start_has_its_end(autojump_clock, way):
    async def scenario():
        toy = Toy("before_result", partial(trio.sleep, 0.1))
        try:
            async with open_with(FakeCLI().options(), toy) as session:
                await way(session)
        finally:
            assert toy.count("before_turn") == toy.count("on_turn_end")
            assert toy.count("leaving") >= bool(toy.count("before_turn"))

    assert await cancel_everywhere(scenario) > 10
