"""Takes the key out of a session's options, and leaves a placeholder in its place."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from .._errors import OptionsError
from .._options.declaring import absolute
from .._options.launching import is_far
from .._options.options import Options
from .._process.folders import config_dir
from .._process.settings import files_of_the_cli, read_settings, variables_of
from ._gateway import PROVIDERS, Gateway, checked_key, checked_url, refuse_other_providers

_ANTHROPIC = "api.anthropic.com"
_KEY, _TOKEN, _URL = "ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN", "ANTHROPIC_BASE_URL"
_HEADERS, _LOGIN = "ANTHROPIC_CUSTOM_HEADERS", "CLAUDE_CODE_OAUTH_TOKEN"
_SHORTEST_SECRET = 12  # a shorter one is a dummy, and may be a part of any word


class Upstream(NamedTuple):
    """`env` is the host's, as the options change it."""

    url: str
    headers: dict[str, str]
    keys: dict[str, str]  # by the variable that the CLI would have read each from
    env: Mapping[str, str]

    def __repr__(self) -> str:
        return "Upstream(<hidden>)"

    def is_in(self, text: str) -> bool:
        return any(key in text for key in self.secrets())

    def secrets(self) -> list[str]:
        return [key for key in self.keys.values() if len(key) >= _SHORTEST_SECRET]


def upstream_of(options: Options, gateway: Gateway, *, needs_key: bool) -> Upstream:
    settings = [*_trusted_settings(options)]
    env: dict[str, Any] = dict(os.environ) if options.inherit_env else {}
    for each in settings:
        env |= each["env"] if isinstance(each.get("env"), Mapping) else {}
    env = {name: str(value) for name, value in (env | dict(options.env)).items() if value}
    refuse_other_providers(env)
    if any(each.get("apiKeyHelper") for each in settings) and not gateway.api_key and needs_key:
        raise OptionsError(
            "A gateway does not run apiKeyHelper. Pass the key as Gateway(api_key=)."
        )
    given = {_KEY: gateway.api_key} if gateway.api_key else env
    used = {name: checked_key(name, given[name]) for name in (_KEY, _TOKEN) if name in given}
    if needs_key and not used:
        raise OptionsError(
            f"A gateway needs an API key, and cannot use a subscription login or {_LOGIN}. "
            f"Set {_KEY}, or pass Gateway(api_key=)."
        )
    headers = {"x-api-key": used[_KEY]} if _KEY in used else {}
    headers |= {"authorization": f"Bearer {used[_TOKEN]}"} if _TOKEN in used else {}
    for name, _, value in (line.partition(":") for line in env.get(_HEADERS, "").splitlines()):
        headers |= {name.strip().lower(): value.strip()} if value.strip() else {}
    url = gateway.base_url or checked_url(_URL, env.get(_URL, f"https://{_ANTHROPIC}"))
    removed = {name for name, value in options.env.items() if not value}
    host = {name: value for name, value in os.environ.items() if name not in removed}
    return Upstream(url, headers, used, host | env)


def _trusted_settings(options: Options) -> Iterator[Mapping[str, Any]]:
    """Not a project's. Whoever wrote the checkout could have the key sent to any address."""
    has_users = options.setting_sources is None or "user" in options.setting_sources
    paths = [f"{config_dir(variables_of(options))}/settings.json"] if has_users else []
    paths += _given_file(options)
    for path in () if is_far(options.launcher) else paths:
        with suppress(OSError, ValueError):  # which the handshake reports
            yield read_settings(path)
    if isinstance(options.settings, Mapping):
        yield options.settings


def _given_file(options: Options) -> list[str]:
    return [absolute(options.settings)] if isinstance(options.settings, str) else []


def without_key(options: Options, upstream: Upstream, placeholder: str) -> Options:
    # The CLI uses the socket whatever the host. But for any other than Anthropic's, it sends fewer
    # betas and other tools.
    host = _ANTHROPIC if urlsplit(upstream.url).netloc == _ANTHROPIC else "gateway.invalid"
    ours: dict[str, str | None] = {
        **{name: None for name, value in os.environ.items() if upstream.is_in(value)},
        **dict.fromkeys((_KEY, _TOKEN, _LOGIN, *(PROVIDERS.keys() - upstream.env.keys()))),
        **dict.fromkeys(upstream.keys or [_KEY], placeholder),
        _HEADERS: "",
        _URL: f"http://{host}/{placeholder}",
        **{f"CLAUDE_CODE_{way}_REQUEST_BODIES": "0" for way in ("GZIP", "ZSTD")},
    }
    settings = options.settings
    if isinstance(settings, Mapping):
        settings = {name: value for name, value in settings.items() if name != "apiKeyHelper"}
        if isinstance(theirs := settings.get("env"), Mapping):
            settings["env"] = {name: value for name, value in theirs.items() if name not in ours}
    options = options.replace(env={**options.env, **ours}, settings=settings)
    for place in _places_with_the_key(options, upstream):
        raise exposed_in(place)
    return options


def exposed_in(place: str) -> OptionsError:
    return OptionsError(f"The API key is also in {place}, for the agent to read. Take it out.")


def _places_with_the_key(options: Options, upstream: Upstream) -> Iterator[str]:
    yield from (
        f"env[{name!r}]" for name, text in options.env.items() if upstream.is_in(text or "")
    )
    if options.launcher is None or is_far(options.launcher):  # all is readable, or out of sight
        return
    env = variables_of(options)
    files = files_of_the_cli(options, env, options.cwd)
    if options.setting_sources is None:  # so the user's own stays outside
        files = [path for path in files if not path.startswith(config_dir(env))]
    for path in (*files, *_given_file(options)):
        with suppress(OSError, ValueError):
            if upstream.is_in(str(read_settings(path))):
                yield path
