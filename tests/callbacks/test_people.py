"""Questions, plans and deferred calls, on the real CLI."""

import pytest
import trio

import trio_claude as tc
from tests.support import asks, bash, next_result, plan_file, question
from trio_claude.testing import FakeCLI, ToolCall, open_scripted_model

QUESTIONS = asks(question("Which?", "a", "b"), question("And?", "c", "d", multi=True))


async def test_questions_are_answered_without_a_gate_and_nothing_else_is_allowed(model):
    seen = []

    def answer(asked):
        seen.append(asked)
        return ["c", "d"] if asked.multi_select else "my own"

    model.add(QUESTIONS, bash("touch ran"))
    await tc.ask("Go.", model.options(on_question=answer))
    options = [tc.QuestionOption("a", "About a"), tc.QuestionOption("b", "About b")]
    assert seen[0] == tc.Question("Which?", "Pick", options)
    told = model.requests[1].tool_results[0].text
    assert ('"Which?"="my own"' in told, '"And?"="c, d"' in told) == (True, True)
    assert not (model.cwd / "ran").exists()


async def test_a_question_may_be_declined_and_a_bad_answer_ends_the_session(model):
    model.add(QUESTIONS, "Fine.", QUESTIONS)
    await tc.ask("Go.", model.options(on_question=lambda asked: tc.Deny("Decide yourself.")))
    assert "Decide yourself." in model.requests[1].tool_results[0].text
    with pytest.raises(TypeError, match="on_question returned None"):
        await tc.ask("Go.", model.options(on_question=lambda asked: None))


async def test_a_waiting_question_is_cancelled_with_its_turn(model):
    asked, cancelled = trio.Event(), trio.Event()

    async def wait(question):
        asked.set()
        try:
            await trio.sleep_forever()
        finally:
            cancelled.set()

    model.add(QUESTIONS)
    async with tc.open_session(model.options(on_question=wait)) as session:
        async with session.turn("Go."):
            await asked.wait()
        await cancelled.wait()
        assert (await session.ask("next")).text == "next"


async def test_a_plan_is_sent_back_and_then_approved_with_a_mode():
    plans, verdicts = [], [tc.Deny("Add tests."), tc.Allow(mode="acceptEdits")]

    async def review(plan):
        plans.append(plan)
        return verdicts.pop(0)

    def write_plan(request):
        model.add(ToolCall("ExitPlanMode"), ToolCall("ExitPlanMode"), bash("touch ran"), "Done.")
        return ToolCall("Write", {"file_path": plan_file(request), "content": "1. Touch."})

    async with open_scripted_model(then=write_plan) as model:
        await tc.ask("Go.", model.options(permission_mode="plan", on_plan=review))
        assert plans == [tc.Plan("1. Touch.", plan_file(model.requests[0]))] * 2
        assert "Add tests." in model.requests[2].tool_results[0].text
        assert (model.cwd / "ran").exists()


async def test_ask_sends_an_allowed_call_to_the_gate_with_what_a_dialog_needs(model):
    seen = []
    model.add(bash("touch ran", description="Make a file"), QUESTIONS)
    options = model.options(
        allowed_tools=["Bash"],
        hooks=[tc.Hook("PreToolUse", lambda call: tc.Ask("Looks risky."), matcher="Bash")],
        can_use_tool=lambda request: seen.append(request) or tc.Deny(),
    )
    await tc.ask("Go.", options)
    command, questions = seen
    assert (command.display_name, command.description) == ("Bash", "Make a file")
    assert (command.reason, command.data["subtype"]) == ("Looks risky.", "can_use_tool")
    assert (command.requires_user_interaction, questions.requires_user_interaction) == (False, True)
    assert not (model.cwd / "ran").exists()


def deciding(model, verdict, **fields):
    hooks = [tc.Hook("PreToolUse", lambda call: verdict, matcher="Bash")]
    return model.options(hooks=hooks, allowed_tools=["Bash"], **fields)


async def continued(model, verdict, result):
    async with tc.open_session(deciding(model, verdict, resume=result.session_id)) as session:
        async with session.continue_turn() as turn:
            messages = [message async for message in turn]
            return messages, await turn.wait()


def log_of(model):
    return "".join(path.read_text() for path in model.cwd.glob("log"))


@pytest.mark.parametrize("verdict", [tc.Allow(), tc.Deny("No.")], ids=["allow", "deny"])
async def test_a_deferred_call_runs_at_most_once(model, verdict):
    model.add(bash("echo 1 >> log"), "Done.")
    first = await tc.ask("Go.", deciding(model, tc.Defer()))
    assert (first.deferred.name, first.deferred.input) == ("Bash", {"command": "echo 1 >> log"})
    _, again = await continued(model, tc.Defer(), first)
    assert (again.deferred, log_of(model)) == (first.deferred, "")
    messages, last = await continued(model, verdict, again)
    [told] = [m.content[0] for m in messages if isinstance(m, tc.UserMessage)][:1]
    assert (told.tool_use_id, last.text, last.deferred) == (first.deferred.id, "Done.", None)
    with pytest.raises(RuntimeError, match="no deferred turn"):
        await continued(model, tc.Allow(), last)
    assert log_of(model) == ("1\n" if isinstance(verdict, tc.Allow) else "")


async def test_of_two_deferred_calls_only_the_one_that_is_named_runs(model):
    model.add([bash("echo 1 >> log"), bash("echo 2 >> log")], "Done.")
    first = await tc.ask("Go.", deciding(model, tc.Defer()))
    assert log_of(model) == ""
    await continued(model, tc.Allow(), first)
    assert log_of(model) == first.deferred.input["command"].split()[1] + "\n"


async def test_a_subagents_deferred_call_is_denied(model):
    job = ToolCall("Agent", {"description": "job", "prompt": "Inner."})
    model.add(job, bash("echo 1 >> log"), "Inner done.", "Done.")
    assert (await tc.ask("Go.", deciding(model, tc.Defer()))).text == "Done."
    assert (log_of(model), model.requests[2].tool_results[0].is_error) == ("", True)


async def test_a_new_prompt_does_not_get_the_continued_turns_answer(model):
    model.add(bash("echo 1 >> log"), "Continued.")
    first = await tc.ask("Go.", deciding(model, tc.Defer()))
    async with tc.open_session(deciding(model, None, resume=first.session_id)) as session:
        assert (await session.ask("new")).text == "new"
        assert (await next_result(session.messages())).text == "Continued."


async def continue_turn(session):
    async with session.continue_turn() as turn:
        await turn.wait()


@pytest.mark.parametrize(
    "go_on",
    [
        continue_turn,
        lambda session: session.ask("new"),
        lambda session: session.send("new"),
        lambda session: session.wait_idle(),
        lambda session: next_result(session.messages()),
    ],
    ids=["continue_turn", "ask", "send", "wait_idle", "messages"],
)
async def test_under_a_spent_budget_a_deferred_call_is_kept_and_does_not_run(model, go_on):
    model.add(bash("echo 1 >> log"), "Continued.")
    budget, asked = tc.Budget(1e-9), []
    first = await tc.ask("Go.", deciding(model, tc.Defer(), budget=budget))
    options = deciding(model, None, resume=first.session_id, budget=budget)
    async with tc.open_session(options.replace(hooks=[tc.Hook("PreToolUse", asked.append)])) as s:
        with pytest.raises(tc.BudgetError):
            await go_on(s)
    assert (asked, log_of(model), len(model.requests)) == ([], "", 1)
    assert (await continued(model, tc.Allow(), first))[1].text == "Continued."
    assert log_of(model) == "1\n"


async def test_leaving_a_continued_turn_interrupts_it(model):
    model.add(bash("sleep 300"))
    first = await tc.ask("Go.", deciding(model, tc.Defer()))
    async with tc.open_session(deciding(model, None, resume=first.session_id)) as session:
        async with session.continue_turn() as turn:
            await trio.sleep(0.3)
        assert turn.result.interrupted
        assert (await session.ask("next")).text == "next"


async def test_with_nothing_deferred_it_raises_and_harms_nothing():
    async with tc.open_session(FakeCLI().options()) as session:
        with pytest.raises(RuntimeError, match="no deferred turn"):
            async with session.continue_turn():
                pass
        assert (await session.ask("next")).text == "next"
