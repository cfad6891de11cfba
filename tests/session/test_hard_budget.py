"""A hard budget stops a running turn within one reply of its limit."""

import json
import math
import shlex
import sys
from contextlib import nullcontext

import pytest
import trio

import trio_claude as tc
from tests.pool.running import run
from tests.support import FOREVER, bash, is_oldest_cli
from trio_claude import sync
from trio_claude._extensions.hard_budget import HardBudgets
from trio_claude._options.budget import charge
from trio_claude._protocol.control.requests import MCP_STATUS
from trio_claude.launchers import Remote
from trio_claude.testing import (
    Delay,
    Disconnect,
    FakeCLI,
    StructuredOutput,
    TokenCap,
    ToolCall,
    open_scripted_model,
)

BARE = {"extra_args": {"bare": None}}  # with which the CLI calls no hooks
SUBAGENT = ToolCall("Agent", {"description": "job", "prompt": "Inner."})


@pytest.fixture
async def endless():
    """A model that never stops calling tools, and the cost of one of its replies."""
    async with open_scripted_model(["Priced."], then=bash("true")) as model:
        yield model, (await tc.ask("Price.", model.options())).cost_usd


@pytest.mark.parametrize("where", ["main", "subagent", "link", "resumed"])
async def test_a_running_turn_is_stopped(endless, where):
    model, reply = endless
    fields = {"launcher": Remote(["env", "-i"], sys.executable)} if where == "link" else {}
    if where == "subagent":
        model.add(SUBAGENT)
    if where == "resumed":
        fields["resume"] = model.requests[0].headers["x-claude-code-session-id"]
    budget = tc.Budget(1 + 3.5 * reply, spent_usd=1, hard=True)
    async with tc.open_session(model.options(budget=budget, **fields)) as session:
        with pytest.raises(tc.BudgetError, match="turn was stopped"):
            async with session.turn("Go.") as turn:
                await turn.wait()
        with pytest.raises(tc.BudgetError, match="not started"):
            await session.ask("More.")
        is_exact = where != "resumed" or not is_oldest_cli(session)
    assert (len(model.requests) - 1, turn.result.interrupted) == (4, True)
    assert budget.spent_usd == pytest.approx(1 + (4 if is_exact else 5) * reply)


@pytest.mark.parametrize("background", [False, True])
async def test_each_subagent_overshoots_by_one_reply_at_most(endless, background):
    model, reply = endless
    job = {"description": "job", "prompt": "Inner.", "run_in_background": background}
    model.add([ToolCall("Agent", job)] * 3)
    options = model.options(budget=tc.Budget(7.5 * reply, hard=True), background_tasks=background)
    with pytest.raises(tc.BudgetError):
        await tc.ask("Go.", options)
    assert 8 <= len(model.requests) - 1 <= 7 + 3 + background


async def test_a_hook_stops_it_as_an_interrupt_there_would_crash_the_oldest_cli(endless):
    model, reply = endless
    options = model.options(budget=tc.Budget(reply / 2, hard=True))
    with pytest.raises(tc.BudgetError):
        async with tc.query("Go.", options) as turn:
            await turn.wait()
    assert turn.result.terminal_reason == "hook_stopped"


@pytest.mark.parametrize("replies", [1, 3])
async def test_with_no_hooks_the_next_reply_is_cut_short(endless, replies):
    model, reply = endless
    model.add(*[bash("true")] * replies, ["On", bash("sleep 60"), FOREVER])
    budget = tc.Budget((replies - 0.5) * reply, hard=True)
    with trio.fail_after(30), pytest.raises(tc.BudgetError):
        await tc.ask("Go.", model.options(budget=budget, **BARE))
    assert len(model.requests) - 1 <= replies + 1


async def test_a_turn_that_goes_on_with_no_tool_is_stopped(endless):
    model, reply = endless
    model.add(*[[Delay(0.3), "On", TokenCap()]] * 3)
    with pytest.raises(tc.BudgetError):
        await tc.ask("Go.", model.options(budget=tc.Budget(reply / 2, hard=True)))
    assert len(model.requests) <= 3


async def test_typed_output_that_is_rejected_is_no_answer(endless):
    model, reply = endless
    model.add(*[StructuredOutput(["one"])] * 3, StructuredOutput([1]))
    options = model.options(budget=tc.Budget(reply / 2, hard=True), output_type=list[int])
    with pytest.raises(tc.BudgetError):
        await tc.ask("Go.", options)
    assert len(model.requests) - 1 == 1


@pytest.mark.parametrize("event", ["Stop", "SubagentStop"])
@pytest.mark.parametrize(
    "says", [tc.Deny("Again."), tc.HookReply(context="Again.")], ids=["no", "more"]
)
@pytest.mark.parametrize("tries", [1, 2])
async def test_a_turn_that_a_hook_sends_back_is_stopped(endless, event, says, tries):
    async def hook(given):
        return says

    model, reply = endless
    calls = [SUBAGENT] * (event == "SubagentStop")
    model.add(*calls, *["Done?"] * 10)
    budget = tc.Budget((len(calls) + tries - 0.5) * reply, hard=True)
    with pytest.raises(tc.BudgetError):
        await tc.ask("Go.", model.options(budget=budget, hooks=[tc.Hook(event, hook)]))
    assert len(model.requests) - 1 == len(calls) + tries


@pytest.mark.parametrize("event", ["Stop", "SubagentStop"])
async def test_a_hook_in_the_settings_gets_one_reply_more(endless, event):
    model, reply = endless
    calls = [SUBAGENT] * (event == "SubagentStop")
    model.add(*calls, *["Done?"] * 10)
    says = {"hookSpecificOutput": {"hookEventName": event, "additionalContext": "Again."}}
    hook = {"type": "command", "command": shlex.join(["echo", json.dumps(says)])}
    budget = tc.Budget((len(calls) + 0.5) * reply, hard=True)
    options = model.options(budget=budget, settings={"hooks": {event: [{"hooks": [hook]}]}})
    with pytest.raises(tc.BudgetError):
        await tc.ask("Go.", options)
    assert len(model.requests) - 1 == len(calls) + 2


async def test_a_stop_hook_works_as_ever_within_the_budget(endless):
    model, reply = endless
    model.add("Done?", "Done.")
    hook = tc.Hook("Stop", lambda given: None if given.stop_hook_active else tc.Deny("Again."))
    options = model.options(budget=tc.Budget(2.5 * reply, hard=True), hooks=[hook])
    assert (await tc.ask("Go.", options)).text == "Done."


async def test_a_stream_that_keeps_breaking_is_not_tried_on(endless):
    model, reply = endless
    model.add(*[["On and", Delay(0.3), Disconnect()]] * 4, "Done.")  # or it may cost nothing
    with pytest.raises(tc.BudgetError):
        await tc.ask("Go.", model.options(budget=tc.Budget(reply / 10, hard=True)))
    assert len(model.requests) - 1 <= 2


async def test_the_model_is_not_told_of_a_budget_that_is_past(endless):
    model, reply = endless
    with pytest.raises(tc.BudgetError):
        await tc.ask("Go.", model.options(budget=tc.Budget(reply / 2, hard=True)))
    model.add("Done.")
    await tc.ask("Go on.", model.options(continue_conversation=True))
    told = json.dumps(model.requests[-1].body["messages"])
    assert ("tool_result" in told, "is spent" in told) == (True, False)


@pytest.mark.parametrize("answer", ["Done.", StructuredOutput([1])], ids=["text", "typed"])
async def test_an_answer_that_crosses_the_limit_is_kept(endless, answer):
    model, reply = endless
    model.add(bash("true"), answer)
    budget, typed = (
        tc.Budget(1.5 * reply, hard=True),
        {} if answer == "Done." else {"output_type": list[int]},
    )
    hooks = [tc.Hook("Stop", lambda given: None)]
    result = await tc.ask("Go.", model.options(budget=budget, hooks=hooks, **typed))
    assert (result.interrupted, budget.spent_usd) == (False, pytest.approx(2 * reply))


async def test_each_job_of_a_batch_overshoots_by_one_reply_at_most(endless):
    model, reply = endless
    budget = tc.Budget(5.5 * reply, hard=True)
    outcomes = await run(model.options(budget=budget), list("abcd"), size=2, retries=2)
    assert [type(each.error) for each in outcomes] == [tc.BudgetError] * 4
    assert sum(each.cost_usd for each in outcomes) == pytest.approx(budget.spent_usd)
    assert (len(model.requests) - 1 <= 7, budget.spent_usd < 7.5 * reply) == (True, True)


async def test_another_session_may_spend_it_at_the_last_moment(endless, monkeypatch):
    async def wait_and_spend(self):
        await wait(self)
        charge(budget, len(model.requests) - 1)

    model, budget, wait = endless[0], tc.Budget(1, hard=True), HardBudgets._wait_for_replies
    monkeypatch.setattr(HardBudgets, "_wait_for_replies", wait_and_spend)
    with pytest.raises(tc.BudgetError, match="turn was stopped"):
        await tc.ask("Go.", model.options(budget=budget))
    assert len(model.requests) - 1 == 1


@pytest.mark.parametrize("sent_back", [False, True])
async def test_its_end_may_become_known_as_the_stop_hooks_begin(endless, monkeypatch, sent_back):
    """The interrupt withdraws them, and the CLI ends the turn as if answered."""

    def learn_of_it(self, request):
        if request.request["input"]["stop_hook_active"] == sent_back:
            charge(budget, 1)
            self._interrupt_if_spent()

    model, budget = endless[0], tc.Budget(1, hard=True)
    model.add("Done?", "Done.")
    monkeypatch.setattr(HardBudgets, "on_callback", learn_of_it)
    hooks = [tc.Hook("Stop", lambda given: tc.Deny("Again."))] * sent_back
    with pytest.raises(tc.BudgetError) if sent_back else nullcontext():
        assert (await tc.ask("Go.", model.options(budget=budget, hooks=hooks))).text


async def test_an_agent_that_a_tool_starts_is_stopped_too(endless):
    async def delegate() -> str:
        with pytest.raises(tc.BudgetError):
            await tc.ask("Inner.", model.options())
        return "Stopped."

    model, reply = endless
    model.add(ToolCall("mcp__python__delegate"))
    options = model.options(budget=tc.Budget(2.5 * reply, hard=True), python_tools=[delegate])
    with pytest.raises(tc.BudgetError):
        await tc.ask("Go.", options)
    assert len(model.requests) - 1 <= 4


async def test_a_soft_one_lets_the_turn_end(endless):
    model, reply = endless
    model.add(bash("true"), bash("true"), "Done.")
    assert (await tc.ask("Go.", model.options(budget=tc.Budget(reply / 2)))).text == "Done."


async def test_a_soft_one_beside_a_hard_one_stops_nothing(endless):
    model, reply = endless
    model.add(bash("true"), bash("true"), "Done.")
    options = model.options(budget=tc.Budget(100, hard=True))
    [outcome] = await run(options, ["Go."], budget_usd=reply / 2)
    assert outcome.result.text == "Done."


async def test_an_answer_that_beats_the_interrupt_is_kept(endless, monkeypatch):
    monkeypatch.setattr("trio_claude._extensions.hard_budget.INTERRUPT", MCP_STATUS)
    model, reply = endless
    model.add(bash("true"), "Done.")
    result = await tc.ask("Go.", model.options(budget=tc.Budget(reply / 2, hard=True), **BARE))
    assert result.text == "Done."


def test_with_the_fake_and_no_event_loop():
    budget, fake = tc.Budget(0.0025, hard=True), FakeCLI(then=[Delay(0.02), bash("true")])
    with pytest.raises(tc.BudgetError, match="stopped"):
        sync.ask("Go.", fake.options(budget=budget))
    assert budget.spent_usd < 0.0045


async def test_what_was_spent_before_counts():
    with pytest.raises(tc.BudgetError):
        await tc.ask("Go.", FakeCLI().options(budget=tc.Budget(1, spent_usd=1)))
    for bad in (-1, math.nan, "1", None):
        with pytest.raises(tc.OptionsError, match="spent_usd"):
            tc.Budget(1, bad)
