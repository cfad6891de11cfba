"""The keeper: a small process between the host and the CLI, which outlives both just long enough.

It runs alone in a bare interpreter (`python -I -S`), so it imports little, and nothing of ours.
A launcher sends it to other machines, so it also keeps to Python 3.8.
It inherits the lifeline, a socket. The host sends one marshalled job on that and then only closes
it, by choice or by dying. The keeper answers with lines:

    pid N               the CLI is running
    failed ERRNO STEP   it could not be started
    exit CODE EARLY     it has ended; EARLY is 1 if nobody had asked it to
    survivors           something could not be killed
    warning TEXT        from the job's last step

As a subreaper the keeper inherits every orphan below it, whatever session or environment that
has, and `waitpid` failing with ECHILD proves that none is left. It signals only its own unreaped
children and their groups, so it never hits a pid that has been reused.
"""

import marshal
import os
import select
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    import signal
    from collections.abc import Callable
else:  # `signal` only adds enums to this, and importing them would delay every session
    import _signal as signal

# The CLI's own timeouts on the way out are 1.5 to 2 s.
INTERRUPT_GRACE = 2.5
TERMINATE_GRACE = 0.25
KILL_LIMIT = 0.8
# A host that forked shares the lifeline with its copies, so its death is checked for as well.
HOST_CHECK_INTERVAL = 0.25

_PR_SET_PDEATHSIG = 1
PR_SET_CHILD_SUBREAPER = 36


class Keeper:
    def __init__(self, lifeline: int) -> None:
        self.lifeline = lifeline
        self.host = os.getppid()
        self.cli = 0  # while it is unreaped
        self.stopping = False
        self.wakeups, alarm = os.pipe()
        os.set_blocking(alarm, False)
        signal.set_wakeup_fd(alarm, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: setattr(self, "stopping", True))
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        self.events = select.poll()  # select() cannot take a descriptor above 1023
        self.events.register(self.wakeups, select.POLLIN)

    def report(self, *words: object) -> None:
        try:  # noqa: SIM105 (contextlib is slow to import)
            os.write(self.lifeline, " ".join(map(str, words)).encode() + b"\n")
        except OSError:  # the host is dead
            pass

    def start(
        self, argv: "list[bytes]", env: "dict[bytes, bytes]", cwd: bytes, linux: bool
    ) -> None:
        """Return once the CLI's exec is complete: a signal sent before that would be lost."""
        if linux:
            prctl(PR_SET_CHILD_SUBREAPER, 1)
        failure, failure_writer = os.pipe()
        self.cli = os.fork()
        if self.cli == 0:
            step = "cwd"
            try:
                os.setsid()
                if linux:  # if the keeper itself is killed
                    prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
                for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these
                    signal.signal(number, signal.SIG_DFL)
                if cwd:
                    os.chdir(cwd)
                step = "exec"
                os.execve(argv[0], argv, env)
            except OSError as error:
                os.write(failure_writer, f"{error.errno} {step}".encode())
            finally:
                os._exit(127)
        os.close(failure_writer)
        # From here only the CLI holds the host's pipes, so they close when it does.
        null = os.open(os.devnull, os.O_RDWR)
        for stream in (0, 1, 2):
            os.dup2(null, stream)
        if problem := os.read(failure, 100):
            self.report("failed", problem.decode())
        else:
            self.report("pid", self.cli)

    def watch(self) -> None:
        """Return when the CLI has ended, or should."""
        self.events.register(self.lifeline, select.POLLIN)
        while self.reap() and self.cli and not self.stopping:
            if self.lifeline in self.sleep(HOST_CHECK_INTERVAL) or os.getppid() != self.host:
                self.reap()
                self.stopping = True
        self.events.unregister(self.lifeline)

    def end_everything(self) -> None:
        if self.cli:
            # SIGINT, because only then does the CLI report the turn and keep the partial reply.
            send(-self.cli, signal.SIGINT)
            send(-self.cli, signal.SIGCONT)
            deadline = time.monotonic() + INTERRUPT_GRACE
            while self.reap() and self.cli and time.monotonic() < deadline:
                self.sleep(deadline - time.monotonic())
        if self.cli:
            send(-self.cli, signal.SIGKILL)
        if not (
            self.sweep(signal.SIGTERM, TERMINATE_GRACE) or self.sweep(signal.SIGKILL, KILL_LIMIT)
        ):
            self.report("survivors")

    def sweep(self, number: int, patience: float) -> bool:
        """Signal each child once, those adopted meanwhile too. True if none is left."""
        deadline = time.monotonic() + patience
        signalled: set[int] = set()
        while self.reap():
            if time.monotonic() > deadline:
                return False
            current = children(os.getpid())
            for pid in current - signalled:
                if not send(-pid, number):  # its whole group, if it leads one
                    send(pid, number)
            signalled = current
            self.sleep(0.005)  # an adoption wakes nobody
        return True

    def reap(self) -> bool:
        """Collect the dead. False once there is no child at all."""
        while True:
            try:
                pid, status = os.waitpid(-1, os.WNOHANG)
            except ChildProcessError:
                return False
            if pid == 0:
                return True
            if pid == self.cli:
                # A group's id stays reserved while it has members, such as MCP servers.
                send(-pid, signal.SIGKILL)
                self.cli = 0
                code = os.WEXITSTATUS(status) if os.WIFEXITED(status) else -os.WTERMSIG(status)
                self.report("exit", code, int(not self.stopping))

    def sleep(self, seconds: float) -> "list[int]":
        """Wait until a signal comes or a watched descriptor is ready. Returns those that are."""
        ready = [fd for fd, _ in self.events.poll(max(seconds, 0) * 1000)]
        if self.wakeups in ready:
            os.read(self.wakeups, 4096)
        return ready


def prctl(option: int, value: int) -> None:
    # `ctypes` only adds types to this, and importing them would delay every session.
    from _ctypes import _SimpleCData, call_function, dlopen, dlsym

    class Word(_SimpleCData):  # type: ignore[type-arg]
        _type_ = "L"

    function = dlsym(dlopen(None), "prctl")  # type: ignore[arg-type]
    call_function(function, (option, *map(Word, (value, 0, 0, 0))))


def send(pid: int, number: int) -> bool:
    try:
        os.kill(pid, number)
    except OSError:
        return False
    return True


def children(parent: int, thread: int = 0) -> "set[int]":
    """The children of a process's main thread, or of another. Empty where there is no /proc."""
    try:
        with open(f"/proc/{parent}/task/{thread or parent}/children", "rb") as file:
            return set(map(int, file.read().split()))
    except OSError:  # a kernel built without that file
        return {pid for pid, (_, its_parent) in processes().items() if its_parent == parent}


def processes() -> "dict[int, tuple[bytes, int]]":
    """Each process's state and parent, by pid."""
    table = {}
    for name in filter(str.isdigit, os.listdir("/proc") if os.path.isdir("/proc") else ()):
        try:
            with open(f"/proc/{name}/stat", "rb") as file:
                state, parent = file.read().rpartition(b")")[2].split()[:2]
        except (OSError, ValueError):  # it ended meanwhile
            continue
        table[int(name)] = state, int(parent)
    return table


def remove(path: str) -> None:
    if os.path.islink(path) or not os.path.isdir(path):
        os.unlink(path)
    else:
        for name in os.listdir(path):
            remove(f"{path}/{name}")
        os.rmdir(path)


def read_file(path: str) -> "bytes | None":
    """The agent may have put a link or a pipe in its place, and neither is followed."""
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
            return file.read() if os.path.isfile(path) else None
    except (OSError, ValueError):
        return None


def load(package: str, function: str, arguments: "tuple[object, ...]") -> "Callable[[], list[str]]":
    sys.path.append(os.path.dirname(package))
    loaded = getattr(__import__(os.path.basename(package)), function)
    return lambda: loaded(*arguments)


def main(descriptor: str) -> None:
    lifeline = int(descriptor)
    os.set_inheritable(lifeline, False)
    try:
        with open(lifeline, "rb", closefd=False) as file:
            job = marshal.load(file)
    except (EOFError, OSError):  # the host gave up before sending all of the job
        return
    keep(lifeline, *job)


def keep(
    lifeline: int,
    argv: "list[bytes]",
    env: "dict[bytes, bytes]",
    cwd: bytes,
    private_dir: str,
    files: "dict[str, bytes]",
    linux: bool,
    last_step: "tuple[str, str, tuple[object, ...], list[int]] | None" = None,
) -> None:
    keeper = Keeper(lifeline)
    finish: Callable[[], list[str]] = list
    for descriptor in last_step[-1] if last_step else ():
        os.set_inheritable(descriptor, False)
    try:
        if files:
            os.mkdir(private_dir, 0o700)
        for name, content in files.items():
            path = f"{private_dir}/{name}"
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as out:
                out.write(content)
        files.clear()
        keeper.start(argv, env, cwd, linux)
        finish = load(*last_step[:-1]) if last_step else finish  # while the CLI starts
        keeper.watch()
    except OSError as error:
        keeper.report("failed", error.errno, "setup")
    finally:
        keeper.end_everything()
        if os.path.lexists(private_dir):
            remove(private_dir)
        for warning in finish():
            keeper.report("warning", repr(warning)[1:-1])
    os._exit(0)  # the host is waiting, and there is nothing to flush
