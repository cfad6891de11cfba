"""Stream an answer from FastAPI: uvicorn fastapi_app:app

GET /ask?prompt=... gives server-sent events. When the browser goes away, the agent stops. With an
OpenTelemetry SDK set up, one trace shows the request, its turn and its tools.

It has no authentication, so the agent gets no tools but the one below.
"""

import asyncio
from contextlib import aclosing, suppress
from typing import Annotated

from fastapi import FastAPI, Query
from fastapi.responses import StreamingResponse
from opentelemetry import trace

from trio_claude import ClaudeError, Options, aio
from trio_claude.events import SSE_DONE, to_sse


async def stock(item: str) -> int:
    """Count an item in the warehouse."""
    await asyncio.sleep(0)  # this is the server's own loop, so its database pool would work here
    return len(item)


OPTIONS = Options(tools=[], python_tools=[stock], tracing=True)
app = FastAPI()


async def events(prompt: str):
    with trace.get_tracer(__name__).start_as_current_span("GET /ask"):
        async with aio.query(prompt, OPTIONS) as turn:
            with suppress(ClaudeError):  # the browser has had `response.failed`
                async for event in turn.events():
                    yield to_sse(event)
    yield SSE_DONE


class EventStream(StreamingResponse):
    """Closes its generator, which Starlette leaves to the collector if a send is cancelled."""

    media_type = "text/event-stream"

    async def stream_response(self, send):
        async with aclosing(self.body_iterator):
            await super().stream_response(send)


@app.get("/ask")
async def ask(prompt: Annotated[str, Query(pattern=r"\S")]):
    return EventStream(events(prompt))
