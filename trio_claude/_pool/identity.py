"""What a journal knows a job by. These hashes are stored, so no release may change them.

A `fingerprint` knows a callback by its name alone. A job without an id needs more than that: its
`identity` also covers the values that each callback holds.
"""

from __future__ import annotations

import dataclasses
import enum
import hashlib
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import PurePath
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any

import msgspec

from .._errors import JournalError
from .._protocol.values.encoding import to_json
from .._protocol.values.schema import output_schema
from .jobs import Job

_NO_PART_OF_THE_ANSWER = ("budget", "gateway", "stderr", "store", "tracing")


def fingerprint(job: Job) -> str:
    changes = {name: value for name, value in job.changes.items() if name != "gateway"}
    if not isinstance(changes.get("output_type"), Mapping | None):
        changes["output_type"] = output_schema(changes["output_type"])
    return _hash(_as_data([job.prompt, changes], _name))


class Identities:
    """Those of one batch's jobs."""

    def __init__(self) -> None:
        self._sources: dict[tuple[str, str], object] = {}  # by a function's names

    def of(self, job: Job, fingerprint: str) -> str:
        """The fingerprint itself, if the job's callbacks hold nothing. Raises `JournalError`."""
        held: list[object] = []
        for option in sorted(job.changes.keys() - {*_NO_PART_OF_THE_ANSWER, "output_type"}):
            try:
                _as_data(job.changes[option], lambda value: held.append(self._describe(value, ())))
            except _Unknowable as error:
                raise JournalError(
                    f"A journal cannot know the job {job.prompt!r:.60} again, as its {option} "
                    f"holds {error}. Give it an id."
                ) from None
        is_named = all(isinstance(each, str) for each in held)
        return fingerprint if is_named else _hash([fingerprint, held])

    def _describe(self, value: Any, within: tuple[object, ...]) -> object:
        """Only what cannot change counts: a list may hold something else by the next run."""
        if any(value is outer for outer in within):
            return "itself"
        describe = partial(self._describe, within=(*within, value))
        match value:
            case None | str() | bytes() | int() | float() | enum.Enum():
                return [repr(value)]
            case PurePath():
                return ["path", str(value)]
            case re.Pattern():
                return ["pattern", repr(value.pattern), value.flags]
            case _ if type(value).__module__ in ("datetime", "uuid", "fractions"):
                return [repr(value)]
            case _ if (type(value).__module__, type(value).__name__) == ("decimal", "Decimal"):
                return [repr(value)]
            case tuple():
                return ["tuple", *map(describe, value)]
            case frozenset():
                return ["set", *sorted(to_json(describe(each)) for each in value)]
            case type() | ModuleType():
                return getattr(value, "__qualname__", value.__name__)
            case partial():
                keywords = tuple(sorted(value.keywords.items()))
                return ["partial", describe((value.func, value.args, keywords))]
            case MethodType() | BuiltinFunctionType():
                return [value.__qualname__, describe(value.__self__)]
            case FunctionType():
                return self._describe_function(value, describe)
        if _is_frozen(value):
            return [_name(type(value)), describe(tuple(_set_fields(value).items()))]
        raise _Unknowable(f"a {type(value).__name__}, which it cannot compare")

    def _describe_function(self, function: FunctionType, describe: Callable[..., object]) -> object:
        name, code = function.__qualname__, function.__code__
        if code.co_name == "<lambda>":
            raise _Unknowable("a lambda, which has no name")
        source = function.__module__, code
        if self._sources.setdefault((name, code.co_qualname), source) != source:
            raise _Unknowable(f"one of two functions named {name}")
        try:
            return [name, describe(held)] if (held := tuple(_held_by(function))) else name
        except _Unknowable:
            if getattr(sys.modules.get(function.__module__), name, None) is function:
                return name  # whatever its decorators hold
            raise


def _held_by(function: FunctionType) -> Iterator[object]:
    yield from function.__defaults__ or ()
    yield from sorted((function.__kwdefaults__ or {}).items())
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # it is empty
            yield cell.cell_contents
    # A tool's name and docstring are what the model is shown, and a factory may set them.
    code = function.__code__
    if function.__name__ != code.co_name or function.__doc__ not in (None, *code.co_consts[:1]):
        yield from (function.__name__, function.__doc__)


class _Unknowable(Exception):
    pass


def _hash(data: object) -> str:
    return hashlib.sha256(to_json(data)).hexdigest()[:32]


def _name(value: object) -> str:
    return getattr(value, "__qualname__", type(value).__qualname__)


def _is_frozen(value: Any) -> bool:
    config = getattr(value, "__struct_config__", getattr(value, "__dataclass_params__", None))
    return bool(config and config.frozen)


def _set_fields(value: Any) -> dict[str, Any]:
    """So that a field which is added later, and left at its default, changes no hash."""
    is_struct = isinstance(value, msgspec.Struct)
    fields: Iterable[Any] = (msgspec.structs.fields if is_struct else dataclasses.fields)(value)
    defaults = {
        f.name: f.default_factory() if callable(f.default_factory) else f.default for f in fields
    }
    return {n: getattr(value, n) for n, default in defaults.items() if getattr(value, n) != default}


def _as_data(value: Any, other: Callable[[object], object]) -> Any:
    """`other` stands in for whatever is not data, such as a callback."""
    if isinstance(value, msgspec.Struct) or dataclasses.is_dataclass(value):
        value = _set_fields(value)
    if isinstance(value, Mapping):
        return {key: _as_data(value[key], other) for key in sorted(value)}
    if isinstance(value, list | tuple):
        return [_as_data(each, other) for each in value]
    return value if isinstance(value, str | bytes | int | float | None) else other(value)
