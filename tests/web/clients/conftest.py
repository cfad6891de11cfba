import json
import os
import subprocess
from pathlib import Path

import pytest
import trio
from pytest_trio import trio_fixture

from tests.support import read_until


@pytest.fixture(autouse=True)
def only_with_web(request):
    if not request.config.getoption("--web"):
        pytest.skip("the npm chat clients and the browser need Node: run `make test-web`")


@trio_fixture
async def js(only_with_web, tmp_path):
    """Runs JavaScript in one Node process, with these arguments. Globals last."""

    async def run(source, **given):
        await node.stdin.send_all(json.dumps([source, given]).encode() + b"\n")
        with trio.fail_after(60):
            outcome = json.loads(await read_until(node.stdout, b"\n"))
        assert "error" not in outcome, outcome["error"]
        assert outcome["warnings"] == []
        return outcome["value"]

    node = await trio.lowlevel.open_process(
        ["node", Path(__file__).with_name("driver.js")],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={"PATH": os.environ["PATH"], "HOME": str(tmp_path)},
    )
    try:
        yield run
    finally:
        with trio.move_on_after(5, shield=True):
            await node.stdin.aclose()
            await node.wait()
        node.kill()
        with trio.CancelScope(shield=True):
            await node.wait()
            await node.stdout.aclose()
