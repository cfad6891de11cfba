"""Each program in docs/examples, run as a user would run it, on the real CLI."""

import json
import os
import re
import signal
from contextlib import asynccontextmanager, suppress

import openai
import pytest
import trio

import trio_claude as tc
from docs.examples import ci_fixer
from tests.chats.agent import agent
from tests.support import (
    FOREVER,
    ROOT,
    asks,
    bash,
    descendants,
    environment_for,
    exists,
    needs,
    pid_in,
    plan_file,
    python,
    question,
    read_until,
    run_python,
    until,
    write,
)
from trio_claude import ask
from trio_claude._process.keeper import processes
from trio_claude.testing import (
    FakeCLI,
    HttpError,
    StructuredOutput,
    Thinking,
    ToolCall,
    cancel_everywhere,
    open_scripted_model,
)

EXAMPLES = ROOT / "docs" / "examples"


def test_every_example_is_tested_here():
    assert {path.stem for path in EXAMPLES.glob("*.py")} == {
        "approvals",
        "chat_bot",
        "ci_fixer",
        "fastapi_app",
        "review_bot",
        "sse_server",
        "dask_batch",
        "flask_app",
        "gunicorn_config",
    }


async def test_chat_bot(tmp_path):
    program = EXAMPLES / "chat_bot.py"
    assert len(program.read_text().splitlines()) < 50

    async def talk(bot, *lines):
        await bot.stdin.send_all("".join(f"{line}\r\n\n" for line in lines).encode())
        data = b""
        while data.count(b"\n") < len(lines):
            data += await read_until(bot.stdout, b"\n")
        return sorted(data.decode().splitlines())

    async with open_scripted_model(then=agent) as model:
        how = {"env": environment_for(model), "cwd": model.cwd}
        async with python(program, tmp_path / "db", **how) as bot:
            said = await talk(bot, "a one", "b run touch made", "c one")
            assert said == ["a one", "b May I run 'touch made'?", "c one"]
            await bot.stdin.send_all(b"c hang\n")
            await until(lambda: model.requests[-1].prompt == "hang")
        async with python(program, tmp_path / "db", **how) as bot:
            a, b, c = await talk(bot, "a two", "b yes", "c two")
        assert (a, b[:6], c[:6]) == ("a one|two", "b Told", "c one|")
        assert (model.cwd / "made").exists()


@pytest.mark.parametrize("verb", ["approve", "reject"])
async def test_approvals(verb):
    def begin(request):
        asking = asks(question("Which file?", "old", "new"))
        model.add(asking, ToolCall("ExitPlanMode"), bash("rm old"), "All done.")
        return ToolCall("Write", {"file_path": plan_file(request), "content": "1. Remove it."})

    async with open_scripted_model(then=begin) as model:
        (model.cwd / "old").touch()
        program = EXAMPLES / "approvals.py"
        _, out, err = await run_python(model, program, "start", "Tidy.", stdin=b"old\n\n")
        assert re.search(r"Which file\? \(old / new\).*1\. Remove it.*'rm old'", out, re.S), err
        assert (model.cwd / "old").exists()
        assert await run_python(model, program, verb) == (0, "All done.\n", "")
        assert [path.name for path in model.cwd.iterdir()] == ["old"] * (verb == "reject")


@pytest.mark.parametrize(
    ("written", "last", "says"),
    [("fixed", "Done.", ""), ("wrong", "Done.", "still fail"), ("fixed", HttpError(400), "400")],
)
async def test_ci_fixer(strict_model, written, last, says):
    code = strict_model.cwd / "code"
    code.write_text("broken")
    edit = ToolCall("Edit", {"file_path": str(code), "old_string": "broken", "new_string": written})
    strict_model.add([ToolCall("Read", {"file_path": str(code)})], edit, last)
    status, out, err = await run_python(strict_model, EXAMPLES / "ci_fixer.py", "grep fixed code")
    assert re.fullmatch(r"\$0\.\d+  Read\n\$0\.\d*[1-9]\d*  Edit\n", out), err
    assert (status, code.read_text(), says in err) == (
        bool(says),
        "broken" if says else "fixed",
        True,
    )


@pytest.mark.parametrize("rollback", ["working", "broken"])
async def test_ci_fixer_cancelled_anywhere_leaves_the_files(
    tmp_path, autojump_clock, monkeypatch, rollback
):
    code = tmp_path / "code"

    def write_file(arguments):
        code.write_text(arguments["content"])

    async def scenario():
        code.write_text("broken")
        script = [ToolCall("Write", {"file_path": str(code), "content": "half"}), FOREVER]
        fake = FakeCLI(script, tool_outputs={"Write": write_file}, strict=True)
        try:
            with suppress(trio.TooSlowError):
                await ci_fixer.fix("false", fake.options(allowed_tools=["Write"]))
        finally:
            assert code.read_text() == "broken"

    if rollback == "working":
        assert await cancel_everywhere(scenario) > 20
    else:
        turn = tc.Session.turn
        monkeypatch.setattr(tc.Session, "turn", lambda self, prompt, **_: turn(self, prompt))
        with pytest.raises(AssertionError, match=r"^\S*ci_fixer.py:\d+: cancelling here"):
            await cancel_everywhere(scenario)


async def test_review_bot():
    def reply(request):
        file = re.search(r"Review (\w+\.py)", json.dumps(request.body["messages"]))[1]
        if file == "prose.py":
            return "Looks fine."
        if not request.tool_results:
            return [ToolCall("mcp__python__house_rules"), bash("touch changed")]
        assert "No bare except." in str(request.tool_results)
        assert "changes nothing" in str(request.tool_results)
        if file == "slow.py":
            return [FOREVER]
        return StructuredOutput([{"line": 3, "problem": "Bare except."}])

    async with open_scripted_model(then=reply) as model:
        program = "import review_bot, sys, trio; trio.run(review_bot.main, sys.argv[1:], 2, 8)"
        files = ("slow.py", "a.py", "prose.py", "b.py")
        code, out, err = await run_python(model, "-c", program, *files, PYTHONPATH=str(EXAMPLES))
        assert (code, err, list(model.cwd.iterdir())) == (0, "", [])
        answered = len(model.requests) - 1
        one_reply = (await ask("Review prose.py", model.options())).cost_usd
    *lines, total = out.splitlines()
    assert {
        "a.py:3: Bare except.",
        "b.py:3: Bare except.",
        "slow.py: not reviewed: timed out",
    } < set(lines)
    assert "prose.py: not reviewed: The turn gave no structured output" in out
    # The timed-out file's first reply is in it; how much of its second depends on the CLI.
    assert answered - 0.05 <= float(total.partition("$")[2]) / one_reply < answered + 0.9


@needs("bwrap")
async def test_review_bot_in_a_sandbox(model, tmp_path):
    (tmp_path / "secret").write_text("hunter2")
    (model.cwd / "a.py").symlink_to(tmp_path / "secret")
    finding = StructuredOutput([{"line": 1, "problem": "A dangling link."}])
    model.add(ToolCall("Read", {"file_path": f"{model.cwd}/a.py"}), finding)
    _, out, err = await run_python(model, EXAMPLES / "review_bot.py", "--sandbox", "a.py")
    assert out.startswith("a.py:1: A dangling link."), err
    assert "hunter2" not in str(model.requests[-1].body)


@asynccontextmanager
async def sse_server(model):
    async with python(
        EXAMPLES / "sse_server.py", 0, cwd=model.cwd, env=environment_for(model)
    ) as server:
        banner = await read_until(server.stderr, b"CTRL")
        url = re.search(rb"http://127\.0\.0\.1:\d+", banner)[0].decode()
        http = openai.DefaultHttpxClient(trust_env=False)
        with openai.OpenAI(
            base_url=f"{url}/v1", api_key="none", max_retries=0, http_client=http
        ) as client:
            yield client, http, url
        server.send_signal(signal.SIGINT)
        await server.wait()


async def test_sse_server_with_the_openai_client(model):
    tricky = "Done.\n\ndata: <b>not markup</b>"
    model.add([Thinking("Let me look."), bash("echo hi")], tricky, ["Rambling", FOREVER])

    def converse(client, http, url):
        with client.responses.stream(model="claude", input="Go.") as stream:
            events = list(stream)
            final = stream.get_final_response()
        thought = [e for e in events if e.type == "response.reasoning_text.delta"]
        assert {type(e).__name__ for e in thought} == {"ResponseReasoningTextDeltaEvent"}
        assert "".join(e.delta for e in thought) == "Let me look."
        assert "".join(e.delta for e in events if e.type == "response.output_text.delta") == tricky
        assert (final.output_text, final.usage.total_tokens) == (tricky, 300)

        with client.responses.stream(model="claude", input="Ramble.") as stream:
            next(event for event in stream if event.type == "response.output_text.delta")
        assert client.responses.create(model="claude", input="next").output_text == "next"

        model.add(HttpError(400))
        failed = http.post(f"{url}/responses", json={"input": "Fail.", "stream": True})
        *_, last, done, _ = failed.text.split("\n\n")
        assert ("\nevent: response.failed\n" in last, done) == (True, "data: [DONE]")
        assert "innerHTML" not in http.get(url).text
        assert http.post(f"{url}/responses", json={"input": " "}).status_code == 400
        assert http.post(f"{url}/responses", content='{"input": "x"}').status_code == 415
        assert http.get(url, headers={"host": "other.example"}).status_code == 403

    async with sse_server(model) as ends:
        await trio.to_thread.run_sync(converse, *ends)


async def test_sse_server_carries_on_from_the_last_event_id(model):
    model.add(["one two", FOREVER])

    def events_in(lines):
        return (json.loads(line[6:]) for line in lines if line.startswith("data: {"))

    def converse(client, http, url):
        started = http.post(f"{url}/responses", json={"input": "Go.", "background": True})
        path = f"{url}/responses/{started.json()['id']}"
        with http.stream("GET", path) as first:
            seen = next(e for e in events_in(first.iter_lines()) if e.get("delta") == "one ")
        last_id = {"last-event-id": str(seen["sequence_number"])}
        with http.stream("GET", path, headers=last_id) as second:
            rest = events_in(second.iter_lines())
            assert next(rest)["delta"] == "two"
            http.post(f"{path}/cancel", json={})
            assert list(rest)[-1]["type"] == "response.incomplete"
        assert http.get(f"{url}/responses/resp_0").status_code == 404

    async with sse_server(model) as ends:
        await trio.to_thread.run_sync(converse, *ends)
    assert len(model.requests) == 1


async def test_fastapi_stops_the_agent_when_the_browser_goes_away(model):
    model.add(ToolCall("mcp__python__stock", {"item": "bolt"}), "Four.", ["Rambling", FOREVER])

    def converse(url):
        with openai.DefaultHttpxClient(trust_env=False) as http:
            answer = http.get(url, params={"prompt": "Count."}).text
            assert ('"output":"4"' in answer, answer.endswith("data: [DONE]\n\n")) == (True, True)
            with http.stream("GET", url, params={"prompt": "Ramble."}) as stream:
                next(line for line in stream.iter_lines() if "Rambling" in line)
                assert descendants(server.pid)

    command = ("-m", "uvicorn", "--app-dir", EXAMPLES, "--port", 0, "fastapi_app:app")
    async with python(*command, cwd=model.cwd, env=environment_for(model)) as server:
        url = re.search(rb"http://[\d.:]+", await read_until(server.stderr, b"CTRL"))[0].decode()
        await trio.to_thread.run_sync(converse, f"{url}/ask")
        await until(lambda: not descendants(server.pid))


async def test_dask_batch_survives_a_killed_worker():
    stuck = trio.Event()

    def reply(request):
        if request.prompt == "bad":
            return HttpError(400, "Refused")
        if request.prompt == "victim" and not stuck.is_set():
            stuck.set()
            return bash("echo $PPID > cli; sleep 300")
        return request.prompt.upper()

    async with open_scripted_model(then=reply) as model:
        (model.cwd / "prompts").write_text("one\nvictim\n\nbad\nfour\n")
        env = environment_for(model)
        write(model.cwd / ".claude/settings.local.json", '{"permissions": {"allow": ["Bash"]}}')
        async with python(EXAMPLES / "dask_batch.py", "prompts", cwd=model.cwd, env=env) as batch:
            victim = await pid_in(model.cwd / "cli")
            table = processes()
            os.kill(table[table[victim][1]][1], signal.SIGKILL)  # its keeper's parent, the worker
            out = b"".join([chunk async for chunk in batch.stdout]).decode()
            assert await batch.wait() == 0
            assert b"4/4" in b"".join([chunk async for chunk in batch.stderr])
        await until(lambda: not exists(victim))
    lines = out.splitlines()
    assert (lines[:2], lines[-1]) == (["ONE", "VICTIM"], "FOUR")
    assert re.match("failed: .*Refused", lines[2])
