import pytest
from pytest_trio import trio_fixture

from tests.chats.agent import agent
from trio_claude.conversations import SQLiteStore
from trio_claude.testing import open_scripted_model


@trio_fixture
async def model():
    async with open_scripted_model(then=agent) as running:
        yield running


@pytest.fixture
def store(tmp_path):
    return SQLiteStore(tmp_path / "chats.db")


@pytest.fixture(params=["store", "files"])
def kept(request, store):
    """The options that say where chats are kept."""
    return {"store": store} if request.param == "store" else {}
