"""A stand-in CLI for both clients. It is stdlib only, so that hundreds can run at once.

Each prompt is an order:

    file TIMES PATH     write a corpus, with all but its result repeated TIMES times
    paced COUNT GAP     write COUNT deltas GAP seconds apart, each holding the time it was written
    line BYTES          write one message of that size
"""

import json
import re
import sys
import time

_DELTA = (
    b'{"type":"stream_event","event":{"type":"content_block_delta","index":0,"delta":'
    b'{"type":"text_delta","text":"%r"}},"session_id":"30244399-3a32-4416-bd59-a9fadb2da3d8",'
    b'"parent_tool_use_id":null,"uuid":"090f6131-1f17-479e-b0fe-c903fdb820f9"}\n'
)
_RESULT = (
    b'{"type":"result","subtype":"success","is_error":false,"num_turns":1,"duration_ms":1,'
    b'"duration_api_ms":1,"session_id":"s","result":"done"}\n'
)


def _write(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def _obey(order: str, prompt_id: str | None) -> None:
    match order.split(maxsplit=2):
        case ["file", times, path]:
            with open(path, "rb") as file:
                corpus = file.read()
            recorded = re.search(rb'"command_uuid":"(.*?)"', corpus)
            if recorded and prompt_id:  # the same length, so both clients get as many bytes
                corpus = corpus.replace(recorded[1], prompt_id.encode())
            start = corpus.index(b"\n", corpus.index(b'"state":"started"')) + 1
            end = corpus.rindex(b"\n", 0, corpus.rindex(b'"type":"result"')) + 1
            # Under one id, the copies would be one endless reply, which has to be kept whole.
            copies = [corpus[start:end]]
            if int(times) > 1:
                copies.append(copies[0].replace(b'"id":"msg_', b'"id":"msg-'))
            _write(corpus[:start])
            for number in range(int(times)):
                _write(copies[number % 2])
            _write(corpus[end:])
        case ["paced", count, gap]:
            for _ in range(int(count)):
                time.sleep(float(gap))
                _write(_DELTA % time.monotonic())
            _write(_RESULT)
        case ["line", size]:
            _write(b'{"type":"user","message":{"content":"%b"}}\n' % (b"x" * int(size)) + _RESULT)


def main() -> None:
    if "-v" in sys.argv:
        _write(b"2.1.358 (Claude Code)\n")
        return
    for line in sys.stdin.buffer:
        frame = json.loads(line)
        if frame["type"] == "user":
            _obey(frame["message"]["content"], frame.get("uuid"))
        elif frame["type"] == "control_request":
            info = {"claude_code_version": "2.1.358"}
            reply = {"subtype": "success", "request_id": frame["request_id"], "response": info}
            _write(json.dumps({"type": "control_response", "response": reply}).encode() + b"\n")


if __name__ == "__main__":
    main()
