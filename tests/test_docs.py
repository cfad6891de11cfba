"""The manual is true: its snippets run, its links lead somewhere, and nothing is left out."""

import dataclasses
import re

import pytest

import trio_claude as tc
from docs.generate import generated
from tests.support import ROOT, run_python
from trio_claude.testing import Echo, StructuredOutput, open_scripted_model

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
SNIPPET = re.compile(r"^```python\n(.*?)^```", re.MULTILINE | re.DOTALL)

# A page's snippets share one namespace. They may await at the top level, and may define tests.
RUNNER = """
import ast, inspect, sys, trio
names = {"__name__": "__main__"}
for source in sys.stdin.read().split("\\0"):
    known = set(names)
    outcome = eval(compile(source, "snippet", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names)
    if inspect.iscoroutine(outcome):
        trio.run(lambda: outcome)
    for name in set(names) - known:
        if name.startswith("test_"):
            trio.run(names[name])
"""


def reply(request):
    if "StructuredOutput" in request.tools:
        return StructuredOutput([{"line": 1, "problem": "Too short."}])
    return Echo()


@pytest.mark.parametrize(
    "page", [page for page in PAGES if SNIPPET.search(page.read_text())], ids=lambda p: p.name
)
async def test_snippets_run(page):
    snippets = "\0".join(SNIPPET.findall(page.read_text()))
    async with open_scripted_model(then=reply) as model:
        code, _, err = await run_python(model, "-c", RUNNER, stdin=snippets.encode())
    assert code == 0, err


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([\w./-]+)(?:#[\w-]+)?\)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    assert [p.name for p in PAGES[1:] if f"(docs/{p.name})" not in PAGES[0].read_text()] == []


def test_every_option_and_error_is_described():
    options, errors = ((ROOT / "docs" / name).read_text() for name in ("options.md", "errors.md"))
    fields = [field.name for field in dataclasses.fields(tc.Options) if field.name[0] != "_"]
    assert [name for name in fields if f"`{name}`" not in options] == []
    assert [n for n in tc.__all__ if n.endswith("Error") and f"`{n}`" not in errors] == []


def test_generated_files_are_current():
    stale = [path.name for path, text in generated().items() if path.read_text() != text]
    assert stale == [], "Run `make docs`."
