"""Records the benchmarks' corpora from the real CLI, driven by the scripted model."""

from __future__ import annotations

import atexit
import json
import random
import shutil
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path

from trio_claude import ask
from trio_claude.testing import Reply, Text, Thinking, ToolCall, open_scripted_model

_SENTENCE = (
    "the nursery owns each task, so a cancelled scope ends the child and its pipes; a decoder "
    'turns bytes into typed frames while the router hands every turn its own "answer" → café'
)


def _prose(chance: random.Random, words: int) -> str:
    return " ".join(chance.choices(_SENTENCE.split(), k=words))


def _source(chance: random.Random, functions: int) -> str:
    template = 'def step_{0}(items):\n    """{1}"""\n    return [item + {0} for item in items]\n\n'
    return "".join(template.format(n, _prose(chance, 9)) for n in range(functions))


def _deltas(chance: random.Random, cwd: Path) -> list[Reply]:
    """One long answer after some thinking, a word to a delta."""
    return [[Thinking(_prose(chance, 200)), Text(_prose(chance, 3200))]]


def _agent(chance: random.Random, cwd: Path) -> list[Reply]:
    """Nine files are each read, searched, edited and given a test, without partial messages."""
    script: list[Reply] = []
    for number in range(9):
        file = cwd / f"module_{number}.py"
        file.write_text(_source(chance, chance.choice([10, 40, 160])))
        edit = {"file_path": str(file), "old_string": "def step_1(", "new_string": "def first("}
        test = {"file_path": str(cwd / f"test_{number}.py"), "content": _source(chance, 12)}
        script += [
            [Thinking([_prose(chance, 80)]), ToolCall("Read", {"file_path": str(file)})],
            [_prose(chance, 25), ToolCall("Bash", {"command": f"grep -n return {file.name}"})],
            [_prose(chance, 25), ToolCall("Edit", edit)],
            [_prose(chance, 25), ToolCall("Write", test)],
        ]
    return [*script, _prose(chance, 200)]


def _large(chance: random.Random, cwd: Path) -> list[Reply]:
    """PDFs are read, which gives frames of 1, 2, 4 and 8 MB: each holds its file twice."""
    script: list[Reply] = []
    for megabytes in (1, 2, 4, 8):
        file = cwd / f"scan_{megabytes}.pdf"
        file.write_bytes(b"%PDF-1.4\n" + chance.randbytes(megabytes * 375_000) + b"\n%%EOF\n")
        script.append(ToolCall("Read", {"file_path": str(file)}))
    return [*script, "Read them all."]


_SCRIPTS: dict[str, Callable[[random.Random, Path], list[Reply]]] = {
    "deltas": _deltas,
    "agent": _agent,
    "large": _large,
}
CORPORA = tuple(_SCRIPTS)


@cache
def scratch() -> Path:
    """A folder that lasts for this run, so that no run measures what an older tree recorded."""
    directory = tempfile.mkdtemp(prefix="benchmarks-")
    atexit.register(shutil.rmtree, directory)
    return Path(directory)


def _is_for_the_caller(line: bytes) -> bool:
    """Our sessions ask for state frames and hide them. The SDK, had it not asked, delivers them."""
    frame = json.loads(line)
    return frame.get("subtype", frame["type"]) not in ("control_response", "session_state_changed")


async def corpus(name: str) -> Path:
    """Return a corpus's file, which is recorded when it is first wanted."""
    path, recording = scratch() / f"{name}.ndjson", scratch() / f"{name}.recording"
    if not path.exists():
        async with open_scripted_model() as model:
            model.add(*_SCRIPTS[name](random.Random(1), model.cwd))
            options = model.options(
                record_to=recording,
                allowed_tools=["Read", "Bash", "Edit", "Write"],
                include_partial_messages=name == "deltas",
            )
            await ask("Get to work.", options)
        lines = recording.read_bytes().splitlines(keepends=True)
        path.write_bytes(b"".join(line for line in lines if _is_for_the_caller(line)))
    return path
