"""What differs from run to run stands in a cassette as a mark, such as `<cassette:cwd>`."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

# The files that the CLI names at random, and tells the model of.
_OWN_FOLDERS = ("/plans/", "/tool-results/", "/tasks/")
_OWN_FILE = re.compile(
    r"(?<![^\s\"'`(>])/[^\s\"'`]{0,500}/(?:plans|tool-results|tasks)/[\w-]+\.\w+"
)
_MARK = re.compile(r"<cassette:\w+>")


class Marks:
    """For one request. `told` is all that the model was told. The CLI spells `cwds[0]`."""

    def __init__(
        self,
        cwds: Sequence[str],
        home: str,
        session: str,
        secrets: Sequence[str],
        told: Iterable[str],
    ) -> None:
        naming = (text for text in told if any(folder in text for folder in _OWN_FOLDERS))
        files = [*dict.fromkeys(path for text in naming for path in _OWN_FILE.findall(text))]
        files = [path for path in files if not path.startswith(f"{cwds[0]}/")]
        self._values = {f"<cassette:file{n}>": path for n, path in enumerate(files, 1)}
        self._values |= {"<cassette:home>": home.rstrip("/") or "~"}
        self._values |= {"<cassette:cwd>": cwds[0].rstrip("/"), "<cassette:session>": session}
        paths = {path: mark for mark, path in self._values.items()}
        paths |= {cwd.rstrip("/"): "<cassette:cwd>" for cwd in cwds}
        self._paths = {path: mark for path, mark in paths.items() if os.path.isabs(path)}
        self._words = dict.fromkeys(secrets, "<cassette:key>") | {session: "<cassette:session>"}

    def put_in(self, text: str) -> str:
        for path in sorted(self._paths, key=len, reverse=True):
            whole = rf"(?<![\w.-])(?<!:cwd>)(?<!:home>){re.escape(path)}(?![\w-]|\.\w)"
            text = re.sub(whole, self._paths[path], text)
        for word, mark in self._words.items():
            text = text.replace(word, mark) if word else text
        return text

    def take_out(self, text: str) -> str:
        return _MARK.sub(lambda found: self._values.get(found[0], found[0]), text)


def with_each_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        return {change(key): with_each_text(each, change) for key, each in value.items()}
    if isinstance(value, list):
        return [with_each_text(each, change) for each in value]
    return change(value) if isinstance(value, str) else value
