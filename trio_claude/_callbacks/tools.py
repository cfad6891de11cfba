"""Plain functions as tools: a schema from their hints, and an MCP server that runs them."""

from __future__ import annotations

import functools
import inspect
import re
import typing
from collections.abc import Callable, Iterable
from typing import Annotated, Any, NamedTuple, TypeVar, overload

import msgspec

from .._errors import OptionsError, ToolError
from .._protocol.callbacks import limits, mcp
from .._protocol.values.schema import schema_of
from .._protocol.values.user_types import convert, json_schema, needs_pydantic
from .calling import call

F = TypeVar("F", bound=Callable[..., Any])

_MARK = "__trio_claude_tool__"
# The API allows 64 characters, and `mcp__python__` takes 13.
_NAME = re.compile(r"[A-Za-z0-9_-]{1,51}")


class _Details(NamedTuple):
    name: str | None = None
    description: str | None = None
    hints: mcp.ToolHints = mcp.ToolHints()


@overload
def tool(function: F, /) -> F: ...
@overload
def tool(
    *,
    name: str | None = None,
    description: str | None = None,
    title: str | None = None,
    read_only: bool | None = None,
    destructive: bool | None = None,
    idempotent: bool | None = None,
    open_world: bool | None = None,
) -> Callable[[F], F]: ...
def tool(
    function: F | None = None,
    /,
    *,
    name: str | None = None,
    description: str | None = None,
    title: str | None = None,
    read_only: bool | None = None,
    destructive: bool | None = None,
    idempotent: bool | None = None,
    open_world: bool | None = None,
) -> F | Callable[[F], F]:
    """Set a tool's name, description or annotations.

    The function itself is returned; a bound method comes back in a `functools.partial`.
    Any function is a tool without this. The CLI overlaps the calls of one reply only for tools
    marked `read_only`.
    """
    hints = mcp.ToolHints(title, read_only, destructive, idempotent, open_world)

    def mark(target: Any) -> Any:
        if inspect.isroutine(target) and not inspect.isfunction(target):  # takes no attributes
            target = functools.partial(target)
        setattr(target, _MARK, _Details(name, description, hints))
        return target

    return mark if function is None else mark(function)


class PythonTool:
    """A function, checked and described. Raises `OptionsError` if it cannot be a tool."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if not callable(function):
            raise OptionsError(f"python_tools holds {function!r}, which is not a function.")
        inner, self.name, details = _described(function)
        if not _NAME.fullmatch(self.name):
            raise OptionsError(
                f"{self.name!r} cannot name a tool. Use at most 51 letters, digits, '_' or '-': "
                "define the function with def, or give it @tool(name=...)."
            )
        if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
            raise OptionsError(f"The tool {self.name} is a generator. Make it return its result.")
        self._function = function
        fields = list(_parameters(self.name, function, inner))
        # These pass through the Struct unchecked, and pydantic checks them afterwards.
        self._for_pydantic = {name: hint for name, hint, *_ in fields if needs_pydantic(hint)}
        self._arguments = msgspec.defstruct(
            f"{self.name}_arguments",
            [(name, _for_msgspec(hint), *default) for name, hint, *default in fields],
            kw_only=True,
            forbid_unknown_fields=True,
        )
        about = _description(function)
        self.listing = mcp.tool_listing(self.name, about, schema_of(self._arguments), details.hints)

    async def run(self, arguments: object) -> dict[str, Any]:
        try:
            checked = msgspec.structs.asdict(convert(arguments, self._arguments))
            given = {name: value for name, value in checked.items() if name in arguments}  # type: ignore[operator]
            for name in given.keys() & self._for_pydantic.keys():
                given[name] = convert(given[name], self._for_pydantic[name])
        except msgspec.ValidationError as error:
            return mcp.tool_output(f"Invalid arguments: {error}", is_error=True)
        try:
            return mcp.tool_output(await call(self._function, **given))
        except ToolError as error:
            return mcp.tool_output(str(error), is_error=True)


def _for_msgspec(hint: Any) -> Any:
    if not needs_pydantic(hint):
        return hint
    return Annotated[Any, msgspec.Meta(extra_json_schema=json_schema(hint))]


def _parameters(
    name: str, function: Callable[..., Any], inner: Callable[..., Any]
) -> Iterable[tuple[Any, ...]]:
    """Yield a Struct field for each parameter that the model fills."""
    # What a partial binds is the application's choice, not the model's.
    bound = getattr(function, "keywords", {})
    for parameter in inspect.signature(function).parameters.values():
        if parameter.name in bound:
            continue
        problem = f"The parameter {parameter.name!r} of the tool {name}"
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise OptionsError(f"{problem} is {parameter.kind.description}. Use named parameters.")
        if parameter.annotation is parameter.empty:
            raise OptionsError(f"{problem} has no type hint. Add one: it becomes the schema.")
        if type(parameter.default).__name__ == "FieldInfo":
            raise OptionsError(f"{problem} has a Field as its default. Use Annotated[T, Field()].")
        try:
            hint = _resolve(parameter.annotation, inner)
            schema_of(hint)
        except (NameError, TypeError) as error:
            raise OptionsError(
                f"{problem} has a type that JSON cannot carry, or that is not defined at module "
                f"level ({error}). Use builtin types, dataclasses, Structs or pydantic models."
            ) from error
        if parameter.default is parameter.empty:
            yield parameter.name, hint
        elif isinstance(parameter.default, str | int | float | None):
            yield parameter.name, hint, parameter.default
        else:  # not for the schema; left out of the call, so the function's own default applies
            yield parameter.name, hint, msgspec.UNSET


def _resolve(annotation: object, function: Callable[..., Any]) -> Any:
    """Evaluate one hint, so that an error can name its parameter and other hints do not matter."""
    holder = type("Holder", (), {"__annotations__": {"hint": annotation}})
    namespace = getattr(inspect.unwrap(function), "__globals__", {})
    return typing.get_type_hints(holder, namespace, include_extras=True)["hint"]


def read_only_tools(functions: Iterable[Callable[..., Any]]) -> list[str]:
    """By their names in the CLI."""
    described = (_described(function)[1:] for function in functions)
    prefix = f"mcp__{mcp.PYTHON_SERVER}__"
    return [prefix + name for name, details in described if details.hints.read_only_hint]


def has_long_description(function: Callable[..., Any]) -> bool:
    return limits.length(_description(function)) > limits.DESCRIPTION


def _description(function: Callable[..., Any]) -> str:
    inner, _, details = _described(function)
    return details.description or inspect.getdoc(inner) or ""


def _described(function: Callable[..., Any]) -> tuple[Callable[..., Any], str, _Details]:
    inner = function.func if isinstance(function, functools.partial) else function
    details = getattr(function, _MARK, None) or getattr(inner, _MARK, _Details())
    return inner, details.name or getattr(inner, "__name__", repr(inner)), details


class ToolServer:
    """Answers the CLI's MCP messages for `Options.python_tools`."""

    def __init__(self, functions: Iterable[Callable[..., Any]]) -> None:
        self._tools: dict[str, PythonTool] = {}
        for each in map(PythonTool, functions):
            if self._tools.setdefault(each.name, each) is not each:
                raise OptionsError(
                    f"Two tools are named {each.name!r}. Rename one with @tool(name=...)."
                )

    async def answer(self, message: mcp.Rpc) -> mcp.Rpc:
        match message:
            case {"method": "initialize"}:
                return mcp.rpc_result(message, mcp.server_greeting(message))
            case {"method": "tools/list"}:
                return mcp.rpc_result(message, {"tools": [t.listing for t in self._tools.values()]})
            case {"method": "tools/call", "params": {"name": name, **rest}} if name in self._tools:
                output = await self._tools[name].run(rest.get("arguments") or {})
                return mcp.rpc_result(message, output)
            case {"method": method, "id": _} if method != "ping":
                return mcp.rpc_error(message, mcp.METHOD_NOT_FOUND, "No such method or tool.")
            case _:
                return mcp.rpc_result(message, {})
