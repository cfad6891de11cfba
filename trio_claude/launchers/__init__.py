"""Run the CLI in a sandbox or on another machine: `Options(launcher=...)`."""

from ._bubblewrap import Bubblewrap
from ._remote import SSH, Remote

__all__ = ["SSH", "Bubblewrap", "Remote"]
