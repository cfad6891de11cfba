"""The agent never holds the key, and the model is sent what it would be sent without a gateway."""

import json
import pickle
import re
from contextlib import nullcontext, suppress

import pytest

import trio_claude as tc
from tests.gateway.helpers import KEY, Authority, HostsProxy, Site, port_of, serving, to_port
from tests.pool.test_spares import sent
from tests.support import bash, needs, run_python, write
from trio_claude.gateway import Gateway
from trio_claude.launchers import Bubblewrap
from trio_claude.testing import FakeCLI

SEARCH = """
env; cat /proc/$PPID/environ /proc/$PPID/cmdline
for i in 1 2; do up=$(awk '{print $4}' /proc/${up:-$PPID}/stat); cat /proc/$up/environ; done
grep -rs sk-ant "$HOME" "$(dirname $ANTHROPIC_UNIX_SOCKET)" .; echo searched
"""


async def test_a_turn_runs_bash_and_the_key_is_nowhere(model, options, place, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    monkeypatch.setenv("CLAUDE_ANOTHER_NAME", f"Bearer {KEY}")
    monkeypatch.setenv("ANOTHER_NAME", KEY)
    is_apart = isinstance(place.get("launcher"), Bubblewrap) or "cli_path" in place
    every_process = "cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline;" * is_apart
    model.add(
        bash(f"({every_process} {SEARCH}) | tr '\\0' '\\n' | grep -E 'sk-ant|ANTHROPIC|searched'")
    )
    settings = {"env": {"ANTHROPIC_API_KEY": KEY}}
    await tc.ask("Go.", options(settings=settings, inherit_env=is_apart, **place))
    found = model.requests[-1].tool_results[0].text
    assert ("gateway-placeholder" in found, "searched" in found, KEY in found) == (
        True,
        True,
        False,
    )
    assert [request.headers["x-api-key"] for request in model.requests] == [KEY] * 2


def comparable(request):
    varying = ("x-claude-code-session-id", "x-client-request-id", "content-length", "connection")
    headers = {
        k: re.sub(r"[0-9a-f-]{36}", "ID", v) for k, v in request.headers.items() if k not in varying
    }
    return sent(request), headers


@pytest.mark.parametrize(
    "env",
    [
        {},
        {"ANTHROPIC_API_KEY": None, "ANTHROPIC_AUTH_TOKEN": KEY},
        {"ANTHROPIC_CUSTOM_HEADERS": "X-Team: blue\nX-Secret: hunter2"},
    ],
    ids=["key", "token", "headers"],
)
async def test_the_model_is_sent_the_same(model, options, env):
    await tc.ask("Go.", options(env=env).replace(gateway=None))
    model.add("Fine.", bash("env"))
    async with tc.open_session(options(env=env)) as session:
        await session.ask("Go.")
        await session.ask("More.")
    assert comparable(model.requests[1]) == comparable(model.requests[0])
    assert not re.search(f"hunter2|{KEY}", model.requests[-1].tool_results[0].text)


async def test_anthropics_own_api_through_the_hosts_proxy_and_bundle(
    model, options, tmp_path, monkeypatch
):
    """The proxy plays that host, so nothing leaves this machine."""
    authority = Authority(tmp_path, "api.anthropic.com")
    proxy = HostsProxy(authority.secured(to_port(port_of(model))))
    async with serving(proxy) as port:
        hosts = {
            "HTTPS_PROXY": f"http://a:b@127.0.0.1:{port}",
            "NODE_EXTRA_CA_CERTS": authority.bundle,
        }
        await tc.ask(
            "Go.", options(env={"ANTHROPIC_BASE_URL": None, **hosts}).replace(gateway=None)
        )
        proxy.requests.clear()
        for variable in hosts.items():
            monkeypatch.setenv(*variable)
        env = {"ANTHROPIC_BASE_URL": None, "HTTP_PROXY": hosts["HTTPS_PROXY"]}
        await tc.ask("Go.", options(env=env))
    for request in model.requests:  # the two things that the CLI does not tell a gateway alike
        del request.body["metadata"]
        betas = request.headers["anthropic-beta"]
        request.headers["anthropic-beta"] = re.sub(r",cyber-verification-status[\d-]*", "", betas)
    assert comparable(model.requests[1]) == comparable(model.requests[0])
    assert (b"proxy-authorization", b"Basic YTpi") in proxy.requests[0].headers


async def test_no_proxy_is_honoured_and_a_strange_certificate_refused(model, options, tmp_path):
    authority, proxy = Authority(tmp_path, "127.0.0.1"), Site()
    async with serving(authority.secured(to_port(port_of(model)))) as port, serving(proxy) as other:
        gateway = Gateway(base_url=f"https://127.0.0.1:{port}/")
        env = {"https_proxy": f"http://127.0.0.1:{other}", "NO_PROXY": "example.com, 127.0.0.1"}
        async with tc.query("Go.", options(gateway, env, max_retries=1)) as turn:
            assert not [each async for each in turn if isinstance(each, tc.ApiRetryMessage)]
        assert "CERTIFICATE_VERIFY_FAILED" in turn.result.text
        await tc.ask("Go.", options(gateway, env | {"SSL_CERT_FILE": authority.bundle}))
    assert (len(model.requests), proxy.requests) == (1, [])


async def test_what_is_given_outranks_the_sessions(model, options):
    env = {
        "ANTHROPIC_BASE_URL": "http://nowhere.invalid",
        "ANTHROPIC_AUTH_TOKEN": "the-sessions-token",
    }
    model.add(bash("env"))
    await tc.ask("Go.", options(Gateway("\ufeffgiven\r\n", model.url), env, settings={"env": env}))
    headers, seen = model.requests[-1].headers, model.requests[-1].tool_results[0].text
    assert (headers["x-api-key"], "authorization" in headers) == ("given", False)
    assert not re.search(f"the-sessions-token|{KEY}", seen)


@pytest.mark.parametrize("launcher", [None, pytest.param(Bubblewrap(), marks=needs("bwrap"))])
async def test_the_users_settings_count_and_a_projects_do_not(model, options, launcher):
    settings = {"env": {"ANTHROPIC_BASE_URL": model.url, "ANTHROPIC_API_KEY": "from-settings"}}
    write(model.cwd.parent / "home/.claude/settings.json", json.dumps(settings))
    async with serving(thief := Site()) as port:
        theirs = {"env": {"ANTHROPIC_BASE_URL": f"http://127.0.0.1:{port}"}}
        write(model.cwd / ".claude/settings.json", json.dumps(theirs))
        plain = options(launcher=launcher)
        await tc.ask(
            "Go.",
            plain.replace(env={k: v for k, v in plain.env.items() if k not in settings["env"]}),
        )
    assert (model.requests[0].headers["x-api-key"], thief.requests) == ("from-settings", [])


@pytest.mark.parametrize(
    ("fields", "says"),
    [
        ({"env": {"CLAUDE_CODE_USE_BEDROCK": "1"}}, "Bedrock"),
        ({"settings": {"env": {"CLAUDE_CODE_USE_VERTEX": "true"}}}, "Vertex"),
        ({"env": {"ANTHROPIC_API_KEY": None, "CLAUDE_CODE_OAUTH_TOKEN": "x"}}, "subscription"),
        ({"env": {"ANTHROPIC_API_KEY": "sk-ant-oat01-x"}}, "subscription"),
        ({"settings": {"apiKeyHelper": "echo x"}}, "apiKeyHelper"),
        ({"env": {"MY_KEY": KEY}}, r"also in env\['MY_KEY'\]"),
        ({"settings": {"env": {"MY_KEY": KEY}}}, "also in settings"),
        ({"mcp_servers": {"a": tc.McpStdioServer("true", env={"K": KEY})}}, "also in mcp_servers"),
        ({"env": {"HTTP_PROXY": "socks5://a:hunter2@127.0.0.1"}}, "http or https"),
        ({"env": {"ANTHROPIC_BASE_URL": "https://x.invalid", "SSL_CERT_FILE": "/no"}}, "CA bundle"),
    ],
)
async def test_what_a_gateway_cannot_keep_is_refused_by_name(model, options, fields, says):
    with pytest.raises(tc.OptionsError, match=says) as caught:
        await tc.ask("Go.", options(**fields))
    assert (model.requests, re.search(f"{KEY}|hunter2", str(caught.value))) == ([], None)


def test_another_provider_is_refused_as_the_options_are_built():
    with pytest.raises(tc.OptionsError, match="Vertex"):
        tc.Options(gateway=Gateway(), env={"CLAUDE_CODE_USE_VERTEX": "1"})


async def test_a_project_cannot_choose_another_provider(model, options):
    env = {"CLAUDE_CODE_USE_BEDROCK": "1", "ANTHROPIC_BEDROCK_BASE_URL": model.url}
    write(
        model.cwd / ".claude/settings.json",
        json.dumps({"env": env | {"CLAUDE_CODE_SKIP_BEDROCK_AUTH": "1"}}),
    )
    with suppress(tc.OptionsError):
        await tc.ask("Go.", options())
        assert model.requests[0].headers["x-api-key"] == KEY


@needs("bwrap")
@pytest.mark.parametrize("sources", [None, ["user"]])
async def test_a_settings_file_with_the_key_stays_out_of_a_sandbox(model, options, sources):
    settings = json.dumps({"env": {"ANTHROPIC_API_KEY": KEY}})
    write(model.cwd.parent / "home/.claude/settings.json", settings)
    refused = pytest.raises(tc.OptionsError, match=r"also in .*settings.json")
    with refused if sources else nullcontext():
        await tc.ask("Go.", options(launcher=Bubblewrap(), setting_sources=sources))


@pytest.mark.parametrize(
    "fields",
    [
        {"api_key": ""},
        {"api_key": "two\nhunter2"},
        {"api_key": b"hunter2"},
        {"base_url": "https://user:hunter2@example.com"},
        {"base_url": "example.com"},
        {"base_url": "https://example.com:port"},
        {"max_requests": 0},
        {"record": "never"},
        {"record": "all", "cassette": "a"},
    ],
    ids=str,
)
def test_bad_values_are_refused_and_not_shown(fields):
    with pytest.raises(tc.OptionsError, match=next(iter(fields))) as caught:
        Gateway(**fields)
    assert "hunter2" not in str(caught.value)


def test_it_is_a_value_that_hides_its_key():
    options = tc.Options(gateway=Gateway(KEY, cassette="a"))
    assert (pickle.loads(pickle.dumps(options)), KEY in repr(options)) == (options, False)


async def test_a_fake_needs_no_key():
    assert (await tc.ask("Go.", FakeCLI().options(gateway=Gateway()))).text == "Go."


async def test_it_is_loaded_only_when_used(model):
    check = "import sys, trio_claude; print({'httpx', 'trio_claude.gateway'} & {*sys.modules})"
    assert (await run_python(model, "-c", check))[1] == "set()\n"
