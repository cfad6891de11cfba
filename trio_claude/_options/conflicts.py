"""The options that exclude or need each other."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from .._callbacks.options import takes_requests
from .._errors import OptionsError
from .._protocol.callbacks.mcp import PYTHON_SERVER
from .launching import hosts_of, is_far

FOR_A_PERSON = {"on_question": "AskUserQuestion", "on_plan": "ExitPlanMode"}  # and their tools


def has_history(options: Any) -> bool:
    return bool(options.resume or options.continue_conversation)


def refuse_conflicts(options: Any) -> None:
    for conflicts, problem in _CONFLICTS:
        if conflicts(options):
            raise OptionsError(problem)
    if options.gateway:
        options.gateway._refuse_env(options.env)  # noqa: SLF001 (hidden from users)
    for callback, tool in FOR_A_PERSON.items():
        if getattr(options, callback) and (cure := _how_to_offer(options, tool)):
            raise OptionsError(
                f"{callback} would never be called without the tool {tool}. {cure}, or leave "
                f"{callback} out."
            )


def _how_to_offer(options: Any, tool: str) -> str | None:
    named = re.split("[ ,]", ",".join(options.tools or ()))
    if options.tools is not None and tool not in named and "default" not in named:
        return "Add it to tools"
    for rule in options.disallowed_tools:
        if re.fullmatch(".*".join(map(re.escape, rule.split("*"))), tool):
            return f"Take {rule!r} out of disallowed_tools"
    return None


_CONFLICTS: list[tuple[Callable[[Any], object], str]] = [
    (
        lambda o: is_far(o.launcher) and isinstance(o.settings, str) and o.sandbox,
        "sandbox cannot be merged into a settings file on another machine. Give it as a dict.",
    ),
    (
        lambda o: hosts_of(o.launcher) is not None and o.gateway is None,
        "With its network limited, the CLI can reach the API only through a gateway. Set "
        "gateway=Gateway(), from trio_claude.gateway.",
    ),
    (
        lambda o: o.store is not None and not o.persist_session,
        "A store is fed from what the CLI saves. Leave persist_session on.",
    ),
    (
        lambda o: o.hooks and ("bare" in o.extra_args or o.env.get("CLAUDE_CODE_SIMPLE")),
        "With --bare or CLAUDE_CODE_SIMPLE, the CLI calls no hooks. Leave one of them out.",
    ),
    (
        lambda o: (
            o.permission_prompt_tool_name
            and any(hook.event == "PermissionRequest" for hook in o.hooks)
        ),
        "permission_prompt_tool_name would race a PermissionRequest hook, and a denial could "
        "lose. Use can_use_tool, or a PreToolUse hook.",
    ),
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
        lambda o: takes_requests(o) and o.permission_prompt_tool_name,
        "permission_prompt_tool_name takes the requests that can_use_tool, on_question and on_plan "
        "answer. Set only one kind.",
    ),
    (
        lambda o: o.on_question and o.permission_mode == "dontAsk",
        "on_question would never be called: in dontAsk mode the CLI denies every question. "
        "Choose another permission_mode, or leave on_question out.",
    ),
    (
        lambda o: o.exclude_dynamic_sections and o.system_prompt is not None,
        "exclude_dynamic_sections changes only Claude Code's own system prompt. Set only one.",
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
