"""Spans, with the real OpenTelemetry SDK and the real CLI."""

import asyncio
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import trio
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes

import trio_claude as tc
from tests.support import FOREVER, bash, run_python, until
from trio_claude import aio
from trio_claude.testing import Emit, FakeCLI, HttpError, StructuredOutput, ToolCall

CAPTURE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
JOB = ToolCall("Agent", {"description": "job", "prompt": "Inner."})


@pytest.fixture
def provider():
    provider = TracerProvider()
    exporter = InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    provider.spans = exporter.get_finished_spans
    return provider


def defers_once():
    verdicts = iter([tc.Defer(), tc.Allow()])
    return [tc.Hook("PreToolUse", lambda call: next(verdicts))]


def paths(spans):
    by_id = {span.context.span_id: span for span in spans}

    def path(span):
        return f"{path(by_id[span.parent.span_id])} > {span.name}" if span.parent else span.name

    return {path(span): span for span in spans}


@pytest.mark.parametrize("face", ["trio", "aio"])
def test_one_trace_has_the_request_its_turn_its_tools_and_its_subagents(model, provider, face):
    tracer = provider.get_tracer("test")

    async def lookup(word: str) -> str:
        with tracer.start_as_current_span("query"):
            return "hunter2"

    async def request(library):
        options = model.options(tracing=provider, python_tools=[lookup])
        async with library.open_session(options) as session:
            with tracer.start_as_current_span("request"):
                return await session.ask("hunter2")

    model.add([ToolCall("mcp__python__lookup", {"word": "hunter2"}), JOB], bash("echo in"))
    model.add("Inner done.", "hunter2")
    result = trio.run(request, tc) if face == "trio" else asyncio.run(request(aio))
    spans = paths(provider.spans())
    assert set(spans) >= {
        "request > invoke_agent > execute_tool mcp__python__lookup > query",
        "request > invoke_agent > execute_tool Agent > invoke_agent general-purpose"
        " > execute_tool Bash",
    }
    turn = spans["request > invoke_agent"].attributes
    assert turn["gen_ai.conversation.id"] == result.session_id
    assert turn["gen_ai.response.model"] == model.requests[0].model
    assert (turn["gen_ai.usage.output_tokens"], turn["gen_ai.usage.cost"]) == (200, result.cost_usd)
    assert "hunter2" not in str([dict(span.attributes) for span in spans.values()])


async def test_a_cancelled_session_closes_every_span(model, provider):
    model.add(bash("touch busy; sleep 300"))
    async with trio.open_nursery() as nursery:
        nursery.start_soon(tc.ask, "Go.", model.options(tracing=provider, allowed_tools=["Bash"]))
        await until((model.cwd / "busy").exists)
        nursery.cancel_scope.cancel()
    assert set(paths(provider.spans())) == {"invoke_agent", "invoke_agent > execute_tool Bash"}


async def test_each_turn_counts_its_own_tokens_and_its_subagents(model, provider):
    model.add(*[JOB, "Inner done.", "Done."] * 3)
    options = model.options(tracing=provider)
    async with tc.open_session(options) as session:
        for prompt in ("a", "b", "/clear", "c"):
            await session.ask(prompt, expand=True)
    await tc.ask("d", options.replace(resume=session.session_id))
    turns = [span.attributes for span in provider.spans() if span.parent is None]
    assert [turn["gen_ai.usage.output_tokens"] for turn in turns] == [150, 150, 0, 150, 50]
    assert [turn["gen_ai.usage.input_tokens"] for turn in turns] == [300, 300, 0, 300, 100]


@pytest.mark.parametrize("key", ["modelUsage", "model_usage_since_last_result"])
async def test_cached_and_thinking_tokens_are_counted_over_all_models(provider, key):
    names = ("input", "output", "cacheReadInput", "cacheCreationInput", "thinking")
    usage = {f"{name}Tokens": 10**n for n, name in enumerate(names)}
    result = {"type": "result", "result": "Done.", "num_turns": 1, key: dict.fromkeys("ab", usage)}
    await tc.ask("Go.", FakeCLI([[Emit(result), FOREVER]]).options(tracing=provider))
    counts = {k: n for k, n in provider.spans()[0].attributes.items() if k.endswith("_tokens")}
    assert counts == {
        "gen_ai.usage.input_tokens": 2202,
        "gen_ai.usage.output_tokens": 20,
        "gen_ai.usage.cache_read.input_tokens": 200,
        "gen_ai.usage.cache_write.input_tokens": 2000,
        "gen_ai.usage.cache_creation.input_tokens": 2000,
        "gen_ai.usage.reasoning.output_tokens": 20000,
    }


async def test_names_and_messages_follow_the_conventions(model, provider, monkeypatch):
    monkeypatch.setenv(CAPTURE, "SPAN_AND_EVENT")
    model.add(JOB, "Inner done.", StructuredOutput(7))
    result = await tc.ask("Go.", model.options(tracing=provider, output_type=int))
    spans = {span.name: span.attributes for span in provider.spans()}
    used = {name for attributes in spans.values() for name in attributes}
    known = {value for value in vars(gen_ai_attributes).values() if isinstance(value, str)}
    # The first is the conventions' too, but newer than their Python package.
    assert used - known <= {"gen_ai.usage.cache_write.input_tokens", "gen_ai.usage.cost"}
    assert {each["gen_ai.conversation.id"] for each in spans.values()} == {result.session_id}
    assert spans["invoke_agent"]["gen_ai.output.type"] == "json"
    inner = spans["invoke_agent general-purpose"]
    [task], [answer] = (json.loads(inner[f"gen_ai.{way}.messages"]) for way in ("input", "output"))
    assert task == {"role": "user", "parts": [{"type": "text", "content": "Inner."}]}
    assert answer["finish_reason"] == "end_turn"
    assert "Inner done." in answer["parts"][0]["content"]
    assert "gen_ai.tool.call.result" in spans["execute_tool Agent"].keys() - inner.keys()


@pytest.mark.parametrize(
    "mode", ["true", "SPAN_ONLY", "span_and_event", "EVENT_ONLY", "NO_CONTENT", "false"]
)
async def test_content_is_on_spans_only_in_the_modes_that_say_so(provider, monkeypatch, mode):
    monkeypatch.setenv(CAPTURE, mode)
    await tc.ask("kumquat", FakeCLI().options(tracing=provider))
    found = str(dict(provider.spans()[0].attributes)).count("kumquat")
    assert found == (0 if mode in ("EVENT_ONLY", "NO_CONTENT", "false") else 2)


async def test_a_failure_has_its_type(provider):
    with pytest.raises(tc.TurnFailedError):
        await tc.ask("kumquat", FakeCLI([HttpError(400)]).options(tracing=provider))
    [span] = provider.spans()
    assert (span.attributes["error.type"], span.status.is_ok) == ("TurnFailedError", False)


async def test_the_clis_own_spans_join_each_turns_trace(model, provider):
    received = []

    def calls():
        return [int.from_bytes(span.trace_id) for span in received if "llm_request" in span.name]

    class Receiver(BaseHTTPRequestHandler):
        def do_POST(self):
            body = b""
            if length := self.headers["content-length"]:
                body = self.rfile.read(int(length))
            while not length and (size := int(self.rfile.readline(), 16)):
                body += self.rfile.read(size + 2)[:-2]
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans:
                received.extend(span for scope in resource.scope_spans for span in scope.spans)
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Receiver) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        env = {
            "CLAUDE_CODE_ENABLE_TELEMETRY": "1",
            "CLAUDE_CODE_ENHANCED_TELEMETRY_BETA": "1",
            "OTEL_TRACES_EXPORTER": "otlp",
            "OTEL_TRACES_EXPORT_INTERVAL": "100",
            "OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf",
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
        }
        try:
            model.add("One.", bash("true"), "Two.")
            options = model.options(tracing=provider, env=env, hooks=defers_once())
            async with tc.open_session(options) as session:
                for prompt in "ab":
                    await session.ask(prompt)
                await until(lambda: len(calls()) == 2)
                async with session.continue_turn() as turn:
                    await turn.wait()
                await session.ask("c")
                await until(lambda: len(calls()) == 4)
        finally:
            server.shutdown()
    assert calls() == [span.context.trace_id for span in provider.spans() if not span.parent]
    assert len(set(calls())) == 4


@pytest.mark.parametrize("run", range(8))  # trio shuffles the writer and the restart
async def test_the_next_cli_reads_no_line_that_was_for_the_last(provider, caplog, run):
    """The trace's parent is sent just before going on. The hooks must be the first it hears of."""
    fake, env = FakeCLI([bash("true"), "Done."]), {"CLAUDE_CODE_ENABLE_TELEMETRY": "1"}
    options = fake.options(tracing=provider, env=env, hooks=defers_once())
    async with tc.open_session(options) as session:
        await session.ask("Go.")
        caplog.set_level("DEBUG", "trio_claude")
        last = f"{session.pid} < "
        async with session.continue_turn() as turn:
            await turn.wait()
    sent = [line for line in caplog.messages if " < " in line and not line.startswith(last)]
    assert sent[0].endswith(" initialize")


async def test_a_call_that_is_deferred_or_interrupted_has_not_failed(model, provider):
    model.add(bash("touch began; sleep 60"))
    async with tc.open_session(model.options(tracing=provider, hooks=defers_once())) as session:
        await session.ask("Go.")
        async with session.continue_turn():
            await until((model.cwd / "began").exists)
    errors = [span.attributes.get("error.type") for span in provider.spans()]
    assert errors == [None] * 4


async def test_a_call_that_goes_on_has_a_span_in_the_turn_that_runs_it(model, provider):
    def lookup() -> str:
        with provider.get_tracer("test").start_as_current_span("query"):
            return "found"

    model.add(ToolCall("mcp__python__lookup", {}), "Done.")
    options = model.options(tracing=provider, python_tools=[lookup], hooks=defers_once())
    async with tc.open_session(options) as session:
        await session.ask("Go.")
        async with session.continue_turn() as turn:
            await turn.wait()
    query = paths(provider.spans())["invoke_agent > execute_tool mcp__python__lookup > query"]
    assert query.context.trace_id == provider.spans()[-1].context.trace_id


async def test_the_core_loads_no_optional_part(model):
    program = "import sys, trio_claude; print(*sys.modules)"
    loaded = (await run_python(model, "-c", program))[1].split()
    parts = ("asyncio", "opentelemetry", "sqlite3", "_portal", "conversations", "launchers")
    parts += ("_pool", "recorder", "tracing", "undo")
    assert [name for name in loaded if set(name.split(".")) & set(parts)] == []
