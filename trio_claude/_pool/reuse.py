"""Using a CLI again: whether it may be, and clearing it."""

from __future__ import annotations

import trio

from .._errors import ClaudeError
from .._options.conflicts import has_history
from .._options.options import Options
from .._protocol.control.frames import Reply
from .._protocol.control.requests import CLAIM, Request
from .._protocol.decoding.lines import Frame
from .._protocol.messages.system import InitMessage
from .._protocol.state import Prompt
from .._session.seam.extension import Extension

_MOST_USES = 100  # a CLI's memory grows with use
_HARMLESS = ("initialize", "interrupt", CLAIM, "mcp_status", "rewind_files", "cancel_async_message")


class Reuse(Extension):
    """Watches for what `/clear` does not undo."""

    def __init__(self, options: Options, wanted: bool) -> None:
        self._limit = options.control_timeout
        self._uses = 0
        # Background tasks can schedule work.
        self._is_clean = wanted and not (options.background_tasks or has_history(options))
        self._setups: set[tuple[object, ...]] = set()

    async def before_turn(self, prompt: Prompt) -> None:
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
        if self._is_clean:
            self._setups |= {(f.model, f.permission_mode) for f in frames if type(f) is InitMessage}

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
            return is_new and self.is_possible()
        return False
