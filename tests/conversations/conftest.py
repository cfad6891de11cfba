from functools import partial

import pytest

from tests.servers import postgres
from tests.support import needs
from trio_claude.conversations import PostgresStore, SQLiteStore


@pytest.fixture(scope="module")  # a leak check in another module would find its new workers
def server():
    with postgres() as running:
        yield running


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=needs("initdb"))])
def make_store(request, tmp_path):
    if request.param == "sqlite":
        return partial(SQLiteStore, tmp_path / "store.db")
    return partial(PostgresStore, request.getfixturevalue("server").url)
