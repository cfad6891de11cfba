"""Permissions and hooks fail closed and loudly."""

import json
from typing import get_args

import pytest
import trio

import trio_claude as tc
from tests.support import RESULT, bash
from trio_claude.testing import Delay, Emit, FakeCLI, ToolCall, assert_no_leaks

TOUCH = bash("touch ran")


def answering(reply, seen=None):
    async def callback(question):
        if seen is not None:
            seen.append(question)
        return reply

    return callback


def guarded_by(kind, callback, **hook):
    if kind == "can_use_tool":
        return {"can_use_tool": callback}
    allowed = ["Bash"] if kind == "PreToolUse" else []  # so that only the hook is in the way
    return {"hooks": [tc.Hook(kind, callback, **hook)], "allowed_tools": allowed}


GUARDS = pytest.mark.parametrize("kind", ["can_use_tool", "PreToolUse", "PermissionRequest"])


@GUARDS
async def test_allow_can_change_the_input(model, kind):
    model.add(TOUCH)
    seen = []
    allow = answering(tc.Allow({"command": "touch changed"}), seen)
    await tc.ask("Go.", model.options(**guarded_by(kind, allow)))
    assert [path.name for path in model.cwd.iterdir()] == ["changed"]
    [asked] = seen
    assert asked.tool_name == "Bash"
    assert (asked.input if kind == "can_use_tool" else asked.tool_input) == TOUCH.input


@GUARDS
@pytest.mark.parametrize("interrupt", [False, True])
async def test_deny_tells_the_model_or_stops_the_turn(model, kind, interrupt):
    model.add(TOUCH, "Sorry.")
    deny = answering(tc.Deny("read-only", interrupt=interrupt))
    result = await tc.ask("Go.", model.options(**guarded_by(kind, deny)))
    assert not (model.cwd / "ran").exists()
    assert (result.interrupted, len(model.requests)) == (interrupt, 2 - interrupt)
    assert interrupt or "read-only" in model.requests[1].tool_results[0].text


@GUARDS
@pytest.mark.parametrize("mistake", ["raises", "returns-nonsense"])
async def test_a_failing_guard_blocks_the_tool_and_comes_out_of_the_block(model, kind, mistake):
    async def guard(question):
        return 1 / 0 if mistake == "raises" else True

    model.add(TOUCH)
    async with assert_no_leaks():
        with pytest.raises(ZeroDivisionError if mistake == "raises" else TypeError):
            await tc.ask("Go.", model.options(**guarded_by(kind, guard)))
    assert not (model.cwd / "ran").exists()


@pytest.mark.parametrize("kind", ["can_use_tool", "PermissionRequest"])
async def test_an_emptied_input_never_lets_the_original_run(model, kind):
    model.add(TOUCH)
    with pytest.raises(ValueError, match="empty updated_input"):
        await tc.ask("Go.", model.options(**guarded_by(kind, answering(tc.Allow({})))))
    assert not (model.cwd / "ran").exists()


async def test_a_pre_tool_use_hook_can_empty_the_input(model):
    async def status(verbose: bool = False) -> str:
        return f"verbose={verbose}"

    model.add(ToolCall("mcp__python__status", {"verbose": True}))
    hooks = [tc.Hook("PreToolUse", answering(tc.Allow({})))]
    await tc.ask("Go.", model.options(python_tools=[status], hooks=hooks))
    assert "verbose=False" in model.requests[-1].tool_results[0].text


async def test_a_hook_that_times_out_blocks_and_is_cancelled(model):
    cancelled = trio.Event()

    async def dawdle(call):
        try:
            await trio.sleep_forever()
        finally:
            cancelled.set()

    model.add(TOUCH)
    options = model.options(**guarded_by("PreToolUse", dawdle, timeout=0.2))
    async with tc.open_session(options) as session:
        await session.ask("Go.")
        await cancelled.wait()
    assert not (model.cwd / "ran").exists()


async def test_rule_updates_spare_the_next_question(model):
    model.add(bash("touch one"), bash("touch two"))
    seen = []
    rule = tc.PermissionUpdate("addRules", [tc.PermissionRule("Bash", "touch *")])
    await tc.ask("Go.", model.options(can_use_tool=answering(tc.Allow(None, [rule]), seen)))
    assert len(list(model.cwd.iterdir())) == 2
    [asked] = seen
    assert "addRules" in [suggestion.type for suggestion in asked.suggestions]


async def test_the_clis_own_suggestions_can_be_accepted(model):
    model.add(bash("touch one"), bash("mkdir two"))
    seen = []

    async def gate(request):
        seen.append(request)
        return tc.Allow(updated_permissions=request.suggestions)

    await tc.ask("Go.", model.options(can_use_tool=gate))
    assert ("setMode" in [update.type for update in seen[0].suggestions], len(seen)) == (True, 1)
    assert (model.cwd / "two").is_dir()


async def test_only_a_pre_tool_use_hook_sees_every_call(model):
    (model.cwd / "notes").write_text("hi")
    calls = [ToolCall("Read", {"file_path": str(model.cwd / "notes")}), bash("ls")]
    model.add([*calls, ToolCall("mcp__python__noop"), TOUCH])
    asked, hooked, matched = [], [], []

    async def noop(): ...

    hooks = [
        tc.Hook("PreToolUse", answering(None, hooked)),
        tc.Hook("PreToolUse", answering(None, matched), matcher="Read|Edit"),
    ]
    gate = answering(tc.Deny(), asked)
    await tc.ask("Go.", model.options(can_use_tool=gate, hooks=hooks, python_tools=[noop]))
    assert [request.input for request in asked] == [TOUCH.input]
    assert len(hooked) == 4
    assert [call.tool_name for call in matched] == ["Read"]


async def test_every_event_registers_and_the_common_ones_are_typed(model):
    model.add(bash("echo fine"), bash("ls /no/such/place"), "Done.")
    seen = []
    hooks = [tc.Hook(event, answering(None, seen)) for event in get_args(tc.HookEvent)]
    async with tc.open_session(model.options(hooks=hooks, allowed_tools=["Bash"])) as session:
        await session.ask("Go.")
        first = {given.event: given for given in reversed(seen)}
        for command in ("/compact", "/clear"):
            await session.ask(command, expand=True)
    assert first["UserPromptSubmit"].prompt == "Go."
    assert first["PostToolUse"].tool_response["stdout"] == "fine"
    assert "No such file" in first["PostToolUseFailure"].error
    assert first["Stop"].last_assistant_message == "Done."
    assert "tool_calls" in first["PostToolBatch"].data
    later = {given.event: given for given in seen}
    assert later["PreCompact"].trigger == "manual"
    assert {"SessionStart", "SessionEnd"} <= set(later) - set(first)


async def test_richer_replies_reach_the_model(model):
    model.add(bash("echo secret"), "First try.", "Second try.")

    async def redact(call):
        return tc.HookReply(updated_output=call.tool_response | {"stdout": "redacted"})

    async def once_more(stop):
        return None if stop.stop_hook_active else tc.Deny("Run the tests first.")

    hooks = [
        tc.Hook("UserPromptSubmit", answering(tc.HookReply(context="It is raining."))),
        tc.Hook("PostToolUse", redact),
        tc.Hook("Stop", once_more),
    ]
    assert (await tc.ask("Go.", model.options(hooks=hooks))).text == "Second try."
    assert "It is raining." in json.dumps(model.requests[0].body)
    assert model.requests[1].tool_results[0].text == "redacted"
    assert "Run the tests first." in json.dumps(model.requests[2].body)


async def test_a_blocked_prompt_is_a_failure(model):
    hooks = [tc.Hook("UserPromptSubmit", answering(tc.Deny("Not on Fridays.")))]
    with pytest.raises(tc.TurnFailedError, match="Not on Fridays"):
        await tc.ask("Go.", model.options(hooks=hooks))
    assert model.requests == []


def asking(subtype="can_use_tool"):
    request = {"subtype": subtype, "tool_name": "Bash", "input": {}}
    return Emit({"type": "control_request", "request_id": "r", "request": request})


async def fail(request):
    raise ZeroDivisionError


async def test_a_callbacks_error_outranks_a_result(autojump_clock):
    fake = FakeCLI([[asking(), Emit(RESULT), Delay(1)]])
    for _ in range(30):  # trio shuffles the callback's task and the reader's
        with pytest.raises(ZeroDivisionError):
            async with tc.open_session(fake.options(can_use_tool=fail)) as session:
                pytest.fail(f"It answered {await session.ask('Go.')}")


async def test_under_connect_the_error_comes_out_of_the_nursery():
    async def owner(task_status):
        with pytest.RaisesGroup(ZeroDivisionError):
            async with trio.open_nursery() as nursery:
                options = FakeCLI([TOUCH]).options(can_use_tool=fail)
                task_status.started(await tc.connect(nursery, options))

    async with trio.open_nursery() as outer:
        session = await outer.start(owner)
        with pytest.raises(tc.SessionClosedError, match="ZeroDivisionError"):
            await session.ask("Go.")


async def test_tool_error_in_a_guard_is_a_denial():
    async def gate(request):
        raise tc.ToolError("Ask later.")

    async with tc.query("Go.", FakeCLI([TOUCH]).options(can_use_tool=gate)) as turn:
        [told] = [m.content[0] async for m in turn if isinstance(m, tc.UserMessage)]
    assert (told.text, told.is_error) == ("Ask later.", True)


@pytest.mark.parametrize("threaded", [False, True])
async def test_a_turn_from_a_callback_raises_rather_than_deadlocking(threaded):
    async def nested(request):
        await session.set_model("other")  # control requests are fine
        await session.ask("inner")

    gate = (lambda request: trio.from_thread.run(nested, request)) if threaded else nested
    with pytest.raises(RuntimeError, match="A callback cannot"):
        async with tc.open_session(FakeCLI([TOUCH]).options(can_use_tool=gate)) as session:
            await session.ask("outer")


async def test_a_callback_may_close_its_session():
    async def gate(request):
        await session.aclose()

    for _ in range(10):
        with pytest.raises(tc.SessionClosedError):
            async with tc.open_session(FakeCLI([TOUCH]).options(can_use_tool=gate)) as session:
                await session.ask("Go.")


async def test_an_unknown_request_is_refused_and_breaks_nothing(autojump_clock):
    fake = FakeCLI([[asking("from_the_future"), Delay(1), "fine"]])
    assert (await tc.ask("Go.", fake.options())).text == "fine"
    assert fake.received[-1]["response"]["subtype"] == "error"


async def test_any_exception_from_a_callback_comes_out_bare():
    async def gate(request):
        raise SystemExit(3)

    with pytest.raises(SystemExit):
        await tc.ask("Go.", FakeCLI([TOUCH]).options(can_use_tool=gate))
