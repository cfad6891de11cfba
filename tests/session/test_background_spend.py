"""A budget counts what a background subagent has spent, however that ends, and only once."""

import json
from contextlib import asynccontextmanager

import pytest
import trio

import trio_claude as tc
from tests.pool.running import run
from tests.support import FOREVER, bash, next_result, until
from trio_claude.testing import ToolCall, open_scripted_model

SUBAGENT = ToolCall("Agent", {"description": "job", "prompt": "Inner.", "run_in_background": True})


@asynccontextmanager
async def busy_model(may_spend, last=FOREVER):
    """Its subagent gets two replies once `may_spend` is set, and then `last`."""

    async def then(request):
        if request.prompt != "Inner.":
            is_first = not (request.tool_results or inner)  # a notice's turn has that prompt too
            return SUBAGENT if request.prompt == "Go." and is_first else "Done."
        await may_spend.wait()
        inner.append(request)
        return bash("true") if len(inner) <= 2 else last

    inner = []
    async with open_scripted_model(then=then) as model:
        yield model.options(background_tasks=True, allowed_tools=["Bash"]), inner


@pytest.mark.parametrize("how", ["interrupt", "close", "cancel", "finish", "go-on"])
async def test_a_background_subagents_spend_is_counted_once(how):
    budget, may_spend = tc.Budget(10), trio.Event()
    async with busy_model(may_spend, "Found." if how == "finish" else FOREVER) as (options, inner):
        with trio.CancelScope() as scope:
            async with tc.open_session(options.replace(budget=budget)) as session:
                messages, first = session.messages(), await session.ask("Go.")
                may_spend.set()
                await until(lambda: len(inner) == 3)
                if how in ("interrupt", "go-on"):
                    await session.interrupt()
                    await until(lambda: budget.spent_usd > first.cost_usd)
                if how == "go-on":
                    await session.ask("More.")
                if how == "finish":
                    await next_result(messages)
                total = (await session.usage()).total_cost_usd
                if how == "cancel":
                    scope.cancel()
    assert (budget.spent_usd, total > first.cost_usd) == (pytest.approx(total), True)


async def test_a_stopped_subagent_can_spend_the_budget():
    may_spend = trio.Event()
    async with busy_model(may_spend) as (options, inner):
        reply = (await tc.ask("Price.", options)).cost_usd
        async with tc.open_session(options.replace(budget=tc.Budget(reply * 3))) as session:
            messages = session.messages()
            await session.ask("Go.")
            may_spend.set()
            await until(lambda: len(inner) == 3)
            await session.interrupt()
            while not isinstance(await anext(messages), tc.TaskNotificationMessage):
                pass
            with pytest.raises(tc.BudgetError):
                await session.ask("More.")


async def test_a_jobs_cost_includes_its_background_subagent(tmp_path, monkeypatch):
    async def close_late(self, *exc_info):
        may_spend.set()
        await until(lambda: len(inner) == 3)
        await close(self, *exc_info)

    may_spend, close = trio.Event(), tc.Session.__aexit__
    monkeypatch.setattr(tc.Session, "__aexit__", close_late)
    async with busy_model(may_spend) as (options, inner):
        [outcome] = await run(options, ["Go."], journal=tmp_path / "journal")
        [again] = await run(options, ["Go."], journal=tmp_path / "journal")
    lines = [json.loads(line) for line in (tmp_path / "journal").read_text().splitlines()]
    assert outcome.cost_usd == pytest.approx(2 * outcome.result.cost_usd)
    assert sum(line["cost_usd"] for line in lines) == pytest.approx(outcome.cost_usd)
    assert (again.result.text, len(inner)) == ("Done.", 3)
