"""Asking, reading and sharing turns: the same on every face."""

import contextvars

import pytest

import trio_claude as tc
from tests.faces.driving import (
    Prompts,
    collect,
    on_every_face,
    on_faces,
    pass_a_flood,
    unadapted,
    until,
)
from tests.support import ASSISTANT, FOREVER, RESULT, bash, first_delta, next_result
from trio_claude.testing import ControlReply, Emit, FakeCLI, Flood, HttpError, Text

USER = contextvars.ContextVar("user")
BUFFER = 100_000
READ_AHEAD = 768 * 1024
IN_TRANSIT = 4 * 65_536


def tool_loop():
    fake = FakeCLI([["Let me look. ", bash("ls")], "Two files."], tool_outputs={"Bash": "a b"})
    return fake.options(allowed_tools=["Bash"])


async def by_ask(face, options, **arguments):
    return await face.ask(options=options, **arguments)


async def by_query(face, options, **arguments):
    async with face.query(options=options, **arguments) as turn:
        return await turn.wait()


async def by_session_ask(face, options, **arguments):
    async with face.open_session(options=options) as session:
        return await session.ask(**arguments)


async def by_turn(face, options, **arguments):
    async with face.open_session(options=options) as session, session.turn(**arguments) as turn:
        return await turn.wait()


async def by_start_turn(face, options, prompt, **arguments):
    async with face.open_session(options=options) as session:
        return await (await face.start_turn(session, prompt, **arguments)).wait()


async def by_send(face, options, **arguments):
    async with face.open_session(options=options) as session:
        await session.send(**arguments)
        return await next_result(session.messages())


async def by_stream(face, options, prompt, **arguments):
    return await by_send(face, options, prompt=face.stream([prompt]), **arguments)


WAYS_TO_ASK = [by_ask, by_query, by_session_ask, by_turn]


@pytest.mark.parametrize("way", [*WAYS_TO_ASK, by_start_turn, by_send, by_stream])
@on_every_face
async def test_a_prompt_is_text_or_blocks_and_a_command_only_with_expand(face, way):
    fake = FakeCLI()
    assert (await way(face, fake.options(), prompt="/clear")).text == "/clear"
    assert (await way(face, fake.options(), prompt="/clear", expand=True)).num_turns == 0
    assert (await way(face, fake.options(), prompt=["a", "b"])).text == "b"
    blocks = [{"type": "text", "text": text} for text in "ab"]
    assert fake.prompts == ["/clear", "/clear", blocks]


@pytest.mark.parametrize("way", [*WAYS_TO_ASK, by_start_turn])
@on_every_face
async def test_a_failed_turn_is_never_an_answer(face, way):
    with pytest.raises(tc.TurnFailedError, match="No such luck") as caught:
        await way(face, FakeCLI([HttpError(400, "No such luck")]).options(), prompt="Go.")
    assert caught.value.result.api_error_status == 400


@on_every_face
async def test_what_is_handed_out_is_of_the_faces_own_classes(face):
    async with face.open_pool(FakeCLI().options(), size=1) as pool, pool.session() as session:
        shared = await face.start_turn(session, "a")
        await shared.wait()
        async with session.turn("b") as turn:
            found = {"Pool": pool, "Session": session, "SharedTurn": shared, "Turn": turn}
    for name, value in found.items():
        assert isinstance(unadapted(value), getattr(face.module, name))


@on_every_face
async def test_a_sessions_properties_follow_its_turns(face):
    fake = FakeCLI(version="2.9.9")
    async with face.open_session(fake.options()) as session:
        assert (session.session_id, session.total_cost_usd) == (None, 0)
        assert session.server_info.version == "2.9.9"
        await session.ask("a")
        async with session.turn("b") as turn:
            result = await turn.wait()
        assert (session.session_id, session.total_cost_usd) == (result.session_id, 0.002)
    assert (turn.result, turn.prompt_id) == (result, fake.received[-1]["uuid"])


@on_every_face
async def test_iterating_gives_every_message_and_ends_with_the_result(face):
    options = tool_loop().replace(include_partial_messages=False)
    async with face.query("Go.", options) as turn:
        init = await anext(turn)
        *said, result = await collect(turn)
        assert await collect(turn) == []
        assert await turn.wait() == turn.result == result
    assert isinstance(init, tc.InitMessage)
    kinds = [tc.TextBlock, tc.ToolUseBlock, tc.ToolResultBlock, tc.TextBlock]
    assert ([type(message.content[0]) for message in said], result.text) == (kinds, "Two files.")


@pytest.fixture(params=["own", "shared"])
def with_turn(request):
    """Calls `read` with a `Turn`, or with a `SharedTurn`."""

    async def run(face, options, read):
        async with face.open_session(options) as session:
            if request.param == "shared":
                return await read(await face.start_turn(session, "Go."))
            async with session.turn("Go.") as turn:
                return await read(turn)

    return run


@on_every_face
async def test_a_turn_can_be_read_as_text_activity_or_events(face, with_turn):
    pieces = await with_turn(face, tool_loop(), lambda turn: collect(turn.text_stream()))
    assert [piece.strip() for piece in pieces] == ["Let", "me", "look.", "Two", "files."]

    started, finished = await with_turn(face, tool_loop(), lambda turn: collect(turn.activity()))
    assert (type(started), started.input) == (tc.ToolStarted, {"command": "ls"})
    assert (type(finished), finished.id, finished.output) == (tc.ToolFinished, started.id, "a b")

    events = await with_turn(face, tool_loop(), lambda turn: collect(turn.events()))
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert (events[0].type, events[-1].type) == ("response.created", "response.completed")
    deltas = [event.delta for event in events if event.type == "response.output_text.delta"]
    assert "".join(deltas).endswith("Two files.")


@on_every_face
async def test_every_view_of_a_failed_turn_raises_after_what_it_has(face, with_turn):
    async def last_before_failing(view):
        async def read(turn):
            with pytest.raises(tc.TurnFailedError, match="400"):
                async for item in getattr(turn, view)():
                    items.append(item)

        items = []
        await with_turn(face, FakeCLI([["Half", bash("ls")], HttpError(400)]).options(), read)
        return items[-1]

    assert await last_before_failing("text_stream") == "Half"
    assert type(await last_before_failing("activity")) is tc.ToolFinished
    assert (await last_before_failing("events")).type == "response.failed"


@on_every_face
async def test_plain_iteration_yields_an_error_result_and_response_raises(face):
    async with face.open_session(FakeCLI(then=HttpError(400)).options()) as session:
        async with session.turn("a") as turn:
            assert (await collect(turn))[-1].is_error
        async with session.turn("b") as turn:
            with pytest.raises(tc.TurnFailedError):
                await turn.response()


@on_every_face
async def test_response_is_what_the_events_end_with(face):
    async with face.query("Go.", tool_loop()) as turn:
        assert (await anext(turn.events())).type == "response.created"
        assert (await anext(turn.events())).sequence_number == 1
        response = await turn.response()
    assert (response.status, response.output[-1].content[0].text) == ("completed", "Two files.")


@pytest.mark.parametrize(
    "read",
    [anext, lambda turn: anext(turn.text_stream()), lambda turn: turn.wait()],
    ids=["message", "text", "wait"],
)
@on_every_face
async def test_events_are_refused_after_another_view(face, read):
    async with face.query("Go.", tool_loop()) as turn:
        await read(turn)
        with pytest.raises(RuntimeError, match="already been read"):
            turn.events()
        with pytest.raises(RuntimeError, match="already been read"):
            await turn.response()
        assert (await turn.wait()).text == "Two files."


@on_every_face
async def test_one_task_may_hand_the_reading_over_to_another(face):
    async with face.query("a b c d", FakeCLI().options()) as turn:
        assert await anext(turn.text_stream()) == "a "
        assert await face.start(lambda: anext(turn.text_stream())).join() == "b "
        assert await face.start(lambda: collect(turn.text_stream())).join() == ["c ", "d"]


@on_every_face
async def test_of_two_readers_at_once_one_is_refused(face):
    async def read():
        async for text in turn.text_stream():
            pieces.append(text)

    pieces = []
    async with face.open_session(FakeCLI([["Working", FOREVER]]).options()) as session:
        async with session.turn("Go.") as turn:
            readers = [face.start(read)]
            await until(lambda: pieces)
            readers.append(face.start(read))
            [refused] = await until(lambda: [each for each in readers if each.done])
            with pytest.raises(RuntimeError, match="Two tasks are reading"):
                await refused.join()
            await session.interrupt()
            readers.remove(refused)
            await readers[0].join()
    assert (pieces, turn.result.interrupted) == (["Working"], True)


@on_every_face
async def test_turns_from_several_tasks_each_get_their_own_answer(face):
    async with face.open_session(FakeCLI().options()) as session:
        tasks = [face.start(lambda text=text: session.ask(text)) for text in "abcde"]
        assert [(await task.join()).text for task in tasks] == list("abcde")


async def assert_waiting_is_refused(face, session, why):
    for call in (session.ask, lambda prompt: face.start_turn(session, prompt)):
        with pytest.raises(RuntimeError, match=why):
            await call("inner")
    with pytest.raises(RuntimeError, match=why):
        await session.wait_idle()
    for block in (lambda: session.turn("inner"), session.continue_turn):
        with pytest.raises(RuntimeError, match=why):
            async with block():
                pass


@on_every_face
async def test_a_task_cannot_wait_for_its_own_turn_until_it_has_read_the_result(face):
    fake = FakeCLI()
    async with face.open_session(fake.options()) as session, session.turn("outer") as turn:
        await assert_waiting_is_refused(face, session, "its own turn is unfinished")
        await first_delta(turn)
        await until(lambda: turn.result)
        await assert_waiting_is_refused(face, session, "its own turn is unfinished")
        await turn.wait()
        await session.ask("next")
    assert fake.prompts == ["outer", "next"]


@on_every_face
async def test_a_callback_can_steer_its_session_but_not_wait_for_it(face):
    async def gate(request):
        await assert_waiting_is_refused(face, session, "A callback cannot")
        assert (await session.usage()).total_cost_usd == 0.001
        await session.send("steered")
        return tc.Allow()

    options = FakeCLI([bash("ls")]).options(can_use_tool=face.callback(gate))
    async with face.open_session(options) as session:
        assert (await session.ask("Go.")).text == "steered"


@on_faces("sync")
async def test_an_async_callback_cannot_make_a_blocking_call(face):
    async def gate(request):
        await session.usage()

    with pytest.raises(RuntimeError, match="cannot make a blocking call"):
        async with face.open_session(FakeCLI([bash("ls")]).options(can_use_tool=gate)) as session:
            await session.ask("Go.")


@pytest.mark.parametrize("kind", ["plain", "async"])
@on_every_face
async def test_a_callback_runs_in_the_context_of_whoever_asked(face, kind):
    def plain(request):
        seen.append(USER.get())
        return tc.Allow()

    async def gate(request):
        return plain(request)

    seen, fake = [], FakeCLI([bash("ls"), "Done."] * 2)
    USER.set("opener")
    options = fake.options(can_use_tool=plain if kind == "plain" else gate)
    async with face.open_session(options) as session:
        for user in ("ann", "bob"):
            USER.set(user)
            await session.ask("Go.")
    assert seen == ["ann", "bob"]


@on_every_face
async def test_sent_prompts_are_answered_in_messages_which_end_with_the_session(face):
    def prompts():
        for text in ("b", "c"):
            yield text
            assert text in fake.prompts  # each is written before the next is asked for

    fake = FakeCLI()
    async with face.open_session(options=fake.options(), prompt="a") as session:
        assert (await next_result(session.messages())).text == "a"
        assert await session.send(prompt=face.stream([])) is None
        assert await session.send(prompt=face.stream(prompts())) == fake.received[-1]["uuid"]
        await session.wait_idle()
        assert (await session.ask("asked")).text == "asked"
        last = await session.send(prompt="d")
        await session.wait_idle()
    results = [m for m in await collect(session.messages()) if isinstance(m, tc.ResultMessage)]
    assert [result.text for result in results] in (["b", "c", "d"], ["c", "d"])  # they may merge
    assert results[-1].user_message_uuids == [last]


@on_every_face
async def test_wait_idle_lasts_until_a_sent_prompt_is_interrupted(face):
    prompts = Prompts()
    async with face.open_session(FakeCLI().options(hooks=prompts.hooks), prompt="Slow.") as session:
        async with face.cancelled_once(lambda: prompts.held):
            await session.wait_idle()
        await session.usage()
        assert not prompts.let_go
        await session.interrupt()
        await session.wait_idle()
        assert (await next_result(session.messages())).interrupted


@on_every_face
async def test_any_control_request_is_sent_as_given_and_answered_or_refused(face):
    fake = FakeCLI(control={"novel": ControlReply({"is": "answered"})})
    async with face.open_session(fake.options()) as session:
        assert await session.control(subtype="novel", fields={"x": 1}) == {"is": "answered"}
        assert fake.received[-1]["request"] == {"subtype": "novel", "x": 1}
        with pytest.raises(tc.ControlError, match=r"Unsupported.*unheard_of"):
            await session.control(subtype="unheard_of")


async def assert_a_flood_is_held_back(face, session, messages):
    for _ in range(1000):
        await anext(messages)
    await pass_a_flood(face, 4000)
    await session.interrupt()
    waiting = 0
    while not isinstance(message := await anext(messages), tc.ResultMessage):
        waiting += len(message.raw)
    assert message.interrupted
    assert waiting < BUFFER + READ_AHEAD + IN_TRANSIT


@on_every_face
async def test_a_turn_goes_at_its_readers_pace(face):
    options = FakeCLI([Flood(10_000)]).options(max_buffered_bytes=BUFFER)
    async with face.open_session(options) as session, session.turn("Go.") as turn:
        await assert_a_flood_is_held_back(face, session, turn)


@on_every_face
async def test_messages_go_at_their_readers_pace(face):
    options = FakeCLI([Flood(10_000)]).options(max_buffered_bytes=BUFFER)
    async with face.open_session(options, prompt="Go.") as session:
        await assert_a_flood_is_held_back(face, session, session.messages())


@on_every_face
async def test_once_messages_has_been_called_none_is_dropped_unnoticed(face):
    numbered = b"".join(ASSISTANT.replace(b"Hello", b"%02000d" % n) for n in range(1000))
    options = FakeCLI([Emit(RESULT + numbered)]).options(max_buffered_bytes=BUFFER)
    async with face.open_session(options) as session:
        messages, kept = session.messages(), []
        await session.ask("Go.")
        assert (await session.ask("next")).text == "next"
    with pytest.raises(tc.BufferLimitError, match="dropped"):
        async for message in messages:
            kept.append(int(message.text))
    assert kept == list(range(len(kept))) != []


@on_every_face
async def test_an_answer_longer_than_every_buffer_comes_whole_and_in_order(face, with_turn):
    pieces = [f"{number:_>4000}" for number in range(300)]
    options = FakeCLI([Text(pieces)]).options(max_buffered_bytes=BUFFER)
    assert await with_turn(face, options, lambda turn: collect(turn.text_stream())) == pieces


@on_every_face
async def test_a_shared_turn_runs_unread_and_each_reader_starts_at_the_beginning(face):
    async with face.open_session(FakeCLI().options()) as session:
        turn = await face.start_turn(session, "a b c")
        result = await until(lambda: turn.result)
        assert result.user_message_uuids == [turn.prompt_id]
        readers = [face.start(lambda: collect(turn.text_stream())) for _ in range(3)]
        assert [await reader.join() for reader in readers] == [["a ", "b ", "c"]] * 3
        events = await collect(turn.events())
        assert await collect(turn.events(after=2)) == events[3:] != []
        with pytest.raises(ValueError, match="sequence_number"):
            turn.events(after="2")
    first, *_, last = await collect(turn.messages())  # after the session's end too
    assert (type(first), last, await turn.wait()) == (tc.InitMessage, result, result)


@on_every_face
async def test_start_turn_takes_its_prompt_by_keyword(face):
    async with face.open_session(FakeCLI().options()) as session:
        turn = await face.start_turn(session, prompt="Go.")
        assert (await turn.wait()).text == "Go."
