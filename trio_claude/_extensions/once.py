"""Keeps a deferred call from running twice.

The CLI records a call's end but not its start. After a kill in between, the call would look as if
it still waited. So we add an entry to the transcript before it may start, and another if it is
deferred again after all. The CLI passes over both.

A chat marks each call that waits for approval, so that no other session runs it, in a fork either.
"""

from __future__ import annotations

import posixpath
from typing import Protocol

from .._errors import ClaudeError
from .._protocol.callbacks.hooks import ToolHookInput
from .._protocol.messages.result import ResultMessage
from .._protocol.state import Prompt
from .._protocol.values.encoding import to_json
from .._session.seam.extension import Extension

MAY_HAVE_RUN = (
    "This call was being started when its process was lost. It may have run, in whole or in part, "
    "and is not run again. Check its effects before you repeat it."
)
NOT_APPROVED = (
    "This call needs a person's approval in its chat, and has not had it. It did not run."
)


class Transcripts(Protocol):
    """By session id. Both raise `ClaudeError`."""

    async def read(self, id: str) -> bytes: ...

    async def append(self, id: str, entry: bytes) -> None: ...


class Once(Extension):
    """Without `stored`, the transcript is the CLI's own file. `origin` is the conversation that
    the CLI forks, and `decided` the call on which a chat has a decision.
    """

    def __init__(self, stored: Transcripts | None, origin: str | None, decided: str | None) -> None:
        self._stored = stored
        self._origin = origin
        self._decided = decided
        self._going_on: str | None = None
        self._marked: ToolHookInput | None = None

    async def before_turn(self, prompt: Prompt) -> None:
        if prompt.call:
            self._going_on = prompt.call.id

    async def before_call(self, call: ToolHookInput) -> ClaudeError | None:
        if self._going_on is None or call.tool_use_id != self._going_on:
            return None
        self._going_on = None
        try:
            transcript = await self._read(call)
            if has_started(transcript, call.tool_use_id):
                return ClaudeError(MAY_HAVE_RUN)
            is_held = approval_entry(call.tool_use_id) in transcript + await self._read_origin(call)
            if is_held and call.tool_use_id != self._decided:
                return ClaudeError(NOT_APPROVED)
            self._marked = call
            await self._append(call, _entry(call.tool_use_id, True))
        except ClaudeError as error:
            return ClaudeError(f"This call did not run, as its start went unrecorded. {error}")
        return None

    async def before_result(self, result: ResultMessage) -> ClaudeError | None:
        call, self._marked = self._marked, None
        if call and result.deferred and result.deferred.id == call.tool_use_id:
            try:
                await self._append(call, _entry(call.tool_use_id, False))
            except ClaudeError as error:
                return error
        return None

    async def _read(self, call: ToolHookInput) -> bytes:
        if self._stored:
            return await self._stored.read(call.session_id or "")
        return await self.session.read_file(call.transcript_path or "") or b""

    async def _read_origin(self, call: ToolHookInput) -> bytes:
        """The CLI's own fork leaves our entries out."""
        if not self._origin:
            return b""
        if self._stored:
            return await self._stored.read(self._origin)
        folder = posixpath.dirname(call.transcript_path or "")
        return await self.session.read_file(f"{folder}/{self._origin}.jsonl") or b""

    async def _append(self, call: ToolHookInput, entry: bytes) -> None:
        if self._stored:
            await self._stored.append(call.session_id or "", entry)
        elif call.transcript_path:
            argument = call.transcript_path.encode() + b"\0" + entry
            if problem := await self.session.on_copy(b"append", argument):
                raise ClaudeError(f"Cannot write {call.transcript_path}: {problem.decode()}")


def approval_entry(call: str | None) -> bytes:
    return to_json({"type": "trio-claude-approval", "version": 1, "toolUseID": call}) + b"\n"


def has_started(transcript: bytes, call: str) -> bool:
    return transcript.rfind(_entry(call, True)) > transcript.rfind(_entry(call, False))


def _entry(call: str | None, started: bool) -> bytes:
    fields = {"version": 1, "toolUseID": call, "started": started}
    return to_json({"type": "trio-claude-call", **fields}) + b"\n"
