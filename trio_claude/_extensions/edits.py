"""Follows the calls of the file tools, to say when each is about to run and whether it did.

The hooks show every call, a nested subagent's too, with its whole path. The messages show how one
ended, and are all that there is where the CLI calls no hooks.
"""

from __future__ import annotations

import enum
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .._protocol.control.frames import ControlRequest, Reply
from .._protocol.decoding.lines import Frame
from .._protocol.messages.blocks import ToolResultBlock, ToolUseBlock
from .._protocol.messages.conversation import AssistantMessage, UserMessage
from .._protocol.messages.system import PermissionDeniedMessage

FILE_TOOLS = ("Edit", "MultiEdit", "NotebookEdit", "Write")


class Progress(enum.Enum):
    ANNOUNCED = enum.auto()  # by the model. With no hooks, it may run at any moment.
    WAITING = enum.auto()  # for a hook or the gate
    REFUSED = enum.auto()
    LET_GO = enum.auto()
    RAN = enum.auto()


@dataclass(eq=False)
class Edit:
    """One call. `copy` is of its file as it was just before."""

    path: str = ""
    cwd: str = ""
    in_subagent: bool = False
    progress: Progress = Progress.ANNOUNCED
    copy: bytes | None = None
    questions: set[str] = field(default_factory=set)  # the CLI's requests that are unanswered

    def aim(self, tool_input: Mapping[str, Any]) -> None:
        """A hook or the gate may send it to another file."""
        given = tool_input.get("file_path") or tool_input.get("notebook_path")
        if isinstance(given, str) and "\0" not in given:
            path = os.path.normpath(os.path.join(self.cwd, given))
            if path != self.path:
                self.path, self.copy = path, None

    def let_go(self) -> None:
        if self.progress is Progress.WAITING and not self.questions:
            self.progress = Progress.LET_GO


class Edits:
    """Those of one turn. `hooked` says whether none can run before a hook is answered."""

    def __init__(self, prompt_id: str, *, hooked: bool) -> None:
        self.prompt_id = prompt_id
        self.session_id: str | None = None
        self._may_have_run = {Progress.LET_GO, Progress.RAN}
        if not hooked:
            self._may_have_run.add(Progress.ANNOUNCED)
        self._calls: dict[str, Edit] = {}  # in the order in which they run
        self._asked: dict[str, str] = {}  # a call's id, by that of a request about it

    def first_of_each_file(self) -> dict[str, Edit]:
        """Of those that ran or may have. A file that none changed is not ours to put back."""
        found: dict[str, Edit] = {}
        for edit in self._calls.values():
            if edit.progress in self._may_have_run and edit.path:
                found.setdefault(edit.path, edit)
        return found

    def go_on(self) -> None:
        """A deferred call is about to be asked about afresh."""
        self._calls = {id: e for id, e in self._calls.items() if e.progress in self._may_have_run}
        self._asked.clear()

    def hear(self, frame: Frame, *, cut_short: bool) -> None:
        """In a turn that is `cut_short`, a call that ends in an error may have run."""
        match frame:
            case AssistantMessage(content=blocks):
                self.session_id = frame.session_id
                for block in blocks:
                    if type(block) is ToolUseBlock and block.name in FILE_TOOLS:
                        edit = Edit(in_subagent=bool(frame.parent_tool_use_id))
                        edit.aim(block.input)
                        self._calls.setdefault(block.id, edit)
            case UserMessage(content=blocks):
                for block in blocks:
                    if type(block) is ToolResultBlock and not (block.is_error and cut_short):
                        end = Progress.REFUSED if block.is_error else Progress.RAN
                        self._end(block.tool_use_id, end)
            case PermissionDeniedMessage(tool_use_id=str(id)):
                self._end(id, Progress.REFUSED)
            case ControlRequest(request_id, request) if request_id not in self._asked:
                about = request.get("input") if "callback_id" in request else request
                if isinstance(about, dict) and about.get("tool_name") in FILE_TOOLS:
                    self._on_question(request_id, about)

    def _end(self, id: str, progress: Progress) -> None:
        if (edit := self._calls.get(id)) and edit.progress is not Progress.RAN:
            edit.progress = progress

    def _on_question(self, request_id: str, about: Mapping[str, Any]) -> None:
        event = about.get("hook_event_name", "PermissionRequest")
        tool_input = about.get("tool_input") or about.get("input") or {}
        id = about.get("tool_use_id") or self._last_let_go(tool_input)
        if not id or event not in ("PreToolUse", "PermissionRequest", "PostToolUse"):
            return
        edit = self._calls.setdefault(id, Edit())
        edit.cwd, edit.in_subagent = about.get("cwd", edit.cwd), bool(about.get("agent_id"))
        # Each PreToolUse hook gets the model's input, whatever another has answered.
        if event != "PreToolUse" or edit.progress is Progress.ANNOUNCED:
            edit.aim(tool_input)
        if event == "PostToolUse":
            edit.progress = Progress.RAN
        elif edit.progress is not Progress.REFUSED:
            edit.progress, self._asked[request_id] = Progress.WAITING, id
            edit.questions.add(request_id)

    def _last_let_go(self, tool_input: Mapping[str, Any]) -> str | None:
        """A `PermissionRequest` hook is not told which call it is about."""
        for id, edit in reversed(self._calls.items()):
            is_open = edit.progress in (Progress.LET_GO, Progress.WAITING)
            if is_open and edit.path in tool_input.values():
                return id
        return None

    def answered(self, reply: Reply) -> Edit | None:
        """The call that may run once the CLI has this reply. `let_go` of it when that is so."""
        if (id := self._asked.pop(reply.request_id, None)) is None:
            return None
        edit = self._calls[id] = self._calls.pop(id)
        edit.questions.discard(reply.request_id)
        answer = reply.response or {}
        answer = answer.get("hookSpecificOutput", answer)
        answer = answer["decision"] if isinstance(answer.get("decision"), dict) else answer
        if answer.get("permissionDecision", answer.get("behavior")) in ("deny", "defer"):
            self._end(id, Progress.REFUSED)
        if edit.progress is not Progress.WAITING:
            return None
        edit.aim(answer.get("updatedInput") or {})
        return edit
