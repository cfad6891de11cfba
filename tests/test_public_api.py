"""Pins every public name and signature. public_api.txt may only gain names and defaults."""

import enum
import importlib
import inspect
import pkgutil
import typing
from pathlib import Path

import msgspec

import trio_claude

PINNED = Path(__file__).with_name("public_api.txt")
MODULES = [
    "trio_claude",
    *(
        f"trio_claude.{m}"
        for m in [
            "agent",
            "aio",
            "chats",
            "conversations",
            "events",
            "gateway",
            "launchers",
            "sync",
            "testing",
            "testing.fixtures",
            "web",
            "web.ag_ui",
            "web.vercel",
        ]
    ),
]
HANDED_OUT = {"Session", "Turn", "SharedTurn", "Pool", "Chats", "ScriptedModel", "CodingAgent"}


class Spelt(str):
    __repr__ = str.__str__


def signature(function):
    """Names, kinds and plain defaults: what a caller depends on."""
    parameters = []
    for each in inspect.signature(function).parameters.values():
        plain = each.default is each.empty or type(each.default) in (
            str,
            int,
            float,
            bool,
            type(None),
        )
        if each.name != "self" and not each.name.startswith("_"):
            default = each.default if plain else Spelt("...")
            parameters.append(each.replace(annotation=each.empty, default=default))
    return str(inspect.Signature(parameters)) + " async" * inspect.iscoroutinefunction(function)


def describe(name, value):
    if inspect.isfunction(value) or inspect.ismethod(value):
        yield name + signature(value)
    elif not inspect.isclass(value):
        yield name
    elif issubclass(value, enum.Enum):
        yield from (f"{name}.{member.name} = {member.value!r}" for member in value)
    else:
        built = issubclass(value, msgspec.Struct) or inspect.isfunction(value.__init__)
        bases = [
            base.__name__ for base in value.__mro__[1:] if base.__name__ in trio_claude.__all__
        ]
        call = signature(value) if built and value.__name__ not in HANDED_OUT else ""
        yield name + call + "".join(f" < {base}" for base in bases)
        ours = [vars(base) for base in value.__mro__ if base.__module__.startswith("trio_claude")]
        for member in sorted({key for scope in ours for key in scope if not key.startswith("_")}):
            found = getattr(value, member)
            if inspect.isfunction(found) or inspect.ismethod(found):
                yield f"{name}.{member}{signature(found)}"
            elif isinstance(found, property):
                yield f"{name}.{member}"


def surface():
    for module in map(importlib.import_module, MODULES):
        for name in sorted(module.__all__):
            yield from describe(f"{module.__name__}.{name}", getattr(module, name))


def test_the_public_surface_is_what_was_pinned():
    assert list(surface()) == PINNED.read_text().splitlines()


def structs_in(hint):
    if inspect.isclass(hint) and issubclass(hint, msgspec.Struct):
        yield hint
    for argument in typing.get_args(hint):
        yield from structs_in(argument)


def test_what_a_public_field_holds_is_public_and_so_pinned():
    modules = map(importlib.import_module, MODULES)
    public = {s for m in modules for name in m.__all__ for s in structs_in(getattr(m, name))}
    fields = [f for each in public for f in msgspec.structs.fields(each) if f.name[0] != "_"]
    assert {held for field in fields for held in structs_in(field.type)} - public == set()


def test_no_other_module_is_public():
    found = [each.name for each in pkgutil.walk_packages(trio_claude.__path__, "trio_claude.")]
    assert sorted(name for name in found if "._" not in name) == MODULES[1:]


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in surface()))
