"""`rewind_on_failure`: undoes a turn's edits, even when its CLI is gone.

The CLI's checkpoints leave out subagents, need its transcript, and can fail in silence. So a hook
holds each call of a file tool while we copy its file. The checkpoints serve only for a file of
which there is no copy, as when the CLI calls no hooks.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial

import trio

from .._callbacks.caller import acting_for, caller_of
from .._callbacks.hooks import Hook
from .._errors import ClaudeError, ControlError, OptionsError, RewindError
from .._groups import lone_error
from .._options.options import Options, stand_in
from .._protocol.control.frames import ControlRequest, Reply
from .._protocol.control.replies import RewindResult
from .._protocol.control.requests import CLAIM, Request, rewind_files
from .._protocol.decoding.lines import Frame
from .._protocol.state import Phase, Prompt
from .._protocol.values.salvage import salvage
from .._session.seam.extension import Extension, SessionHandle
from .edits import FILE_TOOLS, Edit, Edits, Progress

LIMIT = 20.0

Connect = Callable[[trio.Nursery, Options, Extension], Awaitable[object]]
Left = dict[str, str]  # the files that are not yet restored, each with the reason


async def _no_objection(call: object) -> None:
    """The work is done as its answer goes out, since the gate's answer needs the same."""


_HOOKS = [
    Hook("PreToolUse", _no_objection, matcher="|".join(FILE_TOOLS)),
    Hook("PostToolUse", _no_objection, matcher="|".join(FILE_TOOLS)),
]
_HOOK_IDS = ("0", "1")  # their positions


def with_hooks(options: Options) -> Options:
    with suppress(OptionsError):  # under --bare
        return options.replace(hooks=[*_HOOKS, *options.hooks])
    return options


class Undo(Extension):
    """`options` are `with_hooks`. `connect` opens a way to the files after the session."""

    def __init__(self, options: Options, connect: Connect) -> None:
        self._options = options
        self._connect = connect
        self._hooked = _HOOKS[0] in options.hooks
        self._watched: tuple[Prompt, Edits] | None = None
        self._deferred: Edits | None = None  # of a turn that is not over until it is continued

    # Taking copies

    async def before_turn(self, prompt: Prompt) -> OptionsError | None:
        if prompt.rewind_on_failure:
            if not (self._hooked or self._options.persist_session):
                return OptionsError(
                    "With --bare or CLAUDE_CODE_SIMPLE, rewind_on_failure needs the CLI's "
                    "checkpoints, and persist_session=False keeps none. Leave one of them out."
                )
            self._watched = prompt, Edits(prompt.id, hooked=self._hooked)
        if self._deferred and prompt.is_continuation:
            self._deferred.go_on()
            prompt.rewind_on_failure, self._watched = True, (prompt, self._deferred)
        elif not prompt.quiet:
            self._deferred = None
        return None

    def on_turn_end(self, prompt: Prompt) -> None:
        if self._watched and self._watched[0] is prompt and prompt.phase is Phase.QUEUED:
            self._watched = None  # it was never sent, so it has no block to leave

    def on_output(self, data: bytes, frames: list[Frame]) -> None:
        if self._watched:
            prompt, edits = self._watched
            cut_short = prompt.interrupt_expected or self.session.stopping.is_set()
            for frame in frames:
                edits.hear(frame, cut_short=cut_short)

    def on_callback(self, request: ControlRequest) -> None:
        if self._watched:  # a turn that went on by itself may have asked before it was watched
            self._watched[1].hear(request, cut_short=False)
        if self._hooked and request.request.get("callback_id") in _HOOK_IDS:
            acting_for.set(caller_of())  # or it would wait for the program's asyncio loop

    def on_input(self, sent: Request | Reply) -> None:
        if isinstance(sent, Reply):
            if self._watched and (edit := self._watched[1].answered(sent)):
                self.session.hold_input(partial(self._copy, edit, self._watched[1]))
        elif sent.subtype == CLAIM:  # the CLI gets its folder late
            cwd, more = sent.fields.get("cwd"), sent.fields.get("additional_directories", ())
            self._options = self._options.replace(cwd=cwd, add_dirs=more)

    async def _copy(self, edit: Edit, edits: Edits) -> None:
        first = edits.first_of_each_file().get(path := edit.path)
        if path and not (first and first.progress is Progress.RAN):
            copy = await self.session.on_copy(b"take", path.encode())
            edit.copy = copy if edit.path == path else None
        edit.let_go()

    # Putting them back

    async def after_block(self, prompt: Prompt, raised: BaseException | None) -> RewindError | None:
        if not (self._watched and self._watched[0] is prompt):
            return None
        edits, self._watched, self._deferred = self._watched[1], None, None
        if raised is None and prompt.result and not (prompt.result.interrupted or prompt.failure()):
            self._deferred = edits if prompt.result.deferred else None
            return None
        left = dict.fromkeys(edits.first_of_each_file(), f"undoing took more than {LIMIT:g} s")
        with trio.move_on_after(LIMIT):
            await self._undo(prompt, edits, left)
        if not left:
            return None
        reasons = "".join(f"\n  {path}: {why}" for path, why in left.items())
        failure = RewindError(
            f"The turn failed, and its edits to these files are still in place:{reasons}\n"
            "Restore them yourself, as from version control.",
            list(left),
        )
        failure.__cause__ = raised
        return failure

    async def _undo(self, prompt: Prompt, edits: Edits, left: Left) -> None:
        files = edits.first_of_each_file()
        uncopied = [path for path, edit in files.items() if edit.copy is None]
        left |= {path: "no copy of it was taken" for path in uncopied if files[path].in_subagent}
        if tracked := [path for path in uncopied if not files[path].in_subagent]:
            # A deferred call would go on as the conversation is resumed.
            resume = None if prompt.result and prompt.result.deferred else edits.session_id
            await self._try(partial(_rewind, edits.prompt_id, tracked, left), tracked, left, resume)
        if copies := {path: edit.copy for path, edit in files.items() if edit.copy is not None}:
            put_back = partial(_put_back, copies, left)
            if self._options.launcher:
                await self._try(put_back, [*copies], left, None)
            else:  # the files are here, with or without a CLI
                await put_back(self.session)

    async def _try(
        self,
        job: Callable[[SessionHandle], Awaitable[None]],
        paths: list[str],
        left: Left,
        resume: str | None,
    ) -> None:
        """Do `job` through the turn's session, or through another if that has ended."""
        try:
            if not self.session.stopping.is_set():
                try:
                    return await job(self.session)
                except ClaudeError:
                    if not self.session.stopping.is_set():
                        raise
            await self.session.finished.wait()
            async with self._another_session(resume) as session:
                await job(session)
        except ClaudeError as error:
            left |= {path: str(error) for path in paths if path in left}

    @asynccontextmanager
    async def _another_session(self, resume: str | None) -> AsyncIterator[SessionHandle]:
        with lone_error():
            async with trio.open_nursery() as nursery:
                await self._connect(nursery, _idle(self._options, resume), way_in := Extension())
                yield way_in.session
                nursery.cancel_scope.cancel()


async def _put_back(copies: dict[str, bytes], left: Left, session: SessionHandle) -> None:
    for path, copy in reversed(copies.items()):  # of two names for one file, the first wins
        problem = await session.on_copy(b"put_back", copy)
        if problem is None:
            await session.stopping.wait()
            raise ControlError("The launcher's link was lost.")
        if problem:
            left[path] = problem.decode(errors="replace")
        else:
            left.pop(path, None)


async def _rewind(prompt_id: str, paths: list[str], left: Left, session: SessionHandle) -> None:
    """The CLI reports success if any one file was restored, so a dry run must show the rest."""
    done = await session.request(rewind_files(prompt_id, False))
    if done.get("canRewind") is False:
        raise ControlError(f"The CLI cannot rewind: {done.get('error')}")
    rest = salvage(await session.request(rewind_files(prompt_id, True)), RewindResult)
    if done.get("skippedLinks") or rest.insertions or rest.deletions:
        left |= dict.fromkeys(paths, "the CLI skipped this file, or another in this list")
    else:
        for path in paths:
            left.pop(path, None)


def _idle(options: Options, resume: str | None) -> Options:
    """The same place, and nothing that acts, spends or records."""
    return Options(
        launcher=options.launcher,
        gateway=options.gateway._idle() if options.gateway else None,  # noqa: SLF001 (not for users)
        cli_path=options.cli_path,
        cwd=options.cwd,
        add_dirs=options.add_dirs,
        env={**options.env, "CLAUDE_CODE_SIMPLE": "1"},
        inherit_env=options.inherit_env,
        setting_sources=[],
        strict_mcp_config=True,
        tools=[],
        resume=resume,
        persist_session=resume is not None,
        enable_file_checkpointing=resume is not None,
        _spawn=stand_in(options),
    )
