"""What a pool does with each kind of source of jobs."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import trio_claude as tc
from tests.faces.driving import CtrlC, Prompts, collect, drive, on_every_face, until
from trio_claude import sync
from trio_claude.testing import FakeCLI


async def run_all(pool, jobs, **limits):
    async with pool.run(jobs, **limits) as outcomes:
        return await collect(outcomes)


@pytest.mark.parametrize("lone", ["Go.", tc.Job("Go.")], ids=["prompt", "job"])
@on_every_face
async def test_a_lone_job_is_refused(face, lone):
    async with face.open_pool(FakeCLI().options(), size=1) as pool:
        with pytest.raises(TypeError, match="takes a list"):
            await run_all(pool, lone)


@on_every_face
async def test_a_list_is_checked_before_any_of_its_jobs_runs(face):
    fake = FakeCLI()
    async with face.open_pool(fake.options(), size=1) as pool:
        with pytest.raises(TypeError):
            await run_all(pool, ["Go.", 5])
    assert fake.prompts == []


@on_every_face
async def test_lazy_jobs_keep_to_the_timeout_the_budget_and_the_journal(face, tmp_path):
    fake, journal = FakeCLI(), tmp_path / "done"
    async with face.open_pool(fake.options(hooks=Prompts().hooks), size=1) as pool:
        first = await run_all(pool, iter("abc"), budget_usd=0.0015, journal=journal)
        assert [type(each.error) for each in first] == [type(None), type(None), tc.BudgetError]
        await run_all(pool, iter("abc"), journal=journal)
        assert fake.prompts == ["a", "b", "c"]
        [late] = await run_all(pool, iter(["Slow."]), timeout=0.02)
        assert type(late.error) is tc.TurnTimeoutError


@on_every_face
async def test_each_outcome_that_is_taken_lets_one_more_job_start(face):
    fake = FakeCLI()
    async with face.open_pool(fake.options(), size=1) as pool, pool.run(list("abcd")) as outcomes:
        await anext(outcomes)
        await until(lambda: "b" in fake.prompts)
        await pool.map(["Time passes."] * 3)
    assert fake.prompts == ["a", "b", *["Time passes."] * 3]


def test_a_slow_source_yields_to_an_outcome_and_then_fills_every_session(tmp_path):
    def jobs():
        yield "Done before."
        sync.ask("Time passes.", FakeCLI().options())
        yield from "abcd"

    def meet(submitted):
        if submitted.prompt != "Done before.":
            all_running.wait(30)

    all_running, journal = threading.Barrier(4), tmp_path / "done"
    options = FakeCLI().options(hooks=[tc.Hook("UserPromptSubmit", meet)])
    with sync.open_pool(options, size=4) as pool:
        with pool.run(["Done before."], journal=journal) as outcomes:
            list(outcomes)
        with pool.run(jobs(), journal=journal) as outcomes:
            assert next(outcomes).result.text == "Done before."
            assert sorted(outcome.result.text for outcome in outcomes) == list("abcd")


def test_ctrl_c_in_a_source_as_its_batch_is_entered_stops_the_jobs():
    def jobs():
        yield "Slow."
        drive(until(lambda: prompts.held))
        raise CtrlC

    prompts = Prompts()
    with sync.open_pool(FakeCLI().options(hooks=prompts.hooks), size=1) as pool:
        batch = pool.run(jobs())  # held, since dropping it would stop them too
        with pytest.raises(CtrlC), batch:
            pytest.fail("The block was entered.")
        assert prompts.let_go == 1


def test_threads_may_share_the_outcomes_of_a_slow_source():
    def jobs():
        for prompt in "abcdefgh":
            sync.ask("Time passes.", FakeCLI().options())
            yield prompt

    with sync.open_pool(FakeCLI().options(), size=2) as pool, pool.run(jobs()) as outcomes:
        with ThreadPoolExecutor() as threads:
            shares = threads.map(list, [outcomes] * 3)
    assert sorted(each.result.text for share in shares for each in share) == list("abcdefgh")
