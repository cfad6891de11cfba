"""The Flask example under a real gunicorn, on the real CLI."""

import re
import signal
from contextlib import ExitStack

import openai
import pytest
import trio

from tests.support import (
    FOREVER,
    ROOT,
    descendants,
    environment_for,
    exists,
    python,
    read_until,
)
from trio_claude.testing import open_scripted_model

EXAMPLES = ROOT / "docs" / "examples"


def reply(request):
    return ["Rambling", FOREVER] if request.prompt == "Ramble." else "The answer."


@pytest.mark.parametrize(
    ("flags", "stop"),
    [([], signal.SIGTERM), (["--preload"], signal.SIGTERM), (["--preload"], signal.SIGQUIT)],
    ids=["plain", "preload", "preload, quick stop"],
)
async def test_workers_stream_and_shut_down_with_streams_open(flags, stop):
    def ramble(stack):
        lines = stack.enter_context(http.stream("GET", url, params={"prompt": "Ramble."}))
        lines = lines.iter_lines()
        next(line for line in lines if "Rambling" in line)
        return lines

    def converse():
        assert http.get(url).status_code == 400
        with ExitStack() as stack:  # browsers that go away, as many as a worker has sessions
            ramble(stack), ramble(stack)
        answer = http.get(url, params={"prompt": "Ask."}).text
        assert ('"delta":"answer."' in answer, answer.endswith("data: [DONE]\n\n")) == (True, True)
        with ExitStack() as stack:
            streams = [ramble(stack), ramble(stack)]
            processes = descendants(server.pid)
            server.send_signal(stop)
            return processes, ["\n".join(lines) for lines in streams]

    command = ["-m", "gunicorn", "--config", EXAMPLES / "gunicorn_config.py", *flags]
    command += ["--pythonpath", EXAMPLES, "--bind", "127.0.0.1:0", "--workers", 1, "flask_app:app"]
    async with open_scripted_model(then=reply) as model:
        async with python(*command, cwd=model.cwd, env=environment_for(model)) as server:
            log = await read_until(server.stderr, b"Booting worker")
            url = re.search(rb"http://[\d.:]+", log)[0].decode() + "/ask"
            with openai.DefaultHttpxClient(trust_env=False, timeout=60) as http:
                processes, rests = await trio.to_thread.run_sync(converse)
            log += b"".join([chunk async for chunk in server.stderr])
            assert await server.wait() == 0
    assert len(processes) >= 5  # the worker, and two CLIs with their keepers
    assert not any(map(exists, processes))
    assert not re.search(rb"Traceback|Warning|ERROR|SIGKILL", log), log.decode()
    for rest in rests:
        assert re.search(r"event: response\.(failed|incomplete)\n.*\n\ndata: \[DONE\]", rest)
