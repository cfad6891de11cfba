"""What the gateway passes on and what it refuses, and how its streams end."""

import gzip
import os
import sys
from contextlib import AsyncExitStack, suppress
from functools import partial

import pytest
import trio
import trio.testing

import trio_claude as tc
from tests.gateway.helpers import KEY, Agent, Site, read_request, serving
from tests.servers import free_port
from tests.support import FOREVER, bash, first_delta, until
from trio_claude.gateway import Gateway
from trio_claude.launchers import Remote
from trio_claude.testing import (
    Delay,
    Disconnect,
    HttpError,
    ToolCall,
    assert_no_leaks,
    open_scripted_model,
)

LINKS = pytest.mark.parametrize(
    "launcher", [None, Remote(["env", "-i"], sys.executable)], ids=["local", "link"]
)


@pytest.fixture
async def api(nursery, options):
    """An upstream that answers anything, and a function that opens a session on it."""
    site = Site()
    async with serving(site) as port:
        yield (
            site,
            lambda **more: tc.open_session(
                options(Gateway(None, f"http://127.0.0.1:{port}/base", **more))
            ),
        )


async def test_only_the_messages_api_is_served_and_only_to_its_session(api):
    site, open_session = api
    async with open_session() as session, open_session() as other:
        agent, stranger = Agent(session), Agent(other).placeholder
        for target in (
            *("/v1/files", "/v1/messages/batches", "/v1/messages/../files", "/v1/messages?x=1"),
            *(
                "/v1/messages/",
                "//v1/messages/x",
                "http://127.0.0.1/v1/messages",
                "/api/hello",
                "*",
            ),
        ):
            assert await agent.status(target) == 404
        for method in ("GET", "DELETE", "HEAD", "CONNECT"):
            assert await agent.status(method=method) == 404
        for key in (None, "", "sk-ant-the-attackers", stranger):
            assert await agent.status(x_api_key=key) == 403
        assert await agent.status(f"/{stranger}/v1/messages", x_api_key=None) == 403
        assert await agent.status(content_length="many") == 400
        assert site.requests == []
        assert os.stat(os.path.dirname(agent.socket)).st_mode & 0o077 == 0
        for target in ("/v1/messages?beta=true", "/v1/messages/count_tokens"):
            assert await agent.status(target) == 200
    targets = [request.target for request, _ in site.requests]
    assert targets == [b"/base/v1/messages?beta=true", b"/base/v1/messages/count_tokens"]


async def test_any_credential_is_replaced(api):
    site, open_session = api
    theirs = dict.fromkeys(("x_api_key", "authorization", "cookie", "api_key", "host"), "theirs")
    async with open_session() as session:
        agent = Agent(session)
        assert await agent.status(f"/{agent.placeholder}/v1/messages", **theirs) == 200
    [(request, _)] = site.requests
    assert (b"theirs" in dict(request.headers).values(), dict(request.headers)[b"x-api-key"]) == (
        False,
        KEY.encode(),
    )


async def test_a_body_has_a_limit(api, monkeypatch):
    site, open_session = api
    async with open_session() as session:
        agent = Agent(session)
        assert b"33,554,432 bytes" in await agent.call(content_length=2**25 + 1)
        monkeypatch.setattr("trio_claude.gateway._api.LARGEST_BODY", 1000)
        monkeypatch.setattr("trio_claude.gateway._api._MOST_HELD", 1500)
        chunked = {"content_length": None, "transfer_encoding": "chunked"}
        assert await agent.status(body=b"3e9\r\n" + b"x" * 1001, **chunked) == 413
        async with await agent.open(body=b"x" * 999, content_length=1000):
            await agent.status("/v1/files")  # by when the first has been read
            assert await agent.status(body=b"x" * 1000) == 503
        await agent.status("/v1/files")
        assert (len(site.requests), await agent.status(body=b"x" * 1000)) == (0, 200)


async def test_an_error_reaches_the_cli_unchanged(api):
    site, open_session = api
    head = b"429 Too Many Requests\r\nRetry-After: 7\r\nanthropic-ratelimit-tokens-remaining: 0"
    site.response = Site(
        body := gzip.compress(b"{}"), head + b"\r\ncontent-encoding: gzip"
    ).response
    async with open_session() as session:
        response = await Agent(session).call()
    assert (head in response, response.endswith(body)) == (True, True)


async def test_the_cli_waits_as_the_api_says_and_retries_a_broken_stream(model, options):
    model.add(
        HttpError(429, headers={"retry-after": "1"}), ["Lost", Delay(0.2), Disconnect()], "Kept."
    )
    async with tc.query("Go.", options()) as turn:
        retries = [m async for m in turn if isinstance(m, tc.ApiRetryMessage)]
    assert (retries[0].retry_delay_ms >= 1000, turn.result.text.endswith("Kept.")) == (True, True)


async def test_an_api_that_is_down_is_named_and_may_be_retried(options):
    with pytest.raises(tc.TurnFailedError, match=r"(?s)could not connect to 127.*Try again later"):
        await tc.ask(
            "Go.", options(Gateway(base_url=f"http://127.0.0.1:{free_port()}"), max_retries=0)
        )


async def test_past_max_requests_the_turn_fails_clearly(options, model):
    model.add(*[bash("true")] * 3)
    async with tc.open_session(options(Gateway(max_requests=2))) as session:
        for _ in range(2):
            with pytest.raises(
                tc.TurnFailedError, match=r"2 requests that Gateway\(max_requests"
            ) as caught:
                await session.ask("Go.")
    assert (len(model.requests), "API key" in str(caught.value)) == (2, False)


async def test_each_job_of_a_reused_cli_has_its_own_max_requests(options):
    async with tc.open_pool(options(Gateway(max_requests=1)), size=1, reuse=True) as pool:
        assert len(await pool.map(["a", "b", "c"])) == 3


async def test_an_interrupt_closes_the_upstream_request(options, place):
    async def then(request):
        if request.prompt.endswith("After."):
            return "Fine."
        try:
            await trio.sleep_forever()
        finally:
            closed.set()

    closed = trio.Event()
    async with open_scripted_model([["Half", FOREVER]], then=then) as model:
        async with tc.open_session(options(Gateway(base_url=model.url), **place)) as session:
            async with session.turn("Streams.") as turn:
                await first_delta(turn)  # so it came before the reply's end
            async with session.turn("Hangs."):
                await until(lambda: len(model.requests) == 2)
            await closed.wait()
            assert (await session.ask("After.")).text == "Fine."


@LINKS
@pytest.mark.parametrize("hangs", ["before", "midway", "handshake"])
async def test_a_hung_upstream_leaves_nothing_behind(options, launcher, hangs):
    async def upstream(stream):
        await (stream.receive_some() if hangs == "handshake" else read_request(stream))
        if hangs == "midway":
            await stream.send_all(
                b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n1\r\n:\r\n"
            )
            await trio.sleep(0.1)
        scope.cancel()
        with suppress(trio.BrokenResourceError):
            await stream.receive_some()
        await stream.aclose()
        closed.set()

    closed, scheme = trio.Event(), "https" if hangs == "handshake" else "http"
    async with serving(upstream) as port, assert_no_leaks():
        with trio.CancelScope() as scope:
            gateway = Gateway(base_url=f"{scheme}://127.0.0.1:{port}")
            await tc.ask("Go.", options(gateway, launcher=launcher))
        await closed.wait()
        await trio.testing.wait_all_tasks_blocked()


@LINKS
async def test_a_slow_reader_holds_back_its_own_stream_alone(options, launcher):
    async def upstream(stream):
        nonlocal sent
        _, body = await read_request(stream)
        if body != b"flood":
            return await stream.send_all(Site(body).response)
        await stream.send_all(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n" % total)
        while sent < total:
            await stream.send_all(b"x" * 2**16)
            sent += 2**16

    sent, total, large = 0, 2**26, os.urandom(3_000_000)
    async with serving(upstream) as port:
        gateway = Gateway(base_url=f"http://127.0.0.1:{port}")
        async with tc.open_session(options(gateway, launcher=launcher)) as session:
            async with await Agent(session).open(body=b"flood") as unread:
                before = -1
                while before != (before := sent) or not sent:
                    assert (await Agent(session).call(body=large)).endswith(large)
                    await session.mcp_status()
                assert sent < total / 2
                assert sum([len(data) async for data in unread]) > total


async def test_a_reader_that_leaves_while_it_is_behind_closes_the_upstream_request(options):
    async def upstream(stream):
        await read_request(stream)
        await stream.send_all(b"HTTP/1.1 200 OK\r\n\r\n")
        try:
            while True:
                await stream.send_all(bytes(2**16))
                sent.append(1)
        finally:
            closed.set()

    sent, before, closed = [], None, trio.Event()
    async with serving(upstream) as port:
        async with tc.open_session(
            options(Gateway(base_url=f"http://127.0.0.1:{port}"))
        ) as session:
            async with await Agent(session).open():
                while before != (before := len(sent)) or not sent:
                    await session.mcp_status()
            await closed.wait()


async def test_a_deferred_call_goes_on_through_the_gateway(model, options, place):
    answers = [tc.Defer(), tc.Allow()]
    model.add(bash("echo $ANTHROPIC_API_KEY"), "Done.")
    hook = tc.Hook("PreToolUse", lambda call: answers.pop(0))
    async with tc.open_session(options(hooks=[hook], **place)) as session:
        assert (await session.ask("Go.")).deferred
        async with session.continue_turn() as turn:
            assert (await turn.wait()).text == "Done."
    assert model.requests[-1].tool_results[0].text.startswith("gateway-placeholder")


async def test_a_long_tmpdir_leaves_room_for_the_socket(options, tmp_path, monkeypatch):
    (deep := tmp_path / ("x" * 80)).mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(deep))
    assert (await tc.ask("Go.", options())).text == "Go."


async def test_a_cancelled_sessions_edits_are_undone(model, options, place):
    new = model.cwd / "new"
    model.add(ToolCall("Write", {"file_path": "new", "content": "x"}), FOREVER)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(partial(tc.ask, "Go.", options(**place), rewind_on_failure=True))
        await until(lambda: len(model.requests) == 2 and new.exists())
        nursery.cancel_scope.cancel()
    assert not new.exists()


async def test_only_so_many_connections_are_served_at_once(api, monkeypatch):
    monkeypatch.setattr("trio_claude.gateway._extension._MOST_CONNECTIONS", 2)
    async with api[1]() as session, AsyncExitStack() as stack:
        for _ in range(3):
            last = await stack.enter_async_context(
                await trio.open_unix_socket(Agent(session).socket)
            )
        with trio.fail_after(20):  # which is less than a silent client is given
            assert await last.receive_some() == b""
