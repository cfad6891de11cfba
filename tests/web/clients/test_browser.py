"""The example, in Chromium, on the real CLI."""

import os
import shutil
from contextlib import asynccontextmanager

import trio

from tests.servers import free_port, listens
from tests.support import ROOT, bash, environment_for, exists, pid_in, python, until
from trio_claude.testing import Thinking

EXAMPLE = ROOT / "docs/examples/web"

OPEN = """
const { chromium } = await load('playwright-core');
const args = ['--disable-background-networking', '--disable-component-update', '--disable-quic'];
globalThis.browser = await chromium.launch({ executablePath, args });
globalThis.page = await browser.newPage({ viewport: { width: 720, height: 480 } });
globalThis.press = (name) => page.getByRole('button', { name }).last().click();
globalThis.say = async (text) => {
  await page.getByLabel('Message').fill(text);
  await press('Send');
};
globalThis.sees = (text) => page.locator('.assistant', { hasText: text }).last().waitFor();
globalThis.shown = async (last) => {
  await sees(last);
  await page.locator('[data-status=ready]').waitFor();
  const texts = await page.locator('article > p, article pre').allInnerTexts();
  return texts.map((text) => text.trim());
};
await page.goto(url);
"""


async def browse(js, port):
    await js(OPEN, executablePath=shutil.which("chromium"), url=f"http://127.0.0.1:{port}")


@asynccontextmanager
async def killed_afterwards(model, port):
    how = "--app-dir", EXAMPLE, "--port", port, "--no-access-log", "app:app"
    async with python("-m", "uvicorn", *how, env=environment_for(model), cwd=model.cwd):
        await until(lambda: listens(port))
        yield


def held(name):
    return bash(f"echo $$ > {name}; until test -e go; do sleep 0.05; done; echo {name}")


async def test_the_example_streams_rejoins_stops_approves_edits_and_regenerates(js, model):
    port = free_port()
    model.add([Thinking("Hm."), "I will wait.", held("one")], "Waited.", held("two"))
    async with killed_afterwards(model, port):
        await browse(js, port)
        await js("await say('First'); await sees('Allow')")
    async with killed_afterwards(model, port):
        await js("await page.reload(); await press('Allow')")
        await pid_in(model.cwd / "one")
        await js("await page.reload(); await sees('I will wait.')")
        (model.cwd / "go").touch()
        first = ["First", "Hm.", "I will wait.", "one", "Waited."]
        assert await js("return shown('Waited.')") == first

        (model.cwd / "go").unlink()
        await js("await say('Second'); await press('Allow')")
        pid = await pid_in(model.cwd / "two")
        await js("await press('Stop'); await page.locator('[data-state=output-error]').waitFor()")
        await until(lambda: not exists(pid))

        await js("await press('Edit'); await say('hang'); await sees('Thinking')")
        await js("await page.reload(); await sees('Thinking'); await press('Stop')")
        assert await js("return shown('Thinking')") == [*first, "hang", "Thinking"]

        await js("await press('Edit'); await say('Edited')")
        assert await js("return shown('Edited')") == [*first, "Edited", "First|Edited"]
        model.add("Once more.")
        await js("await press('Regenerate')")
        assert await js("return shown('Once more.')") == [*first, "Edited", "Once more."]
        await js("await page.reload()")
        assert await js("return shown('Once more.')") == [*first, "Edited", "Once more."]


async def test_the_demo_needs_no_key(js, tmp_path):
    """With TRIO_CLAUDE_PICTURE set to a path, this takes the README's picture."""
    port = free_port()
    env = {name: os.environ[name] for name in ("PATH", "TRIO_CLAUDE_CLI_PATH")}
    async with python(EXAMPLE / "demo.py", port, env=env | {"HOME": str(tmp_path)}) as demo:
        try:
            await until(lambda: listens(port))
            await browse(js, port)
            await js("await say('Tidy this folder.'); await shown('Allow')")
            if path := os.environ.get("TRIO_CLAUDE_PICTURE"):
                await js("await page.locator('body').screenshot({ path })", path=path)
            await js("await press('Allow'); await sees(\"removed 'app.log'\")")
        finally:
            demo.terminate()
            with trio.move_on_after(10, shield=True):
                await demo.wait()
    assert not listens(port)
