import pytest

from tests.chats.conftest import model, store
from tests.web.serving import SERVERS, AgUi, Vercel

__all__ = ["model", "store"]


@pytest.fixture(params=[Vercel(), AgUi()], ids=lambda each: each.name)
def protocol(request):
    return request.param


@pytest.fixture(params=SERVERS)
def server(request):
    return request.param
