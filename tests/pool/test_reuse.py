"""A CLI that is used again shows nothing of its last job, and each reason to retire one holds."""

import json
import re
import subprocess

import pytest
import trio
from msgspec.structs import replace

import trio_claude as tc
from tests.pool.test_spares import sent
from tests.support import asks, bash, is_oldest_cli, needs, question, skill, write
from trio_claude._session.turns.prompter import Prompter
from trio_claude.conversations import Conversations, SQLiteStore
from trio_claude.testing import (
    Emit,
    FakeCLI,
    StructuredOutput,
    ToolCall,
)


async def pids(options, count=2, prompt="Go."):
    async with tc.open_pool(options, size=1, reuse=True) as pool:
        sessions = []
        for _ in range(count):
            async with pool.session() as session:
                await session.ask(prompt)
            sessions.append(session.pid)
    return sessions


def agent(**more):
    return ToolCall("Agent", {"description": "job", "prompt": "Inner.", **more})


def without_ids(request):
    text = json.dumps(sent(request))
    return re.sub(r"toolu_\w+|\ba[0-9a-f]{16}\b|duration_ms: \d+|\b\w+\.output", "ID", text)


async def test_the_tools_that_allow_reuse_leave_nothing(model):
    async def add(a: int) -> int:
        return a

    cell = {"cell_type": "code", "id": "a", "source": "1", "metadata": {}}
    file, notebook = str(model.cwd / "sub/a.txt"), str(model.cwd / "a.ipynb")
    write(model.cwd / "sub/CLAUDE.md", "Nested rules.")
    script = [
        ToolCall("Edit", {"file_path": file, "old_string": "one", "new_string": "unread"}),
        ToolCall("Read", {"file_path": file}),
        ToolCall("Write", {"file_path": file, "content": "two"}),
        ToolCall("Edit", {"file_path": file, "old_string": "two", "new_string": "one"}),
        ToolCall("ToolSearch", {"query": "select:NotebookEdit"}),
        ToolCall("Read", {"file_path": notebook}),
        ToolCall("NotebookEdit", {"notebook_path": notebook, "cell_id": "a", "new_source": "2"}),
        ToolCall("Glob", {"pattern": "*.ipynb"}),
        ToolCall("Grep", {"pattern": "Nested"}),
        ToolCall("mcp__python__add", {"a": 1}),
        asks(question("Which?", "a", "b")),
        agent(),
        "Inner done.",
        bash("pwd; echo $LEFT; cd sub; export LEFT=1"),
        StructuredOutput([1]),
    ]
    options = model.options(
        allowed_tools=["Bash", "Edit", "Write", "NotebookEdit", "Glob", "Grep"],
        python_tools=[add],
        on_question=lambda asked: "a",
        output_type=list[int],
    )
    last, used = [], set()
    async with tc.open_pool(options, size=1, reuse=True) as pool:
        for _ in range(2):
            write(model.cwd / "sub/a.txt", "one")
            write(model.cwd / "a.ipynb", json.dumps({"cells": [cell], "metadata": {}}))
            model.add(*script)
            async with pool.session() as session:
                await session.ask("Go.")
            used.add(session.pid)
            last.append(without_ids(model.requests[-1]))
    if is_oldest_cli(session):  # which counts them across /clear
        last = [re.sub(r"\d+ tokens left", "", text) for text in last]
    assert (len(used), last[0]) == (1, last[1])


@pytest.mark.parametrize("where", ["nested", "conditional"])
async def test_a_skill_that_a_job_has_come_upon_is_not_offered_to_the_next(model, where):
    write(model.cwd / "sub/a.txt", "one")
    if where == "nested":
        skill(model.cwd / "sub/.claude", "juggle")
    else:
        skill(model.cwd / ".claude", "juggle", more="paths: sub/**\n")
    model.add(ToolCall("Read", {"file_path": str(model.cwd / "sub/a.txt")}))
    await pids(model.options())
    assert ["juggle" in str(request.body) for request in model.requests] == [False, True, False]


@needs("git")
async def test_a_job_does_not_run_in_the_last_ones_worktree(model):
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com"]
    for command in (["init"], ["commit", "--allow-empty", "-m", "first"]):
        await trio.run_process(git + command, cwd=model.cwd, stdout=subprocess.DEVNULL)
    model.add(ToolCall("EnterWorktree", {"name": "side"}), bash("pwd"), "In.", bash("pwd"))
    first, second = await pids(model.options(allowed_tools=["Bash", "EnterWorktree"]))
    ran_in = [model.requests[number].tool_results[0].text for number in (2, 4)]
    assert (ran_in[0].endswith("side"), ran_in[1], first != second) == (True, str(model.cwd), True)


def said(frame):
    return FakeCLI([[Emit(frame), "Done."]])


def call(tool, parent=None, **input):
    block = {"type": "tool_use", "id": "call", "name": tool, "input": input}
    return {"type": "assistant", "message": {"content": [block]}, "parent_tool_use_id": parent}


INIT = {"type": "system", "subtype": "init", "model": "claude-fake"}


@pytest.mark.parametrize(
    ("frame", "is_reused"),
    [
        (call("Read"), True),
        (call("Agent"), True),
        (call("NotInventedYet"), False),
        (call("Skill", parent="a-subagents"), False),
        (call("mcp__remote__open"), False),
        (call("Agent", isolation="worktree"), False),
        (call("Agent", name="reachable"), False),
        (INIT, True),
        (INIT | {"model": "another"}, False),
        (INIT | {"permissionMode": "plan"}, False),
    ],
)
async def test_only_what_is_known_to_leave_nothing_allows_reuse(frame, is_reused):
    assert len({*await pids(said(frame).options())}) == (1 if is_reused else 2)


async def test_a_cli_is_retired_after_a_hundred_uses():
    used = await pids(FakeCLI().options(), 101)
    assert used.count(used[0]) == 100


async def test_background_tasks_and_a_history_rule_out_reuse():
    fake = FakeCLI()
    id = (await tc.ask("First.", fake.options())).session_id
    for fields in ({"background_tasks": True}, {"resume": id, "fork_session": True}):
        assert len({*await pids(fake.options(**fields))}) == 2


@pytest.mark.parametrize("fault", ["same-id", "no-id", "cost", "hang", "model", "crash"])
async def test_a_cli_that_did_not_clear_itself_is_retired(autojump_clock, monkeypatch, fault):
    command = Prompter.command

    async def botched(self, text):
        before = self._state.session_id
        if fault == "hang":
            await trio.sleep_forever()
        if fault == "crash":
            raise tc.ProcessError("It died.")
        result = await command(self, text)
        if fault == "model":
            self._extensions.on_output(b"", [tc.InitMessage(model="another")])
        changes = {"same-id": {"session_id": before}, "no-id": {"session_id": None}}
        return replace(result, **{**changes, "cost": {"total_cost_usd": 1}}.get(fault, {}))

    monkeypatch.setattr(Prompter, "command", botched)
    assert len({*await pids(FakeCLI().options())}) == 2


@pytest.mark.parametrize("in_store", [False, True])
async def test_reuse_leaves_no_empty_conversation(model, tmp_path, in_store):
    store = SQLiteStore(tmp_path / "store.db") if in_store else None
    conversations = Conversations(store or model.cwd.parent / "home" / ".claude")
    async with tc.open_pool(model.options(store=store), size=1, reuse=True) as pool:
        await pool.map(["one"])
        async with pool.session():
            pass
        [result] = await pool.map(["two"])
        async with pool.session():
            assert [info.title for info in await conversations.list()] == ["two", "one"]
    assert [info.title for info in await conversations.list()] == ["two", "one"]
    read = await conversations.read(result.session_id)
    assert [message.text for message in read if not message.is_synthetic] == ["two", "two"]
    latest = await tc.ask("Back.", model.options(store=store, continue_conversation=True))
    assert latest.session_id == result.session_id


async def test_the_conversation_that_retires_a_reused_cli_is_kept(model):
    async with tc.open_pool(model.options(), size=1, reuse=True) as pool:
        await pool.map(["one"])
        async with pool.session() as session:
            await session.ask("two", expand=True)
    listed = await Conversations(model.cwd.parent / "home" / ".claude").list()
    assert [info.title for info in listed] == ["two", "one"]


async def test_a_programs_own_clear_is_stored(model, tmp_path):
    options = model.options(store=SQLiteStore(tmp_path / "store.db"))
    async with tc.open_session(options) as session:
        await session.ask("one")
        cleared = await session.ask("/clear", expand=True)
    assert (await tc.ask("two", options.replace(resume=cleared.session_id))).text.endswith("two")
