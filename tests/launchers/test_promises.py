"""The promises hold through each launcher: real bwrap, a real sshd, and a plain prefix."""

import os
import pickle
import re
import signal
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

import pytest
import trio

import trio_claude as tc
from tests.support import (
    FOREVER,
    bash,
    executable,
    first_delta,
    is_oldest_cli,
    needs,
    python,
    until,
    write,
)
from trio_claude._process.keeper import processes
from trio_claude._process.version import ask_version
from trio_claude.conversations import SQLiteStore
from trio_claude.launchers import SSH, Bubblewrap, Remote
from trio_claude.testing import FakeCLI, Flood, ToolCall, assert_no_leaks

BUSY = bash("(setsid sleep 300 >/dev/null 2>&1 &); touch busy; sleep 300")


def holding(text, file):
    """The processes with this text in that file of theirs. A sandbox has pids of its own."""
    found = []
    for pid in processes():
        with suppress(OSError):
            found += [pid] * (text.encode() in Path(f"/proc/{pid}/{file}").read_bytes())
    return found


def marked(model, launcher, **fields):
    """Options, and a function that lists what is left of their session."""
    mark = uuid.uuid4().hex
    options = model.options(
        launcher=launcher,
        env={"MARK": mark},
        allowed_tools=["Bash"],
        settings={"x": mark},
        **fields,
    )

    def left():
        with suppress(OSError):
            files = [p for p in Path("/tmp").glob("trio-claude-*/*.json") if mark in p.read_text()]
            return holding(mark, "environ") + files
        return True

    return options, left


async def test_a_cancelled_turn_reports_its_cost_and_the_block_leaves_nothing(model, launcher):
    model.add(BUSY, "next", ["Working", FOREVER])
    options, left = marked(model, launcher)
    with trio.CancelScope() as whole:
        async with tc.open_session(options) as session:
            async with session.turn("Go.") as turn:
                await until((model.cwd / "busy").exists)
            assert turn.result.interrupted and turn.result.cost_usd > 0
            assert (await session.ask("next")).text == "next"
            assert len(left()) >= 2
            assert not holding(options.env["MARK"], "cmdline")
            async with session.turn("Go on.") as turn:
                await first_delta(turn)
                whole.cancel()
                await turn.wait()
    assert left() == []
    if turn.result or not is_oldest_cli(session):  # which may exit before it writes one
        assert turn.result.interrupted
    await tc.ask("Back.", options.replace(resume=session.session_id))
    assert "Go on." in str(model.requests[-1].body)


async def test_cancelling_at_any_stage_of_the_start_leaves_nothing(model, launcher):
    options, left = marked(model, launcher)
    for delay in (0, 0.01, 0.03, 0.06, 0.1, 0.2, 0.4):
        with trio.move_on_after(delay):
            async with tc.open_session(options):
                await trio.sleep_forever()
        assert left() == []


HOST = """
import pickle, sys, trio, trio_claude as tc
trio.run(tc.ask, "Go.", pickle.load(sys.stdin.buffer))
"""


async def test_a_killed_host_leaves_nothing(model, launcher):
    model.add(BUSY)
    options, left = marked(model, launcher)
    async with python("-c", HOST) as host:
        await host.stdin.send_all(pickle.dumps(options))
        await until((model.cwd / "busy").exists)
    await until(lambda: not left())


async def test_text_stays_text_and_callbacks_run_here(model, launcher, monkeypatch):
    async def where() -> int:
        return os.getpid()

    monkeypatch.setenv("HOST_SECRET", "hunter2")
    monkeypatch.setenv("CLAUDE_CODE_OURS", "crossed")
    odd = "a b 'c' \"d\" $HOME;\né"
    (cwd := model.cwd / odd).mkdir()
    model.add([bash('pwd; echo "$ODD"; env'), ToolCall("mcp__python__where")])
    options = model.options(
        launcher=launcher,
        cwd=cwd,
        env={"ODD": odd},
        inherit_env=True,
        python_tools=[where],
        can_use_tool=lambda request: tc.Allow(),
    )
    await tc.ask(odd + "x" * 600_000, options)
    printed, pid = (told.text for told in model.requests[1].tool_results)
    assert (printed.startswith(f"{cwd}\n{odd}\n"), pid) == (True, str(os.getpid()))
    assert ("hunter2" in printed, "crossed" in printed) == (False, True)
    assert model.requests[0].prompt == odd + "x" * 600_000


async def test_pools_stores_and_checks_work_through_it(model, launcher, tmp_path):
    options = model.options(
        launcher=launcher, store=SQLiteStore(tmp_path / "db"), tools=["Bash", "Read"]
    )
    model.add(bash("seq 30000"))
    async with tc.open_pool(options.allow_tools("Bash"), size=1) as pool:
        [result] = await pool.map(["Go."])
    resumed = options.replace(resume=result.session_id).with_env(HOME=str(tmp_path))
    async with tc.open_session(resumed) as session:
        await session.ask("Back.")
        path = re.search(r"saved to: (/\S+?\.txt)", str(model.requests[-1].body))[1]
        model.add(ToolCall("Read", {"file_path": path, "offset": 29999, "limit": 2}))
        await session.ask("Read it.")
    assert "30000" in model.requests[-1].tool_results[0].text
    with pytest.raises(tc.OptionsError, match="ignore all of Options.settings"):  # noqa: RUF043
        await tc.ask("Go.", options.replace(settings={"permissions": {"deny": "Bash"}}))


async def test_the_cli_gets_the_end_of_its_stdin(model, launcher):
    script = "#!/bin/sh\ntrap '' INT; cat >/dev/null; touch ended; echo 2.1.300\n"
    options = model.options(launcher=launcher, cli_path=executable(model.cwd / "cli", script))
    assert await ask_version(options) == "2.1.300"
    (model.cwd / "ended").unlink(missing_ok=True)
    with pytest.raises(tc.ControlError):
        await tc.ask("Go.", options.replace(startup_timeout=1))
    assert (model.cwd / "ended").exists()


@needs("bwrap")
async def test_what_the_sandbox_can_see_and_change(model, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("secret", "shown/a", "open/a"):
        write(tmp_path / name, f"text of {name}")
    outside = f"/usr/{uuid.uuid4().hex}"
    targets = [outside, f"{tmp_path}/shown/a", f"{tmp_path}/new", f"{tmp_path}/open/b", "in"]
    model.add(
        [ToolCall("Read", {"file_path": f"{tmp_path}/{name}"}) for name in ("secret", "shown/a")],
        [ToolCall("Write", {"file_path": str(model.cwd / t), "content": "x"}) for t in targets],
        bash(f"mount -o remount,rw /usr; touch {outside}; cat {tmp_path}/secret"),
    )
    launcher = Bubblewrap(writable=[tmp_path / "open"], readable=[tmp_path / "shown"])
    options = model.options(launcher=launcher, allowed_tools=["Read", "Write", "Bash"])
    async with assert_no_leaks():
        await tc.ask("Go.", options)
    seen = str(model.requests[-1].body)
    assert ("text of secret" in seen, "text of shown/a" in seen) == (False, True)
    written = [(model.cwd / t).exists() and (model.cwd / t).read_text() == "x" for t in targets]
    assert written == [False, False, False, True, True]
    with pytest.raises(tc.OptionsError, match="your whole HOME"):
        await tc.ask("Go.", options.replace(cwd=tmp_path))


@pytest.mark.parametrize("fault", ["missing", "refusing"])
async def test_without_a_sandbox_the_agent_does_not_run(model, tmp_path, monkeypatch, fault):
    options = model.options(launcher=Bubblewrap())
    if fault == "refusing":
        executable(tmp_path / "bwrap", "#!/bin/sh\necho 'bwrap: No permissions' >&2; exit 1\n")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(tc.ProcessError, match="user namespaces") as caught:
        await tc.ask("Go.", options)
    assert ("No permissions" in str(caught.value), model.requests) == (fault == "refusing", [])


@needs("ssh", "sshd")
async def test_each_way_in_which_ssh_cannot_start_is_named(model, login):
    host, args = login
    without_key = [*(arg for arg in args if "IdentityFile" not in arg), "-oIdentityFile=none"]
    for fields, kind, says in [
        ({"launcher": SSH(host, without_key)}, tc.ProcessError, "Permission denied"),
        (
            {"launcher": SSH(host, ["-oUserKnownHostsFile=none", *args])},
            tc.ProcessError,
            "Host key",
        ),
        ({"launcher": SSH(host, args, "no such")}, tc.ProcessError, "start Python(?s:.*)not found"),
        ({"cli_path": "/no/claude"}, tc.CLINotFoundError, "/no/claude on the far side"),
        ({"cwd": "/no/such"}, tc.OptionsError, "Cannot enter cwd /no/such"),
    ]:
        with pytest.raises(kind, match=says):
            await tc.ask("Go.", model.options(**{"launcher": SSH(host, args), **fields}))
    with pytest.raises(tc.OptionsError, match="Put options in args"):
        SSH("-oProxyCommand=true")


@needs("ssh", "sshd")
@pytest.mark.parametrize(
    ("number", "says"), [(signal.SIGKILL, "was lost"), (signal.SIGSTOP, "silent for 1.5 s")]
)
async def test_a_dead_or_silent_link_ends_both_sides(model, login, number, says):
    model.add(BUSY)
    tag = f"HostKeyAlias=[127.0.0.1]:{login[1][-1].partition('=')[2]}"
    options, left = marked(model, SSH(login[0], [*login[1], "-o", tag], silence_timeout=1.5))
    async with tc.open_session(options) as session, session.turn("Go.") as turn:
        await until((model.cwd / "busy").exists)
        [client] = holding(tag, "cmdline")
        os.kill(client, number)
        if number == signal.SIGSTOP:  # with this loop blocked too, the far side is on its own
            while left():
                time.sleep(0.05)  # noqa: ASYNC251
        with pytest.raises(tc.ProcessError, match=says):
            await turn.wait()
    await until(lambda: not left())


async def test_neither_a_busy_host_nor_a_stalled_reader_is_taken_for_dead(tmp_path):
    launcher = Remote(["env"], sys.executable, silence_timeout=2)
    fake = FakeCLI([Flood(3000)])
    options = fake.child_options(tmp_path, launcher=launcher, max_buffered_bytes=50_000)
    async with tc.open_session(options) as session:
        time.sleep(1.2)  # noqa: ASYNC251
        async with session.turn("Go.") as turn:
            await trio.sleep(2.5)
            assert turn.result is None
            assert len([text async for text in turn.text_stream()]) == 3000
