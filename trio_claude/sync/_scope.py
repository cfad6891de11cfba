"""Runs the proxies' coroutines, blocks and iterators to their end, within the right deadline.

A deadline belongs to its block. A call finds it through the object that the block has yielded,
or through the frame of the `with`, if that is on the call's own stack. No thread remembers one,
so a generator may be suspended inside a block, and resumed anywhere.
"""

from __future__ import annotations

import math
import sys
import time
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from types import FrameType, TracebackType
from typing import Any, Generic, TypeVar
from weakref import WeakValueDictionary

from .._errors import OptionsError
from .._options import checks
from .._portal.block import Block
from .._portal.blocking import run_blocking
from .._portal.bridge import Bridge

P = TypeVar("P")
T = TypeVar("T")

_timed = WeakValueDictionary[int, "Scope"]()  # the open blocks that have a timeout


class Scope:
    """A block, as what it has yielded knows it. Dropping all of those cancels the block.

    That is the last resort against a Ctrl-C that lands just before `__exit__` can act.
    """

    _block: Block[Any] | None = None

    def __init__(self, outer: Scope | None, block: Block[Any] | None) -> None:
        self.deadline = math.inf
        self.frame: FrameType | None = None
        self._outer = outer
        self._block = block

    def __del__(self) -> None:
        if self._block:
            self._block.cancel()

    def call(self, steps: Coroutine[Any, Any, T], timeout: float | None = None) -> T:
        try:
            seconds = _seconds(timeout)
        except OptionsError:
            steps.close()
            raise
        return run_blocking(steps, lambda: self.deadline_within(seconds))

    def items(self, items: AsyncIterator[T], timeout: float | None = None) -> Iterator[T]:
        return _Items(items, self, _seconds(timeout))

    def block(
        self,
        block: AbstractAsyncContextManager[P, None],
        present: Callable[[P, Scope], T],
        timeout: float | None = None,
    ) -> AbstractContextManager[T, None]:
        assert isinstance(block, Block)
        return _With(block, present, self, _seconds(timeout))

    def deadline_within(self, seconds: float) -> float:
        deadline = time.monotonic() + seconds
        scope: Scope | None = self
        while scope:
            deadline, scope = min(deadline, scope.deadline), scope._outer  # noqa: SLF001
        return min(deadline, _deadline_of_stack()) if _timed else deadline


OUTERMOST = Scope(None, None)


def _seconds(timeout: float | None) -> float:
    return math.inf if timeout is None else checks.seconds("timeout", timeout)


def _deadline_of_stack() -> float:
    stack: set[FrameType] = set()
    frame: FrameType | None = sys._getframe(1)  # noqa: SLF001
    while frame:
        stack.add(frame)
        frame = frame.f_back
    scopes = (ref() for ref in _timed.valuerefs())  # a copy, since other threads change it
    return min((s.deadline for s in scopes if s and s.frame in stack), default=math.inf)


class _With(Generic[T]):
    def __init__(
        self, block: Block[P], present: Callable[[P, Scope], T], outer: Scope, seconds: float
    ) -> None:
        self._block = block
        self._present = present
        self._outer = outer
        self._seconds = seconds
        self._scope = Scope(outer, block)

    def __enter__(self) -> T:
        scope = self._scope
        scope.deadline = time.monotonic() + self._seconds
        proxy = scope.call(self._block.__aenter__())
        try:
            if self._seconds < math.inf:
                scope.frame = sys._getframe(1)  # noqa: SLF001
                _timed[id(scope)] = scope
            return self._present(proxy, scope)
        except BaseException as error:
            self.__exit__(type(error), error, error.__traceback__)
            raise

    def __exit__(
        self,
        exc_type: type[BaseException] | None,
        exc_value: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._scope.deadline, self._scope.frame = math.inf, None
        _timed.pop(id(self._scope), None)
        self._outer.call(self._block.__aexit__(exc_type, exc_value, traceback))


class _Items(Iterator[T]):
    def __init__(self, items: AsyncIterator[T], scope: Scope, seconds: float) -> None:
        self._next: Callable[[], Coroutine[Any, Any, T]] = items.__anext__  # type: ignore[assignment]
        self._find_deadline = lambda: scope.deadline_within(seconds)
        self._bridge: Bridge[T] | None = items if isinstance(items, Bridge) else None

    def __next__(self) -> T:
        if (bridge := self._bridge) and bridge.is_at_hand():  # which spares a coroutine
            try:
                return bridge.ready.popleft()
            except IndexError:  # another thread was quicker
                pass
        try:
            return run_blocking(self._next(), self._find_deadline)
        except StopAsyncIteration:
            raise StopIteration from None
