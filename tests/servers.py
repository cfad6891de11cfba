"""Real servers for the tests and the soak: on loopback, with their own data and keys."""

import os
import pwd
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager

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


class Postgres:
    def __init__(self, folder):
        self._port = free_port()
        self.url = f"postgresql://tests@127.0.0.1:{self._port}/postgres"
        self._folder = folder
        self._how = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "cwd": folder}
        if os.geteuid() == 0:  # which it refuses to run as
            self._how["user"] = pwd.getpwnam("nobody").pw_uid
            os.chown(folder, self._how["user"], -1)
        setup = [find_program("initdb"), "--no-sync", "-A", "trust", "-U", "tests", "-D", folder]
        subprocess.run(setup, check=True, **self._how)

    def start(self):
        where = ["-D", self._folder, "-h", "127.0.0.1", "-p", str(self._port), "-k", ""]
        self._process = subprocess.Popen([find_program("postgres"), *where], **self._how)
        probe = [find_program("pg_isready"), "-q", "-d", self.url]
        wait_for(lambda: subprocess.run(probe).returncode == 0, self._process)

    def stop(self):
        self._process.send_signal(signal.SIGINT)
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
