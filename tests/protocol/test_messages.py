import copy
import pickle

import pytest
from msgspec.structs import replace

import trio_claude as tc
from tests.support import ASSISTANT, RECORDINGS, decode, line, recording


def one(frame):
    [message] = decode(line(frame))
    return message


def results(*frames):
    return decode(b"".join(line({"type": "result", **frame}) for frame in frames))


@pytest.mark.parametrize("path", RECORDINGS, ids=lambda path: path.stem)
def test_real_output_is_fully_typed_and_round_trips(path):
    messages = decode(path.read_bytes())
    assert any(isinstance(message, tc.ResultMessage) for message in messages)
    for message in messages:
        assert "Unknown" not in repr(message)
        assert tc.encode(message) == message.raw + b"\n"
        assert decode(tc.encode(replace(message))) == [message]
        for twin in (pickle.loads(pickle.dumps(message)), copy.deepcopy(message)):
            assert (twin, twin.raw) == (message, message.raw)


def test_messages_work_with_match():
    seen = []
    for message in recording("tool_loop"):
        match message:
            case tc.InitMessage(permission_mode=mode):
                seen.append(mode)
            case tc.PartialMessage(tc.ContentBlockDelta(tc.ThinkingDelta("First, "))):
                seen.append("thinking")
            case tc.AssistantMessage([tc.ToolUseBlock(name=name)]):
                seen.append(name)
            case tc.UserMessage([tc.ToolResultBlock() as block]):
                seen += [block.text, message.tool_use_result["stdout"]]
            case tc.ResultMessage(text=text):
                seen.append(text)
    assert seen == ["default", "thinking", "Bash", "found", "found", "It is there."]


def test_system_subtypes_are_typed():
    messages = recording("api_error") + recording("compact_and_clear") + recording("subagent")
    by_type = {type(message): message for message in messages}
    assert by_type[tc.ApiRetryMessage].error_status == 529
    assert by_type[tc.CompactBoundaryMessage].compact_metadata["trigger"] == "manual"
    assert by_type[tc.TaskStartedMessage].description == "look"
    assert by_type[tc.TaskNotificationMessage].status == "completed"
    assert by_type[tc.ConversationResetMessage].new_conversation_id


def test_a_rate_limit_event_is_typed():
    """Built in code: only a subscription has these limits, so no recording holds one."""
    info = {"status": "rejected", "rateLimitType": "five_hour", "resetsAt": 60, "utilization": 1}
    message = one({"type": "rate_limit_event", "rate_limit_info": info})
    assert message == tc.RateLimitMessage(tc.RateLimitInfo("rejected", "five_hour", 60, 1))


def test_a_known_notice_in_a_new_shape_is_still_a_notice():
    assert one({"type": "system", "subtype": "init", "tools": 3}) == tc.InitMessage()


def test_string_content_is_a_block():
    message = one({"type": "user", "message": {"content": "hi"}})
    assert (message.content, message.text) == ([tc.TextBlock("hi")], "hi")


def test_messages_are_frozen():
    with pytest.raises(AttributeError):
        decode(ASSISTANT)[0].content = []


def test_new_kinds_become_unknown_values_beside_known_ones():
    new = {"type": "hologram", "depth": None}
    text = {"type": "text", "text": "kept"}
    nested = {"type": "tool_result", "tool_use_id": "t", "content": [new, text], "is_error": None}
    unknown = tc.UnknownBlock("hologram", new)
    delta = {"type": "content_block_delta", "index": 2, "delta": new}
    cases = [
        (new, tc.UnknownMessage("hologram", {"depth": None})),
        ({"level": "info"}, tc.UnknownMessage("", {"level": "info"})),
        (
            {"type": "user", "message": {"content": [new, nested]}},
            tc.UserMessage([unknown, tc.ToolResultBlock("t", [unknown, tc.TextBlock("kept")])]),
        ),
        (
            {"type": "stream_event", "event": new},
            tc.PartialMessage(tc.UnknownEvent("hologram", new)),
        ),
        (
            {"type": "stream_event", "event": delta},
            tc.PartialMessage(tc.ContentBlockDelta(tc.UnknownDelta("hologram", new), 2)),
        ),
        ({"type": "system", "subtype": "new", "tools": 3}, tc.SystemMessage("new")),
    ]
    for frame, expected in cases:
        assert one(frame) == expected
        assert one(frame).data == frame
        assert decode(tc.encode(expected)) == [expected]


def test_a_tools_input_is_untouched_beside_an_unknown_block():
    given = {"content": [{"type": "odd"}], "usage": None}
    call = {"type": "tool_use", "id": "1", "name": "T", "input": given}
    message = one({"type": "assistant", "message": {"content": [{"type": "new"}, call]}})
    assert message.content[1].input == given


def test_nulls_count_as_absent():
    [result] = results({"result": None, "usage": None, "errors": None, "num_turns": None})
    assert result == tc.ResultMessage()


def test_equality_ignores_spelling():
    spaced = one({"message": {"content": "Hello"}, "type": "assistant"})
    assert spaced == decode(ASSISTANT)[0] == tc.AssistantMessage((tc.TextBlock("Hello"),))


def test_encode_is_never_stale():
    [message] = decode(ASSISTANT)
    changed = replace(message, content=[tc.TextBlock("Bye")])
    assert b"Bye" in changed.raw
    assert decode(tc.encode(changed))[0].text == "Bye"
    message.content.append(tc.TextBlock("!"))
    assert decode(tc.encode(message))[0].text == "Hello!"


def test_cost_is_summed_from_the_turns_own_usage():
    own = {"a": {"costUSD": 0.25}, "b": {"costUSD": 0.5}}
    [result] = results({"total_cost_usd": 9, "model_usage_since_last_result": own})
    assert result.cost_usd == 0.75


def test_cost_falls_back_on_the_difference_but_never_from_an_assumed_zero():
    first, second = results({"total_cost_usd": 5}, {"total_cost_usd": 5.5})
    assert (first.cost_usd, second.cost_usd) == (None, 0.5)
    assert pickle.loads(pickle.dumps(second)).cost_usd == 0.5


def test_cost_starts_again_after_a_reset():
    total = line({"type": "result", "total_cost_usd": 5})
    assert decode(total + line({"type": "conversation_reset"}) + total)[-1].cost_usd == 5


def test_attachment_reads_images_and_pdfs_only(tmp_path):
    for name in ("a.PNG", "a.webp", "a.pdf", "a.txt"):
        (tmp_path / name).write_bytes(b"abc")
    assert tc.attachment(tmp_path / "a.PNG") == tc.ImageBlock(
        tc.Source("base64", "image/png", "YWJj")
    )
    assert tc.attachment(tmp_path / "a.webp").source.media_type == "image/webp"
    assert tc.attachment(tmp_path / "a.pdf").title == "a.pdf"
    with pytest.raises(ValueError, match=r"a\.txt"):
        tc.attachment(tmp_path / "a.txt")
