"""What import-linter cannot see of the layout."""

import ast
import re
from collections import defaultdict

from tests.support import ROOT

PACKAGE = ROOT / "trio_claude"
SOURCES = {path.relative_to(PACKAGE): path.read_text() for path in PACKAGE.rglob("*.py")}
CORE = ("_protocol", "events", "_callbacks", "_options", "_process", "_session")


def test_no_module_of_ours_is_imported_by_string():
    pattern = re.compile(r'(?:import_module|__import__)\((?!"pytest_trio")')
    found = [str(path) for path, text in SOURCES.items() if pattern.search(text)]
    assert found == ["_process/keeper.py"]  # another process, which is told of its last step


def test_the_core_names_no_part_outside_it():
    pattern = re.compile(r"TRACEPARENT|transcript_mirror|asyncio|[Pp]ortal|[Vv]isitor")
    assert [p for p, text in SOURCES.items() if p.parts[0] in CORE and pattern.search(text)] == []


def test_a_class_name_means_one_thing():
    places = defaultdict(list)
    for path, text in SOURCES.items():
        for node in ast.parse(text).body:
            if isinstance(node, ast.ClassDef):
                places[node.name].append(path)
    faces = {"Chats", "Controls", "Conversations", "Pool", "Session", "SharedTurn", "Turn"}
    public = {"Prompt", "Response"}  # which `agent` has released
    assert {name for name, paths in places.items() if len(paths) > 1} <= faces | public
