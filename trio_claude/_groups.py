"""Keeps the library's own nurseries out of the caller's `except` clauses."""

from collections.abc import Iterator
from contextlib import contextmanager

import trio


@contextmanager
def lone_error() -> Iterator[None]:
    """Around one nursery: raise its only error bare. A group from the user's code stays a group."""
    try:
        yield
    except BaseExceptionGroup as group:
        # Dropping a Cancelled is safe: the next checkpoint raises another.
        errors = [error for error in group.exceptions if not is_cancellation(error)]
        if len(errors) > 1:
            raise
        error = (errors or group.exceptions)[0]
        context = error.__context__
        try:
            raise error
        finally:
            error.__context__ = context  # `raise` has just set it to the group


def is_cancellation(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(is_cancellation, error.exceptions))
    return isinstance(error, trio.Cancelled)
