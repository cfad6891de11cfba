import contextlib
import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support import ASSISTANT, RECORDINGS, RESULT, decode, line
from trio_claude import (
    AssistantMessage,
    BufferLimitError,
    Decoder,
    JSONDecodeError,
    MessageParseError,
    ResultMessage,
    StreamError,
    TextBlock,
    encode,
)

HELLO = AssistantMessage([TextBlock("Hello")])
CAPTURES = [path.read_bytes() for path in RECORDINGS]


def said(escaped):
    return b'{"type":"assistant","message":{"content":"%b"}}\n' % escaped


def outcomes(chunks, **limits):
    """Every message and error, reading on after each error."""
    decoder, seen = Decoder(**limits), []
    for chunk in [*chunks, b"\n"]:
        while True:
            try:
                seen += decoder.feed(chunk)
                break
            except StreamError as error:
                seen += [*error.preceding, type(error)]
                chunk = b""
    return seen


def cut(data, positions):
    edges = sorted(position % (len(data) + 1) for position in positions)
    return [data[a:b] for a, b in zip([0, *edges], [*edges, len(data)], strict=True)]


def test_minimal_lines_decode():
    assistant, result = decode(ASSISTANT + RESULT)
    assert assistant == HELLO
    assert isinstance(result, ResultMessage)
    assert (result.text, result.num_turns, result.total_cost_usd) == ("Done", 1, 0.01)
    assert (result.usage.input_tokens, result.usage.output_tokens) == (100, 50)
    assert not result.is_error


@given(st.sampled_from(CAPTURES), st.lists(st.integers(0, 10**6), max_size=40))
def test_any_chunking_gives_the_same_messages(capture, positions):
    pieces, whole = outcomes(cut(capture, positions)), decode(capture)
    assert pieces == whole
    assert [m.raw for m in pieces] == [m.raw for m in whole]


@given(
    st.lists(st.sampled_from([ASSISTANT, RESULT, b"{bad\n", b"\r\n", b"noise", b"x" * 200])),
    st.lists(st.integers(0, 10**4), max_size=20),
)
def test_any_chunking_gives_the_same_errors(parts, positions):
    data = b"".join(parts)
    assert outcomes(cut(data, positions), max_line_bytes=130) == outcomes(
        [data], max_line_bytes=130
    )


def test_one_byte_at_a_time_keeps_multibyte_text():
    data = said("é€😀".encode())
    assert [m.text for m in outcomes(data[i : i + 1] for i in range(len(data)))] == ["é€😀"]


@pytest.mark.parametrize(
    "data",
    [
        ASSISTANT.replace(b"\n", b"\r\n") * 2,
        b"\n \r\n" + ASSISTANT + b"\n\n" + ASSISTANT,
        ASSISTANT.strip() * 2,
        ASSISTANT.strip() + b" \t" + ASSISTANT,
        ASSISTANT + ASSISTANT.strip(),
        b"\xef\xbb\xbf" + ASSISTANT + b"  " + ASSISTANT,
    ],
    ids=["crlf", "blank", "joined", "spaced", "no-newline", "bom"],
)
def test_other_framings_decode(data):
    messages = decode(data)
    assert messages == [HELLO, HELLO]
    assert [m.raw for m in messages] == [ASSISTANT.strip()] * 2


@pytest.mark.parametrize(
    ("escaped", "text"),
    [
        (rb"a\ud83d", "a\ufffd"),
        (rb"\uDE00b", "\ufffdb"),
        (rb"\ud83d\ud83d\ude00", "\ufffd😀"),
        (rb"\\ud83d \ud83d", "\\ud83d \ufffd"),
        (rb"\\\ud83d", "\\\ufffd"),
    ],
)
def test_lone_surrogates_become_replacement_characters(escaped, text):
    [message] = decode(said(escaped))
    assert message.text == text
    assert message.data["message"]["content"] == text


def test_lines_that_are_not_objects_are_logged_and_skipped(caplog):
    assert decode(b"npm warn old\n[1]\n42\n" + ASSISTANT) == [HELLO]
    assert "npm warn old" in caplog.text


def test_control_and_lifecycle_frames_are_left_out():
    frames = [
        {"type": "control_request", "request_id": "1", "request": {"subtype": "x"}},
        {"type": "control_response", "response": {"subtype": "success", "request_id": "1"}},
        {"type": "control_cancel_request", "request_id": "1"},
        {"type": "command_lifecycle", "command_uuid": "u", "state": "queued"},
        {"type": "keep_alive"},
    ]
    assert decode(b"".join(map(line, frames)) + ASSISTANT) == [HELLO]


@pytest.mark.parametrize(
    ("bad", "kind"),
    [
        (b'{"type":"assistant","message":', JSONDecodeError),
        (b'{"type":"result","total_cost_usd":NaN}', JSONDecodeError),
        (b'{"a":' + b"[" * 100_000 + b"]" * 100_000 + b"}", JSONDecodeError),
        (said(b"\xff").strip(), JSONDecodeError),
        (b'{"type":"assistant"}', MessageParseError),
        (b'{"type":"assistant","message":{"content":7}}', MessageParseError),
        (b'{"type":"user","message":{"content":[7]}}', MessageParseError),
        (b'{"type":"stream_event"}', MessageParseError),
        (b'{"type":"system"}', MessageParseError),
    ],
    ids=lambda value: getattr(value, "__name__", "line"),
)
def test_bad_line_raises_with_its_data_and_loses_no_neighbour(bad, kind):
    decoder = Decoder()
    with pytest.raises(kind) as caught:
        decoder.feed(ASSISTANT + bad + b"\n" + RESULT)
    assert caught.value.data == bad
    assert caught.value.preceding == [HELLO]
    assert len(str(caught.value)) < 600
    assert [m.text for m in decoder.close()] == ["Done"]


def test_object_before_garbage_on_its_line_is_kept():
    assert outcomes([ASSISTANT.strip() + b" oops\n"]) == [HELLO, JSONDecodeError]


def test_half_a_last_line_raises_at_close():
    decoder = Decoder()
    assert decoder.feed(ASSISTANT[:30]) == []
    with pytest.raises(JSONDecodeError):
        decoder.close()


def test_limit_is_exact():
    size = len(ASSISTANT) - 1
    assert outcomes([ASSISTANT], max_line_bytes=size) == [HELLO]
    assert outcomes([ASSISTANT], max_line_bytes=size - 1) == [BufferLimitError]


def test_endless_line_is_refused_before_memory_grows():
    limit, chunk = 1_000_000, b"x" * 10_000
    decoder, errors = Decoder(max_line_bytes=limit), []
    tracemalloc.start()
    try:
        for count in range(1, 2000):
            try:
                decoder.feed(chunk)
            except BufferLimitError as error:
                errors.append((count, len(error.data)))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert errors == [(101, limit)]
    assert peak < 1.3 * limit
    assert decoder.feed(b"\n" + ASSISTANT) == [HELLO]


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=5,
)
FRAMES = [json.loads(each) for capture in CAPTURES for each in capture.splitlines()]


def mutated(value, data):
    if isinstance(value, dict | list) and value and data.draw(st.integers(0, 5)):
        copy = value.copy()
        key = data.draw(st.sampled_from(list(copy) if isinstance(copy, dict) else range(len(copy))))
        copy[key] = mutated(copy[key], data)
        return copy
    return data.draw(JSON)


def check_only_our_errors(data):
    messages = []
    with contextlib.suppress(StreamError):
        messages = decode(data)
    assert decode(b"".join(map(encode, messages))) == messages


@pytest.mark.parametrize("kind", sorted({frame["type"] for frame in FRAMES}))
@given(st.data())
def test_fuzzed_values_raise_only_our_errors(kind, data):
    frame = data.draw(st.sampled_from([frame for frame in FRAMES if frame["type"] == kind]))
    check_only_our_errors(line(mutated(frame, data)))


@given(st.sampled_from(FRAMES), st.integers(0, 10**4), st.integers(0, 9), st.binary(max_size=6))
def test_fuzzed_bytes_raise_only_our_errors(frame, position, dropped, inserted):
    data = line(frame)
    position %= len(data)
    check_only_our_errors(data[:position] + inserted + data[position + dropped :])


@pytest.mark.parametrize("depth", [200, 450, 900, 990, 2000])
@pytest.mark.parametrize("kind", ["assistant", "new"])
def test_nesting_near_the_recursion_limit_raises_only_our_errors(depth, kind):
    nested = b'[{"type":"new","content":' * (depth // 2) + b"1" + b"}]" * (depth // 2)
    data = b'{"type":"%b","message":{"content":%b}}\n' % (kind.encode(), nested)
    [outcome] = outcomes([data])
    assert outcome is JSONDecodeError or outcome.raw == data.strip()


ODD = [None, "soon", 1.5, [7], {"a": 1}, True]


def variations(value):
    """Each copy of a JSON value with one part replaced by something odd."""
    for key in value if isinstance(value, dict) else range(min(len(value), 1)):
        inner = variations(value[key]) if isinstance(value[key], dict | list) else ()
        for path, new in [*(((), odd) for odd in ODD), *inner]:
            copy = value.copy()
            copy[key] = new
            yield (key, *path), copy


def test_only_a_field_that_gives_a_frame_its_meaning_can_end_the_stream():
    frames = [message.data for path in RECORDINGS for message in decode(path.read_bytes())]
    kinds = {(f["type"], f.get("subtype"), str(f.get("event", {}).get("type"))): f for f in frames}
    fatal = set()
    for frame in kinds.values():
        for path, odd in variations(frame):
            try:
                decode(json.dumps(odd).encode())
            except MessageParseError:
                fatal.add((frame["type"], *(key for key in path if key != 0)))
    spoken = [("message",), ("message", "content"), ("message", "content", "type")]
    assert fatal == {
        *((kind, *path) for kind in ("user", "assistant") for path in spoken),
        *[("stream_event", "event"), ("stream_event", "event", "type"), ("system", "subtype")],
    }


def test_an_odd_optional_field_counts_as_absent():
    limit, result, init = decode(
        b'{"type":"rate_limit_event","rate_limit_info":{"status":"rejected","resetsAt":"soon"}}'
        b'{"type":"result","num_turns":1.5,"is_error":"yes","usage":{"input_tokens":[],'
        b'"output_tokens":3},"user_message_uuids":[1,"u"]}'
        b'{"type":"system","subtype":"init","model":"m","tools":7}'
    )
    assert (limit.rate_limit_info.status, limit.rate_limit_info.resets_at) == ("rejected", None)
    assert (result.num_turns, result.usage.output_tokens, result.is_error) == (0, 3, True)
    assert (result.user_message_uuids, init.model, init.tools) == (["u"], "m", [])


@pytest.mark.parametrize(
    "noise",
    [b"\x1b[0m", b"\x1b[?25l\x1b[2K\r", b"\x1b]0;{title}\x07", b"\x1b]8;;\x1b\\", b"\x1b(B"],
)
def test_terminal_escapes_around_a_frame_lose_nothing(noise):
    assert decode(noise + RESULT.strip() + noise + b"\n") == decode(RESULT)


@given(st.lists(st.sampled_from(["\\", "\ud83d", "\ude00", "u", "ud83d", "é", '"'])).map("".join))
def test_lone_surrogates_are_mended_and_nothing_else_is(text):
    [message] = decode(json.dumps({"type": "user", "message": {"content": text}}).encode())
    assert message.text == text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
