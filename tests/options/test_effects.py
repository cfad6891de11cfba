"""Each option, by what it makes the real CLI do."""

import json
import uuid

import pytest

import trio_claude as tc
from tests.support import bash
from trio_claude.testing import ControlReply, FakeCLI, HttpError, ToolCall


async def messages_of(model, /, **fields):
    async with tc.query("Go.", model.options(**fields)) as turn:
        return [message async for message in turn]


async def init_of(model, /, **fields):
    return next(m for m in await messages_of(model, **fields) if isinstance(m, tc.InitMessage))


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def skill(directory, name):
    text = f"---\nname: {name}\ndescription: All about {name}.\n---\nDo it."
    write(directory / "skills" / name / "SKILL.md", text)


async def test_request_settings(model):
    await messages_of(
        model,
        model="claude-sonnet-4-6",
        effort="low",
        betas=["context-1m-2025-08-07"],
        thinking="adaptive",
        thinking_display="summarized",
    )
    await messages_of(model, model="claude-sonnet-4-5", max_thinking_tokens=2048)
    await messages_of(model, model="claude-sonnet-4-5", thinking="disabled")
    await messages_of(model, task_budget=50_000)
    first, budgeted, off, tasked = (request.body for request in model.requests)
    assert (first["model"], first["output_config"]["effort"]) == ("claude-sonnet-4-6", "low")
    assert first["thinking"] == {"type": "adaptive", "display": "summarized"}
    assert "context-1m" in model.requests[0].headers["anthropic-beta"]
    assert budgeted["thinking"]["budget_tokens"] == 2048
    assert off.get("thinking", {"type": "disabled"}) == {"type": "disabled"}
    assert tasked["output_config"]["task_budget"]["total"] == 50_000


async def test_tool_sets(model):
    assert sorted((await init_of(model, tools=["Read", "Bash"])).tools) == ["Bash", "Read"]
    assert (await init_of(model, tools=[])).tools == []
    assert "Bash" not in (await init_of(model, disallowed_tools=["Bash"])).tools


async def test_an_allowed_rule_covers_only_what_it_names(model):
    model.add([bash("touch yes"), bash("mkdir no")])
    result = await tc.ask("Go.", model.options(allowed_tools=["Read", "Bash(touch *)"]))
    assert [path.name for path in model.cwd.iterdir()] == ["yes"]
    assert [denial.tool_input for denial in result.permission_denials] == [{"command": "mkdir no"}]


async def test_subagent_definitions(model):
    agent = tc.AgentDefinition(
        description="Reads.", prompt="You only read.", tools=["Read"], model="haiku", max_turns=3
    )
    job = {"description": "job", "prompt": "Inner.", "subagent_type": "reader"}
    model.add(ToolCall("Agent", job), "Inner text.")
    messages = await messages_of(model, agents={"reader": agent}, forward_subagent_text=True)
    inner = model.requests[1]
    assert "You only read." in inner.system
    assert ("haiku" in inner.model, "Bash" in inner.tools) == (True, False)
    nested = [m for m in messages if isinstance(m, tc.AssistantMessage) and m.parent_tool_use_id]
    assert [message.text for message in nested] == ["Inner text."]


async def test_settings_and_their_sources(model, tmp_path):
    write(model.cwd / ".claude" / "settings.json", '{"model": "haiku"}')
    write(tmp_path / "mine.json", '{"model": "sonnet"}')
    assert "haiku" in (await init_of(model)).model
    assert "haiku" not in (await init_of(model, setting_sources=[])).model
    assert "sonnet" in (await init_of(model, settings={"model": "sonnet"})).model
    assert "sonnet" in (await init_of(model, settings=tmp_path / "mine.json")).model
    merged = await init_of(model, settings=tmp_path / "mine.json", sandbox={"enabled": False})
    assert "sonnet" in merged.model


async def test_settings_that_the_cli_would_drop_are_refused(model, tmp_path):
    write(tmp_path / "broken.json", '{"permissions": ')
    (tmp_path / "link.json").symlink_to("broken.json")
    for settings, says in [
        ({"permissions": {"deny": "Bash"}}, r"permissions\.deny: Expected array"),
        (tmp_path / "link.json", r"link\.json: Invalid or malformed JSON"),
    ]:
        with pytest.raises(tc.OptionsError, match=says):
            await tc.ask("Go.", model.options(settings=settings))
    assert not model.requests


async def test_a_fault_in_another_settings_file_refuses_nothing(model):
    write(model.cwd / ".claude" / "settings.json", '{"cleanupPeriodDays": "never"}')
    assert "sonnet" in (await init_of(model, settings={"model": "sonnet"})).model


async def test_a_cli_that_cannot_report_on_settings_still_starts(caplog):
    fake = FakeCLI(control={"get_settings": ControlReply(error="Gone")})
    assert (await tc.ask("Go.", fake.options(settings={"model": "sonnet"}))).text == "Go."
    assert "Could not check" in caplog.text


async def test_sandbox(model, tmp_path):
    """With no sandboxing program on PATH, a sandbox that is insisted on must refuse to start."""
    sandbox = {"enabled": True, "failIfUnavailable": True}
    with pytest.raises(tc.ProcessError, match=r"(?i)sandbox"):
        await tc.ask("Go.", model.options(sandbox=sandbox, env={"PATH": str(tmp_path)}))


async def test_extra_directories(model, tmp_path):
    write(tmp_path / "far.txt", "far away")
    read = ToolCall("Read", {"file_path": str(tmp_path / "far.txt")})
    model.add(read, "No.", read, "Yes.")
    assert (await tc.ask("Go.", model.options())).permission_denials
    await tc.ask("Go.", model.options(add_dirs=[tmp_path]))
    assert "far away" in model.requests[-1].tool_results[0].text


async def test_plugins_and_skills(model, tmp_path):
    write(tmp_path / ".claude-plugin" / "plugin.json", '{"name": "kit"}')
    skill(tmp_path, "weave")
    assert "kit:weave" in (await init_of(model, plugins=[tmp_path])).skills
    for name in ("juggle", "whittle"):
        skill(model.cwd / ".claude", name)
    await init_of(model, skills=["juggle"])
    offered = json.dumps(model.requests[-1].body)
    assert ("juggle" in offered, "whittle" in offered) == (True, False)


async def test_fallback_model(model):
    model.add(HttpError(404))
    await messages_of(model, model="claude-sonnet-4-5", fallback_model="haiku")
    assert "haiku" in model.requests[-1].model


async def test_budget(model):
    model.add(bash("true"), bash("true"))
    with pytest.raises(tc.TurnFailedError, match="max_budget_usd"):
        await tc.ask("Go.", model.options(max_budget_usd=0.0001))


async def test_session_id_continue_fork_and_resume_at(model):
    chosen = str(uuid.uuid4())
    first = await messages_of(model, session_id=chosen)
    assert first[-1].session_id == chosen
    assert (await tc.ask("medlar", model.options(continue_conversation=True))).session_id == chosen
    assert (await tc.ask("x", model.options(resume=chosen, fork_session=True))).session_id != chosen
    assert "medlar" in json.dumps(model.requests[-1].body)
    [answer] = [message for message in first if isinstance(message, tc.AssistantMessage)]
    await tc.ask("y", model.options(resume=chosen, resume_session_at=answer.uuid))
    assert "medlar" not in json.dumps(model.requests[-1].body)


async def test_no_persistence(model):
    result = await tc.ask("Go.", model.options(persist_session=False))
    with pytest.raises(tc.ProcessError, match="could not resume"):
        await tc.ask("Back.", model.options(resume=result.session_id))


async def test_strict_mcp_config(model):
    write(model.cwd / ".mcp.json", '{"mcpServers": {"theirs": {"command": "/no/such"}}}')
    assert [server.name for server in (await init_of(model)).mcp_servers] == ["theirs"]
    assert (await init_of(model, strict_mcp_config=True)).mcp_servers == []


async def test_hook_events(model):
    settings = {"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "true"}]}]}}
    for wanted in (False, True):
        messages = await messages_of(model, settings=settings, include_hook_events=wanted)
        assert ("hook_started" in [getattr(m, "subtype", None) for m in messages]) == wanted


async def test_permission_prompt_tool(model):
    async def approve(tool_name: str, input: dict, tool_use_id: str) -> dict:
        return {"behavior": "allow", "updatedInput": input}

    model.add(bash("touch ran"))
    name = "mcp__python__approve"
    await tc.ask("Go.", model.options(python_tools=[approve], permission_prompt_tool_name=name))
    assert (model.cwd / "ran").exists()


@pytest.mark.parametrize(
    ("command", "fields"),
    [
        ("touch x a,b", {"disallowed_tools": ["Bash(touch x a,b)"]}),
        ("touch x 'f(a)'", {"disallowed_tools": ["Bash(touch x 'f(a)')"]}),
        ("touch 'f(a)' x", {"settings": {"permissions": {"deny": ["Bash(touch 'f(a)' x)"]}}}),
    ],
)
async def test_a_rule_with_commas_or_brackets_arrives_whole(model, command, fields):
    model.add(bash(command), bash("touch y"))
    await messages_of(model, allowed_tools=["Bash"], **fields)
    assert not (model.cwd / "x").exists()
    assert (model.cwd / "y").exists()
