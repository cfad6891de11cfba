"""A borrower gets what a cold start would get now, on the real CLI."""

import json
import os
import subprocess
import sys
from contextlib import suppress

import pytest
import trio

import trio_claude as tc
from tests.pool.test_spares import was_parked
from tests.support import bash, descendants, needs, until, write
from trio_claude._pool import freshness
from trio_claude._process.folders import project_key
from trio_claude.launchers import Bubblewrap, Remote

DENY = '{"permissions": {"deny": ["Bash(touch *)"]}}'
FAR = Remote(["env", "-i"], sys.executable)
PLACES = [
    pytest.param({}, id="local"),
    pytest.param({"launcher": Bubblewrap()}, id="bwrap", marks=needs("bwrap")),
    pytest.param({"launcher": FAR}, id="far"),
]


def git(folder, *words):
    who = ("-c", "user.name=a", "-c", "user.email=a@example.com")
    subprocess.run(["git", *who, *words], cwd=folder, check=True, capture_output=True)


@pytest.mark.parametrize(
    "fields",
    [*PLACES, pytest.param({"launcher": FAR, "settings": {"language": "Welsh"}}, id="far, cold")],
)
async def test_a_borrower_gets_the_instructions_and_rules_of_now(model, fields):
    write(model.cwd / "CLAUDE.md", "kumquat")
    model.add(bash("touch ran"))
    options = model.options(allowed_tools=["Bash"], **fields)
    async with tc.open_pool(options, size=1) as pool:
        write(model.cwd / "CLAUDE.md", "medlar")
        write(model.cwd / ".claude/settings.json", DENY)
        await pool.map(["Go."])
    assert [word in str(model.requests[0].body) for word in ("kumquat", "medlar")] == [False, True]
    assert not (model.cwd / "ran").exists()


async def test_a_far_spare_is_not_lent_once_its_users_settings_have_changed(model):
    async with tc.open_pool(model.options(launcher=FAR), size=1) as pool:
        write(model.cwd.parent / "home/.claude/settings.json", '{"model": "haiku"}')
        await pool.map(["Go."])
    assert "haiku" in model.requests[0].model


async def test_a_far_spare_is_not_given_a_folder_that_is_relative(model, monkeypatch):
    monkeypatch.chdir(model.cwd)
    (model.cwd / "below").mkdir()
    write(model.cwd.parent / "below/CLAUDE.md", "medlar")
    far = Remote(["env", "-i", "-C", model.cwd.parent], sys.executable)
    async with tc.open_pool(model.options(launcher=far), size=1) as pool:
        async with pool.session(cwd="below") as session:
            await session.ask("Go.")
    assert "medlar" in str(model.requests[0].body)


async def test_a_far_pool_that_cannot_start_does_not_open(model):
    with trio.fail_after(30), pytest.raises(tc.ProcessError, match="launcher"):
        async with tc.open_pool(model.options(launcher=Remote(["false"])), size=1):
            pytest.fail("The pool opened.")


@pytest.mark.parametrize("fields", PLACES)
async def test_a_spare_is_lent_if_only_other_files_have_changed(model, fields):
    write(model.cwd / "CLAUDE.md", "kumquat")
    for words in ("init", "add .", "commit -m First"):
        git(model.cwd, *words.split())
    async with tc.open_pool(model.options(**fields), size=1) as pool:
        started = descendants(os.getpid())
        write(model.cwd / "main.py", "pass")
        async with pool.session() as session:
            assert session.pid in started


async def test_a_cli_is_not_reused_with_the_rules_of_its_last_job(model):
    model.add("Done.", bash("touch ran"))
    async with tc.open_pool(model.options(allowed_tools=["Bash"]), size=1, reuse=True) as pool:
        async with pool.session() as first:
            await first.ask("Go.")
            write(model.cwd / ".claude/settings.local.json", DENY)
        async with pool.session() as second:
            await second.ask("Go.")
    assert (second.pid != first.pid, (model.cwd / "ran").exists()) == (True, False)


async def test_a_parked_spare_is_held_to_the_same(model, tmp_path):
    users = model.cwd.parent / "home/.claude"
    folders = [tmp_path / name for name in ("first", "stale", "warm", "broken")]
    for folder in folders:
        folder.mkdir()
    write(folders[3] / ".claude/settings.json", DENY[:-1])
    was_waiting = []
    async with tc.open_pool(model.options(), size=1) as pool:
        for folder in folders[:3]:
            if folder.name == "stale":
                await until(parked_spares)
                write(users / "settings.json", DENY)
            async with pool.session(cwd=folder) as session:
                was_waiting.append(was_parked(session))
        with pytest.raises(tc.OptionsError, match=r"broken/\.claude/settings\.json"):
            async with pool.session(cwd=folders[3]):
                pass
    assert was_waiting == [False, False, True]


def parked_spares():
    for pid in descendants(os.getpid()):
        with suppress(OSError), open(f"/proc/{pid}/cmdline") as arguments:
            if "--await-claim" in arguments.read():
                return True
    return False


@pytest.mark.parametrize(
    "path",
    [
        "CLAUDE.md",
        "project/CLAUDE.local.md",
        "project/.claude/CLAUDE.md",
        "project/.claude/rules/deep/er.md",
        "project/.claude/agents/a.md",
        "project/.claude/commands/a.md",
        "project/.claude/skills/juggle/SKILL.md",
        "project/.mcp.json",
        "project/linked.md",
        "project/docs/imported by it.md",
        "home/.claude/CLAUDE.md",
        "home/.claude/settings.json",
        "home/.claude/output-styles/a.md",
        "home/.claude/plugins/installed_plugins.json",
        "home/.claude/projects/KEY/memory/MEMORY.md",
        "home/.claude.json",
        "added/.claude/skills/a/SKILL.md",
        "plugin/hooks/hooks.json",
        "mine.json",
        "prompt.txt",
    ],
)
def test_each_file_that_the_cli_loads_is_watched(model, path):
    root = model.cwd.parent
    write(model.cwd / "linked.md", r"See @docs/imported\ by\ it.md#top and @CLAUDE.md")
    (model.cwd / "CLAUDE.md").symlink_to("linked.md")
    options = model.options(
        add_dirs=[root / "added"],
        plugins=[root / "plugin"],
        settings=root / "mine.json",
        extra_args={"append-system-prompt-file": "../prompt.txt"},
    )
    before = freshness.snapshot(options)
    assert before == freshness.snapshot(options) is not None
    write(root / path.replace("KEY", project_key(str(model.cwd))), '{"mcpServers": {"a": {}}}')
    assert freshness.snapshot(options) != before


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
async def test_so_is_an_import_within_any_markup(model, encoding):
    forms = ["@{}", "**@{}**", "_@{}_", "[@{}](x)", ">@{}", "`x`@{}", "@{}<br>", "@{}`x`"]
    names = [f"my_notes-{n}.md" for n in range(len(forms))]
    text = "".join(f"{form.format(name)}\r\n\r\n" for form, name in zip(forms, names, strict=True))
    (model.cwd / "CLAUDE.md").write_text(text, encoding)
    for name in names:
        before = freshness.snapshot(model.options())
        write(model.cwd / name, "kumquat")
        assert freshness.snapshot(model.options()) != before, name
    await tc.ask("Go.", model.options())
    assert str(model.requests[0].body).count("kumquat") == len(names)


@pytest.mark.parametrize("change", ["commit", "branch", "variable", "folder", "server"])
def test_so_is_what_else_a_start_depends_on(model, monkeypatch, change):
    git(model.cwd, "init")
    git(model.cwd, "commit", "--allow-empty", "-m", "First")
    git(model.cwd, "worktree", "add", tree := model.cwd.parent / "tree")
    (cwd := tree / "below").mkdir()
    options = model.options(cwd=cwd, inherit_env=True)
    before = freshness.snapshot(options)
    if change == "commit":
        git(tree, "commit", "--allow-empty", "-m", "Second")
    elif change == "branch":
        git(tree, "switch", "-c", "other")
    elif change == "variable":
        monkeypatch.setenv("NEW", "1")
    elif change == "folder":
        cwd.rename(tree / "old")
        cwd.mkdir()
    else:
        projects = {"projects": {str(model.cwd): {"mcpServers": {"a": {}}}}}
        write(model.cwd.parent / "home/.claude.json", json.dumps(projects))
    assert freshness.snapshot(options) != before


def test_links_that_lead_round_and_round_are_given_up(model):
    (rules := model.cwd / ".claude/rules").mkdir(parents=True)
    for name in "ab":
        (rules / name).symlink_to(".")
    assert freshness.snapshot(model.options()) is None
