"""Helpers that several test modules share."""

import json
import math
import os
import re
import shutil
import subprocess
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
import trio
import trio.testing

from trio_claude import Decoder, PartialMessage, ResultMessage
from trio_claude._process.keeper import processes
from trio_claude.testing import Delay, ToolCall

ROOT = Path(__file__).parent.parent
RECORDINGS = sorted((ROOT / "tests" / "recordings").glob("*.ndjson"))
FOREVER = Delay(math.inf)

ASSISTANT = b'{"type":"assistant","message":{"content":[{"type":"text","text":"Hello"}]}}\n'
RESULT = (
    b'{"type":"result","result":"Done","num_turns":1,"total_cost_usd":0.01,'
    b'"usage":{"input_tokens":100,"output_tokens":50}}\n'
)


def is_oldest_cli(session):
    return session.server_info.version == "2.1.285"


def needs(*programs):
    """Skips a test for want of a program, except in CI, which installs them all."""
    missing = [name for name in programs if not find_program(name)]
    return pytest.mark.skipif(
        bool(missing) and not os.environ.get("CI"), reason=f"needs {' and '.join(missing)}"
    )


def find_program(name):
    servers = ["/usr/sbin", *map(str, Path("/usr/lib/postgresql").glob("*/bin"))]
    return shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *servers]))


def line(frame):
    return json.dumps(frame).encode() + b"\n"


def decode(data, **limits):
    decoder = Decoder(**limits)
    return decoder.feed(data) + decoder.close()


def recording(name):
    return decode((ROOT / "tests" / "recordings" / f"{name}.ndjson").read_bytes())


def bash(command, **more):
    return ToolCall("Bash", {"command": command, **more})


def question(text, *labels, multi=False):
    options = [{"label": label, "description": f"About {label}"} for label in labels]
    return {"question": text, "header": "Pick", "multiSelect": multi, "options": options}


def asks(*questions):
    return ToolCall("AskUserQuestion", {"questions": list(questions)})


def plan_file(request):
    return re.search(r"/[^\s\"`]*/plans/[\w-]+\.md", json.dumps(request.body))[0]


def exists(pid):
    """True for a zombie too."""
    return pid in processes()


def running(pid):
    return processes().get(pid, (b"Z",))[0] != b"Z"


def descendants(root):
    table, found = processes(), [root]
    for parent in found:
        found += [pid for pid, (_, its_parent) in table.items() if its_parent == parent]
    return found[1:]


async def until(condition):
    """For what another process does, and so has no event to wait on."""
    with trio.fail_after(30):
        while not (value := condition()):  # noqa: ASYNC110
            await trio.sleep(0.01)
    return value


async def ended(session):
    """Wait for a session's end without being told of it, which every public call would be."""
    await until(lambda: not exists(session.pid))
    await trio.testing.wait_all_tasks_blocked()


async def pid_in(path):
    return int(await until(lambda: path.exists() and path.read_text().strip()))


async def first_delta(turn):
    async for message in turn:
        if isinstance(message, PartialMessage) and hasattr(message.event, "delta"):
            return message
    raise AssertionError("The turn ended without a delta.")


async def next_result(messages):
    async for message in messages:
        if isinstance(message, ResultMessage):
            return message
    raise AssertionError("The messages ended without a result.")


def executable(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return path


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def skill(directory, name, body="Do it.", more=""):
    text = f"---\nname: {name}\ndescription: All about {name}.\n{more}---\n{body}"
    write(directory / "skills" / name / "SKILL.md", text)


def transcript(model):
    return "".join(path.read_text() for path in model.cwd.parent.glob("home/.claude/**/*.jsonl"))


def environment_for(model):
    """For a program that uses plain `Options()`, and must reach only the scripted model."""
    options = model.options()
    return {**options.env, "TRIO_CLAUDE_CLI_PATH": os.fspath(options.cli_path)}


@asynccontextmanager
async def python(*args, **popen):
    """Run a Python program with its streams piped, and kill it if the test leaves it running."""
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    process = await trio.lowlevel.open_process(
        [sys.executable, *map(str, args)], **(streams | popen)
    )
    try:
        yield process
    finally:
        below = descendants(process.pid) if process.returncode is None else []
        process.kill()
        with trio.CancelScope(shield=True):
            await process.wait()
            for stream in filter(None, (process.stdin, process.stdout, process.stderr)):
                await stream.aclose()
            await until(lambda: not any(map(running, below)))  # a CLI writes files as it exits


async def read_until(stream, marker):
    data = b""
    while marker not in data:
        more = await stream.receive_some()
        assert more, f"The stream ended before {marker!r}: {data!r}"
        data += more
    return data


async def run_python(model, *args, stdin=b"", **env):
    done = await trio.run_process(
        [sys.executable, *map(str, args)],
        stdin=stdin,
        capture_stdout=True,
        capture_stderr=True,
        check=False,
        cwd=model.cwd,
        env=environment_for(model) | env,
    )
    return done.returncode, done.stdout.decode(), done.stderr.decode()
