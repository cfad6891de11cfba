"""Control requests and background work, with the real CLI."""

import pytest
import trio

import trio_claude as tc
from tests.callbacks.test_tools import STDIO
from tests.support import bash, exists, next_result, pid_in, until
from trio_claude.testing import ToolCall, open_scripted_model


async def test_info_model_mode_and_context(model):
    model.add(bash("touch before"), "No.", bash("touch after"), "Yes.")
    async with tc.open_session(model.options()) as session:
        info = session.server_info
        assert info.version.startswith("2.")
        assert "compact" in [command.name for command in info.commands]
        assert "default" in [each.value for each in info.models]
        assert info.account.api_key_source == "ANTHROPIC_API_KEY"
        await session.ask("Go.")
        await session.set_model("haiku")
        await session.set_permission_mode(tc.PermissionMode.ACCEPT_EDITS)
        await session.ask("Again.")
        usage = await session.context_usage()
        assert 0 < usage.total_tokens < usage.max_tokens
        assert usage.categories
        assert await session.control("mcp_status") == {"mcpServers": []}
        with pytest.raises(tc.ControlError, match="from_the_future"):
            await session.control("from_the_future", {"x": 1})
        with pytest.raises(tc.OptionsError, match="Did you mean 'plan'"):
            await session.set_permission_mode("plann")
    assert "haiku" not in model.requests[0].model
    assert "haiku" in model.requests[-1].model
    assert [path.name for path in model.cwd.iterdir()] == ["after"]


async def test_mcp_status_toggle_and_reconnect(model):
    async with tc.open_session(model.options(mcp_servers={"t": STDIO})) as session:
        await session.ask("Go.")
        await session.toggle_mcp_server("t", False)
        assert (await session.mcp_status())[0].status == "disabled"
        await session.toggle_mcp_server("t", True)
        await session.reconnect_mcp_server("t")
        [status] = await session.mcp_status()
        assert (status.status, status.tools[0].name) == ("connected", "add")
        with pytest.raises(tc.ControlError, match="missing"):
            await session.reconnect_mcp_server("missing")


async def test_rewind_files(model):
    file = model.cwd / "draft.txt"
    model.add(ToolCall("Write", {"file_path": str(file), "content": "words\n"}))
    options = model.options(enable_file_checkpointing=True, allowed_tools=["Write"])
    async with tc.open_session(options) as session:
        async with session.turn("Go.") as turn:
            await turn.wait()
        preview = await session.rewind_files(turn.prompt_id, dry_run=True)
        assert (preview.files_changed, file.exists()) == ([str(file)], True)
        await session.rewind_files(turn.prompt_id)
        assert not file.exists()


async def test_stop_task(model):
    model.add(bash("echo $$ > shell; sleep 300", run_in_background=True))
    options = model.options(background_tasks=True, can_use_tool=lambda request: tc.Allow())
    async with tc.open_session(options) as session:
        async with session.turn("Go.") as turn:
            [task] = [m async for m in turn if isinstance(m, tc.TaskStartedMessage)]
        shell = await pid_in(model.cwd / "shell")
        await session.stop_task(task.task_id)
        await until(lambda: not exists(shell))
        assert (await session.ask("next")).text.endswith("next")


def delegating(release):
    async def reply(request):
        if request.prompt == "Inner job.":
            await release.wait()
            return "Inner done." if request.tool_results else bash("touch inner")
        if "task-notification" in str(request.body["messages"][-2:]):
            return "Follow-up."
        if request.tool_results:
            return "Delegated."
        job = {"description": "job", "prompt": "Inner job.", "subagent_type": "general-purpose"}
        return ToolCall("Agent", job)

    return reply


async def test_background_work_goes_on_after_the_result():
    release, asked = trio.Event(), []

    async def gate(request):
        asked.append(request)
        return tc.Allow()

    async with open_scripted_model(then=delegating(release)) as model:
        options = model.options(background_tasks=True, can_use_tool=gate)
        async with tc.open_session(options) as session:
            assert (await session.ask("Go.")).text == "Delegated."
            cost = session.total_cost_usd
            release.set()
            await session.wait_idle()
            assert session.total_cost_usd > cost
            assert (model.cwd / "inner").exists()
            assert asked[-1].agent_id
            unprompted = await next_result(session.messages())
    assert (unprompted.text, unprompted.origin["kind"]) == ("Follow-up.", "task-notification")


async def test_by_default_work_stays_inside_its_turn():
    release = trio.Event()
    release.set()
    async with open_scripted_model(then=delegating(release)) as model:
        async with tc.query("Go.", model.options(allowed_tools=["Bash"])) as turn:
            [init] = [message async for message in turn if isinstance(message, tc.InitMessage)]
            assert (model.cwd / "inner").exists()
    assert not {"CronCreate", "ScheduleWakeup", "Monitor", "Workflow"} & set(init.tools)
    assert "run_in_background" not in model.requests[0].tools["Bash"]["input_schema"]["properties"]
