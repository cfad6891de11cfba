import subprocess
import sys

import pytest

from tests.support import executable
from trio_claude import CLINotFoundError, Options
from trio_claude._process import discovery
from trio_claude._process.discovery import PATH_VARIABLE, find_cli


@pytest.fixture
def bare_machine(tmp_path, monkeypatch):
    """Nothing installed. These tests only look for files, and run none."""
    monkeypatch.delenv(PATH_VARIABLE)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("HOME", str(tmp_path))
    places = {
        place.replace("/", f"{tmp_path}/", place[0] == "/"): source
        for place, source in discovery.USUAL_PLACES.items()
    }
    monkeypatch.setattr(discovery, "USUAL_PLACES", places)
    return tmp_path


def test_each_place_outranks_the_next(bare_machine, monkeypatch):
    assert find_cli(Options()).path.endswith("claude_agent_sdk/_bundled/claude")
    for place in (
        "opt/homebrew/bin",
        ".yarn/bin",
        "node_modules/.bin",
        "usr/local/bin",
        ".npm-global/bin",
        ".claude/local",
        ".local/bin",
        "bin",
    ):
        cli = executable(bare_machine / place / "claude", "")
        assert find_cli(Options()).path == str(cli)
    monkeypatch.setenv(PATH_VARIABLE, str(executable(bare_machine / "by-variable", "")))
    assert find_cli(Options()) == (str(bare_machine / "by-variable"), PATH_VARIABLE)
    assert find_cli(Options(cli_path=cli)) == (str(cli), "Options.cli_path")


def test_no_cli_says_how_to_install_one(bare_machine, monkeypatch):
    monkeypatch.setattr(discovery, "bundled_cli", lambda: None)
    with pytest.raises(CLINotFoundError, match=r"pip install.*npm install"):
        find_cli(Options())


def test_a_wrong_path_is_not_replaced_by_another_cli(bare_machine):
    executable(bare_machine / "bin" / "claude", "")
    with pytest.raises(CLINotFoundError, match=r"missing .*cli_path.* does not exist"):
        find_cli(Options(cli_path=bare_machine / "missing"))


def test_the_current_directory_never_supplies_the_cli(bare_machine, monkeypatch):
    executable(bare_machine / "claude", "")
    monkeypatch.chdir(bare_machine)
    monkeypatch.setenv("PATH", ":.")
    assert "_bundled" in find_cli(Options()).path


def test_the_wheel_is_found_without_importing_it_or_any_extra():
    program = (
        "import sys, trio_claude.testing, trio_claude._process.discovery as d;"
        "assert d.bundled_cli();"
        "print({'claude_agent_sdk', 'hypercorn', 'mcp', 'anyio', 'pytest'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program]) == b"set()\n"
