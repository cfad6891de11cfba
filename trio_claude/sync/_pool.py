"""The blocking `Pool`."""

from __future__ import annotations

import math
import os
import threading
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from datetime import datetime
from functools import partial
from inspect import isawaitable
from typing import Literal, Self, Unpack, overload

import trio

from .._errors import ClaudeError
from .._options.changes import OptionChanges
from .._pool.feed import Jobs, refuse_lone_job
from .._pool.jobs import Job, Outcome
from .._pool.mapping import OnProgress
from .._portal.bridge import Bridge
from .._portal.faces import Face
from .._portal.proxies import pool
from .._protocol.control.prompts import PromptInput
from .._protocol.messages.result import ResultMessage
from ._scope import Scope
from ._session import Session


class Pool:
    """Fresh sessions on demand, from `open_pool`. Any number of threads may share it."""

    def __init__(self, face: Face, size: int, proxy: pool.Pool, scope: Scope) -> None:
        self._face = face
        self._size = size
        self._proxy = proxy
        self._scope = scope

    @property
    def waiting_until(self) -> datetime | None:
        """When jobs will start again, while the API or a store's outage holds them back."""
        return self._proxy.waiting_until

    def session(
        self, *, timeout: float | None = None, **changes: Unpack[OptionChanges]
    ) -> AbstractContextManager[Session, None]:
        """Yield a session with no history, waiting in line if all are taken.

        `changes` are to the pool's options. The block keeps every promise of `open_session`.
        """
        return self._scope.block(self._proxy.session(**changes), Session, timeout)

    def run(
        self,
        jobs: Jobs,
        retries: int = 0,
        budget_usd: float | None = None,
        timeout: float | None = None,
        journal: str | os.PathLike[str] | None = None,
    ) -> AbstractContextManager[Iterator[Outcome], None]:
        """Run each `Job` or prompt in a session of its own, and yield an iterator of `Outcome`s.

        They come as the jobs end. Lazy `jobs` are read in your thread, as you enter the block and
        ask for outcomes. Each of the `retries` **repeats the job's side effects**. `timeout` is
        for each attempt. Jobs that have succeeded in `journal` are not run again. Leaving the
        block stops everything.
        """
        refuse_lone_job(jobs)
        if isinstance(jobs, Sequence | AsyncIterable):
            block = self._proxy.run(jobs, retries, budget_usd, timeout, journal)
            return self._scope.block(block, lambda outcomes, scope: scope.items(outcomes))
        # With one to spare, a job can start while the caller is busy with an outcome.
        lazy = _LazyBatch(queue := _JobQueue(self._face), iter(jobs), self._size + 1)
        block = self._proxy.run(queue, retries, budget_usd, timeout, journal)
        return self._scope.block(block, lazy.start)

    @overload
    def map(
        self,
        prompts: Iterable[PromptInput],
        *,
        timeout: float | None = None,
        on_progress: OnProgress | None = None,
        collect_errors: Literal[False] = False,
    ) -> list[ResultMessage]: ...
    @overload
    def map(
        self,
        prompts: Iterable[PromptInput],
        *,
        timeout: float | None = None,
        on_progress: OnProgress | None = None,
        collect_errors: bool,
    ) -> list[ResultMessage | ClaudeError]: ...
    def map(
        self,
        prompts: Iterable[PromptInput],
        *,
        timeout: float | None = None,
        on_progress: OnProgress | None = None,
        collect_errors: bool = False,
    ) -> list[ResultMessage] | list[ResultMessage | ClaudeError]:
        """Ask each prompt in a fresh session, and return the results in the prompts' order.

        `timeout` is for each prompt. The first failure cancels the rest and is raised; with
        `collect_errors` it takes its result's place instead. `on_progress(done, total)` is called
        in your thread as each prompt ends.
        """

        async def report(done: int, total: int) -> None:
            if on_progress and isawaitable(reported := on_progress(done, total)):
                await self._face.call(lambda: reported)

        run = partial(self._proxy.map, timeout=timeout, on_progress=report)
        return self._scope.call(run(prompts, collect_errors=collect_errors))


class _JobQueue:
    """Jobs on their way into the portal, ending with whatever their source raised."""

    def __init__(self, face: Face) -> None:
        sender, self._receiver = trio.open_memory_channel[Job | PromptInput | Exception](math.inf)
        self.put = partial(face.portal.tell, sender.send_nowait)
        self.close = partial(face.portal.tell, sender.close)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Job | PromptInput:
        item = await anext(self._receiver)
        if isinstance(item, Exception):
            raise item
        return item


class _LazyBatch(Iterator[Outcome]):
    """Only the caller's thread may read its jobs, so that keeps a short queue of them filled."""

    def __init__(self, queue: _JobQueue, jobs: Iterator[Job | PromptInput], room: int) -> None:
        self._queue = queue
        self._jobs: Iterator[Job | PromptInput] | None = jobs
        self._room = room
        self._filling = threading.Lock()  # threads may share the outcomes, but not a generator

    def start(self, outcomes: AsyncIterator[Outcome], scope: Scope) -> Iterator[Outcome]:
        assert isinstance(outcomes, Bridge)
        self._bridge: Bridge[Outcome] = outcomes
        self._outcomes = scope.items(self._bridge)
        self._fill()
        return self

    def __next__(self) -> Outcome:
        self._fill()
        outcome = next(self._outcomes)
        self._room += 1
        return outcome

    def _fill(self) -> None:
        """The jobs may be slow to come, so this stops early for an outcome that is ready."""
        self._bridge.read_ahead()
        with self._filling:
            while self._jobs is not None and self._room:
                try:
                    self._queue.put(next(self._jobs))
                except Exception as error:
                    if not isinstance(error, StopIteration):
                        self._queue.put(error)
                    self._queue.close()
                    self._jobs = None
                self._room -= 1
                if self._bridge.ready:
                    return
