"""`rewind_on_failure`: undoing a turn's edits, even when its CLI is gone."""

from __future__ import annotations

import trio

from .._callbacks.hooks import Hook
from .._errors import ClaudeError, ControlError, OptionsError, RewindError
from .._groups import lone_error
from .._options.options import Options
from .._protocol.callbacks.permissions import Defer
from .._protocol.control import requests
from .._protocol.decoding.lines import Frame
from .._protocol.messages.blocks import ToolUseBlock
from .._protocol.messages.conversation import AssistantMessage
from .._protocol.state import Prompt
from .._session.connection import Connection
from .._session.running import run_connection
from .._session.seam.extension import Observer

LIMIT = 20.0

_CAN_EDIT = ("Edit", "MultiEdit", "NotebookEdit", "Write", "Agent", "Task", "Skill")


class Undo(Observer):
    """Watches one turn for tools that can edit. Without any, there is nothing to undo."""

    def __init__(self, connection: Connection) -> None:
        if not connection.options.enable_file_checkpointing:
            raise OptionsError("rewind_on_failure needs Options(enable_file_checkpointing=True).")
        self._connection = connection
        self._edited = False

    def saw(self, data: bytes, frames: list[Frame]) -> None:
        blocks = (b for f in frames if type(f) is AssistantMessage for b in f.content)
        if any(type(block) is ToolUseBlock and block.name in _CAN_EDIT for block in blocks):
            self._edited = True

    @trio.lowlevel.enable_ki_protection
    async def unless_answered(self, prompt: Prompt, raised: BaseException | None) -> None:
        result = prompt.result
        answered = result and not (result.interrupted or prompt.failure())
        if answered and raised is None:
            return None
        why = f"it took more than {LIMIT:g} s"
        with trio.move_on_after(LIMIT, shield=True):  # being cancelled is the usual reason to undo
            try:
                return await self._rewind(prompt.id)
            except ClaudeError as error:
                why = str(error)
        raise RewindError(
            f"The turn failed, and its edits are still in place: {why}\nResume the session "
            f"{self._connection.state.session_id} and call rewind_files({prompt.id!r})."
        ) from raised

    async def _rewind(self, prompt_id: str) -> None:
        connection = self._connection
        if not connection.ending.begun.is_set():
            try:
                return await _request(connection, prompt_id) if self._edited else None
            except ClaudeError:
                if not connection.ending.begun.is_set():
                    raise
        await connection.ending.finished.wait()
        if self._edited:
            with lone_error():
                async with trio.open_nursery() as nursery:
                    options = _only_to_rewind(connection.options, connection.state.session_id)
                    await _request(await nursery.start(run_connection, options), prompt_id)
                    nursery.cancel_scope.cancel()


async def _request(connection: Connection, prompt_id: str) -> None:
    reply = await connection.requests.ask(requests.rewind_files(prompt_id, False), LIMIT, "nothing")
    if reply.get("canRewind") is False:
        raise ControlError(f"The CLI cannot rewind: {reply.get('error')}")


def _only_to_rewind(options: Options, session_id: str | None) -> Options:
    """The same place and the same history, and nothing that acts."""
    return options.replace(
        resume=session_id,
        continue_conversation=False,
        fork_session=False,
        resume_session_at=None,
        session_id=None,
        record_to=None,
        stderr=None,
        mcp_servers={},
        strict_mcp_config=True,
        # A deferred call would otherwise run as the session resumes.
        hooks=[Hook("PreToolUse", lambda call: Defer())] if options.hooks else (),
    )
