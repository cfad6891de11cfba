"""`Pool`, held outside trio."""

from __future__ import annotations

import os
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager
from datetime import datetime
from functools import partial
from typing import Generic, Literal, Self, TypeVar, Unpack, overload

from ..._errors import ClaudeError
from ..._options.changes import OptionChanges
from ..._pool import pool
from ..._pool.feed import Jobs, refuse_lone_job
from ..._pool.jobs import Outcome
from ..._pool.mapping import OnProgress, map_prompts
from ..._protocol.control.prompts import PromptInput
from ..._protocol.messages.result import ResultMessage
from ..block import Block
from ..bridge import Bridge, feed_from
from ..faces import Face
from .session import Session, session_block

T = TypeVar("T")


class Pool:
    """Fresh sessions on demand, from `open_pool`."""

    def __init__(self, face: Face, real: pool.Pool) -> None:
        self._face = face
        self._real = real

    @property
    def waiting_until(self) -> datetime | None:
        """When jobs will start again, while the API or a store's outage holds them back."""
        return self._real.waiting_until

    def session(
        self, **changes: Unpack[OptionChanges]
    ) -> AbstractAsyncContextManager[Session, None]:
        """Yield a session with no history, waiting in line if all are taken.

        `changes` are to the pool's options. The block keeps every promise of `open_session`.
        """
        return session_block(self._face, partial(self._real.session, **changes))

    def run(
        self,
        jobs: Jobs,
        retries: int = 0,
        budget_usd: float | None = None,
        timeout: float | None = None,
        journal: str | os.PathLike[str] | None = None,
    ) -> AbstractAsyncContextManager[AsyncIterator[Outcome], None]:
        """Run each `Job` or prompt in a session of its own, and yield an iterator of `Outcome`s.

        They come as the jobs end. `jobs` may be lazy or async, and is read on your loop. Each of
        the `retries` **repeats the job's side effects**. `timeout` is for each attempt. Jobs that
        have succeeded in `journal` are not run again. Leaving the block stops everything.
        """
        refuse_lone_job(jobs)
        if not isinstance(jobs, AsyncIterable):
            jobs = list(jobs) if isinstance(jobs, Sequence) else _AsAsync(jobs)
        start = partial(self._real.run, jobs, retries, budget_usd, timeout, journal)
        block: Block[_Outcomes] = Block(
            self._face, start, lambda real: _Outcomes(self._face, real, block.end)
        )
        return block

    @overload
    async def map(
        self,
        prompts: Iterable[PromptInput],
        *,
        timeout: float | None = None,  # noqa: ASYNC109 (it is per prompt)
        on_progress: OnProgress | None = None,
        collect_errors: Literal[False] = False,
    ) -> list[ResultMessage]: ...
    @overload
    async def map(
        self,
        prompts: Iterable[PromptInput],
        *,
        timeout: float | None = None,  # noqa: ASYNC109 (it is per prompt)
        on_progress: OnProgress | None = None,
        collect_errors: bool,
    ) -> list[ResultMessage | ClaudeError]: ...
    async def map(
        self,
        prompts: Iterable[PromptInput],
        *,
        timeout: float | None = None,  # noqa: ASYNC109 (it is per prompt)
        on_progress: OnProgress | None = None,
        collect_errors: bool = False,
    ) -> list[ResultMessage] | list[ResultMessage | ClaudeError]:
        """Ask each prompt in a fresh session, and return the results in the prompts' order.

        `timeout` is for each prompt. The first failure cancels the rest and is raised; with
        `collect_errors` it takes its result's place instead. `on_progress(done, total)`, async or
        not, is called in your task as each prompt ends. Cancelling this ends every session in use.
        """
        run = partial(self.run, timeout=timeout)
        return await map_prompts(run, prompts, on_progress, collect_errors)


class _Outcomes(Bridge[Outcome]):
    """One at a time, since each that is taken lets another job start."""

    def __init__(
        self, face: Face, real: AsyncIterator[Outcome], end: Callable[[], Awaitable[None]]
    ) -> None:
        super().__init__(face, feed_from(lambda: real, 1))
        self._end = end

    async def __anext__(self) -> Outcome:
        try:
            return await super().__anext__()
        except StopAsyncIteration:
            await self._end()  # so that a batch that has failed does not look finished
            raise


class _AsAsync(Generic[T]):
    """A batch awaits async jobs where the caller's code belongs, and reads plain ones in place."""

    def __init__(self, items: Iterable[T]) -> None:
        self._items = iter(items)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        for item in self._items:
            return item
        raise StopAsyncIteration
