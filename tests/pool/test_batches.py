"""`Pool.run` and its command, mostly with the fake on a virtual clock."""

import asyncio
import itertools
import json
import signal

import pytest
import trio

import trio_claude as tc
from tests.pool.running import run
from tests.support import FOREVER, environment_for, python, run_python, until, write
from trio_claude import aio, sync
from trio_claude.testing import (
    Delay,
    Echo,
    FakeCLI,
    HttpError,
    StructuredOutput,
    ToolCall,
    cancel_everywhere,
)


async def test_jobs_carry_their_own_options(model, tmp_path):
    model.add("In haiku.", StructuredOutput([1]), "Elsewhere.")
    jobs = [
        tc.Job("a", "first", model="haiku"),
        tc.Job("b", output_type=list[int]),
        tc.Job("c", cwd=tmp_path),
        tc.Job("d", cwd=tmp_path / "missing"),
    ]
    first, typed, _, missing = await run(model.options(), jobs)
    assert (first.job.id, first.attempts, "haiku" in model.requests[0].model) == ("first", 1, True)
    assert (typed.result.output(list[int]), typed.cost_usd) == ([1], typed.result.cost_usd)
    assert [str(tmp_path) in str(request.body) for request in model.requests] == [
        False,
        False,
        True,
    ]
    assert isinstance(missing.error, tc.OptionsError)
    with pytest.raises(tc.OptionsError, match="Did you mean 'model'"):
        tc.Job("a", modle="haiku")


async def test_endless_jobs_are_taken_only_as_needed_and_leaving_stops_them(autojump_clock):
    taken = itertools.count()

    async def jobs():
        while True:
            yield tc.Job(f"job {next(taken)}")

    source = jobs()
    async with tc.open_pool(FakeCLI(then=[Delay(1), Echo()]).options(), size=3) as pool:
        async with pool.run(source) as outcomes:
            for _ in range(6):
                await anext(outcomes)
            await trio.sleep(100)
    await source.aclose()
    assert next(taken) == 9


async def test_a_spent_budget_ends_the_remaining_jobs(autojump_clock):
    outcomes = await run(FakeCLI().options(), list("abcde"), budget_usd=0.0025)
    assert [type(outcome.error) for outcome in outcomes[3:]] == [tc.BudgetError] * 2
    assert [outcome.attempts for outcome in outcomes] == [1, 1, 1, 0, 0]


async def test_a_budget_counts_racing_cancelled_and_nested_sessions(autojump_clock):
    async def delegate() -> str:
        return (await tc.ask("Inner.", FakeCLI().options())).text

    budget = tc.Budget(0.0055)
    async with trio.open_nursery() as nursery:
        for _ in range(2):
            nursery.start_soon(tc.ask, "Go.", FakeCLI().options(budget=budget))
    with trio.move_on_after(1):
        await tc.ask("Go.", FakeCLI([["Half", FOREVER]]).options(budget=budget))
    assert budget.spent_usd == pytest.approx(0.003)
    options = FakeCLI([ToolCall("mcp__python__delegate")]).options(
        budget=budget, python_tools=[delegate]
    )
    async with tc.open_session(options) as session:
        await session.ask("Go.")
        assert budget.spent_usd == pytest.approx(0.006)
        for start in (session.ask, session.send):
            with pytest.raises(tc.BudgetError, match="is spent"):
                await start("More.")


@pytest.mark.parametrize("reuse", [False, True])
async def test_a_batch_can_be_cancelled_anywhere(autojump_clock, reuse):
    async def scenario():
        async with tc.open_pool(FakeCLI().options(), size=1, reuse=reuse) as pool:
            async with pool.run(["a", "b", tc.Job("c", cwd="/")]) as outcomes:
                assert len([outcome async for outcome in outcomes if outcome.result]) == 3

    await cancel_everywhere(scenario)


def test_on_the_other_faces():
    async def jobs():
        await asyncio.sleep(0)
        yield "a"

    async def main():
        async with aio.open_pool(FakeCLI().options(), size=1) as pool, pool.run(jobs()) as outcomes:
            return [outcome.result.text async for outcome in outcomes]

    with sync.open_pool(FakeCLI().options(), size=1) as pool, pool.run(["a"]) as outcomes:
        assert [outcome.result.text for outcome in outcomes] == asyncio.run(main()) == ["a"]


BATCH = ("-m", "trio_claude", "batch")


async def test_the_command_is_killed_and_then_does_only_the_rest(model):
    lines = [json.dumps({"id": number, "prompt": f"job {number}"}) for number in range(12)]
    write(model.cwd / "jobs.jsonl", "\ufeff" + "\r\n\r\n".join(lines))
    journal = model.cwd / "done.jsonl"
    command = (*BATCH, "jobs.jsonl", "--journal", journal, "--size", 1, "--reuse")
    model.add(*[Echo()] * 6, FOREVER)
    async with python(*command, cwd=model.cwd, env=environment_for(model)) as first:
        await until(lambda: len(model.requests) == 7)
        first.send_signal(signal.SIGKILL)
    code, out, err = await run_python(model, *command)
    assert [json.loads(line)["text"] for line in out.splitlines()] == [
        f"job {n}" for n in range(12)
    ]
    assert (code, err, len(model.requests)) == (0, "", 13)


@pytest.mark.parametrize(
    ("bad", "says"),
    [
        ("plain text", "not JSON"),
        ('{"id": 2}', '"prompt"'),
        ('{"prompt": "b", "id": 1}', "also on line 1"),
        ('{"prompt": "b", "cwd": "/no/such"}', "does not exist"),
        ('{"prompt": "b", "modle": "x"}', "Did you mean"),
    ],
)
async def test_the_command_checks_every_job_first(model, bad, says):
    stdin = f'{{"prompt": "a", "id": 1}}\n\n{bad}'.encode()
    code, out, err = await run_python(model, *BATCH, "-", stdin=stdin)
    assert (code, out, model.requests, "Line 3" in err, says in err) == (1, "", [], True, True)


async def test_the_command_takes_plain_prompts_and_fails_if_one_does(model):
    model.add("Fine.", HttpError(400))
    code, out, _ = await run_python(model, *BATCH, "-", "--size", 1, stdin=b"one\ntwo\n")
    assert (code, [bool(json.loads(line)["error"]) for line in out.splitlines()]) == (
        1,
        [False, True],
    )
