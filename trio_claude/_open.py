"""The ways to get a session: from `Options` to the extensions that they switch on."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

import trio

from ._extensions.budget import Budgets, budgets_in_force
from ._groups import lone_error
from ._options.conflicts import has_history
from ._options.launching import extension_for
from ._options.options import Options, stand_in
from ._protocol.control.prompts import PromptInput
from ._protocol.messages.result import ResultMessage
from ._session.run import run_session
from ._session.seam.extension import Extension
from ._session.session import Session
from ._session.turns.turn import Turn

if TYPE_CHECKING:
    from .conversations._saver import Saver


async def connect(nursery: trio.Nursery, options: Options | None = None) -> Session:
    """Start the CLI in a nursery that you own, and return the session after the handshake.

    The session holds that nursery open until `Session.aclose`, cancellation or the CLI's end.
    A callback's exception comes out of that nursery. A start that fails or is cancelled leaves
    nothing behind.
    """
    return await connect_with(nursery, or_default(options))


async def connect_with(
    nursery: trio.Nursery,
    options: Options,
    *more: Extension,
    saver: Saver | None = None,
    decided: str | None = None,
) -> Session:
    """`connect`, with `more` extensions after those of the options.

    A chat brings its own `saver` for the store, and the id of the call that it has `decided`.
    """
    if options.enable_file_checkpointing:
        from ._extensions.undo import with_hooks

        options = with_hooks(options)
    for_the_cli, first = options, list[Extension]()
    if options.gateway and not stand_in(options):
        from .gateway._extension import with_gateway

        for_the_cli, first = await with_gateway(options)
    extensions = [*first, *_extensions(options, saver, decided), *more]
    session: Session = await nursery.start(run_session, for_the_cli, extensions)
    return session


def _extensions(options: Options, saver: Saver | None, decided: str | None) -> Iterator[Extension]:
    """In the order in which they are entered and asked. Each is imported only when it is used."""
    if any(budget and budget.hard for budget in (options.budget, *budgets_in_force.get())):
        from ._extensions.hard_budget import HardBudgets

        yield HardBudgets(options.budget, is_new=not has_history(options))
    elif options.background_tasks:
        from ._extensions.metering import MeteredBudgets

        yield MeteredBudgets(options.budget)
    else:
        yield Budgets(options.budget)  # even with none: the sender of a prompt may be under one
    if options.store is not None:
        from .conversations._saver import Saver

        yield (saver := saver or Saver(options.store, options))
    if options.hooks or has_history(options):  # so a call may be deferred
        from ._extensions.once import Once

        yield Once(saver, options.resume if options.fork_session else None, decided)
    if options.tracing:
        from ._extensions.tracing import Tracing

        yield Tracing(options)
    if options.record_to:
        from ._extensions.recorder import Recorder

        yield Recorder(options.record_to)
    if options.enable_file_checkpointing:
        from ._extensions.undo import Undo

        yield Undo(options, connect_with)
    if options.launcher and not stand_in(options):  # last, to see all that is to be launched
        yield from filter(None, [extension_for(options.launcher, options)])


def or_default(options: Options | None) -> Options:
    if not isinstance(options, Options | None):
        raise TypeError(f"options must be an Options, not a {type(options).__name__}.")
    return options or Options()


@asynccontextmanager
@trio.lowlevel.enable_ki_protection
async def open_session(
    options: Options | None = None, *, prompt: PromptInput | None = None
) -> AsyncIterator[Session]:
    """Start the CLI and yield its `Session`. A `prompt` is sent at once, as by `Session.send`.

    However the block is left, cancellation included, the CLI and every process that it started
    are gone afterwards. A lone exception comes out bare, not in a group.
    """
    with lone_error():
        async with trio.open_nursery() as nursery, await connect(nursery, options) as session:
            if prompt is not None:
                await session.send(prompt)
            yield session


@asynccontextmanager
async def query(
    prompt: PromptInput,
    options: Options | None = None,
    *,
    expand: bool = False,
    rewind_on_failure: bool = False,
) -> AsyncIterator[Turn]:
    """Open a session for a single turn, and yield that `Turn`. Leaving the block ends both.

    `rewind_on_failure` is as in `Session.turn`, so it does not undo what Bash changed.
    """
    if rewind_on_failure:
        options = or_default(options).replace(enable_file_checkpointing=True)
    async with open_session(options) as session:
        async with session.turn(prompt, expand=expand, rewind_on_failure=rewind_on_failure) as turn:
            yield turn


async def ask(
    prompt: PromptInput,
    options: Options | None = None,
    *,
    expand: bool = False,
    rewind_on_failure: bool = False,
) -> ResultMessage:
    """Run a single turn in a session of its own, and return its result.

    Raises `TurnFailedError` if the turn fails. Cancelling this ends the CLI. `rewind_on_failure`
    is as in `Session.turn`, so it does not undo what Bash changed.
    """
    async with query(prompt, options, expand=expand, rewind_on_failure=rewind_on_failure) as turn:
        return await turn.wait()
