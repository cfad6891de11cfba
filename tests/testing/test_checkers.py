"""Each checker fails on code that deserves it."""

import os
import signal
import subprocess

import pytest
import trio
import trio.testing

from trio_claude.testing import _leaks, assert_no_leaks, cancel_everywhere


@pytest.mark.parametrize("with_proc", [True, False], ids=["proc", "ps"])
def test_a_process_and_a_zombie_are_leaks(with_proc, monkeypatch):
    if not with_proc:
        monkeypatch.setattr(_leaks, "processes", dict)
    with pytest.raises(AssertionError) as caught, assert_no_leaks():
        alive, dead = subprocess.Popen(["sleep", "30"]), subprocess.Popen(["true"])
        os.waitid(os.P_PID, dead.pid, os.WEXITED | os.WNOWAIT)
    alive.kill()
    alive.wait()
    dead.wait()
    assert f"process {alive.pid}" in str(caught.value)
    assert f"zombie {dead.pid}" in str(caught.value)


def test_an_escaped_daemon_is_a_leak():
    with pytest.raises(AssertionError) as caught, assert_no_leaks():
        pid = int(subprocess.check_output("setsid sleep 30 >/dev/null & echo $!", shell=True))
    os.kill(pid, signal.SIGKILL)
    os.waitpid(pid, 0)
    assert f"process {pid}" in str(caught.value)


def test_a_descriptor_is_a_leak_even_under_a_reused_number(tmp_path):
    before = os.open(os.devnull, os.O_RDONLY)
    with pytest.raises(AssertionError, match=r"descriptor .*forgotten"), assert_no_leaks():
        os.close(before)
        after = os.open(tmp_path / "forgotten", os.O_CREAT)
    os.close(after)
    assert after == before


async def test_a_task_is_a_leak(nursery):
    with pytest.raises(AssertionError, match="task lingerer"):
        async with assert_no_leaks():
            nursery.start_soon(trio.sleep_forever, name="lingerer")


async def test_a_scripted_models_end_of_a_connection_is_no_leak(model):
    async with assert_no_leaks(grace=0):
        port = int(model.url.rpartition(":")[2])
        await (await trio.open_tcp_stream("127.0.0.1", port)).aclose()
        await trio.testing.wait_all_tasks_blocked()


async def test_the_blocks_own_error_is_kept_and_notes_the_leak(nursery):
    with pytest.raises(KeyError) as caught, assert_no_leaks():
        nursery.start_soon(trio.sleep_forever, name="lingerer")
        raise KeyError
    assert "lingerer" in caught.value.__notes__[0]


async def test_every_point_is_tried_once():
    reached = []

    async def scenario():
        reached.append(0)
        for _ in range(3):
            await trio.lowlevel.checkpoint()
            reached[-1] += 1

    assert await cancel_everywhere(scenario) == 3
    assert reached == [0, 1, 2, 3]


async def test_the_one_leaky_point_is_named_and_can_be_rerun():
    opened = []

    async def scenario():
        await trio.lowlevel.checkpoint()
        await trio.lowlevel.checkpoint()
        opened.append(os.dup(0))
        await trio.lowlevel.checkpoint()  # nothing closes it if this is cancelled
        os.close(opened.pop())

    says = r"(?s)^\S*test_checkers.py:\d+: .*point 3.*descriptor.*only=3"
    for only in (None, 3):
        with pytest.raises(AssertionError, match=says):
            await cancel_everywhere(scenario, only=only)
        os.close(opened.pop())
    assert await cancel_everywhere(scenario, only=2) == 1


async def test_a_region_shows_state_that_cancellation_corrupts():
    async def scenario(cancellable):
        accounts = [1, 0]
        with cancellable:
            accounts[0] -= 1
            await trio.lowlevel.checkpoint()
            accounts[1] += 1
        assert sum(accounts) == 1

    with pytest.raises(AssertionError, match="only=1"):
        await cancel_everywhere(scenario, region=True)


async def test_a_scenario_that_is_broken_endless_or_never_cancellable():
    async def broken():
        raise KeyError

    async def endless():
        while True:
            await trio.lowlevel.checkpoint()

    async def ignores_its_region(cancellable):
        await trio.lowlevel.checkpoint()

    with pytest.raises(AssertionError, match="without being cancelled"):
        await cancel_everywhere(broken)
    with pytest.raises(AssertionError, match="more than 5"):
        await cancel_everywhere(endless, limit=5)
    with pytest.raises(AssertionError, match="no scheduling point"):
        await cancel_everywhere(ignores_its_region, region=True)


def test_the_fixtures_work_in_a_users_project(pytester):
    pytester.makeini("[pytest]\ntrio_mode = true")
    pytester.makeconftest('pytest_plugins = ["trio_claude.testing.fixtures"]')
    pytester.makepyfile("""
        import os, trio, trio_claude
        async def test_clean(fake_cli, scripted_model, no_leaks, cancel_everywhere):
            fake_cli.add("scripted")
            assert (await trio_claude.ask("hi", fake_cli.options())).text == "scripted"
            assert await cancel_everywhere(lambda: trio_claude.ask("hi", fake_cli.options()))
        async def test_its_nursery_is_cancelled_first(no_leaks, nursery):
            nursery.start_soon(trio.sleep_forever)
        async def test_leaky(no_leaks):
            os.dup(0)
    """)
    result = pytester.runpytest_subprocess("-p", "no:anyio")
    result.assert_outcomes(passed=2, failed=1)
    assert "descriptor" in result.stdout.str()


def test_other_projects_do_not_even_import_the_fixtures(pytester):
    pytester.makepyfile("import sys\ndef test_it(): assert 'trio_claude' not in sys.modules")
    pytester.runpytest_subprocess().assert_outcomes(passed=1)
