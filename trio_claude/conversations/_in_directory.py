"""Conversations in the CLI's config directory. Everything here blocks."""

from __future__ import annotations

import itertools
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from .._errors import log
from .._options.store import ConversationInfo
from .._process.folders import KEY_LENGTH, project_key
from .._protocol.errors import ConversationNotFoundError
from ._files import ID, SIDE_FILE, TRANSCRIPT, Files, laid_out
from ._summary import blank, summarised

_BLOCK = 1024 * 1024


class InDirectory:
    def __init__(self, config: Path) -> None:
        self._config = config
        self._projects = config / "projects"

    def list(self, cwd: str | None, limit: int | None) -> Sequence[ConversationInfo]:
        infos = filter(None, itertools.starmap(_describe, self._newest_first(cwd)))
        # Different folders can have one key.
        return [*itertools.islice((i for i in infos if cwd is None or i.cwd == cwd), limit)]

    def _newest_first(self, cwd: str | None) -> Iterator[tuple[str, str, float]]:
        key = cwd and project_key(cwd)[:KEY_LENGTH]
        found = []
        for folder in _scan(self._projects):
            if key is None or folder.name[:KEY_LENGTH] == key:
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

    def _copies(self, id: str) -> Sequence[Path]:
        paths = [path for path in self._projects.glob(f"*/{id}.jsonl") if path.is_file()]
        if not paths:
            raise ConversationNotFoundError(f"There is no conversation {id} in {self._projects}.")
        return sorted(paths, key=os.path.getmtime, reverse=True)

    def lines(self, id: str) -> Iterator[bytes]:
        with open(self._copies(id)[0], "rb", buffering=_BLOCK) as file:
            yield from file

    def files(self, id: str) -> Files:
        path = self._copies(id)[0]
        folder = path.with_suffix("")
        names = {str(each.relative_to(folder)): each for each in folder.rglob("*")}
        beside = {
            name: each.read_bytes()
            for name, each in names.items()
            if SIDE_FILE.fullmatch(name) and each.is_file() and not each.is_symlink()
        }
        return {TRANSCRIPT: path.read_bytes(), **beside}

    def create(self, id: str, files: Files) -> None:
        with suppress(ConversationNotFoundError):
            raise FileExistsError(f"{self._copies(id)[0]} exists. Delete it first, or fork.")
        now = datetime.now(UTC)
        cwd = summarised(blank(id, now), files[TRANSCRIPT], now).cwd
        folder = self._projects / project_key(cwd or "/")
        # The transcript comes last, so that nobody sees half a conversation.
        for name, data in sorted(laid_out(files, id, str(folder)).items(), reverse=True):
            unfinished = folder / f"{name}.partial"
            unfinished.parent.mkdir(parents=True, exist_ok=True)
            unfinished.touch(0o600)
            unfinished.write_bytes(data)
            unfinished.rename(folder / name)

    def append(self, id: str, line: bytes) -> None:
        with open(self._copies(id)[0], "a+b") as file:
            torn = os.pread(file.fileno(), 1, max(file.tell() - 1, 0)) not in b"\n"
            file.write(b"\n" * torn + line)

    def delete(self, id: str) -> None:
        copies = self._copies(id)
        for folder in (
            *(path.with_suffix("") for path in copies),
            self._config / "file-history" / id,
        ):
            with suppress(FileNotFoundError):
                shutil.rmtree(folder)
        for path in copies:
            path.unlink()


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
    info = blank(id, updated_at)
    try:
        with open(path, "rb") as file:
            while data := file.read1(_BLOCK):
                info = summarised(info, data + file.readline(), updated_at)
    except OSError as error:
        log.warning("Left out a conversation: %s", error)
    return info if info.cwd or info.title else None
