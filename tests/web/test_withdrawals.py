"""What each protocol sends when the CLI takes a block back. There is no I/O."""

import pytest

import trio_claude as tc
from tests.support import decode, line, recording
from tests.web.serving import events_in
from trio_claude.chats._view import View
from trio_claude.web._answer import answers_in
from trio_claude.web.ag_ui._stream import RunEvents
from trio_claude.web.vercel._stream import encoder_for

CALL = {"type": "tool_use", "id": "toolu_1", "name": "Bash", "input": {}}


def event(kind, **fields):
    return line({"type": "stream_event", "event": {"type": kind, **fields}})


def reply(id):
    return event("message_start", message={"id": id})


def streamed(kind, *pieces):
    start = event("content_block_start", index=0, content_block={"type": kind, kind: ""})
    deltas = ({"type": f"{kind}_delta", kind: piece} for piece in pieces)
    return start + b"".join(event("content_block_delta", index=0, delta=each) for each in deltas)


def whole(id, block, **more):
    block = {"type": "text", "text": block} if isinstance(block, str) else block
    return line({"type": "assistant", "message": {"id": id, "content": [block]}, **more})


def sent(encoder, messages):
    prompt = tc.UserMessage("Hi", uuid="u")
    [answer] = answers_in(View([prompt], [], {}), encoder)
    for message in messages:
        answer.reader.feed(message)
    answer.finish([])
    encoder.finish(None)
    return events_in(encoder.take().decode())


def brief(version, *frames):
    """The chunks between the first step's start and the last one's finish."""

    def word(chunk):
        marked = "!" if "providerMetadata" in chunk else ""
        return chunk.get("delta") or chunk["type"].removeprefix("text-") + marked

    chunks = sent(encoder_for(version), decode(b"".join(frames)))
    open_ids = set()
    for chunk in (each for each in chunks if "id" in each):
        assert (chunk["id"] in open_ids) != chunk["type"].endswith("-start") or version == 7
        (open_ids.discard if chunk["type"].endswith("-end") else open_ids.add)(chunk["id"])
    return " ".join(map(word, chunks[2:-2])).replace("finish-step start-step", "|")


CUT_OFF = reply("1") + streamed("text", "ab", "c") + reply("2")


@pytest.mark.parametrize(
    ("retry", "rest"),
    [
        (streamed("text", "a", "bcd", "e"), "d e end"),
        (streamed("text", "abc"), "end"),
        (whole("2", "abcd"), "d end"),
        (streamed("text", "a", "x", "y"), "end! | start ax y end"),
        (streamed("text", "ab"), "end! | start ab end"),
        (streamed("text", "ab") + reply("3") + streamed("text", "abcd"), "d end"),
        (streamed("thinking", "abc"), "end! | reasoning-start abc reasoning-end"),
        (b"", "end!"),
    ],
)
def test_version_6_goes_on_where_a_retry_repeats_and_marks_what_it_does_not(retry, rest):
    assert brief(6, CUT_OFF, retry) == f"start ab c {rest}"


def test_version_6_fails_a_withdrawn_call():
    started = event("content_block_start", index=0, content_block=CALL)
    assert brief(6, reply("1"), started, reply("2")) == "tool-input-start tool-output-error"


def test_an_empty_block_is_not_shown_and_a_call_is_shown_once():
    chunks = brief(6, whole("1", ""), whole("1", CALL), whole("1", CALL))
    assert chunks == "tool-input-start tool-input-delta tool-input-available tool-output-error"


def test_version_7_resets_the_step_and_sends_again_what_stays_of_it():
    result = {"content": [{"type": "tool_result", "tool_use_id": "toolu_1", "content": "ok"}]}
    kept = whole("1", "kept") + whole("1", CALL) + line({"type": "user", "message": result})
    once = "start kept end tool-input-start tool-input-delta tool-input-available"
    once += " tool-output-available"
    chunks = brief(7, reply("1"), kept, streamed("text", "lost"), reply("2"), whole("2", "new"))
    assert chunks == f"{once} start lost reset-step {once} | start new end"


def test_version_7_leaves_a_later_step_alone():
    earlier, later = whole("1", "old", uuid="x"), reply("2") + streamed("text", "new")
    chunks = brief(7, earlier, later, whole("2", "new", supersedes=["x"]))
    assert chunks == "start old end | start new end"


@pytest.mark.parametrize("name", ["dropped_stream", "retried_without_streaming"])
def test_a_real_retry_takes_the_place_of_what_was_lost(name):
    chunks = [each["type"] for each in sent(encoder_for(7), recording(name))]
    assert (chunks.count("reset-step"), chunks.count("start-step")) == (1, 1)
    events = sent(RunEvents("t", "r"), recording(name))
    at = [each["type"] for each in events].index("MESSAGES_SNAPSHOT")
    assert events[at - 1]["type"] == "TEXT_MESSAGE_END"
    assert events[at]["messages"] == [{"id": "u", "role": "user", "content": "Hi"}]
