"""Using a CLI again: whether it may be, and clearing it."""

from __future__ import annotations

import trio

from .._errors import ClaudeError
from .._options.conflicts import has_history
from .._protocol.control.prompts import new_prompt
from .._protocol.messages.system import InitMessage
from .._protocol.state import Prompt
from .._session.connection import Connection
from .._session.seam.extension import Observer

_MOST_USES = 100  # a CLI's memory grows with use


class Wear(Observer):
    """Watches for what `/clear` does not undo."""

    def __init__(self, connection: Connection) -> None:
        connection.observers.append(self)
        self._connection = connection
        self._uses = 0
        self._ran_commands = False
        self._setups: set[tuple[object, ...]] = set()

    def prompt_sent(self, prompt: Prompt, line: bytes) -> None:
        # A /command can change anything.
        self._ran_commands = self._ran_commands or not (
            prompt.quiet or b'"client_composed"' in line
        )

    def turn_began(self, init: InitMessage) -> None:
        self._setups.add((init.model, init.permission_mode))

    def allows_reuse(self) -> bool:
        connection, options = self._connection, self._connection.options
        left_behind = (
            self._ran_commands
            or len(self._setups) > 1
            or connection.requests.changed_settings
            or connection.dispatcher.changed_permissions
            or connection.dispatcher.busy
            or connection.state.busy
            or options.background_tasks  # which can schedule work
            or has_history(options)
        )
        is_open = connection.state.end is None and self._uses < _MOST_USES
        return is_open and not left_behind and connection.child.is_alone()

    async def clear(self) -> bool:
        """Returns whether the CLI now stands in a new conversation, set up as it was."""
        connection, before = self._connection, self._connection.state.session_id
        prompt_id, line = new_prompt("/clear", expand=True)
        try:
            connection.router.send(prompt_id, line, quiet=True)
        except ClaudeError:
            return False
        connection.actor.outbox.write(line)
        with trio.move_on_after(connection.options.control_timeout):
            await connection.router.wait_until_free()
        self._uses += 1
        cleared = connection.state.session_id != before and not connection.state.total_cost_usd
        connection.router.start_afresh()
        return cleared and self.allows_reuse()
