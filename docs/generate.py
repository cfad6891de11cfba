"""`make docs`: writes api.md from the docstrings, and the events' JSON schema from the Structs.

It reads the source instead of importing it, so the text is the same on every Python.
"""

from __future__ import annotations

import ast
import json
import re
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from trio_claude import events

DOCS = Path(__file__).parent
ROOT = DOCS.parent

# Each module's public names by task, the most used first.
GROUPS = {
    "trio_claude": {
        "Asking and sessions": """ask query open_session Session Turn ResultMessage PromptInput
            attachment connect SharedTurn""",
        "Configuration": "Options OptionChanges AgentDefinition",
        "Tools and MCP servers": "tool ToolError McpStdioServer McpHttpServer McpSseServer",
        "Permissions": """Allow Deny PermissionRequest PermissionMode PermissionUpdate
            PermissionRule PermissionDenial""",
        "Hooks": """Hook HookEvent HookReply HookInput ToolHookInput ToolResultHookInput
            PromptHookInput StopHookInput CompactHookInput NotificationHookInput""",
        "A person in the loop": """Question QuestionOption Plan Ask Defer ElicitationRequest
            ElicitationReply""",
        "Pools and batches": "open_pool Pool Job Outcome",
        "Activity and cost": "ToolStarted ToolFinished activity Budget Usage ModelUsage",
        "Messages": """Message AssistantMessage UserMessage RateLimitMessage RateLimitInfo
            ToolProgressMessage ConversationResetMessage UnknownMessage""",
        "System messages": """SystemMessage InitMessage StatusMessage ApiRetryMessage
            ModelFallbackMessage CompactBoundaryMessage PermissionDeniedMessage InformationalMessage
            SessionStateMessage TaskStartedMessage TaskProgressMessage TaskUpdatedMessage TaskPatch
            TaskNotificationMessage HookStartedMessage HookFinishedMessage""",
        "Content blocks": """ContentBlock TextBlock ToolUseBlock ToolResultBlock ThinkingBlock
            RedactedThinkingBlock ImageBlock DocumentBlock Source ServerToolUseBlock
            ToolReferenceBlock UnknownBlock""",
        "Streaming deltas": """PartialMessage ContentBlockDelta TextDelta ThinkingDelta
            InputJsonDelta SignatureDelta ContentBlockStart ContentBlockStop MessageStart
            MessageDelta MessageStop AbandonedBlocks UnknownDelta UnknownEvent""",
        "Control replies": """SessionUsage ContextUsage ContextCategory McpServerStatus McpToolInfo
            McpChanges RewindResult ServerInfo ModelInfo CommandInfo AccountInfo""",
        "Decoding and encoding": "Decoder encode",
        "Errors": """ClaudeError TurnFailedError OutputError TurnTimeoutError ProcessError
            OptionsError CLINotFoundError CLIVersionError SessionClosedError ControlError
            BudgetError JournalError RewindError CassetteError StoreError ConversationBusyError
            TooManyWaitingError ConversationNotFoundError StreamError JSONDecodeError
            MessageParseError BufferLimitError""",
    },
    "trio_claude.aio": {
        "Sessions on asyncio": "ask query open_session Session Turn connect SharedTurn",
        "Pools and conversations on asyncio": "open_pool Pool Conversations",
        "Chats on asyncio": "open_chats Chats",
    },
    "trio_claude.sync": {
        "Blocking sessions": "ask query open_session Session Turn connect SharedTurn",
        "Blocking pools and conversations": "open_pool Pool Conversations",
        "Blocking chats": "open_chats Chats",
    },
    "trio_claude.chats": {"Many conversations, by key": "open_chats Chats"},
    "trio_claude.web.vercel": {"For useChat": "respond reconnect history"},
    "trio_claude.web.ag_ui": {"For AG-UI clients": "respond history"},
    "trio_claude.events": {
        "Serving and translating": "to_sse SSE_DONE translate Translator json_schema",
        "Events": """Event OutputTextDelta OutputTextDone ReasoningDelta ReasoningDone
            ArgumentsDelta ArgumentsDone OutputItemAdded OutputItemDone ContentPartAdded
            ContentPartDone""",
        "First and last events": """ResponseCreated TerminalEvent ResponseCompleted
            ResponseIncomplete ResponseFailed""",
        "The response and its items": """Response Item MessageItem OutputText FunctionCallItem
            FunctionCallOutputItem ReasoningItem ReasoningText ResponseUsage ResponseError
            IncompleteDetails""",
    },
    "trio_claude.agent": {
        "Running an agent": "ClaudeAgent Prompt AgentStream CodingAgent",
        "What a run yields": "StreamEvent Message Done Response",
    },
    "trio_claude.conversations": {
        "Listing, reading and forking": "Conversations ConversationInfo",
        "Stores": "SQLiteStore PostgresStore",
        "Writing a store": "Store Lease Record",
    },
    "trio_claude.launchers": {
        "In a sandbox": "Bubblewrap",
        "On another machine": "SSH Remote",
    },
    "trio_claude.gateway": {"Keeping the key from the agent": "Gateway"},
    "trio_claude.testing": {
        "Stand-ins": "open_scripted_model ScriptedModel ModelRequest FakeCLI",
        "Scripts": """Reply Step Text ToolCall Echo StructuredOutput Thinking RedactedThinking
            Delay Resume""",
        "Faults of the API": "HttpError Disconnect TokenCap",
        "Faults of the CLI": """Crash Hang Emit ControlReply Flood Dribble StopReading IgnoreSignals
            Daemon""",
        "Checks": "assert_no_leaks cancel_everywhere check_store",
    },
}

_Function = ast.FunctionDef | ast.AsyncFunctionDef


def _source(module: Path) -> Path:
    return (
        module / "__init__.py" if (module / "__init__.py").exists() else module.with_suffix(".py")
    )


@cache
def _statements(path: Path) -> list[ast.stmt]:
    """A file's top level as a type checker sees it."""
    statements: list[ast.stmt] = []
    for node in ast.parse(path.read_text(encoding="utf-8")).body:
        match node:
            case ast.If(ast.Name("TYPE_CHECKING") | ast.Attribute(attr="TYPE_CHECKING"), body):
                statements += body
            case _:
                statements.append(node)
    return statements


def _find(path: Path, name: str) -> tuple[Path, ast.stmt] | None:
    """Follow our own imports to a name's definition. The last wins, so overloads are skipped."""
    for node in reversed(_statements(path)):
        match node:
            case ast.ImportFrom(str(module), names, level) if level and name in (
                n.name for n in names
            ):
                return _find(_source(path.parents[level - 1] / module.replace(".", "/")), name)
            case ast.ClassDef(found) | ast.FunctionDef(found) | ast.AsyncFunctionDef(found) if (
                found == name
            ):
                return path, node
            case ast.AnnAssign(ast.Name(found)) | ast.Assign([ast.Name(found)]) if found == name:
                return path, node
    return None


def _members(path: Path, cls: ast.ClassDef) -> dict[str, ast.stmt]:
    members: dict[str, ast.stmt] = {}
    for base in cls.bases:
        match _find(path, ast.unparse(base)):
            case (base_path, ast.ClassDef() as parent):
                members |= _members(base_path, parent)
    for node in cls.body:
        if isinstance(node, _Function):
            members[node.name] = node
        elif isinstance(node, ast.AnnAssign):
            members[ast.unparse(node.target)] = node
    return members


def _signature(node: _Function, name: str) -> str:
    marks = [ast.unparse(mark) for mark in node.decorator_list]
    returns = ast.unparse(node.returns) if node.returns else "None"
    arguments = ast.unparse(node.args)
    for first in ("self", "cls"):
        arguments = arguments.removeprefix(first).removeprefix(", ")
    if "property" in marks:
        return f"{name}: {returns}"
    if "asynccontextmanager" in marks:
        return f"async with {name}({arguments}) as {returns.removeprefix('AsyncIterator[')[:-1]}"
    if block := re.fullmatch(r"Abstract(Async)?ContextManager\[(.*), None\]", returns):
        return f"{'async ' * bool(block[1])}with {name}({arguments}) as {block[2]}"
    waits = "await " * isinstance(node, ast.AsyncFunctionDef)
    return f"{waits}{name}({arguments})" + f" -> {returns}" * (returns != "None")


def _describe_class(path: Path, cls: ast.ClassDef) -> Iterator[str]:
    members = _members(path, cls)
    builder = members.get("__init__")
    if isinstance(builder, _Function) and cls.name not in (
        "Session",
        "Turn",
        "SharedTurn",
        "Pool",
        "Chats",
        "ScriptedModel",
    ):
        yield f"`{_signature(builder, cls.name)}`"
    yield ast.get_docstring(cls) or ""
    public = {name: node for name, node in members.items() if not name.startswith("_")}
    fields = [
        f"`{name}: {ast.unparse(node.annotation)}`"
        for name, node in public.items()
        if isinstance(node, ast.AnnAssign)
    ]
    if fields:
        yield f"Fields: {', '.join(fields)}"
    yield "\n".join(
        f"- `{_signature(node, name)}`: {' '.join((ast.get_docstring(node) or '').split())}"
        for name, node in public.items()
        if isinstance(node, _Function)
    )


def _describe(file: Path, name: str) -> Iterator[str]:
    match _find(file, name):
        case (path, ast.ClassDef() as cls):
            yield from _describe_class(path, cls)
        case (_, ast.FunctionDef() | ast.AsyncFunctionDef() as function):
            yield f"`{_signature(function, name)}`"
            yield ast.get_docstring(function) or ""
        case (_, ast.AnnAssign(value=ast.expr() as alias)):
            yield f"`{ast.unparse(alias)}`"
        case _:
            raise LookupError(f"No definition of {name} was found from {file}.")


def _check_groups(module: str, file: Path) -> None:
    match _find(file, "__all__"):
        case (_, ast.Assign(value=listed)):
            public = Counter(ast.literal_eval(listed))
        case _:
            raise LookupError(f"{module} has no __all__.")
    grouped = Counter(" ".join(GROUPS[module].values()).split())
    if missing := list(public - grouped):
        raise LookupError(f"{module} has {missing} in no group. Add them to GROUPS.")
    if extra := list(grouped - public):
        raise LookupError(f"{module} has {extra} grouped twice, or not public. Correct GROUPS.")


def _link(heading: str) -> str:
    anchor = re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
    return f"[{heading}](#{anchor})"


def _reference() -> Iterator[str]:
    yield "# API reference"
    yield "Every public name, grouped by task and built from the docstrings by `make docs`."
    yield "\n".join(
        f"- **{_link(module)}**: {' · '.join(map(_link, groups))}"
        for module, groups in GROUPS.items()
    )
    for module, groups in GROUPS.items():
        file = _source(ROOT / module.replace(".", "/"))
        _check_groups(module, file)
        yield f"## {module}"
        yield ast.get_docstring(ast.Module(_statements(file), [])) or ""
        for title, names in groups.items():
            yield f"### {title}"
            for name in names.split():
                yield f"#### {name}"
                yield from _describe(file, name)


def _schema() -> str:
    def in_order(node: dict[str, Any]) -> dict[str, Any]:
        # Releases of msgspec list a union's members in different orders.
        return node | {"anyOf": sorted(node["anyOf"], key=str)} if "anyOf" in node else node

    return json.dumps(json.loads(json.dumps(events.json_schema()), object_hook=in_order), indent=1)


def generated() -> dict[Path, str]:
    return {
        DOCS / "api.md": "\n\n".join(filter(None, _reference())) + "\n",
        DOCS / "events.schema.json": _schema() + "\n",
    }


if __name__ == "__main__":
    for target, text in generated().items():
        target.write_text(text, encoding="utf-8")
