"""The `trio-claude` command: arguments in, an exit code out."""

from __future__ import annotations

import argparse
import io
import os
import signal
import sys
from functools import partial

import trio

from ._errors import ClaudeError
from ._options.options import Options
from ._protocol.permissions import PermissionMode
from ._session.opening import query
from ._terminal.doctor import doctor
from ._terminal.person import with_person
from ._terminal.screen import show, show_turn

__all__: list[str] = []


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="trio-claude", description="Drive the Claude Code CLI.", allow_abbrev=False
    )
    commands = parser.add_subparsers(dest="command", required=True)
    for name, about in {
        "ask": "stream the answer to one prompt",
        "demo": "run the real CLI on a scripted model, with no key",
        "doctor": "check the installation",
    }.items():
        command = commands.add_parser(name, help=about, description=about, allow_abbrev=False)
        command.add_argument("--cli-path", help="the CLI to run")
    add = commands.choices["ask"].add_argument
    add("prompt", nargs="?", help="read from stdin if left out or '-'")
    add("--json", action="store_true", help="print Open Responses events, one a line")
    add("--model", help="a model's name or alias")
    add("--cwd", help="the directory to work in")
    add("--allow", action="append", default=[], metavar="TOOL", help="allow a tool (repeatable)")
    add("--permission-mode", choices=[mode.value for mode in PermissionMode], default="default")
    add("--max-turns", type=int, metavar="N", help="the most model rounds to use")
    add("--resume", metavar="SESSION", help="continue an earlier session")
    about = "list stored conversations, or show one"
    add = commands.add_parser("conversations", help=about, description=about).add_argument
    add("id", nargs="?", help="the conversation to show")
    add("--source", help="a config directory, SQLite file or PostgreSQL URL")
    add("--cwd", help="list only those from this directory")
    add("--limit", type=int, default=20, metavar="N", help="the most to list (default: 20)")
    return parser


def _run(parser: argparse.ArgumentParser) -> None:
    args = parser.parse_args()
    if args.command == "demo":
        from ._terminal.demo import demo  # only this command needs the test kit

        trio.run(demo, args.cli_path)
    elif args.command == "conversations":
        from ._terminal.history import history

        trio.run(history, args.source, args.id, args.cwd, args.limit)
    elif args.command == "doctor":
        trio.run(doctor, Options(cli_path=args.cli_path))
    else:
        prompt = args.prompt
        if prompt == "-" or (prompt is None and not sys.stdin.isatty()):
            prompt = sys.stdin.buffer.read().decode("utf-8-sig", errors="replace")
        if not (prompt and prompt.strip()):
            parser.error("ask needs a prompt, as an argument or on stdin")
        options = Options(
            cli_path=args.cli_path,
            model=args.model,
            cwd=args.cwd,
            allowed_tools=args.allow,
            permission_mode=args.permission_mode,
            max_turns=args.max_turns,
            resume=args.resume,
        )
        trio.run(partial(show_turn, query(prompt, with_person(options)), as_json=args.json))


def _main() -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _run(_parser())
    except (ClaudeError, ModuleNotFoundError, ValueError) as error:
        show(f"trio-claude: {error}", sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit
        return 128 + signal.SIGPIPE
    return 0


if __name__ == "__main__":
    sys.exit(_main())
