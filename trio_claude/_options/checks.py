"""Checks for option values. Each takes a name and a value, and returns the value made immutable.

A check on something that may be secret names the value's type, never the value.
"""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NoReturn, TypeAlias

import msgspec

from .._errors import OptionsError, nearest
from .._protocol.values.encoding import exact_json, to_json

Check: TypeAlias = Callable[[str, Any], Any]
StrPath: TypeAlias = str | os.PathLike[str]


class FrozenMap(Mapping[str, Any]):
    """A read-only dict that pickles."""

    def __init__(self, items: Mapping[str, Any]) -> None:
        self._items = dict(items)

    def __getitem__(self, key: str) -> Any:
        return self._items[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __len__(self) -> int:
        return len(self._items)

    def __hash__(self) -> int:
        return hash(frozenset(self._items))

    def __repr__(self) -> str:
        return repr(self._items)


class SecretMap(FrozenMap):
    """The same, for values that must stay out of `repr` and so out of logs and tracebacks."""

    def __repr__(self) -> str:
        return "{" + ", ".join(f"{key!r}: <hidden>" for key in self) + "}"


def refuse(name: str, wanted: str, value: object) -> NoReturn:
    raise OptionsError(f"{name} must be {wanted}, not {value!r}.")


def refuse_type(name: str, wanted: str, value: object) -> NoReturn:
    raise OptionsError(f"{name} must be {wanted}, not a value of type {type(value).__name__}.")


def apply(target: object, checks: Mapping[str, Check]) -> None:
    """Check and normalise the fields of a frozen dataclass or Struct while it is being built."""
    assign = (
        msgspec.structs.force_setattr if isinstance(target, msgspec.Struct) else object.__setattr__
    )
    for name, check in checks.items():
        assign(target, name, check(name, getattr(target, name)))  # type: ignore[arg-type]


def optional(check: Check) -> Check:
    return lambda name, value: None if value is None else check(name, value)


def instance(kind: type, wanted: str) -> Check:
    def check(name: str, value: Any) -> Any:
        return value if isinstance(value, kind) else refuse_type(name, wanted, value)

    return check


text = instance(str, "a str")
flag = instance(bool, "True or False")


def argument(name: str, value: Any) -> str:
    """Text that the operating system can put in argv or the environment."""
    with suppress(UnicodeEncodeError):
        if b"\0" not in os.fsencode(text(name, value)):
            return str.__str__(value)  # for a str enum, its value
    raise OptionsError(f"{name} holds a NUL or a lone surrogate, which no process can be given.")


def argument_or_path(name: str, value: Any) -> str:
    return argument(name, os.fspath(value) if isinstance(value, os.PathLike) else value)


def word(name: str, value: Any) -> str:
    return argument(name, value) if text(name, value).strip() else refuse(name, "some text", value)


def path(name: str, value: Any) -> str:
    if not isinstance(value, str | os.PathLike):
        refuse(name, "a str or a path", value)
    return word(name, os.fspath(value))


def function(name: str, value: Any) -> Any:
    return value if callable(value) else refuse(name, "a function", value)


def count(name: str, value: Any) -> int:
    return value if type(value) is int and value > 0 else refuse(name, "an int above 0", value)


def seconds(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not value > 0:
        refuse(name, "a number above 0", value)
    return value


def amount(name: str, value: Any) -> float:
    number = seconds(name, value)
    return number if math.isfinite(number) else refuse(name, "finite", value)


def one_of(*choices: str, listed: bool = True) -> Check:
    def check(name: str, value: Any) -> str:
        if value in choices:
            return choices[choices.index(value)]
        close = nearest(str(value), choices)
        hint = f" Did you mean '{close[0]}'?" if close else ""
        wanted = f"one of {', '.join(choices)}" if listed else "a known one"
        raise OptionsError(f"{name} must be {wanted}, not {value!r}.{hint}")

    return check


def list_of(item: Check) -> Check:
    def check(name: str, value: Any) -> tuple[Any, ...]:
        if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
            refuse_type(name, "a list (put a single item in brackets)", value)
        return tuple(item(f"{name}[{index}]", each) for index, each in enumerate(value))

    return check


def dict_of(item: Check, kind: type[FrozenMap] = FrozenMap) -> Check:
    def check(name: str, value: Any) -> FrozenMap:
        if not isinstance(value, Mapping):
            refuse_type(name, "a dict", value)
        return kind({word(f"A key of {name}", k): item(f"{name}[{k!r}]", value[k]) for k in value})

    return check


def environment(item: Check) -> Check:
    def check(name: str, value: Any) -> Any:
        variables = dict_of(item, SecretMap)(name, value)
        if any("=" in key for key in variables):
            raise OptionsError(f"A key of {name} holds '='. Write {{'NAME': 'value'}}.")
        return variables

    return check


def json_value(name: str, value: Any) -> Any:
    """A private copy, so that the caller's later changes do not reach it."""
    try:
        return msgspec.json.decode(to_json(exact_json("it", value)))
    except (TypeError, ValueError) as error:
        raise OptionsError(f"{name} is not JSON: {error}") from error
