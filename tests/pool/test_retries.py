"""What a batch tries again, when it waits, and when it stops."""

import pytest
import trio

import trio_claude as tc
from tests.pool.running import run
from tests.support import FOREVER
from trio_claude.testing import (
    Crash,
    FakeCLI,
    HttpError,
)


@pytest.mark.parametrize(
    ("fault", "attempts"),
    [(HttpError(529), 3), (HttpError(429), 3), (Crash(), 3), (HttpError(400), 1), (FOREVER, 1)],
    ids=str,
)
async def test_only_what_can_pass_is_retried_and_with_back_off(autojump_clock, fault, attempts):
    options = FakeCLI(then=["Half", fault]).options(max_retries=0)
    [outcome] = await run(options, ["Go."], retries=2, timeout=1)
    assert (outcome.attempts, outcome.result, trio.current_time() >= 3) == (
        attempts,
        None,
        attempts > 1,
    )
    assert outcome.cost_usd == (0 if fault == Crash() else pytest.approx(attempts * 0.001))


async def test_an_overload_passes_with_the_real_cli(model):
    model.add(HttpError(529))
    [outcome] = await run(model.options(max_retries=0), ["Go."], retries=1)
    assert (outcome.result.text, outcome.attempts) == ("Go.", 2)


async def test_a_rate_limit_slows_every_worker(autojump_clock):
    started = {}

    async def note(submitted):
        started.setdefault(submitted.prompt, trio.current_time())
        await trio.sleep(0.1 * (submitted.prompt != "limited"))

    options = FakeCLI(then=HttpError(429)).options(
        max_retries=0, hooks=[tc.Hook("UserPromptSubmit", note)]
    )
    await run(options, ["limited", "beside", "after", "after that"], size=2)
    assert min(started["after"], started["after that"]) >= 1
