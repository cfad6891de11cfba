"""The face for a thread with no event loop. Its coroutines yield the signal that they wait for."""

from __future__ import annotations

import math
import threading
import time
import types
from collections.abc import Callable, Coroutine, Generator
from typing import Any, TypeVar

from .._callbacks.calling import thread_callback
from .._protocol.messages.result import TurnTimeoutError
from .faces import Face
from .signal import Signal
from .visitor import Visitor

T = TypeVar("T")


class CallTimeoutError(TurnTimeoutError, TimeoutError):
    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.result)


class Blocking(Face):
    async def wait(self, signal: Signal) -> None:
        await _suspend(signal)

    async def pace(self) -> None:
        await _suspend(None)

    def visitor(self) -> Visitor:
        thread = threading.current_thread()
        return Visitor(thread, thread.is_alive, thread_callback.get(None))

    def reader(self) -> object:
        return threading.get_ident()

    @staticmethod
    def may_read_on(reader: object) -> bool:
        return False  # a framework steps one generator from whichever thread is free


@types.coroutine
def _suspend(signal: Signal | None) -> Generator[Signal | None, None, None]:
    yield signal


def run_blocking(
    steps: Coroutine[Any, Any, T], find_deadline: Callable[[], float] = lambda: math.inf
) -> T:
    """Ctrl-C cancels the coroutine, and so does the deadline, once: its clean-up has none."""
    deadline: float | None = None
    cancellation: list[BaseException] = []
    while True:
        try:
            signal = steps.throw(cancellation.pop()) if cancellation else steps.send(None)
            while True:  # inside the `try`, since Ctrl-C lands as a loop goes round
                now = time.monotonic()  # first, so that the shortest timeout has not passed already
                deadline = deadline or find_deadline()
                if now >= deadline or (signal and not _is_set_within(signal, deadline - now)):
                    raise CallTimeoutError("The call passed its timeout, and was cancelled.", None)
                signal = steps.send(None)
        except StopIteration as stop:
            value: T = stop.value
            return value
        except BaseException as error:
            if getattr(steps, "cr_frame", None) is None:  # it has come out of the coroutine
                raise
            cancellation, deadline = [error], math.inf


def _is_set_within(signal: Signal, seconds: float) -> bool:
    waiting = threading.Lock()
    waiting.acquire()
    signal.listen(waiting.release)
    try:
        return waiting.acquire(timeout=-1 if seconds > threading.TIMEOUT_MAX else seconds)
    finally:
        signal.ignore(waiting.release)
