"""Real servers for the tests and the soak: on loopback, with their own data and keys."""

import os
import pwd
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from tests.support import find_program


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_for(ready, process):
    deadline = time.monotonic() + 60
    while not ready():
        assert process.poll() is None, f"{process.args} has exited."
        assert time.monotonic() < deadline, f"{process.args} did not start."
        time.sleep(0.02)


def as_server(folder):
    """Arguments for `Popen`. The database servers refuse to run as root."""
    how = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "cwd": folder}
    if os.geteuid() == 0:
        how["user"] = pwd.getpwnam("nobody").pw_uid
        os.chown(folder, how["user"], -1)
    return how


class Postgres:
    def __init__(self, folder):
        self.port = free_port()
        self.url = f"postgresql://tests@127.0.0.1:{self.port}/postgres"
        self._folder = folder
        self._how = as_server(folder)
        setup = [
            find_program("initdb"),
            "--no-sync",
            "--no-locale",
            "-A",
            "trust",
            "-U",
            "tests",
            "-D",
            folder,
        ]
        subprocess.run(setup, check=True, **self._how)

    def start(self, **settings):
        where = ["-D", self._folder, "-h", "127.0.0.1", "-p", str(self.port), "-k", ""]
        where += [f"--{name}={value}" for name, value in settings.items()]
        self._process = subprocess.Popen([find_program("postgres"), *where], **self._how)
        probe = [find_program("pg_isready"), "-q", "-d", self.url]
        wait_for(lambda: subprocess.run(probe).returncode == 0, self._process)

    def stop(self, *, crash=False):
        self._process.send_signal(signal.SIGQUIT if crash else signal.SIGINT)
        self._process.wait()


@contextmanager
def postgres():
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(folder)
        server.start()
        try:
            yield server
        finally:
            server.stop()


@contextmanager
def pgbouncer(server, connections=1):
    """Yields its URL. In transaction mode, all its clients share so many connections."""
    with tempfile.TemporaryDirectory() as folder:
        port = free_port()
        (config := Path(folder, "pgbouncer.ini")).write_text(
            f"[databases]\npostgres = host=127.0.0.1 port={server.port} user=tests\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n"
            f"auth_type = any\npool_mode = transaction\ndefault_pool_size = {connections}\n"
            "server_login_retry = 1\n"
        )
        config.chmod(0o644)
        with subprocess.Popen([find_program("pgbouncer"), config], **as_server(folder)) as process:
            try:
                wait_for(lambda: listens(port), process)
                yield f"postgresql://tests@127.0.0.1:{port}/postgres"
            finally:
                process.kill()


@contextmanager
def sshd():
    """Yields the arguments for `SSH`. Each login prints a banner, as a noisy shell profile does."""
    with tempfile.TemporaryDirectory() as name:
        folder, port = Path(name), free_port()
        for key in ("host", "user"):
            make = ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key]
            subprocess.run(make, check=True)
        (folder / "known").write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
        (folder / "config").write_text(
            f"ListenAddress 127.0.0.1:{port}\nHostKey {folder}/host\nPidFile none\n"
            f"AuthorizedKeysFile {folder}/user.pub\nStrictModes no\nUsePAM no\nPermitUserRC no\n"
            f"AuthenticationMethods publickey\nSetEnv HOME={folder} FAR_SIDE=yes\n"
            'ForceCommand echo Welcome; eval "$SSH_ORIGINAL_COMMAND"\n'
        )
        if os.geteuid() == 0:
            os.makedirs("/run/sshd", exist_ok=True)
        command = [find_program("sshd"), "-D", "-e", "-f", folder / "config"]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as process:
            try:
                wait_for(lambda: listens(port), process)
                options = {
                    "UserKnownHostsFile": folder / "known",
                    "IdentityFile": folder / "user",
                    "IdentitiesOnly": "yes",
                    "IdentityAgent": "none",
                    "Port": port,
                }
                yield "127.0.0.1", ["-F", "none", *(f"-o{k}={v}" for k, v in options.items())]
            finally:
                process.terminate()


@contextmanager
def podman(cli, work):
    """Yields the command for `Remote`: a container with no network, and the host's /usr."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for empty in ("usr", "tmp", "etc", "work"):
            (folder / "root" / empty).mkdir(parents=True)
        for link in ("bin", "lib", "lib64", "sbin"):
            (folder / "root" / link).symlink_to(f"usr/{link}")
        command = [find_program("podman"), "--runtime", find_program("runc")]
        command += [f"--{each}={folder}/{each}.d" for each in ("root", "runroot", "tmpdir")]
        command += ["--storage-driver=vfs", "--cgroup-manager=cgroupfs", "--events-backend=none"]
        run = ["run", "--rm", "-i", "--network=none"]
        run += ["--ulimit=nofile=1024:1024", "--ulimit=nproc=1024:1024"]
        run += ["-v", "/usr:/usr:ro", "-v", f"{cli}:/claude:ro", "-v", f"{work}:/work"]
        try:
            yield [*command, *run, "--rootfs", folder / "root"]
        finally:
            subprocess.run([*command, "rm", "--all", "--force", "--time=0"], capture_output=True)


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
