"""The one place that turns options into the observers that they switch on."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager, nullcontext
from typing import Any

from .._extensions.budget import Meter
from .._extensions.recorder import open_recorder
from .._options.options import Options
from .seam.extension import Observer


def observers_for(options: Options) -> Iterator[AbstractAsyncContextManager[Observer]]:
    """Each is entered before the CLI starts, and left after it has been reaped."""
    yield nullcontext(Meter(options.budget))
    if options.store is not None:
        yield _load("conversations._saver").open_mirror(options.store, options)
    if options.tracing:
        yield _load("_extensions.tracing").open_spans(options)
    if options.record_to:
        yield open_recorder(options.record_to)


def _load(part: str) -> Any:
    """The optional parts lie above the core, which does not pay for them until they are used."""
    return importlib.import_module(f"..{part}", __package__)
