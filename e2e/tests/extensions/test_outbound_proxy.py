"""The outbound proxy. Every name here is mapped or sent to a server on loopback, so none is ever looked up."""

import base64
import json
from pathlib import Path

import pytest

from harness import wait_for

ECHO = 18500


def start_echo(sandbox):
    sandbox.write("/tmp/echo_server.py", Path(__file__).with_name("echo_server.py").read_bytes())
    sandbox.start(f"exec python3 /tmp/echo_server.py {ECHO}")
    wait_for(lambda: sandbox.run(f"curl -s 127.0.0.1:{ECHO}"), "the echo server")
    return sandbox


def curl(sandbox, arguments):
    return sandbox.run(f"curl -sS --noproxy '' -x 127.0.0.1:8118 {arguments}").stdout


def basic(credentials):
    return "Basic " + base64.b64encode(credentials.encode()).decode()


@pytest.fixture(scope="module")
def box(make_module_sandbox):
    return start_echo(make_module_sandbox())


def test_a_running_browser_follows_each_change(box):
    def visit(url):
        box.http.post("/v2/browser/navigate", json={"url": url}).raise_for_status()
        return json.loads(box.sdk.browser_page.get_text().data)

    assert visit(f"http://127.0.0.1:{ECHO}/")["target"] == "/"
    assert box.http.get("/v1/proxy/health").json()["data"]["port"] is None
    box.sdk.proxy.add_mapping(source="shop.test", target=f"{ECHO}/first")
    assert visit("http://shop.test/a") == {"target": "/first/a", "host": "shop.test"}
    box.sdk.proxy.add_mapping(source="shop.test", target=f"{ECHO}/second")
    assert visit("http://shop.test/b")["target"] == "/second/b"
    box.sdk.proxy.remove_mapping("shop.test")


def test_a_mapping_takes_requests_and_tunnels(box):
    proxy = box.sdk.proxy
    mapping = proxy.add_mapping(source="http://*.app.test/api", target=f"{ECHO}/v2").data
    assert (mapping.source_host, mapping.source_path, mapping.internal_port) == ("*.app.test", "/api", 8118)
    proxy.add_mapping(source="*.app.test", target=f"127.0.0.1:{ECHO}")
    assert json.loads(curl(box, "-d a=1 'http://x.app.test/api/u?q=1'")) == {
        "target": "/v2/u?q=1",
        "host": "x.app.test",
        "body": "a=1",
    }
    assert json.loads(curl(box, "-p http://x.app.test:81/t")) == {"target": "/t", "host": "x.app.test:81"}
    found = proxy.diagnose(url="http://x.app.test/api/u").data
    assert (found.route, found.resolved_target, found.target_reachable) == ("mapping", f"127.0.0.1:{ECHO}/v2/u", True)

    proxy.add_mapping(source="*.app.test", target="18501")
    assert "cannot reach x.app.test:80" in curl(box, "http://x.app.test/")
    assert not proxy.diagnose(url="x.app.test").data.target_reachable
    for source in ("http://*.app.test/api", "*.app.test"):
        proxy.remove_mapping(source)
    assert proxy.list_mappings().data == []


def test_an_upstream_proxy_gets_requests_and_credentials(box):
    proxy = box.sdk.proxy
    assert proxy.set_upstream(server=f"me:p%40ss@127.0.0.1:{ECHO}").data.addr == f"127.0.0.1:{ECHO}"
    assert json.loads(curl(box, "http://far.test/a")) == {
        "target": "http://far.test/a",
        "host": "far.test",
        "credentials": basic("me:p@ss"),
    }
    tunnelled = json.loads(curl(box, "-p http://far.test:443/"))
    assert (tunnelled["tunnel"], tunnelled["credentials"]) == ("far.test:443", basic("me:p@ss"))
    assert json.loads(curl(box, f"http://127.0.0.1:{ECHO}/near")) == {"target": "/near", "host": f"127.0.0.1:{ECHO}"}

    proxy.set_upstream(server=f"socks5://127.0.0.1:{ECHO}", auth_cmd="echo robot:token")
    through_socks = json.loads(curl(box, "http://far.test/"))
    assert (through_socks["tunnel"], through_socks["credentials"]) == ("socks far.test:80", "robot:token")
    assert proxy.get_upstream().data.username == "robot"
    proxy.remove_upstream()
    assert proxy.get_upstream().data is None


def test_bad_rules_are_refused(box):
    post, put = box.http.post, box.http.put
    for source, target in [("", "1"), ("a b", "1"), ("ftp://a.test", "1"), ("a.test", "70000"), ("a.test", "host")]:
        assert (
            "must look like" in post("/v1/proxy/mappings", json={"source": source, "target": target}).json()["message"]
        )
    assert post("/v1/proxy/excludes", json={"pattern": "192.0.2.0/99"}).status_code == 400
    assert post("/v1/proxy/mappings", json={"source": "https://a.test/api", "target": "1"}).status_code == 400
    upstreams = {
        "must look like": {"server": "bad-port.test:x"},
        "itself": {"server": "localhost:8118"},
        "exit status: 3": {"server": f"127.0.0.1:{ECHO}", "auth_cmd": "exit 3"},
        "must print": {"server": f"127.0.0.1:{ECHO}", "auth_cmd": "true"},
    }
    for reason, body in upstreams.items():
        assert reason in put("/v1/proxy/upstream", json=body).json()["message"]
    assert box.sdk.proxy.get_upstream().data is None
    assert box.http.delete("/v1/proxy/mappings/none.test").status_code == 404
    assert box.http.get("/v1/proxy/diagnose", params={"url": "http://"}).status_code == 400


def test_settings_apply_from_the_start_and_excludes_bypass_the_upstream(make_sandbox):
    settings = {
        "PROXY_SERVER": f"http://127.0.0.1:{ECHO}",
        "PROXY_EXCLUDE": ".near.test, a b",
        "PROXY_MAP": f"app.test={ECHO}/m",
    }
    sandbox = start_echo(make_sandbox(image="sandbox-slim", env=settings))
    assert json.loads(curl(sandbox, "http://app.test/"))["target"] == "/m/"
    assert json.loads(curl(sandbox, "http://far.test/"))["target"] == "http://far.test/"
    health = sandbox.http.get("/v1/proxy/health").json()["data"]
    assert (health["healthy"], health["gost_alive"], health["inconsistencies"][0][:14]) == (
        False,
        True,
        "PROXY_EXCLUDE:",
    )

    # The pod's own name is in its hosts file, and is not taken for loopback.
    name = sandbox.run("hostname").stdout.strip()
    routes = [sandbox.sdk.proxy.diagnose(url=f"{name}:{ECHO}").data.route]
    sandbox.sdk.proxy.add_exclude(pattern=name)
    assert sandbox.sdk.proxy.list_excludes().data == [".near.test", name]
    routes.append(sandbox.sdk.proxy.diagnose(url=f"{name}:{ECHO}").data.route)
    sandbox.sdk.proxy.remove_exclude(pattern=name)
    routes.append(sandbox.sdk.proxy.diagnose(url=f"{name}:{ECHO}").data.route)
    assert routes == ["upstream", "direct", "upstream"]


def test_an_unusable_proxy_server_lets_nothing_out(make_sandbox):
    sandbox = start_echo(make_sandbox(image="sandbox-slim", env={"PROXY_SERVER": "ftp://127.0.0.1:1"}))
    url = f"http://{sandbox.run('hostname').stdout.strip()}:{ECHO}/"
    assert "PROXY_SERVER cannot be used: server must look like" in curl(sandbox, url)
    wait_for(lambda: not sandbox.http.get("/v1/proxy/health").json()["data"]["healthy"], "the fault to be reported")
    for server, address in [("http://127.0.0.1", "127.0.0.1:80"), ("socks5://127.0.0.1", "127.0.0.1:1080")]:
        assert sandbox.sdk.proxy.set_upstream(server=server).data.addr == address
    assert sandbox.http.get("/v1/proxy/health").json()["data"]["healthy"]
    sandbox.sdk.proxy.remove_upstream()
    assert sandbox.sdk.proxy.diagnose(url=url).data.route == "direct"
