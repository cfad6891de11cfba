"""The fake CLI as a real process. `FakeCLI.install` writes the executable that calls `main`."""

from __future__ import annotations

import os
import pickle
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

import trio

from ..._protocol.values.encoding import to_json
from .engine import Engine

SCENARIO_FILE = "scenario.pickle"
LOG_FILE = "log.ndjson"
_CHECKPOINT_FILE = "checkpoints.pickle"


def _read(path: str) -> bytes:
    return Path(path).read_bytes() if os.path.isfile(path) else b""


async def _run(directory: Path) -> None:
    def log(kind: str, value: Any) -> None:
        with (directory / LOG_FILE).open("ab", buffering=0) as file:
            file.write(to_json([kind, value]) + b"\n")

    def leave_daemon() -> None:
        # Bounded, in case it is run without a keeper.
        command = ["/bin/sh", "-c", "trap '' TERM INT HUP; exec sleep 300"]
        # Not os.posix_spawn, which cannot start a session in some builds, such as conda-forge's.
        daemons.append(subprocess.Popen(command, env={"PATH": os.defpath}, start_new_session=True))
        log("daemon", daemons[-1].pid)

    async def relay_input() -> None:
        async for data in stdin:
            await engine.feed(bytes(data))
        engine.on_end_of_input()

    async def relay_signals() -> None:
        async for _ in signals:
            engine.on_signal()

    daemons: list[subprocess.Popen[bytes]] = []  # one that is dropped while it runs would warn
    scenario = pickle.loads((directory / SCENARIO_FILE).read_bytes())
    saved = directory / _CHECKPOINT_FILE
    checkpoints = pickle.loads(saved.read_bytes()) if saved.exists() else []
    argv, cwd = sys.argv[1:], os.getcwd()
    engine = Engine(scenario, argv, os.environ, cwd, _read, log, leave_daemon, checkpoints)
    stdin, stdout, stderr = (trio.lowlevel.FdStream(os.dup(fd)) for fd in (0, 1, 2))
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
        async with trio.open_nursery() as nursery:
            for job in (engine.run, relay_input, relay_signals):
                nursery.start_soon(job)
            while data := await engine.wire.read():
                await stdout.send_all(data)
            await stderr.send_all(engine.stderr.encode())
            if checkpoints:
                saved.write_bytes(pickle.dumps(checkpoints))
            os._exit(engine.exit_code)  # at once, so that a late signal cannot change the code


def main(directory: str) -> None:
    trio.run(_run, Path(directory))
