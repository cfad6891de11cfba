"""The scripted model's HTTP side: an ASGI application that speaks the Messages API."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NoReturn

import msgspec
import trio

from ..._protocol.decoding.lines import decode_tolerant
from ..._protocol.messages.blocks import ToolResultBlock
from ..._protocol.messages.conversation import UserFrame
from ..._protocol.values.encoding import to_json
from ..._protocol.values.surrogates import mend_surrogates
from .._api import INPUT_TOKENS, ApiReply, Json, spoken
from .._script import Delay, Disconnect, HttpError, Step, refusal_in
from .._strict import call_problem

_Receive = Callable[[], Awaitable[Json]]
_Send = Callable[[Json], Awaitable[None]]
_Headers = Iterable[tuple[str, str]]

_ADDED_BY_THE_CLI = ("<system-reminder>", "[Image: source:")
_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}


@dataclass(frozen=True)
class ModelRequest:
    """A request that the CLI made of the model: its JSON `body` and its HTTP `headers`."""

    body: dict[str, Any] = field(repr=False)
    headers: dict[str, str] = field(repr=False)

    @property
    def model(self) -> str:
        """The model asked for."""
        return str(self.body["model"])

    @property
    def system(self) -> str:
        """The system prompt's text."""
        return "\n".join(_texts(self.body.get("system", ())))

    @property
    def tools(self) -> dict[str, dict[str, Any]]:
        """The definitions of the tools on offer, by name."""
        return {tool["name"]: tool for tool in self.body.get("tools", ())}

    @property
    def prompt(self) -> str:
        """The latest text from the user, apart from the reminders that the CLI adds."""
        return ["", *self._prompts()][-1]

    @property
    def tool_results(self) -> list[ToolResultBlock]:
        """The tool results in the latest user message, in the order of their calls.

        `body` has them as the CLI sent them, which for calls that run together is as they finish.
        """
        frame = decode_tolerant(to_json({"type": "user", "message": self._from_user()[-1]}))
        assert isinstance(frame, UserFrame)
        results = (block for block in frame.flatten().content if isinstance(block, ToolResultBlock))
        places = {call: place for place, call in enumerate(self._called_tools())}
        return sorted(results, key=lambda told: places.get(told.tool_use_id, -1))

    def _called_tools(self) -> dict[str, str]:
        """The names of the tools that the latest reply called, by the call's id."""
        replies = [m["content"] for m in self.body["messages"] if m["role"] == "assistant"]
        return {b["id"]: b["name"] for reply in replies[-1:] for b in reply if "id" in b}

    def _tool_problems(self) -> Iterator[str]:
        names = self._called_tools()
        for told in self.tool_results:
            name = names.get(told.tool_use_id, "")
            if told.is_error and (problem := call_problem(name, told.text, self.tools)):
                yield problem

    def _dialogue(self) -> Iterator[str]:
        for message in self.body["messages"]:
            if message["role"] != "system":
                yield from (line for line in spoken(message) if "<system-reminder>" not in line)

    def _prompts(self) -> list[str]:
        texts = (text for message in self._from_user() for text in _texts(message["content"]))
        return [text for text in texts if not text.startswith(_ADDED_BY_THE_CLI)]

    def _question(self) -> object:
        """What stays the same when the CLI tries this request again."""
        session = self.headers.get("x-claude-code-session-id")
        replies = sum(message["role"] == "assistant" for message in self.body["messages"])
        return session, replies, "".join("".join(self._prompts()).split())

    def _from_user(self) -> list[Json]:
        return [message for message in self.body["messages"] if message["role"] == "user"]


def _texts(content: Any) -> list[str]:
    if isinstance(content, str):
        return [content]
    return [block["text"] for block in content if block["type"] == "text"]


class ModelServer:
    def __init__(
        self, reply_to: Callable[[ModelRequest], Awaitable[list[Step]]], owner: trio.Nursery
    ) -> None:
        self._reply_to = reply_to
        self._owner = owner

    async def __call__(self, scope: Json, receive: _Receive, send: _Send) -> None:
        if scope["type"] == "lifespan":
            while True:
                await send({"type": f"{(await receive())['type']}.complete"})
        chunks = [await receive()]
        while chunks[-1].get("more_body"):
            chunks.append(await receive())
        if chunks[-1]["type"] == "http.disconnect":
            return
        if scope["path"] == "/v1/messages/count_tokens":
            await _respond(send, 200, {"input_tokens": INPUT_TOKENS})
        elif scope["path"] != "/v1/messages":
            await _respond(send, 404, _error(HttpError(404, "Not scripted.")))
        else:
            body = msgspec.json.decode(mend_surrogates(b"".join(c["body"] for c in chunks)))
            headers = {name.decode(): value.decode() for name, value in scope["headers"]}
            async with trio.open_nursery() as nursery:
                nursery.start_soon(_cancel_on_disconnect, receive, nursery.cancel_scope)
                try:
                    await self._play(ModelRequest(body, headers), send)
                except Exception as error:  # hypercorn would only log it, and the CLI retry
                    self._owner.start_soon(_raise, error)
                nursery.cancel_scope.cancel()

    async def _play(self, request: ModelRequest, send: _Send) -> None:
        steps = await self._reply_to(request)
        schema = request.tools.get("StructuredOutput", {}).get("input_schema")
        reply = ApiReply(steps, request.model, request.prompt, schema)
        streaming = request.body.get("stream") and not refusal_in(steps)
        if streaming:
            await _begin(send, 200, b"text/event-stream")
        for part in reply:
            match part:
                case dict():
                    if streaming:
                        await _send_event(send, part)
                case Delay(seconds):
                    await trio.sleep(seconds)
                case HttpError() if streaming:
                    await _send_event(send, _error(part))
                    break
                case HttpError(status):
                    await _respond(send, status, _error(part), part.headers.items())
                    return
                case Disconnect():
                    return  # hypercorn closes a connection whose response is unfinished
                case _:
                    raise TypeError(f"{part!r} is a fault of the CLI. Only FakeCLI can play it.")
        if streaming:
            await send({"type": "http.response.body"})
        else:
            await _respond(send, 200, reply.whole())


async def _cancel_on_disconnect(receive: _Receive, scope: trio.CancelScope) -> None:
    await receive()
    scope.cancel()


async def _raise(error: Exception) -> NoReturn:
    raise error


def _error(step: HttpError) -> Json:
    kind = _ERROR_TYPES.get(step.status, "api_error")
    return {"type": "error", "error": {"type": kind, "message": step.message}}


async def _begin(send: _Send, status: int, content_type: bytes, more: _Headers = ()) -> None:
    # No connection is kept, so none is left over for a leak check to find.
    headers = [(b"content-type", content_type), (b"connection", b"close")]
    headers += [(name.lower().encode(), value.encode()) for name, value in more]
    await send({"type": "http.response.start", "status": status, "headers": headers})


async def _respond(send: _Send, status: int, body: Json, headers: _Headers = ()) -> None:
    await _begin(send, status, b"application/json", headers)
    await send({"type": "http.response.body", "body": json.dumps(body).encode()})


async def _send_event(send: _Send, event: Json) -> None:
    # The standard encoder lets a script send lone surrogates, as the real API can.
    body = f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode()
    await send({"type": "http.response.body", "body": body, "more_body": True})
