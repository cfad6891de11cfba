"""Done means done: a journal gives a whole answer back, to its own job alone."""

import json
import os
import resource
import shutil
import tempfile
import tracemalloc
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
import trio
import trio.testing
from hypothesis import given, settings
from hypothesis import strategies as st

import trio_claude as tc
from tests.pool.legacy_jobs import UNFINISHED
from tests.pool.running import run
from tests.support import bash, write
from trio_claude.testing import (
    FakeCLI,
    HttpError,
    StructuredOutput,
    TokenCap,
)


async def test_a_restart_does_only_the_rest_and_counts_the_earlier_cost(tmp_path):
    journal, fake = tmp_path / "journal", FakeCLI([["whole ", TokenCap()]])
    jobs = [tc.Job("a", 1), "same", "same", tc.Job("b", "b", output_type=list[int]), tc.Job("c")]
    first = await run(fake.options(), jobs[:2], journal=journal)
    await run(FakeCLI(then=["Half", HttpError(400)]).options(), jobs[3:4], journal=journal)
    with journal.open("ab") as file:
        file.write(b'{"version":1,"id":"torn')
    fake = FakeCLI()
    again = await run(fake.options(), jobs, journal=journal, budget_usd=0.0065)
    assert (again[:2], again[0].result.text) == (first, "whole a")
    assert (fake.prompts, type(again[4].error)) == (["same", "b"], tc.BudgetError)
    assert len([json.loads(line) for line in journal.read_text().splitlines()]) == 5


async def test_what_does_not_fit_the_journal_is_refused_by_name(tmp_path):
    journal, fake = tmp_path / "journal", FakeCLI()
    await run(FakeCLI().options(), [tc.Job("a", "x")], journal=journal)
    for jobs, says in [
        ([tc.Job("new"), tc.Job("b", "x")], "'x' has changed"),
        ([tc.Job("a", "x", model="haiku")], "'x' has changed"),
        ([tc.Job("a", 7), tc.Job("b", 7)], "Two jobs have the id 7"),
    ]:
        with pytest.raises(tc.JournalError, match=says):
            await run(fake.options(), jobs, journal=journal)
    async with tc.open_pool(fake.options(), size=1) as pool, pool.run([], journal=journal):
        with pytest.raises(tc.JournalError, match="Another run"):
            await run(fake.options(), ["a"], journal=journal)
    for text, says in [
        ("my notes", "Line 1"),
        ('{"version":1} {"version":1}', "Line 1"),
        ('{"version":1}', "Line 1"),
        ('{"version":2}\n', "version 2"),
    ]:
        write(journal, text)
        with pytest.raises(tc.JournalError, match=says):
            await run(fake.options(), ["a"], journal=journal)
        assert (journal.read_text(), fake.prompts) == (text, [])


async def test_a_journal_of_version_1_is_read(tmp_path):
    journal = shutil.copy(Path(__file__).with_name("journal-v1.jsonl"), tmp_path)
    fake, jobs = FakeCLI(), [tc.Job("kept", "one", model="haiku"), "kept too"]
    outcomes = await run(fake.options(), jobs, journal=journal)
    assert ([each.result.text for each in outcomes], fake.prompts) == (["kept", "kept too"], [])


async def test_a_restart_with_done_and_undone_jobs_in_turn(tmp_path):
    jobs, journal = ["a", "b", "c" * 200_000, "d", "e"], tmp_path / "journal"
    hook = tc.Hook("UserPromptSubmit", lambda it: tc.Deny("No.") if it.prompt in "bd" else None)
    await run(FakeCLI().options(hooks=[hook]), jobs, journal=journal)
    again = await run((fake := FakeCLI()).options(), jobs, journal=journal)
    assert ([outcome.result.text for outcome in again], fake.prompts) == (jobs, ["b", "d"])


async def test_a_journal_that_is_rewritten_meanwhile_gives_no_other_answer(tmp_path):
    await run(FakeCLI().options(), ["a", "b"], journal=(journal := tmp_path / "journal"))

    def jobs():
        journal.write_bytes(b"".join(reversed(journal.read_bytes().splitlines(keepends=True))))
        yield "a"

    with pytest.raises(tc.JournalError, match="was changed"):
        await run(FakeCLI().options(), jobs(), journal=journal)


TEXTS = st.text(st.characters(codec="utf-8"), max_size=5).map("={}=".format)
PLANS = st.tuples(TEXTS, st.booleans(), st.sampled_from([1, 1, 3000]), st.integers(0, 5))


@settings(max_examples=60)
@given(st.lists(PLANS, max_size=6), st.lists(st.floats(0, 1), max_size=3), st.randoms())
def test_any_jobs_in_any_order_cut_at_any_byte(plans, cuts, random):
    jobs = [
        tc.Job(f"{number} {text * size}", f"{text}{number}" if has_id else None)
        for number, (text, has_id, size, _) in enumerate(plans)
    ]

    failing = set()

    async def dawdle(submitted):
        await trio.sleep(plans[int(submitted.prompt[0])][3])
        return tc.Deny("Not now.") if submitted.prompt in failing else None

    async def restart(journal):
        done = {end["text"] for end in whole_lines(journal) if end["error"] is None}
        fake = FakeCLI()
        options = fake.options(hooks=[tc.Hook("UserPromptSubmit", dawdle)])
        outcomes = await run(options, random.sample(jobs, len(jobs)), size=3, journal=journal)
        assert sorted(fake.prompts) == [job.prompt for job in jobs if job.prompt not in done]
        assert {each.job.prompt: each.result and each.result.text for each in outcomes} == {
            job.prompt: None if job.prompt in failing - done else job.prompt for job in jobs
        }

    with tempfile.NamedTemporaryFile() as file:
        for cut in [*cuts, 1, 1]:
            failing = {job.prompt for job in jobs if cut < 1 and random.random() < 0.3}
            trio.run(restart, Path(file.name), clock=trio.testing.MockClock(autojump_threshold=0))
            os.truncate(file.name, round(os.path.getsize(file.name) * cut))


def whole_lines(journal):
    for line in journal.read_bytes().split(b"\n"):
        with suppress(ValueError):
            yield json.loads(line)


async def test_a_line_may_be_torn_at_each_of_its_bytes(tmp_path, autojump_clock):
    journal, jobs = tmp_path / "journal", [tc.Job("é😀", "ü")]
    await run(FakeCLI().options(), jobs, journal=journal)
    whole = journal.read_bytes()
    for length in range(len(whole)):
        journal.write_bytes(whole[:length])
        [outcome] = await run((fake := FakeCLI()).options(), jobs, journal=journal)
        assert (outcome.result.text, len(fake.prompts)) == ("é😀", length < len(whole) - 1)
        assert len([json.loads(line) for line in journal.read_bytes().splitlines()]) == 1


async def test_a_journal_that_an_editor_has_saved(tmp_path):
    journal, fake = tmp_path / "journal", FakeCLI()
    await run(FakeCLI().options(), ["a", "b"], journal=journal)
    journal.write_bytes(b"\xef\xbb\xbf\r\n" + journal.read_bytes().replace(b"\n", b"\r\n \r\n"))
    outcomes = await run(fake.options(), ["a", "b"], journal=journal)
    assert ([each.result.text for each in outcomes], fake.prompts) == (["a", "b"], [])


@pytest.mark.parametrize("answer", [tc.Deny("No.", interrupt=True), tc.Defer()], ids=repr)
async def test_a_job_that_stopped_short_is_not_done(model, tmp_path, answer):
    model.add(bash("true"), "Whole.")
    options = model.options(hooks=[tc.Hook("PreToolUse", lambda call: answer)])
    [first] = await run(options, ["Go."], journal=tmp_path / "journal")
    assert first.result.interrupted or first.result.deferred
    assert [bool(end["error"]) for end in whole_lines(tmp_path / "journal")] == [True]
    [again] = await run(options, ["Go."], journal=tmp_path / "journal")
    assert again.result.text == "Whole."


async def test_a_job_without_its_typed_output_is_not_done(model, tmp_path):
    model.add("Prose.", "More prose.", StructuredOutput([1]))
    jobs = [tc.Job("Go.", output_type=list[int])]
    await run(model.options(), jobs, journal=tmp_path / "journal")
    [again] = await run(model.options(), jobs, journal=tmp_path / "journal")
    assert again.result.output(list[int]) == [1]


async def test_what_an_earlier_release_took_for_done_is_run(tmp_path):
    journal = shutil.copy(Path(__file__).with_name("journal-v1-callbacks.jsonl"), tmp_path)
    outcomes = await run(FakeCLI().options(), UNFINISHED, journal=journal)
    assert [each.result.text for each in outcomes] == ["interrupted", "deferred"]


@pytest.mark.parametrize("tail", [b'{"version":1,"id\r\n\r\n', b"\0" * 4096, b'{"ver\0\0'])
async def test_a_torn_end_is_dropped_and_a_torn_middle_is_not(tmp_path, tail):
    journal, fake = tmp_path / "journal", FakeCLI()
    await run(FakeCLI().options(), ["a"], journal=journal)
    whole = journal.read_bytes()
    journal.write_bytes(whole + tail + b"\n" + whole)
    with pytest.raises(tc.JournalError, match="Line 2"):
        await run(fake.options(), ["a"], journal=journal)
    journal.write_bytes(whole + tail)
    await run(fake.options(), ["a"], journal=journal)
    assert (fake.prompts, journal.read_bytes()) == ([], whole)


async def test_a_journal_that_is_saved_anew_stops_the_batch(tmp_path):
    def jobs():
        yield "a"
        os.replace(shutil.copy(journal, tmp_path / "copy"), journal)
        yield from "bc"

    journal, fake = tmp_path / "journal", FakeCLI()
    with pytest.raises(tc.JournalError, match="was replaced"):
        await run(fake.options(), jobs(), journal=journal)
    assert fake.prompts == ["a", "b"]


async def test_ids_and_errors_from_file_names_that_are_not_utf_8(tmp_path):
    names, fake = [os.fsdecode(name) for name in (b"caf\xe9", b"caf\xe8")], FakeCLI()
    jobs = [*(tc.Job("Go.", name) for name in names), tc.Job("No.", cwd=tmp_path / names[0])]
    for _ in range(2):
        outcomes = await run(fake.options(), jobs, journal=tmp_path / "journal")
    assert ([bool(each.error) for each in outcomes], len(fake.prompts)) == ([0, 0, 1], 2)


@contextmanager
def files_limited_to(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("reads_on", [True, False])
async def test_a_full_disk_stops_the_batch_and_loses_no_answer(tmp_path, autojump_clock, reads_on):
    async def dawdle(submitted):
        await trio.sleep(1000 if submitted.prompt == "slow" else 1)

    journal, fake, told = tmp_path / "journal", FakeCLI(), []
    jobs = ["slow", *(name * 600_000 for name in "abc"), *"defg"]
    options = fake.options(hooks=[tc.Hook("UserPromptSubmit", dawdle)])
    with files_limited_to(3_000_000), pytest.raises(tc.JournalError, match="Make room"):
        async with tc.open_pool(options, size=4) as pool, pool.run(jobs, journal=journal) as ends:
            async for outcome in ends:
                told.append(outcome.result.text[0])
                if not reads_on:
                    await trio.sleep(1)
                    break
    assert (len(told) >= 1 + reads_on, trio.current_time() < 10) == (True, True)
    assert len([json.loads(line) for line in journal.read_bytes().splitlines()]) == 2


async def test_lazy_jobs_that_do_not_fit_raise_one_error(tmp_path):
    jobs = (tc.Job("a", 7) for _ in range(9))
    with pytest.raises(tc.JournalError, match="Two jobs"):
        await run(FakeCLI().options(), jobs, size=4, journal=tmp_path / "journal")


@pytest.mark.parametrize(("opening", "most"), [(b"", 1e6), (b'{"version":1,"id":"', 1e9)])
async def test_an_endless_line_is_refused(tmp_path, opening, most):
    (journal := tmp_path / "journal").write_bytes(opening)
    os.truncate(journal, 4 * 2**30)
    async with tc.open_pool(FakeCLI().options(), size=1) as pool:
        tracemalloc.start()
        try:
            with pytest.raises(tc.JournalError, match="Line 1"):
                async with pool.run(["a"], journal=journal):
                    pass
            assert tracemalloc.get_traced_memory()[1] < most
        finally:
            tracemalloc.stop()
    assert journal.stat().st_size == 4 * 2**30
    journal.unlink()


async def test_an_answer_too_long_to_read_back_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setattr("trio_claude._pool.journal.LONGEST_LINE", 100_000)
    with pytest.raises(tc.JournalError, match="too long"):
        await run(FakeCLI().options(), ["a", "x" * 100_000], journal=tmp_path / "journal")
    assert [end["text"] for end in whole_lines(tmp_path / "journal")] == ["a"]


async def test_a_journal_that_is_no_file_is_refused(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for path in (tmp_path / "pipe", tmp_path, "/dev/full"):
        with pytest.raises(tc.JournalError):
            await run(FakeCLI().options(), ["a"], journal=path)
