"""Chats, under trio, under asyncio and with no event loop."""

import pytest

import trio_claude as tc
from tests.chats.agent import agent, said
from tests.faces.driving import Adapted, collect, on_every_face
from trio_claude.conversations import SQLiteStore
from trio_claude.testing import open_scripted_model


@pytest.fixture
def model():
    with open_scripted_model(then=agent) as running:
        yield running


@on_every_face
async def test_a_chat_from_first_prompt_to_deletion(face, model, tmp_path):
    options = model.options(store=SQLiteStore(tmp_path / "db"))
    async with face.open_chats(lambda key: options, size=1, needs_approval=["Bash"]) as chats:
        first = await chats.ask("a", "1", id="x")
        assert first.session_id == chats.conversation_id("a")
        await chats.ask("a", "run echo 7", id="x")
        [call] = await chats.pending("a")
        turn = await chats.decide("a", call.id, tc.Allow())
        assert "".join(await collect(turn.text_stream())) == "Told: 7"
        turn = await chats.start_turn("a", "hang")
        assert chats.running("a").prompt_id == turn.prompt_id
        assert (
            len(
                {
                    each._real if isinstance(each, Adapted) else each
                    for each in (turn, chats.running("a"))
                }
            )
            == 1
        )
        await chats.interrupt("a")
        assert ((await turn.wait()).interrupted, chats.running("a")) == (True, None)
        with pytest.raises(TimeoutError):
            async with face.within(0.3):
                await chats.ask("a", "hang")
        await chats.ask("a", "last", if_busy="refuse")
        assert said(await chats.history("a"))[:3] == ["run echo 7", "Told: 7", "hang"]
        await chats.delete("a")
        assert await chats.history("a") == []
        await chats.start_turn("b", "hang")
