"""Whatever an ssh config or `args` hold, the link works or `SSH` refuses them by name."""

import os
import shutil
import socket
import sys

import pytest
import trio

import trio_claude as tc
from tests.servers import free_port, listens
from tests.support import executable, needs
from trio_claude.launchers import SSH
from trio_claude.testing import FakeCLI

pytestmark = needs("ssh", "sshd")


@pytest.fixture
def ssh(login, tmp_path):
    """Makes options for a session over ssh. The far CLI is a fake, since the link is the point."""

    def options(*args, config="", **fields):
        (tmp_path / "config").write_text(config)
        launcher = SSH(login[0], [*login[1], "-F", tmp_path / "config", *args], **fields)
        return FakeCLI().child_options(tmp_path, launcher=launcher, startup_timeout=15)

    return options


@pytest.fixture
def taken():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield f"127.0.0.1:{listener.getsockname()[1]}"


async def check_link(options):
    prompt = "\n~.\r\x04\x03"  # which a terminal, or ssh's escapes, would act on
    assert (await tc.ask(prompt, options)).text == prompt


@pytest.mark.parametrize(
    "config",
    [
        "RequestTTY force\nEscapeChar ~\nRemoteCommand tmux attach",
        "StdinNull yes",
        "SessionType none",
        "ForkAfterAuthentication yes",
        "PermitLocalCommand yes\nLocalCommand head -c 100",
        "ExitOnForwardFailure yes\nLocalForward {0} {0}\nRemoteForward {0} {0}\nDynamicForward {0}",
        "IgnoreUnknown UseKeychain\nUseKeychain yes\nLogLevel DEBUG\nVisualHostKey yes",
    ],
    ids=["terminal", "stdin", "session", "fork", "command", "forwards", "unknown"],
)
async def test_the_link_works_whatever_the_config_says(ssh, taken, config):
    await check_link(ssh(config=config.format(taken)))


async def test_args_that_the_link_cannot_have_are_overruled(ssh):
    await check_link(ssh("-Ctt", "-e~", "-o", "stdinnull yes", "-oSessionType=none"))


async def test_a_session_never_becomes_a_master(ssh, tmp_path_factory):
    path = tmp_path_factory.mktemp("ssh") / "master"
    options = ssh("-M", config=f"ControlMaster auto\nControlPersist 60\nControlPath {path}")
    async with tc.open_session(options):
        assert not path.exists()


async def test_a_forward_is_made_and_args_can_insist_on_it(ssh, taken):
    port = free_port()
    async with tc.open_session(ssh(config=f"LocalForward 127.0.0.1:{port} {taken}")):
        assert listens(port)
    with pytest.raises(tc.ProcessError, match="Address already in use"):
        await check_link(ssh("-L", f"{taken}:{taken}", "-oExitOnForwardFailure=yes"))


@pytest.mark.parametrize(
    "args", ["-n", "-N", "-f", "-s", "-G", "-V", "-W a:1", "-O check", "-Q mac", "-p", "uptime"]
)
def test_args_that_leave_no_link_are_refused_by_name(args):
    with pytest.raises(tc.OptionsError, match=args.split()[0]):
        SSH("box", args.split())


def test_a_flag_is_found_among_others_but_not_in_a_value():
    SSH("box", ["-lnina", "-i", "-N"])
    with pytest.raises(tc.OptionsError, match="-N"):
        SSH("box", ["-vNC"])


async def test_a_misspelt_option_is_still_an_error(ssh):
    with pytest.raises(tc.ProcessError, match=r"(?i)StrictHostKeyCheking"):
        await check_link(ssh("-oStrictHostKeyCheking=yes"))


@pytest.mark.parametrize("args", [[], ["-oIgnoreUnknown=UseKeychain", "-oUseKeychain=yes"]])
async def test_a_client_that_lacks_the_newer_options_works(ssh, tmp_path, monkeypatch, args):
    misspell = "s/StdinNull|SessionType|ForkAfterAuthentication|RemoteCommand/&Later/"
    script = f'for a; do shift; set -- "$@" "$(printf %s "$a" | sed -E "{misspell}")"; done'
    executable(tmp_path / "old/ssh", f'#!/bin/sh\n{script}\nexec {shutil.which("ssh")} "$@"')
    monkeypatch.setenv("PATH", str(tmp_path / "old"), prepend=os.pathsep)
    await check_link(ssh(*args))


@pytest.fixture
async def far_home(login):
    command = ["ssh", *login[1], login[0], "echo ~"]
    said = await trio.run_process(command, capture_stdout=True)
    return trio.Path(said.stdout.decode().splitlines()[-1])


async def test_python_may_be_in_the_far_home_and_the_rest_is_text(ssh, far_home):
    name = "my $HOME `id` *;'python"
    await (far_home / name).symlink_to(sys.executable)
    await check_link(ssh(python=f"~/{name}"))
    with pytest.raises(tc.ProcessError, match=r"~\$\(id\)/python"):
        await check_link(ssh(python="~$(id)/python"))
