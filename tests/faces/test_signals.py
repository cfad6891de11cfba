"""Ctrl-C and a signal handler can land between any two lines of a blocking call."""

import gc
import itertools
import sys
import time
from contextlib import contextmanager, suppress
from traceback import walk_stack

import pytest
import trio

from tests.faces.driving import engine_threads
from tests.support import FOREVER
from trio_claude import Hook, SessionClosedError, sync
from trio_claude.testing import FakeCLI

# An interrupt may drop a coroutine that has been made, and not yet run.
pytestmark = pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")

TRACED = ("trio_claude._portal", "trio_claude.sync", "trio._core._entry_queue")


@contextmanager
def landing_at(point, handler):
    """Call `handler` before this thread's `point`th line. The list stays empty if it has none."""

    def trace(frame, event, argument):
        if not frame.f_globals.get("__name__", "").startswith(TRACED):
            return None
        if event == "call" and any(f.f_code.co_name == "__del__" for f, _ in walk_stack(frame)):
            return None  # where Python ignores what it raises
        if event in ("call", "line") and next(lines) == point:
            landed.append(point)
            handler()
        return trace

    lines, landed = itertools.count(1), []
    sys.settrace(trace)
    try:
        yield landed
    finally:
        sys.settrace(None)


def ctrl_c():
    raise KeyboardInterrupt


def is_interrupted(point, program):
    try:
        with landing_at(point, ctrl_c) as landed:
            program()
    except KeyboardInterrupt:
        return True
    assert not landed, "The interrupt was swallowed."
    return False


def test_ctrl_c_at_any_line_leaves_no_thread(request):
    def program():
        with sync.open_session(options) as session, session.turn("Go.") as turn:
            next(turn.text_stream())

    gc.freeze()  # for quick collections
    request.addfinalizer(gc.unfreeze)
    options, point = FakeCLI([["Working", FOREVER]]).options(), 0
    while is_interrupted(point := point + 1, program):
        if engine_threads():
            gc.collect()
        for thread in engine_threads():
            thread.join(20)
            assert not thread.is_alive(), f"after an interrupt at point {point}"
    assert point > 100


def test_the_next_turn_works_after_ctrl_c_at_any_line_of_a_call():
    with sync.open_session(FakeCLI().options()) as session:
        point = 0
        while is_interrupted(point := point + 1, lambda: session.ask("First.")):
            assert session.ask("Next.").text == "Next."
    assert point > 50


def test_ctrl_c_at_any_line_of_a_call_is_raised_only_once_its_work_has_ended():
    async def slow_to_end(call):
        states.append("running")
        with trio.CancelScope(shield=True):
            await trio.sleep(0.01)
        states.append("ended")

    def ctrl_c_once_running():
        while engine_threads() and not states:
            time.sleep(0.001)
        raise KeyboardInterrupt

    options = FakeCLI().options(hooks=[Hook("UserPromptSubmit", slow_to_end)])
    for point in itertools.count(1):
        states = []
        with suppress(KeyboardInterrupt), landing_at(point, ctrl_c_once_running) as landed:
            sync.ask("Go.", options)
        assert states[-1:] != ["running"], f"after an interrupt at point {point}"
        for thread in engine_threads():
            thread.join()
        if not landed:
            break
    assert point > 50


def test_a_signal_handler_may_close_the_session_at_any_line_of_a_call():
    for point in itertools.count(1):
        with sync.connect(FakeCLI().options()) as session:
            try:
                with landing_at(point, session.close) as landed:
                    assert session.ask("Go.").text == "Go."
            except SessionClosedError:
                assert landed
        if not landed:
            break
    assert point > 50
