"""The same scenarios on the fake and on the real CLI, so that the fake cannot drift."""

from functools import partial

import pytest
import trio

import trio_claude as tc
from tests.support import FOREVER, bash, first_delta, next_result
from trio_claude.testing import (
    Delay,
    Disconnect,
    Echo,
    FakeCLI,
    HttpError,
    RedactedThinking,
    StructuredOutput,
    Thinking,
    ToolCall,
    open_scripted_model,
)


def outline(message):
    """What an application can rely on in a message. Empty for what the fake leaves out."""
    match message:
        case tc.InitMessage() | tc.ApiRetryMessage():
            return message.subtype
        case tc.PartialMessage(tc.ContentBlockDelta(delta)):
            return type(delta).__name__, getattr(delta, "text", None)
        case tc.AssistantMessage([block]):
            text = None if message.error else message.text
            return type(block).__name__, text, message.aborted, bool(message.error)
        case tc.UserMessage([tc.ToolResultBlock() as block]):
            return "tool result", block.is_error
        case tc.ResultMessage():
            blocked = message.num_turns == 0
            answer = None if message.is_error or blocked else message.text
            prompts = len(message.user_message_uuids)
            return message.subtype, message.is_error, message.interrupted, blocked, answer, prompts
    return None


async def plain(session):
    async with session.turn("Go.") as turn:
        return [message async for message in turn]


async def interrupted(session):
    async with session.turn("Go.") as turn:
        seen = [await first_delta(turn)]
        await session.send("queued")
        await session.interrupt()
        seen += [message async for message in turn]
    return [*seen, await next_result(session.messages()), await session.ask("next")]


async def add(a: int, b: int) -> int:
    return a + b


async def allow(request):
    return tc.Allow()


async def deny(request):
    return tc.Deny("no")


async def stop(request):
    return tc.Deny("no", interrupt=True)


async def dawdle(request):
    await trio.sleep_forever()


TOUCH = bash("touch x")
SCENARIOS = {
    "text": ([[Thinking("Let me see"), RedactedThinking(), "Two words"]], plain, {}),
    "whole": (["Two words"], plain, {"include_partial_messages": False}),
    "interrupt": ([["Working", FOREVER]], interrupted, {}),
    "api-error": ([HttpError(400)], plain, {}),
    "retry": ([HttpError(529), "Fine"], plain, {}),
    "dropped": ([["Lost", Delay(0.3), Disconnect()], "Kept"], plain, {}),
    "no-gate": ([TOUCH], plain, {}),
    "allowed": ([TOUCH], plain, {"allowed_tools": ["Bash"]}),
    "allow": ([TOUCH], plain, {"can_use_tool": allow}),
    "deny": ([TOUCH], plain, {"can_use_tool": deny}),
    "deny-and-stop": ([TOUCH], plain, {"can_use_tool": stop}),
    "hook-denies": ([TOUCH], plain, {"hooks": [tc.Hook("PreToolUse", deny)]}),
    "hook-stops": ([TOUCH], plain, {"hooks": [tc.Hook("PreToolUse", stop)]}),
    "hook-times-out": ([TOUCH], plain, {"hooks": [tc.Hook("PreToolUse", dawdle, timeout=0.2)]}),
    "blocked-prompt": ([], plain, {"hooks": [tc.Hook("UserPromptSubmit", deny)]}),
    "tool": ([ToolCall("mcp__python__add", {"a": 1, "b": 2})], plain, {"python_tools": [add]}),
    "bad-arguments": ([ToolCall("mcp__python__add", {"a": "x"})], plain, {"python_tools": [add]}),
    "output": ([StructuredOutput([1])], plain, {"output_type": list[int]}),
}


@pytest.mark.parametrize("name", SCENARIOS)
async def test_the_fake_behaves_as_the_real_cli(name):
    script, play, fields = SCENARIOS[name]

    async def outlines(options):
        async with tc.open_session(options) as session:
            return list(filter(None, map(outline, await play(session))))

    async with open_scripted_model(script, then=Echo()) as model:
        real = await outlines(model.options(**fields))
    assert len(real) > 1
    assert await outlines(FakeCLI(script).options(**fields)) == real


async def test_the_fake_reads_matchers_as_the_real_cli():
    hits = ["Bash", "Read | Bash", "Read,Bash", "*", "", "^Ba", "ash$", "Ba(sh|d)", "Bash(.*)"]
    misses = [
        "^bash",
        "Ba",
        "Bash-and-more",
        "Read|Edit",
        "^ash",
        "Web(Fetch|Search)",
        "mcp__db__.*",
    ]

    async def called_by(make_options):
        called = set()

        def noting(matcher):
            return tc.Hook("PreToolUse", lambda call: called.add(matcher), matcher=matcher)

        await tc.ask("Go.", make_options(hooks=map(noting, hits + misses)))
        return called

    async with open_scripted_model([TOUCH, "Done"]) as model:
        assert await called_by(model.options) == set(hits)
    assert await called_by(FakeCLI([TOUCH, "Done"]).options) == set(hits)


async def test_the_fake_keeps_and_drops_a_deferred_call_as_the_real_cli(run_fake):
    async def fates(make_options):
        options = make_options(hooks=[tc.Hook("PreToolUse", lambda call: tc.Defer())])
        first = await tc.ask("Go.", options)
        options = options.replace(resume=first.session_id)
        async with tc.open_session(options.replace(tools=["Read"])) as session:
            async with session.continue_turn() as turn:
                seen = [[each async for each in turn][-1].terminal_reason]
        async with tc.open_session(options) as session:
            await session.add_context("By the way.")
            seen.append(session.deferred == first.deferred)
            return [*seen, (await session.ask("Next.")).text, session.deferred]

    async with open_scripted_model([TOUCH, "Done"]) as model:
        real = await fates(model.options)
    assert real == ["tool_deferred_unavailable", True, "Done", None]
    assert await fates(partial(run_fake, FakeCLI([TOUCH, "Done"]))) == real


@pytest.mark.parametrize("decision", [tc.Allow(), tc.Deny("no"), tc.Defer()], ids=repr)
async def test_the_fake_defers_and_goes_on_as_the_real_cli(run_fake, decision):
    async def outlines(make_options):
        answers = iter([tc.Defer(), decision])
        options = make_options(hooks=[tc.Hook("PreToolUse", lambda call: next(answers))])
        async with tc.open_session(options) as session:
            first = await plain(session)
        async with tc.open_session(options.replace(resume=session.session_id)) as session:
            async with session.continue_turn() as turn:
                rest = [message async for message in turn]
        held = [each.deferred and each.deferred.input for each in (first[-1], rest[-1])]
        return held, list(filter(None, map(outline, first + rest)))

    async with open_scripted_model([TOUCH, "Done"]) as model:
        real = await outlines(model.options)
    assert real[0][0] == TOUCH.input
    assert await outlines(partial(run_fake, FakeCLI([TOUCH, "Done"]))) == real
