"""The checkers under asyncio, on its own loop and on uvloop, and with no event loop."""

import asyncio
import os
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress

import pytest
import trio
import uvloop

from tests.support import FOREVER, first_delta
from trio_claude import Hook, Options, aio, sync
from trio_claude._process.launch import prepare
from trio_claude.testing import FakeCLI, ToolCall, _cancel_asyncio, assert_no_leaks
from trio_claude.testing import cancel_everywhere as everywhere


@pytest.fixture(params=[asyncio.run, uvloop.run], ids=["asyncio", "uvloop"])
def run(request):
    return request.param


async def on_the_loop(event):
    await asyncio.sleep(0)


# With this a turn needs the caller's loop, so it cannot be over before the caller has suspended.
WAITS = {"hooks": [Hook("UserPromptSubmit", on_the_loop)]}


async def cancelled(task):
    task.cancel()
    await asyncio.wait([task])


def test_a_clean_scenario_passes_at_every_point(run, run_fake):
    async def double(number: int) -> int:
        return await asyncio.to_thread(lambda: 2 * number)

    script = [ToolCall("mcp__python__double", {"number": 2}), "Four.", ["Working", FOREVER]]
    options = run_fake(FakeCLI(script, strict=True), python_tools=[double])
    finished = []

    async def scenario():
        async with aio.open_session(options) as session:
            assert (await session.ask("one")).text == "Four."
            async with session.turn("two") as turn:
                await first_delta(turn)
        finished.append(True)

    assert run(everywhere(scenario)) >= 2
    assert finished == [True]


def test_a_session_is_usable_after_a_cancelled_region(run):
    caught = []

    async def scenario(cancellable):
        async with aio.open_session(FakeCLI().options(**WAITS)) as session:
            with cancellable as scope:
                await session.ask("first")
            caught.append(scope.cancelled_caught)
            assert asyncio.current_task().cancelling() == 0
            assert (await session.ask("second")).text == "second"

    points = run(everywhere(scenario, region=True))
    assert caught == [True] * points + [False]


def test_a_scenario_may_use_the_real_cli(run, model):
    assert run(everywhere(lambda: aio.ask("Go.", model.options())))
    assert model.requests[-1].prompt == "Go."


def test_every_point_is_tried_once_in_the_scenarios_own_tasks_only(run):
    reached = []

    async def child():
        for _ in range(3):
            await asyncio.sleep(0)
            reached[-1] += 1

    async def scenario():
        reached.append(0)
        async with asyncio.TaskGroup() as group:
            group.create_task(child())

    async def bystander():
        while True:
            await asyncio.create_task(asyncio.sleep(0))

    async def main():
        async with asyncio.TaskGroup() as group:
            alone = await everywhere(child)
            other = group.create_task(bystander())
            points = await everywhere(scenario)
            other.cancel()
        return alone, points

    reached.append(0)
    assert run(main()) == (3, 4)
    assert reached[-1] == 3


def test_the_one_leaky_point_is_named_and_can_be_rerun(run):
    opened = []

    async def scenario():
        await asyncio.sleep(0)
        opened.append(os.open(os.devnull, os.O_RDONLY))
        await asyncio.sleep(0)  # nothing closes it if this is cancelled
        os.close(opened.pop())

    line = scenario.__code__.co_firstlineno + 3
    says = rf"(?s)^\S*outside_trio.py:{line}: .*point 2.*descriptor.*only=2"
    for only in (None, 2):
        with pytest.raises(AssertionError, match=says):
            run(everywhere(scenario, only=only))
        os.close(opened.pop())
    assert run(everywhere(scenario, only=1)) == 1


def test_a_session_that_cancellation_leaves_open_is_caught(run, tmp_path):
    options = FakeCLI().child_options(tmp_path, settings={"model": "x"}, **WAITS)
    blocks = []

    async def scenario():
        session = await (block := aio.open_session(options)).__aenter__()
        blocks.append(block)
        await session.ask("Go.")
        await blocks.pop().__aexit__(None, None, None)

    async def main():
        with pytest.raises(AssertionError) as caught:
            await everywhere(scenario)
        await blocks.pop().__aexit__(None, None, None)
        return str(caught.value)

    report = run(main())
    for leak in ("thread trio-claude", "process ", "descriptor ", "private files /"):
        assert f"\n  {leak}" in report


@pytest.mark.parametrize("region", [False, True])
def test_a_swallowed_cancellation_is_caught(run, region):
    async def careless():
        await asyncio.sleep(0)
        with suppress(asyncio.CancelledError):
            await aio.ask("Go.", FakeCLI().options(**WAITS))

    async def in_a_region(cancellable):
        with cancellable:
            await careless()

    with pytest.raises(AssertionError, match=r"(?s)outside_trio.py:\d+: .*swallowed.*only=2"):
        run(everywhere(in_a_region if region else careless, region=region))


def test_a_scenario_that_hangs_once_cancelled_is_caught(run, monkeypatch):
    async def scenario():
        try:
            await asyncio.sleep(0)
        except asyncio.CancelledError:
            await asyncio.Event().wait()

    monkeypatch.setattr(_cancel_asyncio, "PATIENCE", 0.01)
    with pytest.raises(AssertionError, match=r"(?s)still running.*outside_trio.py.*only=1"):
        run(everywhere(scenario))


def test_a_scenario_that_is_broken_or_cancels_itself(run):
    async def broken():
        raise KeyError

    async def cancels_itself():
        raise asyncio.CancelledError

    async def ignores_its_region(cancellable):
        await asyncio.sleep(0)

    for scenario in (broken, cancels_itself):
        with pytest.raises(AssertionError, match="without being cancelled"):
            run(everywhere(scenario))
    with pytest.raises(AssertionError, match="no scheduling point"):
        run(everywhere(ignores_its_region, region=True))


def test_cancelling_the_checker_ends_its_scenario_and_restores_the_task_factory(run):
    made = []

    def factory(loop, coroutine, **more):
        made.append(coroutine.__name__)
        return asyncio.Task(coroutine, loop=loop, **more)

    async def main():
        async def scenario():
            waiting.set()
            await asyncio.create_task(asyncio.Event().wait())

        loop, waiting = asyncio.get_running_loop(), asyncio.Event()
        loop.set_task_factory(factory)
        checker = asyncio.create_task(everywhere(scenario, only=9))
        await waiting.wait()
        await cancelled(checker)
        assert checker.cancelled()
        assert asyncio.all_tasks() == {asyncio.current_task()}
        assert loop.get_task_factory() is factory

    run(main())
    assert "wait" in made


def test_an_asyncio_task_is_a_leak(run):
    async def main():
        with pytest.raises(AssertionError, match=r"task lingerer \(Event.wait\)"):
            async with assert_no_leaks(grace=0):
                task = asyncio.create_task(asyncio.Event().wait(), name="lingerer")
        await cancelled(task)
        async with assert_no_leaks(grace=60):  # one that is on its way out is given time
            task = asyncio.create_task(asyncio.sleep(0))
        assert task.done()

    run(main())


def test_a_busy_worker_thread_is_a_leak(run):
    began, release = threading.Event(), threading.Event()

    def stuck():
        began.set()
        release.wait()

    async def main():
        try:
            async with assert_no_leaks(grace=0):
                asyncio.get_running_loop().run_in_executor(None, stuck)
                began.wait()
        finally:
            release.set()

    with pytest.raises(AssertionError, match=r"\n  thread \S+ \(in stuck\)"):
        run(main())


OWN_THINGS = """
import asyncio, socket, sys, trio, uvloop
from trio_claude.testing import assert_no_leaks

async def use_the_loop():
    await asyncio.to_thread(trio.run, trio.to_thread.run_sync, int)
    await (await asyncio.create_subprocess_exec("true")).wait()
    ours, theirs = socket.socketpair()
    with theirs:
        _, writer = await asyncio.open_connection(sock=ours)
        writer.close()
        await writer.wait_closed()

async def main():
    async with assert_no_leaks():
        await use_the_loop()

with assert_no_leaks():
    sys.modules[sys.argv[1]].run(main())
"""


@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
def test_idle_workers_and_the_loops_own_descriptors_are_no_leaks(loop):
    """In a new process, since some are made only once."""
    command = [sys.executable, "-W", "error", "-c", OWN_THINGS, loop]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_with_no_loop_a_closed_session_is_clean_and_an_open_one_is_not(run_fake):
    def double(number: int) -> int:
        return 2 * number

    fake = FakeCLI([ToolCall("mcp__python__double", {"number": 2}), "Four."])
    options = run_fake(fake, python_tools=[double])
    with assert_no_leaks():
        assert sync.ask("Go.", options).text == "Four."
    with ExitStack() as stack:
        with pytest.raises(AssertionError, match="thread trio-claude"), assert_no_leaks(grace=0):
            stack.enter_context(sync.open_session(options))


def test_a_plain_with_waits_for_a_thread_that_is_ending(monkeypatch):
    release = threading.Event()
    with assert_no_leaks(grace=60):
        (thread := threading.Thread(target=release.wait, daemon=True)).start()
        monkeypatch.setattr("time.sleep", lambda seconds: release.set())
    assert not thread.is_alive()


def test_only_this_processs_private_files_are_leaks(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    another = os.getpid() * 10
    with assert_no_leaks():
        with monkeypatch.context() as elsewhere:
            elsewhere.setattr(os, "getpid", lambda: another)
            os.mkdir(prepare(Options()).private_dir)
    with pytest.raises(AssertionError, match=f"private files {tmp_path}"), assert_no_leaks():
        os.mkdir(prepare(Options()).private_dir)


async def test_under_trio_an_abandoned_thread_is_no_leak():
    release = threading.Event()
    try:
        with trio.CancelScope() as scope, assert_no_leaks(grace=0):

            def stuck():
                trio.from_thread.run_sync(scope.cancel)
                release.wait()

            await trio.to_thread.run_sync(stuck, abandon_on_cancel=True)
    finally:
        release.set()
    assert scope.cancelled_caught


@pytest.mark.parametrize("flags", [[], ["-p", "no:trio"]], ids=["beside-pytest-trio", "alone"])
def test_the_fixtures_work_in_asyncio_and_plain_tests(pytester, flags):
    pytester.makeconftest('pytest_plugins = ["trio_claude.testing.fixtures"]')
    pytester.makepyfile("""
        import asyncio, pytest, threading
        from trio_claude import aio, sync
        @pytest.mark.asyncio
        async def test_clean(no_leaks, fake_cli, scripted_model, cancel_everywhere):
            async def scenario():
                await asyncio.sleep(0)
                await aio.ask("hi", fake_cli.options())
            assert await cancel_everywhere(scenario)
        @pytest.mark.asyncio(loop_scope="module")
        async def test_leaky(no_leaks):
            asyncio.create_task(asyncio.sleep(1000), name="lingerer")
        def test_plain_clean(no_leaks, fake_cli):
            assert sync.ask("hi", fake_cli.options()).text == "hi"
        def test_plain_leaky(no_leaks):
            threading.Thread(target=threading.Event().wait, name="idler", daemon=True).start()
    """)
    result = pytester.runpytest_subprocess("-p", "no:anyio", *flags)
    result.assert_outcomes(passed=2, failed=2)
    result.stdout.fnmatch_lines(["E *task lingerer*", "E *thread idler*"])
