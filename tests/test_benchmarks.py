"""Every benchmark and soak runs, at a tiny size. No test here judges a figure.

Each run is a process of its own, since it empties its environment. Groups share one where they
can, since importing the SDK takes longer than most of them do.
"""

import ast
import json
import math
import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests.support import ROOT, find_program, line, needs

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks need Linux")

CORPORA = ("deltas", "agent", "large")
# A part of the name of each row of each group, in order.
ROWS = {
    "decode": [f"Decode, {name}" for name in CORPORA],
    "pipe": [f"Pipe to consumer, {name}" for name in CORPORA],
    "paced": ["Paced deltas, CPU", "Paced deltas, median latency"],
    "fleet": ["sessions at once, CPU", "sessions at once, new threads"],
    "views": ["text_stream()", "events()"],
    "growth": [
        *("MB line over", "messages over", "messages less", "stalled consumer", "MB line"),
        *("lone surrogate, over none", "lone surrogate", "broken lines"),
    ],
    "start": [
        *("Import", "keeper, time", "keeper, private", "A CLI after"),
        *("Cold start", "a pool", "FakeCLI"),
    ],
    "cancel": ["streaming", "streaming, slowest", "in Bash", "in Bash, slowest", "Survivors"],
    "stores": ["conversations", "newest", "transcript", "peak memory", "SQLite", "PostgreSQL"],
    "launch": ["Bubblewrap", "ssh, deltas", "ssh, paced", "ssh, cancel"],
    "gateway": ["from its prompt", "from opening", "CPU of a small task"],
    "aio": ["asyncio, deltas", "sync, deltas", "asyncio, paced", "sync, paced"],
    "batch": ["over fresh sessions", "over the SDK's query", "in a new folder", "Dask, 1 worker"],
    "chats": [*["warm turn", "cold turn"] * 2, "Memory after"],
    "web": ["Vercel bytes", "AG-UI bytes", "open streams", "Closed connection"],
}
SOAK_ROWS = {
    "cancel": [
        f"{row}, {where}"
        for where in ("in memory", "fake children", "real CLI")
        for row in ("Cancellations", "first fifth")
    ],
    "aio": ["Cancellations, on asyncio"],
    "batch": ["Memory growth", "Jobs repeated"],
    "stores": ["Hosts killed", "Outages", "Races"],
    "deployed": ["behind PgBouncer"],
    "chats": ["the bot is killed", "two hosts"],
    "pairs": ["Pairs of features"],
}
STREAMING = "decode pipe paced fleet views aio web"
OTHERS = {
    "growth start": (),
    "cancel gateway batch": (),
    "stores launch chats": ("initdb", "bwrap", "sshd"),
}
SOAKS = {
    "cancel aio batch": (),
    "stores deployed chats pairs": ("initdb", "pgbouncer", "bwrap", "sshd"),
}


def cases(programs_by_groups):
    return [pytest.param(g, marks=needs(*programs)) for g, programs in programs_by_groups.items()]


def run(module, *args):
    command = [sys.executable, "-m", module, "--quick", *map(str, args)]
    return subprocess.run(
        command, cwd=ROOT, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )


def rows_of(done, expected):
    """The printed table, which must hold just the expected rows, each with a finite result."""
    lines = re.findall(r"^\|(.*)\|$", done.stdout, re.MULTILINE)
    assert lines, done.stderr
    heading, _, *body = ([cell.strip() for cell in text.split("|")] for text in lines)
    rows = [dict(zip(heading, cells, strict=True)) for cells in body]
    assert len(rows) == len(expected), done.stdout
    for row, name in zip(rows, expected, strict=True):
        assert name in row["Measure"]
        assert math.isfinite(float(re.match(r"[^ x]*", row["Result"])[0].replace(",", ""))), row
    return rows


def bench(expected, *args):
    done = run("benchmarks", *args)
    assert done.returncode == 0, done.stderr
    return rows_of(done, expected)


def names(table, groups):
    return [name for group in groups.split() for name in table[group]]


def targets(rows):
    return [row["Target"].removesuffix(" MISSED") for row in rows]


def labels(chart):
    return [text.text for text in ElementTree.parse(chart).iterfind("{*}text")]


def in_git():
    command = ["git", "cat-file", "-e", "HEAD:./trio_claude"]
    return (
        find_program("git")
        and not subprocess.run(command, cwd=ROOT, capture_output=True).returncode
    )


def test_streaming_benchmarks_run_and_write_json_and_a_chart(tmp_path):
    results, chart = tmp_path / "results.json", tmp_path / "chart.svg"
    outputs = ["--json", results, "--chart", chart]
    rows = bench(names(ROWS, STREAMING), "--only", *STREAMING.split(), *outputs)
    saved = json.loads(results.read_text())["rows"]
    assert [row["name"] for row in saved] == [row["Measure"] for row in rows]
    for row in saved[: len(names(ROWS, "decode pipe paced"))]:
        assert 0 < row["at_least"] < row["limit"] < math.inf
    assert set(names(ROWS, "decode pipe")) < set(labels(chart))


@pytest.mark.parametrize("groups", cases(OTHERS))
def test_benchmarks_run(groups):
    bench(names(ROWS, groups), "--only", *groups.split())


def test_a_capture_may_hold_lines_that_the_typed_decode_rejects(tmp_path):
    message = {"model": "m", "content": [{"type": "text", "text": "word " * 1000}]}
    frames = line({"type": "assistant", "message": message})
    capture = tmp_path / "capture.ndjson"
    capture.write_bytes((b'Welcome!\n\n{"type":"from_the_future"}\n' + frames) * 20)
    [row] = bench(["Decode, capture.ndjson"], "--capture", capture)
    assert "reached" in row["Limit"]


@pytest.mark.skipif(not in_git(), reason="needs a git checkout")
def test_this_tree_is_compared_with_a_commit(tmp_path):
    expected = [*names(ROWS, "decode pipe"), "Paced deltas, CPU", "Import", "FakeCLI"]
    rows = bench(expected, "--against", "HEAD", "--chart", tmp_path / "chart.svg")
    assert targets(rows) == [*[">= 1"] * 6, "", "", ">= 1"]
    assert "CPU speed-up over HEAD" in labels(tmp_path / "chart.svg")


@pytest.mark.parametrize("groups", cases(SOAKS))
def test_soaks_run(groups):
    done = run("benchmarks.soak", "--only", *groups.split())
    rows_of(done, names(SOAK_ROWS, groups))
    assert done.returncode == ("MISSED" in done.stdout), done.stderr


@pytest.mark.parametrize(
    ("file", "name", "tested"),
    [("__main__.py", "GROUPS", [STREAMING, *OTHERS]), ("soak.py", "_GROUPS", SOAKS)],
)
def test_no_group_is_left_out(file, name, tested):
    [groups] = [
        node.value
        for node in ast.parse((ROOT / "benchmarks" / file).read_text()).body
        if re.match(rf"{name}\b", ast.unparse(node))
    ]
    listed = groups.keys if isinstance(groups, ast.Dict) else groups.elts
    assert {each.value for each in listed} == set(" ".join(tested).split())
