import sys

import pytest

from tests.servers import sshd
from tests.support import needs
from trio_claude.launchers import SSH, Bubblewrap, Remote


@pytest.fixture(scope="session")
def login():
    with sshd() as arguments:
        yield arguments


@pytest.fixture(
    params=[
        pytest.param("bwrap", marks=needs("bwrap")),
        pytest.param("ssh", marks=needs("ssh", "sshd")),
        "remote",
    ]
)
def launcher(request):
    if request.param == "ssh":
        return SSH(*request.getfixturevalue("login"))
    return Bubblewrap() if request.param == "bwrap" else Remote(["env", "-i"], sys.executable)
