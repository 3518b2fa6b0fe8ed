"""A port inside the sandbox, reached by path, header and host name."""

import json
from pathlib import Path

import httpx
import pytest
from websockets.sync.client import connect

from harness import wait_for

PORT, UNUSED_PORT, DEV_PORT, FILES_PORT = 39417, 39418, 39419, 39420
FORMS = ["proxy", "absproxy", "header", "host"]


@pytest.fixture(scope="module", autouse=True)
def app(sandbox):
    sandbox.write("/tmp/previewed_app.py", Path(__file__).with_name("previewed_app.py").read_text())
    pid = sandbox.start(f"exec python3 /tmp/previewed_app.py {PORT}")
    wait_for(lambda: sandbox.http.get(f"/proxy/{PORT}/").status_code == 202)
    yield
    sandbox.run(f"kill {pid}")


def address(sandbox, form):
    """The app's base URL, the headers that it needs, and the start of the path that the app sees."""
    host = sandbox.host_url.replace("://localhost", "://box.localhost").replace("://", f"://{PORT}-")
    return {
        "proxy": (f"{sandbox.url}/proxy/{PORT}", {}, ""),
        "absproxy": (f"{sandbox.url}/absproxy/{PORT}", {}, f"/absproxy/{PORT}"),
        "header": (sandbox.url, {"x-aio-proxy-port": str(PORT)}, ""),
        "host": (host, {}, ""),
    }[form]


@pytest.mark.parametrize("form", FORMS)
def test_method_path_query_body_and_status_pass_through(sandbox, form):
    base, headers, start = address(sandbox, form)
    target = "/v1/ping/a%2Fb/%C3%A9?x=1&x=%20&ticket=the-apps-own"
    reply = sandbox.http.put(base + target, headers=headers, content=b"x" * 5_000_000)
    assert reply.status_code == 202
    seen = reply.json()
    assert (seen["method"], seen["path"], seen["size"]) == ("PUT", start + target, 5_000_000)
    assert seen["headers"]["host"] == httpx.URL(base).netloc.decode()
    assert "x-aio-proxy-port" not in seen["headers"]
    assert httpx.get(f"{base}/health", headers=headers, trust_env=False).status_code == 401


@pytest.mark.parametrize("form", FORMS)
def test_websockets_pass_through(sandbox, form):
    base, headers, _ = address(sandbox, form)
    with connect(f"ws{base[4:]}/socket", additional_headers=sandbox.headers | headers, proxy=None) as socket:
        socket.send("hello")
        assert socket.recv(10) == "HELLO"


def test_an_event_arrives_while_its_stream_is_open(sandbox):
    with sandbox.http.stream("GET", f"/proxy/{PORT}/events", headers={"Accept-Encoding": "gzip"}) as reply:
        assert next(reply.iter_lines()) == "data: first"


def test_the_app_sees_its_own_credentials_and_none_of_ours(sandbox):
    ticket = sandbox.http.post("/tickets", json={"port": PORT}).json()["ticket"]
    base = f"{sandbox.url}/t/{ticket}/proxy/{PORT}"
    headers = {
        "Authorization": "Bearer the-apps-own",
        "X-AIO-API-Key": sandbox.key,
        "Cookie": f"app=1; __Host-sandyard={ticket}",
        "Referer": f"{base}/page",
    }
    seen = httpx.get(f"{base}/?a=1&ticket={ticket}&api_key={sandbox.key}", headers=headers, trust_env=False).json()
    assert seen["path"] == "/?a=1"
    assert seen["headers"]["authorization"] == "Bearer the-apps-own"
    assert seen["headers"]["x-forwarded-prefix"] == httpx.URL(f"{sandbox.url}/proxy/{PORT}").path
    assert not [secret for secret in (ticket, sandbox.key, "x-sandyard") if secret in json.dumps(seen)]


def test_the_app_has_its_own_cookies_and_none_of_ours(sandbox):
    headers = {**sandbox.headers, "Cookie": "app=1; __Host-sandyard=x"}
    reply = httpx.get(address(sandbox, "host")[0], headers=headers, trust_env=False)
    assert reply.json()["headers"]["cookie"] == "app=1"
    assert reply.headers.get_list("set-cookie") == ["app=1"]
    assert "x-sandyard-asleep" not in reply.headers
    assert "access-control-allow-origin" not in reply.headers


def test_a_redirect_stays_inside_the_preview(sandbox):
    ticket = sandbox.http.post("/tickets", json={"port": PORT}).json()["ticket"]
    reply = httpx.get(f"{sandbox.url}/t/{ticket}/proxy/{PORT}/leave", follow_redirects=True, trust_env=False)
    assert reply.json()["path"] == "/landing"


def test_a_server_that_refuses_the_callers_host_gets_localhost_and_nothing_runs_twice(sandbox):
    pid = sandbox.start(f"exec python3 /tmp/previewed_app.py {DEV_PORT} local")
    base = sandbox.host_url.replace("://localhost", "://box.localhost").replace("://", f"://{DEV_PORT}-")
    try:
        sandbox.run(f"until (: </dev/tcp/127.0.0.1/{DEV_PORT}) 2>/dev/null; do sleep 0.1; done")
        seen = sandbox.http.put(base, content=b"first", headers={"Origin": base}).json()
        local = f"localhost:{DEV_PORT}"
        assert (seen["size"], seen["headers"]["host"], seen["headers"]["origin"]) == (5, local, f"http://{local}")
        foreign = "http://other.test"
        assert sandbox.http.get(base, headers={"Origin": foreign}).json()["headers"]["origin"] == foreign
        assert sandbox.http.get(f"{base}/away").headers["location"] == "/landing"
    finally:
        sandbox.run(f"kill {pid}")
    refusals = [sandbox.http.put(f"/proxy/{PORT}/forbidden", headers={"X-Password": "wrong"}) for _ in range(2)]
    assert [refusal.headers["x-tries"] for refusal in refusals] == ["1", "2"]


def test_a_page_that_loads_scripts_from_the_root_moves_to_the_ports_own_host(sandbox):
    pages = {
        "module": ('<script type="module" src="/src/main.js"></script>', True),
        "bare": ("<SCRIPT defer src=/main.js></SCRIPT>", True),
        "inline": ('<script type="module">import { a } from "/src/a.js"</script>', True),
        "styled": ('<link rel="stylesheet" href="/static/a.css?v=1">', True),
        "relative": (
            '<link rel="icon" href="/i.png"><script src="main.js"></script><a href="/">import "/x"</a>',
            False,
        ),
        "elsewhere": ('<script src="//cdn.test/main.js"></script>' + "x" * 1_000_000, False),
    }
    for name, (html, _) in pages.items():
        sandbox.http.post("/v1/file/write", json={"file": f"/tmp/previewed/{name}.html", "content": html})
    pid = sandbox.start(f"exec python3 -m http.server --directory /tmp/previewed {FILES_PORT}")
    try:
        wait_for(lambda: sandbox.http.get(f"/proxy/{FILES_PORT}/").is_success)
        for name, (html, moves) in pages.items():
            path = f"/proxy/{FILES_PORT}/{name}.html?a=1"
            reply = sandbox.http.get(path, headers={"Accept": "text/html"})
            assert reply.is_redirect == moves, name
            if moves:
                assert f"://{FILES_PORT}-" in reply.headers["location"]
                assert f"/{name}.html?a=1&ticket=" in reply.headers["location"]
                reply = httpx.get(reply.headers["location"], trust_env=False)
            assert reply.text == html == sandbox.http.get(path).text
    finally:
        sandbox.run(f"kill {pid}")


@pytest.mark.parametrize(
    ("port", "status"),
    [(UNUSED_PORT, 502), (8080, 403), ("08080", 403), (0, 400), (65536, 400), ("+80", 400), ("x", 400)],
)
def test_a_port_that_cannot_be_previewed_is_named(sandbox, port, status):
    for reply in (sandbox.http.get(f"/proxy/{port}/"), sandbox.http.get("/", headers={"x-aio-proxy-port": str(port)})):
        assert reply.status_code == status
        assert reply.json()["success"] is False
    assert str(port).lstrip("0") in sandbox.http.get(f"/absproxy/{port}").json()["message"]


def test_a_host_name_that_spells_an_address_is_no_preview(agent):
    assert agent.anonymous.get("/health", headers={"Host": "127-0-0-1.example"}).status_code == 200
