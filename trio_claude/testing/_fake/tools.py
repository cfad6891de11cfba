"""How the fake CLI runs a tool call: hooks, then permission, then the tool."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, TypeAlias

import trio

from ..._options.options import Options, spelt
from ..._protocol.callbacks.mcp import PYTHON_SERVER
from ..._protocol.callbacks.patterns import TOOLS, matches
from .._api import Json
from .._strict import call_problem
from .faults import ControlReply
from .wire import Wire


class Stopped(Exception):
    """The host's answer ends the turn. The argument is the result's `terminal_reason`."""


DEFERRED = "tool_deferred"

ToolOutput: TypeAlias = str | Callable[[dict[str, Any]], str | None]
# A prompt's id, or a file's path with what it held before an edit (`None`: it did not exist).
Checkpoint: TypeAlias = str | tuple[str, bytes | None]

_BACKGROUND = {*spelt(Options(), "flag")["disallowedTools"].split(",")}
_REQUIRED = {
    "Bash": {"command"},
    "Edit": {"file_path", "old_string", "new_string"},
    "Read": {"file_path"},
    "Write": {"file_path", "content"},
}


class Tools:
    def __init__(
        self,
        wire: Wire,
        flags: Mapping[str, str],
        outputs: Mapping[str, ToolOutput],
        checkpoints: list[Checkpoint] | None,
        objector: Callable[[str], None] | None,
    ) -> None:
        self.handshake: Json = {}
        self._wire = wire
        self._outputs = outputs
        self._checkpoints = checkpoints
        self._objector = objector
        self._allowed = flags.get("--allowedTools", "").split(",")
        self._built_in = flags.get("--tools", "default").split(",")
        # The fake has no background work to turn off, so it keeps the tools that go with that.
        self._disallowed = {*flags.get("--disallowedTools", "").split(",")} - _BACKGROUND
        self._asks_host = flags.get("--permission-prompt-tool") == "stdio"

    def begin_turn(self, prompt_id: str | None) -> None:
        if self._checkpoints is not None and prompt_id:
            self._checkpoints.append(prompt_id)

    def rewind(self, prompt_id: str, dry_run: bool) -> ControlReply:
        if prompt_id not in (checkpoints := self._checkpoints or []):
            return ControlReply(error="No file checkpoint found for this message.")
        since = checkpoints[checkpoints.index(prompt_id) :]
        earliest = dict(each for each in reversed(since) if isinstance(each, tuple))
        for path, content in () if dry_run else earliest.items():
            if content is None:
                Path(path).unlink(missing_ok=True)
            else:
                Path(path).write_bytes(content)
        return ControlReply({"canRewind": True, "filesChanged": [*earliest] * dry_run})

    async def _check(self, name: str, arguments: Json, objector: Callable[[str], None]) -> None:
        known = [*TOOLS, "StructuredOutput", *self._outputs]
        for server in self.handshake.get("sdkMcpServers", ()):
            listed = (await self._wire.call_mcp(server, "tools/list"))["result"]["tools"]
            known += [f"mcp__{server}__{each['name']}" for each in listed]
        known = [*filter(self._is_offered, known)]
        told = "" if name in known else "No such tool available"
        if missing := _REQUIRED.get(name, set()) - arguments.keys():
            told = f"Invalid arguments: it needs {', '.join(sorted(missing))}"
        if problem := call_problem(name, told, known):
            objector(problem)

    def is_available(self, name: str) -> bool:
        is_ours = name.startswith(f"mcp__{PYTHON_SERVER}__")
        is_served = not is_ours or PYTHON_SERVER in self.handshake.get("sdkMcpServers", ())
        return is_served and self._is_offered(name)

    def drop(self, deferred: Json) -> None:
        why = "A PreToolUse hook deferred this call, so Claude Code did not run it then."
        self._report(deferred, _error(why))

    def _is_offered(self, name: str) -> bool:
        rules = (rule.removesuffix("(*)") for rule in self._disallowed)
        if any(fnmatchcase(name, rule) or name.startswith(f"{rule}__") for rule in rules):
            return False
        is_built_in = not (name.startswith("mcp__") or name == "StructuredOutput")
        return not is_built_in or name in self._built_in or "default" in self._built_in

    def _simulate(self, name: str, arguments: Json) -> str:
        output = self._outputs.get(name, "")
        if isinstance(output, str):
            return output
        if self._checkpoints is not None and name in ("Edit", "Write") and "file_path" in arguments:
            path = Path(arguments["file_path"])
            self._checkpoints.append((str(path), path.read_bytes() if path.exists() else None))
        return output(arguments) or ""

    async def hooks(self, event: str, **fields: Any) -> list[Json]:
        """Call the host's hooks for an event. One that times out counts as a block."""
        answers = []
        given = {"hook_event_name": event, "session_id": self._wire.history.id, **fields}
        for hook in self.handshake.get("hooks", {}).get(event, ()):
            if "tool_name" not in fields or matches(hook.get("matcher", ""), fields["tool_name"]):
                answer = {"decision": "block", "reason": "The hook timed out."}
                with trio.move_on_after(hook.get("timeout", math.inf)):
                    callback_id = hook["hookCallbackIds"][0]
                    answer = await self._wire.ask(
                        "hook_callback", callback_id=callback_id, input=given
                    )
                answers.append(answer)
        return answers

    async def run(self, call: Json) -> None:
        about = {"tool_name": call["name"], "tool_input": call["input"], "tool_use_id": call["id"]}
        try:
            if self._objector:
                await self._check(call["name"], call["input"], self._objector)
            refusal, stop = await self._vet(about)
            output = _error(refusal) if refusal is not None else await self._execute(about)
        except trio.Cancelled:
            self._report(call, _error("The tool call was interrupted."))
            raise
        self._report(call, output)
        if stop:
            raise Stopped(stop)

    async def _vet(self, about: Json) -> tuple[str | None, str | None]:
        """Return why the call is refused and why the turn stops, if so. May change the input."""
        name = about["tool_name"]
        allowed = name == "StructuredOutput" or any(
            name == rule.partition("(")[0] or name.startswith(f"{rule}__") for rule in self._allowed
        )
        for answer in await self.hooks("PreToolUse", **about):
            specific = answer.get("hookSpecificOutput", {})
            verdict = specific.get("permissionDecision", answer.get("decision"))
            if verdict in ("deny", "block"):
                reason = specific.get("permissionDecisionReason", answer.get("reason", ""))
                return reason, "hook_stopped" if answer.get("continue") is False else None
            if verdict == "defer":
                raise Stopped(DEFERRED)
            about["tool_input"] = specific.get("updatedInput", about["tool_input"])
            allowed = allowed or verdict == "allow"
        if allowed:
            return None, None
        asked = {"tool_name": name, "tool_input": about["tool_input"]}
        for answer in await self.hooks("PermissionRequest", **asked):
            if decision := answer.get("hookSpecificOutput", {}).get("decision"):
                return _obey(decision, about)
        if not self._asks_host:
            return f"Permission to use {name} has not been granted.", None
        answer = await self._wire.ask(
            "can_use_tool",
            tool_name=name,
            input=about["tool_input"],
            tool_use_id=about["tool_use_id"],
        )
        return _obey(answer, about)

    async def _execute(self, about: Json) -> Json:
        name = about["tool_name"]
        server, _, tool = name.removeprefix("mcp__").partition("__")
        output: Json = {"content": self._simulate(name, about["tool_input"])}
        if server in self.handshake.get("sdkMcpServers", ()):
            reply = await self._wire.call_mcp(
                server, "tools/call", name=tool, arguments=about["tool_input"]
            )
            if "result" not in reply:
                return _error(reply.get("error", {}).get("message", "The server failed."))
            texts = [part for part in reply["result"]["content"] if part["type"] == "text"]
            output = {"content": texts, "is_error": bool(reply["result"].get("isError"))}
            told = texts[0]["text"] if texts and output["is_error"] else ""
            if self._objector and (problem := call_problem(name, told, ())):
                self._objector(problem)
        if not output.get("is_error"):
            await self.hooks("PostToolUse", **about, tool_response=output["content"])
        return output

    def _report(self, call: Json, output: Json) -> None:
        block = {"type": "tool_result", "tool_use_id": call["id"], **output}
        self._wire.emit("user", message={"role": "user", "content": [block]})


def _obey(decision: Json, about: Json) -> tuple[str | None, str | None]:
    if decision.get("behavior") != "allow":
        return decision.get("message", ""), "aborted_tools" if decision.get("interrupt") else None
    about["tool_input"] = decision.get("updatedInput", about["tool_input"])
    return None, None


def _error(message: str) -> Json:
    return {"content": message, "is_error": True}
