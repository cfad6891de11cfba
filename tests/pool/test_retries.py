"""What a batch tries again, when it waits, and when it stops."""

import os
import pickle
import re
import signal
import sys
import time
import uuid
from functools import partial
from unittest.mock import Mock

import pytest
import trio

import trio_claude as tc
from tests.pool.running import run
from tests.support import FOREVER, environment_for, read_until, until, write
from trio_claude import sync
from trio_claude.conversations import Conversations, SQLiteStore
from trio_claude.testing import (
    Crash,
    Delay,
    Echo,
    Emit,
    FakeCLI,
    HttpError,
    Thinking,
    ToolCall,
    open_scripted_model,
)


@pytest.mark.parametrize(
    ("fault", "attempts"),
    [(HttpError(529), 3), (HttpError(429), 3), (Crash(), 3), (HttpError(400), 1), (FOREVER, 1)],
    ids=str,
)
async def test_only_what_can_pass_is_retried_and_with_back_off(autojump_clock, fault, attempts):
    options = FakeCLI(then=["Half", fault]).options(max_retries=0)
    [outcome] = await run(options, ["Go."], retries=2, timeout=1)
    assert (outcome.attempts, outcome.result, trio.current_time() >= 3) == (
        attempts,
        None,
        attempts > 1,
    )
    assert outcome.cost_usd == (0 if fault == Crash() else pytest.approx(attempts * 0.001))


async def test_an_overload_passes_with_the_real_cli(model):
    model.add(HttpError(529))
    [outcome] = await run(model.options(max_retries=0), ["Go."], retries=1)
    assert (outcome.result.text, outcome.attempts) == ("Go.", 2)


async def test_a_rate_limit_slows_every_worker(autojump_clock):
    started = {}

    async def note(submitted):
        started.setdefault(submitted.prompt, trio.current_time())
        await trio.sleep(0.1 * (submitted.prompt != "limited"))

    options = FakeCLI(then=HttpError(429)).options(
        max_retries=0, hooks=[tc.Hook("UserPromptSubmit", note)]
    )
    await run(options, ["limited", "beside", "after", "after that"], size=2)
    assert min(started["after"], started["after that"]) >= 1


def limited(seconds, status=429):
    return HttpError(status, headers={"retry-after": str(seconds)})


def usage_limit(seconds):
    headers = {"status": "rejected", "reset": str(int(time.time()) + seconds)}
    headers["representative-claim"] = "five_hour"
    return HttpError(
        429, headers={f"anthropic-ratelimit-unified-{k}": v for k, v in headers.items()}
    )


LOGIN = {"ANTHROPIC_API_KEY": None, "CLAUDE_CODE_OAUTH_TOKEN": "scripted-model-needs-no-login"}
SUBAGENT = ToolCall("Agent", {"description": "job", "prompt": "Inner."})
NO_WATCHDOG = {"env": {**LOGIN, "CLAUDE_CODE_RETRY_WATCHDOG": "0"}}


@pytest.mark.parametrize(
    ("script", "fields", "how"),
    [
        (lambda: [limited(120)], {}, {}),
        (lambda: [limited(120)], {"max_retries": 0}, {}),
        (lambda: [limited(120, 529)], {}, {}),
        (lambda: [limited(120)], {}, {"timeout": 60}),
        (lambda: [SUBAGENT, limited(120)], {}, {}),
        (lambda: [usage_limit(120)], {"env": LOGIN}, {}),
        (lambda: [usage_limit(120)], NO_WATCHDOG, {}),
    ],
    ids=["retry-after", "no-retries", "overload", "timeout", "subagent", "usage", "no-watchdog"],
)
async def test_the_whole_pool_waits_for_as_long_as_it_is_told(model, caplog, script, fields, how):
    model.add(*(script := script()))
    async with tc.open_pool(model.options(**fields), size=2) as pool:
        assert pool.waiting_until is None
        async with pool.run(["a"], retries=2, **how):
            await until(lambda: len(model.requests) == len(script) and is_far_off(pool))
            assert 100 < pool.waiting_until.timestamp() - time.time() < 190
            with trio.move_on_after(1.5):  # which is past the first back-off
                await pool.map(["b"])
    assert (len(model.requests), "wait until" in caplog.text) == (len(script), True)


def is_far_off(pool):
    return pool.waiting_until and pool.waiting_until.timestamp() > time.time() + 60


@pytest.mark.parametrize(
    ("status", "max_retries", "attempts"), [(429, None, 1), (429, 0, 2), (529, 0, 2)]
)
async def test_a_job_goes_on_after_the_wait(model, status, max_retries, attempts):
    times = []
    hook = tc.Hook("Stop", lambda _: times.append(time.monotonic()))
    model.add("First.", limited(3, status))
    options = model.options(max_retries=max_retries, hooks=[hook])
    async with tc.open_pool(options, size=1, reuse=True) as pool:
        async with pool.run(["a", "b"], retries=1) as outcomes:
            _, second = [outcome async for outcome in outcomes]
        assert pool.waiting_until is None
    assert (second.result.text, second.attempts, times[1] - times[0] >= 3) == ("b", attempts, True)


@pytest.mark.parametrize("status", [429, 529])
async def test_max_retries_holds_in_a_batch(status):
    async with open_scripted_model(then=HttpError(status)) as model:
        [outcome] = await run(model.options(max_retries=1), ["a"])
    assert (outcome.error.result.api_error_status, len(model.requests)) == (status, 2)
    assert ("rate limit" in str(outcome.error)) == (status == 429)
    assert pickle.loads(pickle.dumps(outcome.error)).result == outcome.error.result


async def test_a_batch_keeps_the_usual_limit_on_retries(model, tmp_path):
    model.add(HttpError(500))
    await run(model.options(), [tc.Job("a", record_to=tmp_path / "recording")])
    assert re.findall(r'"max_retries": ?(\d+)', (tmp_path / "recording").read_text()) == ["10"]


async def test_a_wait_past_the_timeout_fails_the_attempt_at_once(model):
    model.add(limited(120))
    [outcome] = await run(model.options(), ["a"], timeout=100)
    assert outcome.error.result.api_error_status == 429


@pytest.mark.parametrize("max_retries", [0, 1])
async def test_a_batch_still_falls_back_to_another_model(max_retries):
    def then(request):
        return Echo() if "haiku" in request.model else HttpError(500)

    async with open_scripted_model(then=then) as model:
        options = model.options(model="sonnet", fallback_model="haiku", max_retries=max_retries)
        [outcome] = await run(options, ["a"])
    assert outcome.result.text == "a"


async def test_only_jobs_wait(model):
    async def delegate() -> str:
        async with pool.session() as session:
            with pytest.raises(tc.TurnFailedError, match="429"):
                await session.ask("Inner.")
        return "Refused."

    model.add(ToolCall("mcp__python__delegate"), limited(120), "Done.", Echo(), limited(120))
    async with tc.open_pool(model.options(python_tools=[delegate]), size=2) as pool:
        assert [result.text for result in await pool.map(["a"])] == ["Done."]
    async with tc.open_pool(model.options(), size=1, reuse=True) as pool:
        await pool.map(["a"])
        await delegate()


@pytest.mark.parametrize("overage", [False, True])
async def test_a_usage_limit_is_waited_out_unless_overage_pays(autojump_clock, overage):
    info = {"status": "rejected", "resetsAt": int(time.time()) + 3600, "isUsingOverage": overage}
    limit = Emit({"type": "rate_limit_event", "rate_limit_info": info})
    await run(FakeCLI([[limit, "Done."]]).options(), ["a", "b"])
    assert (3500 < trio.current_time() < 3700) != overage


async def test_an_overload_in_mid_stream_is_retried():
    def then(request):
        first = model.requests[0].headers["x-claude-code-session-id"]
        is_first = request.headers["x-claude-code-session-id"] == first
        return ["Half", Thinking("Hm."), HttpError(529)] if is_first else Echo()

    async with open_scripted_model(then=then) as model:
        [outcome] = await run(model.options(max_retries=0), ["a"], retries=1)
        assert (outcome.result.text, outcome.attempts) == ("a", 2)
        model.requests.clear()
        with pytest.raises(tc.TurnFailedError, match=r"mid-response.*\nThe API is overloaded"):
            await tc.ask("a", model.options(max_retries=0))


BALANCE = HttpError(400, "Your credit balance is too low to access the Anthropic API.")


@pytest.mark.parametrize(
    ("refusal", "env", "advice"),
    [
        (HttpError(401, "invalid x-api-key"), {}, "Check the API key"),
        (Echo(), {"ANTHROPIC_API_KEY": None}, "Check the API key"),
        (HttpError(400, "This organization has been disabled."), {}, "Check the API key"),
        (BALANCE, {}, "Add credit"),
        (HttpError(402), {}, "Add credit"),
        (HttpError(400, "You have reached your specified API usage limits."), {}, "Add credit"),
    ],
    ids=["key", "no-key", "disabled", "balance", "402", "cap"],
)
async def test_a_fault_of_the_account_stops_the_batch(tmp_path, refusal, env, advice):
    jobs, journal, failed = list("abcdef"), tmp_path / "journal", []
    async with open_scripted_model(then=refusal) as model:
        with pytest.raises(tc.TurnFailedError, match=rf"(?s)batch was stopped.*{advice}"):
            async with tc.open_pool(model.options(env=env), size=1) as pool:
                async with pool.run(jobs, retries=3, journal=journal) as outcomes:
                    async for outcome in outcomes:
                        failed.append((outcome.job.prompt, outcome.attempts))
    assert (failed, {r.prompt for r in model.requests} <= {"a"}) == ([("a", 1)], True)
    assert [o.result.text for o in await run(FakeCLI().options(), jobs, journal=journal)] == jobs


async def test_a_stop_lets_a_running_job_end_and_a_waiting_one_go():
    async def then(request):
        if request.prompt == "slow":
            await refused.wait()
            return [Delay(0.5), Echo()]
        refused.set()
        return BALANCE

    refused, ends, (queue, jobs) = trio.Event(), [], trio.open_memory_channel(2)
    async with open_scripted_model(then=then) as model:
        with pytest.raises(tc.TurnFailedError, match="batch was stopped"):
            async with tc.open_pool(model.options(), size=3) as pool, pool.run(jobs) as outcomes:
                await queue.send("slow")
                await until(lambda: model.requests)
                await queue.send("refused")
                async for outcome in outcomes:
                    ends.append(outcome.result and outcome.result.text)
    assert set(ends) == {None, "slow"}


async def test_a_jobs_own_bad_key_stops_no_other(model):
    model.add(BALANCE)
    jobs = [tc.Job("a", env=model.options(env={"ANTHROPIC_API_KEY": "a-tenants"}).env), "b"]
    assert [bool(each.error) for each in await run(model.options(), jobs)] == [True, False]


@pytest.mark.parametrize("variable", ["ANTHROPIC_API_KEY", "UNRELATED"])
async def test_a_jobs_own_rate_limit_holds_back_no_other(model, variable):
    model.add(limited(900))
    async with tc.open_pool(model.options(max_retries=0), size=1) as pool:
        async with pool.run([tc.Job("a", env=model.options(env={variable: "x"}).env)]) as outcomes:
            assert (await anext(outcomes)).error.result.api_error_status == 429
        assert bool(pool.waiting_until) == (variable == "UNRELATED")


async def test_a_watchdog_that_the_program_has_set_is_left_alone(model):
    model.add(limited(120))
    [outcome] = await run(
        model.options(env={"CLAUDE_CODE_RETRY_WATCHDOG": "0"}), ["a"], timeout=100
    )
    assert "Scripted error" in str(outcome.error)


@pytest.mark.parametrize("in_store", [False, True])
@pytest.mark.parametrize("again", ["retry", "restart", "lost"])
async def test_a_job_with_a_session_id_can_be_tried_again(model, tmp_path, in_store, again):
    store, id = SQLiteStore(tmp_path / "db") if in_store else None, str(uuid.uuid4())
    options, jobs = model.options(store=store, max_retries=0), [tc.Job("Go.", session_id=id)]
    model.add(HttpError(529))
    if again != "retry":
        await run(options, jobs, journal=tmp_path / "journal")
    if again == "lost":
        await Conversations(store or model.cwd.parent / "home/.claude").delete(id)
    [outcome] = await run(options, jobs, retries=1, journal=tmp_path / "journal")
    assert (outcome.result.text, outcome.result.session_id) == ("Go.", id)
    for _ in range(2):  # another job may not go on with that conversation
        [other] = await run(options, [tc.Job("No.", session_id=id)], journal=tmp_path / "journal")
        assert "already" in str(other.error)


async def test_a_lease_that_was_not_given_up_is_waited_out(tmp_path, monkeypatch):
    monkeypatch.setattr("trio_claude._pool.batch._FIRST_DELAY", 0.01)
    options = FakeCLI().options(store=SQLiteStore(tmp_path / "db", lease_seconds=1))
    lease = options.store.acquire((await tc.ask("one", options)).session_id)
    [outcome] = await run(options, [tc.Job("two", resume=lease.id)], retries=1)
    options.store.release(lease)
    assert outcome.result.text == "two"


def test_map_gives_the_stop_in_place_of_each_job_that_it_left():
    with open_scripted_model(["First.", BALANCE]) as model:
        with sync.open_pool(model.options(), size=1) as pool:
            first, second, third = pool.map(["a", "b", "c"], collect_errors=True)
            assert pool.waiting_until is None
    assert (first.text, "stopped" in str(second), "stopped" in str(third)) == (
        "First.",
        False,
        True,
    )
    assert len(model.requests) == 2


@pytest.mark.parametrize("method", ["list", "append"])
async def test_a_stores_outage_is_waited_out(tmp_path, monkeypatch, method):
    monkeypatch.setattr("trio_claude.conversations._saver._RETRY_FOR", 0)
    monkeypatch.setattr("trio_claude._pool.batch._FIRST_DELAY", 0.2)
    store, back_at, working = SQLiteStore(tmp_path / "store.db"), 0, getattr(SQLiteStore, method)

    def flaky(*args):
        if time.monotonic() < back_at:
            raise ConnectionError
        return working(*args)

    monkeypatch.setattr(SQLiteStore, method, flaky)
    async with tc.open_pool(FakeCLI().options(store=store), size=2) as pool:
        back_at = time.monotonic() + 1
        async with pool.run(list("abcdef"), retries=4) as outcomes:
            assert sorted([each.result.text async for each in outcomes]) == list("abcdef")


async def test_a_stores_outage_does_not_race_through_the_jobs(tmp_path, monkeypatch):
    async with tc.open_pool(FakeCLI().options(store=SQLiteStore(tmp_path / "db")), size=1) as pool:
        monkeypatch.setattr(SQLiteStore, "list", Mock(side_effect=ConnectionError))
        async with pool.run(list("abcdef")) as outcomes:
            while not (await anext(outcomes)).error:
                pass
            assert pool.waiting_until


async def test_the_commands_progress_says_until_when(model):
    model.add(limited(120))
    ours, theirs = os.openpty()
    command = [sys.executable, "-m", "trio_claude", "batch", "jobs"]
    write(model.cwd / "jobs", "a")
    async with trio.lowlevel.FdStream(ours) as screen, trio.open_nursery() as nursery:
        how = {"stderr": theirs, "cwd": model.cwd, "env": environment_for(model), "check": False}
        process = await nursery.start(partial(trio.run_process, command, **how))
        os.close(theirs)
        await read_until(screen, b"0/1, 0 failed, $0.0000, waiting until 20")
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130
