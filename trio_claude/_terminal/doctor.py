"""`trio-claude doctor`: checks the installation step by step, without calling the model."""

from __future__ import annotations

import importlib.metadata
import platform
import shutil
import tempfile
import time

from .._errors import ClaudeError
from .._open import open_session
from .._options.options import Options
from .._process.discovery import find_cli
from .._process.process import SUBREAPER
from .._process.version import MINIMUM, ask_version, check_version
from ..launchers import Bubblewrap
from .screen import show


async def doctor(options: Options) -> None:
    """The first step that fails raises its error, which says what to fix."""
    versions = (f"{n} {importlib.metadata.version(n)}" for n in ("trio-claude", "trio", "msgspec"))
    show(f"library    {', '.join(versions)}, Python {platform.python_version()}")
    reach = "every descendant" if SUBREAPER else "the CLI's group; daemons may survive (not Linux)"
    show(f"cleanup    {reach}")
    found = find_cli(options)
    show(f"CLI        {found.path} (from {found.source})")
    version = await ask_version(options)
    show(f"version    {version or 'unknown'} ({'.'.join(map(str, MINIMUM))} or later is needed)")
    check_version(version)
    began = time.perf_counter()
    async with open_session(options) as session:
        show(f"handshake  ok in {time.perf_counter() - began:.2f} s")
        account = session.server_info.account
    sources = [s for s in (account.api_key_source, account.token_source) if s and s != "none"]
    if account.api_provider not in (None, "firstParty"):
        sources.append(str(account.api_provider))
    if login := ", ".join(sources) or account.subscription_type:
        show(f"sign-in    {login} (not tried against the API)")
    else:
        show("sign-in    none found: set ANTHROPIC_API_KEY, or run the CLI once and use /login")
    show(f"bubblewrap {await _try_bubblewrap(options)}")
    ssh = shutil.which("ssh")
    show(f"ssh        {ssh}, not tried on a host" if ssh else "ssh        cannot work: not on PATH")
    show("remote     needs nothing here but its own command")


async def _try_bubblewrap(options: Options) -> str:
    with tempfile.TemporaryDirectory() as cwd:
        try:
            async with open_session(
                options.replace(launcher=Bubblewrap(), cwd=cwd, persist_session=False)
            ):
                return "works"
        except ClaudeError as error:
            return f"cannot work: {' '.join(str(error).split())}"
