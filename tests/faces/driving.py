"""Runs one `async def` test under trio, under asyncio on `aio`, and with no event loop on `sync`.

The test gets a `face`, which has the module's functions, and one spelling for what each kind of
program does in its own way: a timeout, a cancellation, a concurrent task. On `sync` the test's
coroutine never suspends: each `await` is a blocking call, with the arguments that the test gave.
"""

import asyncio
import functools
import inspect
import math
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, asynccontextmanager

import pytest
import trio

import trio_claude as tc
from trio_claude import aio, chats, sync
from trio_claude.conversations import Conversations
from trio_claude.testing import FakeCLI, Flood, assert_no_leaks


def on_faces(*names):
    """Run a test on each of these, and check that it leaves no process, descriptor or thread."""

    def decorate(test):
        @pytest.mark.parametrize("face", names)
        @functools.wraps(test)
        def run(face, **fixtures):
            before = engine_threads()  # a scripted model has one
            with assert_no_leaks():
                FACES[face]().run(functools.partial(test, **fixtures))
                assert engine_threads() == before

        return run

    return decorate


on_every_face = on_faces("trio", "aio", "sync")


def engine_threads():
    return {thread for thread in threading.enumerate() if thread.name == "trio-claude"}


async def sleep(seconds):
    """In whatever is running this, so that a callback can use it too."""
    if trio.lowlevel.in_trio_task():
        return await trio.sleep(seconds)
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return time.sleep(seconds)  # noqa: ASYNC251 (there is no event loop)
    return await asyncio.sleep(seconds)


async def until(condition):
    """No kind of event can be set and awaited on all three faces."""
    deadline = time.monotonic() + 30
    while not (value := condition()):
        assert time.monotonic() < deadline, "What the test is waiting for has not happened."
        await sleep(0.002)
    return value


async def collect(items):
    return [item async for item in items]


async def pass_a_flood(face, count):
    """Let time pass, in which a flood that nothing holds back gets through `count` deltas."""
    await face.ask("Go.", FakeCLI([Flood(count)]).options())


class Prompts:
    """A hook that holds "Slow." until it is interrupted, and blocks "Bad.".

    Unlike a script, it does not depend on whether a cancelled prompt reached the CLI.
    """

    def __init__(self):
        self.held = self.let_go = 0
        self.hooks = [tc.Hook("UserPromptSubmit", self._vet)]

    async def _vet(self, submitted):
        if submitted.prompt == "Slow.":
            self.held += 1
            try:
                await sleep(math.inf)
            finally:
                self.let_go += 1
        return tc.Deny("A bad prompt.") if submitted.prompt == "Bad." else None


class Task:
    """From `face.start`. What it raises is kept for `join`."""

    def __init__(self, function):
        self.done, self.value, self.error = False, None, None
        self._function = function

    async def run(self):
        try:
            self.value = await self._function()
        except Exception as error:
            self.error = error
        finally:
            self.done = True

    async def join(self):
        await until(lambda: self.done)
        if self.error:
            raise self.error
        return self.value


class Face:
    """A subclass adds `run`, and `within(seconds)`: a block that ends with `TimeoutError`."""

    def __getattr__(self, name):
        return getattr(self.module, name)

    def start(self, function):
        """Call an async function in another task or thread."""
        task = Task(function)
        self._spawn(task.run)
        return task

    def start_turn(self, session, *args, **kwargs):
        return session.start_turn(*args, **kwargs)

    def start_continued_turn(self, session):
        return session.start_continued_turn()

    def callback(self, function):
        """For a callback that calls the library."""
        return function

    async def stream(self, items):
        """As `send` takes many prompts."""
        for item in items:
            yield item

    @asynccontextmanager
    async def cancelled_once(self, condition):
        """Cancel the block once `condition()` holds. It is an error if it ends by itself."""
        left = False

        async def watch():
            try:
                await until(lambda: left or condition())
            finally:
                if not left:
                    cancel()

        async with self._cancellable() as cancel:
            watcher = self.start(watch)
            try:
                yield
            finally:
                left = True
            raise AssertionError("The block ended, and was not cancelled.")
        await watcher.join()


class OnTrio(Face):
    module = tc
    Conversations = Conversations
    open_chats = staticmethod(chats.open_chats)
    task_group = staticmethod(trio.open_nursery)

    def run(self, test):
        async def main():
            task = Task(lambda: test(self))  # so that a failure does not come out in a group
            async with trio.open_nursery() as self._nursery:
                await task.run()
                self._nursery.cancel_scope.cancel()
            await task.join()

        trio.run(main)

    def connect(self, *args, **kwargs):
        return tc.connect(self._nursery, *args, **kwargs)

    def start_turn(self, session, *args, **kwargs):
        return session.start_turn(self._nursery, *args, **kwargs)

    def start_continued_turn(self, session):
        return session.start_continued_turn(self._nursery)

    @asynccontextmanager
    async def within(self, seconds):
        with trio.move_on_after(seconds) as scope:
            yield
        if scope.cancelled_caught:
            raise TimeoutError

    def _spawn(self, function):
        self._nursery.start_soon(function)

    @asynccontextmanager
    async def _cancellable(self):
        with trio.CancelScope() as scope:
            yield scope.cancel


class OnAsyncio(Face):
    module = aio
    task_group = asyncio.TaskGroup
    within = staticmethod(asyncio.timeout)

    def run(self, test):
        async def main():
            self._tasks = {asyncio.current_task()}
            await test(self)
            assert asyncio.all_tasks() <= self._tasks
            assert not asyncio.current_task().cancelling()

        asyncio.run(main())

    def _spawn(self, function):
        self._tasks.add(asyncio.create_task(function()))

    @asynccontextmanager
    async def _cancellable(self):
        task = asyncio.current_task()
        try:
            yield task.cancel
        except asyncio.CancelledError:
            pass
        finally:
            left = task.uncancel()
        assert not left


class CtrlC(KeyboardInterrupt):
    pass


class WithNoLoop(Face):
    """`within` is `timeout=`, and a cancellation is Ctrl-C."""

    module = sync
    stream = staticmethod(iter)

    def __init__(self):
        self._next_call = {}

    def __getattr__(self, name):
        return self.adapt_call(getattr(sync, name), like=getattr(tc, name, None))

    def run(self, test):
        drive(test(self))

    def callback(self, function):
        return lambda *args: drive(function(*args))

    @asynccontextmanager
    async def within(self, seconds):
        """The block's first call gets the timeout: a plain call, a block or an iterator."""
        self._next_call = {"timeout": seconds}
        try:
            yield
        except TimeoutError as error:
            assert isinstance(error, tc.TurnTimeoutError)
            raise

    def adapt_call(self, function, *, like):
        """Make `function` awaitable if its counterpart in trio is."""

        def call(*args, **kwargs):
            timeout, self._next_call = self._next_call, {}
            kwargs = {name: unadapted(value) for name, value in kwargs.items()}
            return self.adapt(function(*map(unadapted, args), **kwargs, **timeout))

        async def awaitable(*args, **kwargs):
            return call(*args, **kwargs)

        return awaitable if inspect.iscoroutinefunction(like) else call

    def adapt(self, value):
        for name in ("Session", "Turn", "SharedTurn", "Pool", "Chats", "Conversations"):
            if isinstance(value, getattr(sync, name)):
                return Adapted(
                    self, value, like=getattr(tc, name, getattr(chats, name, Conversations))
                )
        is_adaptable = isinstance(value, Iterator | AbstractContextManager)
        return Adapted(self, value, like=None) if is_adaptable else value

    def _spawn(self, function):
        threading.Thread(target=lambda: drive(function()), daemon=True).start()

    @asynccontextmanager
    async def _cancellable(self):
        thread, pressing, inside = threading.get_ident(), threading.Lock(), True

        def press():
            wait_until_blocked(thread)
            with pressing:
                if inside:
                    signal.pthread_kill(thread, signal.SIGINT)

        def interrupt(*_):
            if inside:
                raise CtrlC

        before = signal.signal(signal.SIGINT, interrupt)
        try:
            yield press
        except CtrlC:
            pass
        finally:
            inside = False
            with pressing:
                signal.signal(signal.SIGINT, before)


class Adapted:
    """An object, block or iterator from `sync`, spelt as in trio."""

    def __init__(self, face, real, *, like):
        self._face, self._real, self._like = face, real, like

    def __getattr__(self, name):
        member, like = getattr(self._real, name), getattr(self._like, name, None)
        return member if isinstance(like, property) else self._face.adapt_call(member, like=like)

    async def __aenter__(self):
        entered = self._real.__enter__()
        return self if entered is self._real else self._face.adapt(entered)

    async def __aexit__(self, *exc_info):
        return self._real.__exit__(*exc_info)

    def __aiter__(self):
        return Adapted(self._face, iter(self._real), like=None)

    async def __anext__(self):
        try:
            return next(self._real)
        except StopIteration:
            raise StopAsyncIteration from None


def unadapted(value):
    return value._real if isinstance(value, Adapted) else value


def drive(coroutine):
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value
    raise AssertionError("With no event loop, a test may not suspend.")


def wait_until_blocked(thread):
    """Ctrl-C lands between any two instructions, and these tests are about a call that waits."""
    places = []
    while len(places) < 4 or len(set(places[-4:])) > 1:
        frame = sys._current_frames()[thread]
        places.append((frame.f_code, frame.f_lasti))
        time.sleep(0.005)


FACES = {"trio": OnTrio, "aio": OnAsyncio, "sync": WithNoLoop}
