"""The blocking ways to get a session, a turn, a pool or chats."""

from __future__ import annotations

from contextlib import AbstractContextManager
from functools import partial

from .. import _open, chats
from .._options.options import Options
from .._pool import pool
from .._portal.block import Block
from .._portal.blocking import Blocking
from .._portal.proxies import session
from .._portal.proxies.chats import Chats as ChatsProxy
from .._portal.proxies.pool import Pool as PoolProxy
from .._portal.proxies.turn import turn_block
from .._protocol.control.prompts import PromptInput
from .._protocol.messages.result import ResultMessage
from ..chats._setup import ChatOptions, Tools
from ._chats import Chats
from ._pool import Pool
from ._scope import OUTERMOST, Scope
from ._session import Session
from ._turns import Turn


def open_session(
    options: Options | None = None,
    *,
    prompt: PromptInput | None = None,
    timeout: float | None = None,
) -> AbstractContextManager[Session, None]:
    """Start the CLI and yield its `Session`. A `prompt` is sent at once, as by `Session.send`.

    However the block is left, the CLI and every process that it started are gone afterwards. A
    callback that raises ends the session, and its exception comes out of the block.
    """
    block = session.session_block(Blocking(), partial(_open.open_session, options, prompt=prompt))
    return OUTERMOST.block(block, Session, timeout)


def connect(options: Options | None = None, *, timeout: float | None = None) -> Session:
    """Start the CLI and return its `Session`, which any thread may end with `Session.close`.

    `timeout` is for the start alone. A callback that raises ends the session: calls then raise
    `SessionClosedError`, and `close` raises the exception itself.
    """
    owner = session.owner_block(Blocking(), options)
    scope = Scope(OUTERMOST, owner)
    return Session(OUTERMOST.call(session.connect(owner), timeout), scope)


def query(
    prompt: PromptInput,
    options: Options | None = None,
    *,
    expand: bool = False,
    rewind_on_failure: bool = False,
    timeout: float | None = None,
) -> AbstractContextManager[Turn, None]:
    """Open a session for a single turn, and yield that `Turn`. Leaving the block ends both."""
    start = partial(_open.query, expand=expand, rewind_on_failure=rewind_on_failure)
    return OUTERMOST.block(turn_block(Blocking(), partial(start, prompt, options)), Turn, timeout)


def ask(
    prompt: PromptInput,
    options: Options | None = None,
    *,
    expand: bool = False,
    rewind_on_failure: bool = False,
    timeout: float | None = None,
) -> ResultMessage:
    """Run a single turn in a session of its own, and return its result.

    Raises `TurnFailedError` if the turn fails. A timeout ends the CLI.
    """
    start = partial(_open.ask, expand=expand, rewind_on_failure=rewind_on_failure)
    return OUTERMOST.call(Blocking().call(partial(start, prompt, options)), timeout)


def open_pool(
    options: Options | None = None, *, size: int, reuse: bool = False, timeout: float | None = None
) -> AbstractContextManager[Pool, None]:
    """Start `size` sessions, and yield a `Pool` that replaces each one after its use.

    However the block is left, all of them are gone afterwards. With `reuse`, a CLI that has left
    nothing behind is cleared and used again.
    """
    start, face = partial(pool.open_pool, options, size=size, reuse=reuse), Blocking()
    block = Block(face, start, partial(PoolProxy, face))
    return OUTERMOST.block(block, partial(Pool, face, size), timeout)


def open_chats(
    options: ChatOptions,
    *,
    size: int,
    idle_timeout: float = 300,
    needs_approval: Tools = (),
    max_waiting: int = 1000,
    drain_timeout: float = 0,
    timeout: float | None = None,
) -> AbstractContextManager[Chats, None]:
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
    block = Block(face := Blocking(), start, partial(ChatsProxy, face))
    return OUTERMOST.block(block, Chats, timeout)
