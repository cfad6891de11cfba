"""`option`: declares a field of `Options` with its check, and with how it reaches the CLI."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from .._errors import OptionsError
from .checks import Check, FrozenMap
from .launching import is_far

NOTHING = FrozenMap({})


class Declaration(NamedTuple):
    check: Check
    flag: str | None
    variable: str | None
    handshake: str | None
    spell: Callable[[Any], object] | None


def option(
    default: Any,
    check: Check,
    *,
    flag: str | None = None,
    variable: str | None = None,
    handshake: str | None = None,
    spell: Callable[[Any], object] | None = None,
) -> Any:
    """A field that travels as a `flag`, an environment `variable` or a key of the `handshake`.

    `spell` gives the value to send, from the whole `Options`, where that is not the field's own.
    A default of `None` is always a valid value.
    """

    def checked(name: str, value: Any) -> Any:
        return None if value is None and default is None else check(name, value)

    declared = Declaration(checked, flag, variable, handshake, spell)
    return dataclasses.field(default=default, metadata={"declared": declared})


def declarations(cls: Any) -> dict[str, Declaration]:
    return {f.name: f.metadata["declared"] for f in dataclasses.fields(cls) if f.metadata}


def joined(items: Iterable[str] | None) -> str | None:
    return None if items is None else ",".join(items)


def absolute(path: Any) -> str:
    try:
        return os.path.abspath(os.path.expanduser(str(path)))
    except OSError as error:
        raise OptionsError(
            f"Cannot resolve {path}: this program's working directory is gone ({error.strerror}). "
            "Give an absolute cwd and absolute paths, or change directory."
        ) from error


def existing(options: Any, name: str) -> list[str]:
    if is_far(options.launcher):
        return list(getattr(options, name))
    found = [absolute(path) for path in getattr(options, name)]
    for missing in (path for path in found if not os.path.exists(path)):
        raise OptionsError(f"{name} holds {missing}, which does not exist. The CLI would skip it.")
    return found
