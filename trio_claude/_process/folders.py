"""Where the CLI keeps its own files."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

KEY_LENGTH = 200
PROJECT_NAME = "CLAUDE_CODE_PROJECT_DIR_NAME"


def config_dir(env: Mapping[str, str]) -> str:
    home = env.get("HOME") or os.path.expanduser("~")
    return env.get("CLAUDE_CONFIG_DIR") or os.path.join(home, ".claude")


def temp_dir(env: Mapping[str, str]) -> str:
    """Where the output of background tasks goes."""
    base = env.get("CLAUDE_CODE_TMPDIR") or env.get("TMPDIR") or "/tmp"
    return os.path.join(base, f"claude-{os.getuid()}")


def project_name(env: Mapping[str, str], cwd: str) -> str:
    """The folder under `projects`. One that is named counts only beside `CLAUDE_CONFIG_DIR`."""
    name = env.get(PROJECT_NAME, "") if env.get("CLAUDE_CONFIG_DIR") else ""
    return name if re.fullmatch(r"[\w-]{1,64}", name, re.ASCII) else project_key(cwd)


def project_key(cwd: str) -> str:
    """The usual name for a resolved `cwd`. The CLI counts in UTF-16 units."""
    units = memoryview(cwd.encode("utf-16", "surrogatepass")[2:]).cast("H")
    key = re.sub("[^A-Za-z0-9]", "-", "".join(map(chr, units)))
    if len(key) <= KEY_LENGTH:
        return key
    number, digits = 0, ""
    for unit in units:  # Java's hash of a string, in base 36 and without its sign
        number = (number * 31 + unit) % 2**32
    number = min(number, 2**32 - number)
    while number:
        number, digit = divmod(number, 36)
        digits = "0123456789abcdefghijklmnopqrstuvwxyz"[digit] + digits
    return f"{key[:KEY_LENGTH]}-{digits or 0}"
