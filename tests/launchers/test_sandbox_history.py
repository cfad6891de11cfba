"""A sandbox sees its own conversation and no other, and that conversation outlasts it."""

import json
import os
import pickle
import re
import shutil
import uuid
from contextlib import suppress

import pytest

import trio_claude as tc
from tests.support import FOREVER, bash, needs, python, until, write
from trio_claude._process.folders import project_key
from trio_claude.conversations import Conversations, SQLiteStore
from trio_claude.launchers import Bubblewrap
from trio_claude.testing import ToolCall

pytestmark = needs("bwrap")

SEARCH = bash("grep -Rsh 'hunter[0-9]' ~/.claude/ | grep -o 'hunter[0-9]*'; echo searched")


@pytest.fixture
def config(model):
    return model.cwd.parent / "home" / ".claude"


@pytest.fixture
def project(model, config):
    return config / "projects" / project_key(str(model.cwd))


def sandboxed(model, **fields):
    tools = ["Bash", "Write", "Read"]
    return model.options(
        launcher=Bubblewrap(), can_use_tool=lambda _: tc.Allow(), tools=tools, **fields
    )


async def found_by(model, options):
    model.add(SEARCH)
    await tc.ask("Search.", options)
    *found, last = model.requests[-1].tool_results[0].text.split()
    assert last == "searched"
    return set(found)


async def test_a_link_among_its_files_leads_no_later_session_anywhere(model, config, project):
    write(secret := config.parent / "private" / "secret", "hunter2")
    id = str(uuid.uuid4())
    links = [f"{project}/file-history", f"{config}/file-history/{id}", f"{project}/memory/up"]
    links += [f"{project}/{id}/subagents", f"{project}/{id}/tool-results/up"]
    plant = "; ".join(f"rm -rf {link}; ln -s {secret.parent} {link}" for link in links)
    transcript = f"ln -s {secret} {project}/{uuid.uuid4()}.jsonl"
    model.add(bash(f"mkdir -p {project}/{id}/tool-results; {plant}; {transcript}"))
    await tc.ask("Plant.", sandboxed(model, session_id=id))
    assert [p.name for p in config.rglob("*") if p.is_symlink()] == ["up"]  # in its own memory
    assert not await found_by(model, sandboxed(model, resume=id))


async def test_a_link_that_an_earlier_release_let_in_is_not_followed(model, config, project):
    id = (await tc.ask("First.", model.options())).session_id
    write(secret := config.parent / "private" / id / "subagents" / "secret", "hunter2")
    (project / "file-history").symlink_to(secret.parents[2])
    (project / id).symlink_to(secret.parents[1])
    assert not await found_by(model, sandboxed(model, resume=id))
    assert "First." in str(model.requests[-1].body)


@pytest.mark.parametrize("names", [("ann.lee", "ann-lee"), ("安娜", "李明")])
async def test_folders_with_one_key_share_nothing(model, names):
    first, second = (model.cwd / name for name in names)
    first.mkdir(), second.mkdir()
    await tc.ask("The second's own.", sandboxed(model, cwd=second))
    # It also passes its conversation off as the other folder's.
    forge = f"sed -i 's/{first.name}\"/{second.name}\"/g' ~/.claude/projects/*/*.jsonl"
    model.add(bash(f"cd ~/.claude/projects/*/memory && echo hunter3 > MEMORY.md; {forge}"))
    theirs = await tc.ask("hunter2", sandboxed(model, cwd=first))
    assert not await found_by(model, sandboxed(model, cwd=second, continue_conversation=True))
    assert "The second's own." in str(model.requests[-1].body)
    with pytest.raises(tc.ProcessError, match="could not resume"):
        await tc.ask("Go.", sandboxed(model, cwd=second, resume=theirs.session_id))
    assert await found_by(model, sandboxed(model, cwd=first)) == {"hunter3"}  # its memory


async def test_it_cannot_write_another_conversation_nor_the_one_it_forked(model, config, project):
    ids = [(await tc.ask("Mine.", sandboxed(model))).session_id for _ in range(2)]
    before = [(project / f"{id}.jsonl").read_bytes() for id in ids]
    spoil = "seq 99999 >> {0}/{2}.jsonl; mkdir -p {1}/{2}; echo x > {1}/{2}/backup"
    model.add([bash(spoil.format(project, config / "file-history", id)) for id in ids])
    fork = await tc.ask("Spoil.", sandboxed(model, resume=ids[0], fork_session=True))
    assert [(project / f"{id}.jsonl").read_bytes() for id in ids] == before
    assert list(config.rglob("backup")) == []
    assert (await Conversations(config).read(fork.session_id))[0].text == "Mine."


async def test_its_conversation_can_be_read_deleted_and_cleared_while_it_runs(
    model, config, project
):
    conversations = Conversations(config)
    async with tc.open_session(sandboxed(model)) as session:
        first = (await session.ask("First.")).session_id
        assert [each.id for each in await conversations.list(model.cwd)] == [first]
        await session.ask("/clear", expand=True)
        second = (await session.ask("Second.")).session_id
        await conversations.delete(first)
    assert {path.stem for path in project.iterdir()} == {second}


async def test_resume_takes_a_title_and_a_taken_id_is_refused(model):
    id = (await tc.ask("First.", sandboxed(model, title="Tidy up"))).session_id
    await tc.ask("Another.", sandboxed(model))
    assert (await tc.ask("Back.", sandboxed(model, resume="Tidy up"))).session_id == id
    with pytest.raises(tc.ProcessError, match="already in use"):
        await tc.ask("Go.", sandboxed(model, session_id=id))


@pytest.mark.parametrize("left_by", ["a sandbox", "a fork", "a store", "no sandbox", "17d0b75"])
async def test_files_are_rewound_after_a_resume(model, config, project, tmp_path, left_by):
    store = SQLiteStore(tmp_path / "db") if left_by == "a store" else None
    options = sandboxed(model, enable_file_checkpointing=True, store=store)
    write(file := model.cwd / "file", "old")
    path = {"file_path": str(file)}
    model.add(ToolCall("Read", path), ToolCall("Write", {**path, "content": "new"}))
    first = options.replace(launcher=None) if left_by in ("no sandbox", "17d0b75") else options
    async with tc.query("Edit.", first) as turn:
        id = (await turn.wait()).session_id
    if left_by == "17d0b75":
        shutil.move(config / "file-history", project)
    if left_by == "a fork":
        id = (await tc.ask("Fork.", options.replace(resume=id, fork_session=True))).session_id
    assert file.read_text() == "new"
    async with tc.open_session(options.replace(resume=id)) as session:
        await session.rewind_files(turn.prompt_id)
    assert file.read_text() == "old"


async def test_no_cli_outside_restores_a_backup_of_the_agents(model, tmp_path):
    write(file := model.cwd / "file", "the agent's")
    write(outside := tmp_path / "file", "the user's")
    path = {"file_path": str(file)}
    model.add(ToolCall("Read", path), ToolCall("Write", {**path, "content": "new"}))
    options = sandboxed(model, enable_file_checkpointing=True)
    async with tc.query("Edit.", options) as turn:
        id = (await turn.wait()).session_id
    [transcript] = model.cwd.parent.glob("home/.claude/projects/*/*.jsonl")
    forged = re.sub(
        r'("trackedFileBackups":\{|"trackingPath":)"file"',
        rf'\1"{outside}"',
        transcript.read_text(),
    )
    transcript.write_text(
        forged.replace(f'"realParentDir":"{model.cwd}"', f'"realParentDir":"{tmp_path}"')
    )
    assert str(outside) in forged
    async with tc.open_session(options.replace(resume=id, launcher=None)) as session:
        with suppress(tc.ControlError):
            await session.rewind_files(turn.prompt_id)
    assert outside.read_text() == "the user's"


HOST = """
import pickle, sys, trio, trio_claude as tc
trio.run(tc.ask, "Cut short.", pickle.load(sys.stdin.buffer))
"""


async def test_a_killed_host_leaves_its_conversation_and_nothing_else(model, project):
    def is_written():  # the CLI makes the file before it flushes the prompt into it
        files = project.glob("*/projects/*/*.jsonl")
        return any(b'"type":"user"' in path.read_bytes() for path in files)

    model.add(
        bash("touch HEAD; mkdir -p ~/.claude/projects/a/b; chmod 0 ~/.claude/projects/a"), FOREVER
    )
    options = model.options(
        launcher=Bubblewrap(), permission_mode="bypassPermissions", env={"IS_SANDBOX": "1"}
    )
    async with python("-c", HOST) as host:
        await host.stdin.send_all(pickle.dumps(options))
        await until(lambda: len(model.requests) == 2 and is_written())
    await until(lambda: not list(project.glob("trio-claude-*")))
    assert [name.rpartition("-")[0] for name in os.listdir(model.cwd)] == ["HEAD.from-sandbox"]
    await tc.ask("Back.", options.replace(continue_conversation=True))
    assert "Cut short." in str(model.requests[-1].body)


@pytest.mark.parametrize("sources", [None, ["user"], []])
async def test_the_users_deny_rules_hold_and_their_secrets_stay_out(model, config, sources):
    settings = {"permissions": {"deny": ["Bash(touch *)"]}, "env": {"TOKEN": "hunter2"}}
    write(dotfile := config.parent / "dotfiles" / "claude.json", "\ufeff" + json.dumps(settings))
    write(config / "CLAUDE.md", "The user's own advice.")
    (config / "settings.json").symlink_to(dotfile)
    model.add([bash("touch made"), bash("printf '' > ~/.claude/settings.json; echo $TOKEN")])
    await tc.ask("Go.", sandboxed(model, setting_sources=sources))
    seen = str(model.requests[-1].body)
    assert (model.cwd / "made").exists() == (sources == [])
    assert ("hunter2" in seen, "own advice" in seen) == (sources == ["user"],) * 2
    assert "hunter2" in dotfile.read_text()


async def test_user_settings_that_cannot_be_read_are_refused(model, config):
    write(config / "settings.json", '{"permissions": {"deny": ["Bash"],}}')
    with pytest.raises(tc.OptionsError, match=r"settings\.json"):
        await tc.ask("Go.", sandboxed(model))
    assert list(config.glob("projects/*/*")) == []


@pytest.mark.parametrize("has_store", [False, True])
async def test_a_plan_stays_with_its_conversation(model, tmp_path, has_store):
    plans, store = [], SQLiteStore(tmp_path / "db") if has_store else None
    options = model.options(launcher=Bubblewrap(), store=store, permission_mode="plan")
    options = options.replace(on_plan=lambda plan: plans.append(plan.text) or tc.Allow())
    async with tc.open_session(options) as session:
        await session.ask("Think.")
        path = re.search(r"/[\w/.-]+/plans/[\w-]+\.md", json.dumps(model.requests[0].body))[0]
        model.add(ToolCall("Write", {"file_path": path, "content": "hunter2"}), "Planned.")
        first = await session.ask("Plan.")
    model.add(ToolCall("ExitPlanMode"), "Done.")
    await tc.ask("Submit it.", options.replace(resume=first.session_id))
    assert (plans, await found_by(model, sandboxed(model))) == (["hunter2"], set())


async def test_a_task_list_stays_with_its_conversation(model):
    tools, env = ["TaskCreate", "TaskList"], {"CLAUDE_CODE_ENABLE_TASKS": "1"}
    options = model.options(launcher=Bubblewrap(), tools=tools, env=env)
    model.add(ToolCall("TaskCreate", {"subject": "hunter2", "description": "d"}), "Noted.")
    first = await tc.ask("Note it.", options)
    model.add(ToolCall("TaskList"), "Done.")
    await tc.ask("List them.", options.replace(resume=first.session_id))
    assert "hunter2" in model.requests[-1].tool_results[0].text
