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
from ._open import query
from ._options.options import Options
from ._protocol.callbacks.permissions import PermissionMode
from ._terminal.batch import batch, read_jobs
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
        "batch": "run a file of jobs, and print each outcome as a line of JSON",
        "demo": "run the real CLI on a scripted model, with no key",
        "doctor": "check the installation",
    }.items():
        command = commands.add_parser(name, help=about, description=about, allow_abbrev=False)
        command.add_argument("--cli-path", help="the CLI to run")
    add = commands.choices["ask"].add_argument
    add("prompt", nargs="?", help="read from stdin if left out or '-'")
    add("--json", action="store_true", help="print Open Responses events, one a line")
    add("--resume", metavar="SESSION", help="continue an earlier session")
    add = commands.choices["batch"].add_argument
    add("jobs", help="a file of JSON lines, or of one prompt a line; '-' for stdin")
    add("--journal", metavar="FILE", help="record what is done here, and skip that on a restart")
    add("--size", type=int, default=4, metavar="N", help="jobs at once (default: 4)")
    add("--retries", type=int, default=0, metavar="N", help="each repeats a job's side effects")
    add("--budget-usd", type=float, metavar="USD", help="start no job once this is spent")
    add("--timeout", type=float, metavar="SECONDS", help="for each attempt")
    add("--reuse", action="store_true", help="clear each CLI and use it again")
    for add in (commands.choices[name].add_argument for name in ("ask", "batch")):
        add("--model", help="a model's name or alias")
        add("--cwd", help="the directory to work in")
        add("--allow", action="append", default=[], metavar="TOOL", help="a tool (repeatable)")
        add("--permission-mode", choices=[mode.value for mode in PermissionMode], default="default")
        add("--max-turns", type=int, metavar="N", help="the most model rounds to use")
        add("--sandbox", action="store_true", help="run in bubblewrap, with no key and no network")
        add(
            "--allow-host",
            action="append",
            default=[],
            metavar="HOST:PORT",
            help="let the sandbox reach it (repeatable; implies --sandbox)",
        )
    about = "list stored conversations, or show one"
    add = commands.add_parser("conversations", help=about, description=about).add_argument
    add("id", nargs="?", help="the conversation to show")
    add("--source", help="a config directory, SQLite file or PostgreSQL URL")
    add("--cwd", help="list only those from this directory")
    add("--limit", type=int, default=20, metavar="N", help="the most to list (default: 20)")
    return parser


def _options(args: argparse.Namespace) -> Options:
    options = Options(
        cli_path=args.cli_path,
        model=args.model,
        cwd=args.cwd,
        allowed_tools=args.allow,
        permission_mode=args.permission_mode,
        max_turns=args.max_turns,
    )
    if not (args.sandbox or args.allow_host):
        return options
    from .gateway import Gateway
    from .launchers import Bubblewrap

    return options.replace(launcher=Bubblewrap(network=args.allow_host), gateway=Gateway())


def _run(parser: argparse.ArgumentParser) -> int:
    args = parser.parse_args()
    if args.command == "demo":
        from ._terminal.demo import demo  # only this command needs the test kit

        trio.run(demo, args.cli_path)
    elif args.command == "conversations":
        from ._terminal.history import history

        trio.run(history, args.source, args.id, args.cwd, args.limit)
    elif args.command == "batch":
        options = _options(args)
        how = {
            name: getattr(args, name) for name in ("retries", "budget_usd", "timeout", "journal")
        }
        work = partial(batch, read_jobs(args.jobs, options), options, args.size, args.reuse, **how)
        return 0 if trio.run(work) else 1
    elif args.command == "doctor":
        trio.run(doctor, Options(cli_path=args.cli_path))
    else:
        prompt = args.prompt
        if prompt == "-" or (prompt is None and not sys.stdin.isatty()):
            prompt = sys.stdin.buffer.read().decode("utf-8-sig", errors="replace")
        if not (prompt and prompt.strip()):
            parser.error("ask needs a prompt, as an argument or on stdin")
        options = _options(args).replace(resume=args.resume)
        trio.run(partial(show_turn, query(prompt, with_person(options)), as_json=args.json))
    return 0


def _main() -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return _run(_parser())
    except (ClaudeError, ModuleNotFoundError, ValueError) as error:
        show(f"trio-claude: {error}", sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit
        return 128 + signal.SIGPIPE


if __name__ == "__main__":
    sys.exit(_main())
