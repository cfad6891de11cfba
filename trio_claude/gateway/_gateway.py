"""`Gateway`: the settings."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, get_args
from urllib.parse import urlsplit

from .._errors import OptionsError
from .._options import checks
from .._options.checks import StrPath
from .._options.declaring import absolute
from .._options.gateway import BaseGateway
from ._cassettes.shelf import Shelf

RecordMode = Literal["once", "never", "always"]

PROVIDERS = {
    "CLAUDE_CODE_USE_BEDROCK": "Bedrock",
    "CLAUDE_CODE_USE_MANTLE": "Bedrock",
    "CLAUDE_CODE_USE_VERTEX": "Vertex",
    "CLAUDE_CODE_USE_FOUNDRY": "Foundry",
    "CLAUDE_CODE_USE_ANTHROPIC_AWS": "AWS",
    "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD": "Google Cloud",
    "CLAUDE_CODE_USE_GATEWAY": "a cloud gateway",
}


@dataclass(frozen=True)
class Gateway(BaseGateway):
    """Send the CLI's requests through this program, which adds the key.

    `api_key` and `base_url` default to what the session would have had. `max_requests` caps each
    session's requests to the model. A `cassette` file holds the model's replies: `record` them
    `"once"` if it is missing, `"never"` or `"always"`. `web_access` is whether the API may fetch
    and search for the agent: by default, unless `Bubblewrap` limits the network. It needs
    the `gateway` extra.
    """

    api_key: str | None = field(default=None, repr=False)
    base_url: str | None = field(default=None, repr=False)
    max_requests: int | None = None
    cassette: StrPath | None = None
    record: RecordMode = "once"
    _: KW_ONLY
    web_access: bool | None = None

    def __post_init__(self) -> None:
        optional = checks.optional
        checks.apply(
            self,
            {
                "api_key": optional(checked_key),
                "base_url": optional(checked_url),
                "max_requests": optional(checks.count),
                "cassette": optional(lambda name, path: absolute(checks.path(name, path))),
                "record": checks.one_of(*get_args(RecordMode)),
                "web_access": optional(checks.flag),
            },
        )
        if self.cassette is None and self.record != "once":
            raise OptionsError(f"record={self.record!r} needs a cassette. Give the file's path.")
        vars(self)["_shelf"] = self.cassette and Shelf(str(self.cassette), self.record)

    def _idle(self) -> Gateway:
        return Gateway(self.api_key or "unused", "http://gateway.invalid")

    def _refuse_env(self, env: Mapping[str, str | None]) -> None:
        refuse_other_providers(env)


def refuse_other_providers(env: Mapping[str, str | None]) -> None:
    for variable, provider in PROVIDERS.items():
        if (env.get(variable) or "0").lower() not in ("0", "false", "no", "off"):
            raise OptionsError(
                f"A gateway speaks only Anthropic's Messages API, and {variable} chooses "
                f"{provider}. Leave one of them out."
            )


def shelf_of(gateway: Gateway) -> Shelf | None:
    shelf: Shelf | None = vars(gateway)["_shelf"]
    return shelf


def checked_key(name: str, key: Any) -> str:
    """A key that was read from a file has its newline. No error shows one."""
    if not (isinstance(key, str) and (key := key.strip("\ufeff \t\r\n"))):
        raise OptionsError(f"{name} must be a str that is not empty.")
    if not (key.isascii() and key.isprintable()):
        raise OptionsError(f"{name} holds a character that no key has. Copy it again.")
    if key.startswith("sk-ant-oat"):
        raise OptionsError(f"{name} is a subscription login's. A gateway needs an API key.")
    return str(key)


def checked_url(name: str, url: Any) -> str:
    try:
        parts = urlsplit(url.strip())
        is_sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except (ValueError, AttributeError):
        is_sound = False
    if not is_sound or parts.query or parts.fragment or "@" in parts.netloc:
        raise OptionsError(f"{name} must be like https://host/path, with no password or query.")
    return str(url).strip().rstrip("/")
