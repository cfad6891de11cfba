"""A Messages API on loopback that plays a script, so that the real CLI runs without a key."""

from __future__ import annotations

import logging
import os
import tempfile
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias, Unpack

import trio

from ..._callbacks.caller import await_users
from ..._groups import lone_error
from ..._options.changes import OptionChanges
from ..._options.options import Options
from ..._portal.block import Block
from ..._portal.blocking import Blocking, run_blocking
from ..._portal.faces import Face
from ..._portal.loop import OnLoop
from ..._portal.thread import Portal
from ..._process.discovery import PATH_VARIABLE, bundled_cli
from .._leaks import model_servers
from .._script import HttpError, Reply, Resume, Step, refusal_in, replies_of, steps_of
from .._strict import OUT_OF_REPLIES, unused
from .server import ModelRequest, ModelServer

Responder: TypeAlias = Callable[[ModelRequest], Reply | Awaitable[Reply]]


class ScriptedModel:
    """A running scripted model, from `open_scripted_model`.

    `url` is its address, `requests` what it has been asked so far, and `cwd` an empty directory
    for the agent to work in.
    """

    def __init__(self, directory: str, then: Reply | Responder | None, strict: bool) -> None:
        root = Path(directory).resolve()
        self.url = ""
        self.requests: list[ModelRequest] = []
        self.cwd = root / "project"
        self._root = root
        self._replies: deque[list[Step]] = deque()
        self._then = then
        self._strict = strict
        self._problems: list[str] = []
        self._refused: dict[object, list[Step]] = {}
        for name in ("project", "home", "tmp"):
            (root / name).mkdir()

    def add(self, *replies: Reply) -> None:
        """Append replies to the script."""
        self._replies.extend(steps for steps in replies_of(replies) if steps != [Resume()])

    def options(self, **fields: Unpack[OptionChanges]) -> Options:
        """Return `Options(**fields)` for a CLI that talks only to this model.

        It inherits nothing but `PATH`, and gets a throwaway `HOME` and a dummy key. An `env`
        given here is added to that. Without `cli_path` or `TRIO_CLAUDE_CLI_PATH`, the copy in the
        `claude-agent-sdk` wheel is preferred to any other.
        """
        env = {
            "PATH": os.environ.get("PATH", os.defpath),
            "HOME": str(self._root / "home"),
            "TMPDIR": str(self._root / "tmp"),
            "ANTHROPIC_BASE_URL": self.url,
            "ANTHROPIC_API_KEY": "scripted-model-needs-no-key",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            **fields.pop("env", {}),
        }
        defaults: OptionChanges = {
            "cli_path": os.environ.get(PATH_VARIABLE) or bundled_cli(),
            "cwd": self.cwd,
            "env": env,
            "inherit_env": False,
        }
        return Options(**defaults | fields)

    def _conversation(self) -> str:
        return "\n".join(self.requests[-1]._dialogue()) if self.requests else "(no request)"

    @contextmanager
    def _judged(self) -> Iterator[None]:
        try:
            try:
                yield
            except Exception as error:
                if self._strict and self._problems:
                    raise AssertionError(self._problems[0]) from error
                raise
            for problem in (self._problems or unused(self._replies)) if self._strict else ():
                raise AssertionError(problem)
        except AssertionError as failure:
            failure.add_note(f"The model was last sent:\n{self._conversation()}")
            raise

    async def _reply_to(self, request: ModelRequest) -> list[Step]:
        self.requests.append(request)
        # The CLI meets a refusal by trying other betas and models. Those tries are refused too.
        question = request._question()
        steps = self._refused.get(question) or await self._next_reply(request)
        if (refusal := refusal_in(steps)) and not refusal._is_transient():
            self._refused[question] = steps
        return steps

    async def _next_reply(self, request: ModelRequest) -> list[Step]:
        problem = self._strict and next(request._tool_problems(), None)
        if self._replies and not problem:
            return self._replies.popleft()
        if problem or self._then is None:  # the turn fails at once, and a strict block later
            self._problems.append(problem or OUT_OF_REPLIES)
            return [HttpError(400, self._problems[-1])]
        reply = self._then(request) if callable(self._then) else self._then
        return steps_of(await await_users(lambda: reply) if isinstance(reply, Awaitable) else reply)


def open_scripted_model(
    script: Iterable[Reply] | str | Step = (),
    *,
    then: Reply | Responder | None = None,
    strict: bool = False,
) -> _Opening:
    """Serve a Messages API on loopback that gives each request the script's next reply.

    After the script, `then` answers: a reply, or a function (async or not) from the
    `ModelRequest` to one. Without it, further requests fail with a 400. Every reply counts as
    100 input and 50 output tokens. Leaving the block stops the server and deletes its files.

    With `strict`, leaving the block fails if replies went unused or ran out, or if the CLI rejected
    a tool's name or arguments. Use it with `async with` under trio or asyncio, or with a plain
    `with`.
    """
    return _Opening(partial(_serve, script, then, strict))


class _Opening:
    """Outside trio, the server runs in a thread of its own."""

    def __init__(self, serve: Callable[[], AbstractAsyncContextManager[ScriptedModel]]) -> None:
        self._serve = serve

    def _block(self, face: type[Face]) -> Block[ScriptedModel]:
        return Block(face(Portal()), self._serve, lambda model: model)

    def _judge(self, model: ScriptedModel) -> ScriptedModel:
        self._judging = model._judged()
        self._judging.__enter__()
        return model

    @trio.lowlevel.enable_ki_protection
    async def __aenter__(self) -> ScriptedModel:
        self._open = self._serve() if trio.lowlevel.in_trio_task() else self._block(OnLoop)
        return self._judge(await self._open.__aenter__())

    @trio.lowlevel.enable_ki_protection
    async def __aexit__(self, *exc_info: Any) -> bool | None:
        swallowed = await self._open.__aexit__(*exc_info)
        self._judging.__exit__(*exc_info)
        return swallowed

    def __enter__(self) -> ScriptedModel:
        self._blocking = self._block(Blocking)
        return self._judge(run_blocking(self._blocking.__aenter__()))

    def __exit__(self, *exc_info: Any) -> None:
        run_blocking(self._blocking.__aexit__(*exc_info))
        self._judging.__exit__(*exc_info)


@asynccontextmanager
async def _serve(
    script: Iterable[Reply] | str | Step, then: Reply | Responder | None, strict: bool
) -> AsyncIterator[ScriptedModel]:
    try:
        from hypercorn.config import Config
        from hypercorn.trio import serve
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            'The scripted model needs hypercorn. Run `pip install "trio-claude[testing]"`.'
        ) from error
    config = Config()
    config.bind = ["127.0.0.1:0"]
    config.errorlog = logging.getLogger("trio_claude.testing")
    config.graceful_timeout = 0
    with tempfile.TemporaryDirectory(prefix="scripted-model-") as root, lone_error():
        model = ScriptedModel(root, then, strict)
        model.add(*replies_of(script))
        async with trio.open_nursery() as nursery:
            app: Any = ModelServer(model._reply_to, nursery)
            model.url = (await nursery.start(partial(serve, app, config, mode="asgi")))[0]
            port = int(model.url.rpartition(":")[2])
            model_servers[port] = nursery
            try:
                yield model
            finally:
                del model_servers[port]
                nursery.cancel_scope.cancel()
