"""On `sync`, a timeout belongs to its block: not to the thread that happens to enter it."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import pytest

from tests.support import FOREVER
from trio_claude import OptionsError, sync
from trio_claude.testing import Delay, FakeCLI, Flood

SLOW = [[Delay(0.05), "Slow."]]


@pytest.fixture
def an_hour_passes(monkeypatch):
    now = time.monotonic
    return lambda: monkeypatch.setattr(time, "monotonic", lambda: now() + 3600)


def stream(script):
    with sync.query("Go.", FakeCLI(script).options(), timeout=600) as turn:
        yield from turn.text_stream()


def test_interleaved_generators_leave_no_deadline_behind(an_hour_passes):
    first, second = stream(["a b"]), stream(["c d"])
    assert [next(first), next(second), *first, *second] == ["a ", "c ", "b", "d"]
    an_hour_passes()
    assert sync.ask("Go.", FakeCLI(SLOW).options()).text == "Slow."


def test_a_suspended_generator_keeps_its_deadline_to_itself(an_hour_passes):
    pieces = stream([["a", FOREVER]])
    assert next(pieces) == "a"
    an_hour_passes()
    assert sync.ask("Go.", FakeCLI(SLOW).options()).text == "Slow."
    with ThreadPoolExecutor() as other_thread, pytest.raises(TimeoutError):
        other_thread.submit(next, pieces).result(60)
    assert list(pieces) == []


def test_one_generator_is_stepped_by_threads_in_turn():
    def polling():
        with sync.query("Go.", FakeCLI(["a b c d e"]).options(), timeout=600) as turn:
            while text := next(turn.text_stream(), None):
                yield text

    with ThreadPoolExecutor(1) as one, ThreadPoolExecutor(1) as other:
        for pieces in (stream(["a b c d e"]), polling()):
            got = [thread.submit(next, pieces, "").result() for thread in (one, other) * 3]
            assert "".join(got) == "a b c d e"


def test_a_block_covers_other_calls_inside_it_and_none_after(an_hour_passes):
    with sync.open_session(FakeCLI(["First.", FOREVER], then=SLOW[0]).options()) as session:
        with session.turn("Go.", timeout=600) as turn:
            turn.wait()
            an_hour_passes()
            with pytest.raises(TimeoutError):
                session.ask("Inside.")
        assert turn.wait().text == "First."


def test_what_a_block_yields_has_its_deadline_wherever_it_is_used(an_hour_passes):
    with ExitStack() as stack:
        pool = stack.enter_context(
            sync.open_pool(FakeCLI([FOREVER]).options(), size=1, timeout=600)
        )
        shared = stack.enter_context(pool.session()).start_turn("Go.")
        an_hour_passes()
        with pytest.raises(TimeoutError):
            shared.wait(timeout=10_000)
        with pytest.raises(TimeoutError):
            stack.close()


def test_a_reader_that_never_waits_still_times_out(an_hour_passes):
    with sync.query("Go.", FakeCLI([Flood(50)]).options(), timeout=600) as turn:
        next(turn)
        while turn.result is None:
            time.sleep(0.01)
        an_hour_passes()
        time.sleep(0.01)  # past the reader's time slice
        with pytest.raises(TimeoutError):
            next(turn)


def test_the_shortest_timeout_still_gets_what_has_arrived():
    with sync.query("Go.", FakeCLI(["a b c"]).options()) as turn:
        assert next(turn.text_stream()) == "a "
        while turn.result is None:
            time.sleep(0.01)
        time.sleep(0.01)  # past the reader's time slice
        pieces = []
        for _ in range(1000):
            with suppress(TimeoutError):
                pieces += turn.text_stream(timeout=1e-6)
        assert pieces == ["b ", "c"]


@pytest.mark.parametrize("timeout", [-1, "5", float("nan")])
def test_a_bad_timeout_is_refused_before_anything_starts(timeout):
    fake = FakeCLI()
    for start in (sync.ask, sync.query):
        with pytest.raises(OptionsError, match="timeout"):
            start("Go.", fake.options(), timeout=timeout)
    assert not fake.launches
