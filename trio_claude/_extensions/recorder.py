"""`Options.record_to`: copies the CLI's stdout to a file.

Version 1 of a recording is one session's stdout, and nothing else. Version 2 is several, with
`NEXT_SESSION` between them. A file becomes version 2 when a resumed session adds to it.
"""

from __future__ import annotations

import os
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from typing import BinaryIO

from .._errors import OptionsError
from .._files import is_regular, open_alone, write_all
from .._process.launch import Launch
from .._protocol.decoding.lines import Frame
from .._session.seam.extension import Extension

# It begins with a newline, since a CLI that died may have left half a line.
NEXT_SESSION = b'\n{"type":"trio_claude_recording","version":2}\n'


class Recorder(Extension):
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = path
        self._file: BinaryIO | None = None

    @asynccontextmanager
    async def open(self, launch: Launch) -> AsyncIterator[Launch]:
        resumes = any(arg.partition("=")[0] in ("--resume", "--continue") for arg in launch.args)
        with ExitStack() as stack:
            try:
                self._file = stack.enter_context(open_alone(self._path, os.O_WRONLY | os.O_APPEND))
                if is_regular(self._file) and os.fstat(self._file.fileno()).st_size:
                    if resumes:
                        write_all(self._file, NEXT_SESSION)
                    else:
                        self._file.truncate(0)
            except BlockingIOError:
                raise OptionsError(
                    f"Another session is recording to {self._path}. Give each its own record_to."
                ) from None
            except OSError as error:
                raise _cannot_write(error) from error
            yield launch

    def on_output(self, data: bytes, frames: list[Frame]) -> None:
        try:
            if self._file:
                write_all(self._file, data)
        except OSError as error:
            self._file = None  # or the recording would have a gap
            self.session.end(_cannot_write(error))


def _cannot_write(cause: OSError) -> OptionsError:
    error = OptionsError(f"Cannot write record_to: {cause}. Make room, or choose another path.")
    error.__cause__ = cause
    return error
