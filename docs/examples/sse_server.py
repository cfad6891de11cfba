"""One Claude Code conversation behind an Open Responses endpoint: python sse_server.py [PORT]

    GET  /              a page that shows thinking and text as they arrive
    POST /responses     {"input": "...", "stream": true}
    POST /v1/responses  the same, in the dialect of the `openai` client

It needs hypercorn. It has no authentication, so it listens on loopback only.
"""

import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated

import msgspec
import trio
from hypercorn.config import Config
from hypercorn.trio import serve

from trio_claude import Options, TurnFailedError, open_session
from trio_claude.events import to_sse

PAGE = Path(__file__).with_suffix(".html").read_bytes()
DIALECTS = {"/responses": "openresponses", "/v1/responses": "openai"}
MAX_BODY = 1_000_000


class Question(msgspec.Struct):
    input: Annotated[str, msgspec.Meta(pattern=r"\S")]
    stream: bool = False


async def begin(send, status, content_type):
    headers = [(b"content-type", content_type), (b"cache-control", b"no-store")]
    await send({"type": "http.response.start", "status": status, "headers": headers})


async def respond(send, status, body, content_type=b"application/json"):
    await begin(send, status, content_type)
    await send({"type": "http.response.body", "body": body})


async def refuse(send, status, message):
    await respond(send, status, msgspec.json.encode({"error": {"message": message}}))


async def answer(session, question, dialect, send):
    async with session.turn(question.input) as turn:
        if not question.stream:
            try:
                await respond(send, 200, msgspec.json.encode(await turn.response()))
            except TurnFailedError as error:
                await refuse(send, 502, str(error))
            return
        await begin(send, 200, b"text/event-stream")
        with suppress(TurnFailedError):  # the client has had `response.failed`
            async for event in turn.events():
                body = to_sse(event, dialect)
                await send({"type": "http.response.body", "body": body, "more_body": True})
        await send({"type": "http.response.body"})


async def read_question(receive):
    body = b""
    while len(body) <= MAX_BODY:
        message = await receive()
        body += message.get("body", b"")
        if not message.get("more_body"):
            return msgspec.json.decode(body, type=Question)
    raise ValueError(f"The body is longer than {MAX_BODY} bytes.")


async def app(session, scope, receive, send):
    if scope["type"] == "lifespan":
        while True:
            await send({"type": f"{(await receive())['type']}.complete"})
    headers = dict(scope["headers"])
    # These two checks keep other sites that are open in the user's browser away from the agent.
    if headers.get(b"host", b"").partition(b":")[0] not in (b"127.0.0.1", b"localhost"):
        return await refuse(send, 403, "Use 127.0.0.1 or localhost.")
    if scope["path"] == "/":
        return await respond(send, 200, PAGE, b"text/html; charset=utf-8")
    if scope["path"] not in DIALECTS:
        return await refuse(send, 404, "POST to /responses or /v1/responses.")
    if not headers.get(b"content-type", b"").startswith(b"application/json"):
        return await refuse(send, 415, "Send application/json.")
    try:
        question = await read_question(receive)
    except (ValueError, msgspec.DecodeError) as error:
        return await refuse(send, 400, str(error))

    async def cancel_on_disconnect():
        await receive()
        nursery.cancel_scope.cancel()  # which interrupts the turn

    async with trio.open_nursery() as nursery:
        nursery.start_soon(cancel_on_disconnect)
        await answer(session, question, DIALECTS[scope["path"]], send)
        nursery.cancel_scope.cancel()


async def main(port):
    config = Config.from_mapping(bind=[f"127.0.0.1:{port}"], graceful_timeout=0)
    async with open_session(Options(thinking_display="summarized")) as session:
        await serve(partial(app, session), config, mode="asgi")


if __name__ == "__main__":
    trio.run(main, sys.argv[1] if sys.argv[1:] else 8000)
