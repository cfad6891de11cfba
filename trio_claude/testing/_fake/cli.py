"""`FakeCLI`: a scripted stand-in for the CLI, in memory or as a real child process."""

from __future__ import annotations

import os
import pickle
import shlex
import sys
import tempfile
from collections import deque
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self, Unpack, cast

import msgspec

from ..._options.changes import OptionChanges
from ..._options.options import Options
from ..._process.child import Child
from ..._process.launch import Launch
from ..._process.process import KeptProcess
from .._api import Json, spoken
from .._script import Echo, Reply, Step, replies_of, steps_of
from .._strict import unused
from .checking import Checked, refuse_ignored
from .engine import Scenario
from .faults import ControlReply, Crash
from .memory import MemoryChild
from .process import LOG_FILE, SCENARIO_FILE
from .replay import recorded_script
from .tools import Checkpoint, ToolOutput

_ECHO = Echo()


class FakeCLI:
    """A stand-in that speaks the CLI's protocol, plays a script, and records what it receives.

    A new session starts the script from the top. One that resumes a conversation of this fake's
    goes on with it: after the next `Resume()`, or else where it left off. Once the script has run
    out, `then` answers. `startup` is played before the handshake. `control` overrides the answer to
    control requests, by subtype. Python tools and callbacks really run; a built-in tool does not,
    and returns its entry in `tool_outputs`: text, or a function of the call's input, which may edit
    files. Each reply costs $0.001.

    With `strict`, a session fails if replies go unused or run out, or if a tool's name or arguments
    are wrong, and an option that the fake would ignore is refused.
    """

    def __init__(
        self,
        script: Iterable[Reply] | str | Step = (),
        *,
        then: Reply = _ECHO,
        startup: Reply = (),
        control: Mapping[str, ControlReply] | None = None,
        tool_outputs: Mapping[str, ToolOutput] | None = None,
        version: str = "2.1.358",
        strict: bool = False,
    ) -> None:
        self._scenario = Scenario(
            replies_of(script),
            None if strict and then is _ECHO else steps_of(then),
            steps_of(startup),
            dict(control or {}),
            dict(tool_outputs or {}),
            version,
            strict,
        )
        self._judged = 0  # how many of the logged problems have been raised
        self._checkpoints: list[Checkpoint] = []
        self._entries: list[tuple[str, Any]] = []
        self._said: deque[Json] = deque(maxlen=100)
        self._log_files: list[Path] = []

    @classmethod
    def replay(cls, path: str | os.PathLike[str], *, session: int | None = None) -> Self:
        """A fake that answers each prompt with the next turn of a capture of the CLI's stdout.

        `Options(record_to=path)` makes one. Each resume gets the next session in it; `session`
        picks one alone, by its index. Requests to the host are not replayed.
        """
        exhausted = Crash(1, f"The capture {path} has no more turns for this session.")
        return cls(recorded_script(Path(path), session), then=exhausted)

    def add(self, *replies: Reply) -> None:
        """Append replies to the script, for the sessions and installs that follow."""
        self._scenario.replies.extend(replies_of(replies))

    def options(self, **fields: Unpack[OptionChanges]) -> Options:
        """Return `Options(**fields)` that run this fake in memory, with no process."""
        fields.setdefault("inherit_env", False)
        return self._checked(Options(**fields, _spawn=self._spawn))

    def child_options(
        self, directory: str | os.PathLike[str], **fields: Unpack[OptionChanges]
    ) -> Options:
        """Return `Options(**fields)` that run this fake as a process, with files in `directory`."""
        fields.setdefault("inherit_env", False)
        if "cli_path" in fields:
            raise TypeError("child_options sets cli_path to the fake. Leave it out.")
        fields["cli_path"] = self.install(directory)
        spawn = self._spawn_process if self._scenario.strict else None
        return self._checked(Options(**fields, _spawn=spawn))

    def install(self, directory: str | os.PathLike[str]) -> Path:
        """Write this fake as an executable under `directory`, and return its path."""
        home = Path(tempfile.mkdtemp(prefix="fake-cli-", dir=directory)).resolve()
        self._scenario.bookmarks.share_in(home)
        (home / SCENARIO_FILE).write_bytes(pickle.dumps(self._scenario))
        (home / LOG_FILE).touch()
        self._log_files.append(home / LOG_FILE)
        program = (
            f"import sys; sys.path[:] = {[os.path.abspath(entry) for entry in sys.path]!r}; "
            f"from {__package__}.process import main; main({str(home)!r})"
        )
        executable = home / "claude"
        command = shlex.join([sys.executable, "-c", program])
        executable.write_text(f'#!/bin/sh\nexec {command} "$@"\n', encoding="utf-8")
        executable.chmod(0o700)
        return executable

    @property
    def received(self) -> list[dict[str, Any]]:
        """Every frame that its sessions have read from stdin."""
        return self._logged("received")

    @property
    def prompts(self) -> list[Any]:
        """The content of each prompt among `received`."""
        return [frame["message"]["content"] for frame in self.received if frame["type"] == "user"]

    @property
    def launches(self) -> list[list[str]]:
        """The arguments of each start."""
        return self._logged("argv")

    @property
    def daemons(self) -> list[int]:
        """The pids of the processes that `Daemon` steps have started."""
        return self._logged("daemon")

    def _log(self, kind: str, value: Any) -> None:
        if kind == "said":
            self._said.append(value)
        else:
            self._entries.append((kind, value))

    def _logged(self, kind: str) -> list[Any]:
        # What follows a file's last newline is still being written.
        lines = [line for file in self._log_files for line in file.read_bytes().split(b"\n")[:-1]]
        entries = [*self._entries, *map(msgspec.json.decode, lines)]
        return [value for its_kind, value in entries if its_kind == kind]

    def _checked(self, options: Options) -> Options:
        if self._scenario.strict:
            refuse_ignored(options)
        return options

    def _spawn(self, launch: Launch, options: Options) -> Child:
        self._checked(options)
        return self._judging(MemoryChild(self._scenario, launch, self._log, self._checkpoints))

    def _spawn_process(self, launch: Launch, options: Options) -> Child:
        return self._judging(KeptProcess(str(self._checked(options).cli_path), launch))

    def _judging(self, child: Child) -> Child:
        return cast(Child, Checked(child, self._new_problems)) if self._scenario.strict else child

    def _new_problems(self) -> list[str]:
        found = self._logged("problem")
        new, self._judged = found[self._judged :], len(found)
        problems = []
        for each in new:  # a problem, or the span of the replies that were left
            if isinstance(each, str):
                problems.append(each)
            else:
                left = unused(self._scenario.replies[slice(*each)])
                problems += [f"{it} If they are for a resume, put Resume() first." for it in left]
        return problems

    def _conversation(self) -> str:
        said = (*self._said, *self._logged("said"))
        return "\n".join(line for message in said for line in spoken(message))
