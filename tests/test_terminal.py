import json
import os
import signal
import sys
from functools import partial

import pytest
import trio

from tests.support import (
    FOREVER,
    asks,
    bash,
    environment_for,
    executable,
    exists,
    pid_in,
    python,
    question,
    read_until,
    run_python,
)
from trio_claude.testing import FakeCLI, HttpError, Text, Thinking, ToolCall

COMMAND = ("-m", "trio_claude")
HOSTILE = "\x1b]0;title\x07 \x9b2J \rover"


async def test_ask_puts_the_answer_on_stdout_and_the_rest_on_stderr(model):
    model.add([Thinking("Pondering."), bash("touch made")], "The answer.")
    code, out, err = await run_python(model, *COMMAND, "ask", "Go.", "--allow", "Bash")
    assert (code, out) == (0, "The answer.\n")
    assert "[thinking] Pondering.\n[tool] Bash" in err
    assert err.splitlines()[-1].startswith("[$0.00")
    assert (model.cwd / "made").exists()


async def test_json_from_stdin(model):
    code, out, _ = await run_python(model, *COMMAND, "ask", "--json", stdin=HOSTILE.encode())
    last = json.loads(out.splitlines()[-1])
    assert (code, last["type"]) == (0, "response.completed")
    assert last["response"]["output"][0]["content"][0]["text"] == HOSTILE
    assert out.replace("\n", "").isprintable()


async def test_nothing_the_model_says_can_inject_escapes(model):
    model.add([Thinking(HOSTILE), HOSTILE, bash(r"printf '\033[2J'")], HttpError(400, HOSTILE))
    code, out, err = await run_python(model, *COMMAND, "ask", "Go.", "--allow", "Bash")
    assert (code, "title" in out, err.count("over")) == (1, True, 2)
    assert (out + err).replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("args", "code", "says"),
    [
        (["ask", "Go.", "--cli-path", "/no/such"], 1, "does not exist"),
        (["ask", "Go.", "--max-turns", "0"], 1, "max_turns"),
        (["ask"], 2, "needs a prompt"),
    ],
)
async def test_an_error_is_one_message(model, args, code, says):
    result, out, err = await run_python(model, *COMMAND, *args)
    assert (result, out) == (code, "")
    assert says in err
    assert "Traceback" not in err


@pytest.mark.parametrize(("how", "code"), [("ctrl-c", 130), ("closed-pipe", 141)])
async def test_stopping_cleanly(model, how, code):
    model.add(bash("echo $PPID > cli"), [Text("word " * 3000, delay=0.01), FOREVER])
    args = (*COMMAND, "ask", "Go.", "--permission-mode", "bypassPermissions")
    env = environment_for(model) | {"IS_SANDBOX": "1"}  # or the CLI refuses that mode to root
    async with python(*args, cwd=model.cwd, env=env) as command:
        await read_until(command.stdout, b"word")
        if how == "ctrl-c":
            command.send_signal(signal.SIGINT)
        else:
            await command.stdout.aclose()
        assert await command.wait() == code
        err = b"".join([chunk async for chunk in command.stderr])
    assert b"interrupted" in err
    assert b"Error" not in err
    assert not exists(await pid_in(model.cwd / "cli"))


async def test_demo(model):
    code, out, err = await run_python(model, *COMMAND, "demo")
    assert code == 0
    for said in ("model is scripted", "notes.txt has 3 lines.", "42."):
        assert said in out
    assert err.count("interrupted") == 1


async def test_doctor(model, tmp_path):
    code, out, _ = await run_python(model, *COMMAND, "doctor")
    assert (code, model.requests) == (0, [])
    for said in (
        "(from TRIO_CLAUDE_CLI_PATH)",
        "version    2.",
        "handshake  ok",
        "ANTHROPIC_API_KEY (",
    ):
        assert said in out
    _, out, _ = await run_python(model, *COMMAND, "doctor", ANTHROPIC_API_KEY="")
    assert "none found" in out
    old = FakeCLI(version="2.0.77").install(tmp_path)
    code, out, err = await run_python(model, *COMMAND, "doctor", "--cli-path", old)
    assert (code, "2.0.77" in out, "claude update" in err) == (1, True, True)
    junk = executable(tmp_path / "junk", "junk")
    code, _, err = await run_python(model, *COMMAND, "doctor", "--cli-path", junk)
    assert (code, "cannot be run" in err, "Traceback" in err) == (1, True, False)


async def test_on_a_terminal_a_person_is_asked(model):
    model.add(asks(question("Which?", "a", "b")), ToolCall("ExitPlanMode"))
    model.add(bash("touch yes"), bash("touch no"), "Done.")
    ours, theirs = os.openpty()
    command = [sys.executable, "-m", "trio_claude", "ask", "Go.", "--permission-mode", "plan"]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    run = partial(trio.run_process, command, cwd=model.cwd, env=environment_for(model), **streams)
    async with trio.lowlevel.FdStream(ours) as terminal, trio.open_nursery() as nursery:
        nursery.start_soon(run)
        for prompt, typed in [
            ("answer:", "2"),
            ("plan?", "y"),
            ("this?", "y"),
            ("this?", "Don't."),
        ]:
            await read_until(terminal, prompt.encode())
            await terminal.send_all(f"{typed}\n".encode())
        await read_until(terminal, b"Done.")
    os.close(theirs)
    assert '"Which?"="b"' in model.requests[1].tool_results[0].text
    assert "Don't." in model.requests[-1].tool_results[0].text
    assert [path.name for path in model.cwd.iterdir()] == ["yes"]


async def test_piped_it_never_waits(model):
    model.add([bash("touch ran"), asks(question("Which?", "a", "b"))], "Done.")
    code, out, _ = await run_python(model, "-m", "trio_claude", "ask", "Go.", stdin=b"y\n")
    assert (code, out, list(model.cwd.iterdir())) == (0, "Done.\n", [])
