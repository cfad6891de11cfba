"""pytest fixtures, for trio, asyncio and plain tests.

They are not registered as a plugin, so that other test runs never pay for importing them. Put
`pytest_plugins = ["trio_claude.testing.fixtures"]` in your top-level conftest.py.
"""

from __future__ import annotations

import functools
import hashlib
import inspect
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Iterator
from typing import Any

import pytest

from ..gateway import Gateway
from . import _cancel
from ._fake.cli import FakeCLI
from ._leaks import assert_no_leaks
from ._model.model import ScriptedModel, open_scripted_model
from ._script import Echo

__all__ = [
    "cancel_everywhere",
    "cassette",
    "fake_cli",
    "no_leaks",
    "scripted_model",
    "strict_fake",
    "strict_model",
]


@pytest.fixture
def scripted_model() -> Iterator[ScriptedModel]:
    """A running `ScriptedModel` that echoes the prompt, unless you `add` replies."""
    with open_scripted_model(then=Echo()) as model:
        yield model


@pytest.fixture
def fake_cli() -> FakeCLI:
    """A `FakeCLI` that echoes the prompt, unless you `add` replies."""
    return FakeCLI()


@pytest.fixture
def strict_model() -> Iterator[ScriptedModel]:
    """A running `ScriptedModel` with `strict=True`, and no replies but those that you `add`."""
    with open_scripted_model(strict=True) as model:
        yield model


@pytest.fixture
def strict_fake() -> FakeCLI:
    """A `FakeCLI` with `strict=True`, and no replies but those that you `add`."""
    return FakeCLI(strict=True)


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add the flag for the `cassette` fixture."""
    parser.addoption(
        "--record-cassettes",
        choices=("once", "never", "always"),
        default="once",
        help="when trio_claude's cassette fixture calls the real API (default: once)",
    )


@pytest.fixture
def cassette(request: pytest.FixtureRequest) -> Gateway:
    """A `Gateway` whose cassette is `cassettes/MODULE/TEST.json`, beside the test's file."""
    name = request.node.nodeid.partition("::")[2].replace("::", ".")
    if not re.fullmatch(r"[\w.\[\]-]{1,100}", name):  # a parameter can hold anything
        digest = hashlib.sha256(name.encode(errors="replace")).hexdigest()[:8]
        name = re.sub(r"[^\w.\[\]-]", "_", name)[:60] + f"-{digest}"
    path = request.path.parent / "cassettes" / request.path.stem / f"{name}.json"
    return Gateway(cassette=path, record=request.config.getoption("--record-cassettes"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, Any]:
    """Show the conversation under a test that failed."""
    report = yield
    for name, value in getattr(item, "funcargs", {}).items() if report.failed else ():
        if isinstance(value, ScriptedModel | FakeCLI) and name in __all__:
            report.sections.append((f"The conversation with {name}", value._conversation()))
    return report


@pytest.fixture
def no_leaks(request: pytest.FixtureRequest) -> object:
    """Fails a test that leaves behind what `assert_no_leaks` looks for."""
    if request.node.get_closest_marker("trio"):
        from pytest_trio.plugin import TrioFixture  # type: ignore[import-untyped]

        # Which pytest-trio runs beside the test, and ends after the test's `nursery`.
        return TrioFixture("<fixture 'no_leaks'>", _around_a_trio_test, {})
    # A fixture cannot know which loop the test will run on, so the check goes inside the test.
    request.addfinalizer(functools.partial(setattr, request.node, "obj", request.node.obj))
    request.node.obj = _checked(request.node.obj)
    return None


async def _around_a_trio_test() -> AsyncIterator[None]:
    async with assert_no_leaks():
        yield


def _checked(test: Callable[..., Any]) -> Callable[..., Any]:
    async def awaiting(*args: Any, **kwargs: Any) -> Any:
        async with assert_no_leaks():
            return await test(*args, **kwargs)

    def calling(*args: Any, **kwargs: Any) -> Any:
        with assert_no_leaks():
            return test(*args, **kwargs)

    return functools.wraps(test)(awaiting if inspect.iscoroutinefunction(test) else calling)


@pytest.fixture
def cancel_everywhere() -> Callable[..., Awaitable[int]]:
    """The `cancel_everywhere` function."""
    return _cancel.cancel_everywhere
