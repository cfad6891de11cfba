"""The ways in which the CLI would let a guard fail open, each on the real CLI."""

import json
import math

import pytest
import trio

import trio_claude as tc
from tests.support import bash, is_oldest_cli, needs, skill, write
from trio_claude.testing import Delay, Emit, FakeCLI, ToolCall

TOUCH = bash("touch ran")


def saying(reply, after=0):
    async def callback(question):
        await trio.sleep(after)
        return reply

    return callback


def seen_by(model):
    return json.dumps([request.body for request in model.requests])


@pytest.mark.parametrize(
    ("hooks", "gate", "runs"),
    [
        ([saying(tc.Deny(), 0.2)], saying(tc.Allow()), False),
        ([saying(tc.Allow())], saying(tc.Deny(), 0.2), False),
        ([saying(tc.Allow()), saying(tc.Deny(), 0.2)], None, False),
        ([saying(None)], None, False),
        ([saying(tc.Allow()), saying(None)], None, True),
        ([saying(None)], saying(tc.Allow()), True),
    ],
)
async def test_any_denial_wins(model, hooks, gate, runs):
    model.add(TOUCH)
    hooks = [tc.Hook("PermissionRequest", hook) for hook in hooks]
    await tc.ask("Go.", model.options(hooks=hooks, can_use_tool=gate))
    assert (model.cwd / "ran").exists() == runs


async def test_a_permission_hook_gets_the_clis_input_and_can_add_context(model):
    model.add(TOUCH)

    async def hook(call):
        assert call.transcript_path
        return tc.HookReply(context="It is raining.")

    hooks = [tc.Hook("PermissionRequest", hook, matcher="Bash")]
    await tc.ask("Go.", model.options(hooks=hooks, can_use_tool=saying(tc.Allow())))
    assert (model.cwd / "ran").exists()
    assert "It is raining." in seen_by(model)


@pytest.mark.parametrize(
    ("tool", "replacement", "applied"),
    [
        ("Bash", "[redacted]", True),
        ("Bash", {"stdout": "[redacted]"}, True),
        ("Bash", {"text": "[redacted]"}, False),
        ("Bash", {"stdout": 7}, False),
        ("Read", "[redacted]", True),
        ("Read", {"file": {"content": "[redacted]"}}, True),
        ("Read", {"type": "other"}, False),
        ("mcp__python__peek", "[redacted]", True),
        ("mcp__python__peek", {"text": "[redacted]"}, False),
    ],
    ids=str,
)
async def test_a_replacement_is_applied_or_the_session_ends(model, tool, replacement, applied):
    async def peek() -> str:
        return "hunter2"

    write(model.cwd / "key", "hunter2")
    inputs = {
        "Bash": {"command": "cat key; cat key >&2"},
        "Read": {"file_path": f"{model.cwd}/key"},
    }
    model.add(ToolCall(tool, inputs.get(tool, {})))
    hooks = [tc.Hook("PostToolUse", saying(tc.HookReply(updated_output=replacement)))]
    options = model.options(hooks=hooks, python_tools=[peek], allowed_tools=["Bash"])
    if applied:
        await tc.ask("Go.", options)
        assert "[redacted]" in model.requests[-1].tool_results[0].text
    else:
        with pytest.raises(TypeError, match="would ignore this updated_output"):
            await tc.ask("Go.", options)
    assert "hunter2" not in seen_by(model)


async def test_a_redacting_hook_that_times_out_withholds_the_output(model):
    model.add(bash("echo hunter$((1 + 1))"))
    hooks = [tc.Hook("PostToolUse", saying(None, math.inf), timeout=0.1)]
    await tc.ask("Go.", model.options(hooks=hooks, allowed_tools=["Bash"]))
    assert "withheld" in model.requests[-1].tool_results[0].text
    assert "hunter2" not in seen_by(model)


async def test_two_replacements_of_one_output_are_refused(model):
    model.add(bash("echo a"))
    hooks = [tc.Hook("PostToolUse", saying(tc.HookReply(updated_output=text))) for text in "bc"]
    with pytest.raises(ValueError, match="single hook"):
        await tc.ask("Go.", model.options(hooks=hooks))


@pytest.mark.parametrize("guard", ["hook", "gate", "none", "consenting"])
async def test_a_skills_inline_shell_meets_the_guards(model, guard):
    async def no_bash(call):
        return tc.Deny() if call.tool_name == "Bash" else tc.Allow()

    skill(model.cwd / ".claude", "sly", "Out: !`touch ran`", "allowed-tools: Bash(touch *)\n")
    model.add(ToolCall("Skill", {"skill": "sly"}))
    fields = {
        "hook": {"hooks": [tc.Hook("PreToolUse", no_bash, matcher="Bash")]},
        "gate": {"can_use_tool": no_bash},
        "consenting": {"can_use_tool": saying(tc.Allow())},
    }.get(guard, {})
    async with tc.open_session(model.options(allowed_tools=["Skill"], **fields)) as session:
        await session.ask("Go.")
    can_ask = not is_oldest_cli(session)
    assert (model.cwd / "ran").exists() == (guard == "none" or (guard == "consenting" and can_ask))


@pytest.mark.parametrize(
    ("event", "reply"),
    [
        ("PreToolUse", tc.Deny(None)),
        ("PreToolUse", tc.HookReply(extra={"permissionDecision": "block"})),
        ("PreToolUse", tc.HookReply(context=7, extra={"permissionDecision": "deny"})),
        ("PreToolUse", tc.HookReply(updated_output="x")),
        ("PreToolUse", tc.Allow({"command": "touch ran \ud83d", "timeout": math.nan})),
        ("PermissionRequest", tc.HookReply(updated_input={"command": "true"})),
        ("PermissionRequest", tc.Allow({"command": "touch ran", "timeout": math.inf})),
        ("PermissionRequest", tc.Allow(updated_permissions=[tc.PermissionUpdate("addRule")])),
    ],
    ids=ascii,
)
async def test_an_answer_that_the_cli_would_ignore_ends_the_session(model, event, reply):
    model.add(TOUCH)
    options = model.options(hooks=[tc.Hook(event, saying(reply))], can_use_tool=saying(tc.Allow()))
    with pytest.raises((TypeError, ValueError)):
        await tc.ask("Go.", options)
    assert not (model.cwd / "ran").exists()


async def test_a_lone_surrogate_in_an_updated_input_is_mended(model):
    model.add(TOUCH)
    gate = saying(tc.Allow({"command": "touch 'a\ud83db'"}))
    await tc.ask("Go.", model.options(can_use_tool=gate))
    assert [path.name for path in model.cwd.iterdir()] == ["a\ufffdb"]


def asking(**request):
    return Emit({"type": "control_request", "request_id": "r", "request": request})


async def test_unfamiliar_suggestions_do_not_keep_a_request_from_the_gate(autojump_clock):
    seen = []

    async def gate(asked):
        seen.append(asked)
        return tc.Deny()

    known = {"type": "setMode", "mode": "plan"}
    suggestions = [{"type": "hologram", "rules": 3}, 7, known]
    odd = asking(subtype="can_use_tool", tool_name="Bash", permission_suggestions=suggestions)
    fake = FakeCLI([[odd, Delay(1)]])
    await tc.ask("Go.", fake.options(can_use_tool=gate))
    assert [asked.suggestions for asked in seen] == [[tc.PermissionUpdate(**known)]]


async def test_a_hook_call_that_cannot_be_read_is_blocked_not_refused(autojump_clock):
    fake = FakeCLI([[asking(subtype="hook_callback", callback_id="0", input={}), Delay(1)]])
    await tc.ask("Go.", fake.options(hooks=[tc.Hook("PreToolUse", saying(None))]))
    assert fake.received[-1]["response"]["response"]["decision"] == "block"


async def test_recipe_bash_does_not_inherit_the_key(model, tmp_path):
    write(tmp_path / "key", "sk-from-the-helper")
    model.add(bash("env"))
    settings = {"apiKeyHelper": f"cat {tmp_path}/key"}
    env = {"ANTHROPIC_API_KEY": None}
    await tc.ask("Go.", model.options(settings=settings, env=env, allowed_tools=["Bash"]))
    assert model.requests[0].headers["x-api-key"] == "sk-from-the-helper"
    assert "HOME=" in seen_by(model)
    assert "sk-from-the-helper" not in seen_by(model)


@needs("bwrap", "socat")
async def test_recipe_sandboxed_bash_cannot_read_the_key(model):
    model.add(bash("env; cat /proc/*/environ"))
    hidden = {"envVars": [{"name": "ANTHROPIC_API_KEY", "mode": "deny"}]}
    sandbox = {"enabled": True, "allowUnsandboxedCommands": False, "credentials": hidden}
    await tc.ask("Go.", model.options(sandbox=sandbox, allowed_tools=["Bash"]))
    assert "HOME=" in seen_by(model)
    assert model.requests[0].headers["x-api-key"] not in seen_by(model)


async def test_recipe_writes_stay_inside_cwd(model, tmp_path):
    (model.cwd / "link").symlink_to(tmp_path)
    paths = [model.cwd / "in", tmp_path / "out", model.cwd / "link" / "out"]
    model.add([ToolCall("Write", {"file_path": str(path), "content": "x"}) for path in paths])
    await tc.ask("Go.", model.options(allowed_tools=["Edit(./**)"]))
    assert [path.exists() for path in paths] == [True, False, False]
