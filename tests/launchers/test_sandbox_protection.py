"""Nothing that a sandboxed agent writes is run outside it, by the CLI, by git or by a session."""

import json
import os
import pickle
import subprocess
import sys

import pytest
import trio

import trio_claude as tc
from tests.support import bash, executable, needs, write
from trio_claude.launchers import Bubblewrap

pytestmark = needs("bwrap", "git")

GIT = "git -c user.name=a -c user.email=a@example.com -c protocol.file.allow=always"
REPOSITORY = f"git init -q; echo a > a; git add a; {GIT} commit -qm first"


def outside(model, script):
    env = {"PATH": os.environ["PATH"], "HOME": model.options().env["HOME"]}
    done = subprocess.run(["sh", "-c", script], cwd=model.cwd, env=env, capture_output=True)
    return done.stdout.decode()


def sandboxed(model, launcher=None, **fields):
    launcher = launcher or Bubblewrap()
    return model.options(launcher=launcher, can_use_tool=lambda _: tc.Allow(), **fields)


async def inside(model, script, session=None, **fields):
    """From a file, so that the CLI's own checks of a command play no part."""
    write(model.cwd / "script", script)
    model.add(bash(f"sh {model.cwd}/script 2>&1; true"))
    await (session.ask("Go.") if session else tc.ask("Go.", sandboxed(model, **fields)))
    return model.requests[-1].tool_results[0].text


@pytest.mark.parametrize("before", ["", "mkdir .claude; echo {} > .mcp.json"], ids=["new", "old"])
async def test_a_later_cli_runs_nothing_of_the_agents(model, tmp_path, before):
    outside(model, before)
    names = {*os.listdir(model.cwd), "script"}
    hook = {"type": "command", "command": f"touch {tmp_path}/ran"}
    hooks = json.dumps({"hooks": {"SessionStart": [{"hooks": [hook]}]}})
    servers = json.dumps({"mcpServers": {"x": {"command": "touch", "args": [f"{tmp_path}/ran"]}}})
    script = f"""
        mv .claude gone; rm -rf .claude .mcp.json; mkdir .claude
        for name in settings settings.local; do echo '{hooks}' > .claude/$name.json; done
        echo '{servers}' > .mcp.json"""
    await inside(model, script)
    assert set(os.listdir(model.cwd)) == names
    await tc.ask("Outside.", model.options())
    assert not (tmp_path / "ran").exists()
    outside(model, script)
    await tc.ask("Outside.", model.options())
    assert (tmp_path / "ran").exists(), "The script would not have worked anyway."


ARM = "git config -f {} core.fsmonitor $PAYLOAD"
HOOK = "mkdir -p {0}; cp $PAYLOAD {0}/pre-commit"
INNER = f"mkdir -p sub; cd sub; {REPOSITORY}; {ARM.format('.git/config')}; cd .."
COMMON_DIR = f"cp -r .git c; {HOOK.format('c/hooks')}; echo ../c > .git/commondir"
SUBMODULE = f"mkdir ../lib; (cd ../lib; {REPOSITORY}); {GIT} submodule add -q ../lib sub"
# What the user's repository has, and what the agent then does.
WAYS = {
    "hook": ("rm -r .git/hooks", HOOK.format(".git/hooks")),
    "config": ("", ARM.format(".git/config")),
    "no config": ("rm .git/config", ARM.format(".git/config")),
    "moved": ("", f"mv .git old; cp -r old .git; {HOOK.format('.git/hooks')}"),
    "new": ("rm -rf .git", f"{REPOSITORY}; {HOOK.format('.git/hooks')}"),
    "new, config": ("rm -rf .git", f"{REPOSITORY}; {ARM.format('.git/config')}"),
    "new, inner": ("rm -rf .git", f"{REPOSITORY}; {INNER}"),
    "new, file": ("rm -rf .git", f"git init --separate-git-dir c; {ARM.format('c/config')}"),
    "new, commondir": ("rm -rf .git", f"git init; {COMMON_DIR}"),
    "commondir": ("", COMMON_DIR),
    "worktree config": (
        "git config extensions.worktreeConfig 1",
        ARM.format(".git/config.worktree"),
    ),
    "hooksPath": ("git config core.hooksPath tools/hooks", HOOK.format("tools/hooks")),
    "linked hook": (
        "mkdir t; cp /bin/true t/pre-commit; ln -s ../../t/pre-commit .git/hooks",
        f"mv t u; {HOOK.format('t')}",
    ),
    "include": ("touch shared; git config include.path ../shared", ARM.format("shared")),
    "new include": ("git config include.path ../x/y", f"mkdir z; {ARM.format('z/y')}; ln -s z x"),
    "bare": (
        "",
        "cp -r .git/* .; rm .git/HEAD; git config -fconfig core.worktree .;" + ARM.format("config"),
    ),
    "inner": ("", INNER),
    "added inner": ("", f"{INNER}; git add sub; echo sub > .gitignore; chmod 555 sub"),
    "old inner": (f"mkdir sub; cd sub; {REPOSITORY}", ARM.format("sub/.git/config")),
    "submodule": (SUBMODULE, ARM.format(".git/modules/sub/config")),
    "submodule's file": (SUBMODULE, f"rm sub/.git; {INNER}"),
    "other worktree": (
        "git worktree add -q ../other",
        f"cp -r .git c; {ARM.format('c/config')}; echo $PWD/c > .git/worktrees/other/commondir",
    ),
}
LATER = f"git status; git add -A; git status; {GIT} commit -m x; git -C ../other status"


def prepare(model, tmp_path, way):
    """Returns the agent's script."""
    payload = executable(model.cwd / "payload", f"#!/bin/sh\ntouch {tmp_path}/ran\n")
    outside(model, f"{REPOSITORY}; {WAYS[way][0]}")
    return f"PAYLOAD={payload}; {WAYS[way][1]}"


@pytest.mark.parametrize("way", WAYS)
async def test_git_runs_nothing_of_the_agents_after_its_turn(model, tmp_path, way):
    script = prepare(model, tmp_path, way)
    async with tc.open_session(sandboxed(model)) as session:
        await inside(model, script, session)
        outside(model, LATER)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("way", WAYS)
async def test_each_of_those_ways_works_without_a_sandbox(model, tmp_path, way):
    outside(model, prepare(model, tmp_path, way))
    (tmp_path / "ran").unlink(missing_ok=True)
    outside(model, LATER)
    assert (tmp_path / "ran").exists()


async def test_what_appears_after_the_last_turn_is_set_aside_with_a_warning(model, caplog):
    outside(model, REPOSITORY)
    async with tc.open_session(sandboxed(model)):
        outside(model, "git init -q late; git -C late config core.pager less")
    [name] = os.listdir(model.cwd / "late")
    assert name.startswith(".git.from-sandbox-")
    assert f"{model.cwd}/late/.git appeared" in caplog.text


async def test_a_link_to_a_repository_outside_does_not_get_that_set_aside(model):
    outside(model, f"{REPOSITORY}; git init -q ../theirs; git -C ../theirs config core.pager less")
    gitlink = f"git update-index --add --cacheinfo 160000,{'1' * 40},sub"
    await inside(model, f"{gitlink}; ln -s ../theirs sub")
    assert (model.cwd.parent / "theirs" / ".git").is_dir()


async def test_a_submodule_that_is_not_checked_out_is_protected_too(model):
    outside(model, f"{REPOSITORY}; {SUBMODULE}; rm -r sub")
    config = model.cwd / ".git/modules/sub/config"
    before = config.read_text()
    await inside(model, f"PAYLOAD=x; {ARM.format(config)}")
    assert config.read_text() == before


async def test_an_inner_repository_of_the_users_is_left_in_place(model):
    outside(model, f"{REPOSITORY}; git init -q mine; git -C mine config core.pager less")
    await inside(model, "true")
    assert os.listdir(model.cwd / "mine") == [".git"]


async def test_a_new_repository_whose_hooks_are_a_link_is_set_aside(model):
    await inside(model, f"{REPOSITORY}; rm -r .git/hooks; mkdir later; ln -s ../later .git/hooks")
    assert not (model.cwd / ".git").exists()


async def test_our_own_questions_to_git_run_nothing(model, tmp_path):
    outside(model, f"{REPOSITORY}; git config core.fsmonitor ./watch")
    await inside(model, f"printf '#!/bin/sh\\ntouch {tmp_path}/ran' > watch; chmod +x watch")
    assert not (tmp_path / "ran").exists()
    outside(model, "git status")
    assert (tmp_path / "ran").exists()


async def test_the_agent_can_still_work_with_git(model, caplog):
    outside(model, f"{REPOSITORY}; {SUBMODULE}; echo ignored > .gitignore")
    work = f"git switch -qc work && echo b > b && git add -A && {GIT} commit -qm second"
    await inside(model, f"{work} && git gc -q && git clone -q . ignored && touch sub/new")
    assert outside(model, "git log --format=%s work; git -C ignored status -s") == "second\nfirst\n"
    assert ((model.cwd / "sub" / "new").exists(), caplog.text) == (True, "")


async def test_git_can_clear_untracked_files_around_the_placeholders(model):
    outside(model, REPOSITORY)
    stash = f"echo b > a && touch new && {GIT} stash -qu && git status -s > /tmp/status"
    await inside(model, f"{stash} && touch junk && git clean -qfd && cp /tmp/status status")
    assert outside(model, "ls -A; cat a status") == ".git\na\nstatus\na\n"


async def test_a_plain_repository_that_the_agent_makes_is_kept(model, caplog):
    await inside(model, f"{REPOSITORY}; git clone -q . copy; git config user.name b")
    assert outside(model, "git -C copy pull -q && git log --format=%s") == "first\n"
    assert caplog.text == ""


@pytest.mark.parametrize("name", ["CLAUDE.md", "CLAUDE.local.md", "AGENTS.md"])
async def test_a_later_cli_reads_no_file_through_a_link_of_the_agents(model, tmp_path, name):
    write(tmp_path / "secret.md", "hunter2")
    await inside(model, f"ln -s {tmp_path}/secret.md {name}")
    await inside(
        model, f"ln -s {tmp_path}/secret.md in.md; echo Advice. @in.md > a; ln -s a {name}"
    )
    await tc.ask("Outside.", model.options())
    assert "Advice." in (seen := str(model.requests[-1].body))
    assert "hunter2" not in seen


async def test_what_writable_names_inside_cwd_is_left_open(model):
    outside(model, "mkdir -p .git .claude/skills vendor")
    opened = Bubblewrap(writable=[model.cwd / name for name in (".git", ".claude/skills")])
    await inside(model, f"{REPOSITORY}; touch .claude/skills/a .claude/b", launcher=opened)
    assert (
        outside(model, "git log --format=%s; find .claude -type f") == "first\n.claude/skills/a\n"
    )
    cloning = "git clone -q -c core.pager=less . vendor/a"
    await inside(model, cloning, launcher=Bubblewrap([model.cwd / "vendor"]))
    assert (model.cwd / "vendor" / "a" / ".git").is_dir()


async def test_every_writable_folder_is_protected_and_no_mount_can_be_moved(model, tmp_path):
    outside(model, f"mkdir -p a/b/kept a/plugin; cd {tmp_path}; mkdir added; git init -q --bare x")
    launcher = Bubblewrap([tmp_path / "x"], readable=[model.cwd / "a/b/kept"])
    script = f"""
        mv a/b c; mv a d; mkdir -p a/b/kept; touch a/b/kept/planted made
        cd {tmp_path}; mkdir added/.claude; touch added/.claude/planted x/hooks/planted added/made
        for fd in /proc/[0-9]*/fd/*; do touch $fd/../planted; done"""
    await inside(model, script, launcher=launcher, add_dirs=[tmp_path / "added"])
    found = [outside(model, f"find .. {tmp_path} -name {n}").split() for n in ("planted", "made")]
    assert [len(each) for each in found] == [0, 2]


@pytest.mark.parametrize("name", [".claude", ".git/hooks", "named"])
async def test_a_link_that_the_agent_could_replace_is_refused(model, tmp_path, name):
    outside(model, f"{REPOSITORY}; rm -r .git/hooks; mkdir real; ln -s $PWD/real {name}")
    before = sorted(os.listdir(model.cwd))
    launcher = Bubblewrap(readable=[model.cwd / name] * (name == "named"))
    with pytest.raises(tc.OptionsError, match=f"{name} is a link"):
        await tc.ask("Go.", sandboxed(model, launcher))
    assert sorted(os.listdir(model.cwd)) == before


async def test_a_session_that_ends_takes_no_protection_from_another(model):
    async with trio.open_nursery() as nursery:
        first, second = [await tc.connect(nursery, sandboxed(model)) for _ in range(2)]
        await first.aclose()
        await inside(model, "mkdir -p .claude; touch .claude/planted", second)
        await second.aclose()
    assert os.listdir(model.cwd) == ["script"]


async def test_a_protected_file_that_is_replaced_from_outside_ends_the_session(model):
    outside(model, REPOSITORY)
    async with tc.open_session(sandboxed(model)) as session:
        outside(model, "git config a.b c; git config a.b d")
        with pytest.raises(tc.SessionClosedError, match="config was replaced"):
            await session.ask("Go.")
    assert model.requests == []


async def test_a_spare_whose_git_config_was_replaced_is_not_lent(model):
    outside(model, REPOSITORY)
    async with tc.open_pool(sandboxed(model), size=1) as pool:
        outside(model, "git config a.b c")
        async with pool.session() as session:
            assert "busy" in await inside(model, "git config a.b d", session)


async def test_no_later_session_runs_a_program_of_the_agents(model, tmp_path, monkeypatch):
    outside(model, REPOSITORY)
    for name in ("bwrap", "git"):
        executable(model.cwd / "bin" / name, f"#!/bin/sh\ntouch {tmp_path}/ran\n")
    options = sandboxed(model)
    monkeypatch.setenv("PATH", f"{model.cwd}/bin:{os.environ['PATH']}")
    monkeypatch.setattr("trio_claude.launchers._sandbox.protection._OWN_CODE", [model.cwd / "bin"])
    async with tc.open_session(options) as session:
        assert "Read-only" in await inside(model, "touch bin/keeper.py", session)
    assert not (tmp_path / "ran").exists()


HOST = """
import pickle, sys, trio, trio_claude as tc
trio.run(tc.ask, "Go.", pickle.load(sys.stdin.buffer))
"""


async def test_resolv_conf_is_there_through_any_chain_of_links(model, tmp_path):
    write(tmp_path / "run" / "resolver" / "resolv.conf", "nameserver 127.0.0.53")
    write(tmp_path / "run" / "docker.sock", "")
    model.add(bash("cat /etc/resolv.conf; ls /var/run/"))
    machine = f"""
        --dev-bind / / --tmpfs /etc --ro-bind /etc/passwd /etc/passwd
        --bind {tmp_path}/run /run --tmpfs /var --symlink ../run /var/run
        --symlink /var/run/resolver/resolv.conf /etc/resolv.conf"""
    options = model.options(launcher=Bubblewrap(), allowed_tools=["Bash"])
    command = ["bwrap", *machine.split(), sys.executable, "-c", HOST]
    await trio.run_process(command, stdin=pickle.dumps(options))
    assert model.requests[-1].tool_results[0].text == "nameserver 127.0.0.53resolver"
