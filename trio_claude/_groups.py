"""Keeps the library's own nurseries out of the caller's `except` clauses."""

import trio


class lone_error:
    """Around one nursery: raise its only error bare. A group from the user's code stays a group."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, group: BaseException | None, traceback: object) -> None:
        if not isinstance(group, BaseExceptionGroup):
            return
        # Dropping a Cancelled is safe: the next checkpoint raises another.
        errors = [error for error in group.exceptions if not is_cancellation(error)]
        if len(errors) > 1:
            return
        error = (errors or group.exceptions)[0]
        context = error.__context__
        try:
            raise error
        finally:
            error.__context__ = context  # `raise` has just set it to the group
            del group, error, errors, context  # or they and the traceback would form a cycle


def is_cancellation(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return all(map(is_cancellation, error.exceptions))
    return isinstance(error, trio.Cancelled)
