"""Entering, leaving and dropping blocks and connected sessions."""

import time

import pytest

import trio_claude as tc
from tests.faces.driving import engine_threads, on_every_face, on_faces, until
from tests.support import bash
from trio_claude import sync
from trio_claude.testing import Crash, FakeCLI, ToolCall


@on_faces("aio", "sync")
async def test_a_block_cannot_be_entered_twice(face):
    fake = FakeCLI()
    block = face.open_session(fake.options())
    async with block as session:
        with pytest.raises(RuntimeError, match="entered before"):
            async with block:
                pass
        assert (await session.ask("Go.")).text == "Go."
    assert len(fake.launches) == 1


@pytest.mark.parametrize("own_error", [None, KeyError])
@on_every_face
async def test_a_connected_sessions_block_raises_its_own_error_or_else_the_crash(face, own_error):
    stderr = []
    session = await face.connect(FakeCLI([Crash(3, "boom\n")]).options(stderr=stderr.append))
    with pytest.raises(own_error or tc.ProcessError):
        async with session:
            await session.send("Go.")
            await until(lambda: stderr)
            if own_error:
                raise own_error


@on_faces("aio", "sync")
async def test_a_callbacks_exception_comes_out_of_closing_a_connected_session(face):
    session = await face.connect(FakeCLI([bash("ls")]).options(can_use_tool=lambda _: 1 / 0))
    with pytest.raises(tc.SessionClosedError):
        await session.ask("Go.")
    with pytest.raises(ZeroDivisionError):
        await session.aclose()
    await session.aclose()


@on_faces("aio", "sync")
async def test_a_callback_may_close_its_connected_session(face):
    async def gate(request):
        await session.aclose()
        return tc.Deny("Closed.")

    session = await face.connect(FakeCLI([bash("ls")]).options(can_use_tool=face.callback(gate)))
    with pytest.raises(tc.SessionClosedError):
        await session.ask("Go.")
    await session.aclose()


@pytest.mark.parametrize("way", ["connect", "block"])
def test_a_blocking_session_ends_when_it_is_dropped(way):
    options = FakeCLI().options()
    session = sync.connect(options) if way == "connect" else sync.open_session(options).__enter__()
    [thread] = engine_threads()
    del session
    thread.join(30)
    assert not thread.is_alive()


def test_the_thread_ends_with_a_connected_session_that_crashes():
    session = sync.connect(FakeCLI([Crash(3, "boom")]).options())
    [thread] = engine_threads()
    session.send("Go.")
    thread.join(30)
    assert not thread.is_alive()
    with pytest.raises(tc.ProcessError, match="boom"):
        session.close()


def test_a_connected_sessions_block_may_be_left_in_the_librarys_own_thread():
    def stream():
        with session:
            yield

    async def drop() -> None:
        held.clear()

    session, held = sync.connect(FakeCLI().options()), [stream()]
    next(held[0])
    [thread] = engine_threads()
    sync.ask("Go.", FakeCLI([ToolCall("mcp__python__drop")]).options(python_tools=[drop]))
    thread.join(30)
    assert not thread.is_alive()


def test_a_blocks_timeout_outlasts_that_of_a_block_inside_it(monkeypatch):
    options, now = FakeCLI().options(), time.monotonic
    with sync.open_session(options, timeout=600) as session:
        with session.turn("Go.", timeout=6000) as turn:
            turn.wait()
        monkeypatch.setattr(time, "monotonic", lambda: now() + 3600)
        with pytest.raises(TimeoutError):
            sync.ask("Go.", options)
