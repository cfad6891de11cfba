"""The library for programs with no event loop: the same names and methods, without `await`.

Each blocking call takes `timeout=`. Past it the call is cancelled, and raises an error that is both
a `TimeoutError` and a `TurnTimeoutError`. For a `with` block it covers every call inside, and for
an iterator each item. The `timeout` of a pool's `map` and `run` is for each prompt, as in trio.
"""

from ._chats import Chats
from ._conversations import Conversations
from ._open import ask, connect, open_chats, open_pool, open_session, query
from ._pool import Pool
from ._session import Session
from ._turns import SharedTurn, Turn

__all__ = [
    "Chats",
    "Conversations",
    "Pool",
    "Session",
    "SharedTurn",
    "Turn",
    "ask",
    "connect",
    "open_chats",
    "open_pool",
    "open_session",
    "query",
]
