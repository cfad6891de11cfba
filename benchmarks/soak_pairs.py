"""For `make soak`: every pair of features, through a cancellation and a resume on the real CLI."""

from __future__ import annotations

import random
import sys
import time
import traceback
from collections import Counter
from collections.abc import Sequence

from tests.combinations.pairs import PAIRS, run

from .measure import Row, scaled


def soak_pairs(scale: float, seed: int, only: Sequence[str] | None) -> list[Row]:
    """It goes on after a failure, since which other pairs fail points to the cause."""
    tally, began = Counter[str](), time.perf_counter()
    shuffled = random.Random(seed).sample(PAIRS, len(PAIRS))
    pairs = [only] if only else shuffled[: scaled(len(PAIRS), scale)]
    for pair in pairs:
        try:
            tally[run(pair, seed)] += 1
        except Exception:
            tally["failed"] += 1
            print(" + ".join(pair), traceback.format_exc(), sep="\n", file=sys.stderr)
    took = time.perf_counter() - began
    note = f"{tally['held']} held, {tally['refused']} refused by name; {took:.0f} s"
    name = f"Pairs of features that fail, of {len(pairs)}"
    return [Row(name, tally["failed"], "", at_most=0, note=note)]
