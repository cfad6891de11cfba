"""pytest fixtures, for use with pytest-trio.

They are not registered as a plugin, so that other test runs never pay for importing them. Put
`pytest_plugins = ["trio_claude.testing.fixtures"]` in your top-level conftest.py.
"""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

import pytest
import pytest_trio

from . import _cancel
from ._fake.cli import FakeCLI
from ._leaks import assert_no_leaks
from ._model.model import ScriptedModel, open_scripted_model
from ._script import Echo

__all__ = ["cancel_everywhere", "fake_cli", "no_leaks", "scripted_model"]

_trio_fixture: Callable[[Any], Any] = pytest_trio.trio_fixture


@_trio_fixture
async def scripted_model() -> AsyncIterator[ScriptedModel]:
    """A running `ScriptedModel` that echoes the prompt, unless you `add` replies."""
    async with open_scripted_model(then=Echo()) as model:
        yield model


@pytest.fixture
def fake_cli() -> FakeCLI:
    """A `FakeCLI` that echoes the prompt, unless you `add` replies."""
    return FakeCLI()


@_trio_fixture
async def no_leaks() -> AsyncIterator[None]:
    """Fails the test if it leaves a process, zombie, task or descriptor behind."""
    async with assert_no_leaks():
        yield


@pytest.fixture
def cancel_everywhere() -> Callable[..., Awaitable[int]]:
    """The `cancel_everywhere` function."""
    return _cancel.cancel_everywhere
