"""What a session with a store starts from. Whatever can fail does so before anything is spent."""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import trio

from .._errors import OptionsError
from .._options.declaring import absolute
from .._options.launching import is_far
from .._options.options import Options
from .._options.store import Record, Store
from .._process.launch import Launch
from .._protocol.errors import ConversationNotFoundError
from ._branching import beginning, forked, turn_closer
from ._deferred import with_leaf_at_deferral
from ._files import ID, TRANSCRIPT, Files, files_of, laid_out
from ._in_store import InStore
from ._sql import SQLStore, check_writable
from ._writer import Writer, call_store

_GOT_ANYWHERE = re.compile(rb'"type": ?"(?:assistant|cost-state)"')


class Opening(NamedTuple):
    launch: Launch
    origin: str | None = None  # the conversation that is resumed, or forked
    unmirrored: tuple[Record, ...] = ()  # which belong before the CLI's first entries


async def opening(
    store: Store, options: Options, launch: Launch, writer_of: Callable[[str], Writer]
) -> Opening:
    origin = await _origin(store, options)
    if origin and not options.fork_session:
        await call_store(writer_of(origin).take_over)
    else:
        await call_store(partial(_check, store))
    files = await stored_files(store, origin) if origin else {}
    if (new := options.session_id) and await _claim(store, writer_of(new)):
        # The CLI refuses an id that it has a copy of, as after a kill. It does not if it resumes.
        files = forked(files, origin, new) if origin else {TRANSCRIPT: beginning(new)}
        args = [a for a in launch.args if not a.startswith(("--session-id=", "--fork-session"))]
        launch = resuming(dataclasses.replace(launch, args=args), new, files)
        return Opening(launch, origin, tuple(Record(*each) for each in files.items()))
    if origin is None:
        return Opening(launch)
    if not options.resume_session_at:
        closer = await trio.to_thread.run_sync(turn_closer, files[TRANSCRIPT], origin)
        files = {**files, TRANSCRIPT: files[TRANSCRIPT] + closer}
        if closer and not options.fork_session:
            writer_of(origin).add(Record(TRANSCRIPT, closer))
    # For a fork, the CLI copies only the transcript.
    subagents = [Record(*each) for each in files.items() if each[0].startswith("subagents/")]
    return Opening(resuming(launch, origin, files), origin, (*subagents,) * options.fork_session)


async def _origin(store: Store, options: Options) -> str | None:
    if options.continue_conversation:
        cwd = str(options.cwd or ".")
        if not is_far(options.launcher):
            cwd = os.path.realpath(absolute(cwd))  # noqa: ASYNC240
        if newest := await call_store(partial(store.list, cwd, 1)):
            return newest[0].id
        raise ConversationNotFoundError(f"The store has no conversation from {cwd}.")
    if options.resume is not None and not ID.fullmatch(options.resume):
        raise OptionsError(f"With a store, resume must be a session_id, not {options.resume!r}.")
    return options.resume


def _check(store: Store) -> None:
    store.list(None, 0)
    if isinstance(store, SQLStore):
        check_writable(store)


async def _claim(store: Store, writer: Writer) -> bool:
    """Take an id for a new conversation, and return whether it may have been used before."""
    await call_store(writer.take_over)
    if writer.lease and writer.lease.length:
        files = files_of(await call_store(partial(store.load, writer.id)))
        if _GOT_ANYWHERE.search(files.get(TRANSCRIPT, b"")):
            raise OptionsError(f"The store already has the session_id {writer.id}. Use resume.")
        await call_store(writer.start_over)  # its host was killed before the first reply
    return bool(writer.lease and writer.lease.epoch > 1)


async def stored_files(store: Store, id: str) -> Files:
    return await call_store(partial(InStore(store).files, id))


def resuming(launch: Launch, id: str, files: Files) -> Launch:
    """The CLI resumes from a private copy, so that it needs nothing of HOME or of cwd."""
    folder = launch.private_dir
    files = {**files, TRANSCRIPT: with_leaf_at_deferral(files[TRANSCRIPT], id)}
    args = [arg for arg in launch.args if not arg.startswith(("--resume=", "--continue"))]
    args.append(f"--resume={folder}/{id}.jsonl")
    if any(name.startswith("tool-results/") for name in files):
        args.append(f"--add-dir={folder}/{id}/tool-results")
    return dataclasses.replace(launch, args=args, files=launch.files | laid_out(files, id, folder))
