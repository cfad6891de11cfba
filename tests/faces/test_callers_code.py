"""The caller's plain code runs on the caller's side, where it can stall no session."""

import asyncio
import queue
import sqlite3
import threading
from contextlib import closing

import pytest
import trio

from tests.support import FOREVER, executable
from trio_claude import Hook, Job, Options, ProcessError, aio, sync
from trio_claude.testing import FakeCLI


@pytest.fixture
def rows():
    """Only the thread that made a cursor may read it."""
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = lambda cursor, row: row[0]
        yield lambda: database.execute("VALUES ('a'), ('b'), ('c'), ('d'), ('e')")


def test_jobs_and_progress_stay_in_a_blocking_callers_thread(rows):
    progress = []
    with sync.open_pool(FakeCLI().options(), size=2) as pool:
        with pool.run(rows()) as outcomes:
            assert sorted(outcome.result.text for outcome in outcomes) == list("abcde")
        results = pool.map(rows(), on_progress=lambda *n: progress.append((*n, next(rows()))))
    assert [result.text for result in results] == list("abcde")
    assert progress == [(done, 5, "a") for done in range(1, 6)]


def test_jobs_and_progress_stay_on_the_callers_loop(rows):
    async def main():
        async with aio.open_pool(FakeCLI().options(), size=2) as pool:
            async with pool.run(rows()) as outcomes:
                texts = sorted([outcome.result.text async for outcome in outcomes])
            results = await pool.map(rows(), on_progress=lambda *_: next(rows()))
        return texts, [result.text for result in results]

    assert asyncio.run(main()) == (list("abcde"),) * 2


def test_blocking_jobs_and_progress_may_call_the_library():
    def jobs():
        yield Job(sync.ask("made", options).text)

    options, seen = FakeCLI().options(), []
    with sync.open_pool(options, size=1) as pool:
        with pool.run(jobs()) as outcomes:
            assert [outcome.result.text for outcome in outcomes] == ["made"]
        pool.map(["a"], on_progress=lambda *_: seen.append(sync.ask("seen", options).text))
    assert seen == ["seen"]


def test_async_jobs_and_progress_of_a_blocking_caller_run_under_trio():
    async def jobs():
        await trio.lowlevel.checkpoint()
        yield "a"

    async def on_progress(done, total):
        await trio.lowlevel.checkpoint()
        seen.append((done, total))

    seen = []
    with sync.open_pool(FakeCLI().options(), size=1) as pool:
        with pool.run(jobs()) as outcomes:
            assert [outcome.result.text for outcome in outcomes] == ["a"]
        pool.map(["a"], on_progress=on_progress)
    assert seen == [(1, 1)]


def test_a_blocking_batch_runs_before_it_is_read_and_takes_few_jobs_ahead():
    def jobs():
        while True:
            taken.append(None)
            yield "Go."

    def meet(submitted):
        started.wait(30)

    taken, started = [], threading.Barrier(3)
    hooks = [Hook("UserPromptSubmit", meet)]
    with sync.open_pool(FakeCLI([FOREVER]).options(hooks=hooks), size=2) as pool, pool.run(jobs()):
        started.wait(30)
    assert len(taken) == 3


def test_a_slow_source_does_not_hold_back_outcomes_until_the_pool_is_full():
    def jobs():
        while True:
            taken.append(None)
            yield "Go."
            sync.ask("Time passes.", options)

    taken, options = [], FakeCLI().options()
    with sync.open_pool(options, size=40) as pool, pool.run(jobs()) as outcomes:
        assert next(outcomes).result.text == "Go."
    assert len(taken) < 40


def test_a_stuck_stderr_callback_stalls_no_session_and_delays_no_end(tmp_path):
    def stuck(line):
        lines.put(line)
        release.wait(60)
        lines.put("returned")

    lines, release = queue.SimpleQueue(), threading.Event()
    cli = executable(
        tmp_path / "cli", "#!/bin/sh\necho first >&2\nsleep 0.1\necho last >&2\nexit 3"
    )
    with pytest.raises(ProcessError, match="last"):
        sync.ask("Go.", Options(cli_path=cli, inherit_env=False, stderr=stuck))
    assert (lines.get(timeout=30), lines.empty()) == ("first", True)
    release.set()
