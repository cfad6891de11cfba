"""Each way in which a start can fail has its own message, and leaves nothing behind."""

import json
import logging
import os
import resource
import stat
import tempfile
import uuid

import pytest

import trio_claude as tc
from tests.options.test_options import SECRETIVE
from tests.support import ASSISTANT, RESULT, executable
from trio_claude._process.launch import prepare
from trio_claude.testing import ControlReply, Crash, FakeCLI, Hang, assert_no_leaks


@pytest.fixture(autouse=True)
def private_files(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    yield lambda: list(tmp_path.glob("trio-claude-*/*"))
    assert not list(tmp_path.glob("trio-claude-*"))


async def refused(options, kind, says):
    async with assert_no_leaks():
        with pytest.raises(kind, match=says) as caught:
            await tc.ask("hi", options.replace(settings={"model": "sonnet"}))
    return caught.value


async def test_file_that_is_not_executable(tmp_path):
    (tmp_path / "claude").touch()
    await refused(tc.Options(cli_path=tmp_path / "claude"), tc.CLINotFoundError, r"chmod \+x")


async def test_file_that_is_no_program(tmp_path):
    cli = executable(tmp_path / "claude", "junk")
    await refused(tc.Options(cli_path=cli), tc.CLINotFoundError, "Exec format error")


async def test_script_that_needs_node_when_there_is_none(tmp_path):
    cli = executable(tmp_path / "claude", "#!/usr/bin/env node\n")
    options = tc.Options(cli_path=cli, env={"PATH": str(tmp_path)})
    await refused(options, tc.CLINotFoundError, "Install Node.js")


async def test_bad_cwd(model, tmp_path):
    await refused(
        model.options(cwd=tmp_path / "gone"), tc.OptionsError, "cwd .*gone does not exist"
    )


async def test_argument_too_long_for_the_system(model):
    await refused(model.options(extra_args={"name": "x" * 200_000}), tc.OptionsError, "Shorten")


async def test_unwritable_recording(run_fake, tmp_path):
    options = run_fake(FakeCLI(), record_to=tmp_path / "no" / "file")
    await refused(options, tc.OptionsError, "record_to")


@pytest.mark.parametrize(
    "quirk",
    [
        {},
        {"control": {"initialize": ControlReply({})}},
        {"startup": Crash(1, "error: unknown option '--permission-mode'")},
    ],
    ids=["in-handshake", "by-version-flag", "rejects-our-flags"],
)
async def test_version_too_old(run_fake, quirk):
    fake = FakeCLI(version="2.1.99", **quirk)
    await refused(run_fake(fake), tc.CLIVersionError, r"2\.1\.99 is too old: 2\.1\.285")
    assert fake.prompts == []


async def test_bad_flag_shows_the_clis_stderr(model):
    options = model.options(extra_args={"no-such-flag": None})
    error = await refused(options, tc.ProcessError, "unknown option '--no-such-flag'")
    assert error.exit_code == 1


async def test_unknown_resume_id(model):
    wanted = str(uuid.uuid4())
    await refused(model.options(resume=wanted), tc.ProcessError, f"could not resume '{wanted}'")


async def test_handshake_timeout(run_fake):
    options = run_fake(FakeCLI(startup=Hang()), startup_timeout=0.2)
    await refused(options, tc.ControlError, "handshake.*startup_timeout")


async def test_a_refused_handshake_shows_the_clis_stderr(tmp_path):
    fake = FakeCLI(control={"initialize": ControlReply(error="No.")}).install(tmp_path)
    cli = executable(tmp_path / "noisy", f'#!/bin/sh\necho Warning >&2\nexec {fake} "$@"\n')
    options = tc.Options(cli_path=cli, inherit_env=False)
    await refused(options, tc.ControlError, "handshake.*No.\nIts stderr ended with:\nWarning$")


async def test_windows_is_pointed_to_wsl(monkeypatch):
    monkeypatch.setattr("trio_claude._process.child.POSIX", False)
    await refused(tc.Options(), tc.ClaudeError, "WSL")


async def test_running_out_of_descriptors(tmp_path):
    options = FakeCLI().child_options(tmp_path)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    async with assert_no_leaks():
        free = [os.dup(0) for _ in range(4)]
        for fd in free:
            os.close(fd)
        resource.setrlimit(resource.RLIMIT_NOFILE, (free[-1] + 1, limits[1]))
        try:
            with pytest.raises(tc.ProcessError, match="ulimit"):
                await tc.ask("hi", options)
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)


async def test_a_fake_of_two_lines_is_enough(tmp_path):
    reply = '{"type":"control_response","response":{"subtype":"success","request_id":"req-1"}}'
    script = (
        f"#!/bin/sh\nread _ || exit\necho '{reply}'\nread _\necho '{(ASSISTANT + RESULT).decode()}'"
    )
    async with tc.query("hi", tc.Options(cli_path=executable(tmp_path / "cli", script))) as turn:
        assert [message.text async for message in turn] == ["Hello", "Done"]
    assert turn.result.cost_usd == 0.01


def test_environment(monkeypatch):
    for name in ("CLAUDECODE", "KEPT", "REMOVED"):
        monkeypatch.setenv(name, "1")
    env = prepare(tc.Options(env={"REMOVED": None, "ADDED": "2"})).env
    assert (env["KEPT"], env["ADDED"]) == ("1", "2")
    assert not {"CLAUDECODE", "REMOVED"} & set(env)
    assert "KEPT" not in prepare(tc.Options(inherit_env=False)).env


def test_no_value_can_become_a_flag():
    evil = "--dangerously-skip-permissions"
    options = tc.Options(
        model=evil, resume=evil, tools=[evil], extra_args={"name": evil, "x": None}
    )
    args = prepare(options).args
    assert evil not in args
    assert {f"--model={evil}", f"--name={evil}", "--x", "--permission-mode=default"} <= set(args)


async def test_secrets_stay_out_of_argv_and_logs(tmp_path, private_files, caplog):
    caplog.set_level(logging.DEBUG, "trio_claude")
    status = {"mcpServers": [{"name": "b", "status": "failed", "config": "hunter2"}]}
    fake = FakeCLI(control={"mcp_status": ControlReply(status)})
    options = SECRETIVE.replace(
        cli_path=fake.install(tmp_path), extra_args={}, system_prompt="hunter2"
    )
    async with tc.open_session(options) as session:
        assert "hunter2" not in repr(await session.mcp_status())
        await session.ask("traced prompt")
        files = {path.name: path for path in private_files()}
        assert {stat.S_IMODE(path.stat().st_mode) for path in files.values()} == {0o600}
        assert stat.S_IMODE(files["settings.json"].parent.stat().st_mode) == 0o700
        servers = json.loads(files["mcp-config.json"].read_text())["mcpServers"]
    assert servers["c"] == {
        "type": "sse",
        "url": "https://host/sse",
        "headers": {"Auth": "hunter2"},
    }
    assert "hunter2" not in str(fake.launches) + caplog.text
    for traced in ("< control_request req-1 initialize", "traced prompt", '> {"type":"result"'):
        assert traced in caplog.text


async def test_stderr_is_always_drained_and_its_tail_is_bounded(run_fake):
    lines = []
    fake = FakeCLI([Crash(7, "noise\n" * 100_000 + "last words")])
    with pytest.raises(tc.ProcessError, match="last words") as caught:
        await tc.ask("hi", run_fake(fake, stderr=lines.append))
    assert len(caught.value.stderr) <= 8192
    assert lines == ["noise"] * 100_000 + ["last words"]


async def test_a_raising_stderr_callback_comes_out_bare(run_fake):
    with pytest.raises(ZeroDivisionError):
        await tc.ask("hi", run_fake(FakeCLI([Crash(1, "x\n")]), stderr=lambda line: 1 / 0))
