"""Order, fairness, limits and endings, mostly on the fake and a virtual clock."""

import contextvars
import math
import os

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

import trio_claude as tc
from tests.chats.agent import hanging, said
from tests.support import FOREVER, exists, pid_in, processes
from trio_claude.chats import _host, open_chats
from trio_claude.testing import (
    Crash,
    Delay,
    Echo,
    FakeCLI,
    ToolCall,
    assert_no_leaks,
    cancel_everywhere,
)

SLOW = [Delay(1), Echo()]


class Caller:
    """Asks in tasks of its own, one after another, and keeps what comes in its order."""

    def __init__(self, chats, nursery):
        self.got, self._chats, self._nursery = [], chats, nursery

    async def ask(self, key, prompt, **more):
        async def ask():
            try:
                result = await self._chats.ask(key, prompt, **more)
                self.got.append(f"{prompt} stopped" if result.interrupted else result.text)
            except tc.ClaudeError as error:
                self.got.append(type(error))

        self._nursery.start_soon(ask)
        await wait_all_tasks_blocked()


async def test_a_chats_turns_keep_their_order_and_chats_take_turns(autojump_clock):
    async with open_chats(FakeCLI(then=SLOW).options(), size=1) as chats:
        async with trio.open_nursery() as nursery:
            caller = Caller(chats, nursery)
            for prompt in ("a1", "a2", "a3", "b1", "c1", "b2"):
                await caller.ask(prompt[0], prompt)
    assert caller.got == ["a1", "b1", "c1", "a2", "b2", "a3"]


async def test_if_busy(autojump_clock):
    async with open_chats(FakeCLI(then=SLOW).options(), size=2) as chats:
        async with trio.open_nursery() as nursery:
            caller = Caller(chats, nursery)
            await caller.ask("a", "1")
            await caller.ask("a", "2", if_busy="refuse")
            await caller.ask("a", "3")
            await caller.ask("a", "4", if_busy="interrupt")
        assert caller.got == [tc.ConversationBusyError, "1 stopped", "3 stopped", "4"]
        await (await chats.start_turn("a", "5", if_busy="refuse")).wait()
        assert (await chats.ask("a", "6", if_busy="refuse")).text == "6"
        with pytest.raises(ValueError, match="if_busy"):
            await chats.ask("a", "7", if_busy="reject")
        with pytest.raises(TypeError, match="id is a str"):
            await chats.ask("a", "7", id=7)


async def test_an_interrupted_prompt_stays_in_the_history(model, store):
    slow = tc.Hook("UserPromptSubmit", lambda submitted: trio.sleep(0.1))  # noqa: ASYNC105
    async with open_chats(model.options(store=store, hooks=[slow]), size=1) as chats:
        await hanging(chats, "a")
        async with trio.open_nursery() as nursery:
            caller = Caller(chats, nursery)
            for prompt in ("hang on", "hang in", "last"):
                await caller.ask("a", prompt, if_busy="interrupt")
        assert caller.got[-1] == "hang|hang on|hang in|last"


async def test_the_least_recently_used_cli_makes_room_and_an_idle_one_closes(autojump_clock):
    fake = FakeCLI()
    async with open_chats(fake.options(), size=2, idle_timeout=60) as chats:

        async def starts(keys):
            before = len(fake.launches)
            for key in keys:
                await chats.ask(key, "Hi")
            return len(fake.launches) - before

        assert [await starts(keys) for keys in ("ab", "ba", "c", "ac", "b")] == [2, 0, 1, 0, 1]
        await trio.sleep(59)
        assert await starts("b") == 0
        await trio.sleep(2)
        assert [await starts(keys) for keys in "bc"] == [0, 1]


async def test_a_turn_may_outlast_the_idle_timeout(autojump_clock):
    async with open_chats(FakeCLI(then=SLOW).options(), size=1, idle_timeout=0.5) as chats:
        assert [(await chats.ask("a", text)).text for text in "12"] == ["1", "2"]


async def test_no_more_than_size_clis_live(model):
    def programs():
        """The keepers' children alone: until its exec, a CLI's own child looks like a CLI."""
        table, cli = processes(), os.fsencode(options.cli_path) + b"\0-p"
        keepers = {pid for pid, (_, parent) in table.items() if parent == os.getpid()}
        children = (pid for pid, (_, parent) in table.items() if parent in keepers)
        return sum(read(f"/proc/{pid}/cmdline").startswith(cli) for pid in children)

    def read(path):
        try:
            with open(path, "rb") as file:
                return file.read()
        except OSError:
            return b""

    options, most = model.options(), 0
    async with open_chats(options, size=2, idle_timeout=0.5) as chats:
        async with trio.open_nursery() as nursery:
            caller = Caller(chats, nursery)
            for key in "abcde":
                await caller.ask(key, key)
            while len(caller.got) < 5 or programs():
                most = max(most, programs())
                await trio.sleep(0.01)
    assert (most, sorted(caller.got)) == (2, [*"abcde"])


@pytest.mark.parametrize("most", [0, 2])
async def test_past_max_waiting_a_turn_is_refused_at_once(autojump_clock, most):
    async with open_chats(FakeCLI(then=SLOW).options(), size=1, max_waiting=most) as chats:
        async with trio.open_nursery() as nursery:
            caller = Caller(chats, nursery)
            for key in "aabc":
                await caller.ask(key, "Hi")
            assert caller.got == [tc.TooManyWaitingError] * (3 - most)
        for key in "ab":
            await (await chats.start_turn(key, "Hi")).wait()
        await chats.start_turn("a", "Hi")
        assert (await chats.ask("a", "now", if_busy="interrupt")).text == "now"


async def test_interrupting_and_cancelling_stop_the_agent_and_its_command(model, kept):
    async with open_chats(model.options(**kept, allowed_tools=["Bash"]), size=1) as chats:
        await chats.interrupt("a")
        turn = await chats.start_turn("a", "run echo $$ > one; sleep 99")
        pid = await pid_in(model.cwd / "one")
        assert chats.running("a") is turn
        await chats.interrupt("a")
        assert (turn.result.interrupted, chats.running("a")) == (True, None)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(chats.ask, "a", "run echo $$ > two; sleep 99")
            other, turn = await pid_in(model.cwd / "two"), chats.running("a")
            nursery.cancel_scope.cancel()
        assert turn.result.interrupted
        assert (await chats.ask("a", "next", if_busy="refuse")).text.endswith("99|next")
    assert not (exists(pid) or exists(other))


async def test_a_turn_that_is_cancelled_as_it_waits_never_runs(autojump_clock):
    fake = FakeCLI(then=SLOW)
    async with open_chats(fake.options(), size=1) as chats:
        await chats.start_turn("a", "1")
        for key in "ab":
            with trio.move_on_after(0.1):
                await chats.start_turn(key, "never")
        await chats.ask("b", "2")
    assert fake.prompts == ["1", "2"]


async def test_a_turn_that_starts_just_as_it_is_cancelled_is_stopped(autojump_clock, monkeypatch):
    async def begin_and_cancel(*args):
        shared = await begin(*args)
        args[1].withdraw()
        return shared

    begin = _host._begin
    monkeypatch.setattr(_host, "_begin", begin_and_cancel)
    async with open_chats(FakeCLI(then=SLOW).options(), size=1) as chats:
        assert (await chats.ask("a", "1")).interrupted


async def test_a_failure_reaches_its_own_caller_alone_and_the_chat_goes_on(model, kept, caplog):
    def explode() -> str:
        """Fail."""
        raise ZeroDivisionError

    options = model.options(**kept, python_tools=[explode], allowed_tools=["Bash"])
    async with open_chats(options, size=2) as chats:
        bystander = await hanging(chats, "b")
        await chats.ask("a", "1")
        with pytest.raises(tc.TurnFailedError):
            await chats.ask("a", "fail")
        with pytest.raises(tc.ProcessError):
            await chats.ask("a", "run kill -9 $PPID")
        model.add(*[ToolCall("mcp__python__explode")] * 2)
        with pytest.raises(ZeroDivisionError):
            await chats.ask("a", "2")
        with pytest.raises(tc.SessionClosedError) as caught:
            await (await chats.start_turn("a", "3")).wait()
        assert isinstance(caught.value.__cause__, ZeroDivisionError)
        assert (await chats.ask("a", "4")).text.startswith("1|")
        assert (bystander.result, said(await chats.history("a"))[:2]) == (None, ["1", "1"])
    assert "ZeroDivisionError" in caplog.text


async def test_a_cli_that_died_while_idle_is_replaced(model, store):
    async with open_chats(model.options(store=store, allowed_tools=["Bash"]), size=1) as chats:
        await chats.ask("a", "run echo $PPID > pid")
        taken = chats._host._clis._all[chats.conversation_id("a")].storage
        take = taken.take

        async def die_meanwhile():
            os.kill(await pid_in(model.cwd / "pid"), 9)
            await chats._host._clis._all[taken.id].session.stopping.wait()
            return True

        await take()
        taken.take = die_meanwhile
        assert (await chats.ask("a", "next")).text.endswith("pid|next")


@pytest.mark.parametrize("is_async", [False, True])
async def test_each_key_may_have_its_own_options(is_async):
    known = {"a": FakeCLI(["For a."]).options(), "b": FakeCLI([Crash(3)]).options(), "bad": None}

    async def look_up(key):
        return known[key]

    async with open_chats(look_up if is_async else known.__getitem__, size=1) as chats:
        for key, error in ("b", tc.ProcessError), ("c", KeyError), ("bad", TypeError):
            with pytest.raises(error):
                await chats.ask(key, "Hi")
        assert (await chats.ask("a", "Hi")).text == "For a."


async def test_a_callback_has_its_callers_context_and_cannot_wait_for_its_own_chat():
    user, seen = contextvars.ContextVar("user"), []

    async def look() -> str:
        """Look."""
        seen.append((user.get(), said(await chats.history("a"))))
        for call in chats.ask("a", "Hi"), chats.delete("a"):
            with pytest.raises(RuntimeError, match="its own chat"):
                await call
        return (await chats.ask("b", "Hi")).text

    fake = FakeCLI([ToolCall("mcp__python__look"), "Done."] * 2)
    options = {"a": fake.options(python_tools=[look]), "b": FakeCLI().options()}
    async with open_chats(options.get, size=2) as chats:
        for name in "12":
            user.set(name)
            await chats.ask("a", name)
    assert seen == [("1", ["1"]), ("2", ["2"])]


async def test_callbacks_that_would_hold_every_cli_for_ever_are_refused(autojump_clock):
    async def consult() -> str:
        """Ask."""
        try:
            got.append((await chats.ask("expert", "Yes.")).text)
        except tc.TooManyWaitingError as error:
            got.append(str(error)[:9])
        return "Asked."

    async def options(key):
        script = [] if key == "expert" else [[Delay(1), ToolCall("mcp__python__consult")]]
        return FakeCLI(script).options(python_tools=[consult])

    got = []
    async with open_chats(options, size=2) as chats, trio.open_nursery() as nursery:
        for key in "ab":
            nursery.start_soon(chats.ask, key, "Go.")
    assert got == ["Every CLI", "Yes."]


@pytest.mark.parametrize(
    ("drain", "outcome"), [(0, tc.SessionClosedError), (0.5, tc.SessionClosedError), (9, "1")]
)
async def test_leaving_gives_running_turns_their_time(autojump_clock, drain, outcome):
    async with trio.open_nursery() as nursery:
        async with open_chats(FakeCLI(then=SLOW).options(), size=1, drain_timeout=drain) as chats:
            caller = Caller(chats, nursery)
            for key, prompt in "a1", "a2", "b3":
                await caller.ask(key, prompt)
        assert trio.current_time() == pytest.approx(min(drain, 1), abs=0.2)
    assert caller.got == [tc.SessionClosedError] * 2 + [outcome]
    with pytest.raises(tc.SessionClosedError):
        await chats.ask("a", "late")


async def test_the_blocks_exception_comes_out_bare_and_at_once(autojump_clock):
    options = FakeCLI(then=FOREVER).options()
    with pytest.raises(KeyError):
        async with open_chats(options, size=1, drain_timeout=math.inf) as chats:
            turn = await chats.start_turn("a", "Hi")
            raise KeyError
    with pytest.raises(tc.SessionClosedError):
        await turn.wait()


async def test_a_cancelled_host_leaves_no_process_and_no_lease(model, store):
    options = model.options(store=store, allowed_tools=["Bash"])
    async with assert_no_leaks():
        with trio.CancelScope() as scope:
            async with open_chats(options, size=2) as chats:
                await chats.ask("idle", "1")
                await chats.start_turn("a", "run echo $$ > pid; sleep 99")
                await pid_in(model.cwd / "pid")
                scope.cancel()
    async with open_chats(options, size=1) as chats:
        assert (await chats.ask("a", "2", if_busy="refuse")).text.endswith("99|2")


async def test_cancelled_anywhere_nothing_leaks():
    async def scenario():
        async with open_chats(FakeCLI().options(), size=1) as chats:
            for key in "aab":
                await chats.ask(key, "Hi")

    await cancel_everywhere(scenario)


async def test_cancelled_anywhere_the_chat_is_usable(store):
    async def scenario(cancellable):
        async with open_chats(FakeCLI().options(store=store), size=1) as chats:
            await chats.ask("a", "first", id="x")
            with cancellable:
                await chats.ask("a", "warm")
                await chats.ask("a", "cold", id="x")
            assert (await chats.ask("a", "last", if_busy="refuse")).text == "last"
            assert said(await chats.history("a"))[0] in ("first", "cold")

    await cancel_everywhere(scenario, region=True)


@pytest.mark.parametrize(
    "fields",
    [
        {"resume": "abc"},
        {"continue_conversation": True},
        {"session_id": "0" * 8 + "-0000" * 3 + "-" + "0" * 12},
        {"background_tasks": True},
        {"persist_session": False},
        {"record_to": "one.ndjson"},
        {"extra_args": {"bare": None}},
    ],
    ids=lambda fields: next(iter(fields)),
)
async def test_options_that_chats_cannot_keep_to_are_refused(fields):
    with pytest.raises(tc.OptionsError, match=f"{next(iter(fields))}|--bare"):
        async with open_chats(tc.Options(**fields), size=1, needs_approval=["Bash"]):
            pass
    if "record_to" not in fields:
        for_key = FakeCLI().options(**fields)
        async with open_chats(lambda key: for_key, size=1, needs_approval=["Bash"]) as chats:
            with pytest.raises(tc.OptionsError, match=f"{next(iter(fields))}|--bare"):
                await chats.ask("a", "Hi")


@pytest.mark.parametrize("name", ["size", "idle_timeout", "max_waiting", "drain_timeout"])
async def test_a_limit_below_zero_is_refused(name):
    with pytest.raises(tc.OptionsError, match=name):
        async with open_chats(tc.Options(), **{"size": 1, name: -1}):
            pass
