"""Spares for any folder, and CLIs that are used again, on the real CLI."""

import json
import re
from contextlib import AsyncExitStack, suppress

import pytest
import trio

import trio_claude as tc
from tests.support import FOREVER, bash, exists, pid_in, skill, until, write
from trio_claude._process.keeper import processes
from trio_claude.testing import Delay, FakeCLI, ToolCall


def sent(request):
    """Apart from ids, and the record of a /clear."""
    body = json.loads(re.sub(r"[0-9a-f]{8}-[0-9a-f-]{27}", "ID", json.dumps(request.body)))
    del body["system"][0]  # a billing header, with a hash of the first message
    for message in body["messages"]:
        if isinstance(blocks := message["content"], list):
            of_clear = ("<local-command", "<command-name>/clear")
            kept = [block for block in blocks if not block.get("text", "").startswith(of_clear)]
            message["content"] = [block | {"text": block.get("text", "").strip()} for block in kept]
    return body


def was_parked(session):
    with open(f"/proc/{session.pid}/cmdline") as arguments:
        return "--await-claim" in arguments.read()


async def test_a_spare_is_given_its_folder_late_and_sends_what_a_cold_start_does(model, tmp_path):
    folders = [tmp_path / name for name in ("first", "warm", "refused")]
    for folder in folders:
        write(folder / "CLAUDE.md", f"Rules of {folder.name}.")
        skill(folder / ".claude", "juggle")
    write(folders[2] / ".claude/settings.json", '{"model": "haiku"}')
    options, was_waiting = model.options(append_system_prompt="More.", add_dirs=[model.cwd]), []
    async with tc.open_pool(options, size=1) as pool:
        for folder in folders:
            async with pool.session(cwd=folder) as session:
                was_waiting.append(was_parked(session))
                await session.ask("Go.")
    assert was_waiting == [False, True, False]
    for folder, pooled in zip(folders, model.requests[:], strict=True):
        await tc.ask("Go.", options.replace(cwd=folder))
        assert sent(pooled) == sent(model.requests[-1])


async def test_nothing_of_one_job_reaches_the_next(model):
    model.add(bash("mkdir sub; cd sub; export LEFT=kumquat"), "medlar", bash("pwd; echo $LEFT"))
    options = model.options(allowed_tools=["Bash"])
    async with tc.open_pool(options, size=1, reuse=True) as pool:
        async with pool.session() as first:
            one = await first.ask("quince")
        async with pool.session() as second:
            with pytest.raises(tc.SessionClosedError):
                await first.ask("through the old handle")
            assert second.total_cost_usd == 0
            two = await second.ask("Go.")
        assert (second.pid, first.session_id) == (first.pid, one.session_id)
    assert (two.total_cost_usd, two.session_id != one.session_id) == (one.total_cost_usd, True)
    assert model.requests[3].tool_results[0].text == str(model.cwd)
    assert not exists(second.pid)
    await tc.ask("Go.", options)
    assert sent(model.requests[2]) == sent(model.requests[-1])


@pytest.mark.parametrize(
    "left", ["daemon", "model", "setting", "command", "rule", "hook", "mode", "folder", "error"]
)
async def test_a_cli_that_is_not_as_it_was_is_retired(model, left):
    rule = tc.PermissionUpdate("addRules", [tc.PermissionRule("Bash")])
    gate = lambda request: tc.Allow(updated_permissions=[rule] * (left == "rule"))  # noqa: E731
    daemon = "(setsid sleep 300 >/dev/null 2>&1 & echo $! > daemon)"
    model.add(
        {"daemon": bash(daemon), "mode": ToolCall("EnterPlanMode")}.get(left, bash("touch a"))
    )
    hook = tc.Hook("PermissionRequest", lambda call: tc.Allow(updated_permissions=[rule]))
    guard = {"hooks": [hook]} if left == "hook" else {"can_use_tool": gate}
    async with tc.open_pool(model.options(**guard), size=1, reuse=True) as pool:
        with suppress(KeyError):
            async with pool.session() as first:
                await first.ask("Go.", expand=left == "command")
                if left == "model":
                    await first.set_model("haiku")
                if left == "setting":
                    await first.update_settings({"env": {"LEFT": "kumquat"}})
                if left == "error":
                    raise KeyError
        if left == "daemon":
            assert await pid_in(model.cwd / "daemon") not in processes()
        async with pool.session(**{"cwd": model.cwd.parent} if left == "folder" else {}) as second:
            assert second.pid != first.pid


@pytest.mark.parametrize("open", ["prompt", "block"])
async def test_a_cli_that_is_not_at_rest_is_retired(autojump_clock, open):
    options = FakeCLI([[Delay(1), "Late."]]).options()
    async with tc.open_pool(options, size=1, reuse=True) as pool, AsyncExitStack() as stack:
        async with pool.session() as first:
            if open == "prompt":
                await first.send("Go.")
            else:
                await stack.enter_async_context(first.turn("Go."))
                await trio.sleep(2)
        async with pool.session() as second:
            assert second.pid != first.pid


async def test_a_cancelled_turn_is_undone_in_the_folder_that_its_spare_was_given(model, tmp_path):
    folders = [tmp_path / name for name in ("first", "second")]
    new = folders[1] / "new"
    model.add("Done.", ToolCall("Write", {"file_path": str(new), "content": "x"}), FOREVER)
    options = model.options(allowed_tools=["Write"], enable_file_checkpointing=True)
    async with tc.open_pool(options, size=1) as pool:
        for folder in folders:
            folder.mkdir()
            with trio.CancelScope() as scope:
                async with pool.session(cwd=folder) as session:
                    async with session.turn("Go.", rewind_on_failure=True) as turn:
                        if folder == new.parent:
                            await until(lambda: new.exists() and len(model.requests) == 3)
                            assert was_parked(session)
                            await session.aclose()
                            scope.cancel()
                        await turn.wait()
    assert not new.exists()
