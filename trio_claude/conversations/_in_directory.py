"""Conversations in the CLI's config directory. Everything here blocks."""

from __future__ import annotations

import itertools
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from .._errors import log
from .._options.declaring import absolute
from .._options.store import ConversationInfo
from .._process.folders import (
    KEY_LENGTH,
    PROJECT_NAME,
    config_dir,
    project_key,
    project_name,
    temp_dir,
)
from .._protocol.errors import ConversationNotFoundError
from ._files import ID, SIDE_FILE, TRANSCRIPT, Files, laid_out
from ._summary import blank, summarised

_BLOCK = 1024 * 1024
_BY_CONVERSATION = ("file-history", "session-env", "todos", "tasks", "debug", "image-cache")
_CLEARED = b"<command-name>/clear<"


class InDirectory:
    def __init__(self, config: Path) -> None:
        self._config = config
        self._projects = config / "projects"
        # If so, this process's variables say where the CLI puts things.
        self._is_ours = config == Path(absolute(config_dir(os.environ)))

    def list(self, cwd: str | None, limit: int | None) -> Sequence[ConversationInfo]:
        infos = filter(None, itertools.starmap(_describe, self._newest_first(cwd)))
        # Different folders can have one key.
        return [*itertools.islice((i for i in infos if cwd is None or i.cwd == cwd), limit)]

    def _newest_first(self, cwd: str | None) -> Iterator[tuple[str, str, float]]:
        key = cwd and project_key(cwd)[:KEY_LENGTH]
        found = []
        for folder in _scan(self._projects):
            # One that was named, and not derived from a path, may hold any folder's conversations.
            is_named = not folder.name.startswith("-") or folder.name == os.getenv(PROJECT_NAME)
            if key is None or is_named or folder.name[:KEY_LENGTH] == key:
                for file in _scan(folder.path):
                    if file.name.endswith(".jsonl") and ID.fullmatch(id := file.name[:-6]):
                        try:
                            if file.is_file():
                                found.append((file.stat().st_mtime, id, file.path))
                        except OSError:  # it has just been deleted
                            continue
        seen = set()
        for changed, id, path in sorted(found, reverse=True):
            if id not in seen:
                seen.add(id)
                yield id, path, changed

    def path(self, id: str) -> Path:
        """Of its newest transcript."""
        paths = [path for path in self._projects.glob(f"*/{id}.jsonl") if path.is_file()]
        if not paths:
            raise ConversationNotFoundError(f"There is no conversation {id} in {self._projects}.")
        return max(paths, key=os.path.getmtime)

    def lines(self, id: str) -> Iterator[bytes]:
        with open(self.path(id), "rb", buffering=_BLOCK) as file:
            yield from file

    def files(self, id: str) -> Files:
        path = self.path(id)
        folder = path.with_suffix("")
        names = {str(each.relative_to(folder)): each for each in folder.rglob("*")}
        names |= {f"subagents/{each.name}": each for each in _loose_subagents(path.parent, id)}
        beside = {
            name: each.read_bytes()
            for name, each in names.items()
            if SIDE_FILE.fullmatch(name) and each.is_file() and not each.is_symlink()
        }
        return {TRANSCRIPT: path.read_bytes(), **beside}

    def create(self, id: str, files: Files, beside: str | None = None) -> None:
        with suppress(ConversationNotFoundError):
            raise FileExistsError(f"{self.path(id)} exists. Delete it first, or fork.")
        folder = self.path(beside).parent if beside else self._folder_for(id, files)
        # The transcript comes last, so that nobody sees half a conversation.
        for name, data in sorted(laid_out(files, id, str(folder)).items(), reverse=True):
            unfinished = folder / f"{name}.partial"
            unfinished.parent.mkdir(parents=True, exist_ok=True)
            unfinished.touch(0o600)
            unfinished.write_bytes(data)
            unfinished.rename(folder / name)

    def _folder_for(self, id: str, files: Files) -> Path:
        now = datetime.now(UTC)
        cwd = summarised(blank(id, now), files[TRANSCRIPT], now).cwd
        return self._projects / project_name(os.environ if self._is_ours else {}, cwd or "/")

    def append(self, id: str, line: bytes) -> None:
        with open(self.path(id), "a+b") as file:
            torn = os.pread(file.fileno(), 1, max(file.tell() - 1, 0)) not in b"\n"
            file.write(b"\n" * torn + line)

    def delete(self, id: str) -> None:
        self.path(id)
        self.erase(id, temp_dir(os.environ) if self._is_ours else None)

    def erase(self, id: str, temp: str | None) -> None:
        """Whatever there is. The transcripts go last, so that a failure can be tried again."""
        transcripts = [*self._projects.glob(f"*/{id}.jsonl")]
        for path in (
            *(each for copy in transcripts for each in _loose_subagents(copy.parent, id)),
            *(each for name in _BY_CONVERSATION for each in self._config.glob(f"{name}/{id}*")),
            *(Path(temp).glob(f"*/{id}") if temp else ()),
            *self._projects.glob(f"*/{id}"),
            *transcripts,
        ):
            with suppress(FileNotFoundError):
                shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()


def _loose_subagents(folder: Path, id: str) -> Iterator[Path]:
    """CLI 2.0 put them beside the transcripts. Only their entries say whose they are."""
    for path in folder.glob("agent-*.jsonl"):
        with suppress(OSError), open(path, "rb") as file:
            if re.search(rb'"sessionId": ?"%b"' % id.encode(), file.readline()):
                yield path


def _scan(folder: str | Path) -> Sequence[os.DirEntry[str]]:
    try:
        return [*os.scandir(folder)]
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        log.warning("Left out a folder of conversations: %s", error)
        return []


def _describe(id: str, path: str, changed: float) -> ConversationInfo | None:
    updated_at = datetime.fromtimestamp(changed, UTC)
    info, is_unused = blank(id, updated_at), False
    try:
        with open(path, "rb") as file:
            while data := file.read1(_BLOCK):
                info = summarised(info, data := data + file.readline(), updated_at)
                is_unused = not info.title and _CLEARED in data and b'"assistant"' not in data
    except OSError as error:
        log.warning("Left out a conversation: %s", error)
    return info if info.title or (info.cwd and not is_unused) else None
