"""The far side of a link: stands in for the host beside the keeper, over stdin and stdout.

Its source is sent with the keeper's, so it uses nothing else of ours, and keeps to Python 3.8.
After `READY`, each direction carries frames: a kind, a length and a body. The end of stdin, or a
silence, is what the closing of the lifeline is to a local keeper.
"""

import marshal
import os
import select
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

READY = b"\0trio-claude relay\n"
JOB, DATA, END_OF_DATA, STDERR, REPORT, FILE, COPY, SOCKET, HEARTBEAT, DONE = b"JDXERFCSHZ"
HEADER = 5
BEATS = 10  # heartbeats in one limit of silence

_READ = 256 * 1024


def frame(kind: int, body: bytes = b"") -> bytes:
    return bytes([kind]) + len(body).to_bytes(4, "big") + body


def take_frames(buffer: bytearray) -> "list[tuple[int, bytes]]":
    """Remove the whole frames that `buffer` starts with."""
    frames, start = [], 0
    while len(buffer) >= start + HEADER:
        end = start + HEADER + int.from_bytes(buffer[start + 1 : start + HEADER], "big")
        if end > len(buffer):
            break
        frames.append((buffer[start], bytes(buffer[start + HEADER : end])))
        start = end
    del buffer[:start]
    return frames


class Relay:
    def __init__(self, keeper: "Any", copies: "Any", sockets: "Any", silence: float) -> None:
        self.keeper = keeper
        self.copies = copies
        self.sockets = sockets  # the module, if the job has addresses to listen at
        self.addresses: list[str | int] = []
        self.carried: Any = None
        self.silence = silence
        self.inbox = bytearray()
        self.to_host = bytearray(READY)
        self.to_cli = bytearray()
        self.sources: dict[int, int] = {}  # the pipes from the keeper and the CLI, to their kinds
        self.stdin = self.lifeline = self.pid = -1
        self.listening = self.talking = self.feeding = True
        self.heard_at = self.spoke_at = time.monotonic()

    def run(self) -> None:
        # A relay on the host's own machine gets this when the host dies, and must finish its work.
        self.keeper.signal.signal(self.keeper.signal.SIGINT, lambda *_: None)
        os.set_blocking(1, False)
        while self.listening or self.pid > 0 or (self.to_host and self.talking):
            # As a local host does, it reads no more from the CLI than it can pass on.
            room = len(self.to_host) < _READ or not self.listening
            readers = [fd for fd, kind in self.sources.items() if room or kind == REPORT]
            writers = [1] * bool(self.to_host) + [self.stdin] * bool(self.to_cli)
            if self.carried and self.listening:
                readers += self.carried.readers() if room else ()
                writers += self.carried.writers()
            pause = min(self.silence / BEATS, 3600)
            readable, writable, _ = select.select(
                readers + [0] * self.listening, writers, [], pause
            )
            for fd in readable:
                if fd == 0:
                    self.hear()
                elif fd in self.sources:
                    self.forward(fd)
                elif not isinstance(fd, int):
                    self.carried.read(fd)
            for each in writable:
                if not isinstance(each, int):
                    self.carried.write(each)
            if self.stdin in writable and not self.flush(self.stdin, self.to_cli):
                self.to_cli.clear()
            self.speak()
            if not (self.feeding or self.to_cli) and self.stdin >= 0:
                os.close(self.stdin)
                self.stdin = -1

    def hear(self) -> None:
        data = os.read(0, _READ)
        self.heard_at = time.monotonic()
        self.inbox += data
        for kind, body in take_frames(self.inbox):
            if kind == DATA and self.stdin >= 0:
                self.to_cli += body
            elif kind == END_OF_DATA:
                self.feeding = False
            elif kind == JOB:
                *job, self.addresses = marshal.loads(body)
                self.start(*job)
            elif kind == SOCKET:
                self.carried.hear(body)
            elif kind == FILE:
                content = self.keeper.read_file(body)
                self.to_host += frame(FILE, body if content is None else body + b"\0" + content)
            elif kind == COPY:
                name, _, argument = body.partition(b"\0")
                self.to_host += frame(COPY, self.copies.JOBS[name](argument))
        if not data:
            self.stop()

    def speak(self) -> None:
        now = time.monotonic()
        if now - self.heard_at > self.silence:
            self.talking = False
        if not self.to_host and now - self.spoke_at >= self.silence / BEATS / 2:
            self.to_host += frame(HEARTBEAT)
        if self.to_host and self.talking:
            self.spoke_at, self.talking = now, self.flush(1, self.to_host)
        if not self.talking:
            self.to_host.clear()
            self.stop()

    def flush(self, fd: int, buffer: bytearray) -> bool:
        """Write what fits. False if the reader is gone."""
        try:
            del buffer[: os.write(fd, buffer)]
        except BlockingIOError:
            pass
        except OSError:
            return False
        return True

    def forward(self, fd: int) -> None:
        kind, data = self.sources[fd], self.read(fd)
        if kind == REPORT and data.startswith(b"pid") and self.addresses:
            self.listen()
        if data:
            self.to_host += frame(kind, data)
            return
        del self.sources[fd]
        if kind == REPORT:  # the keeper is gone, and so is all that could write to the others
            for other, its_kind in self.sources.items():
                self.to_host += frame(its_kind, self.read(other))
            self.sources.clear()
            os.waitpid(self.pid, 0)
            self.pid = -1
            self.to_host += frame(DONE)
            self.to_cli.clear()

    def listen(self) -> None:
        """The keeper has made the private folder, and the CLI has yet to be sent a line."""
        try:  # noqa: SIM105 (contextlib is slow to import)
            self.carried = self.sockets.FarSockets(
                self.addresses, lambda body: self.to_host.extend(frame(SOCKET, body))
            )
        except FileNotFoundError:  # the CLI has ended already
            pass

    def read(self, fd: int) -> bytes:
        try:
            return os.read(fd, _READ)
        except OSError:
            return b""

    def stop(self) -> None:
        if self.listening and self.pid > 0:
            self.flush(self.lifeline, bytearray(b"\n"))  # anything on it ends the keeper's watch
        self.listening = self.feeding = False
        self.to_cli.clear()

    def start(self, *job: "Any") -> None:
        import _socket

        ours, theirs = (end.detach() for end in _socket.socketpair())
        pipes = [os.pipe() for _ in range(3)]
        kept, given = (
            [pipes[0][1], pipes[1][0], pipes[2][0]],
            [pipes[0][0], pipes[1][1], pipes[2][1]],
        )
        self.pid = os.fork()
        if self.pid == 0:
            try:
                os.setsid()  # out of reach of whatever ends the link's processes
                for number, fd in enumerate(given):
                    os.dup2(fd, number)
                for fd in (ours, *kept, *given):
                    os.close(fd)
                self.keeper.keep(theirs, *resolved(*job))
            finally:
                os._exit(1)
        for fd in (theirs, *given):
            os.close(fd)
        for fd in kept:
            os.set_blocking(fd, False)
        self.lifeline, self.stdin = ours, kept[0]
        self.sources = {kept[1]: DATA, kept[2]: STDERR, ours: REPORT}


def resolved(
    places: "list[bytes]",
    args: "list[bytes]",
    env: "dict[bytes, bytes | None]",
    inherit: bool,
    cwd: bytes,
    private_dir: str,
    files: "dict[str, bytes]",
) -> "tuple[Any, ...]":
    """The keeper's job, with what only this side knows: its variables, and where its CLI is."""
    merged = {**(os.environb if inherit else {}), **env}
    whole = {name: value for name, value in merged.items() if value is not None}
    folders = whole.get(b"PATH", os.environb.get(b"PATH", b"")).split(b":")
    paths = []
    for place in map(os.path.expanduser, places):
        on_path = [os.path.join(folder, place) for folder in folders if os.path.isabs(folder)]
        paths += [os.path.abspath(place)] if b"/" in place else on_path
    found = [path for path in paths if os.path.isfile(path) and os.access(path, os.X_OK)]
    argv = [(found or paths or [b"/" + places[0]])[0], *args]
    return argv, whole, os.path.expanduser(cwd), private_dir, files, sys.platform == "linux"
