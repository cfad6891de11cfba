"""What each field of `Options` may hold, and which fields exclude each other."""

from __future__ import annotations

import inspect
import re
import uuid
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, get_args

from .._callbacks.hooks import Hook
from .._callbacks.mounted import is_server_object
from .._callbacks.tools import ToolServer
from .._errors import OptionsError
from .._protocol.mcp import PYTHON_SERVER
from .._protocol.patterns import rule_problem
from .._protocol.permissions import PermissionMode
from .._protocol.schema import output_schema
from . import checks as c
from .agents import AgentDefinition, Effort
from .servers import ExternalServer

if TYPE_CHECKING:
    from .options import Options

_OWN_FLAGS = ("print", "input-format", "output-format")


def validate(options: Options) -> None:
    c.apply(options, _CHECKS)
    for conflicts, problem in _CONFLICTS:
        if conflicts(options):
            raise OptionsError(problem)


def _extra_args(name: str, value: Any) -> c.FrozenMap:
    given = c.dict_of(c.optional(c.argument))(name, value)
    flags = {key.removeprefix("--"): item for key, item in given.items()}
    for flag in flags:
        if not re.fullmatch(r"\w[\w-]*", flag):
            c.refuse(f"A key of {name}", "a long flag's name, such as 'debug-file'", flag)
        if flag in _OWN_FLAGS:
            raise OptionsError(f"{name} cannot set --{flag}: the session depends on it.")
    return c.SecretMap(flags)


def _stderr(name: str, value: Any) -> Any:
    if inspect.iscoroutinefunction(value):
        c.refuse(name, "a plain function that returns quickly", value)
    return c.function(name, value)


def _output_type(name: str, value: Any) -> Any:
    if isinstance(value, str):
        c.refuse(name, "a type, or a JSON schema as a dict", value)
    if isinstance(value, Mapping):
        return c.dict_of(c.json_value)(name, value)
    try:
        output_schema(value)
    except (NameError, TypeError) as error:
        raise OptionsError(
            f"{name} has no JSON schema ({error}). "
            "Use a Struct, dataclass or TypedDict, a list of them, or a schema as a dict."
        ) from error
    return value


def _python_tools(name: str, value: Any) -> Any:
    functions = c.list_of(c.function)(name, value)
    ToolServer(functions)
    return functions


def _server(name: str, value: Any) -> Any:
    if isinstance(value, ExternalServer) or is_server_object(value):
        return value
    c.refuse_type(name, "an McpStdioServer, McpHttpServer, McpSseServer or `mcp` server", value)


_json_object = c.dict_of(c.json_value, c.SecretMap)


def _settings(name: str, value: Any) -> Any:
    if isinstance(value, str) and value.lstrip().startswith("{"):
        raise OptionsError(f"{name} takes a dict or a file's path, not JSON text. Parse it first.")
    return _json_object(name, value) if isinstance(value, Mapping) else c.path(name, value)


def _session_id(name: str, value: Any) -> str:
    try:
        return str(uuid.UUID(str(value)))
    except ValueError:
        c.refuse(name, "a UUID", value)


def _rule(name: str, value: Any) -> str:
    rule = c.word(name, value).strip()
    if problem := rule_problem(rule):
        raise OptionsError(f"{name}, {rule!r}, {problem}")
    return rule


def _skill(name: str, value: Any) -> str:
    """It goes inside a rule, which a bracket would end."""
    skill = c.word(name, value)
    return c.refuse(name, "a name without brackets", skill) if set(skill) & set("()") else skill


def _skills(name: str, value: Any) -> Any:
    return value if value == "all" else c.list_of(_skill)(name, value)


_words = c.list_of(c.word)

_CHECKS: dict[str, c.Check] = {
    "cli_path": c.optional(c.path),
    "cwd": c.optional(c.path),
    "env": c.environment(c.optional(c.argument)),
    "inherit_env": c.flag,
    "extra_args": _extra_args,
    "stderr": c.optional(_stderr),
    "record_to": c.optional(c.path),
    "model": c.optional(c.word),
    "fallback_model": c.optional(c.word),
    "system_prompt": c.optional(c.text),
    "append_system_prompt": c.optional(c.text),
    "thinking": c.optional(c.one_of("adaptive", "disabled")),
    "max_thinking_tokens": c.optional(c.count),
    "thinking_display": c.optional(c.one_of("summarized", "omitted")),
    "effort": c.optional(c.one_of(*get_args(Effort))),
    "betas": _words,
    "output_type": c.optional(_output_type),
    "max_turns": c.optional(c.count),
    "max_budget_usd": c.optional(c.amount),
    "task_budget": c.optional(c.count),
    "tools": c.optional(_words),
    "allowed_tools": c.list_of(_rule),
    "disallowed_tools": c.list_of(_rule),
    "permission_mode": c.one_of(*PermissionMode),
    "permission_prompt_tool_name": c.optional(c.word),
    "can_use_tool": c.optional(c.function),
    "hooks": c.list_of(c.instance(Hook, "a Hook(event, callback)")),
    "python_tools": _python_tools,
    "mcp_servers": c.dict_of(_server),
    "strict_mcp_config": c.flag,
    "on_elicitation": c.optional(c.function),
    "agents": c.dict_of(c.instance(AgentDefinition, "an AgentDefinition")),
    "background_tasks": c.flag,
    "settings": c.optional(_settings),
    "setting_sources": c.optional(c.list_of(c.one_of("user", "project", "local"))),
    "sandbox": c.optional(_json_object),
    "add_dirs": c.list_of(c.path),
    "plugins": c.list_of(c.path),
    "skills": c.optional(_skills),
    "resume": c.optional(c.word),
    "resume_session_at": c.optional(c.word),
    "continue_conversation": c.flag,
    "fork_session": c.flag,
    "session_id": c.optional(_session_id),
    "persist_session": c.flag,
    "enable_file_checkpointing": c.flag,
    "include_partial_messages": c.flag,
    "include_hook_events": c.flag,
    "forward_subagent_text": c.flag,
    "max_line_bytes": c.count,
    "max_buffered_bytes": c.count,
    "startup_timeout": c.seconds,
    "control_timeout": c.seconds,
    "interrupt_timeout": c.seconds,
}


def has_history(options: Options) -> bool:
    return bool(options.resume or options.continue_conversation)


_CONFLICTS: list[tuple[Callable[[Options], object], str]] = [
    (
        lambda o: o.resume and o.continue_conversation,
        "resume and continue_conversation both choose a conversation. Set only one.",
    ),
    (
        lambda o: (o.fork_session or o.resume_session_at) and not has_history(o),
        "fork_session and resume_session_at need a conversation: "
        "set resume or continue_conversation.",
    ),
    (
        lambda o: o.session_id and has_history(o) and not o.fork_session,
        "session_id names a new conversation. With resume or continue_conversation, "
        "set fork_session too.",
    ),
    (
        lambda o: o.can_use_tool and o.permission_prompt_tool_name,
        "can_use_tool and permission_prompt_tool_name both answer permission requests. "
        "Set only one.",
    ),
    (
        lambda o: (o.settings or o.sandbox) and "settings" in o.extra_args,
        "--settings in extra_args would replace settings and sandbox. Merge it into settings.",
    ),
    (
        lambda o: o.thinking and o.max_thinking_tokens,
        "thinking and max_thinking_tokens both choose how the model thinks. Set only one.",
    ),
    (
        lambda o: o.python_tools and PYTHON_SERVER in o.mcp_servers,
        f"python_tools are served as the MCP server {PYTHON_SERVER!r}. Rename your server.",
    ),
]
