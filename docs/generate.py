"""`make docs`: writes api.md from the docstrings, and the events' JSON schema from the Structs.

It reads the source instead of importing it, so the text is the same on every Python.
"""

from __future__ import annotations

import ast
import json
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from trio_claude import events

DOCS = Path(__file__).parent
PACKAGE = DOCS.parent / "trio_claude"
MODULES = {
    "trio_claude": "__init__.py",
    "trio_claude.events": "events/__init__.py",
    "trio_claude.agent": "agent.py",
    "trio_claude.conversations": "conversations/__init__.py",
    "trio_claude.launchers": "launchers/__init__.py",
    "trio_claude.testing": "testing/__init__.py",
}

_Function = ast.FunctionDef | ast.AsyncFunctionDef


@cache
def _statements(path: Path) -> list[ast.stmt]:
    return ast.parse(path.read_text(encoding="utf-8")).body


def _find(path: Path, name: str) -> tuple[Path, ast.stmt] | None:
    """Follow our own imports to a name's definition. The last wins, so overloads are skipped."""
    for node in reversed(_statements(path)):
        match node:
            case ast.ImportFrom(str(module), names, level) if level and name in (
                n.name for n in names
            ):
                return _find(path.parents[level - 1] / f"{module.replace('.', '/')}.py", name)
            case ast.ClassDef(found) | ast.FunctionDef(found) | ast.AsyncFunctionDef(found) if (
                found == name
            ):
                return path, node
            case ast.AnnAssign(ast.Name(found)) | ast.Assign([ast.Name(found)]) if found == name:
                return path, node
    return None


def _members(path: Path, cls: ast.ClassDef) -> dict[str, ast.stmt]:
    members: dict[str, ast.stmt] = {}
    for base in cls.bases:
        match _find(path, ast.unparse(base)):
            case (base_path, ast.ClassDef() as parent):
                members |= _members(base_path, parent)
    for node in cls.body:
        if isinstance(node, _Function):
            members[node.name] = node
        elif isinstance(node, ast.AnnAssign):
            members[ast.unparse(node.target)] = node
    return members


def _signature(node: _Function, name: str) -> str:
    marks = [ast.unparse(mark) for mark in node.decorator_list]
    returns = ast.unparse(node.returns) if node.returns else "None"
    arguments = ast.unparse(node.args)
    for first in ("self", "cls"):
        arguments = arguments.removeprefix(first).removeprefix(", ")
    if "property" in marks:
        return f"{name}: {returns}"
    if "asynccontextmanager" in marks:
        return f"async with {name}({arguments}) as {returns.removeprefix('AsyncIterator[')[:-1]}"
    waits = "await " * isinstance(node, ast.AsyncFunctionDef)
    return f"{waits}{name}({arguments})" + f" -> {returns}" * (returns != "None")


def _describe_class(path: Path, cls: ast.ClassDef) -> Iterator[str]:
    members = _members(path, cls)
    builder = members.get("__init__")
    if isinstance(builder, _Function) and cls.name not in (
        "Session",
        "Turn",
        "SharedTurn",
        "Pool",
        "ScriptedModel",
    ):
        yield f"`{_signature(builder, cls.name)}`"
    yield ast.get_docstring(cls) or ""
    public = {name: node for name, node in members.items() if not name.startswith("_")}
    fields = [
        f"`{name}: {ast.unparse(node.annotation)}`"
        for name, node in public.items()
        if isinstance(node, ast.AnnAssign)
    ]
    if fields:
        yield f"Fields: {', '.join(fields)}"
    yield "\n".join(
        f"- `{_signature(node, name)}`: {' '.join((ast.get_docstring(node) or '').split())}"
        for name, node in public.items()
        if isinstance(node, _Function)
    )


def _reference() -> Iterator[str]:
    yield "# API reference"
    yield "Every public name, built from the docstrings by `make docs`."
    yield "`trio_claude.aio` and `trio_claude.sync` [have the same ones](asyncio.md)."
    for module, file in MODULES.items():
        yield f"## {module}"
        yield ast.get_docstring(ast.Module(_statements(PACKAGE / file), [])) or ""
        match _find(PACKAGE / file, "__all__"):
            case (_, ast.Assign(value=listed)):
                names = ast.literal_eval(listed)
        for name in sorted(names, key=str.lower):
            yield f"### {name}"
            match _find(PACKAGE / file, name):
                case (path, ast.ClassDef() as cls):
                    yield from _describe_class(path, cls)
                case (_, ast.FunctionDef() | ast.AsyncFunctionDef() as function):
                    yield f"`{_signature(function, name)}`"
                    yield ast.get_docstring(function) or ""
                case (_, ast.AnnAssign(value=ast.expr() as alias)):
                    yield f"`{ast.unparse(alias)}`"
                case _:
                    raise LookupError(f"No definition of {module}.{name} was found.")


def _schema() -> str:
    def in_order(node: dict[str, Any]) -> dict[str, Any]:
        # Releases of msgspec list a union's members in different orders.
        return node | {"anyOf": sorted(node["anyOf"], key=str)} if "anyOf" in node else node

    return json.dumps(json.loads(json.dumps(events.json_schema()), object_hook=in_order), indent=1)


def generated() -> dict[Path, str]:
    return {
        DOCS / "api.md": "\n\n".join(filter(None, _reference())) + "\n",
        DOCS / "events.schema.json": _schema() + "\n",
    }


if __name__ == "__main__":
    for target, text in generated().items():
        target.write_text(text, encoding="utf-8")
