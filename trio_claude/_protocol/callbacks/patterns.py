"""How the CLI reads hook matchers and permission rules.

It says nothing about one that it cannot use, so the guard behind it would silently be off.
"""

from __future__ import annotations

import re

from ..._errors import nearest

_NAMES = re.compile(r"[\w ,|-]+")
_WHOLE_SERVER = re.compile(r"mcp__(?!.*__).+")
_RULE_AS_MATCHER = re.compile(r"[A-Z]\w*\((?!\.[*+]\)).*\)")
_PYTHON_ONLY = re.compile(r"\(\?[A-Za-z#]|\\[AZ]")
_RULE = re.compile(r"[^()]+|[^() ,]+\(.*\)", re.DOTALL)
# The CLI splits its list at each space or comma, unless the last bracket before it was "(".
_SPLITS = re.compile(r"\)[^(]*[ ,]")
TOOLS = [
    "Agent",
    "AskUserQuestion",
    "Bash",
    "CronCreate",
    "CronDelete",
    "CronList",
    "Edit",
    "EnterPlanMode",
    "EnterWorktree",
    "ExitPlanMode",
    "ExitWorktree",
    "Glob",
    "Grep",
    "Monitor",
    "NotebookEdit",
    "Read",
    "ScheduleWakeup",
    "Skill",
    "Task",
    "TaskStop",
    "TodoWrite",
    "ToolSearch",
    "WebFetch",
    "WebSearch",
    "Workflow",
    "Write",
]
_BY_LOWER_CASE = {tool.lower(): tool for tool in TOOLS}


def tool_problem(name: str) -> str | None:
    """Other releases have other tools, so only a near miss of a known one counts as a mistake."""
    if name in TOOLS:
        return None
    for close in nearest(name.lower(), _BY_LOWER_CASE, 0.85):
        return f"names no tool. Did you mean '{_BY_LOWER_CASE[close]}'?"
    return None


def matches(matcher: str, name: str) -> bool:
    """A list of names is compared whole; anything else is a regular expression to search for."""
    if _NAMES.fullmatch(matcher):
        return name in _parts(matcher)
    return matcher == "*" or bool(re.search(matcher, name))


def matcher_problem(matcher: str) -> str | None:
    if _NAMES.fullmatch(matcher):
        for server in filter(_WHOLE_SERVER.fullmatch, _parts(matcher)):
            return f"names a server, not a tool. Write '{server}__.*'."
    if any(map(_RULE_AS_MATCHER.fullmatch, _parts(matcher))):
        return (
            "is a permission rule, but a matcher sees only the tool's name. "
            "Check tool_input in the callback."
        )
    if syntax := _PYTHON_ONLY.search(matcher):
        return f"is run by JavaScript, which reads '{syntax[0]}' differently. Write it without."
    try:
        matches(matcher, "")
    except re.error as error:
        return f"is not a regular expression ({error}). For any text, write '.*'."
    return None


def rule_problem(rule: str) -> str | None:
    if not _RULE.fullmatch(rule):
        return "is not a rule. Write a tool's name, or one such as 'Bash(git *)'."
    if problem := tool_problem(rule.partition("(")[0]):
        return problem
    if _SPLITS.search(rule):
        return (
            "would be split by the CLI after its first ')'. Give one rule to an item, and put a "
            "rule that holds ')' in settings={'permissions': ...}."
        )
    return None


def tool_matcher_problem(matcher: str) -> str | None:
    names = _parts(matcher) if _NAMES.fullmatch(matcher) else []
    return next(filter(None, map(tool_problem, names)), None)


def _parts(matcher: str) -> list[str]:
    return [part.strip() for part in re.split(r"[|,]", matcher)]
