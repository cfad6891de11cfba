"""Nothing outlives the block: with the real CLI, real daemons and real signals."""

import os
import pickle
import resource
import signal
import sys
from pathlib import Path

import pytest
import trio

import trio_claude as tc
from tests.support import FOREVER, bash, exists, first_delta, pid_in, python, running, until
from trio_claude._process import keeper, process
from trio_claude.testing import Crash, Daemon, FakeCLI, Hang, IgnoreSignals, assert_no_leaks

MCP_SERVER = Path(__file__).parent.parent / "callbacks" / "mcp_server.py"
DAEMONS = {
    "nohup": "nohup sleep 300",
    "setsid": "setsid sleep 300",
    "clean": "env -i /usr/bin/setsid /bin/sleep 300",
    "stubborn": "setsid sh -c 'trap \"\" TERM; sleep 300'",
}
START_DAEMONS = "\n".join(f"{how} >/dev/null 2>&1 & echo $! > {n}" for n, how in DAEMONS.items())
BUSY = "echo $$ > shell; sleep 300"

HOST = """
import os, pickle, sys, time, trio, trio_claude
async def main():
    async with trio_claude.open_session(pickle.load(sys.stdin.buffer)) as session:
        if "fork" in sys.argv and (copy := os.fork()) == 0:
            os.read(0, 1)
            os._exit(0)
        open("cli", "w").write(str(session.pid))
        await session.ask("Go.")
try:
    trio.run(main)
except KeyboardInterrupt:
    sys.exit(42)
"""


def busy_agent(model, **fields):
    model.add(bash(START_DAEMONS), bash(BUSY))
    return model.options(can_use_tool=allow, **fields)


async def allow(request):
    return tc.Allow()


async def everything_started(model):
    pids = [await pid_in(model.cwd / name) for name in ("shell", *DAEMONS)]
    assert all(map(running, pids))
    return pids


@pytest.mark.parametrize("ending", ["return", "raise", "cancel", "SIGKILL", "SIGSTOP"])
async def test_daemons_and_mcp_children_are_gone(model, ending):
    server = tc.McpStdioServer(sys.executable, [MCP_SERVER, model.cwd / "helper"])
    options = busy_agent(model, mcp_servers={"tools": server})
    expected = {"raise": ZeroDivisionError, "SIGKILL": tc.ProcessError}.get(ending)
    raised = None
    async with assert_no_leaks():
        try:
            with trio.CancelScope() as scope:
                async with tc.open_session(options) as session:
                    await session.send("Go.")
                    pids = await everything_started(model)
                    pids += [session.pid, await pid_in(model.cwd / "helper")]
                    if ending == "raise":
                        raise ZeroDivisionError
                    if ending == "cancel":
                        scope.cancel()
                    elif ending.startswith("SIG"):
                        os.kill(session.pid, getattr(signal, ending))
                    if ending == "SIGKILL":
                        await until(lambda: not exists(session.pid))
        except Exception as error:
            raised = type(error)
        assert not any(map(exists, pids))
    assert raised is expected


@pytest.mark.parametrize(
    ("number", "how"), [(signal.SIGINT, ""), (signal.SIGKILL, ""), (signal.SIGKILL, "fork")]
)
async def test_host_interrupted_or_killed(model, tmp_path, number, how):
    options = busy_agent(model, settings={"model": "sonnet"})
    options = options.replace(can_use_tool=None, permission_mode="bypassPermissions")
    options = options.with_env(IS_SANDBOX="1")  # or the CLI refuses that mode to root
    env = {"TMPDIR": str(tmp_path)}
    async with python("-c", HOST, how, cwd=model.cwd, env=env, start_new_session=True) as host:
        await host.stdin.send_all(pickle.dumps(options))
        pids = [*await everything_started(model), await pid_in(model.cwd / "cli")]
        its_keeper = keeper.processes()[pids[-1]][1]
        assert list(tmp_path.iterdir())
        if number == signal.SIGINT:
            os.killpg(host.pid, number)  # as a terminal does
            assert await host.wait() == 42
        else:
            host.kill()
            await until(lambda: not running(its_keeper))
        assert not any(map(exists, pids))
        assert not list(tmp_path.iterdir())


async def test_cli_that_ignores_everything_is_killed_with_its_daemon(tmp_path):
    fake = FakeCLI([[IgnoreSignals(), Daemon(), "stuck", Hang()]])
    async with assert_no_leaks():
        with trio.CancelScope() as scope:
            async with tc.query("hi", fake.child_options(tmp_path)) as turn:
                await until(lambda: fake.daemons)
                scope.cancel()
                await turn.wait()
        assert not exists(fake.daemons[0])
    assert turn.result is None


async def test_stopped_cli_fails_its_turn_and_is_reaped(model):
    model.add(["Working", FOREVER])
    async with assert_no_leaks(), tc.open_session(model.options(interrupt_timeout=0.2)) as session:
        async with session.turn("Go.") as turn:
            await first_delta(turn)
            os.kill(session.pid, signal.SIGSTOP)
        with pytest.raises(tc.SessionClosedError, match="ignored an interrupt"):
            await session.ask("Again.")
        assert not exists(session.pid)


@pytest.mark.parametrize(("number", "code"), [("SIGINT", 0), ("SIGTERM", 143), ("SIGKILL", -9)])
async def test_an_outside_signal_is_a_process_error(model, number, code):
    model.add(["Working", FOREVER])
    async with tc.open_session(model.options()) as session, session.turn("Go.") as turn:
        await first_delta(turn)
        os.kill(session.pid, getattr(signal, number))
        with pytest.raises(tc.ProcessError) as caught:
            await turn.wait()
    assert caught.value.exit_code == code


async def test_without_a_subreaper_the_cli_and_its_commands_still_end(model, monkeypatch):
    monkeypatch.setattr(process, "SUBREAPER", False)
    model.add(bash(BUSY))
    async with tc.open_session(model.options(can_use_tool=allow)) as session:
        await session.send("Go.")
        shell = await pid_in(model.cwd / "shell")
    assert not exists(session.pid)
    assert not running(shell)


async def test_without_a_subreaper_a_daemon_holding_stdout_delays_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(process, "SUBREAPER", False)
    fake = FakeCLI([[Daemon(), Crash(3, "bye")]])
    try:
        with pytest.raises(tc.ProcessError, match="bye"):
            await tc.ask("hi", fake.child_options(tmp_path))
        assert running(fake.daemons[0]), "the stated limit of systems other than Linux"
    finally:
        os.kill(fake.daemons[0], signal.SIGKILL)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
async def test_a_signal_to_the_keeper_ends_the_cli(model, number):
    async with tc.open_session(model.options()) as session:
        os.kill(keeper.processes()[session.pid][1], number)
        await until(lambda: not running(session.pid))
        with pytest.raises(tc.ProcessError):
            await session.ask("Go.")


async def test_more_than_1024_open_descriptors(tmp_path):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(limits[0], 2048), limits[1]))
    ballast = [os.dup(0) for _ in range(1100)]
    try:
        fake = FakeCLI([[Daemon(), "fine"]])
        assert (await tc.ask("hi", fake.child_options(tmp_path))).text == "fine"
        assert not exists(fake.daemons[0])
    finally:
        for fd in ballast:
            os.close(fd)
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


async def test_children_are_found_on_a_kernel_without_the_children_file(monkeypatch):
    def no_children_file(path, mode):
        return open(f"{path}.missing" if path.endswith("children") else path, mode)

    monkeypatch.setattr(keeper, "open", no_children_file, raising=False)
    async with python("-c", "input()") as child:
        assert child.pid in keeper.children(os.getpid())
