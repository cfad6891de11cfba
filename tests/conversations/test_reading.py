"""Listing, reading and changing conversations, held against what the real CLI does with them."""

import json
import os
import uuid

import pytest

import trio_claude as tc
from tests.support import bash, first_delta, line, run_python, write
from trio_claude.conversations import Conversations, SQLiteStore
from trio_claude.testing import Delay, ToolCall


def own(model):
    return Conversations(model.cwd.parent / "home" / ".claude")


def gist(blocks):
    """The scripted texts, which all start with "=", and the tool calls and results."""
    marks = []
    for block in blocks:
        marks += [word for word in block.get("text", "").split() if word.startswith("=")]
        marks += [(key, block[key]) for key in ("id", "tool_use_id") if key in block]
    return marks


async def assert_reads_as_it_resumes(model, id):
    read = [json.loads(tc.encode(m)) for m in await own(model).read(id) if hasattr(m, "content")]
    await tc.ask("Back.", model.options(resume=id, fork_session=True))
    sides = [entry["message"] for entry in read], model.requests[-1].body["messages"]
    ours, theirs = (
        [
            mark
            for message in side
            for content in [message["content"]]
            for mark in gist([{"text": content}] if isinstance(content, str) else content)
        ]
        for side in sides
    )
    assert ours == theirs
    return [mark for mark in ours if isinstance(mark, str)]


async def test_read_gives_what_the_model_sees_on_resume(model):
    reads = [ToolCall("Read", {"file_path": f"{model.cwd}/{name}"}) for name in "ab"]
    model.add(["=looking", Delay(0.3), bash("sleep 0.3"), *reads], "=a1", "=a2", "=a3")
    async with tc.open_session(model.options(allowed_tools=["Bash"])) as session:
        async with session.turn("=q1") as turn:
            await first_delta(turn)
            await session.send("=steer")
            await turn.wait()
        await session.ask("=q2")
    id = session.session_id
    marks = await assert_reads_as_it_resumes(model, id)
    assert marks == ["=q1", "=looking", "=steer", "=a1", "=q2", "=a2"]

    [at] = [message.uuid for message in await own(model).read(id) if message.text == "=a1"]
    assert await assert_reads_as_it_resumes(model, await own(model).fork(id, at)) == marks[:4]
    model.add("=a4", "<summary> =summary </summary>", "=a5")
    async with tc.open_session(model.options(resume=id, resume_session_at=at)) as session:
        for prompt in ("=q4", "/compact", "=q5"):
            await session.ask(prompt, expand=True)
    marks = await assert_reads_as_it_resumes(model, id)
    assert (marks[0], marks[-2:], "=q1" in marks) == ("=summary", ["=q5", "=a5"], False)
    whole = [getattr(message, "text", "") for message in await own(model).read(id, whole=True)]
    assert ("=q1" in whole, "=q2" in whole, whole.count("=a4")) == (True, False, 1)


@pytest.mark.parametrize("in_store", [False, True])
async def test_changing_copying_and_deleting(model, tmp_path, in_store):
    cwd = model.cwd / ("long é😀 " * 12) / ("x" * 120)
    cwd.mkdir(parents=True)
    model.add(ToolCall("Agent", {"description": "job", "prompt": "Inner."}), "Inner done.", "Done.")
    id = (await tc.ask("Tidy\nup.", model.options(cwd=cwd))).session_id
    copy = Conversations(SQLiteStore(tmp_path / "store.db") if in_store else tmp_path)
    await own(model).copy_to(id, copy)
    await own(model).delete(id)
    assert not [*(model.cwd.parent / "home").rglob(f"{id}*")] and not await own(model).list()

    [agent] = await copy.subagents(id)
    call = (await copy.read(id))[1].content[0]
    inner = await copy.read(id, subagent=agent)
    assert (inner[-1].text, inner[-1].parent_tool_use_id) == ("Inner done.", call.id)
    assert (await copy.read(id, raw=True))[2].tool_use_result["agentId"] == agent
    forked = await copy.fork(id)
    await copy.rename(forked, 'A "title"')
    await copy.tag(forked, "red")
    assert [(c.id, c.title, c.tag, c.cwd) for c in await copy.list(cwd)] == [
        (forked, 'A "title"', "red", str(cwd)),
        (id, "Tidy up.", None, str(cwd)),
    ]
    await copy.tag(forked, None)
    assert [(c.title, c.tag) for c in await copy.list(limit=1)] == [('A "title"', None)]
    assert await copy.list(model.cwd) == []

    await copy.copy_to(forked, own(model))
    with pytest.raises(FileExistsError):
        await copy.copy_to(forked, own(model))
    result = await tc.ask("Back.", model.options(cwd=cwd, continue_conversation=True))
    assert (result.session_id, "Done." in str(model.requests[-1].body)) == (forked, True)
    for call in (copy.read, copy.fork, copy.delete, copy.subagents):
        with pytest.raises(ValueError, match="UUID"):
            await call("../*")
        with pytest.raises(tc.ConversationNotFoundError):
            await call(str(uuid.uuid4()))


def entry(kind, name, parent, cwd="/a/b"):
    message = {"role": kind, "content": name}
    return line({"type": kind, "uuid": name, "parentUuid": parent, "cwd": cwd, "message": message})


CLEAN = entry("user", "q", None) + entry("assistant", "a", "q") + entry("user", "q2", "a")


def saved(root, data, key="-a-b"):
    path = root / "projects" / key / f"{uuid.uuid4()}.jsonl"
    write(path, "")
    path.write_bytes(data)
    return path.stem


@pytest.mark.parametrize(
    "data",
    [
        CLEAN + entry("assistant", "torn", "q2")[:40],
        b"\xef\xbb\xbf" + CLEAN.replace(b"\n", b"\r\n\r\n"),
        CLEAN.replace(b"\n", b'\n{"type":"hologram","message":7}\n[]\n\xff\0\n'),
        CLEAN.replace(b'"q2", "parentUuid": "a"', b'"q2", "x": "\\ud83d", "parentUuid": "lost"'),
        CLEAN.replace(b'"parentUuid": null', b'"parentUuid": "q2"'),
    ],
    ids=["torn", "windows", "unknown", "broken-link", "circle"],
)
async def test_untidy_files_read_as_clean_ones(tmp_path, data):
    id, conversations = saved(tmp_path, data), Conversations(tmp_path)
    await conversations.tag(id, "red")
    assert [message.text for message in await conversations.read(id)] == ["q", "a", "q2"]
    assert [(c.title, c.cwd, c.tag) for c in await conversations.list()] == [("q", "/a/b", "red")]


async def test_neither_a_shared_key_nor_a_damaged_file_misleads(tmp_path, monkeypatch):
    older = line({"type": "summary", "summary": "From an older CLI"})
    ids = [saved(tmp_path, older + CLEAN), saved(tmp_path, entry("user", "other", None, "/a-b"))]
    saved(tmp_path, os.urandom(1000))
    (tmp_path / "projects" / "-a-b" / f"{uuid.uuid4()}.jsonl").mkdir()
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path))
    assert {info.id for info in await Conversations().list()} == set(ids)
    assert [c.title for c in await Conversations().list("/a/b", 1)] == ["From an older CLI"]


async def test_the_command_lists_and_shows(model):
    model.add(bash("echo hi"), "Done.")
    id = (await tc.ask("Greet.", model.options())).session_id
    command = ("-m", "trio_claude", "conversations")
    _, listed, _ = await run_python(model, *command)
    assert (listed.split()[0], listed.split()[-1]) == (id, "Greet.")
    assert (await run_python(model, *command, id))[1].splitlines() == [
        "user: Greet.",
        'assistant: [tool] Bash {"command": "echo hi"}',
        "user: [result] hi",
        "assistant: Done.",
    ]
    assert (await run_python(model, *command, "nonsense"))[0] == 1
