"""`trio-claude batch`: a file of jobs in, and their outcomes out as JSON lines."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterator
from typing import Any

from .._errors import ClaudeError
from .._options.options import Options
from .._pool.jobs import Job, Outcome
from .._pool.pool import open_pool
from .._process.launch import prepare
from .._protocol.values.schema import unwrap_output
from .screen import show

_BAR = 30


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
    done, failed, cost = 0, 0, 0.0
    async with (
        open_pool(options, size=min(size, len(jobs)), reuse=reuse) as pool,
        pool.run(jobs, **how) as outcomes,
    ):
        try:
            _draw(_progress(0, len(jobs), 0, 0))
            async for outcome in outcomes:
                done, failed, cost = done + 1, failed + bool(outcome.error), cost + outcome.cost_usd
                _draw("")
                show(json.dumps(_report(outcome)))
                _draw(_progress(done, len(jobs), failed, cost))
        finally:
            _draw(_progress(done, len(jobs), failed, cost) + "\n")
    return not failed


def _report(outcome: Outcome) -> dict[str, Any]:
    result = outcome.result
    return {
        "id": outcome.job.id,
        "prompt": outcome.job.prompt,
        "text": result and result.text,
        "output": result and unwrap_output(result.structured_output),
        "session_id": result and result.session_id,
        "error": outcome.error and str(outcome.error),
        "attempts": outcome.attempts,
        "cost_usd": outcome.cost_usd,
    }


def _progress(done: int, total: int, failed: int, cost: float) -> str:
    return f"[{'#' * (_BAR * done // total):<{_BAR}}] {done}/{total}, {failed} failed, ${cost:.4f}"


def _draw(line: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\x1b[K{line}", end="", file=sys.stderr, flush=True)
