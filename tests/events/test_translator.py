import json

import jsonschema
import msgspec
import openai.types.responses
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openresponses_types import types as spec

import trio_claude as tc
from tests.support import ASSISTANT, FOREVER, RECORDINGS, RESULT, bash, decode, recording
from trio_claude import events as ev
from trio_claude.events._text import TextPicker
from trio_claude.testing import Crash, FakeCLI, HttpError, Thinking

SPEC = {
    next(iter(model.model_fields["type"].annotation)).value: model
    for name, model in vars(spec).items()
    if name.endswith("StreamingEvent")
}
OUR_SCHEMA = jsonschema.Draft202012Validator(ev.json_schema())


def translated(messages):
    events = list(ev.translate(messages))
    check_grammar(events)
    return events


def check_grammar(events, *, deltas_add_up=True):
    """created, then whole items one after another, then exactly one terminal event."""
    assert [event.sequence_number for event in events] == list(range(len(events)))
    first, *middle, last = events
    assert (first.type, first.response.output) == ("response.created", [])
    assert isinstance(last, ev.TerminalEvent)
    assert last.type == f"response.{last.response.status}"
    done, current = [], None
    for event in middle:
        assert event.output_index == len(done)
        if isinstance(event, ev.OutputItemAdded):
            assert current is None
            current, text = event.item, ""
        elif isinstance(event, ev.OutputItemDone):
            assert event.item.id == current.id
            assert event.item.status != "in_progress"
            done.append(event.item)
            current = None
        else:
            assert event.item_id == current.id
            text += getattr(event, "delta", "")
            whole = getattr(event, "text", getattr(event, "arguments", text))
            assert whole == text or not deltas_add_up
    assert current is None
    assert [item.id for item in last.response.output] == [item.id for item in done]
    assert len({item.id for item in done}) == len(done)


def items(events):
    def body(item):
        parts = getattr(item, "content", None)
        return (
            "".join(part.text for part in parts)
            if parts is not None
            else getattr(item, "name", None) or item.output
        )

    return [(item.type, item.status, body(item)) for item in events[-1].response.output]


@pytest.mark.parametrize("name", ["tool_loop", "tool_loop_whole"])
def test_an_agentic_turn_gives_the_same_items_streamed_or_whole(name):
    events = translated(recording(name))
    assert [(kind, text) for kind, _, text in items(events)] == [
        ("reasoning", "First, look."),
        ("message", "Let me check."),
        ("function_call", "Bash"),
        ("function_call_output", "found"),
        ("reasoning", ""),
        ("reasoning", "Now answer."),
        ("message", "It is there."),
    ]
    response = events[-1].response
    _, _, call, output, redacted, *_ = response.output
    assert {item.status for item in response.output} == {response.status} == {"completed"}
    assert json.loads(call.arguments) == {"command": "touch made && echo found"}
    assert (output.call_id, redacted.encrypted_content) == (call.call_id, "ZW5jcnlwdGVk")
    assert (response.usage.input_tokens, response.usage.total_tokens) == (200, 300)
    assert float(response.metadata["cost_usd"]) > 0


def test_reasoning_ends_before_text_begins():
    kinds = [event.type.removeprefix("response.") for event in translated(recording("tool_loop"))]
    assert kinds[:11] == [
        "created",
        *("output_item.added", "content_part.added", "reasoning.delta", "reasoning.delta"),
        *("reasoning.done", "content_part.done", "output_item.done"),
        *("output_item.added", "content_part.added", "output_text.delta"),
    ]


def test_a_turn_without_thinking_has_no_reasoning():
    events = translated(decode(ASSISTANT + RESULT))
    assert items(events) == [("message", "completed", "Hello")]
    assert not any("reasoning" in event.type for event in events)


@pytest.mark.parametrize("name", ["dropped_stream", "retried_without_streaming"])
def test_a_dropped_stream_is_incomplete_and_out_of_the_final_text(name):
    events = translated(recording(name))
    assert items(events) == [("message", "incomplete", ""), ("message", "completed", "Kept words")]
    lost = next(event.item for event in events if isinstance(event, ev.OutputItemDone))
    assert (lost.status, lost.content[0].text) == ("incomplete", "Lost words")
    assert events[-1].response.output_text == "Kept words"


def test_an_interrupt_is_incomplete_and_keeps_the_partial_text():
    events = translated(recording("interrupted_text"))
    assert events[-1].type == "response.incomplete"
    assert items(events) == [("message", "incomplete", "Cut short")]


def test_an_error_result_fails_and_its_text_is_no_message():
    [_, failed] = translated(recording("api_error"))
    assert (failed.response.error.code, failed.response.output) == ("api_error", [])
    assert "529" in failed.response.error.message


def test_subagent_output_stays_out():
    messages = recording("subagent")
    assert "Inner text." in [getattr(message, "text", None) for message in messages]
    kinds = [kind for kind, _, _ in items(translated(messages))]
    assert kinds == ["function_call", "function_call_output", "message"]


def test_whole_blocks_that_come_after_their_stream_are_not_doubled():
    messages = recording("tool_loop")
    whole = [m for m in messages if isinstance(m, tc.AssistantMessage)][:3]
    stop = next(i for i, m in enumerate(messages) if type(getattr(m, "event", 0)) is tc.MessageStop)
    before = [m for m in messages[: stop + 1] if m not in whole]
    late = [*before, *whole, *messages[stop + 1 :]]
    assert items(translated(late)) == items(translated(messages))


@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.stem)
def test_a_stream_cut_at_any_frame_still_ends_properly(path):
    messages = decode(path.read_bytes())
    end = next(i for i, message in enumerate(messages) if isinstance(message, tc.ResultMessage))
    for cut in range(end + 1):
        events = translated(messages[:cut])
        assert events[-1].type == "response.failed"
        SPEC["response.failed"].model_validate_json(msgspec.json.encode(events[-1]))
    for event in translated(messages):
        SPEC[event.type].model_validate_json(msgspec.json.encode(event))
        OUR_SCHEMA.validate(json.loads(msgspec.json.encode(event)))


EVERY_MESSAGE = [message for path in RECORDINGS for message in decode(path.read_bytes())]


@given(st.lists(st.sampled_from(EVERY_MESSAGE), max_size=40))
def test_any_order_of_messages_keeps_the_grammar(messages):
    check_grammar(list(ev.translate(messages)), deltas_add_up=False)


@given(st.text(st.sampled_from('\n\r\u2028\u2029\x85\x0b\x1c\0:" data event é')))
def test_text_cannot_break_the_sse_framing(text):
    frame = ev.to_sse(ev.OutputTextDelta(0, "id", 0, text)).decode()
    name, data, blank = frame.splitlines()
    assert (name, blank) == ("event: response.output_text.delta", "")
    assert json.loads(data.removeprefix("data: "))["delta"] == text


def test_the_openai_dialect_renames_only_the_event():
    event = ev.ReasoningDelta(0, "id", 0, "response.reasoning.delta")
    name, data, _ = ev.to_sse(event, dialect="openai").decode().splitlines()
    assert name == "event: response.reasoning_text.delta"
    assert json.loads(data[6:])["type"] == "response.reasoning_text.delta"
    assert json.loads(data[6:])["delta"] == event.delta
    with pytest.raises(ValueError, match="dialect"):
        ev.to_sse(event, dialect="other")


@pytest.mark.parametrize(
    ("reply", "kind"),
    [(["half", Crash(1, "private")], tc.ProcessError), (HttpError(400), tc.TurnFailedError)],
)
async def test_the_terminal_event_comes_before_the_error(reply, kind):
    events = []
    async with tc.query("Go.", FakeCLI([reply]).options()) as turn:
        with pytest.raises(kind):
            async for event in turn.events():
                events.append(event)
    check_grammar(events)
    assert events[-1].type == "response.failed"
    assert "private" not in events[-1].response.error.message


async def test_live_turns_with_the_real_cli(model):
    model.add(["Working", FOREVER], [Thinking("One."), bash("true")], [Thinking("Two."), "Done."])
    async with tc.open_session(model.options()) as session:
        events = []
        async with session.turn("Go.") as turn:
            async for event in turn.events():
                events.append(event)
                if isinstance(event, ev.OutputTextDelta):
                    await session.interrupt()
        check_grammar(events)
        assert events[-1].type == "response.incomplete"
        async with session.turn("Again.") as turn:
            response = await turn.response()
    assert [item.type for item in response.output] == [
        *("reasoning", "function_call", "function_call_output", "reasoning", "message")
    ]
    assert response.id != events[-1].response.id


async def test_events_refuse_a_turn_that_was_read_another_way():
    async with tc.query("Go.", FakeCLI().options()) as turn:
        await anext(turn)
        with pytest.raises(RuntimeError, match="already been read"):
            turn.events()


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("tool_loop", "Let me check.It is there."),
        ("tool_loop_whole", "Let me check.It is there."),
        ("retried_without_streaming", "Lost wordsKept words"),
        ("subagent", "Outer text."),
        ("lone_surrogate", "half \ufffd whole \U0001f600"),
        ("structured_output", '{"output_value":[1,2]}'),
        ("api_error", ""),
    ],
)
def test_text_stream_takes_each_piece_of_the_main_agents_text_once(name, text):
    assert "".join(map(TextPicker().pick, recording(name))) == text


@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.stem)
def test_the_openai_dialect_passes_that_clients_strict_models(path):
    adapter = pydantic.TypeAdapter(openai.types.responses.ResponseStreamEvent)
    for event in ev.translate(decode(path.read_bytes())):
        adapter.validate_json(ev.to_sse(event, "openai").partition(b"\ndata: ")[2], strict=True)


@pytest.mark.parametrize("how", ["supersedes", "retracted"])
def test_withdrawn_messages_are_no_part_of_the_response(how):
    gone = ["refused", "its-result"]
    messages = [
        tc.AssistantMessage("Kept. ", uuid="kept"),
        tc.AssistantMessage("Refused. ", uuid="refused"),
        tc.UserMessage([tc.ToolResultBlock("t", "private")], uuid="its-result"),
        tc.AssistantMessage("Answer.", supersedes=gone if how == "supersedes" else None),
        tc.ModelFallbackMessage(
            "model_refusal_fallback", retracted_message_uuids=gone * (how == "retracted")
        ),
        tc.ResultMessage(result="Answer.", num_turns=1),
    ]
    *_, last = ev.translate(decode(b"".join(map(tc.encode, messages))))
    assert last.response.output_text == "Kept. Answer."
    assert "private" not in repr(last)
