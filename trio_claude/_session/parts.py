"""The one place that turns options into the observers that they switch on."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractAsyncContextManager

from .._options.options import Options
from .observers import Observer
from .recorder import open_recorder


def observers_for(options: Options) -> Iterator[AbstractAsyncContextManager[Observer]]:
    """Each is entered before the CLI starts, and left after it has been reaped."""
    if options.record_to:
        yield open_recorder(options.record_to)
