"""The library knows who is reading, and whether that task or thread is still there."""

import pytest

import trio_claude as tc
from tests.faces.driving import on_every_face, on_faces, pass_a_flood, until
from tests.support import FOREVER, bash, next_result
from trio_claude.testing import FakeCLI, Text

# More than a session and its read-ahead hold.
PIECES = [f"{number:_>4000}" for number in range(400)]


@pytest.fixture
def short_grace(monkeypatch):
    """The trio thread has no virtual clock to skip the wait for a reader."""
    monkeypatch.setattr("trio_claude._session.routing.router._READER_GRACE", 0.001)


def long_answer():
    return FakeCLI([Text(PIECES)]).options(max_buffered_bytes=100_000)


@on_every_face
async def test_wait_idle_goes_at_the_pace_of_a_reader_that_pauses(face, short_grace):
    async with face.open_session(long_answer(), prompt="Go.") as session:
        await anext(session.messages())
        waiting = face.start(session.wait_idle)
        await pass_a_flood(face, 5000)
        assert not waiting.done
        assert (await next_result(session.messages())).text == "".join(PIECES)
        await waiting.join()


@on_every_face
async def test_wait_idle_does_not_wait_for_a_reader_that_has_ended(face, short_grace):
    async with face.open_session(long_answer(), prompt="Go.") as session:
        await face.start(lambda: anext(session.messages())).join()
        async with face.within(30):
            await session.wait_idle()
        with pytest.raises(tc.BufferLimitError, match="dropped"):
            await next_result(session.messages())


@on_faces("trio", "aio")
async def test_a_task_may_take_a_turn_back_only_from_one_that_has_ended(face):
    async def read_and_stay():
        pieces.append(await anext(turn.text_stream()))
        await until(lambda: may_end)

    may_end = False
    async with face.query("Go.", FakeCLI([["a b c", FOREVER]]).options()) as turn:
        pieces = [await anext(turn.text_stream())]
        other = face.start(read_and_stay)
        await until(lambda: len(pieces) == 2)
        with pytest.raises(RuntimeError, match="Two tasks are reading"):
            await anext(turn)
        may_end = True
        await other.join()
        assert [*pieces, await anext(turn.text_stream())] == ["a ", "b ", "c"]


@on_faces("sync")
async def test_an_async_callback_cannot_make_a_blocking_read(face):
    async def gate(request):
        await anext(session.messages())

    with pytest.raises(RuntimeError, match="cannot make a blocking call"):
        async with face.open_session(FakeCLI([bash("ls")]).options(can_use_tool=gate)) as session:
            await session.ask("Go.")
