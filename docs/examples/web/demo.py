"""Runs app.py with no key: the real CLI, on a scripted model, in a folder that is thrown away.

python demo.py [PORT]
"""

import os
import signal
import sys
from pathlib import Path

import uvicorn

from trio_claude.testing import ModelRequest, Text, Thinking, ToolCall, open_scripted_model

FILES = {"app.log": "Started.", "debug.log": "Noise.", "notes.txt": "The logs can go."}


def reply(request: ModelRequest):
    if not request.tool_results or request.tool_results[0].text.startswith("The user sent"):
        thought = Thinking("I should look before I remove anything.", delay=0.05)
        return [thought, "Let me read the notes.", ToolCall("Read", {"file_path": "notes.txt"})]
    if not request.tool_results[0].is_error and ".log" not in request.tool_results[0].text:
        text = Text("They say that nobody needs the logs, so I will remove them.", delay=0.08)
        return [text, ToolCall("Bash", {"command": "rm -v app.log debug.log"})]
    said = "I left the files alone." if request.tool_results[0].is_error else "Both are gone."
    advice = " This answer comes slowly, so that you can reload the page, or press Stop."
    return Text(said + advice * 4, delay=0.12)


def main(port: str = "8000") -> None:
    with open_scripted_model(then=reply) as model:
        for name, text in FILES.items():
            (model.cwd / name).write_text(text)
        options = model.options()
        app = str(Path(__file__).resolve().parent)
        os.environ.clear()
        os.environ.update(options.env, TRIO_CLAUDE_CLI_PATH=str(options.cli_path))
        os.chdir(model.cwd)
        # uvicorn raises the signal again once it has stopped, and the folder is still to go.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        uvicorn.run("app:app", app_dir=app, port=int(port), timeout_graceful_shutdown=1)


if __name__ == "__main__":
    main(*sys.argv[1:])
