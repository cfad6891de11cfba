"""pytest fixtures, for trio, asyncio and plain tests.

They are not registered as a plugin, so that other test runs never pay for importing them. Put
`pytest_plugins = ["trio_claude.testing.fixtures"]` in your top-level conftest.py.
"""

from __future__ import annotations

import importlib.util
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator

import pytest

from . import _cancel
from ._fake.cli import FakeCLI
from ._leaks import assert_no_leaks
from ._model.model import ScriptedModel, open_scripted_model
from ._script import Echo

__all__ = ["cancel_everywhere", "fake_cli", "no_leaks", "scripted_model"]


@pytest.fixture
def scripted_model() -> Iterator[ScriptedModel]:
    """A running `ScriptedModel` that echoes the prompt, unless you `add` replies."""
    with open_scripted_model(then=Echo()) as model:
        yield model


@pytest.fixture
def fake_cli() -> FakeCLI:
    """A `FakeCLI` that echoes the prompt, unless you `add` replies."""
    return FakeCLI()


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
