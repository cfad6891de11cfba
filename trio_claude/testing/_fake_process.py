"""The fake CLI as a real process. `FakeCLI.install` writes the executable that calls `main`."""

from __future__ import annotations

import os
import pickle
import signal
import sys
from pathlib import Path
from typing import Any

import trio

from .._protocol.control import to_json
from ._fake_engine import Engine

SCENARIO_FILE = "scenario.pickle"
LOG_FILE = "log.ndjson"


class _ProcessConsole:
    def __init__(self, directory: Path) -> None:
        self._log = directory / LOG_FILE
        self._streams = [trio.lowlevel.FdStream(os.dup(fd)) for fd in (0, 1, 2)]
        self.read = self._streams[0].receive_some
        self.write = self._streams[1].send_all
        self.write_error = self._streams[2].send_all

    def leave_daemon(self) -> None:
        # Bounded, in case it is run without a keeper.
        command = ["sh", "-c", "trap '' TERM INT HUP; exec sleep 300"]
        self.log("daemon", os.posix_spawn("/bin/sh", command, {"PATH": os.defpath}, setsid=True))

    def log(self, kind: str, value: Any) -> None:
        with self._log.open("ab", buffering=0) as file:
            file.write(to_json([kind, value]) + b"\n")


async def _run(directory: Path) -> None:
    scenario = pickle.loads((directory / SCENARIO_FILE).read_bytes())
    engine = Engine(scenario, sys.argv[1:], _ProcessConsole(directory))
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:

        async def relay_signals() -> None:
            async for _ in signals:
                engine.on_signal()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(relay_signals)
            os._exit(await engine.run())  # at once, so that a late signal cannot change the code


def main(directory: str) -> None:
    trio.run(_run, Path(directory))
