import os

import pytest
from hypothesis import settings

from trio_claude._process.discovery import PATH_VARIABLE, bundled_cli

pytest_plugins = ["trio_claude.testing.fixtures", "pytester"]

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--cli", help="the CLI to test against, in place of the wheel's")
    parser.addoption("--web", action="store_true", help="run the npm chat clients and a browser")


def pytest_configure(config):
    """No test, or process that a test starts, can reach a credential or another CLI."""
    for name in list(os.environ):
        if name.startswith(("ANTHROPIC_", "CLAUDE")):
            del os.environ[name]
    cli = config.getoption("--cli") or bundled_cli()
    if cli is None:
        raise pytest.UsageError("The tests need the claude-agent-sdk wheel. Run `make test`.")
    os.environ[PATH_VARIABLE] = cli


@pytest.fixture
def model(scripted_model):
    return scripted_model


@pytest.fixture(params=["memory", "child"])
def run_fake(request, tmp_path):
    """Makes options for a fake: once in memory, and once as a real process."""
    if request.param == "memory":
        return lambda fake, **fields: fake.options(**fields)
    return lambda fake, **fields: fake.child_options(tmp_path, **fields)
