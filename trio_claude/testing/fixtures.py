"""pytest fixtures, for trio, asyncio and plain tests.

They are not registered as a plugin, so that other test runs never pay for importing them. Put
`pytest_plugins = ["trio_claude.testing.fixtures"]` in your top-level conftest.py.
"""

from __future__ import annotations

import importlib.util
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Iterator
from typing import Any

import pytest

from . import _cancel
from ._fake.cli import FakeCLI
from ._leaks import assert_no_leaks
from ._model.model import ScriptedModel, open_scripted_model
from ._script import Echo

__all__ = [
    "cancel_everywhere",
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


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, Any]:
    """Show the conversation under a test that failed."""
    report = yield
    for name, value in getattr(item, "funcargs", {}).items() if report.failed else ():
        if isinstance(value, ScriptedModel | FakeCLI) and name in __all__:
            report.sections.append((f"The conversation with {name}", value._conversation()))
    return report


async def no_leaks() -> AsyncIterator[None]:
    """Fails a trio test if it leaves a process, zombie, task or descriptor behind."""
    async with assert_no_leaks():
        yield


if importlib.util.find_spec("pytest_trio"):
    no_leaks = importlib.import_module("pytest_trio").trio_fixture(no_leaks)


@pytest.fixture
def cancel_everywhere() -> Callable[..., Awaitable[int]]:
    """The `cancel_everywhere` function."""
    return _cancel.cancel_everywhere
