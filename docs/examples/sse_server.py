"""One Claude Code conversation behind an Open Responses endpoint: python sse_server.py [PORT]

    GET  /                     a page that shows thinking and text, and survives a reload
    POST /responses            {"input": "...", "stream": true}; a disconnect interrupts the turn
                               {"input": "...", "background": true} answers with its id at once
    GET  /responses/ID         its events: all of them, or those after Last-Event-ID
    POST /responses/ID/cancel  interrupts it
    POST /v1/responses         the same, in the dialect of the `openai` client

It needs hypercorn. It has no authentication, so it listens on loopback only.
"""

import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import msgspec
import trio
from hypercorn.config import Config
from hypercorn.trio import serve

from trio_claude import ClaudeError, Options, open_session
from trio_claude.events import SSE_DONE, to_sse

PAGE = Path(__file__).with_suffix(".html").read_bytes()
ROUTE = re.compile(r"(/v1)?/responses(?:/(\w+)(/cancel)?)?")
KEPT_TURNS = 20
MAX_BODY = 1_000_000


class Question(msgspec.Struct):
    input: Annotated[str, msgspec.Meta(pattern=r"\S")]
    stream: bool = False
    background: bool = False


async def begin(send, status, content_type):
    headers = [(b"content-type", content_type), (b"cache-control", b"no-store")]
    await send({"type": "http.response.start", "status": status, "headers": headers})


async def respond(send, status, body, content_type=b"application/json"):
    await begin(send, status, content_type)
    await send({"type": "http.response.body", "body": body})


async def refuse(send, status, message):
    await respond(send, status, msgspec.json.encode({"error": {"message": message}}))


async def stream(turn, dialect, send, after=None):
    await begin(send, 200, b"text/event-stream")
    with suppress(ClaudeError):  # the client has had `response.failed`
        async for event in turn.events(after=after):
            frame = b"id: %d\n" % event.sequence_number + to_sse(event, dialect)
            await send({"type": "http.response.body", "body": frame, "more_body": True})
    await send({"type": "http.response.body", "body": SSE_DONE})


async def answer(turn, send):
    try:
        events = [event async for event in turn.events()]
        await respond(send, 200, msgspec.json.encode(events[-1].response))
    except ClaudeError as error:
        await refuse(send, 502, str(error))


async def read_question(receive):
    body = b""
    while len(body) <= MAX_BODY:
        message = await receive()
        body += message.get("body", b"")
        if not message.get("more_body"):
            return msgspec.json.decode(body, type=Question)
    raise ValueError(f"The body is longer than {MAX_BODY} bytes.")


class App:
    def __init__(self, session, nursery):
        self.session, self.nursery, self.turns = session, nursery, {}

    async def __call__(self, scope, receive, send):
        if scope["type"] == "lifespan":
            while True:
                await send({"type": f"{(await receive())['type']}.complete"})
        headers, route = dict(scope["headers"]), ROUTE.fullmatch(scope["path"])
        posted = scope["method"] == "POST"
        # These two checks keep other sites that are open in the user's browser away from the agent.
        if headers.get(b"host", b"").partition(b":")[0] not in (b"127.0.0.1", b"localhost"):
            return await refuse(send, 403, "Use 127.0.0.1 or localhost.")
        if posted and not headers.get(b"content-type", b"").startswith(b"application/json"):
            return await refuse(send, 415, "Send application/json.")
        if scope["path"] == "/":
            return await respond(send, 200, PAGE, b"text/html; charset=utf-8")
        if not route or posted != bool(route[3] or not route[2]):
            return await refuse(send, 404, "POST to /responses or /v1/responses.")
        dialect, turn = "openai" if route[1] else "openresponses", self.turns.get(route[2])
        if route[2] and not turn:
            return await refuse(send, 404, "No such response is kept.")
        if route[3]:
            turn.cancel()
            return await respond(send, 200, b"{}")
        try:
            after = int(headers.get(b"last-event-id", -1))
            question = None if turn else await read_question(receive)
        except (ValueError, msgspec.DecodeError) as error:
            return await refuse(send, 400, str(error))
        async with trio.open_nursery() as request:
            request.start_soon(cancel_on_disconnect, receive, request.cancel_scope)
            if turn:
                await stream(turn, dialect, send, max(after, -1))
            else:
                await self.start(question, request, dialect, send)
            request.cancel_scope.cancel()

    async def start(self, question, request, dialect, send):
        # A turn ends with its nursery: the request's, or the server's.
        nursery = self.nursery if question.background else request
        turn = await self.session.start_turn(nursery, question.input)
        response = (await anext(turn.events())).response
        self.turns = dict([*self.turns.items(), (response.id, turn)][-KEPT_TURNS:])
        if question.stream:
            await stream(turn, dialect, send)
        elif question.background:
            await respond(send, 200, msgspec.json.encode(response))
        else:
            await answer(turn, send)


async def cancel_on_disconnect(receive, scope):
    while (await receive())["type"] != "http.disconnect":
        pass
    scope.cancel()


async def main(port):
    config = Config.from_mapping(bind=[f"127.0.0.1:{port}"], graceful_timeout=0)
    options = Options(thinking_display="summarized")
    async with open_session(options) as session, trio.open_nursery() as nursery:
        await serve(App(session, nursery), config, mode="asgi")


if __name__ == "__main__":
    trio.run(main, sys.argv[1] if sys.argv[1:] else 8000)
