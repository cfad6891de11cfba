"""Each option, by what it makes the real CLI do. A field that no test here `shows` fails."""

import dataclasses
import json
import sys
import uuid
from datetime import date

import msgspec
import pytest
import trio
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import trio_claude as tc
from tests.support import (
    FOREVER,
    ROOT,
    asks,
    bash,
    executable,
    first_delta,
    question,
    skill,
    transcript,
    write,
)
from trio_claude.conversations import SQLiteStore
from trio_claude.gateway import Gateway
from trio_claude.launchers import Remote
from trio_claude.testing import ControlReply, FakeCLI, HttpError, StructuredOutput, ToolCall

SHOWN = set()


def shows(*fields):
    SHOWN.update(fields)
    return lambda test: test


def test_every_field_has_a_row():
    assert {f.name for f in dataclasses.fields(tc.Options) if f.name[0] != "_"} == SHOWN


async def messages_of(model, /, **fields):
    async with tc.query("Go.", model.options(**fields)) as turn:
        return [message async for message in turn]


async def init_of(model, /, **fields):
    return next(m for m in await messages_of(model, **fields) if isinstance(m, tc.InitMessage))


@shows(
    "model", "effort", "betas", "thinking", "thinking_display", "max_thinking_tokens", "task_budget"
)
async def test_request_settings(model):
    await messages_of(
        model,
        model="claude-sonnet-4-6",
        effort="low",
        betas=["context-1m-2025-08-07", "of-our-own"],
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
    assert "of-our-own" in model.requests[0].headers["anthropic-beta"]
    assert budgeted["thinking"]["budget_tokens"] == 2048
    assert off.get("thinking", {"type": "disabled"}) == {"type": "disabled"}
    assert tasked["output_config"]["task_budget"]["total"] == 50_000


@shows("tools", "disallowed_tools")
async def test_tool_sets(model):
    assert sorted((await init_of(model, tools=["Read", "Bash"])).tools) == ["Bash", "Read"]
    assert (await init_of(model, tools=[])).tools == []
    assert "Bash" not in (await init_of(model, disallowed_tools=["Bash"])).tools


@shows("allowed_tools")
async def test_an_allowed_rule_covers_only_what_it_names(model):
    model.add([bash("touch yes"), bash("mkdir no")])
    result = await tc.ask("Go.", model.options(allowed_tools=["Read", "Bash(touch *)"]))
    assert [path.name for path in model.cwd.iterdir()] == ["yes"]
    assert [denial.tool_input for denial in result.permission_denials] == [{"command": "mkdir no"}]


@shows("agents", "forward_subagent_text")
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


@shows("settings", "setting_sources")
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


async def test_a_fault_in_a_file_that_guards_nothing_refuses_nothing(model):
    write(model.cwd / ".claude" / "settings.json", '{"cleanupPeriodDays": "never"}')
    assert "sonnet" in (await init_of(model, settings={"model": "sonnet"})).model


async def test_a_cli_that_cannot_report_on_settings_still_starts(caplog):
    fake = FakeCLI(control={"get_settings": ControlReply(error="Gone")})
    assert (await tc.ask("Go.", fake.options(settings={"model": "sonnet"}))).text == "Go."
    assert "Could not check" in caplog.text


@shows("sandbox")
@pytest.mark.parametrize("way", ["sandbox", "settings", "file", "merged"])
async def test_a_sandbox_that_cannot_work_runs_nothing(model, tmp_path, way):
    on = {"enabled": True}
    write(tmp_path / "mine.json", "\ufeff" + json.dumps({"sandbox": on}))
    fields = {
        "sandbox": {"sandbox": on},
        "settings": {"settings": {"sandbox": on}},
        "file": {"settings": tmp_path / "mine.json"},
        "merged": {"settings": {"sandbox": on}, "sandbox": {"excludedCommands": ["git"]}},
    }[way]
    with pytest.raises(tc.ProcessError, match=r"(?i)sandbox"):
        await tc.ask("Go.", model.options(env={"PATH": str(tmp_path)}, **fields))
    assert not model.requests


@shows("add_dirs")
async def test_extra_directories(model, tmp_path):
    write(tmp_path / "far.txt", "far away")
    read = ToolCall("Read", {"file_path": str(tmp_path / "far.txt")})
    model.add(read, "No.", read, "Yes.")
    assert (await tc.ask("Go.", model.options())).permission_denials
    await tc.ask("Go.", model.options(add_dirs=[tmp_path]))
    assert "far away" in model.requests[-1].tool_results[0].text


@shows("plugins", "skills")
async def test_plugins_and_skills(model, tmp_path):
    write(tmp_path / ".claude-plugin" / "plugin.json", '{"name": "kit"}')
    skill(tmp_path, "weave")
    assert "kit:weave" in (await init_of(model, plugins=[tmp_path])).skills
    for name in ("juggle", "whittle"):
        skill(model.cwd / ".claude", name)
    await init_of(model, skills=["juggle"])
    offered = json.dumps(model.requests[-1].body)
    assert ("juggle" in offered, "whittle" in offered) == (True, False)


@shows("fallback_model")
async def test_fallback_model(model):
    model.add(HttpError(404))
    await messages_of(model, model="claude-sonnet-4-5", fallback_model="haiku")
    assert "haiku" in model.requests[-1].model


@shows("max_budget_usd")
async def test_budget(model):
    model.add(bash("true"), bash("true"))
    with pytest.raises(tc.TurnFailedError, match="max_budget_usd"):
        await tc.ask("Go.", model.options(max_budget_usd=0.0001))


@shows("session_id", "continue_conversation", "resume", "fork_session", "resume_session_at")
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


@shows("persist_session")
async def test_no_persistence(model):
    result = await tc.ask("Go.", model.options(persist_session=False))
    with pytest.raises(tc.ProcessError, match="could not resume"):
        await tc.ask("Back.", model.options(resume=result.session_id))


@shows("strict_mcp_config")
async def test_strict_mcp_config(model):
    write(model.cwd / ".mcp.json", '{"mcpServers": {"theirs": {"command": "/no/such"}}}')
    assert [server.name for server in (await init_of(model)).mcp_servers] == ["theirs"]
    assert (await init_of(model, strict_mcp_config=True)).mcp_servers == []


@shows("include_hook_events")
async def test_hook_events(model):
    settings = {"hooks": {"Stop": [{"hooks": [{"type": "command", "command": "true"}]}]}}
    for wanted in (False, True):
        messages = await messages_of(model, settings=settings, include_hook_events=wanted)
        assert ("hook_started" in [getattr(m, "subtype", None) for m in messages]) == wanted


@shows("permission_prompt_tool_name", "python_tools")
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


async def printed(model, command, **fields):
    model.add(bash(command), "Done.")
    await tc.ask("Go.", model.options(allowed_tools=["Bash"], **fields))
    return model.requests[-1].tool_results[0].text


@shows("cli_path", "cwd", "env", "inherit_env", "extra_args", "stderr", "record_to")
async def test_the_process(model, tmp_path, monkeypatch):
    monkeypatch.setenv("OURS", "inherited")
    script = f'#!/bin/sh\necho hello >&2\nVIA=wrapper exec {model.options().cli_path} "$@"\n'
    lines = []
    fields = {
        "cli_path": executable(tmp_path / "wrapper", script),
        "cwd": tmp_path,
        "env": {"GIVEN": "given"},
        "extra_args": {"append-system-prompt": "By flag."},
        "stderr": lines.append,
        "record_to": tmp_path / "recording",
    }
    command = "echo $VIA $PWD $GIVEN $OURS"
    assert await printed(model, command, **fields) == f"wrapper {tmp_path} given"
    assert ("hello" in lines, "By flag." in model.requests[0].system) == (True, True)
    assert "Done." in (tmp_path / "recording").read_text()
    assert await printed(model, "echo $OURS", inherit_env=True) == "inherited"


@pytest.mark.parametrize("where", ["project", "local", "user", "dict", "file"])
async def test_env_beats_every_settings_file(model, tmp_path, where):
    theirs = {"env": {"BOTH": "theirs", "ONLY": "theirs", "ANTHROPIC_MODEL": "haiku"}}
    path = {
        "project": model.cwd / ".claude/settings.json",
        "local": model.cwd / ".claude/settings.local.json",
        "user": model.cwd.parent / "home/.claude/settings.json",
    }.get(where, tmp_path / "mine.json")
    write(path, json.dumps(theirs))
    settings = {"dict": theirs, "file": path}.get(where)
    env = {"BOTH": "ours", "ANTHROPIC_MODEL": "sonnet"}
    assert await printed(model, "echo $BOTH $ONLY", env=env, settings=settings) == "ours theirs"
    assert "sonnet" in model.requests[0].model
    with pytest.raises(tc.OptionsError, match="sets ONLY"):
        await tc.ask("Go.", model.options(env={"ONLY": None}, settings=settings))


@shows("system_prompt", "append_system_prompt")
async def test_system_prompts_apply_to_a_resumed_conversation_too(model):
    first = await tc.ask("Go.", model.options(system_prompt="Be a heron."))
    assert "Be a heron." in model.requests[-1].system
    for field in ("system_prompt", "append_system_prompt"):
        await tc.ask(
            "Go.", model.options(resume=first.session_id, **{field: f"Be an otter {field}"})
        )
        assert f"Be an otter {field}" in model.requests[-1].system
        assert "heron" not in model.requests[-1].system


class Cat(msgspec.Struct, tag=True):
    discriminator: str


class Dog(msgspec.Struct, tag=True):
    born: date


class Home(msgspec.Struct):
    place: tuple[int, str]
    pets: list[Cat | Dog]


NEW_DIALECT = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "x-note": 1,
    "properties": {"n": {"type": "integer"}},
}


@shows("output_type")
@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (Home, Home((1, "a"), [Cat("x"), Dog(date(2020, 1, 2))])),
        (tuple[int, str], (1, "a")),
        (Cat | Dog, Cat("x")),
        (NEW_DIALECT, {"n": 1}),
    ],
    ids=["nested", "tuple", "union", "2020-12"],
)
async def test_output_types_reach_the_model(model, kind, value):
    model.add(StructuredOutput(value))
    result = await tc.ask("Go.", model.options(output_type=kind))
    assert "StructuredOutput" in model.requests[0].tools
    assert result.output(dict if kind is NEW_DIALECT else kind) == value


@shows("permission_mode", "can_use_tool", "hooks", "max_turns")
async def test_what_may_run(model):
    def allow(question):
        return tc.Allow()

    ways = [{}, {"permission_mode": "acceptEdits"}, {"can_use_tool": allow}]
    for number, fields in enumerate([*ways, {"hooks": [tc.Hook("PreToolUse", allow)]}]):
        model.add(bash(f"touch {number}"))
        with pytest.raises(tc.TurnFailedError, match="max_turns"):
            await tc.ask("Go.", model.options(max_turns=1, **fields))
    assert sorted(path.name for path in model.cwd.iterdir()) == ["1", "2", "3"]


@shows("mcp_servers", "on_elicitation")
async def test_an_external_server_and_its_question(model):
    server = tc.McpStdioServer(sys.executable, [ROOT / "tests/callbacks/mcp_server.py"])
    model.add(ToolCall("mcp__s__greet"))
    await messages_of(
        model,
        mcp_servers={"s": server},
        allowed_tools=["mcp__s"],
        on_elicitation=lambda request: tc.ElicitationReply("accept", {"name": "otter"}),
    )
    assert "otter" in model.requests[-1].tool_results[0].text


@shows("background_tasks", "include_partial_messages")
@pytest.mark.parametrize("on", [False, True])
async def test_what_the_stream_holds(model, on):
    messages = await messages_of(model, background_tasks=on, include_partial_messages=on)
    assert (
        "run_in_background" in json.dumps(model.requests[0].tools["Bash"]["input_schema"])
    ) == on
    assert any(isinstance(message, tc.PartialMessage) for message in messages) == on


@shows("enable_file_checkpointing")
async def test_checkpointing(model):
    model.add(ToolCall("Write", {"file_path": str(model.cwd / "new"), "content": "x"}))
    options = model.options(enable_file_checkpointing=True, allowed_tools=["Write"])
    async with tc.open_session(options) as session:
        [prompt_id] = (await session.ask("Go.")).user_message_uuids
        assert (model.cwd / "new").exists()
        await session.rewind_files(prompt_id)
    assert not (model.cwd / "new").exists()


@shows("max_buffered_bytes")
async def test_max_buffered_bytes(model):
    model.add(["word " * 2000, bash("touch ran")])
    options = model.options(max_buffered_bytes=1000, can_use_tool=lambda request: tc.Allow())
    async with tc.query("Go.", options) as turn:
        await trio.sleep(1.5)
        assert not (model.cwd / "ran").exists()
        await turn.wait()
    assert (model.cwd / "ran").exists()


@shows("control_timeout", "interrupt_timeout")
async def test_time_outs_of_a_running_cli(model):
    model.add(["Working", FOREVER])
    options = model.options(control_timeout=1e-9, interrupt_timeout=1e-9)
    async with tc.open_session(options) as session:
        async with session.turn("Go.") as turn:
            await first_delta(turn)
            with pytest.raises(tc.ControlError, match="control_timeout"):
                await session.mcp_status()
        with pytest.raises(tc.SessionClosedError, match="interrupt_timeout"):
            await session.ask("next")


@shows("max_line_bytes", "startup_timeout", "idle_timeout")
@pytest.mark.parametrize(
    ("fields", "says"),
    [
        ({"max_line_bytes": 100}, "max_line_bytes"),
        ({"startup_timeout": 1e-9}, "startup_timeout"),
        ({"idle_timeout": 0.2}, "idle_timeout"),
        ({"permission_mode": "auto", "model": "claude-haiku-4-5"}, "would run as 'default'"),
        ({"effort": "max", "model": "claude-haiku-4-5"}, "effort 'max'"),
        ({"max_thinking_tokens": 2048}, "ignore max_thinking_tokens"),
        ({"plugins": ["/no/such"]}, "plugins holds /no/such"),
        ({"plugins": [ROOT / ".ci"]}, "holds no plugin"),
        ({"add_dirs": ["/no/such"]}, "add_dirs holds /no/such"),
        ({"skills": ["juggle"]}, "skills names 'juggle'"),
        ({"output_type": {"type": "object", "properties": {"a": {"type": "no"}}}}, "output_type"),
    ],
    ids=str,
)
async def test_a_limit_or_a_refusal_names_its_option(model, fields, says):
    model.add(FOREVER)
    with pytest.raises(tc.ClaudeError, match=says):
        await tc.ask("Go.", model.options(**fields))


async def test_a_second_session_may_not_share_a_recording(tmp_path):
    options = FakeCLI().options(record_to=tmp_path / "recording")
    async with tc.open_session(options) as session:
        await session.ask("first")
        with pytest.raises(tc.OptionsError, match="Another session is recording"):
            await tc.ask("second", options)
    assert (await tc.ask("x", FakeCLI.replay(options.record_to).options())).text == "first"
    await tc.ask("third", options)
    assert "first" not in (tmp_path / "recording").read_text()


@shows("on_question", "on_plan")
async def test_a_person_is_asked(model):
    model.add(asks(question("Which?", "a", "b")), ToolCall("ExitPlanMode"))
    fields = {"on_question": lambda asked: "otter", "on_plan": lambda plan: tc.Deny("heron")}
    await messages_of(model, permission_mode="plan", **fields)
    assert "otter" in model.requests[1].tool_results[0].text
    assert "heron" in model.requests[2].tool_results[0].text


@shows("agent")
async def test_the_main_threads_agent(model):
    agent = tc.AgentDefinition(description="d", prompt="Be an otter.", initial_prompt="Swim first.")
    result = await tc.ask("Go.", model.options(agents={"otter": agent}, agent="otter"))
    assert "Be an otter." in model.requests[0].system
    assert ("Swim first." in str(model.requests[0].body), result.text[-3:]) == (True, "Go.")
    with pytest.raises(tc.ClaudeError, match="heron"):
        await tc.ask("Go.", model.options(agent="heron"))


async def test_the_rarer_fields_of_a_subagent(model):
    write(model.cwd / "CLAUDE.md", "House rules.")
    server = tc.McpStdioServer(sys.executable, [ROOT / "tests/callbacks/mcp_server.py"])
    agent = tc.AgentDefinition(
        description="d",
        prompt="p",
        mcp_servers={"own": server},
        memory="project",
        omit_claude_md=True,
    )
    model.add(ToolCall("Agent", {"description": "job", "prompt": "Inner.", "subagent_type": "a"}))
    await messages_of(model, agents={"a": agent})
    marks = ("House rules.", "mcp__own__add", "agent-memory/a")
    outer, inner = ([mark in json.dumps(r.body) for mark in marks] for r in model.requests[:2])
    assert (outer, inner) == ([True, False, False], [False, True, True])


@shows("title")
async def test_a_title(model):
    result = await tc.ask("Go.", model.options(title="Otters"))
    await tc.ask("Go.", model.options(title="Herons", resume=result.session_id))
    assert ('"Otters"' in transcript(model), '"Herons"' in transcript(model)) == (True, True)


@shows("exclude_dynamic_sections", "extra_initialize")
async def test_a_system_prompt_that_is_the_same_everywhere(model):
    await messages_of(model)
    extra = {"appendSystemPrompt": "By handshake."}
    await messages_of(model, exclude_dynamic_sections=True, extra_initialize=extra)
    assert [str(model.cwd.parent) in request.system for request in model.requests] == [True, False]
    assert "By handshake." in model.requests[1].system


@shows("allow_dangerously_skip_permissions")
async def test_a_later_switch_to_bypass(model):
    model.add(bash("touch ran"))
    options = model.options(env={"IS_SANDBOX": "1"})  # which lets root use that mode
    async with tc.open_session(options) as session:
        with pytest.raises(tc.ControlError):
            await session.set_permission_mode("bypassPermissions")
    async with tc.open_session(options.replace(allow_dangerously_skip_permissions=True)) as session:
        await session.set_permission_mode("bypassPermissions")
        await session.ask("Go.")
    assert (model.cwd / "ran").exists()


async def test_a_server_that_is_always_loaded_and_timed(model):
    program = [ROOT / "tests/callbacks/mcp_server.py"]
    server = tc.McpStdioServer(sys.executable, program, always_load=True, timeout=1)
    model.add(ToolCall("mcp__s__stall"))
    await messages_of(model, mcp_servers={"s": server}, allowed_tools=["mcp__s"])
    assert not model.requests[0].tools["mcp__s__stall"].get("defer_loading")
    assert "timed out" in model.requests[1].tool_results[0].text


@shows("store")
async def test_a_store(model, tmp_path):
    store = SQLiteStore(tmp_path / "store.db")
    id = (await tc.ask("kumquat", model.options(store=store))).session_id
    await tc.ask("Back.", model.options(store=store, resume=id, env={"HOME": str(tmp_path)}))
    assert "kumquat" in str(model.requests[1].body)


@shows("launcher")
async def test_a_launcher(model):
    launcher = Remote(["env", "THERE=yes"], sys.executable)
    assert await printed(model, "echo $THERE", launcher=launcher, inherit_env=True) == "yes"


@shows("tracing")
async def test_tracing(model):
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    await messages_of(model, tracing=provider)
    assert [span.name for span in exporter.get_finished_spans()] == ["invoke_agent"]


@shows("budget", "max_retries")
async def test_a_budget_and_retries(model):
    model.add(HttpError(529), HttpError(529))
    options = model.options(budget=tc.Budget(1e-6), max_retries=1)
    with pytest.raises(tc.TurnFailedError, match="overloaded"):
        await tc.ask("Go.", options)
    assert (await tc.ask("Go.", options)).cost_usd == options.budget.spent_usd
    with pytest.raises(tc.BudgetError):
        await tc.ask("Go.", options)
    assert len(model.requests) == 3


@shows("gateway")
async def test_gateway(model):
    await tc.ask("Go.", model.options(gateway=Gateway("the-gateways-key")))
    assert model.requests[0].headers["x-api-key"] == "the-gateways-key"
