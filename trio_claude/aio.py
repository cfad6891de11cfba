"""The library for asyncio programs: the same names, methods, `Options`, messages and errors.

Sessions run in a trio thread that lives as long as the outermost block. Your `async def` callbacks
run on your own loop. `start_turn` takes an `asyncio.TaskGroup` for its nursery, or none.
"""

from __future__ import annotations

from ._portal import library
from ._portal.loop import OnLoop
from ._portal.proxies import Openers, Pool, Session, SharedTurn
from ._session.turns.turn import Turn
from .conversations._conversations import Location

__all__ = [
    "Conversations",
    "Pool",
    "Session",
    "SharedTurn",
    "Turn",
    "ask",
    "open_pool",
    "open_session",
    "query",
]

_FACE = OnLoop()
_openers = Openers(_FACE)
open_session, query = _openers.open_session, _openers.query
ask, open_pool = _openers.ask, _openers.open_pool


class Conversations(library.Conversations):
    """As `trio_claude.conversations.Conversations`."""

    def __init__(self, source: Location | None = None) -> None:
        super().__init__(_FACE, source)
