"""The CLI keeps a plain copy of what a store holds. A record says where, for `delete`."""

from __future__ import annotations

import os
from collections.abc import Iterable
from pathlib import Path

import msgspec

from .._options.declaring import absolute
from .._options.launching import is_far
from .._options.options import Options, stand_in
from .._options.store import Record
from .._process.folders import config_dir, temp_dir
from .._process.settings import variables_of
from .._protocol.values.encoding import to_json
from ._in_directory import InDirectory

_NAME = "trio-claude-plain-copy"


class Place(msgspec.Struct, frozen=True):
    version: int
    config: str
    temp: str

    def record(self) -> Record:
        return Record(_NAME, to_json(self))

    def erase(self, id: str) -> None:
        InDirectory(Path(self.config)).erase(id, self.temp)


def place_for(options: Options) -> Place | None:
    """`None` if the CLI writes nothing on this machine."""
    if stand_in(options) or is_far(options.launcher):
        return None
    env, cwd = variables_of(options), absolute(options.cwd or ".")
    return Place(1, os.path.join(cwd, config_dir(env)), os.path.join(cwd, temp_dir(env)))


def places_in(records: Iterable[Record]) -> set[Place]:
    return {msgspec.json.decode(each.data, type=Place) for each in records if each.name == _NAME}
