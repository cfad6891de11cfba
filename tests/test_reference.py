"""The API reference has each public name once, under a heading that its contents lead to."""

import re

import pytest

from docs import generate
from tests.support import write


def reference():
    return generate.generated()[generate.DOCS / "api.md"]


@pytest.mark.parametrize(
    ("names", "complaint"),
    [
        ("SQLiteStore", r"\['PostgresStore'\] in no group"),
        ("SQLiteStore PostgresStore Lease", r"\['Lease'\] grouped twice"),
        ("SQLiteStore PostgresStore Gone", r"\['Gone'\] .* not public"),
    ],
)
def test_groups_must_hold_each_public_name_once(monkeypatch, names, complaint):
    monkeypatch.setitem(generate.GROUPS["trio_claude.conversations"], "Stores", names)
    with pytest.raises(LookupError, match=complaint):
        reference()


def test_a_name_imported_only_for_type_checkers_is_described(monkeypatch, tmp_path):
    lazy = "if TYPE_CHECKING:\n    from ._inner import Late\n__all__ = ['Late']"
    write(tmp_path / "lazy/__init__.py", lazy)
    write(tmp_path / "lazy/_inner/__init__.py", "from .late import Late")
    write(tmp_path / "lazy/_inner/late.py", "class Late:\n    'Loaded on first use.'")
    monkeypatch.setattr(generate, "ROOT", tmp_path)
    monkeypatch.setattr(generate, "GROUPS", {"lazy": {"All": "Late"}})
    assert "#### Late\n\nLoaded on first use." in reference()


def test_each_link_into_the_reference_has_exactly_one_heading():
    text = reference()
    headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
    anchors = [re.sub(r"[.,]", "", heading).lower().replace(" ", "-") for heading in headings]
    pages = "".join(page.read_text() for page in generate.DOCS.glob("*.md"))
    links = re.findall(r"\]\(#(.*?)\)", text) + re.findall(r"\(api\.md#(.*?)\)", pages)
    assert {"errors", "store"} <= set(links)
    assert [link for link in links if anchors.count(link) != 1] == []
