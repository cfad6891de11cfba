"""Rewinding, controls, deferral, conversations and pools: the same on every face."""

import itertools
import json
import sys
import uuid
from contextlib import suppress
from pathlib import Path

import pytest

import trio_claude as tc
from tests.faces.driving import Prompts, collect, on_every_face, sleep, until
from tests.faces.test_every_face_turns import WAYS_TO_ASK
from tests.support import FOREVER, ROOT, bash, exists, first_delta, transcript
from trio_claude.conversations import SQLiteStore
from trio_claude.testing import ControlReply, Crash, FakeCLI, HttpError, ToolCall

SERVER = tc.McpStdioServer(sys.executable, [ROOT / "tests/callbacks/mcp_server.py"])


def writes(path):
    return ToolCall("Write", {"file_path": str(path), "content": "words\n"})


def editing(*script, **more):
    """Options for a fake whose Write tool makes a file, and can be rewound."""
    outputs = {"Write": lambda call: Path(call["file_path"]).touch()}
    fake = FakeCLI(script, tool_outputs=outputs, **more)
    return fake.options(allowed_tools=["Write"], enable_file_checkpointing=True)


@pytest.mark.parametrize("way", WAYS_TO_ASK)
@on_every_face
async def test_a_turn_is_undone_only_if_it_fails_with_rewind_on_failure(face, tmp_path, way):
    async def is_kept(last_reply, **arguments):
        file = tmp_path / str(uuid.uuid4())
        with suppress(tc.TurnFailedError):
            await way(face, editing(writes(file), last_reply), prompt="Go.", **arguments)
        return file.exists()

    assert await is_kept(HttpError(400))
    assert await is_kept("Done.", rewind_on_failure=True)
    assert not await is_kept(HttpError(400), rewind_on_failure=True)


@on_every_face
async def test_an_answered_turn_is_undone_if_its_block_raises(face, tmp_path):
    file = tmp_path / "new"
    with pytest.raises(KeyError):
        async with face.query("Go.", editing(writes(file)), rewind_on_failure=True) as turn:
            await turn.wait()
            assert file.exists()
            raise KeyError
    assert not file.exists()


@pytest.mark.parametrize("way", WAYS_TO_ASK)
@on_every_face
async def test_a_cancelled_turn_is_undone_or_says_that_it_was_not(face, tmp_path, way):
    file = tmp_path / "new"
    async with face.cancelled_once(file.exists):
        await way(face, editing(writes(file), FOREVER), prompt="Go.", rewind_on_failure=True)
    assert not file.exists()

    refusing = editing(writes(file), FOREVER, control={"rewind_files": ControlReply(error="No.")})
    with pytest.raises(tc.RewindError, match="still in place"):
        async with face.cancelled_once(file.exists):
            await way(face, refusing, prompt="Go.", rewind_on_failure=True)
    assert file.exists()


@on_every_face
async def test_control_requests_take_effect_in_the_real_cli(face, model):
    draft, shell = model.cwd / "draft", model.cwd / "shell"
    options = model.options(enable_file_checkpointing=True, background_tasks=True)
    async with face.open_session(options) as session:
        await session.set_model(model="claude-sonnet-4-5")
        await session.set_max_thinking_tokens(tokens=2000)
        await session.set_permission_mode(mode="acceptEdits")
        model.requests.clear()  # the CLI has tried that model out
        await session.add_context(content="The build is red.")
        await session.wait_idle()
        assert not model.requests
        model.add(writes(draft), "Done.")
        async with session.turn("Go.") as turn:
            await turn.wait()
        sent = model.requests[0]
        assert (sent.model, sent.body["thinking"]["budget_tokens"]) == ("claude-sonnet-4-5", 2000)
        assert "The build is red." in json.dumps(sent.body)

        preview = await session.rewind_files(prompt_id=turn.prompt_id, dry_run=True)
        assert (preview.files_changed, draft.exists()) == ([str(draft)], True)
        await session.rewind_files(prompt_id=turn.prompt_id)
        assert not draft.exists()

        assert (await session.usage()).total_cost_usd == session.total_cost_usd > 0
        context = await session.context_usage()
        assert 0 < context.total_tokens < context.max_tokens

        model.add(["Working", FOREVER])
        async with session.turn("Again.") as turn:
            await first_delta(turn)
            unwanted = await session.send("kumquat")
            assert [await session.withdraw(prompt_id=unwanted) for _ in "12"] == [True, False]

        await session.update_settings(settings={"permissions": {"allow": ["Bash"]}})
        model.add(bash("echo $$ > shell; sleep 300", run_in_background=True))
        async with session.turn("Once more.") as turn:
            [task] = [m async for m in turn if isinstance(m, tc.TaskStartedMessage)]
        assert "kumquat" not in json.dumps(model.requests[-1].body)
        pid = int(await until(lambda: shell.exists() and shell.read_text()))
        assert exists(pid)
        await session.stop_task(task_id=task.task_id)
        await until(lambda: not exists(pid))

        assert (await session.set_mcp_servers(servers={"sums": SERVER})).added == ["sums"]
        for enabled, status in [(False, "disabled"), (True, "connected")]:
            await session.toggle_mcp_server(name="sums", enabled=enabled)
            assert [(s.name, s.status) for s in await session.mcp_status()] == [("sums", status)]
        with pytest.raises(tc.ControlError, match="missing"):
            await session.reconnect_mcp_server(name="missing")

        await session.rename(title="Otters")
    assert '"customTitle":"Otters"' in transcript(model)
    assert not exists(session.pid)


@on_every_face
async def test_a_deferred_call_is_continued_after_a_resume_from_a_store(face, model, tmp_path):
    async def hold(call):
        return verdict

    log, verdict = model.cwd / "log", tc.Defer()
    model.add(bash("echo ran >> log"), "Done.")
    options = model.options(hooks=[tc.Hook("PreToolUse", hold)], store=SQLiteStore(tmp_path / "db"))
    first = await face.ask("Go.", options)
    assert (first.deferred.name, log.exists()) == ("Bash", False)
    verdict = tc.Allow()
    async with face.open_session(options.replace(resume=first.session_id)) as session:
        async with session.continue_turn() as turn:
            assert await collect(turn.text_stream()) == ["Done."]
        with pytest.raises(RuntimeError, match="no deferred turn"):
            async with session.continue_turn():
                pass
    assert (log.read_text(), turn.result.session_id) == ("ran\n", first.session_id)


@on_every_face
async def test_a_deferred_call_goes_on_as_a_shared_turn_in_its_own_session(face):
    ran, verdicts = [], iter([tc.Defer(), tc.Allow()])
    fake = FakeCLI([bash("deploy"), "Done."], tool_outputs={"Bash": ran.append})
    options = fake.options(hooks=[tc.Hook("PreToolUse", lambda call: next(verdicts))])
    async with face.open_session(options) as session:
        assert (await session.ask("Go.")).deferred.id == session.deferred.id
        turn = await face.start_continued_turn(session)
        assert (await turn.wait()).text == "".join(await collect(turn.text_stream())) == "Done."
        with pytest.raises(RuntimeError, match="no deferred turn"):
            await face.start_continued_turn(session)
    assert ran == [{"command": "deploy"}]


async def texts(conversations, id, **arguments):
    return [getattr(m, "text", "") for m in await conversations.read(id=id, **arguments)]


@on_every_face
async def test_an_answer_is_in_the_store_and_has_one_writer(face, tmp_path):
    store = SQLiteStore(tmp_path / "db")
    conversations = face.Conversations(source=store)
    async with face.open_session(FakeCLI(["Stored."]).options(store=store)) as session:
        id = (await session.ask("Go.")).session_id
        assert await texts(conversations, id) == ["Go.", "Stored."]
        with pytest.raises(tc.ConversationBusyError):
            await conversations.delete(id=id)
    await conversations.delete(id=id)
    with pytest.raises(tc.ConversationNotFoundError):
        await conversations.read(id=id)


@on_every_face
async def test_the_real_clis_conversations_are_read_and_changed(face, model, monkeypatch):
    job = ToolCall("Agent", {"description": "job", "prompt": "Inner."})
    model.add(job, "Inner done.", "First done.", "<summary>So far.</summary>")
    async with face.open_session(model.options()) as session:
        for prompt in ("First.", "/compact", "Second."):
            id = (await session.ask(prompt, expand=True)).session_id
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(model.cwd.parent / "home" / ".claude"))
    conversations = face.Conversations()

    live = await texts(conversations, id)
    assert (live[-1], "First." in live) == ("Second.", False)
    whole = await conversations.read(id=id, whole=True)
    assert (whole[0].text, whole[2].tool_use_result) == ("First.", None)
    [agent] = await conversations.subagents(id=id)
    raw = await conversations.read(id=id, whole=True, raw=True)
    assert raw[2].tool_use_result["agentId"] == agent
    assert await texts(conversations, id, subagent=agent) == ["Inner.", "Inner done."]

    early = await conversations.fork(id=id, at=whole[3].uuid)
    assert (await texts(conversations, early))[-1] == "First done."
    copy = await conversations.fork(id=id)
    assert await texts(conversations, copy) == live
    await conversations.rename(id=copy, title="Otters")
    await conversations.tag(id=copy, tag="red")
    listed = await conversations.list()
    assert {info.id: info.tag for info in listed} == {id: None, early: None, copy: "red"}
    assert [info.id for info in listed if info.title == "Otters"] == [copy]
    assert await conversations.list(limit=2) == listed[:2]
    assert await conversations.list(cwd=model.cwd) == listed
    assert await conversations.list(cwd=model.cwd.parent) == []


async def stored(face, store):
    id = (await face.ask("Go.", FakeCLI(["Stored."]).options(store=store))).session_id
    return face.Conversations(store), id


@on_every_face
async def test_a_conversation_is_copied_to_a_place_or_to_other_conversations(face, tmp_path):
    conversations, id = await stored(face, SQLiteStore(tmp_path / "a"))
    place, other = SQLiteStore(tmp_path / "b"), face.Conversations(SQLiteStore(tmp_path / "c"))
    await conversations.copy_to(id=id, other=place)
    await conversations.copy_to(id, other)
    for copy in (face.Conversations(place), other):
        assert await texts(copy, id) == ["Go.", "Stored."]
    with pytest.raises(FileExistsError):
        await conversations.copy_to(id, other)


@on_every_face
async def test_copy_to_takes_other_conversations_by_keyword(face, tmp_path):
    conversations, id = await stored(face, SQLiteStore(tmp_path / "a"))
    other = face.Conversations(SQLiteStore(tmp_path / "b"))
    await conversations.copy_to(id=id, other=other)
    assert await texts(other, id) == ["Go.", "Stored."]


@on_every_face
async def test_a_pool_starts_its_size_ahead_and_lends_no_more(face):
    fake = FakeCLI()
    async with face.open_pool(options=fake.options(), size=2) as pool:
        assert len(fake.launches) == 2
        async with pool.session() as first, pool.session(model="haiku") as second:
            assert ["--model=haiku" in argv for argv in fake.launches] == [False, False, True]
            with pytest.raises(TimeoutError):
                async with face.within(0.02), pool.session():
                    pass
            assert [(await each.ask("Go.")).text for each in (first, second)] == ["Go."] * 2
        with pytest.raises(tc.SessionClosedError):
            await first.ask("late")
        assert (await pool.map(["next"]))[0].text == "next"
    with pytest.raises(tc.SessionClosedError):
        async with pool.session():
            pass


@pytest.mark.parametrize(("arguments", "clis"), [({}, 2), ({"reuse": True}, 1)])
@on_every_face
async def test_a_pool_uses_a_cli_again_only_with_reuse(face, arguments, clis):
    pids, ids = set(), set()
    async with face.open_pool(FakeCLI().options(), size=1, **arguments) as pool:
        for _ in range(2):
            async with pool.session() as session:
                ids.add((await session.ask("Go.")).session_id)
                pids.add(session.pid)
    assert (len(pids), len(ids)) == (clis, 2)


@pytest.mark.parametrize("kind", ["plain", "async"])
@on_every_face
async def test_map_keeps_the_order_and_reports_progress(face, kind):
    def plain(done, total):
        progress.append((done, total))

    async def report(done, total):
        await sleep(0)
        plain(done, total)

    progress, on_progress = [], plain if kind == "plain" else report
    async with face.open_pool(FakeCLI().options(), size=2) as pool:
        results = await pool.map(prompts=iter("abc"), on_progress=on_progress)
        with pytest.raises(ZeroDivisionError):
            await pool.map(prompts=["a"], on_progress=lambda done, total: 1 / 0)
    assert [result.text for result in results] == ["a", "b", "c"]
    assert progress == [(1, 3), (2, 3), (3, 3)]


@on_every_face
async def test_map_raises_the_first_error_or_collects_them_and_times_each_prompt(face):
    async with face.open_pool(FakeCLI().options(hooks=Prompts().hooks), size=2) as pool:
        with pytest.raises(tc.TurnFailedError, match="A bad prompt"):
            await pool.map(prompts=["Slow.", "Bad."])
        bad, good = await pool.map(prompts=["Bad.", "Good."], collect_errors=True)
        assert (type(bad), good.text) == (tc.TurnFailedError, "Good.")
        late = await pool.map(prompts=["Slow."] * 3, timeout=0.02, collect_errors=True)
        assert [type(error) for error in late] == [tc.TurnTimeoutError] * 3


async def run_all(pool, **arguments):
    async with pool.run(**arguments) as outcomes:
        return await collect(outcomes)


@on_every_face
async def test_a_job_is_tried_again_only_with_retries(face):
    fake = FakeCLI([Crash(3)])
    async with face.open_pool(fake.options(), size=1) as pool:
        [once] = await run_all(pool, jobs=["once"])
        [twice] = await run_all(pool, jobs=["twice"], retries=1)
    assert (once.attempts, twice.attempts, type(twice.error)) == (1, 2, tc.ProcessError)
    assert fake.prompts == ["once", "twice", "twice"]


@on_every_face
async def test_a_run_keeps_to_its_timeout_its_budget_and_its_journal(face, tmp_path):
    fake, journal = FakeCLI(), tmp_path / "done"
    jobs = [tc.Job(text, id=text) for text in "abc"]
    async with face.open_pool(fake.options(hooks=Prompts().hooks), size=1) as pool:
        first = await run_all(pool, jobs=jobs, budget_usd=0.0015, journal=journal)
        assert [type(each.error) for each in first] == [type(None), type(None), tc.BudgetError]
        again = await run_all(pool, jobs=jobs, journal=journal)
        assert [(each.job, each.result.text) for each in again] == [(j, j.id) for j in jobs]
        assert fake.prompts == ["a", "b", "c"]
        [late] = await run_all(pool, jobs=["Slow."], timeout=0.02)
        assert type(late.error) is tc.TurnTimeoutError


async def async_source(jobs):
    for job in jobs:
        await sleep(0)
        yield job


@pytest.mark.parametrize("source", [iter, async_source])
@on_every_face
async def test_a_lazy_source_is_read_only_as_outcomes_are(face, source):
    def endless():
        for number in itertools.count():
            taken.append(number)
            yield f"job {number}"

    taken, fake = [], FakeCLI()
    jobs = source(endless())
    async with face.open_pool(fake.options(), size=1) as pool:
        async with pool.run(jobs=jobs) as outcomes:
            for number in range(2):
                assert (await anext(outcomes)).result.text == f"job {number}"
            await until(lambda: "job 2" in fake.prompts)
            await pool.map(["Time passes."] * 3)
        await pool.map(["Time passes."])
    assert taken == [0, 1, 2]
    if source is async_source:
        await jobs.aclose()


@on_every_face
async def test_a_batch_that_has_failed_does_not_look_finished(face):
    finished = False
    async with face.open_pool(FakeCLI().options(), size=1) as pool:
        with pytest.raises(ZeroDivisionError):
            async with pool.run(str(1 / number) for number in (1, 0)) as outcomes:
                await collect(outcomes)
                finished = True
    assert not finished


@pytest.mark.parametrize("source", [iter, async_source])
@on_every_face
async def test_a_lazy_sources_exception_comes_out_as_itself(face, source):
    def breaking():
        yield "first"
        raise error

    error, fake = ZeroDivisionError(), FakeCLI()
    async with face.open_pool(fake.options(), size=1) as pool:
        with pytest.raises(ZeroDivisionError) as caught:
            await run_all(pool, jobs=source(breaking()))
        assert caught.value is error
        await pool.map(["next"])
    assert fake.prompts == ["first", "next"]


@on_every_face
async def test_leaving_a_run_stops_its_jobs(face):
    prompts = Prompts()
    async with face.open_pool(FakeCLI().options(hooks=prompts.hooks), size=2) as pool:
        async with pool.run(jobs=["Slow."] * 3):
            await until(lambda: prompts.held == 2)
        assert (prompts.held, prompts.let_go) == (2, 2)
