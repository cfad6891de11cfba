"""Both protocols on a real server: trio chats under hypercorn, or aio ones under uvicorn."""

import json
import socket
import threading
from contextlib import asynccontextmanager
from functools import partial

import h11
import httpx
import hypercorn.config
import hypercorn.trio
import trio
import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from tests.support import until
from trio_claude import aio
from trio_claude.chats import open_chats
from trio_claude.web import ag_ui, vercel

SERVERS = ("hypercorn", "uvicorn")


def application(opening, sdk_version, how):
    def route(path, act, method="GET"):
        async def endpoint(request):
            owner, chats = request.headers.get("x-user", "ann"), request.app.state.chats
            return await act(request, chats, request.path_params.get("id"), owner) or Response()

        return Route(path, endpoint, methods=[method])

    @asynccontextmanager
    async def lifespan(app):
        async with opening() as app.state.chats:
            yield

    ai = {} if sdk_version is None else {"sdk_version": sdk_version}
    routes = [
        route("/vercel", lambda r, c, id, me: vercel.respond(r, c, owner=me, **ai, **how), "POST"),
        route("/vercel/{id}", lambda r, c, id, me: vercel.history(c, id, owner=me)),
        route("/vercel/{id}/stream", lambda r, c, id, me: vercel.reconnect(c, id, owner=me, **ai)),
        route("/ag_ui", lambda r, c, id, me: ag_ui.respond(r, c, owner=me, **how), "POST"),
        route("/ag_ui/{id}", lambda r, c, id, me: ag_ui.history(c, id, owner=me)),
        route("/stop/{id}", lambda r, c, id, me: c.interrupt((me, id)), "POST"),
    ]
    return Starlette(routes=routes, lifespan=lifespan)


@asynccontextmanager
async def serving(options, server="hypercorn", *, chats=(), sdk_version=None, **how):
    """Yields an HTTP client for it. `chats` is for `open_chats`, and `how` for `respond`."""
    opener = open_chats if server == "hypercorn" else aio.open_chats
    app = application(partial(opener, options, **{"size": 2, **dict(chats)}), sdk_version, how)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        async with (_hypercorn if server == "hypercorn" else _uvicorn)(app, listener):
            async with httpx.AsyncClient(base_url=url, timeout=60, trust_env=False) as http:
                yield http


@asynccontextmanager
async def _hypercorn(app, listener):
    config, done = hypercorn.config.Config(), trio.Event()
    config.bind, config.graceful_timeout = [f"fd://{listener.dup().detach()}"], 0.1
    config.errorlog = None
    async with trio.open_nursery() as nursery:
        await nursery.start(partial(hypercorn.trio.serve, app, config, shutdown_trigger=done.wait))
        yield
        done.set()


@asynccontextmanager
async def _uvicorn(app, listener):
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
    thread = threading.Thread(target=server.run, args=([listener],))
    thread.start()
    try:
        await until(lambda: server.started)
        yield
    finally:
        server.should_exit = True
        with trio.CancelScope(shield=True):
            await trio.to_thread.run_sync(thread.join)


def events_in(text):
    lines = [line for line in text.splitlines() if line.startswith("data: {")]
    return [json.loads(line.removeprefix("data: ")) for line in lines]


def text_in(events):
    deltas = ("text-delta", "TEXT_MESSAGE_CONTENT")
    return "".join(each["delta"] for each in events if each["type"] in deltas)


class Vercel:
    name, path = "vercel", "/vercel"
    terminal = ("finish", "abort", "error")

    def user(self, text, id="u1", files=()):
        urls = [{"type": "file", "mediaType": "", "url": url} for url in files]
        return {"id": id, "role": "user", "parts": [*urls, {"type": "text", "text": text}]}

    def other(self, role, text):
        return {**self.user(text, role), "role": role}

    def body(self, *messages, chat="c"):
        return {"id": chat, "messages": messages, "trigger": "submit-message"}

    def decision(self, call, approved, chat="c", input=None):
        part = {"type": "dynamic-tool", "toolName": "Bash", "toolCallId": call, "input": input}
        part |= {"state": "approval-responded", "approval": {"id": call, "approved": approved}}
        return self.body({"id": "a", "role": "assistant", "parts": [part]}, chat=chat)

    def pending_in(self, events):
        return next(e["approvalId"] for e in events if e["type"] == "tool-approval-request")

    def outcome(self, event):
        return {"finish": "done", "abort": "stopped", "error": "failed"}[event["type"]]


class AgUi:
    name, path = "ag_ui", "/ag_ui"
    terminal = ("RUN_FINISHED", "RUN_ERROR")

    def user(self, text, id="u1", files=()):
        urls = [{"type": "image", "source": {"type": "url", "value": url}} for url in files]
        content = [*urls, {"type": "text", "text": text}] if urls else text
        return {"id": id, "role": "user", "content": content}

    def other(self, role, text):
        return {"id": role, "role": role, "content": text}

    def body(self, *messages, chat="c"):
        return {"threadId": chat, "runId": "r", "messages": messages}

    def decision(self, call, approved, chat="c", input=None):
        payload = {"approved": approved, "editedArgs": input}
        entry = {"interruptId": call, "status": "resolved", "payload": payload}
        return {**self.body(chat=chat), "resume": [entry]}

    def pending_in(self, events):
        return events[-1]["outcome"]["interrupts"][0]["id"]

    def outcome(self, event):
        kind = event.get("outcome", {}).get("type")
        return {None: "failed", "cancelled": "stopped"}.get(kind, "done")


async def post(http, protocol, body, **more):
    """The events of a stream, which must end with its one terminal event."""
    response = await http.post(protocol.path, json=body, **more)
    assert response.status_code == 200, response.text
    events = events_in(response.text)
    assert [each for each in events if each["type"] in protocol.terminal] == events[-1:]
    assert response.text.endswith("data: [DONE]\n\n") == (protocol.name == "vercel")
    return events


async def ask(http, protocol, text, id="u1", chat="c", **more):
    return await post(http, protocol, protocol.body(protocol.user(text, id), chat=chat), **more)


@asynccontextmanager
async def streaming(http, protocol, text, id="u1", chat="c"):
    """Yields a function that reads on up to a mark, or to the end, and returns all so far."""
    body = protocol.body(protocol.user(text, id), chat=chat)
    async with reading(http, "POST", protocol.path, body) as read:
        yield read


@asynccontextmanager
async def reading(http, method, path, body=None):
    """On a socket of its own, which is read only on demand, and closed with the block."""

    async def read(mark=None):
        while mark is None or mark.encode() not in got:
            match event := peer.next_event():
                case h11.NEED_DATA:
                    peer.receive_data(await stream.receive_some())
                case h11.Response():
                    assert event.status_code == 200
                case h11.Data():
                    got.extend(event.data)
                case _:
                    assert mark is None, got
                    break
        return got.decode()

    peer, got, data = h11.Connection(h11.CLIENT), bytearray(), json.dumps(body).encode()
    headers = {"host": "test", "content-type": "application/json", "content-length": str(len(data))}
    head = h11.Request(method=method, target=path, headers=[*headers.items()])
    async with await trio.open_tcp_stream("127.0.0.1", http.base_url.port) as stream:
        await stream.send_all(peer.send(head) + peer.send(h11.Data(data)))
        await read("data: ")
        yield read


async def respond(chats, protocol, body):
    """With no server."""

    async def receive():
        return {"type": "http.request", "body": json.dumps(body).encode()}

    scope = {"type": "http", "headers": [(b"content-type", b"application/json")]}
    module = vercel if protocol.name == "vercel" else ag_ui
    return await module.respond(Request(scope, receive), chats, owner="ann")
