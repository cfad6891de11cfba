"""Stream an answer from Flask: gunicorn -c gunicorn_config.py flask_app:app

GET /ask?prompt=... gives server-sent events. When the browser goes away, the agent stops. Importing
this starts nothing, so `--preload` is safe: each worker opens its own pool in `start_up`.

It has no authentication, so the agent gets no tools.
"""

from collections.abc import Iterator
from contextlib import ExitStack, suppress

from flask import Flask, Response, abort, request

from trio_claude import ClaudeError, Options, sync
from trio_claude.events import SSE_DONE, to_sse

QUIET = 2  # seconds

app = Flask(__name__)
resources = ExitStack()
pool: sync.Pool


def start_up() -> None:
    global pool
    pool = resources.enter_context(sync.open_pool(Options(tools=[]), size=2))


def shut_down() -> None:
    """End every CLI. An open stream gets its terminal event, and ends."""
    resources.close()


def events(prompt: str) -> Iterator[bytes]:
    # By the time that a turn raises, the browser has had `response.failed`.
    with suppress(ClaudeError), pool.session() as session, session.turn(prompt) as turn:
        while True:
            try:
                yield from map(to_sse, turn.events(timeout=QUIET))
                break
            except TimeoutError:
                yield b": waiting\n\n"  # only a write tells a WSGI server that the browser has gone
    yield SSE_DONE


@app.get("/ask")
def ask() -> Response:
    if not (prompt := request.args.get("prompt", "").strip()):
        abort(400, "Give a prompt.")
    return Response(events(prompt), mimetype="text/event-stream")
