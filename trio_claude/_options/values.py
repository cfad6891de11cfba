"""The checks that know something of the CLI: its rules, settings, servers and schemas."""

from __future__ import annotations

import inspect
import re
import uuid
from collections.abc import Mapping
from typing import Any

from .._callbacks.mounted import is_server_object
from .._callbacks.tools import ToolServer, has_long_description
from .._errors import OptionsError
from .._protocol.callbacks.limits import ANY_DESCRIPTION
from .._protocol.callbacks.patterns import rule_problem, tool_problem
from .._protocol.values.schema import PatternError, cli_schema
from . import checks as c
from .servers import ExternalServer
from .settings_keys import refuse_misspelt
from .store import Store

_OWN_FLAGS = ("print", "input-format", "output-format")


def extra_args(name: str, value: Any) -> c.FrozenMap:
    given = c.dict_of(c.optional(c.argument))(name, value)
    flags = {key.removeprefix("--"): item for key, item in given.items()}
    for flag in flags:
        if not re.fullmatch(r"\w[\w-]*", flag):
            c.refuse(f"A key of {name}", "a long flag's name, such as 'debug-file'", flag)
        if flag in _OWN_FLAGS:
            raise OptionsError(f"{name} cannot set --{flag}: the session depends on it.")
    return c.SecretMap(flags)


def extra_initialize(name: str, value: Any) -> Any:
    fields = json_object(name, value)
    for key in fields.keys() & {"subtype", "hooks", "sdkMcpServers"}:
        raise OptionsError(f"{name} cannot set {key!r}: the session depends on it.")
    return fields


store = c.instance(Store, "a Store, such as SQLiteStore(path)")


def tracing(name: str, value: Any) -> Any:
    if isinstance(value, bool) or hasattr(value, "get_tracer"):
        return value
    c.refuse_type(name, "True, False or an OpenTelemetry TracerProvider", value)


def stderr(name: str, value: Any) -> Any:
    if inspect.iscoroutinefunction(value):
        c.refuse(name, "a plain function that returns quickly", value)
    return c.function(name, value)


def output_type(name: str, value: Any) -> Any:
    if isinstance(value, str):
        c.refuse(name, "a type, or a JSON schema as a dict", value)
    if isinstance(value, Mapping):
        value = c.dict_of(c.json_value)(name, value)
    try:
        cli_schema(value)
    except PatternError as error:
        raise OptionsError(f"In {name}, {error}") from None
    except (NameError, TypeError) as error:
        raise OptionsError(
            f"{name} has no JSON schema ({error}). "
            "Use a Struct, dataclass, TypedDict or pydantic model, a list of them, or a schema."
        ) from error
    return value


def python_tools(name: str, value: Any) -> Any:
    functions = c.list_of(c.function)(name, value)
    ToolServer(functions)
    return functions


def description_limit(options: Any) -> str | None:
    """Lifted only where it may matter, since it is lifted for external servers too."""
    mounted = any(map(is_server_object, options.mcp_servers.values()))
    needed = mounted or any(map(has_long_description, options.python_tools))
    return ANY_DESCRIPTION if needed else None


def server(name: str, value: Any) -> Any:
    if isinstance(value, ExternalServer) or is_server_object(value):
        return value
    c.refuse_type(name, "an McpStdioServer, McpHttpServer, McpSseServer or `mcp` server", value)


json_object = c.dict_of(c.json_value, c.SecretMap)


def settings(name: str, value: Any) -> Any:
    if isinstance(value, str) and value.lstrip().startswith("{"):
        raise OptionsError(f"{name} takes a dict or a file's path, not JSON text. Parse it first.")
    if not isinstance(value, Mapping):
        return c.path(name, value)
    refuse_misspelt(name, given := json_object(name, value))
    return given


def sandbox(name: str, value: Any) -> Any:
    refuse_misspelt(name, given := json_object(name, value), "sandbox", strict=True)
    return given


def tool(name: str, value: Any) -> str:
    if problem := tool_problem(text := c.word(name, value)):
        raise OptionsError(f"{name}, {text!r}, {problem}")
    return text


def session_id(name: str, value: Any) -> str:
    try:
        return str(uuid.UUID(str(value)))
    except ValueError:
        c.refuse(name, "a UUID", value)


def rule(name: str, value: Any) -> str:
    text = c.word(name, value).strip()
    if problem := rule_problem(text):
        raise OptionsError(f"{name}, {text!r}, {problem}")
    return text


def _skill(name: str, value: Any) -> str:
    """It goes inside a rule, which a bracket would end."""
    skill = c.word(name, value)
    return c.refuse(name, "a name without brackets", skill) if set(skill) & set("()") else skill


def skills(name: str, value: Any) -> Any:
    return value if value == "all" else c.list_of(_skill)(name, value)
