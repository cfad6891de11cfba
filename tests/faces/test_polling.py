"""A read that gives up leaves nothing behind, however often it is tried."""

import asyncio
import gc
from contextlib import suppress

import pytest

from tests.support import FOREVER
from trio_claude import aio, sync
from trio_claude.testing import FakeCLI

POLLS = 200
READS = {
    "messages": lambda session, shared: session.messages,
    "a new reader each time": lambda session, shared: lambda **how: shared.events(10**6, **how),
}


def objects():
    gc.collect()
    return len(gc.get_objects())


@pytest.mark.parametrize("read", READS)
def test_polling_on_asyncio(read):
    async def main():
        async with aio.open_session(FakeCLI([FOREVER]).options()) as session:
            items, counts = READS[read](session, await session.start_turn("Go.")), []
            for _ in range(2):
                for _ in range(POLLS):
                    with suppress(TimeoutError):
                        await asyncio.wait_for(anext(items()), 0.0001)
                await session.set_model("other")  # after which the trio thread has caught up
                counts.append(objects())
        return counts

    before, after = asyncio.run(main())
    assert after - before < POLLS / 2


@pytest.mark.parametrize("read", READS)
def test_polling_with_no_loop(read):
    with sync.open_session(FakeCLI([FOREVER]).options()) as session:
        items, counts = READS[read](session, session.start_turn("Go.")), []
        for _ in range(2):
            for _ in range(POLLS):
                with suppress(TimeoutError):
                    next(items(timeout=0.0001))
            session.set_model("other")
            counts.append(objects())
    before, after = counts
    assert after - before < POLLS / 2
