"""A session's life, from its observers' opening to their closing."""

from __future__ import annotations

from contextlib import AsyncExitStack, ExitStack

import trio

from .._options.options import Options
from .._process.launch import prepare
from .connection import Connection
from .parts import observers_for
from .starting.handshake import shake_hands


@trio.lowlevel.enable_ki_protection
async def run_connection(options: Options, task_status: trio.TaskStatus[Connection]) -> None:
    """It has started once the handshake is over."""

    async def start() -> None:
        connection.server_info = await shake_hands(connection)
        task_status.started(connection)

    await trio.lowlevel.checkpoint_if_cancelled()
    launch = prepare(options)
    with ExitStack() as last:
        async with AsyncExitStack() as stack:
            observers = [await stack.enter_async_context(each) for each in observers_for(options)]
            for observer in observers:
                launch = observer.adapt(launch)
            connection = Connection(options, launch, observers)
            last.callback(connection.finish)
            await connection.run(start)
