"""What the program tells the model reaches it whole, or the program is told."""

import base64
import json
import re

import pytest
from mcp import MCPError
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import CallToolResult
from pydantic import BaseModel

import trio_claude as tc
from tests.session.test_conversation import PNG
from tests.support import bash
from trio_claude.testing import ToolCall

LOG = "".join(f"line {n} of the log\n" for n in range(4000)) + "end"
PDF = b"%PDF-1.4\n1 0 obj<</Type/Catalog>>endobj\ntrailer<</Root 1 0 R>>\n%%EOF"
FAILED = "This tool call failed."


def text(words):
    return {"type": "text", "text": words}


def resource(**fields):
    return {"type": "resource", "resource": {"uri": "mem://a", **fields}}


def blob(data, kind):
    return resource(blob=base64.b64encode(data).decode(), mimeType=kind)


def mounted(model, server):
    return model.options(mcp_servers={"s": server}, allowed_tools=["mcp__s"])


async def passed_on(model, *results):
    """What the model gets for each of these results of a mounted server's tool."""
    server = MCPServer("s", log_level="CRITICAL")

    @server.tool()
    async def give(n: int) -> CallToolResult:
        return CallToolResult.model_validate(results[n])

    model.add([ToolCall("mcp__s__give", {"n": n}) for n in range(len(results))])
    await tc.ask("Go.", mounted(model, server))
    return model.requests[-1].tool_results


async def test_a_tool_error_is_whole(model):
    errors = ["😀" * 5512, "😀" * 5512 + "!", LOG]

    async def fail(n: int):
        raise tc.ToolError(errors[n])

    model.add([ToolCall("mcp__python__fail", {"n": n}) for n in range(3)])
    await tc.ask("Go.", model.options(python_tools=[fail]))
    fits, *longer = model.requests[1].tool_results
    assert (fits.is_error, fits.text) == (True, errors[0])
    for told, error in zip(longer, errors[1:], strict=True):
        assert told.text.startswith(FAILED) and told.text.endswith(error)


async def test_a_mounted_tool_that_raises_is_heard_out_despite_its_output_schema(model):
    server = MCPServer("s", log_level="CRITICAL")

    @server.tool()
    async def fail(in_protocol: bool) -> int:
        raise MCPError(-32603, LOG) if in_protocol else ToolError(LOG)

    model.add([ToolCall("mcp__s__fail", {"in_protocol": each}) for each in (True, False)])
    await tc.ask("Go.", mounted(model, server))
    assert [LOG in told.text for told in model.requests[1].tool_results] == [True, True]


async def test_a_mounted_error_keeps_its_data_resources_and_images(model):
    image = {"type": "image", "mimeType": "image/png", "data": base64.b64encode(PNG).decode()}
    data, more = await passed_on(
        model,
        {"isError": True, "content": [text("No.")], "structuredContent": {"retry": 5}},
        {"isError": True, "content": [text("No."), resource(text="trace"), image]},
    )
    assert data.is_error and data.text.startswith('No.\n{"retry":5}')
    assert re.match(rf"{FAILED}\s*No\..*trace", more.text, re.DOTALL)
    assert tc.ImageBlock in map(type, more.content)


async def test_text_beside_structured_content_and_text_as_bytes_arrive(model):
    both, as_bytes, long = await passed_on(
        model,
        {"content": [text("Only page 1.")], "structuredContent": {"rows": [1]}},
        {"content": [blob("naïve".encode(), "text/csv")]},
        {"content": [resource(text=LOG)]},
    )
    assert "Only page 1." in both.text and '{"rows":[1]}' in both.text
    assert as_bytes.text.endswith("naïve") and long.text.endswith(LOG)


async def test_text_beside_structured_content_may_look_like_deep_json(model):
    deep = "[" * 100_000
    [both] = await passed_on(model, {"content": [text(deep)], "structuredContent": {"rows": [1]}})
    assert deep in both.text


class Row(BaseModel):
    name: str
    note: str | None = None


async def test_text_that_only_repeats_structured_content_is_not_sent_twice(model):
    server = MCPServer("s", log_level="ERROR")

    @server.tool()
    def words() -> str:
        return "fig" + "." * 300_000

    @server.tool()
    def row() -> Row:
        return Row(name="fig")

    @server.tool()
    def rows() -> list[Row]:
        return [row()]

    model.add([ToolCall(f"mcp__s__{name}") for name in ("words", "row", "rows")])
    await tc.ask("Go.", mounted(model, server))
    assert [told.text.count("fig") for told in model.requests[1].tool_results] == [1, 1, 1]


@pytest.mark.parametrize(
    "result",
    [
        {"content": [], "structuredContent": {"a": "x" * 500_000}},
        {"content": [resource(text="x" * 500_000)]},
        {"content": [text("x" * 500_000)], "isError": True},
        {"content": [text("x" * 150_000), blob(PNG, "image/png")]},
    ],
    ids=["structured", "resource", "error", "beside-an-image"],
)
async def test_more_than_the_cli_passes_on_is_an_error_in_any_form(model, result):
    with pytest.raises(tc.BufferLimitError, match="The tool give returned"):
        await passed_on(model, result)
    assert len(model.requests) == 1


async def test_a_pdf_is_reported_since_the_model_must_go_and_read_it(model, tmp_path, caplog):
    (tmp_path / "a.pdf").write_bytes(PDF)

    async def fetch():
        return tc.attachment(tmp_path / "a.pdf")

    model.add(ToolCall("mcp__python__fetch"))
    async with tc.open_session(model.options(python_tools=[fetch])) as session:
        await session.ask("Go.")
        assert "The tool fetch returned application/pdf" in caplog.text
        path = re.search(r"/\S+\.pdf$", model.requests[1].tool_results[0].text)[0]
        model.add(ToolCall("Read", {"file_path": path}))
        await session.ask("Read it.")
    assert base64.b64encode(PDF).decode() in json.dumps(model.requests[-1].body)
    await passed_on(model, {"content": [blob(PDF, "application/pdf")]})
    assert "The tool give returned application/pdf" in caplog.text


async def test_more_images_than_the_cli_is_sure_to_keep_are_reported(model, caplog):
    await passed_on(model, *({"content": [blob(PNG, "image/png")] * n} for n in (15, 16)))
    assert re.findall(r"returned (\d+) images", caplog.text) == ["16"]


async def test_a_resource_too_long_to_read_whole_is_reported(model, caplog):
    server = MCPServer("s", log_level="ERROR")

    @server.resource("mem://{size}")
    def page(size: int) -> str:
        return "x" * size

    reads = [{"server": "s", "uri": f"mem://{size}"} for size in (49_900, 50_000)]
    model.add([ToolCall("ReadMcpResourceTool", read) for read in reads])
    await tc.ask("Go.", mounted(model, server).allow_tools("ReadMcpResourceTool"))
    assert "x" * 49_900 in model.requests[1].tool_results[0].text
    assert re.findall(r"The resource (\S+) is over", caplog.text) == ["mem://50000"]


@pytest.mark.parametrize("about", ["😀" * 1025, LOG], ids=["just-over", "long"])
async def test_a_python_tools_description_is_whole(model, about):
    await tc.ask(
        "Go.", model.options(python_tools=[tc.tool(name="t", description=about)(lambda: 1)])
    )
    assert model.requests[0].tools["mcp__python__t"]["description"] == about


async def test_a_mounted_servers_descriptions_and_instructions_are_whole(model):
    server = MCPServer("s", instructions="i" * 9000, log_level="ERROR")
    server.add_tool(lambda: 1, name="t", description=LOG)
    await tc.ask("Go.", mounted(model, server).with_env(ENABLE_TOOL_SEARCH="false"))
    assert model.requests[0].tools["mcp__s__t"]["description"] == LOG
    assert "i" * 9000 in json.dumps(model.requests[0].body)


@pytest.mark.parametrize(
    ("reply", "limit"),
    [
        (lambda words: tc.HookReply(context=words), 10_000),
        (lambda words: tc.HookReply(extra={"additionalContext": words}), 10_000),
        (tc.Deny, 50_000),
    ],
    ids=["context", "extra", "denial"],
)
async def test_what_a_hook_says_is_whole_or_an_error(model, reply, limit):
    sizes = iter([limit, limit + 1])
    hooks = [tc.Hook("PreToolUse", lambda call: reply("x" * next(sizes)))]
    model.add(bash("true"), bash("touch ran"))
    with pytest.raises(tc.BufferLimitError, match=f"PreToolUse hook returned .* {limit + 1:,}"):
        await tc.ask("Go.", model.options(hooks=hooks, allowed_tools=["Bash"]))
    assert "x" * limit in json.dumps(model.requests[1].body)
    assert not (model.cwd / "ran").exists()


async def test_the_gates_denial_is_whole(model):
    model.add(bash("touch ran"))
    await tc.ask("Go.", model.options(can_use_tool=lambda request: tc.Deny(LOG)))
    assert model.requests[1].tool_results[0].text == LOG
