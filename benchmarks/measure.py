"""Interleaved sampling, and the rows that it fills."""

from __future__ import annotations

import gc
import statistics
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

Samples = dict[str, list[float]]
# Given a count for a full run and one for `--quick`, returns the one that applies.
Size = Callable[[int, int], int]


@dataclass(frozen=True)
class Row:
    """One figure. `spread` is the middle half of the rounds; `limit` is the physical limit's."""

    name: str
    value: float
    unit: str = "x"
    spread: tuple[float, float] | None = None
    at_least: float | None = None
    at_most: float | None = None
    limit: float | None = None
    note: str = ""
    share: float | None = None  # of the limit, if that is what set `at_least`

    @property
    def missed(self) -> bool:
        too_low = self.at_least is not None and self.value < self.at_least
        return too_low or (self.at_most is not None and self.value > self.at_most)


@dataclass
class Stopwatch:
    seconds: float = 0.0


@contextmanager
def cpu_time() -> Iterator[Stopwatch]:
    """This process's CPU time, in all its threads. A child's is not counted."""
    gc.collect()
    watch, began = Stopwatch(), time.process_time()
    yield watch
    watch.seconds = time.process_time() - began


async def interleave(sides: Mapping[str, Callable[[], Awaitable[float]]], rounds: int) -> Samples:
    """Sample each side once a round, in rotating order, since the machine's speed drifts."""
    names = list(sides)
    samples: Samples = {name: [] for name in names}
    for number in range(rounds):
        shift = number % len(names)
        for name in names[shift:] + names[:shift]:
            samples[name].append(await sides[name]())
    return samples


def middle_half(values: Sequence[float]) -> tuple[float, float]:
    if len(values) == 1:
        return values[0], values[0]
    low, _, high = statistics.quantiles(values, n=4, method="inclusive")
    return low, high


def ratio(
    name: str,
    samples: Samples,
    *,
    of: str = "sdk",
    to: str = "ours",
    at_least: float | None = None,
    at_most: float | None = None,
    share: float | None = None,
    per: tuple[float, str] = (1000, "ms"),
) -> Row:
    """The median of the rounds' ratios. `per` scales each side's own median for the note.

    `share` sets the target as a part of the limit, which differs from one processor to another.
    """
    medians = {side: statistics.median(values) for side, values in samples.items()}

    def over(side: str) -> list[float]:
        return [a / b for a, b in zip(samples[of], samples[side], strict=True)]

    limit = statistics.median(over("limit")) if "limit" in samples else None
    return Row(
        name,
        statistics.median(over(to)),
        spread=middle_half(over(to)),
        at_least=limit * share if limit and share else at_least,
        at_most=at_most,
        limit=limit,
        note=", ".join(f"{side} {number(medians[side] * per[0])}" for side in (to, of))
        + f" {per[1]}",
        share=share,
    )


def scaled(count: int, scale: float) -> int:
    return max(1, round(count * scale))


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def table(rows: Sequence[Row]) -> str:
    """Markdown, aligned so that it reads in a terminal too."""
    lines = [["Measure", "Result", "Spread", "Limit", "Target", "Medians and notes"]]
    for row in rows:
        bounds = ((">=", row.at_least), ("<=", row.at_most))
        target = " ".join(f"{sign} {bound:g}" for sign, bound in bounds if bound is not None)
        if row.share:
            target = f">= {row.share:.0%} of the limit"
        lines.append(
            [
                row.name,
                f"{number(row.value)}{'' if row.unit == 'x' else ' '}{row.unit}".strip(),
                "-".join(map(number, row.spread or ())),
                f"{number(row.limit)}x, {row.value / row.limit:.0%} reached" if row.limit else "",
                target + " MISSED" * row.missed,
                row.note,
            ]
        )
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
