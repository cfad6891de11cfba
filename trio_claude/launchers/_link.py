"""A `Child` at the far end of a command's stdin and stdout: the host's side of _relay.py.

The command runs under a local keeper, and so ends with the session however that ends.
"""

from __future__ import annotations

import marshal
import os
import shutil
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import trio

from .._errors import CLINotFoundError, ProcessError
from .._groups import lone_error
from .._process import copies, keeper
from .._process.launch import Launch
from .._process.process import KeptProcess, LastStep
from .._process.reports import Exit, Reports
from .._process.stderr import StderrLog
from .._waiting import Pending, set_within
from . import _relay as relay
from . import _relay_sockets
from ._tunnels import Tunnels

# At its prompt, Python runs a line from stdin without waiting for the end. So its arguments hold
# nothing that a far shell could split or expand, whether or not the command has one.
PYTHON_ARGUMENTS = ("-I", "-S", "-B", "-q", "-i")
_PROMPT = b">>> "
_PIECE = 256 * 1024
_LADDER = 3.6  # the far keeper's whole ladder
_EXIT = 0.2  # for the command, once the far side has said that it is done


@dataclass(frozen=True)
class Route:
    """`command` starts Python on the far side. `advice` is for when it does not."""

    command: Sequence[str]
    env: Mapping[str, str]
    advice: str
    silence: float
    shares_pids: bool = True
    last_step: LastStep | None = None


class Link:
    def __init__(self, route: Route, places: Sequence[str], inherit: bool, launch: Launch) -> None:
        program = shutil.which(route.command[0])
        if program is None:
            raise ProcessError(f"The launcher's {route.command[0]} was not found. {route.advice}")
        env = {name: value for name, value in route.env.items() if name not in launch.withheld}
        carrier = Launch([*route.command[1:], *PYTHON_ARGUMENTS], env, None, "", {})
        self._carrier = KeptProcess(os.path.abspath(program), carrier, route.last_step)
        self._route = route
        self._job = _job(places, inherit, launch)
        self._has_listeners = bool(launch.listeners)
        self._tunnels = Tunnels(
            [*launch.listeners.values()], lambda body: self._send(relay.frame(relay.SOCKET, body))
        )
        self._reports = Reports(f"{places[0]} on the far side", launch)
        self._complaints = StderrLog()  # the command's own
        self._stdout, self._stderr = _Inbox(), _Inbox()
        self._files: dict[bytes, list[trio.MemorySendChannel[bytes | None]]] = {}
        self._copy_answers: deque[Pending[bytes]] = deque()  # the relay answers in order
        self._outgoing: deque[tuple[bytes, trio.Event]] = deque()
        self._writer = trio.lowlevel.ParkingLot()
        self._writing = trio.CancelScope()
        self._ready, self._stopped, self._over = trio.Event(), trio.Event(), trio.Event()
        self._exited = trio.Event()
        self._heard = self._said_done = self._went_silent = False
        self.read_stdout, self.read_stderr = self._stdout.read, self._stderr.read

    @property
    def pid(self) -> int | None:
        return self._reports.pid if self._route.shares_pids else self._carrier.pid

    async def supervise(self) -> Exit:
        try:
            with lone_error():
                async with trio.open_nursery() as nursery:
                    for job in (self._listen, self._hear_complaints, self._talk, self._watch):
                        nursery.start_soon(job)
                    try:
                        code = (await self._carrier.supervise()).code
                    finally:
                        self._exited.set()
                        self._writing.cancel()
                        self._stdout.unbound()
        except CLINotFoundError as error:
            raise ProcessError(f"The launcher cannot be run: {error}") from error
        finally:
            self._stdout.put(b"")
            self._stderr.put(b"")
            self._tunnels.end()
            while self._outgoing:
                self._outgoing.pop()[1].set()
            while self._files:
                self._on_frame(relay.FILE, next(iter(self._files)))
            while self._copy_answers:
                self._copy_answers.pop().settle()
        if self._said_done:
            return self._reports.outcome()
        if self._went_silent:
            how = f"was silent for {self._route.silence:g} s, and has been given up"
        elif self._ready.is_set():
            how = f"was lost (code {code}). The far side ends the agent by itself"
        else:
            how = f"could not start Python on the far side (code {code}). {self._route.advice}"
        message = f"The launcher's {self._route.command[0]} {how.rstrip('.')}."
        raise ProcessError(message, code, self._complaints.tail.replace(_PROMPT.decode(), ""))

    def stop(self) -> None:
        self._stopped.set()
        self._writing.cancel()
        self._stdout.unbound()

    async def write(self, data: bytes, /) -> None:
        await self._reports.running.wait()
        for start in range(0, len(data), _PIECE):  # so that heartbeats get in between
            await self._send(relay.frame(relay.DATA, data[start : start + _PIECE])).wait()

    def close_stdin(self) -> None:
        self._send(relay.frame(relay.END_OF_DATA))

    async def read_file(self, path: str, /) -> bytes | None:
        if self._writing.cancel_called:
            return None
        sender, answer = trio.open_memory_channel[bytes | None](1)
        self._files.setdefault(os.fsencode(path), []).append(sender)
        self._send(relay.frame(relay.FILE, os.fsencode(path)))
        return await answer.receive()

    async def on_copy(self, job: bytes, argument: bytes, /) -> bytes | None:
        if self._writing.cancel_called:
            return None
        self._copy_answers.append(answer := Pending[bytes]())
        self._send(relay.frame(relay.COPY, job + b"\0" + argument))
        self._stdout.room.unpark_all()  # the answer may not wait behind unread output
        await answer.settled.wait()
        return answer.value

    def is_alone(self) -> bool:
        return False

    def close(self) -> None:
        self._carrier.close()

    def _send(self, data: bytes) -> trio.Event:
        self._outgoing.append((data, written := trio.Event()))
        self._writer.unpark_all()
        return written

    @trio.lowlevel.enable_ki_protection
    async def _talk(self) -> None:
        with self._writing, suppress(trio.BrokenResourceError):
            await self._carrier.write(_program(self._route.silence, self._has_listeners))
            await self._ready.wait()  # until then, Python's own buffer would swallow what we send
            await self._carrier.write(relay.frame(relay.JOB, self._job))
            self._job = b""
            while True:
                with trio.move_on_after(self._route.silence / relay.BEATS):
                    while not self._outgoing:
                        await self._writer.park()
                if not self._outgoing:
                    self._send(relay.frame(relay.HEARTBEAT))
                await self._carrier.write(self._outgoing[0][0])
                self._outgoing.popleft()[1].set()
        self._carrier.close_stdin()

    @trio.lowlevel.enable_ki_protection
    async def _listen(self) -> None:
        buffer, reports = bytearray(), b""
        while data := await self._carrier.read_stdout():
            self._heard = True
            buffer += data
            if not self._ready.is_set():  # what comes before, such as a banner, is not ours
                _, found, rest = buffer.partition(relay.READY)
                buffer = rest if found else buffer[-len(relay.READY) :]
                if not found:
                    continue
                self._ready.set()
            for kind, body in relay.take_frames(buffer):
                if kind == relay.REPORT:
                    *lines, reports = (reports + body).split(b"\n")
                    for line in lines:
                        self._reports.note(line)
                else:
                    self._on_frame(kind, body)
            while self._stdout.is_full and not self._copy_answers:
                await self._stdout.room.park()
        self._over.set()

    def _on_frame(self, kind: int, body: bytes) -> None:
        if kind in (relay.DATA, relay.STDERR) and body:
            (self._stdout if kind == relay.DATA else self._stderr).put(body)
        elif kind == relay.FILE:
            path, found, content = body.partition(b"\0")
            for answer in self._files.pop(path, ()):
                answer.send_nowait(content if found else None)
        elif kind == relay.COPY and self._copy_answers:
            self._copy_answers.popleft().settle(body)
        elif kind == relay.SOCKET:
            self._tunnels.hear(body)
        elif kind == relay.DONE:
            self._said_done = True
            self._writing.cancel()
            self._over.set()

    @trio.lowlevel.enable_ki_protection
    async def _hear_complaints(self) -> None:
        while data := await self._carrier.read_stderr():
            self._complaints.feed(data)

    @trio.lowlevel.enable_ki_protection
    async def _watch(self) -> None:
        """End the command once the far side is done, has been told to stop, or is silent."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._notice_silence)
            nursery.start_soon(self._bound_the_stop)
            await self._over.wait()
            nursery.cancel_scope.cancel()
        self._writing.cancel()
        await set_within(
            self._exited, 0 if self._stopped.is_set() and not self._said_done else _EXIT
        )
        self._carrier.stop()

    async def _bound_the_stop(self) -> None:
        await self._stopped.wait()
        await set_within(self._over, _LADDER if self._ready.is_set() else 0)
        self._over.set()

    async def _notice_silence(self) -> None:
        """Counted in beats, so a spell in which our own loop was blocked is only one of them."""
        await self._ready.wait()
        missed = 0
        while missed < relay.BEATS:
            self._heard = False
            await trio.sleep(self._route.silence / relay.BEATS)
            missed = 0 if self._heard or self._stdout.is_full else missed + 1
        self._went_silent = True
        self._over.set()


class _Inbox:
    """Bytes for one reader. While it is full, the link is left unread."""

    def __init__(self) -> None:
        self.room = trio.lowlevel.ParkingLot()
        self._pieces: deque[bytes] = deque()
        self._reader = trio.lowlevel.ParkingLot()
        self._bounded = True

    @property
    def is_full(self) -> bool:
        return self._bounded and len(self._pieces) > 1

    def unbound(self) -> None:
        self._bounded = False
        self.room.unpark_all()

    def put(self, piece: bytes) -> None:
        self._pieces.append(piece)
        self._reader.unpark_all()

    async def read(self) -> bytes:
        while not self._pieces:
            await self._reader.park()
        if self.room:
            self.room.unpark_all()
        return self._pieces.popleft() if self._pieces[0] else b""


def _job(places: Sequence[str], inherit: bool, launch: Launch) -> bytes:
    encode = os.fsencode
    env = dict.fromkeys(map(encode, launch.unset)) | {
        encode(k): encode(v) for k, v in launch.env.items()
    }
    job = (
        [*map(encode, places)],
        [*map(encode, launch.args)],
        env,
        inherit,
        encode(launch.cwd or ""),
    )
    # Version 2 is one that every Python 3 reads.
    return marshal.dumps((*job, launch.private_dir, launch.files, [*launch.listeners]), 2)


@cache
def _program(silence: float, has_listeners: bool) -> bytes:
    """One line. It exits by itself, so that Python never takes the stream for more lines."""
    modules = keeper, relay, copies
    sources = [Path(str(module.__file__)).read_text(encoding="utf-8") for module in modules]
    sockets = Path(_relay_sockets.__file__).read_text(encoding="utf-8") if has_listeners else ""
    program = f"""
import os, sys
try:
    assert sys.version_info >= (3, 8), "The far side needs Python 3.8 or later."
    keeper, relay, copies, sockets = map(type(os), ("keeper", "relay", "copies", "sockets"))
    exec({sources[0]!r}, vars(keeper))
    exec({sources[1]!r}, vars(relay))
    exec({sources[2]!r}, vars(copies))
    exec({sockets!r}, vars(sockets))
    relay.Relay(keeper, copies, sockets, {silence!r}).run()
    os._exit(0)
except BaseException:
    sys.excepthook(*sys.exc_info())
finally:
    os._exit(1)
"""
    return f"exec({program!a})\n".encode()
