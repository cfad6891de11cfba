"""`needs_approval`: a hook that defers each such call, but for the one that has been decided."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from .._callbacks import calling
from .._callbacks.hooks import Hook
from .._callbacks.tools import PythonTool
from .._errors import OptionsError
from .._options import checks
from .._options.options import Options
from .._protocol.callbacks.hook_answers import hook_answer
from .._protocol.callbacks.hooks import HookInput, HookReply, ToolHookInput, hook_input
from .._protocol.callbacks.mcp import PYTHON_SERVER
from .._protocol.callbacks.patterns import tool_problem
from .._protocol.callbacks.permissions import Allow, Defer, Deny
from .._protocol.messages.blocks import ToolUseBlock

_PYTHON = f"mcp__{PYTHON_SERVER}__"
_WHOLE_SERVER = re.compile(r"mcp__(?!.*__).+")


def tool_name(where: str, value: object) -> str:
    if callable(value):
        return _PYTHON + PythonTool(value).name
    if not (isinstance(value, str) and re.fullmatch(r"[\w-]+", value, re.ASCII)):
        checks.refuse(where, "a tool's whole name, such as 'Bash', and no rule or pattern", value)
    if value == "StructuredOutput":
        raise OptionsError(f"{where} is StructuredOutput, which only hands you the answer.")
    return "Agent" if value == "Task" else value  # its former name


def check_tools(names: Sequence[str], options: Options, *, for_all_chats: bool) -> None:
    """A name that matches nothing would leave its tool unguarded. Some chats may lack a tool."""
    python = [PythonTool(each).name for each in options.python_tools] if names else []
    for name in names:
        if name.removeprefix(_PYTHON) in python:
            continue
        if problem := tool_problem(name):
            raise OptionsError(f"{name!r} in needs_approval {problem}")
        if for_all_chats and (name.startswith(_PYTHON) or not re.match("[A-Z]|mcp__", name)):
            raise OptionsError(
                f"{name!r} in needs_approval is none of python_tools. Correct it, or for an MCP "
                "server's tool write 'mcp__SERVER__TOOL'."
            )


def check_verdict(verdict: object) -> Allow | Deny:
    if not isinstance(verdict, Allow | Deny):
        raise TypeError(f"A decision is Allow() or Deny(message), not {verdict!r}.")
    if isinstance(verdict, Allow) and (verdict.mode or verdict.updated_permissions):
        raise TypeError("A decision is on one call. Leave out mode and updated_permissions.")
    if isinstance(verdict, Deny) and verdict.interrupt:
        raise TypeError("The CLI would ignore interrupt here. Cancel the turn that decide returns.")
    hook_answer(HookInput(event="PreToolUse"), verdict)
    return verdict


def with_approvals(
    options: Options,
    names: Sequence[str],
    decided: tuple[ToolUseBlock, Allow | Deny] | None = None,
) -> Options:
    patterns = [
        f"{name}__.*" if _WHOLE_SERVER.fullmatch(name) else f"(?:{_PYTHON})?{name}"
        for name in names
    ]
    needs_approval = re.compile("|".join(patterns)).fullmatch
    verdicts, hooks = {}, options.hooks
    if decided:  # which one of the program's own hooks may have deferred
        verdicts[decided[0].id] = decided[1]
        patterns.append(re.escape(decided[0].name))
        hooks = [_after_decision(h, *decided) if h.event == "PreToolUse" else h for h in hooks]

    async def hold_for_approval(call: ToolHookInput) -> Allow | Deny | Defer | HookReply | None:
        verdict = verdicts.pop(call.tool_use_id or "", None)
        if verdict is None and needs_approval(call.tool_name):
            return Defer()
        if isinstance(verdict, Allow) and options.can_use_tool:  # whose denial must still win
            return HookReply(updated_input=verdict.updated_input)
        return verdict

    if not patterns:
        return options
    hook = Hook("PreToolUse", hold_for_approval, matcher=f"^(?:{'|'.join(patterns)})$")
    return options.replace(hooks=[*hooks, hook])


def _after_decision(hook: Hook, decided: ToolUseBlock, verdict: Allow | Deny) -> Hook:
    """It sees the input that will run. It may still deny the call, but not defer it again."""

    async def callback(given: ToolHookInput) -> Any:
        if given.tool_use_id != decided.id:
            return await calling.call(hook.callback, given)
        changed = verdict.updated_input if isinstance(verdict, Allow) else None
        about = {} if changed is None else {"tool_input": dict(changed)}
        reply = await calling.call(hook.callback, hook_input({**given.data, **about}))
        return None if isinstance(reply, Defer) else reply

    return replace(hook, callback=callback)
