"""Changes the CLI's own transcript so that the change can be undone, even by the next host.

What an edit cuts off waits in a file beside the transcript, until the new prompt is there. That
file is a line of JSON, and then those bytes.
"""

from __future__ import annotations

from pathlib import Path

import msgspec

from ._past import Change, has_named_prompt


class _UndoHeader(msgspec.Struct):
    version: int
    keep: int


def change_file(path: Path, change: Change) -> Change:
    """Returns what undoes it."""
    undo = Change(change.keep, path.read_bytes()[change.keep :])
    if undo.more:
        (partial := _undo_file(path).with_suffix(".partial")).parent.mkdir(exist_ok=True)
        partial.touch(0o600)
        partial.write_bytes(msgspec.json.encode(_UndoHeader(1, undo.keep)) + b"\n" + undo.more)
        partial.replace(_undo_file(path))
    _write(path, change)
    return undo


def settle(path: Path, undo: Change | None) -> None:
    if undo:
        _write(path, undo)
    _undo_file(path).unlink(missing_ok=True)


def read_whole(path: Path) -> bytes:
    """As it is without an edit whose prompt has not come."""
    return undo.applied_to(path.read_bytes()) if (undo := _left_undo(path)) else path.read_bytes()


def recover(path: Path) -> None:
    settle(path, _left_undo(path))


def _left_undo(path: Path) -> Change | None:
    try:
        header, _, cut_off = _undo_file(path).read_bytes().partition(b"\n")
    except FileNotFoundError:
        return None
    keep = msgspec.json.decode(header, type=_UndoHeader).keep
    written = path.read_bytes()[keep:]
    is_confirmed = has_named_prompt(written) and not cut_off.startswith(written)
    return None if is_confirmed else Change(keep, cut_off)


def _undo_file(path: Path) -> Path:
    return path.with_suffix("") / "trio-claude-undo"


def _write(path: Path, change: Change) -> None:
    with open(path, "r+b") as file:
        file.truncate(change.keep)
        file.seek(change.keep)
        file.write(change.more)
