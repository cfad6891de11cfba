"""Turns the proxies' coroutines, blocks and iterators into blocking ones that take `timeout`."""

from __future__ import annotations

import functools
import inspect
import math
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager
from operator import attrgetter
from types import TracebackType
from typing import Any, Self

from .._options import checks
from .block import Block
from .faces import deadline, run_blocking


class BlockingProxy:
    """A subclass has each public member of `of`, the class of the object that it holds."""

    _by_class: dict[type, type[BlockingProxy]] = {}

    def __init_subclass__(cls, of: type) -> None:
        BlockingProxy._by_class[of] = cls
        for name, member in inspect.getmembers(of):
            if name.startswith("_") or name in vars(cls):
                continue
            if isinstance(member, property):
                setattr(cls, name, property(attrgetter(f"_held.{name}"), doc=member.__doc__))
            else:
                setattr(cls, name, blocking(member))

    def __init__(self, held: Any) -> None:
        self._held = held

    def __getattr__(self, name: str) -> Any:  # tells type checkers that there are more members
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")


def blocking(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function that has a `timeout` of its own keeps that one's meaning."""
    signature = inspect.signature(function)
    has_own = "timeout" in signature.parameters

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        timeout = None if has_own else kwargs.pop("timeout", None)
        limit = math.inf if timeout is None else checks.seconds("timeout", timeout)
        value = function(*(a._held if isinstance(a, BlockingProxy) else a for a in args), **kwargs)
        if inspect.iscoroutine(value):
            with _within(limit):
                return _as_blocking(run_blocking(value))
        if isinstance(value, Block):
            return BlockingBlock(value, limit)
        return BlockingIterator(value, limit) if isinstance(value, AsyncIterator) else value

    if not has_own:
        added = inspect.Parameter("timeout", inspect.Parameter.KEYWORD_ONLY, default=None)
        parameters = sorted([*signature.parameters.values(), added], key=lambda each: each.kind)
        call.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    return call


def _as_blocking(value: Any) -> Any:
    proxy = BlockingProxy._by_class.get(type(value))
    if proxy is None and isinstance(value, AsyncIterator):
        return BlockingIterator(value)
    return proxy(value) if proxy else value


@contextmanager
def _within(seconds: float) -> Iterator[None]:
    before = deadline.get()
    deadline.set(min(before, time.monotonic() + seconds))
    try:
        yield
    finally:
        deadline.set(before)  # not `reset`: a generator may leave its block in another context


class BlockingBlock:
    """`seconds` bounds the entering and every blocking call inside, as a cancel scope would."""

    def __init__(self, block: Block[Any], seconds: float = math.inf) -> None:
        self._block = block
        self._limit = _within(seconds)

    def __enter__(self) -> Any:
        self._limit.__enter__()
        try:
            return _as_blocking(run_blocking(self._block.__aenter__()))
        except BaseException:
            self._limit.__exit__(None, None, None)
            raise

    def __exit__(
        self,
        exc_type: type[BaseException] | None,
        exc_value: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._limit.__exit__(None, None, None)
        run_blocking(self._block.__aexit__(exc_type, exc_value, traceback))


class BlockingIterator:
    """`seconds` bounds the wait for each item."""

    def __init__(self, items: AsyncIterator[Any], seconds: float = math.inf) -> None:
        self._items = items
        self._seconds = seconds

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        step: Any = self._items.__anext__()
        try:
            if self._seconds == math.inf:
                return run_blocking(step)
            with _within(self._seconds):
                return run_blocking(step)
        except StopAsyncIteration:
            raise StopIteration from None
