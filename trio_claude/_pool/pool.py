"""`Pool`: sessions started ahead of need, with a cap on how many exist at once."""

from __future__ import annotations

import math
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager
from inspect import isawaitable
from typing import Literal, overload

import trio

from .._errors import ClaudeError, OptionsError, SessionClosedError
from .._groups import lone_error
from .._options import checks
from .._options.options import Options
from .._protocol.prompts import PromptInput, check_prompt
from .._protocol.result import ResultMessage, TurnTimeoutError
from .._protocol.state import End
from .._session.opening import checked
from .._session.session import Session
from .slots import Slots


class Pool:
    """Fresh sessions on demand, from `open_pool`."""

    def __init__(self, slots: Slots) -> None:
        self._slots = slots

    @asynccontextmanager
    async def session(self) -> AsyncIterator[Session]:
        """Yield a session that nobody has used, waiting in line if all are taken.

        The block keeps every promise of `open_session`: leaving it ends that CLI. If starts keep
        failing, this raises the last start's error.
        """
        with lone_error():
            async with trio.open_nursery() as nursery:
                lease = await self._slots.take()
                nursery.start_soon(lease.relay_errors)
                try:
                    async with Session(lease.connection) as session:
                        yield session
                except SessionClosedError:
                    if lease.connection.state.end is not End.CALLBACK_FAILED:
                        raise  # otherwise `relay_errors` raises the cause itself

    @overload
    async def map(
        self,
        prompts: Iterable[PromptInput],
        *,
        timeout: float | None = None,  # noqa: ASYNC109 (it is per prompt)
        on_progress: Callable[[int, int], object] | None = None,
        collect_errors: Literal[False] = False,
    ) -> list[ResultMessage]: ...
    @overload
    async def map(
        self,
        prompts: Iterable[PromptInput],
        *,
        timeout: float | None = None,  # noqa: ASYNC109 (it is per prompt)
        on_progress: Callable[[int, int], object] | None = None,
        collect_errors: bool,
    ) -> list[ResultMessage | ClaudeError]: ...
    async def map(
        self,
        prompts: Iterable[PromptInput],
        *,
        timeout: float | None = None,  # noqa: ASYNC109 (it is per prompt)
        on_progress: Callable[[int, int], object] | None = None,
        collect_errors: bool = False,
    ) -> list[ResultMessage] | list[ResultMessage | ClaudeError]:
        """Ask each prompt in a fresh session, and return the results in the prompts' order.

        A prompt that runs longer than `timeout` seconds, not counting its wait for a session, is
        interrupted and fails with `TurnTimeoutError`. The first failure cancels the rest and is
        raised; with `collect_errors` it takes its result's place instead. `on_progress(done,
        total)`, async or not, is called as each prompt ends. Cancelling this ends every
        session in use.
        """
        if isinstance(prompts, str):
            raise TypeError("map takes a list of prompts. For a single one, use [prompt].")
        limit = math.inf if timeout is None else checks.seconds("timeout", timeout)
        todo = list(prompts)
        for prompt in todo:  # a bad one is refused before any money is spent
            check_prompt(prompt)
        queue = enumerate(todo)
        outcomes: dict[int, ResultMessage | ClaudeError] = {}
        failures: list[ClaudeError] = []

        async def work() -> None:
            for index, prompt in queue:
                try:
                    outcomes[index] = await self._ask(prompt, limit)
                except ClaudeError as error:
                    error.add_note(f"This was prompt {index} of the batch.")
                    outcomes[index] = error
                    if not collect_errors:  # raised below, so that several at once are no group
                        failures.append(error)
                        nursery.cancel_scope.cancel()
                        return
                if on_progress and isawaitable(reported := on_progress(len(outcomes), len(todo))):
                    await reported

        with lone_error():
            async with trio.open_nursery() as nursery:
                for _ in range(min(self._slots.size, len(todo))):
                    nursery.start_soon(work)
        await trio.lowlevel.checkpoint_if_cancelled()
        if failures:
            raise failures[0]
        return [outcomes[index] for index in range(len(todo))]

    async def _ask(self, prompt: PromptInput, limit: float) -> ResultMessage:
        async with self.session() as session, session.turn(prompt) as turn:
            with trio.move_on_after(limit):
                return await turn.wait()
        raise TurnTimeoutError(
            f"The prompt was interrupted after {limit:g} s. Raise timeout, or ask for less.",
            turn.result,
        )


@asynccontextmanager
async def open_pool(options: Options | None = None, *, size: int) -> AsyncIterator[Pool]:
    """Start `size` sessions, and yield a `Pool` that replaces each one after its use.

    There are never more than `size` CLIs, spare and in use together. However the block is left,
    all of them are gone afterwards.
    """
    options = checked(options)
    checks.count("size", size)
    if options.continue_conversation or options.session_id or options.record_to:
        raise OptionsError(
            "A pool's sessions would share one history or file. "
            "Leave out continue_conversation, session_id and record_to."
        )
    if options.resume and not options.fork_session:
        raise OptionsError("A pool's sessions would share the resumed history. Set fork_session.")
    with lone_error():
        async with trio.open_nursery() as nursery:
            slots = Slots(options, size, nursery)
            try:
                await slots.wait_ready()
                yield Pool(slots)
            finally:
                slots.close()
