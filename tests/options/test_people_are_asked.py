"""`on_question` and `on_plan` are called, or refused by name."""

import pytest

import trio_claude as tc
from tests.support import asks, question, write
from trio_claude.testing import ToolCall

ANSWER = {"on_question": lambda asked: "otter"}
REVIEW = {"on_plan": lambda plan: tc.Deny("heron")}


@pytest.mark.parametrize(
    ("fields", "says"),
    [
        (ANSWER | {"tools": ["Read"]}, "on_question.*AskUserQuestion.*tools"),
        (ANSWER | {"disallowed_tools": ["AskUserQuestion"]}, "on_question.*disallowed_tools"),
        (ANSWER | {"permission_mode": "dontAsk"}, "on_question.*dontAsk"),
        (REVIEW | {"tools": []}, "on_plan.*ExitPlanMode.*tools"),
        (REVIEW | {"disallowed_tools": ["*"]}, "on_plan.*disallowed_tools"),
    ],
)
def test_a_callback_that_cannot_be_reached_is_refused_when_built(fields, says):
    with pytest.raises(tc.OptionsError, match=says):
        tc.Options(**fields)


@pytest.mark.parametrize("tools", [["default"], ["AskUserQuestion", "ExitPlanMode"]])
async def test_with_its_tool_it_is_called(model, tools):
    model.add(asks(question("Which?", "a", "b")), ToolCall("ExitPlanMode"))
    await tc.ask("Go.", model.options(tools=tools, permission_mode="plan", **ANSWER, **REVIEW))
    assert "otter" in model.requests[1].tool_results[0].text
    assert "heron" in model.requests[2].tool_results[0].text


async def test_a_plan_is_reviewed_even_if_the_session_began_in_dont_ask_mode(model):
    model.add(ToolCall("EnterPlanMode"), ToolCall("ExitPlanMode"))
    await tc.ask("Go.", model.options(permission_mode="dontAsk", **REVIEW))
    assert "heron" in model.requests[2].tool_results[0].text


async def test_a_tool_that_the_cli_takes_away_is_refused_as_the_turn_begins(model):
    reader = tc.AgentDefinition(description="d", prompt="p", tools=["Read"])
    with pytest.raises(tc.OptionsError, match="on_plan"):
        await tc.ask("Go.", model.options(agents={"a": reader}, agent="a", **REVIEW))
    write(model.cwd / ".claude/settings.json", '{"permissions": {"deny": ["AskUserQuestion"]}}')
    with pytest.raises(tc.OptionsError, match="on_question"):
        await tc.ask("Go.", model.options(**ANSWER))
