"""Using a CLI again: whether it may be, and clearing it."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import trio

from .._errors import ClaudeError
from .._options.conflicts import has_history
from .._options.options import Options
from .._process.launch import Launch
from .._protocol.callbacks.mcp import PYTHON_SERVER
from .._protocol.control.frames import Reply
from .._protocol.control.requests import CLAIM, Request
from .._protocol.decoding.lines import Frame
from .._protocol.messages.blocks import ContentBlock, ToolUseBlock
from .._protocol.messages.conversation import AssistantMessage
from .._protocol.messages.system import InitMessage
from .._protocol.state import Prompt
from .._session.seam.extension import Extension

_MOST_USES = 100  # a CLI's memory grows with use
_HARMLESS = ("initialize", "interrupt", CLAIM, "mcp_status", "rewind_files", "cancel_async_message")
# These leave nothing in the CLI that outlasts /clear. Any other may, as EnterWorktree does.
_STATELESS_TOOLS = {
    *("Bash", "Read", "Write", "Edit", "NotebookEdit", "Glob", "Grep"),
    *("Agent", "ToolSearch", "AskUserQuestion", "StructuredOutput"),
}
_PYTHON_TOOL = f"mcp__{PYTHON_SERVER}__"


class Reuse(Extension):
    """Watches for what `/clear` does not undo."""

    def __init__(self, options: Options, wanted: bool) -> None:
        self._limit = options.control_timeout
        self._uses = 0
        self._options = options
        self._unused: str | None = None  # the conversation that /clear began
        # Background tasks can schedule work.
        self._is_clean = wanted and not (options.background_tasks or has_history(options))
        self._setups: set[tuple[object, ...]] = set()

    @asynccontextmanager
    async def open(self, launch: Launch) -> AsyncIterator[Launch]:
        try:
            yield launch
        finally:  # or `continue_conversation` would pick that one
            if self._unused:
                from ..conversations._plain_copies import place_for

                if place := place_for(self._options):
                    with suppress(OSError):
                        await trio.to_thread.run_sync(place.erase, self._unused)

    async def before_turn(self, prompt: Prompt) -> None:
        if not prompt.is_own_command:
            self._unused = None
        if prompt.expand and not prompt.quiet:  # the program's /command can change anything
            self._is_clean = False

    def on_input(self, sent: Request | Reply) -> None:
        match sent:
            case Request(subtype) if not (subtype in _HARMLESS or subtype.startswith("get_")):
                self._is_clean = False
            case Reply(
                response={"updatedPermissions": _}
                | {"hookSpecificOutput": {"decision": {"updatedPermissions": _}}}
            ):
                self._is_clean = False

    def on_output(self, data: bytes, frames: list[Frame]) -> None:
        for frame in frames if self._is_clean else ():
            if type(frame) is InitMessage:
                self._setups.add((frame.model, frame.permission_mode))
            elif type(frame) is AssistantMessage and not all(map(_leaves_nothing, frame.content)):
                self._is_clean = False

    def is_possible(self) -> bool:
        is_as_it_was = self._is_clean and len(self._setups) <= 1
        return is_as_it_was and self._uses < _MOST_USES and self.session.is_at_rest()

    async def clear(self, session_id: str | None) -> bool:
        """Returns whether the CLI has left that conversation, and is set up as it was."""
        self._uses += 1
        with trio.move_on_after(self._limit):
            try:
                result = await self.session.command("/clear")
            except ClaudeError:
                return False
            is_new = result.session_id not in (None, session_id) and not result.total_cost_usd
            self._unused = result.session_id if is_new else None
            return is_new and self.is_possible()
        return False


def _leaves_nothing(block: ContentBlock) -> bool:
    if type(block) is not ToolUseBlock:
        return True
    if block.name == "Agent" and (block.input.get("isolation") or block.input.get("name")):
        return False
    return block.name in _STATELESS_TOOLS or block.name.startswith(_PYTHON_TOOL)
