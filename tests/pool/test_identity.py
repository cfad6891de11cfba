"""How a journal tells jobs apart, and when it asks for an id."""

import re
import shutil
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from functools import partial, wraps
from pathlib import Path
from uuid import UUID

import pytest

import trio_claude as tc
from tests.pool import legacy_jobs
from tests.pool.legacy_jobs import FINISHED, TWINS, closure, tenant_gate
from tests.pool.running import run
from trio_claude.conversations import SQLiteStore
from trio_claude.testing import FakeCLI


async def test_a_job_whose_agent_lost_all_its_tools_counts_as_changed(tmp_path):
    async def run(tools):
        agents = {"helper": tc.AgentDefinition(description="d", prompt="p", tools=tools)}
        jobs = [tc.Job("Go.", 1, agents=agents)]
        async with pool.run(jobs, journal=tmp_path / "done") as outcomes:
            return [outcome.result.text async for outcome in outcomes]

    async with tc.open_pool(FakeCLI().options(), size=1) as pool:
        assert await run(None) == await run(None) == ["Go."]
        with pytest.raises(tc.JournalError, match="has changed"):
            await run([])


def with_default(tenant):
    async def gate(request, tenant=tenant): ...

    return gate


def with_keyword(tenant):
    async def gate(request, *, tenant=tenant): ...

    return gate


def renamed(tenant):
    async def gate(request): ...

    gate.__doc__ = tenant
    return gate


def recursive(tenant):
    async def gate(request):
        return tenant or gate

    return gate


@dataclass(frozen=True)
class Tenant:
    name: str

    async def gate(self, request): ...

    async def __call__(self, request): ...


class Account:
    def __init__(self, name):
        self.name = name

    async def gate(self, request): ...

    async def __call__(self, request): ...


@dataclass
class Changing(Account):
    name: str


KNOWN = {
    "partial": lambda name: partial(tenant_gate, name),
    "keyword": lambda name: partial(tenant_gate, tenant=(Path(name), Tenant)),
    "closure": closure,
    "nested": lambda name: closure(closure(name)),
    "default": with_default,
    "keyword-default": with_keyword,
    "renamed": renamed,
    "recursive": recursive,
    "frozen": lambda name: Tenant(name).gate,
    "library-values": lambda name: closure((UUID(int=ord(name)), date.min, Decimal(1))),
    "pattern": lambda name: closure(re.compile("x" * 300 + name)),
    "equal-values": lambda name: closure({"a": 1, "b": True}[name]),
}
UNKNOWN = {
    "lambda": lambda name: lambda request: None,
    "list": lambda name: closure([name]),
    "method": lambda name: Account(name).gate,
    "instance": Account,
    "dataclass": lambda name: partial(tenant_gate, Changing(name)),
}


@pytest.mark.parametrize("make", KNOWN.values(), ids=KNOWN)
async def test_jobs_that_differ_in_what_a_callback_holds_keep_their_answers(tmp_path, make):
    async def answers(names, *script):
        jobs = [tc.Job("Go.", hooks=[tc.Hook("PreToolUse", make(name))]) for name in names]
        outcomes = await run(FakeCLI(script).options(), jobs, journal=tmp_path / "done")
        return [outcome.result.text for outcome in outcomes]

    assert await answers("a", "For a.") == ["For a."]
    assert await answers("ba", "For b.") == ["For b.", "For a."]
    assert await answers("ab") == ["For a.", "For b."]


@pytest.mark.parametrize("make", UNKNOWN.values(), ids=UNKNOWN)
async def test_a_job_that_cannot_be_known_again_needs_an_id(tmp_path, make):
    fake, journal = FakeCLI(), tmp_path / "done"
    with pytest.raises(tc.JournalError, match=r"can_use_tool.*Give it an id"):
        await run(fake.options(), ["a", tc.Job("Go.", can_use_tool=make("a"))], journal=journal)
    await run(fake.options(), [tc.Job("no journal", can_use_tool=make("a"))])
    for _ in range(2):
        await run(fake.options(), [tc.Job("named", 1, can_use_tool=make("a"))], journal=journal)
    assert fake.prompts == ["no journal", "named"]


def counted(function):
    calls = []

    @wraps(function)
    async def wrapper(request):
        calls.append(await function(request))

    return wrapper


@counted
async def decorated(request): ...


async def test_a_modules_own_function_needs_no_id(tmp_path):
    fake = FakeCLI()
    for _ in range(2):
        await run(fake.options(), [tc.Job("Go.", can_use_tool=decorated)], journal=tmp_path / "j")
    assert fake.prompts == ["Go."]


async def plain(request): ...


async def test_two_functions_of_one_name_need_ids(tmp_path):
    jobs = [tc.Job("Go.", can_use_tool=gate) for gate in (plain, legacy_jobs.plain)]
    with pytest.raises(tc.JournalError, match="two functions named plain"):
        await run(FakeCLI().options(), jobs, journal=tmp_path / "done")


async def test_what_cannot_change_the_answer_needs_no_id(tmp_path):
    fake = FakeCLI()
    for _ in range(2):
        store = SQLiteStore(tmp_path / "store.db")
        job = tc.Job("Go.", budget=tc.Budget(1), store=store, stderr=[].append)
        await run(fake.options(), [job], journal=tmp_path / "done")
    assert fake.prompts == ["Go."]


async def test_what_an_earlier_release_finished_is_not_run_again(tmp_path):
    async def answers(jobs):
        return [each.result.text[-1] for each in await run(fake.options(), jobs, journal=journal)]

    journal = shutil.copy(Path(__file__).with_name("journal-v1-callbacks.jsonl"), tmp_path)
    fake = FakeCLI()
    assert await answers(FINISHED) == list("01234")
    with pytest.raises(tc.JournalError, match="cannot tell"):
        await answers([FINISHED[2], tc.Job("partial", can_use_tool=partial(tenant_gate, "b"))])
    with pytest.raises(tc.JournalError, match="cannot tell") as caught:
        await answers(TWINS[1:])
    stem = re.search(r"'(\w+)-1'", str(caught.value))[1]
    named = [tc.Job(job.prompt, f"{stem}-{n}", **job.changes) for n, job in enumerate(TWINS, 1)]
    assert (await answers(named), fake.prompts) == (["5", "6"], [])


async def test_twins_of_which_an_earlier_release_finished_the_second_need_ids(tmp_path):
    lines = Path(__file__).with_name("journal-v1-callbacks.jsonl").read_text().splitlines()
    (tmp_path / "done").write_text(lines[6])
    with pytest.raises(tc.JournalError, match="cannot tell"):
        await run(FakeCLI().options(), TWINS, journal=tmp_path / "done")
