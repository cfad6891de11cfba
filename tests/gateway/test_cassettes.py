"""A cassette plays the model's replies to the real CLI: no key, in any folder, on any day."""

import json
import os
import re
import shutil
from contextlib import suppress
from pathlib import Path

import pytest
import trio

import trio_claude as tc
from tests.gateway.helpers import KEY
from tests.support import FOREVER, bash, first_delta, plan_file, until, write
from trio_claude._options.budget import charge
from trio_claude.conversations import SQLiteStore
from trio_claude.gateway import Gateway
from trio_claude.gateway._cassettes.replies import assembled
from trio_claude.gateway._cassettes.trail import details_of, trail_of
from trio_claude.testing import (
    Delay,
    Disconnect,
    HttpError,
    StructuredOutput,
    Thinking,
    TokenCap,
    ToolCall,
    open_scripted_model,
)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "cassettes" / "one.json"


@pytest.fixture
def recording(options, path):
    return lambda **fields: options(Gateway(cassette=path), **fields)


@pytest.fixture
def playing(model, options, path, tmp_path):
    """Makes options with no key and another folder and HOME. The model must then be left alone."""

    def make(env=None, **fields):
        asked.append(len(model.requests))
        (cwd := tmp_path / f"else where é{len(asked)}").mkdir()
        env = {"ANTHROPIC_API_KEY": None, "HOME": str(tmp_path / "home"), **(env or {})}
        return options(Gateway(cassette=path), env, **{"cwd": cwd, **fields})

    asked = []
    yield make
    assert asked[-1:] in ([], [len(model.requests)])


def writes(path, text="written"):
    return ToolCall("Write", {"file_path": str(path), "content": text})


async def test_real_tools_run_again_in_another_folder_on_another_day(
    model, recording, playing, path
):
    model.add(
        [Thinking("Hm."), "On it.", writes(model.cwd / "a", f"{model.cwd}-2 {KEY}"), bash("date")]
    )
    model.add(f"Done in {model.cwd}.", ["é😀 ", TokenCap()], "and the rest.")
    async with tc.open_session(recording()) as session:
        first = [await session.ask(prompt) for prompt in (f"Write in {model.cwd}/.", "More.")]
    text = path.read_text()
    assert (KEY in text, '"text": "On it."' in text, text.count("prompt: Write in")) == (
        False,
        True,
        1,
    )
    path.write_bytes(b"\xef\xbb\xbf\r\n" + text.replace("\n", "\r\n").encode())
    again = playing({"CLAUDE_CODE_OVERRIDE_DATE": "2031-05-06"})
    async with tc.open_session(again) as session:
        async with session.turn(f"Write in {again.cwd}/.") as turn:
            pieces = [piece async for piece in turn.text_stream()]
        more = await session.ask("More.")
    assert (pieces[:2], turn.result.text) == (["On ", "it."], f"Done in {again.cwd}.")
    assert (more.text, more.total_cost_usd) == ("é😀 and the rest.", first[1].total_cost_usd)
    assert Path(again.cwd, "a").read_text().startswith(f"{model.cwd}-2 ")  # noqa: ASYNC240


async def test_it_plays_in_every_place(model, recording, playing, place):
    model.add(writes(model.cwd / "a"), bash("cat a"), "Done.")
    await tc.ask("Go.", recording())
    (model.cwd / "a").unlink()
    assert (await tc.ask("Go.", playing(**place))).text == "Done."


async def test_it_plays_in_a_pool_that_gives_folders_late(model, recording, playing, tmp_path):
    model.add(writes(model.cwd / "a"), "Done.")
    await tc.ask("Go.", recording())
    folders = [tmp_path / name for name in "xyz"]
    async with tc.open_pool(playing(), size=1) as pool:
        for folder in folders:
            folder.mkdir()
            async with pool.session(cwd=folder) as session:
                await session.ask("Go.")
    assert [(folder / "a").exists() for folder in folders] == [True] * 3


@pytest.mark.parametrize("prompts", ["ab", "aa"])
async def test_subagents_come_in_any_order(options, playing, path, prompts):
    async def then(request):
        if request.prompt == "Go.":
            calls = [ToolCall("Agent", {"description": "job", "prompt": each}) for each in prompts]
            return "Both done." if request.tool_results else calls
        if request.tool_results:
            return f"Saw {request.tool_results[0].text}."
        return bash(f"echo {next(names)}")

    async def reports(options, slow):
        async def hold(event):
            started.append(event)
            await trio.sleep(0.5 * (len(started) == slow))

        started, hooks = [], [tc.Hook("SubagentStart", hold)]
        async with tc.query("Go.", options.replace(hooks=hooks)) as turn:
            told = [m.content[0] async for m in turn if type(m) is tc.UserMessage]
        assert turn.result.text == "Both done."
        return sorted(name for name in ("Saw x.", "Saw y.") for block in told if name in str(block))

    names = iter("xy")
    async with open_scripted_model(then=then) as live:
        recorded = await reports(options(Gateway(base_url=live.url, cassette=path)), slow=1)
    assert await reports(playing(), slow=2) == recorded == ["Saw x.", "Saw y."]


def test_two_subagents_with_one_prompt_are_told_apart_by_their_calls():
    def trail(id):
        call = {"role": "assistant", "content": [{"id": id, "name": "Bash", "input": {}}]}
        result = {"role": "user", "content": [{"tool_use_id": id}]}
        return trail_of({"messages": [call, result]}, str)

    assert trail("one") != trail("other")


@pytest.mark.parametrize("known_by", [trail_of, details_of])
def test_calls_that_run_together_finish_in_any_order(known_by):
    def request(finished):
        calls = [{"id": id, "name": "Read", "input": {}} for id in "ab"]
        results = [{"tool_use_id": id, "content": f"file {id}"} for id in finished]
        said = [{"role": "assistant", "content": calls}, {"role": "user", "content": results}]
        return known_by({"messages": said}, str)

    assert request("ba") == request("ab") != request("a")


def deny(call):
    return tc.Deny("No.")


@pytest.mark.parametrize(
    ("command", "prompt", "fields", "says"),
    [
        (
            "true",
            "Go now.",
            {},
            "now told 'prompt: Go now.', where the recording has 'prompt: Go.'",
        ),
        ("true", "Go.", {"append_system_prompt": "Be terse."}, "system prompt: Be terse."),
        (
            "true",
            "Go.",
            {"hooks": [tc.Hook("PreToolUse", deny)]},
            "Bash was denied.*Bash succeeded",
        ),
        ("exit 3", "Go.", {"hooks": [tc.Hook("PreToolUse", deny)]}, "Bash was denied.*Bash failed"),
        ("touch a", "Go.", {"allowed_tools": [], "can_use_tool": deny}, "Bash was denied"),
    ],
)
async def test_a_difference_is_named(
    model, recording, playing, path, command, prompt, fields, says
):
    model.add(bash(command), "Done.")
    await tc.ask("Go.", recording())
    before = path.read_bytes()
    with pytest.raises(tc.CassetteError, match=says):
        await tc.ask(prompt, playing(**fields))
    assert path.read_bytes() == before


async def test_a_change_deep_in_a_prompt_or_an_image_or_past_the_end(recording, playing):
    def image(data):
        return [tc.DocumentBlock(tc.Source("text", media_type="text/plain", data=data))]

    async with tc.open_session(recording()) as session:
        await session.ask("x" * 5000 + " before")
        await session.ask([*image("one"), tc.TextBlock("Read it.")])
    with pytest.raises(tc.CassetteError, match=r"x after'.*x before'"):
        await tc.ask("x" * 5000 + " after", playing())
    for data, says in (("two", "told 'document"), ("one", "recording has no more")):
        async with tc.open_session(playing()) as session:
            await session.ask("x" * 5000 + " before")
            with pytest.raises(tc.CassetteError, match=says):
                await session.ask([*image(data), tc.TextBlock("Read it.")])
                await session.ask("One more.")


async def test_a_subagents_difference_fails_the_turn(model, recording, playing):
    model.add(ToolCall("Agent", {"description": "job", "prompt": "Inner."}), bash("true"), "a", "b")
    await tc.ask("Go.", recording())
    with pytest.raises(tc.CassetteError, match="Bash was denied"):
        await tc.ask("Go.", playing(hooks=[tc.Hook("PreToolUse", deny, matcher="Bash")]))


async def test_the_record_modes(model, options, path):
    async def ask(record, prompt="Go."):
        return (await tc.ask(prompt, options(Gateway(cassette=path, record=record)))).text

    with pytest.raises(tc.CassetteError, match="There is no cassette"):
        await ask("never")
    model.add("First.", "Second.")
    assert [await ask(mode) for mode in ("once", "once", "never")] == ["First."] * 3
    assert [await ask("always", "New."), await ask("never", "New.")] == ["Second."] * 2
    with pytest.raises(tc.CassetteError):
        await ask("once")


@pytest.mark.parametrize(("record", "last"), [("once", "First."), ("always", "Again.")])
async def test_the_sessions_of_one_gateway_share_its_cassette(
    model, options, playing, path, record, last
):
    model.add("First.", "Second.", "Again.")
    shared = options(Gateway(cassette=path, record=record))
    assert [(await tc.ask(prompt, shared)).text for prompt in "aba"] == ["First.", "Second.", last]
    assert [(await tc.ask(prompt, playing())).text for prompt in "ba"] == ["Second.", last]


async def test_another_model_or_tool_output_is_recorded_apart(options, playing, path):
    async def answers(options):
        said = []
        for name, fruit in [("haiku", "apples"), ("sonnet", "apples"), ("haiku", "pears")]:
            Path(options.cwd, "f").write_text(fruit)  # noqa: ASYNC240
            said.append((await tc.ask("Go.", options.replace(model=name))).text)
        return said

    def then(request):
        told = request.tool_results
        return f"{request.model.split('-')[1]} {told[0].text.split()[0]}" if told else bash("cat f")

    async with open_scripted_model(then=then) as live:
        recorded = await answers(options(Gateway(base_url=live.url, cassette=path)))
    assert await answers(playing()) == recorded == ["haiku apples", "sonnet apples", "haiku pears"]


async def test_a_reused_cli_and_a_fresh_one_play_alike(model, recording, playing, caplog):
    async def answers(options, prompts, reuse):
        async with tc.open_pool(options, size=1, reuse=reuse) as pool:
            return [result.text for result in await pool.map(prompts)]

    model.add("One.", ["Two ", TokenCap()], "parts.")
    await answers(recording(), ["a", "b"], reuse=True)
    assert await answers(playing(), ["b"], reuse=False) == ["Two parts."]
    assert await answers(playing(), [*"bba"], reuse=True) == ["Two parts."] * 2 + ["One."]
    assert "not recorded" not in caplog.text


async def test_files_that_the_cli_names_at_random(options, playing, path):
    def then(request):
        told = request.tool_results[0].text if request.tool_results else ""
        if not told:
            return bash("seq 30000")
        if saved := re.search(r"saved to: (\S+)", told):
            return ToolCall("Read", {"file_path": saved[1], "limit": 1})
        if len(live.requests) == 3:
            return writes(plan_file(request), request.headers["x-claude-code-session-id"])
        return ToolCall("ExitPlanMode") if len(live.requests) == 4 else "Done."

    def on_plan(plan):
        plans.append(plan.text)
        return tc.Allow()

    plans, fields = [], {"permission_mode": "plan", "on_plan": on_plan}
    async with open_scripted_model(then=then) as live:
        first = await tc.ask("Go.", options(Gateway(base_url=live.url, cassette=path), **fields))
    again = await tc.ask("Go.", playing(**fields))
    assert (again.text, plans) == ("Done.", [first.session_id, again.session_id])


async def test_a_changed_agent_is_a_difference(recording, playing):
    agents = [{"a": tc.AgentDefinition(description="d", prompt=text)} for text in ("Old.", "New.")]
    await tc.ask("Go.", recording(agents=agents[0], agent="a"))
    with pytest.raises(tc.CassetteError, match="agent a: New"):
        await tc.ask("Go.", playing(agents=agents[1], agent="a"))


async def test_a_turn_that_is_stopped_on_purpose_is_recorded(model, recording, playing):
    model.add(["Half", FOREVER], "Next.", bash("true"))
    for make in (recording, playing):
        budget = tc.Budget(1, hard=True)
        async with tc.open_session(make(budget=budget)) as session:
            with suppress(KeyError):
                async with session.turn("Left.") as turn:
                    await first_delta(turn)
                    raise KeyError
            await session.ask("Next.")
            charge(budget, 1 - budget.spent_usd - 1e-6)
            with pytest.raises(tc.BudgetError, match="stopped"):
                await session.ask("Too dear.")


async def test_a_batch_with_reuse_a_store_and_typed_output(model, recording, playing, tmp_path):
    async def outputs(options):
        async with tc.open_pool(options, size=1, reuse=True) as pool:
            results = await pool.map(["a", "b", "c"], collect_errors=True)
        return [each.output() for each in results if isinstance(each, tc.ResultMessage)]

    model.add(StructuredOutput([1]), HttpError(400), StructuredOutput([3]))
    fields = {"output_type": list[int], "store": SQLiteStore(tmp_path / "db")}
    assert await outputs(recording(**fields)) == await outputs(playing(**fields)) == [[1], [3]]


async def test_interrupts_retries_compaction_and_deferral_play_again(model, recording, playing):
    async def story(options):
        answers = [tc.Defer(), tc.Allow()]
        hook = tc.Hook("PreToolUse", lambda call: answers.pop(0))
        async with tc.open_session(options.replace(hooks=[hook])) as session:
            async with session.turn("Interrupted.") as turn:
                await first_delta(turn)
            said = [turn.result.interrupted, (await session.ask("Retried.")).text]
            await session.ask("/compact", expand=True)
            assert (await session.ask("Deferred.")).deferred
            async with session.continue_turn() as turn:
                return [*said, (await turn.wait()).text]

    model.add(["Half", FOREVER], HttpError(529), ["Lost", Delay(0.2), Disconnect()], "Kept.")
    model.add("<summary>S</summary>", bash("true"), "Done.")
    assert await story(recording()) == await story(playing()) == [True, "Kept.", "Done."]


async def test_an_interrupt_that_does_not_come_is_a_difference(
    model, recording, playing, monkeypatch
):
    monkeypatch.setattr("trio_claude.gateway._cassettes.deck._INTERRUPT_WAIT", 0.1)
    model.add(["Half", FOREVER])
    async with tc.query("Go.", recording()) as turn:
        await first_delta(turn)
    with pytest.raises(tc.CassetteError, match="interrupt"):
        await tc.ask("Go.", playing())


@pytest.mark.parametrize("how", ["cancelled", "raised", "api"])
async def test_a_session_that_is_cut_short_writes_nothing(model, recording, path, caplog, how):
    model.add(bash("true"), HttpError(400) if how == "api" else ["Half", FOREVER])
    with suppress(KeyError, tc.TurnFailedError), trio.CancelScope() as scope:
        async with tc.query("Go.", recording()) as turn:
            await until(lambda: len(model.requests) >= 2)
            if how == "raised":
                raise KeyError
            if how == "cancelled":
                scope.cancel()
            await turn.wait()
    assert (path.parent.exists(), "is not recorded" in caplog.text) == (False, True)


async def test_a_write_that_fails_leaves_the_old_one(options, recording, path, monkeypatch):
    def half(self, text, **how):
        self.write_bytes(text[:10].encode())
        raise OSError("No space left on device")

    await tc.ask("Go.", recording())
    before = path.read_bytes()
    monkeypatch.setattr(Path, "write_text", half)
    with pytest.raises(tc.CassetteError, match="No space"):
        await tc.ask("New.", options(Gateway(cassette=path, record="always")))
    assert (path.read_bytes(), os.listdir(path.parent)) == (before, [path.name])


@pytest.mark.parametrize(
    ("text", "says"),
    [
        ("", "Cannot read"),
        ("<<<<<<< HEAD", "line 1"),
        ("[]", "Cannot read"),
        ('{"version": 2}', "version 2"),
        ('{"version": 1, "replies": [{"told": [], "reply": {}}]}', "content"),
        ('{"version": 1, "replies": [{"after": 0, "told": [], "reply": {"content": []}}]}', "read"),
    ],
)
async def test_a_damaged_cassette_is_refused_and_kept(playing, path, text, says):
    write(path, text)
    with pytest.raises(tc.CassetteError, match=says):
        await tc.ask("Go.", playing())
    assert path.read_text() == text


async def test_a_cassette_of_version_1(playing, path):
    path.parent.mkdir()
    shutil.copy(Path(__file__).with_name("cassette-v1.json"), path)
    assert (await tc.ask("Write a file.", options := playing())).text == "Done."
    assert Path(options.cwd, "a").read_text() == "written"  # noqa: ASYNC240


def test_a_reply_as_the_live_api_splits_it():
    def delta(index, **fields):
        return {"type": "content_block_delta", "index": index, "delta": fields}

    events = [
        {"type": "message_start", "message": {"content": [], "usage": {"input_tokens": 9}}},
        {"type": "ping"},
        {"type": "content_block_start", "content_block": {"type": "tool_use", "input": {}}},
        *(delta(0, partial_json=piece) for piece in ("", '{"a": "/wo', 'rk/x"}')),
        {"type": "content_block_start", "content_block": {"type": "text", "text": ""}},
        *(delta(1, text="a"), delta(1, citation={"n": 1}), delta(1, text="b")),
        {"type": "message_delta", "delta": {"stop_reason": "x"}, "usage": {"input_tokens": None}},
        {"type": "message_stop"},
    ]
    data = "".join(f"event: x\r\ndata: {json.dumps(each)}\r\n\r\n" for each in events).encode()
    blocks = [{"type": "tool_use", "input": {"a": "/work/x"}}]
    blocks += [{"type": "text", "text": "ab", "citations": [{"n": 1}]}]
    whole = {"content": blocks, "usage": {"input_tokens": 9}, "stop_reason": "x"}
    assert assembled(data) == (whole, True)


USERS_TEST = """
import pytest, trio, trio_claude as tc
from trio_claude.testing import open_scripted_model

@pytest.mark.parametrize("prompt", ["a/b", "a_b"])
def test_it(cassette, prompt):
    with open_scripted_model(then={!r}) as model:
        assert trio.run(tc.ask, prompt, model.options(gateway=cassette)).text == "Recorded."
"""


def test_the_fixture_and_its_flag(pytester):
    pytester.makeconftest('pytest_plugins = ["trio_claude.testing.fixtures"]')
    pytester.makepyfile(test_mine=USERS_TEST.format("Recorded."))
    run = pytester.runpytest_subprocess
    run("--record-cassettes=never").assert_outcomes(failed=2)
    run().assert_outcomes(passed=2)
    assert len([*pytester.path.glob("cassettes/test_mine/test_it*.json")]) == 2
    pytester.makepyfile(test_mine=USERS_TEST.format("Live."))
    run().assert_outcomes(passed=2)
