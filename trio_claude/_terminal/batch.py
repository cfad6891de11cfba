"""`trio-claude batch`: a file of jobs in, and their outcomes out as JSON lines."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from typing import Any

import trio

from .._errors import ClaudeError
from .._groups import lone_error
from .._options.options import Options
from .._pool.brake import local_time
from .._pool.jobs import Job, Outcome, shortfall
from .._pool.pool import Pool, open_pool
from .._process.launch import prepare
from .._protocol.values.schema import unwrap_output
from .screen import show

_BAR = 30
_REDRAW = 0.5


def read_jobs(path: str, options: Options) -> list[Job]:
    """It holds JSON lines if its name or its first line says so, and else a prompt a line."""
    try:
        with open(0 if path == "-" else path, encoding="utf-8-sig", closefd=path != "-") as file:
            lines = {number: line.strip() for number, line in enumerate(file, 1) if line.strip()}
    except (OSError, UnicodeDecodeError) as error:
        raise ValueError(f"Cannot read {path} as UTF-8 text: {error}") from None
    if not lines:
        raise ValueError(f"{path} holds no jobs.")
    is_json = path.endswith((".jsonl", ".ndjson", ".json")) or lines[min(lines)].startswith("{")
    return list(_checked(path, lines, is_json, options))


def _checked(path: str, lines: dict[int, str], is_json: bool, options: Options) -> Iterator[Job]:
    first_use: dict[object, int] = {}
    for number, line in lines.items():
        try:
            if "\0" in line:
                raise ValueError("It holds a NUL. Save the file as UTF-8.")
            job = _from_json(line) if is_json else Job(line)
            if job.changes:
                prepare(options.replace(**job.changes))
            if job.id is not None and first_use.setdefault(job.id, number) != number:
                raise ValueError(f"The id {job.id!r} is also on line {first_use[job.id]}.")
        except (ClaudeError, TypeError, ValueError) as error:
            raise ValueError(f"Line {number} of {path}: {error}") from None
        yield job


def _from_json(line: str) -> Job:
    try:
        fields = json.loads(line)
    except json.JSONDecodeError as error:
        raise ValueError(f"It is not JSON: {error.msg} at column {error.colno}.") from None
    if not (isinstance(fields, dict) and "prompt" in fields):
        raise ValueError('A job is a JSON object with a "prompt".')
    return Job(**fields)


async def batch(jobs: list[Job], options: Options, size: int, reuse: bool, **how: Any) -> bool:
    """Returns whether every job succeeded."""
    async with open_pool(options, size=min(size, len(jobs)), reuse=reuse) as pool:
        progress = _Progress(pool, len(jobs))
        with lone_error():
            async with trio.open_nursery() as nursery, pool.run(jobs, **how) as outcomes:
                nursery.start_soon(progress.keep_drawing)
                async for outcome in outcomes:
                    _draw("")
                    show(json.dumps(report := _report(outcome)))
                    progress.count(report)
                nursery.cancel_scope.cancel()
    return not progress.failed


def _report(outcome: Outcome) -> dict[str, Any]:
    result, typed = outcome.result, outcome.job.changes.get("output_type") is not None
    return {
        "id": outcome.job.id,
        "prompt": outcome.job.prompt,
        "text": result and result.text,
        "output": result and unwrap_output(result.structured_output),
        "session_id": result and result.session_id,
        "error": shortfall(result, typed=typed) if result else str(outcome.error),
        "attempts": outcome.attempts,
        "cost_usd": outcome.cost_usd,
    }


class _Progress:
    def __init__(self, pool: Pool, total: int) -> None:
        self.failed = self._done = 0
        self._cost = 0.0
        self._pool = pool
        self._total = total

    def count(self, report: dict[str, Any]) -> None:
        self._done += 1
        self.failed += report["error"] is not None
        self._cost += report["cost_usd"]
        _draw(self._line())

    async def keep_drawing(self) -> None:
        """A wait begins and ends between outcomes."""
        try:
            while True:
                _draw(self._line())
                await trio.sleep(_REDRAW)
        finally:
            _draw(self._line() + "\n")

    def _line(self) -> str:
        counts = f"{self._done}/{self._total}, {self.failed} failed, ${self._cost:.4f}"
        if until := self._pool.waiting_until:  # in place of the bar, so that the line still fits
            return f"{counts}, waiting until {local_time(until)}"
        return f"[{'#' * (_BAR * self._done // self._total):<{_BAR}}] {counts}"


def _draw(line: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)
