"""A user's typed program on `sync` and `aio`, for `mypy --strict`.

Each `type: ignore` marks a mistake that must be caught: mypy refuses one that is not needed.
"""

import asyncio
from collections.abc import Iterator
from typing import Unpack, assert_type

from trio_claude import (
    ClaudeError,
    Job,
    Message,
    OptionChanges,
    Options,
    Outcome,
    ResultMessage,
    aio,
    events,
    sync,
)
from trio_claude.testing import FakeCLI


def stream(pool: sync.Pool, prompt: str, **changes: Unpack[OptionChanges]) -> Iterator[str]:
    with pool.session(timeout=60, **changes) as session, session.turn(prompt) as turn:
        yield from turn.text_stream(timeout=5)


def answer(options: Options) -> ResultMessage:
    with sync.query("Explain", options) as turn:
        return turn.wait()  # needs no return after it, since the block swallows nothing


def blocking(options: Options) -> None:
    with sync.connect(options, timeout=10) as session:
        assert_type(session, sync.Session)
        assert_type(session.ask("List").output(list[int]), list[int])
        assert_type(session.session_id, str | None)
        with session.continue_turn() as turn:
            assert_type(list(turn), list[Message])
            assert_type(next(turn.events()), events.Event)
        assert_type(session.start_turn("Go"), sync.SharedTurn)
        assert_type(session.start_turn(prompt="Go").wait(), ResultMessage)
    with sync.open_pool(options, size=2) as pool:
        assert_type(pool.map(["a"]), list[ResultMessage])
        assert_type(pool.map(["a"], collect_errors=True), list[ResultMessage | ClaudeError])
        with pool.run([Job("a", model="haiku"), "b"], retries=2) as outcomes:
            assert_type(next(outcomes), Outcome)
    sync.Conversations().copy_to("id", other=sync.Conversations("elsewhere"))


async def on_asyncio(options: Options) -> None:
    async with await aio.connect(options) as session, asyncio.TaskGroup() as group:
        assert_type(session, aio.Session)
        assert_type(await session.start_turn(group, "Go"), aio.SharedTurn)
        assert_type(await session.start_turn(prompt="Go"), aio.SharedTurn)
        async with session.turn("Explain") as turn:
            assert_type(await anext(turn.text_stream()), str)
    async with aio.open_pool(options, size=2) as pool, pool.session(cwd="repo") as session:
        assert_type(await pool.map(["a"]), list[ResultMessage])
    assert_type(await aio.Conversations().fork("id"), str)


async def mistakes(session: sync.Session, pool: sync.Pool, waiting: aio.Session) -> None:
    session.aks("Hi")  # type: ignore[attr-defined]
    session.ask(42)  # type: ignore[arg-type]
    session.ask("Hi", timout=5)  # type: ignore[call-arg]
    print(session.ask("Hi").txt)  # type: ignore[attr-defined]
    await session.ask("Hi")  # type: ignore[misc]
    session.turn("Hi").wait()  # type: ignore[attr-defined]
    session.start_turn()  # type: ignore[call-overload]
    session.pid = 1  # type: ignore[misc]
    sync.open_pool(Options())  # type: ignore[call-arg]
    pool.session(modle="haiku")  # type: ignore[call-arg]
    pool.session(max_turns="3")  # type: ignore[arg-type]
    Options().replace(cdw="repo")  # type: ignore[call-arg]
    Job("Hi", effort="utmost")  # type: ignore[arg-type]
    FakeCLI().options(modle="haiku")  # type: ignore[call-arg]
    waiting.interrupt()  # type: ignore[unused-coroutine]
    await waiting.ask("Hi", timeout=5)  # type: ignore[call-arg]
    await waiting.set_model(3)  # type: ignore[arg-type]
