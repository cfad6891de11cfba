"""Done means done: a journal gives a whole answer back, to its own job alone."""

import json
import shutil
from pathlib import Path

import pytest

import trio_claude as tc
from tests.pool.running import run
from tests.support import write
from trio_claude.testing import (
    FakeCLI,
    HttpError,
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
    for text, says in [("my notes", "Line 1"), ('{"version":2}\n', "version 2")]:
        write(journal, text)
        with pytest.raises(tc.JournalError, match=says):
            await run(fake.options(), ["a"], journal=journal)
        assert (journal.read_text(), fake.prompts) == (text, [])


async def test_a_journal_of_version_1_is_read(tmp_path):
    journal = shutil.copy(Path(__file__).with_name("journal-v1.jsonl"), tmp_path)
    fake, jobs = FakeCLI(), [tc.Job("kept", "one", model="haiku"), "kept too"]
    outcomes = await run(fake.options(), jobs, journal=journal)
    assert ([each.result.text for each in outcomes], fake.prompts) == (["kept", "kept too"], [])
