"""How a stream ends, and what a client that leaves or dawdles does to its turn."""

import asyncio
import json
import time
from contextlib import AsyncExitStack

import pytest
import trio
from starlette.background import BackgroundTask

import trio_claude as tc
from tests.chats.agent import heard
from tests.support import FOREVER, exists, pid_in, until
from tests.web.serving import (
    Vercel,
    ask,
    events_in,
    post,
    reading,
    respond,
    serving,
    streaming,
    text_in,
)
from trio_claude import aio
from trio_claude.chats import open_chats
from trio_claude.testing import (
    Crash,
    Delay,
    FakeCLI,
    HttpError,
    ToolCall,
    cancel_everywhere,
)
from trio_claude.web import ag_ui, vercel

VERCEL = Vercel()
SLEEP = "run echo $$ > pid; exec sleep 99"


async def sent_by(response, on_send=lambda: None):
    """The times and bodies that it sends to a client who stays."""
    sent = []

    async def send(message):
        sent.append((trio.current_time(), message.get("body", b"").decode()))
        on_send()

    await response({"type": "http"}, trio.sleep_forever, send)
    return sent


async def test_a_closed_connection_stops_a_silent_command(model, store, protocol, server):
    async with serving(model.options(store=store, allowed_tools=["Bash"]), server) as http:
        async with streaming(http, protocol, SLEEP):
            pid = await pid_in(model.cwd / "pid")
        await until(lambda: not exists(pid))
        assert "sleep 99" in str((await http.get(f"{protocol.path}/c")).json()[1])
        assert text_in(await ask(http, protocol, "next", "u2")) == f"{SLEEP}|next"


async def test_with_continue_the_turn_runs_on_until_it_is_stopped(model, protocol, server):
    options = model.options(allowed_tools=["Bash"])
    async with serving(options, server, on_disconnect="continue") as http:
        async with streaming(http, protocol, SLEEP):
            pid = await pid_in(model.cwd / "pid")
        async with reading(http, "GET", "/vercel/c/stream") as read:
            await read("tool-input-available")
        assert text_in(await ask(http, protocol, "Hi", chat="other")) == "Hi"
        assert exists(pid)
        async with reading(http, "GET", "/vercel/c/stream") as read:
            await http.post("/stop/c")
            assert events_in(await read())[-1] == {"type": "abort"}
        assert (await http.get("/vercel/c/stream")).status_code == 204
        await until(lambda: not exists(pid))


async def test_a_rejoined_stream_is_the_same_and_leaving_it_stops_nothing(model, server):
    async with serving(model.options(), server) as http, streaming(http, VERCEL, "hang") as first:
        so_far = await first("Thinking")
        for _ in range(2):
            async with reading(http, "GET", "/vercel/c/stream") as again:
                assert await again("Thinking") == so_far
            await ask(http, VERCEL, "Hi", chat="other")
        assert [each["role"] for each in (await http.get("/vercel/c")).json()] == ["user"]


async def test_an_edit_stops_the_running_turn_and_a_new_prompt_waits(protocol, autojump_clock):
    async with open_chats(FakeCLI(then=[Delay(5), "Done."]).options(), size=1) as chats:
        responses = []
        for id in "1", "2", "2":
            responses.append(await respond(chats, protocol, protocol.body(protocol.user("Hi", id))))
            await trio.sleep(4)
        ends = [events_in((await sent_by(each))[-2][1])[-1] for each in responses]
    assert [*map(protocol.outcome, ends)] == ["done", "stopped", "done"]


async def test_a_turn_that_is_stopping_is_in_the_history(model, store):
    async with open_chats(model.options(store=store), size=1) as chats:
        response = await respond(chats, VERCEL, VERCEL.body(VERCEL.user("hang")))
        with trio.CancelScope() as scope:

            async def send(message):
                if b"Thinking" in message.get("body", b""):
                    scope.cancel()

            await response({"type": "http"}, trio.sleep_forever, send)
        assert b"Thinking" in (await vercel.history(chats, "c", owner="ann")).body


async def test_a_turn_whose_client_left_while_it_waited_never_runs(protocol, autojump_clock):
    def fail():
        raise OSError

    fake = FakeCLI(then=[Delay(5), "Done."])
    async with open_chats(fake.options(), size=1) as chats:
        await chats.start_turn("first", "1")
        response = await respond(chats, protocol, protocol.body(protocol.user("never")))
        rejoined = await vercel.reconnect(chats, "c", owner="ann")
        await sent_by(response, fail)
        events = events_in("".join(body for _, body in await sent_by(rejoined)))
        assert events == [{"type": "start"}, {"type": "abort"}]
        await chats.ask("last", "2")
    assert fake.prompts == ["1", "2"]


async def test_a_decision_whose_client_left_at_once_leaves_the_call_pending(model):
    async with open_chats(model.options(), size=1, needs_approval=["Bash"]) as chats:
        call = (await chats.ask(("ann", "c"), "run touch made")).deferred
        response = await respond(chats, VERCEL, VERCEL.decision(call.id, True))
        with trio.move_on_after(0):
            await sent_by(response)
        assert await chats.pending(("ann", "c")) == [call]


async def test_a_silent_stream_sends_keep_alives_in_line_too(protocol, autojump_clock):
    async with open_chats(FakeCLI(then=[Delay(32), "Done."]).options(), size=1) as chats:
        await chats.start_turn("first", "Hi")
        response = await respond(chats, protocol, protocol.body(protocol.user("Hi")))
        response.background = BackgroundTask(chats.ask, "after", "Hi")
        sent = await sent_by(response)
    times = [at for at, _ in sent]
    assert max(map(float.__sub__, times[1:], times)) == pytest.approx(10)
    assert [body for _, body in sent].count(": keep-alive\n\n") == 6
    assert (text_in(events_in("".join(b for _, b in sent))), trio.current_time()) == ("Done.", 96)


async def test_a_failure_ends_the_stream_and_shows_nothing_of_its_cause(protocol, server, caplog):
    def explode() -> str:
        """Fail."""
        raise ZeroDivisionError("kumquat")

    scripts = {
        "ProcessError": [["Half", Crash(3, stderr="kumquat")]],
        "TurnFailedError": [HttpError(400, "kumquat")],
        "SessionClosedError": [ToolCall("mcp__python__explode")],
    }

    async def options(key):
        if key[1] == "CLINotFoundError":
            return tc.Options(cli_path="/kumquat/claude")
        return FakeCLI(scripts[key[1]]).options(python_tools=[explode])

    async with serving(options, server) as http:
        for code in *scripts, "CLINotFoundError", "KeyError":
            caplog.clear()
            events = await ask(http, protocol, "Hi", chat=code)
            assert (protocol.outcome(events[-1]), code in str(events[-1])) == ("failed", True)
            assert ("kumquat" in str(events), code in caplog.text) == (False, True)
            types = " ".join(each["type"].lower() for each in events)
            assert ("text" in types) == ("-end" in types or "message_end" in types)
            assert ("tool" in types) == ("output-error" in types or "call_result" in types)


async def test_closing_the_chats_ends_their_streams_and_refuses_more(protocol):
    body = protocol.body(protocol.user("Hi"))
    async with open_chats(FakeCLI(then=FOREVER).options(), size=1) as chats:
        response = await respond(chats, protocol, body)
        await until(lambda: chats.running(("ann", "c")))
    events = events_in("".join(body for _, body in await sent_by(response)))
    assert protocol.outcome(events[-1]) == "failed"
    assert (await respond(chats, protocol, body)).status_code == 503


async def test_a_server_that_stops_ends_its_streams(protocol, server):
    async with AsyncExitStack() as client:
        async with serving(FakeCLI(then=["Half", FOREVER]).options(), server) as http:
            read = await client.enter_async_context(streaming(http, protocol, "Hi"))
            await read("Half")
        events = events_in(await read("is stopping."))
    assert protocol.outcome(events[-1]) == "failed"


async def test_a_stream_that_is_cancelled_after_its_end_gets_no_second(protocol):
    async def send(message):
        events.extend(events_in(message.get("body", b"").decode()))
        if events and events[-1]["type"] in protocol.terminal:
            scope.cancel()
        await trio.lowlevel.checkpoint()

    events = []
    async with open_chats(FakeCLI().options(), size=1) as chats:
        response = await respond(chats, protocol, protocol.body(protocol.user("Hi")))
        with trio.CancelScope() as scope:
            await response({"type": "http"}, trio.sleep_forever, send)
    assert protocol.outcome(events[-1]) == "done"


async def test_a_running_call_is_neither_failed_nor_waiting_on_any_host(model, store, caplog):
    def host():
        return open_chats(model.options(store=store), size=1, needs_approval=["Bash"])

    async def last(module, chats):
        return json.loads((await module.history(chats, "c", owner="ann")).body)[-1]

    async with host() as one, host() as other:
        command = "run echo $$ > pid; until test -e go; do sleep 0.05; done"
        call = (await one.ask(("ann", "c"), command)).deferred
        assert "metadata" not in await last(ag_ui, other)
        await other.start_turn("in the way", "hang")
        late = await respond(other, VERCEL, VERCEL.decision(call.id, True))
        await one.decide(("ann", "c"), call.id, tc.Allow())
        await pid_in(model.cwd / "pid")
        async with host() as third:
            assert (await last(vercel, third))["parts"][-1]["state"] == "input-available"
            for chats in one, third:
                assert (await last(ag_ui, chats))["metadata"] == {"isRunning": True}
        (model.cwd / "go").touch()
        await other.interrupt("in the way")
        assert "may have been decided" in (await sent_by(late))[-2][1]
    assert caplog.text == ""


async def test_a_call_that_a_crash_cut_off_is_failed_in_the_history_too(model, store, protocol):
    async with serving(model.options(store=store), chats={"needs_approval": ["Bash"]}) as http:
        call = protocol.pending_in(await ask(http, protocol, "run kill -9 $PPID"))
        events = await post(http, protocol, protocol.decision(call, True))
        assert (protocol.outcome(events[-1]), "no result" in str(events)) == ("failed", True)
        assert "no result" in (await http.get(f"{protocol.path}/c")).text


async def test_a_reader_that_has_stalled_holds_up_nobody(protocol, server):
    long = "x" * 100_000 + " "
    options = {("ann", "c"): FakeCLI([long * 200]).options(), ("ann", "other"): FakeCLI().options()}
    async with serving(options.get, server, chats={"size": 1}) as http:
        async with streaming(http, protocol, "Hi") as read:
            assert text_in(await ask(http, protocol, "other", chat="other")) == "other"
            assert text_in(events_in(await read())) == long * 200


async def test_cancelled_anywhere_no_turn_is_left(protocol):
    async def scenario(cancellable):
        async with open_chats(FakeCLI(["Hi."], then="Next.").options(), size=1) as chats:
            with cancellable:
                await sent_by(await respond(chats, protocol, protocol.body(protocol.user("Hi"))))
            assert not (await chats.ask(("ann", "c"), "Next")).interrupted

    await cancel_everywhere(scenario, region=True)


def test_on_asyncio_a_cancellation_that_comes_too_late_stops_the_turn_too():
    async def main():
        async with aio.open_chats(FakeCLI(then=FOREVER).options(), size=1) as chats:
            task = asyncio.create_task(respond(chats, VERCEL, VERCEL.body(VERCEL.user("Hi"))))
            await asyncio.sleep(0)
            while not (turn := chats.running(("ann", "c"))):
                time.sleep(0.01)  # noqa: ASYNC251 (so that the task does not hear of it)
            task.cancel()
            assert (await turn.wait()).interrupted

    asyncio.run(main())


async def test_a_chat_that_the_program_began_is_shown_and_can_be_edited(model, store, protocol):
    async with open_chats(model.options(store=store), size=1) as chats:
        await chats.ask(("ann", "c"), "1")
    async with serving(model.options(store=store)) as http:
        prompt, _ = (await http.get(f"{protocol.path}/c")).json()
        await post(http, protocol, protocol.body(protocol.user("one", prompt["id"])))
    assert heard(model.requests[-1]) == ["one"]
