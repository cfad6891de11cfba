"""Ordinary use, with the real CLI."""

import base64
import json

import asyncstdlib
import pytest
import trio

import trio_claude as tc
from tests.support import FOREVER, bash, exists, first_delta, next_result, pid_in
from trio_claude.testing import HttpError, Text, Thinking

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)


async def test_streamed_turn_with_a_real_tool_call(model):
    model.add([Thinking("Plan."), "On it. ", bash("echo made > out")], "All done.")
    async with tc.open_session(model.options(allowed_tools=["Bash"])) as session:
        assert exists(session.pid)
        assert session.session_id is None
        async with session.turn("Go.") as turn:
            assert turn.result is None
            pieces = [text async for text in turn.text_stream()]
    assert pieces == ["On ", "it. ", "All ", "done."]
    assert (model.cwd / "out").read_text() == "made\n"
    assert (turn.result.text, turn.result.num_turns) == ("All done.", 2)
    assert session.session_id == turn.result.session_id
    assert not exists(session.pid)


async def test_text_stream_without_partial_messages(model):
    model.add("Two words")
    async with tc.query("Go.", model.options(include_partial_messages=False)) as turn:
        assert [text async for text in turn.text_stream()] == ["Two words"]


async def test_turns_share_history_and_each_has_its_own_cost(model):
    async with tc.open_session(model.options()) as session:
        first, second = await session.ask("apples"), await session.ask("pears")
    assert (first.text, second.text) == ("apples", "pears")
    assert "apples" in json.dumps(model.requests[1].body["messages"])
    assert first.cost_usd == pytest.approx(second.cost_usd)
    assert session.total_cost_usd == pytest.approx(2 * first.cost_usd) != 0

    resumed = await tc.ask("plums", model.options(resume=session.session_id))
    assert "pears" in json.dumps(model.requests[2].body["messages"])
    assert resumed.cost_usd in (None, pytest.approx(first.cost_usd))  # older CLIs do not say


async def test_prompt_of_blocks(model, tmp_path):
    (tmp_path / "dot.png").write_bytes(PNG)
    (tmp_path / "doc.pdf").write_bytes(b"%PDF-1.4\n%%EOF\n")
    prompt = [tc.attachment(tmp_path / "dot.png"), tc.attachment(tmp_path / "doc.pdf"), "What?"]
    await tc.ask(prompt, model.options())
    sent = [m for m in model.requests[0].body["messages"] if m["role"] == "user"][-1]["content"]
    assert {"image", "document"} <= {block["type"] for block in sent}
    assert model.requests[0].prompt.strip() == "What?"


async def test_a_prompt_is_only_text_unless_expanded(model):
    (model.cwd / "secret.txt").write_text("swordfish")
    awkward = '--help "quoted"\n\u2028 \\ $HOME 😀'
    async with tc.open_session(model.options()) as session:
        for prompt in ("/clear", "Read @secret.txt", awkward):
            assert (await session.ask(prompt)).text == prompt
        assert (await session.ask("half \ud83d")).text == "half \ufffd"
        assert "swordfish" not in json.dumps(model.requests[-1].body)
        await session.ask("Read @secret.txt", expand=True)
        assert "swordfish" in json.dumps(model.requests[-1].body)
        before = session.session_id
        assert (await session.ask("/clear", expand=True)).local_command == "clear"
        assert session.session_id != before


async def test_large_system_prompts(model):
    own, appended = "rule " * 40_000, "more " * 40_000
    await tc.ask("Go.", model.options(system_prompt=own))
    await tc.ask("Go.", model.options(append_system_prompt=appended))
    replaced, extended = (request.system for request in model.requests)
    assert own.strip() in replaced
    assert appended.strip() in extended
    assert len(extended) - len(appended) > 1000 > len(replaced) - len(own)


async def test_api_error_is_a_failure_and_the_session_goes_on(model):
    model.add(*[HttpError(400, "Bad luck")] * 3)
    async with tc.open_session(model.options()) as session:
        with pytest.raises(tc.TurnFailedError, match="Bad luck") as caught:
            await session.ask("one")
        assert (caught.value.result.subtype, caught.value.result.api_error_status) == (
            "success",
            400,
        )
        async with session.turn("two") as turn:
            with pytest.raises(tc.TurnFailedError):
                await anext(turn.text_stream())
        async with session.turn("three") as turn:
            assert [message async for message in turn][-1].is_error
        assert (await session.ask("four")).text.endswith("four")


async def test_max_turns_is_a_failure_that_says_what_to_do(model):
    model.add(bash("true"), bash("true"))
    with pytest.raises(tc.TurnFailedError, match=r"Raise Options\.max_turns"):
        await tc.ask("Go.", model.options(max_turns=1))


async def test_full_duplex_from_a_first_prompt_and_an_async_iterable(model):
    answers = []

    async def prompts():
        for prompt in ("two", "three"):
            yield prompt
            answers.append((await next_result(session.messages())).text)

    async with tc.open_session(model.options(), prompt="one") as session:
        answers.append((await next_result(session.messages())).text)
        await session.send(prompts())
    assert answers == ["one", "two", "three"]


async def test_send_steers_the_open_turn(model):
    model.add(bash("echo $$ > shell; until [ -e go ]; do sleep 0.02; done"), "Steered.")
    options = model.options(can_use_tool=lambda request: tc.Allow())
    async with tc.open_session(options) as session, session.turn("Go.") as turn:
        await pid_in(model.cwd / "shell")
        await session.send("Turn left.")
        await session.mcp_status()  # its reply shows that the CLI has read the prompt
        (model.cwd / "go").touch()
        result = await turn.wait()
    assert (result.text, len(result.user_message_uuids)) == ("Steered.", 2)
    assert "Turn left." in json.dumps(model.requests[1].body)


async def test_interrupt_ends_the_turn_and_what_is_queued(model):
    model.add(["Working", FOREVER])
    async with tc.open_session(model.options()) as session:
        await session.interrupt()  # harmless when idle
        async with session.turn("Go.") as turn:
            await first_delta(turn)
            await session.send("queued")
            await session.interrupt()
            assert (await turn.wait()).interrupted
        dropped = await next_result(session.messages())
        assert (dropped.interrupted, dropped.num_turns, dropped.cost_usd) == (True, 0, 0)
        assert (await session.ask("next")).text == "next"
    assert len(model.requests) == 2


async def test_asyncstdlib_combinators_work(model):
    model.add(Text(["a", "b", "c", "d"]))
    async with tc.open_session(model.options()) as session:
        async with session.turn("Go.") as turn:
            start = asyncstdlib.takewhile(lambda text: text < "c", turn.text_stream())
            assert await asyncstdlib.list(asyncstdlib.map(str.upper, start)) == ["A", "B"]
            results = asyncstdlib.filter(lambda m: isinstance(m, tc.ResultMessage), turn)
            assert [result.text for result in await asyncstdlib.list(results)] == ["abcd"]
        await session.send("sent")
        before = asyncstdlib.takewhile(
            lambda m: not isinstance(m, tc.ResultMessage), session.messages()
        )
        assert "sent" in [getattr(m, "text", None) for m in await asyncstdlib.list(before)]


async def test_connect_runs_in_the_callers_nursery_until_closed(model):
    async with trio.open_nursery() as nursery:
        session = await tc.connect(nursery, model.options())
        assert isinstance(session, trio.abc.AsyncResource)
        assert (await session.ask("hi")).text == "hi"
        assert len(nursery.child_tasks) == 1
        await session.aclose()
        assert not nursery.child_tasks
        assert not exists(session.pid)
        await session.aclose()
        with pytest.raises(tc.SessionClosedError):
            await session.ask("again")
