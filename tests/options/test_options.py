import dataclasses
import math
import pickle
from pathlib import Path
from typing import get_type_hints

import pytest

from trio_claude import (
    AgentDefinition,
    Hook,
    McpHttpServer,
    McpSseServer,
    McpStdioServer,
    OptionChanges,
    Options,
    OptionsError,
    PermissionMode,
)

SECRETIVE = Options(
    env={"TOKEN": "hunter2"},
    settings={"env": {"KEY": "hunter2"}},
    sandbox={"credentials": "hunter2"},
    extra_args={"flag": "hunter2"},
    mcp_servers={
        "a": McpStdioServer("db", ["--password=hunter2"], {"KEY": "hunter2"}),
        "b": McpHttpServer("https://u:hunter2@host/hunter2?k=hunter2", {"Auth": "hunter2"}),
        "c": McpSseServer("https://host/sse", {"Auth": "hunter2"}),
    },
)


async def lookup(order_id: int) -> str:
    return str(order_id)


def test_chaining_leaves_the_original_alone():
    base = Options(allowed_tools=["Grep"])
    server = McpStdioServer(command=Path("db-mcp"))
    chained = (
        base.replace(model="sonnet")
        .allow_tools("Read")
        .disallow_tools("Bash")
        .with_mcp_server("db", server)
        .with_env(A="1", B=None)
    )
    assert chained == Options(
        model="sonnet",
        allowed_tools=["Grep", "Read"],
        disallowed_tools=["Bash"],
        mcp_servers={"db": server},
        env={"A": "1", "B": None},
    )
    assert base == Options(allowed_tools=("Grep",))


def test_options_are_immutable_all_the_way_down():
    env, tools = {"A": "1"}, ["Read"]
    options = Options(env=env, allowed_tools=tools)
    env["A"] = "2"
    tools.append("Bash")
    assert (options.env["A"], options.allowed_tools) == ("1", ("Read",))
    with pytest.raises(AttributeError):
        options.model = "x"
    with pytest.raises(TypeError):
        options.env["A"] = "3"


def test_permission_mode_takes_its_string():
    assert Options(permission_mode="plan").permission_mode is PermissionMode.PLAN


@pytest.mark.parametrize("name", [f.name for f in dataclasses.fields(Options) if f.name[0] != "_"])
def test_every_field_has_a_check(name):
    with pytest.raises(OptionsError, match=name):
        Options(**{name: object()})


@pytest.mark.parametrize(
    ("fields", "says"),
    [
        ({"allowed_tools": "Read"}, "allowed_tools must be a list"),
        ({"allowed_tools": [["Read"]]}, r"allowed_tools\[0\]"),
        ({"add_dirs": Path("a")}, "add_dirs must be a list"),
        ({"skills": "pdf"}, "skills must be a list"),
        ({"permission_mode": "acceptedits"}, "Did you mean 'acceptEdits'"),
        ({"max_turns": -1}, "max_turns.*-1"),
        ({"max_turns": True}, "max_turns"),
        ({"max_line_bytes": 0}, "max_line_bytes"),
        ({"control_timeout": math.nan}, "control_timeout"),
        ({"max_budget_usd": math.inf}, "max_budget_usd"),
        ({"disallowed_tools": ["Bash(rm *", "Write"]}, r"disallowed_tools\[0\].*not a rule"),
        ({"allowed_tools": ["Bash (git *)"]}, "not a rule"),  # the CLI would allow all of Bash
        ({"disallowed_tools": ["Bash(touch 'f(a)' x)"]}, "would be split"),
        ({"skills": ["a),Bash,Skill(b"]}, "without brackets"),
        ({"model": ""}, "model"),
        ({"sandbox": {"enable": True}}, "Did you mean 'enabled'"),
        ({"sandbox": {"network": {"deniedHosts": []}}}, "deniedHosts"),
        ({"settings": {"sandbox": {"enable": True}}}, "Did you mean 'enabled'"),
        ({"settings": {"permission": {}}}, "Did you mean 'permissions'"),
        ({"settings": {"permissions": {"denny": []}}}, "Did you mean 'deny'"),
        ({"settings": {"a": math.nan}}, "NaN"),
        ({"disallowed_tools": ["bash(rm *)"]}, "Did you mean 'Bash'"),
        ({"tools": ["Webfetch"]}, "Did you mean 'WebFetch'"),
        ({"hooks": [Hook("Stop", lookup)], "extra_args": {"bare": None}}, "calls no hooks"),
        ({"model": "a\0b"}, "NUL"),
        ({"env": {"A": "\ud83d"}}, "lone surrogate"),
        ({"inherit_env": "no"}, "True or False"),
        ({"env": {"PORT": 80}}, r"env\['PORT'\] must be a str"),
        ({"env": {"A=B": "c"}}, "holds '='"),
        ({"extra_args": {"output-format": "text"}}, "output-format"),
        ({"extra_args": {"a b": None}}, "flag's name"),
        ({"mcp_servers": {"db": {"command": "x"}}}, "McpStdioServer"),
        ({"hooks": [lookup]}, r"Hook\(event"),
        ({"stderr": lookup}, "plain function"),
        ({"settings": '{"a": 1}'}, "not JSON text"),
        ({"settings": {"a": object()}}, "not JSON"),
        ({"session_id": "mine"}, "UUID"),
        ({"output_type": object()}, "output_type"),
        ({"resume": "id", "continue_conversation": True}, "only one"),
        ({"sandbox": {"enabled": True}, "extra_args": {"--settings": "a.json"}}, "would replace"),
        ({"fork_session": True}, "need a conversation"),
        ({"thinking": "disabled", "max_thinking_tokens": 2000}, "only one"),
        ({"can_use_tool": lookup, "permission_prompt_tool_name": "x"}, "only one"),
        ({"python_tools": [lookup], "mcp_servers": {"python": McpStdioServer("x")}}, "Rename"),
    ],
)
def test_usual_slips_are_refused_when_built(fields, says):
    with pytest.raises(OptionsError, match=says) as caught:
        Options(**fields)
    assert isinstance(caught.value, ValueError)
    with pytest.raises(OptionsError, match=says):
        Options().replace(**fields)


@pytest.mark.parametrize(
    ("build", "says"),
    [
        (lambda: McpHttpServer("ftp://host/mcp"), "scheme is 'ftp'"),
        (lambda: McpSseServer("localhost:8000"), "no host"),
        (lambda: McpHttpServer("http://host:port"), "malformed"),
        (lambda: McpStdioServer(""), "command"),
        (lambda: McpStdioServer("db", args="--fast"), "args must be a list"),
        (lambda: AgentDefinition(description="d", prompt="p", tools="Read"), "must be a list"),
        (lambda: Hook("PreTooluse", lookup), "Try PreToolUse"),
        (lambda: Hook("PreToolUse", lookup, matcher="Edit|write"), "Did you mean 'Write'"),
        (lambda: Hook("Stop", lookup, timeout=-1), "timeout"),
        (lambda: Hook("PreToolUse", lookup, matcher=["Bash"]), "matcher"),
        (lambda: Hook("PreToolUse", lookup, matcher="Bash(rm *)"), "permission rule"),
        (lambda: Hook("PreToolUse", lookup, matcher="Write|Read(*.env)"), "permission rule"),
        (lambda: Hook("PreToolUse", lookup, matcher="Bash|mcp__db"), r"mcp__db__\.\*"),
        (lambda: Hook("PreToolUse", lookup, matcher="(?i)bash"), "JavaScript"),
        (lambda: Hook("PreToolUse", lookup, matcher=r"Bash\Z"), "JavaScript"),
        (lambda: Hook("PreToolUse", lookup, matcher="*Edit"), "not a regular expression"),
    ],
)
def test_value_types_are_validated_too(build, says):
    with pytest.raises(OptionsError, match=says):
        build()


def test_repr_names_the_secrets_but_hides_them():
    assert "hunter2" not in repr(SECRETIVE)
    assert "'TOKEN'" in repr(SECRETIVE)
    assert repr(Options(model="x")) == "Options(model='x')"


@pytest.mark.parametrize("env", [{"KEY": b"hunter2"}, ["KEY=hunter2"], {"KEY=hunter2": ""}])
def test_errors_hide_secrets_too(env):
    with pytest.raises(OptionsError) as caught:
        Options(env=env)
    assert "hunter2" not in str(caught.value)


def test_options_pickle():
    options = SECRETIVE.replace(
        python_tools=[lookup],
        hooks=[Hook("Stop", lookup)],
        output_type=list[int],
        agents={"a": AgentDefinition(description="d", prompt="p")},
    )
    assert pickle.loads(pickle.dumps(options)) == options


def test_the_typed_keywords_are_exactly_the_fields():
    fields = {name: hint for name, hint in get_type_hints(Options).items() if name[0] != "_"}
    assert get_type_hints(OptionChanges) == fields
