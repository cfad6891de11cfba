"""A sandbox with a limited network reaches the hosts that are named, and nothing else."""

import functools
import gzip
import http.server
import subprocess
import sys
import threading
import zipfile

import pytest

import trio_claude as tc
from tests.gateway.helpers import KEY, Agent, Authority, HostsProxy, Site, serving, to_port
from tests.support import bash, needs, run_python, write
from trio_claude.gateway import Gateway
from trio_claude.launchers import Bubblewrap
from trio_claude.testing import ToolCall

pytestmark = needs("bwrap", "curl", "git")


@pytest.fixture
def shell(model, options):
    async def run(network, *commands, readable=(), **fields):
        model.add(*map(bash, commands))
        launcher = Bubblewrap(readable=readable, network=network)
        await tc.ask("Go.", options(launcher=launcher, **fields))
        return [request.tool_results[0].text for request in model.requests[-len(commands) :]]

    return run


CURL = "curl -sS --max-time 10"


@pytest.mark.parametrize("named", [False, True])
async def test_a_host_that_is_not_named_is_refused_and_logged(shell, model, caplog, named):
    async with serving(site := Site()) as port, serving(Site()) as other:
        url, proxied = f"http://127.0.0.1:{port}", f"{CURL} --noproxy ''"
        direct, plain, tunnel, api = await shell(
            [f"127.0.0.1:{other}"] if named else False,
            f"{CURL} --noproxy '*' {url}",
            f"{proxied} {url}",
            f"{proxied} --proxytunnel {url}",
            f"{CURL} {model.url}/v1/messages",
        )
    assert ("connect" in direct, "not among the hosts" in plain, "403" in tunnel) == (True,) * 3
    assert (site.requests, "Not scripted" in api, len(model.requests)) == ([], False, 5)
    assert caplog.text.count(f"refused a connection to '127.0.0.1:{port}'") == 2


async def test_the_default_is_the_whole_network(shell):
    async with serving(Site()) as port:
        assert await shell(True, f"{CURL} http://127.0.0.1:{port}") == ["hello"]


async def test_the_agent_reaches_its_own_servers(shell):
    serve = "python3 -m http.server -b 127.0.0.1 8000 >/dev/null 2>&1 & echo mine > index.html"
    fetch = "curl -s --retry 20 --retry-connrefused --retry-delay 1 127.0.0.1:8000"
    assert await shell(["pypi.org:443"], f"{serve}; {fetch}") == ["mine"]


@pytest.fixture
def files(tmp_path):
    """The port of a server with a package and a repository."""
    root = tmp_path / "site"
    write(root / "repo" / "README", "cloned")
    with zipfile.ZipFile(root / "tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nTag: py3-none-any")
    git = ["git", "-C", root / "repo", "-c", "user.name=t", "-c", "user.email=t@example.com"]
    for command in ("init", "add .", "commit -m first", "update-server-info"):
        subprocess.run([*git, *command.split()], check=True, capture_output=True)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=root)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        (thread := threading.Thread(target=server.serve_forever, args=[0.01])).start()
        yield server.server_port
        server.shutdown()
        thread.join()


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_pip_git_and_curl_use_the_proxy_unaided(shell, model, files, scheme):
    authority = Authority(model.cwd, "127.0.0.1")
    trust = dict.fromkeys(("CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT"), authority.bundle)
    async with serving(authority.secured(to_port(files))) as secure:
        url = f"{scheme}://127.0.0.1:{(port := secure if scheme == 'https' else files)}"
        pip = f"{sys.executable} -m pip --disable-pip-version-check"
        said = await shell(
            [f"127.0.0.1:{port}"],
            f"{CURL} {url}/repo/README",
            f"git clone -q {url}/repo/.git /tmp/repo && cat /tmp/repo/README",
            f"{pip} download -q --no-index --find-links {url} -d /tmp/got tiny && ls /tmp/got",
            readable=[sys.prefix, sys.base_prefix],
            env=trust | {"PIP_CONFIG_FILE": "/dev/null"},
        )
    assert [each.splitlines()[-1] for each in said] == ["cloned"] * 2 + ["tiny-1-py3-none-any.whl"]


async def test_a_plain_request_goes_to_its_host_alone_and_without_the_key(shell):
    async with serving(site := Site()) as port:
        post = f"head -c 2000000 /dev/zero | {CURL} -H 'Host: elsewhere' http://127.0.0.1:{port}"
        hosts = [f"127.0.0.1:{port}"]
        assert await shell(hosts, f"{post} --data-binary @-", f"{post} -T -") == ["hello"] * 2
    for request, body in site.requests:
        assert (dict(request.headers)[b"host"].decode(), len(body)) == (hosts[0], 2_000_000)
        assert KEY not in str(request.headers)


async def test_names_are_matched_whole_and_go_through_the_hosts_proxy(shell, model, monkeypatch):
    """The proxy plays every host, so nothing leaves this machine."""
    names = ["a.example.test", "A.B.Example.Test.", "example.test", "badexample.test"]
    names += ["one.test", "one.test:8443", "one.test.evil.test", "sub.one.test"]
    async with serving(proxy := HostsProxy(Site())) as port:
        monkeypatch.setenv("HTTPS_PROXY", f"http://a:b@127.0.0.1:{port}")
        commands = [f"{CURL} -p http://{n if ':' in n else n + ':443'} 2>&-; echo" for n in names]
        [said] = await shell(["*.example.test:443", "ONE.test:443"], "; ".join(commands) + " end")
    assert [each == "hello" for each in said.split("\n")] == [1, 1, 0, 0, 1, 0, 0, 0]
    assert [dict(each.headers)[b"proxy-authorization"] for each in proxy.requests] == [
        b"Basic YTpi"
    ] * 3


async def test_an_odd_address_is_refused_and_ends_nothing(shell, monkeypatch):
    ask = r"exec 3<>/dev/tcp/127.0.0.1/3129; printf '%s HTTP/1.1\r\nhost: x\r\n\r\n' '{}' >&3"
    lines = ["CONNECT evil.test\\.a.test:80", "GET http://xn--.a.test/", "CONNECT x.a.test"]
    lines += ["GET https://x.a.test:80/", "GET /", "CONNECT x.a.test:80@evil.test:80"]
    async with serving(proxy := Site()) as port:
        monkeypatch.setenv("ALL_PROXY", f"http://127.0.0.1:{port}")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        said = await shell(["*.a.test:80"], *(f"{ask.format(n)}; head -1 <&3" for n in lines))
    statuses = [each.split()[1] for each in said]
    assert (statuses, proxy.requests) == (["400", "400", "403", "403", "400", "403"], [])


def message(block):
    return {"messages": [{"role": "user", "content": [block]}]}


BY_URL = {"type": "image", "source": {"type": "url", "url": "http://x.invalid"}}
REACHING_OUT = [
    {"mcp_servers": [{"url": "http://x.invalid"}]},
    {"container": "x"},
    *(
        {"tools": [{"type": kind}]}
        for kind in ("web_search_1", "web_fetch_1", "mcp_toolset", "new")
    ),
    {"tools": {"type": "new"}},
    message(BY_URL),
    message({"type": "tool_result", "content": [BY_URL | {"type": "document"}]}),
    message({"type": "tool_addition", "tool": {"type": "web_fetch_1"}}),
    {"system": [BY_URL]},
]
CONTAINED = [
    message({"type": "tool_use", "input": BY_URL}),
    {"tools": [{"name": "web_search", "input_schema": BY_URL}, {"type": "tool_search_tool_x"}]},
]


async def test_the_api_does_not_reach_out_for_the_agent(options):
    async with serving(site := Site()) as port:
        gateway = Gateway(base_url=f"http://127.0.0.1:{port}", web_access=False)
        async with tc.open_session(options(gateway)) as session:
            agent = Agent(session)
            for target in ("/v1/messages", "/v1/messages/count_tokens"):
                assert {await agent.status(target, body) for body in REACHING_OUT} == {403}
            repeated = b'{"mcp_servers":[1],"mcp_servers":null}'
            for body in (repeated, b"[]", "{}".encode("utf-16"), b"[" * 100_000):
                assert await agent.status(body=body) == 400
            assert await agent.status(body=gzip.compress(b"{}"), content_encoding="gzip") == 415
            assert site.requests == []
            assert {await agent.status(body=body) for body in CONTAINED} == {200}


@pytest.mark.parametrize(
    ("network", "web_access", "searches"),
    [(True, None, True), (False, None, False), (False, True, True)],
)
async def test_web_search_follows_the_network(model, options, network, web_access, searches):
    model.add(
        ToolCall("ToolSearch", {"query": "select:WebSearch"}),
        ToolCall("WebSearch", {"query": "kumquat"}),
    )
    fields = {"launcher": Bubblewrap(network=network), "allowed_tools": ["WebSearch"]}
    await tc.ask("Go.", options(Gateway(web_access=web_access), **fields))
    assert any("web_search" in request.tools for request in model.requests) == searches


def test_a_limited_network_needs_a_gateway():
    for network in (False, [], ["pypi.org:443", "[::1]:80"]):
        with pytest.raises(tc.OptionsError, match=r"network limited.*gateway"):
            tc.Options(launcher=Bubblewrap(network=network))


@pytest.mark.parametrize(
    "network",
    [
        "pypi.org:443",
        None,
        *([each] for each in ("pypi.org", "https://a:1", "*:1", "a:0", "a:65536", "a:1\n")),
    ],
)
def test_a_host_needs_its_port(network):
    with pytest.raises(tc.OptionsError, match="network"):
        Bubblewrap(network=network)


async def test_the_command_has_a_flag_for_it(model):
    async with serving(Site(b"named")) as port, serving(other := Site()) as unnamed:
        fetch = f"{CURL} http://127.0.0.1:{port}; {CURL} http://127.0.0.1:{unnamed}; env"
        for flags in (["--sandbox"], ["--allow-host", f"127.0.0.1:{port}"]):
            model.add(bash(fetch))
            command = ("-m", "trio_claude", "ask", "--allow", "Bash", *flags, "Go.")
            assert (await run_python(model, *command, ANTHROPIC_API_KEY=KEY))[0] == 0
            said = model.requests[-1].tool_results[0].text
            assert (said.startswith("named"), KEY in said) == (len(flags) == 2, False)
    assert other.requests == []
