import dataclasses
import datetime
import functools
import socket
import sys
import threading
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import pytest
import trio
from hypercorn.config import Config
from hypercorn.trio import serve

import trio_claude as tc
from tests.callbacks import mcp_server
from tests.session.test_conversation import PNG
from trio_claude.testing import FakeCLI, ToolCall, assert_no_leaks

STDIO = tc.McpStdioServer(sys.executable, [Path(mcp_server.__file__)])


@dataclasses.dataclass
class Order:
    id: int
    placed: datetime.date


async def lookup(
    order_id: Annotated[int, msgspec.Meta(gt=0, description="From the receipt.")],
    speed: Literal["fast", "slow"] = "fast",
    since: datetime.date = datetime.date(2020, 1, 2),
) -> Order:
    """Fetch an order."""
    if order_id == 404:
        raise tc.ToolError("No such order.")
    return Order(order_id, since)


def call(name, /, **arguments):
    return ToolCall(f"mcp__python__{name}", arguments)


async def results_of(model, calls, **fields):
    model.add(calls, "Done.")
    assert (await tc.ask("Go.", model.options(**fields))).text == "Done."
    return model.requests[-1].tool_results


async def test_a_plain_function_is_a_tool_with_no_more_setup(model):
    calls = [call("lookup", order_id=value) for value in (7, 404, -1, "x")]
    found, missing, *bad = await results_of(model, calls, python_tools=[lookup])
    assert (found.text, found.is_error) == ('{"id":7,"placed":"2020-01-02"}', False)
    assert missing.is_error
    assert "No such order." in missing.text
    assert [result.is_error and "order_id" in result.text for result in bad] == [True, True]
    offered = model.requests[0].tools["mcp__python__lookup"]
    schema = offered["input_schema"]
    assert (offered["description"], schema["required"]) == ("Fetch an order.", ["order_id"])
    assert schema["properties"]["order_id"]["description"] == "From the receipt."
    assert schema["properties"]["speed"]["default"] == "fast"


async def test_nested_arguments_threads_partials_and_blocks(model, tmp_path):
    (tmp_path / "dot.png").write_bytes(PNG)

    def describe(shop: object, orders: "list[Order]") -> str:
        assert threading.current_thread() is not threading.main_thread()
        return f"{shop} {orders[0].placed.year}"

    @tc.tool(name="draw", description="Draws.")
    async def picture():
        return [tc.TextBlock("Here."), tc.attachment(tmp_path / "dot.png")]

    calls = [call("describe", orders=[{"id": 1, "placed": "2021-03-04"}]), call("draw")]
    tools = [functools.partial(describe, shop="corner"), picture]
    described, drawn = await results_of(model, calls, python_tools=tools)
    assert described.text == "corner 2021"
    assert drawn.content[0] == tc.TextBlock("Here.")
    assert tc.ImageBlock in map(type, drawn.content)
    assert model.requests[0].tools["mcp__python__draw"]["description"] == "Draws."


async def test_calls_overlap(model):
    arrived, both = [], trio.Event()

    @tc.tool(read_only=True)
    async def meet(name: str) -> str:
        arrived.append(name)
        if len(arrived) == 2:
            both.set()
        await both.wait()
        return name

    results = await results_of(model, [call("meet", name=n) for n in "ab"], python_tools=[meet])
    assert [result.text for result in results] == ["a", "b"]


@pytest.mark.parametrize("kind", ["function", "mounted", "hook", "gate"])
async def test_a_callback_is_cancelled_with_its_turn(model, kind):
    started, cancelled = trio.Event(), trio.Event()

    async def slow(request: str = "") -> None:
        started.set()
        try:
            await trio.sleep_forever()
        finally:
            cancelled.set()

    server = mcp_server.build()
    server.tool()(slow)
    touch = ToolCall("Bash", {"command": "touch ran"})
    step, fields = {
        "function": (call("slow"), {"python_tools": [slow]}),
        "mounted": (ToolCall("mcp__t__slow"), {"mcp_servers": {"t": server}}),
        "hook": (touch, {"hooks": [tc.Hook("PreToolUse", slow)]}),
        "gate": (touch, {"can_use_tool": slow}),
    }[kind]
    model.add(step)
    async with tc.open_session(model.options(**fields).allow_tools("mcp__t")) as session:
        async with session.turn("Go."):
            await started.wait()
        await cancelled.wait()
        assert (await session.ask("next")).text == "next"
    assert not (model.cwd / "ran").exists()


async def test_a_blocked_thread_does_not_hold_the_session_open():
    started, release = trio.Event(), threading.Event()

    def block():
        trio.from_thread.run_sync(started.set)
        release.wait()

    try:
        async with tc.query("Go.", FakeCLI([call("block")]).options(python_tools=[block])) as turn:
            await started.wait()
        assert turn.result.interrupted
    finally:
        release.set()


async def test_a_result_that_cannot_be_sent_ends_the_session():
    async def odd():
        return object()

    with pytest.raises(TypeError, match="cannot be sent as JSON"):
        await tc.ask("Go.", FakeCLI([call("odd")]).options(python_tools=[odd]))


def untyped(query): ...
def starred(*parts: str): ...
def opaque(sock: socket.socket): ...
def undefined(thing: "Nowhere"): ...  # noqa: F821
def generator():
    yield


@pytest.mark.parametrize(
    ("tools", "says"),
    [
        ([untyped], "'query' of the tool untyped has no type hint"),
        ([starred], "'parts'"),
        ([opaque], "'sock'"),
        ([undefined], "'thing'"),
        ([generator], "generator"),
        ([lambda: None], "cannot name a tool"),
        ([lookup, lookup], "Two tools"),
        (["lookup"], "must be a function"),
    ],
)
def test_a_function_that_cannot_be_a_tool(tools, says):
    with pytest.raises(tc.OptionsError, match=says):
        tc.Options(python_tools=tools)


async def check_adds(model, server):
    fields = {"mcp_servers": {"t": server}, "allowed_tools": ["mcp__t"]}
    [result] = await results_of(model, ToolCall("mcp__t__add", {"a": 2, "b": 40}), **fields)
    assert "42" in result.text
    assert not result.is_error


async def test_a_server_object_is_mounted_in_process(model):
    async with assert_no_leaks():
        await check_adds(model, mcp_server.build())
        await check_adds(model, mcp_server.build()._lowlevel_server)


async def test_an_external_stdio_server(model):
    await check_adds(model, STDIO)


async def test_an_external_http_server(model, nursery):
    app, tokens = (
        mcp_server.build().streamable_http_app(json_response=True, stateless_http=True),
        [],
    )

    async def watched(scope, receive, send):
        tokens.append(dict(scope.get("headers", ())).get(b"x-token"))
        if scope.get("method") == "GET":  # the optional stream of notices needs asyncio
            await send({"type": "http.response.start", "status": 405})
            await send({"type": "http.response.body"})
        else:
            await app(scope, receive, send)

    config = Config.from_mapping(bind=["127.0.0.1:0"], errorlog=None, graceful_timeout=0)
    [url] = await nursery.start(serve, watched, config)
    await check_adds(model, tc.McpHttpServer(f"{url}/mcp", {"X-Token": "abc"}))
    assert b"abc" in tokens


async def test_a_server_that_failed_is_visible(model, caplog):
    options = model.options(mcp_servers={"broken": tc.McpStdioServer("/no/such/program")})
    async with tc.open_session(options) as session:
        async with session.turn("Go.") as turn:
            [init] = [message async for message in turn if isinstance(message, tc.InitMessage)]
        [status] = await session.mcp_status()
    assert [(server.name, server.status) for server in init.mcp_servers] == [("broken", "failed")]
    assert (status.status, bool(status.error)) == ("failed", True)
    assert "'broken' failed" in caplog.text


@pytest.mark.parametrize("answered", [True, False])
async def test_elicitation(model, answered):
    async def fill(request):
        assert (request.server_name, request.message) == ("t", "Who are you?")
        assert "name" in request.requested_schema["properties"]
        return tc.ElicitationReply("accept", {"name": "you"})

    [result] = await results_of(
        model,
        ToolCall("mcp__t__greet"),
        mcp_servers={"t": STDIO},
        allowed_tools=["mcp__t"],
        on_elicitation=fill if answered else None,
    )
    assert ("Hello, you" if answered else "decline") in result.text


async def test_methods_of_two_objects_are_two_tools():
    @dataclasses.dataclass
    class Shop:
        town: str

        async def where(self, item: str) -> str:
            return f"{item} in {self.town}"

    tools = [tc.tool(name=town)(Shop(town).where) for town in ("east", "west")]
    fake = FakeCLI([[call("east", item="tea"), call("west", item="jam")], "Done"])
    async with tc.query("Go.", fake.options(python_tools=tools)) as turn:
        results = [m.content[0].text async for m in turn if isinstance(m, tc.UserMessage)]
    assert results == ["tea in east", "jam in west"]
