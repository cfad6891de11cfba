import os
import sys

import pytest

from tests.gateway.helpers import KEY
from tests.servers import podman, sshd
from tests.support import needs
from trio_claude.gateway import Gateway
from trio_claude.launchers import SSH, Bubblewrap, Remote


@pytest.fixture(autouse=True)
def no_proxy_of_this_machine(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
def options(model):
    """Makes options with a gateway, a key that can be searched for, and Bash."""

    def make(gateway=None, env=None, **fields):
        env = {"ANTHROPIC_API_KEY": KEY, **(env or {})}
        fields.setdefault("allowed_tools", ["Bash", "Write"])
        return model.options(gateway=gateway or Gateway(), env=env, **fields)

    return make


@pytest.fixture(
    params=[
        "local",
        "remote",
        pytest.param("bwrap", marks=needs("bwrap")),
        pytest.param("ssh", marks=needs("ssh", "sshd")),
        pytest.param("podman", marks=needs("podman", "runc")),
    ]
)
def place(request, model):
    """The fields that run the CLI in each place."""
    match request.param:
        case "ssh":
            with sshd() as login:
                yield {"launcher": SSH(*login)}
        case "podman":
            with podman(os.path.realpath(model.options().cli_path), model.cwd) as command:
                inside = {"HOME": "/tmp", "TMPDIR": "/tmp"}
                yield {
                    "launcher": Remote(command),
                    "cli_path": "/claude",
                    "cwd": "/work",
                    "env": inside,
                }
        case "bwrap":
            yield {"launcher": Bubblewrap(network=False)}
        case "remote":
            yield {"launcher": Remote(["env"], sys.executable)}
        case _:
            yield {}
