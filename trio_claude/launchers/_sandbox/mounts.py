"""`Mounts`: a sandbox's file system, as arguments for bwrap.

Every place is a real path, with the links that lead to it made again. So no file is there twice,
once protected and once not.
"""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from ..._errors import OptionsError
from ..._options.checks import StrPath

# Not /run or /var: a socket there, such as Docker's, can be used even if it is read-only.
_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/nix/store", "/sys"),
    *("/etc/resolv.conf", "/etc/hosts"),  # which may be links into /run
)
_MOST_LINKS = 40  # as in the kernel


class Mounts:
    """A deeper place wins over those around it. For one place, the later call wins."""

    def __init__(self) -> None:
        self._at: dict[Path, tuple[str, ...]] = {Path("/tmp"): ("--tmpfs",)}
        self._links: dict[Path, str] = {}
        for path in filter(os.path.exists, _SYSTEM):
            if not self._shows(place := self.resolve(path)):
                self.share(place)

    def share(self, path: StrPath, *, writable: bool = False) -> Path:
        """Show the host's `path`. Returns the real path, as `hide` does."""
        place = self.resolve(path)
        self.put(place, place, writable=writable)
        return place

    def put(self, source: StrPath, place: Path, *, writable: bool = False) -> None:
        self._at[place] = ("--bind" if writable else "--ro-bind", str(source))

    def hide(self, path: StrPath) -> Path:
        """Put an empty, private folder there."""
        self._at[place := self.resolve(path)] = ("--tmpfs",)
        return place

    def resolve(self, path: StrPath) -> Path:
        place, names, followed = Path("/"), list(reversed(Path(path).parts)), 0
        while names:
            step = place.parent if (name := names.pop()) == ".." else place / name
            if os.path.islink(step):
                if (followed := followed + 1) > _MOST_LINKS:
                    raise OptionsError(f"The links in {path} lead round in a circle.")
                self._links[step] = os.readlink(step)
                names += reversed(Path(self._links[step]).parts)
            else:
                place = step
        return place

    def is_writable(self, place: Path) -> bool:
        """Whether the agent can change the host's file at this real path."""
        return self._shows(place) and self._at[self._mount_of(place)][0] == "--bind"

    def guarded(self) -> list[Path]:
        """The read-only places that would be writable but for their own mount."""
        read_only = (place for place, (way, *_) in self._at.items() if way == "--ro-bind")
        return [place for place in read_only if self.is_writable(place.parent)]

    def arguments(self) -> list[str]:
        at = self._at | {folder: ("--bind", str(folder)) for folder in self._to_pin()}
        for link, target in self._links.items():
            if self.is_writable(link.parent):
                raise OptionsError(
                    f"{link} is a link, which the sandboxed agent could replace. Put its target, "
                    f"{target}, in its place, or name that in your options instead."
                )
            if not self._shows(link):
                at.setdefault(link, ("--symlink", target))
        return [word for place in sorted(at) for word in (*at[place], str(place))]

    def _to_pin(self) -> Iterator[Path]:
        """A mount moves with a folder above it, unless that is a mount too."""
        return (up for place in self._at for up in place.parents if self.is_writable(up))

    def _mount_of(self, place: Path) -> Path:
        return next((each for each in (place, *place.parents) if each in self._at), Path("/"))

    def _shows(self, place: Path) -> bool:
        mount = self._mount_of(place)
        return self._at.get(mount, ())[1:] == (str(mount),)
