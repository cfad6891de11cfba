"""The library for asyncio programs: the same names, methods, `Options`, messages and errors.

Sessions run in a trio thread, which lives as long as one is open. Your `async def` callbacks run on
your own loop. `start_turn` takes an `asyncio.TaskGroup` for its nursery, or none.
"""

from __future__ import annotations

from contextlib import AbstractAsyncContextManager
from functools import partial

from . import _open, chats
from ._options.options import Options
from ._pool import pool
from ._portal.block import Block
from ._portal.loop import OnLoop
from ._portal.proxies import session
from ._portal.proxies.chats import Chats
from ._portal.proxies.conversations import ConversationsProxy
from ._portal.proxies.pool import Pool
from ._portal.proxies.session import Session
from ._portal.proxies.shared import SharedTurn
from ._portal.proxies.turn import turn_block
from ._protocol.control.prompts import PromptInput
from ._protocol.messages.result import ResultMessage
from ._session.turns.turn import Turn
from .chats._setup import ChatOptions, Tools
from .conversations._conversations import Location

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


def open_session(
    options: Options | None = None, *, prompt: PromptInput | None = None
) -> AbstractAsyncContextManager[Session, None]:
    """Start the CLI and yield its `Session`. A `prompt` is sent at once, as by `Session.send`.

    However the block is left, the CLI and every process that it started are gone afterwards. A
    callback that raises cancels the block, as in a `TaskGroup`, and its exception comes out.
    """
    return session.session_block(OnLoop(), partial(_open.open_session, options, prompt=prompt))


async def connect(options: Options | None = None) -> Session:
    """Start the CLI and return its `Session`, which any task may end with `Session.aclose`.

    A callback that raises ends the session: calls then raise `SessionClosedError`, and `aclose`
    raises the exception itself. A start that fails or is cancelled leaves nothing behind.
    """
    return await session.connect(session.owner_block(OnLoop(), options))


def query(
    prompt: PromptInput,
    options: Options | None = None,
    *,
    expand: bool = False,
    rewind_on_failure: bool = False,
) -> AbstractAsyncContextManager[Turn, None]:
    """Open a session for a single turn, and yield that `Turn`. Leaving the block ends both."""
    start = partial(_open.query, expand=expand, rewind_on_failure=rewind_on_failure)
    return turn_block(OnLoop(), partial(start, prompt, options))


async def ask(
    prompt: PromptInput,
    options: Options | None = None,
    *,
    expand: bool = False,
    rewind_on_failure: bool = False,
) -> ResultMessage:
    """Run a single turn in a session of its own, and return its result.

    Raises `TurnFailedError` if the turn fails. Cancelling this ends the CLI.
    """
    start = partial(_open.ask, expand=expand, rewind_on_failure=rewind_on_failure)
    return await OnLoop().call(partial(start, prompt, options))


def open_pool(
    options: Options | None = None, *, size: int, reuse: bool = False
) -> AbstractAsyncContextManager[Pool, None]:
    """Start `size` sessions, and yield a `Pool` that replaces each one after its use.

    However the block is left, all of them are gone afterwards. With `reuse`, a CLI that has left
    nothing behind is cleared and used again.
    """
    start, face = partial(pool.open_pool, options, size=size, reuse=reuse), OnLoop()
    return Block(face, start, partial(Pool, face))


def open_chats(
    options: ChatOptions,
    *,
    size: int,
    idle_timeout: float = 300,
    needs_approval: Tools = (),
    max_waiting: int = 1000,
    drain_timeout: float = 0,
) -> AbstractAsyncContextManager[Chats, None]:
    """Yield `Chats` that run on at most `size` CLIs, each closed after `idle_timeout` seconds idle.

    `options` may be a function from the key to an `Options`. A call of a tool in `needs_approval`
    ends its turn and waits for `Chats.decide`. Past `max_waiting`, a turn is refused. Leaving the
    block gives running turns `drain_timeout` seconds, and then every CLI is gone. An exception
    does not wait.
    """
    start = partial(
        chats.open_chats,
        options,
        size=size,
        idle_timeout=idle_timeout,
        needs_approval=needs_approval,
        max_waiting=max_waiting,
        drain_timeout=drain_timeout,
    )
    return Block(face := OnLoop(), start, partial(Chats, face))


class Conversations(ConversationsProxy):
    """The conversations in a store, or in a config directory: by default, where the CLI looks.

    A cancelled call may still take effect. An unknown id raises `ConversationNotFoundError`. In a
    store, changing a conversation that a session is writing raises `ConversationBusyError`.
    """

    def __init__(self, source: Location | None = None) -> None:
        super().__init__(OnLoop, source)
