"""`make soak`: random cancellations by the thousand. Fails on a leak, a wrong answer or growth."""

from __future__ import annotations

import argparse
import asyncio
import gc
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

import trio
import trio.testing

import trio_claude as tc
from tests.combinations.features import FEATURES
from trio_claude import aio
from trio_claude.testing import (
    Echo,
    FakeCLI,
    Reply,
    Text,
    Thinking,
    ToolCall,
    assert_no_leaks,
    open_scripted_model,
)

from .clients import scrub_environment
from .growth import memory
from .measure import Row, scaled, table
from .soak_batches import soak_batches
from .soak_chats import soak_chats
from .soak_deployed import soak_deployed
from .soak_pairs import soak_pairs
from .soak_stores import soak_stores

_SLOW: Reply = [Thinking("a b c", delay=0.01), Text("d e f", delay=0.01), Echo()]
_TURNS = 8


async def _session(
    options: tc.Options, chance: random.Random, turn: float, life: float
) -> Counter[str]:
    """Each turn is cancelled within `turn` seconds, and the session within `life`."""
    tally = Counter[str]()
    with trio.move_on_after(chance.uniform(0, life)) as whole:
        async with tc.open_session(options) as session:
            for _ in range(_TURNS):
                prompt = f"prompt-{chance.getrandbits(48)}"
                with trio.move_on_after(chance.uniform(0, turn)) as scope:
                    answer = (await session.ask(prompt)).text
                    if not answer.endswith(prompt):
                        raise AssertionError(f"Asked {prompt}, and got the answer {answer}.")
                    tally["answers"] += 1
                tally["cancels"] += scope.cancelled_caught
    tally["cancels"] += whole.cancelled_caught
    return tally


async def _soak(
    name: str, goal: int, options: Callable[[], tc.Options], turn: float, life: float, seed: int
) -> list[Row]:
    chance, tally, began = random.Random(seed), Counter[str](), time.perf_counter()
    warm = None
    while tally["cancels"] < goal:
        async with assert_no_leaks(grace=2):
            tally += await _session(options(), chance, turn, life)
        if warm is None and tally["cancels"] >= goal / 5:
            gc.collect()
            warm = memory("VmRSS")
    gc.collect()
    grown = (memory("VmRSS") - (warm or 0)) / 1e6
    note = f"no leak; {tally['answers']:,} answers, all right; {time.perf_counter() - began:.0f} s"
    return [
        Row(f"Cancellations, {name}", tally["cancels"], "", at_least=goal, note=note),
        Row(f"Memory growth after the first fifth, {name}", round(grown, 1), "MB", at_most=2),
    ]


async def _real(goal: int, seed: int) -> list[Row]:
    def reply(request: object) -> Reply:
        model.requests.clear()  # or the model's own record would be the growth
        return chance.choice([_SLOW, _SLOW, ToolCall("Bash", {"command": "sleep 0.05"})])

    chance = random.Random(seed)
    async with open_scripted_model(then=reply) as model:
        return await _soak("real CLI", goal, model.options, 0.4, 3, seed)


def _cancelling(scale: float, seed: int) -> list[Row]:
    in_memory, children, real = (scaled(count, scale) for count in (10_000, 1000, 100))
    rows = trio.run(
        lambda: _soak(
            "in memory", in_memory, lambda: FakeCLI(then=_SLOW).options(), 0.1, 0.6, seed
        ),
        clock=trio.testing.MockClock(autojump_threshold=0),
    )
    with tempfile.TemporaryDirectory() as directory:
        options = FakeCLI(then=_SLOW).child_options(directory)
        rows += trio.run(_soak, "fake children", children, lambda: options, 0.1, 0.9, seed)
    return rows + trio.run(_real, real, seed)


async def _on_asyncio(goal: int, seed: int) -> list[Row]:
    """Each turn and each session is cancelled at a random moment, a session often twice."""

    async def talk(options: tc.Options) -> None:
        async with aio.open_session(options) as session:
            while True:
                prompt = f"prompt-{chance.getrandbits(48)}"
                try:
                    async with asyncio.timeout(chance.uniform(0, 0.1)):
                        answer = (await session.ask(prompt)).text
                except TimeoutError:
                    tally["cancels"] += 1
                    continue
                if not answer.endswith(prompt):
                    raise AssertionError(f"Asked {prompt}, and got the answer {answer}.")
                tally["answers"] += 1

    chance, tally, began = random.Random(seed), Counter[str](), time.perf_counter()
    with tempfile.TemporaryDirectory() as directory:
        options, threads = FakeCLI(then=_SLOW).child_options(directory), set(threading.enumerate())
        while tally["cancels"] < goal:
            with assert_no_leaks():
                task = asyncio.create_task(talk(options))
                for pause in (1.5, 0.03):
                    await asyncio.sleep(chance.uniform(0, pause))
                    tally["cancels"] += task.cancel()
                with suppress(asyncio.CancelledError):
                    await task
            if set(threading.enumerate()) - threads or len(asyncio.all_tasks()) > 1:
                raise AssertionError("A thread or a task was left.")
    note = f"no leak; {tally['answers']:,} answers, all right; {time.perf_counter() - began:.0f} s"
    return [Row("Cancellations, on asyncio", tally["cancels"], "", at_least=goal, note=note)]


_GROUPS: dict[str, Callable[[argparse.Namespace], list[Row]]] = {
    "cancel": lambda args: _cancelling(args.scale, args.seed),
    "aio": lambda args: asyncio.run(_on_asyncio(scaled(1000, args.scale), args.seed)),
    "batch": lambda args: trio.run(soak_batches, args.scale),
    "stores": lambda args: trio.run(soak_stores, scaled(200, args.scale), args.seed),
    "deployed": lambda args: trio.run(soak_deployed, scaled(1000, args.scale), args.seed),
    "chats": lambda args: trio.run(
        soak_chats, scaled(1000, args.scale), scaled(200, args.scale), args.seed
    ),
    "pairs": lambda args: soak_pairs(args.scale, args.seed, args.pair),
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--scale", type=float, default=1, help="run this share of the soak")
    parser.add_argument(
        "--quick", dest="scale", action="store_const", const=0.004, help="only show that it runs"
    )
    parser.add_argument("--only", nargs="+", choices=_GROUPS, default=_GROUPS)
    parser.add_argument("--pair", nargs="+", choices=FEATURES, help="combine just these features")
    args = parser.parse_args()
    scrub_environment()
    rows = [row for group in args.only for row in _GROUPS[group](args)]
    print(table(rows))
    sys.exit(any(row.missed for row in rows))


if __name__ == "__main__":
    main()
