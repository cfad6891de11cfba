"""`read` and `fork` give what a chat page needs: all that was said, by whom and when."""

import json
import pickle
import uuid
from pathlib import Path

import pytest

import trio_claude as tc
from tests.conversations.test_reading import CLEAN, entry, own, saved
from tests.support import (
    FOREVER,
    bash,
    decode,
    first_delta,
    is_oldest_cli,
    line,
    needs,
    next_result,
    write,
)
from trio_claude.conversations import Conversations, SQLiteStore
from trio_claude.launchers import Bubblewrap
from trio_claude.testing import StructuredOutput, TokenCap


def boundary(name, logical_parent):
    fields = {"uuid": name, "parentUuid": None, "logicalParentUuid": logical_parent}
    return line({"type": "system", "subtype": "compact_boundary", **fields})


@pytest.mark.parametrize("named", ["q2", "never-written", None, "q3", "edge"])
async def test_the_whole_history_reaches_back_past_every_compaction(tmp_path, named):
    data = entry("user", "abandoned", None) + CLEAN + boundary("edge", named)
    data += entry("user", "q3", "edge") + boundary("edge2", "lost") + entry("user", "q4", "edge2")
    read = await Conversations(tmp_path).read(saved(tmp_path, data), whole=True)
    assert [message.uuid for message in read] == ["q", "a", "q2", "edge", "q3", "edge2", "q4"]


async def test_a_compaction_follows_the_branch_that_it_names(tmp_path):
    data = CLEAN + boundary("edge", "a") + entry("user", "q3", "edge")
    read = await Conversations(tmp_path).read(saved(tmp_path, data), whole=True)
    assert [message.uuid for message in read] == ["q", "a", "edge", "q3"]


@pytest.mark.parametrize("raw", [False, True])
async def test_stored_messages_have_what_live_ones_have(model, raw):
    def about(message):
        return message.timestamp, message.is_synthetic, getattr(message, "aborted", None)

    prompts, live = ["[Request interrupted by user] is what it said.", "two"], []
    model.add(["a", TokenCap()], bash("true"), "b", ["Half", FOREVER], "<summary>S</summary>")
    async with tc.open_session(model.options()) as session:
        for prompt in (*prompts, "/compact"):
            async with session.turn(prompt, expand=prompt == "/compact") as turn:
                if prompt == "two":
                    await first_delta(turn)
                    await session.interrupt()
                live += [message async for message in turn if hasattr(message, "is_synthetic")]
    read = await own(model).read(session.session_id, whole=True, raw=raw)
    stored = {message.uuid: message for message in read if hasattr(message, "is_synthetic")}
    assert [about(stored[message.uuid]) for message in live] == [*map(about, live)]
    assert (all(m.timestamp for m in read), sum(bool(about(m)[2]) for m in live)) == (True, 1)
    from_user = [m for m in stored.values() if isinstance(m, tc.UserMessage) and m.text]
    assert [message.text for message in from_user if not message.is_synthetic] == prompts
    for message in stored.values():
        assert about(pickle.loads(pickle.dumps(message))) == about(message)
        if not raw:
            assert about(decode(tc.encode(message))[0]) == about(message)


async def test_a_background_tasks_notice_is_no_prompt(model):
    model.add(bash("true", run_in_background=True), bash("sleep 0.5"), "Done.")
    model.add(bash("sleep 0.5", run_in_background=True), "Started.", "Noted.")
    options = model.options(background_tasks=True, allowed_tools=["Bash"])
    async with tc.open_session(options) as session:
        messages = session.messages()
        for prompt in ("one", "two"):
            await session.ask(prompt)
        await next_result(messages)
    read = [m for m in await own(model).read(session.session_id) if type(m) is tc.UserMessage]
    assert [m.is_synthetic for m in read if m.text] == [False, True, False, True]


@pytest.mark.parametrize("how", ["result", "call", "fork", "store", "store-fork"])
async def test_no_reply_is_made_up_after_typed_output(model, tmp_path, caplog, how):
    store = SQLiteStore(tmp_path / "store.db") if "store" in how else None
    conversations = Conversations(store) if store else own(model)
    model.add(*(StructuredOutput([number]) for number in range(3)))
    async with tc.open_session(model.options(output_type=list[int], store=store)) as session:
        for prompt in ("one", "two", "three"):
            id = (await session.ask(prompt)).session_id
    if is_oldest_cli(session):
        pytest.skip("This CLI makes one up whatever the transcript ends with.")
    before = await conversations.read(id)
    if not store:
        id = await conversations.fork(
            id, {"result": before[5].uuid, "call": before[4].uuid}.get(how)
        )
    options = model.options(store=store, resume=id, fork_session=how == "store-fork")
    after = await conversations.read((await tc.ask("Next.", options)).session_id)
    kept = before[: 6 if how in ("result", "call") else 9]
    assert [m.content for m in after[:-2]] == [m.content for m in kept]
    sent = [m for m in model.requests[-1].body["messages"] if m["role"] == "assistant"]
    assert (len(sent), caplog.text) == (len(kept) // 3, "")


async def test_subagents_that_the_first_cli_wrote_inline(tmp_path):
    id = saved(tmp_path, Path(__file__).with_name("cli-1.0.60.jsonl").read_bytes())
    await Conversations(tmp_path).copy_to(id, store := SQLiteStore(tmp_path / "store.db"))
    for conversations in (Conversations(tmp_path), Conversations(store)):
        main = await conversations.read(id)
        read = [await conversations.read(id, subagent=a) for a in await conversations.subagents(id)]
        assert [(len(each), each[-1].text, each[-1].parent_tool_use_id) for each in read] == [
            (4, "Inner a. Done.", main[1].content[0].id),
            (4, "Inner b. Done.", main[2].content[0].id),
        ]
        assert (len(main), main[-1].text) == (6, "Both done.")


async def test_subagents_that_lie_beside_the_transcripts(tmp_path):
    id, conversations = saved(tmp_path, CLEAN), Conversations(tmp_path)
    for name, owner in (("ours", id), ("theirs", str(uuid.uuid4()))):
        first = json.loads(entry("user", name, None)) | {"sessionId": owner, "isSidechain": True}
        write(tmp_path / "projects" / "-a-b" / f"agent-{name}.jsonl", json.dumps(first))
    assert await conversations.subagents(id) == ["ours"]
    assert [message.text for message in await conversations.read(id, subagent="ours")] == ["ours"]
    await conversations.delete(id)
    assert [path.name for path in tmp_path.rglob("*.jsonl")] == ["agent-theirs.jsonl"]


@pytest.mark.parametrize("name", ["shared", "-shared"])
@pytest.mark.parametrize("launcher", [None, pytest.param(Bubblewrap(), marks=needs("bwrap"))])
async def test_a_project_folder_that_is_named(model, tmp_path, monkeypatch, name, launcher):
    env = {"CLAUDE_CONFIG_DIR": str(tmp_path / "config"), "CLAUDE_CODE_PROJECT_DIR_NAME": name}
    for variable in env.items() if name.startswith("-") else ():
        monkeypatch.setenv(*variable)
    options, conversations = (
        model.options(env=env, launcher=launcher),
        Conversations(tmp_path / "config"),
    )
    id = (await tc.ask("kumquat", options)).session_id
    assert [info.id for info in await conversations.list(model.cwd)] == [id]
    assert await conversations.list(tmp_path) == []
    fork = await conversations.fork(id)
    if name.startswith("-"):
        await conversations.copy_to(fork, tmp_path / "elsewhere")
        await conversations.delete(fork)
        await Conversations(tmp_path / "elsewhere").copy_to(fork, conversations)
    result = await tc.ask("Back.", options.replace(continue_conversation=True))
    assert (result.session_id, "kumquat" in str(model.requests[-1].body)) == (fork, True)
