"""What `Options.launcher` holds. `trio_claude.launchers` has the kinds."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar


class Launcher(ABC):
    """Where the CLI runs, if not beside this program."""

    # Whether the paths in `Options` name this machine's files.
    _shares_files: ClassVar[bool]

    @abstractmethod
    def _spawn(self, options: Any, launch: Any) -> Any:
        """Return a `Child` for these `Options` and that `Launch`."""

    def _extension(self, options: Any) -> Any:
        """An `Extension` for each session, if it needs one."""
        return None

    def _hosts(self) -> Sequence[str] | None:
        """Those that the agent may reach, each as `host:port`, if its network is limited."""
        return None


def hosts_of(launcher: Launcher | None) -> Sequence[str] | None:
    return launcher._hosts() if launcher else None


def is_far(launcher: Launcher | None) -> bool:
    return launcher is not None and not launcher._shares_files


def extension_for(launcher: Launcher, options: Any) -> Any:
    return launcher._extension(options)


def spawn_through(launcher: Launcher, options: Any, launch: Any) -> Any:
    return launcher._spawn(options, launch)
