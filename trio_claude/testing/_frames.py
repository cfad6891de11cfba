"""Tells the user's code from the machinery under it, so that a report can point at the former."""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import os
import threading
from pathlib import Path
from types import FrameType

import trio

from .. import _groups

_PACKAGES = (trio.__file__, asyncio.__file__, concurrent.futures.__file__, _groups.__file__)
_NOT_THE_USERS = (
    *(f"{Path(file).parent}{os.sep}" for file in _PACKAGES),
    contextlib.__file__,
    threading.__file__,
)


def is_the_users(frame: FrameType) -> bool:
    return not frame.f_code.co_filename.startswith(_NOT_THE_USERS)
