"""What host rules leave closed, where headers go, and how a user learns of a refusal."""

import json
import secrets

import pytest

from harness import wait_for
from harness.egress import gateway_log

pytestmark = pytest.mark.local_cluster

HELLO = "hello from outside"


@pytest.fixture(scope="module")
def box(start, internet):
    allow = [
        {"host": internet("mirror").upper() + "."},
        {"host": internet("bücher")},
        {"host": internet("*.wild")},
        {"host": internet("missing")},
        {"host": internet("ports"), "ports": [2525, 7000, 8080, 8081, 8443]},
        {"host": internet("api"), "ports": [80, 443, 9443], "headers": [internet.header()]},
        {"host": internet("lost"), "headers": [internet.header("no-such-secret")]},
        {"host": internet("api.corp"), "cidr": "192.168.78.0/24", "headers": [internet.header()]},
        {"host": internet("closed.corp")},
        {"host": internet("link-local")},
        {"host": internet("elsewhere"), "cidr": "192.168.78.0/24"},
    ]
    return start("rules", allow)


def unique_path():
    return f"/hello-{secrets.token_hex(4)}"


def talk(box, host, port, *messages):
    """Sends each message on one connection, after the answer to the last. Returns the answers."""
    script = f"""
import json, socket
link, answers = socket.create_connection(({host!r}, {port}), 60), []
for message in {messages!r}:
    link.sendall(message.encode())
    try:
        answer = link.recv(9999)
        while answer.startswith(b"HTTP") and not answer.endswith((b".\\n", b"0\\r\\n\\r\\n")):
            answer += link.recv(9999)
        answers.append(answer.decode())
    except ConnectionResetError:
        answers.append("reset")
print(json.dumps(answers))"""
    return json.loads(box.run("python -", stdin=script.encode()).stdout)


@pytest.mark.parametrize("name", ["mirror", "xn--bcher-kva", "a.wild", "A.Wild"])
def test_capitals_a_final_dot_international_names_and_wildcards_work(box, internet, name):
    urls = f"https://{internet(name)}/hello http://{internet(name)}./hello"
    assert box.bash(f"curl -fsS {urls}") == HELLO * 2


@pytest.mark.parametrize("name", ["other", "wild", "a.mirror"])
def test_another_name_on_the_same_address_fails_with_the_missing_rule(box, internet, attempt, name):
    code, output, hint = attempt(box, f"curl -sS https://{internet(name)}/hello")
    assert (code, internet(name) in output) == (6, True)
    assert f"{{host: {internet(name)}}} to network.allow" in hint
    assert "cluster.local" not in hint


def test_the_address_itself_is_closed(box, internet, attempt):
    assert attempt(box, f"curl -sS --connect-timeout 1 http://{internet.public}/hello")[0] == 28


def test_another_port_fails_with_the_ports_that_are_allowed(box, internet, attempt):
    code, _, hint = attempt(box, f"curl -sS https://{internet('mirror')}:8443/hello")
    assert code == 7
    assert f"allow {internet('mirror')} only on port 80, 443" in hint
    assert (
        f"{{host: {internet('mirror')}, ports: [8080]}}"
        in attempt(box, f"curl -sS {internet('mirror')}:8080/health")[2]
    )


def test_no_lookup_leaves_the_pod(box, internet, attempt):
    data = secrets.token_hex(8)
    assert attempt(box, f"getent hosts {data}.{internet('other')}")[0] == 2
    assert box.bash(f"getent hosts {data}.{internet('wild')}").startswith("127.")
    direct = f"""
import socket
for server in ("127.53.0.1", "{internet.public}", *open("/etc/resolv.conf").read().split("nameserver ")[2:]):
    name = b"".join(bytes([len(label)]) + label.encode() for label in "{data}.{internet("wild")}.".split("."))
    query = b"id\\1\\0\\0\\1" + bytes(6) + name + b"\\0\\x10\\0\\1"
    socket.socket(type=socket.SOCK_DGRAM).sendto(query, (server.split()[0], 53))"""
    box.run("python -", stdin=direct.encode())
    box.bash(f"curl -fsS https://later-{internet('name.wild')}/hello")
    names = [query["name"] for query in internet.events("query")]
    assert f"later-{internet('name.wild')}" in names
    assert not [name for name in names if data in name]


@pytest.mark.parametrize("name", ["mirror", "api"])
def test_a_false_or_missing_server_name_is_refused(box, internet, attempt, name):
    path = unique_path()
    for false, said in ((internet("other"), internet("other")), (internet.public, "no host")):
        code, _, hint = attempt(box, f"curl -sSk --connect-to ::{internet(name)}: https://{false}{path}")
        assert code == 35
        assert f"TLS to {internet(name)}:443 that names {said}" in hint
    assert not internet.events("request", path=path)


@pytest.mark.parametrize(("name", "port"), [("mirror", 80), ("ports", 8081)])
def test_every_request_of_a_connection_must_name_its_host(box, internet, name, port):
    host, other, path = internet(name), internet("other"), unique_path()
    first, *later = talk(
        box,
        host,
        port,
        f"GET /hello HTTP/1.1\r\nHost: {host}\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n",
        f"GET {path} HTTP/1.1\r\nHost: {other}\r\n\r\n",
        f"GET http://{other}{path} HTTP/1.1\r\nHost: {host}\r\n\r\n",
        f"GET {path} HTTP/1.1\r\nHost: {host}\r\nHost: {other}\r\n\r\n",
        f"GET {path} HTTP/1.1\r\nHost: {host}:9999\r\n\r\n",
        f"CONNECT {host}:22 HTTP/1.1\r\nHost: {host}\r\n\r\n",
    )
    assert HELLO in first
    assert [answer.split()[1] for answer in later] == ["403"] * 5
    assert other in later[0]
    assert not internet.events("request", path=path)


@pytest.mark.parametrize("version", ["1.1", "2"])
def test_a_false_host_gets_no_header(box, internet, version):
    path = unique_path()
    printed = box.bash(
        f"curl -sS --http{version} -w %{{http_code}} -H 'Host: {internet('other')}' https://{internet('api')}{path}"
    )
    assert printed.endswith("403")
    assert not internet.events("request", path=path)


def test_other_protocols_pass_whoever_speaks_first_but_cannot_hide_a_request(box, internet):
    assert talk(box, internet("ports"), 2525, "", "EHLO me\r\n") == ["220 greetings\r\n", "EHLO me\r\n"]
    assert talk(box, internet("ports"), 7000, "ping", "\0more") == ["ping", "\0more"]
    assert talk(box, internet("ports"), 7000, "GE", f"T / HTTP/1.1\r\nHost: {internet('other')}\r\n\r\n") == [
        "GE",
        "reset",
    ]
    assert talk(box, internet("mirror"), 80, "\0not http") == ["reset"]


def test_a_host_may_have_the_agents_own_port(box, internet):
    assert box.bash(f"curl -fsS http://{internet('ports')}:8080/hello") == HELLO


@pytest.mark.parametrize(
    ("name", "address"), [("closed.corp", "private"), ("link-local", "link_local"), ("elsewhere", "public")]
)
def test_a_name_must_resolve_to_a_public_address_or_within_its_cidr(box, internet, attempt, name, address):
    code, _, hint = attempt(box, f"curl -sS http://{internet(name)}/hello")
    assert code != 0
    assert f"{{host: {internet(name)}, cidr: {getattr(internet, address)}}}" in hint
    assert not internet.events("request", host=internet(name))


def test_a_name_that_does_not_exist_says_so(box, internet, attempt):
    assert (
        f"cannot resolve {internet('missing')}: no such host" in attempt(box, f"curl https://{internet('missing')}")[2]
    )


def test_a_header_replaces_the_sandboxs_own_and_does_not_follow_a_redirect(box, internet):
    path, own = unique_path(), "-H 'Authorization: mine' -H 'authorization: mine too'"
    assert box.bash(f"curl -fsS {own} https://{internet('api')}{path}") == HELLO
    assert box.bash(f"curl -fsSL 'https://{internet('api')}/redirect?to=https://{internet('mirror')}{path}'") == HELLO
    sent = [
        [value for name, value in request["headers"] if name == "authorization"]
        for request in internet.events("request", path=path)
    ]
    assert sent == [[f"Bearer {internet.token}"], []]
    assert "block TRACE requests" in box.bash(f"curl -sS -X TRACE https://{internet('api')}/hello")


def test_headers_go_only_over_verified_tls_or_within_a_cidr(box, internet, attempt):
    _, output, hint = attempt(box, f"curl -sS http://{internet('api')}/hello")
    assert (output, "not added over plain HTTP" in hint) == ("no credential", True)
    assert box.bash(f"curl -fsS http://{internet('api.corp')}/hello") == HELLO
    path = unique_path()
    code, _, hint = attempt(box, f"curl -sSk https://{internet('api')}:9443{path}")
    assert (code, "only over verified TLS" in hint) == (35, True)
    assert not internet.events("request", path=path)


def test_a_missing_secret_closes_only_its_host(box, internet):
    assert "the Secret no-such-secret does not exist" in box.bash(f"curl -sS https://{internet('lost')}/hello")
    assert not internet.events("request", host=internet("lost"))


def test_a_server_in_the_sandbox_can_have_a_port_that_a_rule_names(box, internet, attempt):
    listen = "python -c \"import socket; socket.create_server(('{}', 8443))\""
    url = f"https://{internet('ports')}:8443/hello"
    assert box.bash(f"curl -fsS {url} && {listen.format('127.0.0.1')}") == HELLO
    code, _, hint = attempt(box, listen.format("0.0.0.0"))
    assert (code, "8443" in hint, "start it again" in hint) == (1, True, True)
    wait_for(lambda: attempt(box, listen.format("0.0.0.0"))[0] == 0, "the port to be free")

    held = f"import socket; held = socket.create_server(('', 8443)); socket.gethostbyname('{internet('ports')}')"
    assert "Bind that server to 127.0.0.1" in attempt(box, f'python -c "{held}"')[2]
    assert box.bash(f"curl -fsS {url}") == HELLO


def test_recent_hosts_the_log_and_metrics_show_what_happened(box, cluster, internet):
    allowed, blocked = internet("seen.wild"), internet("unseen")
    box.bash(f"curl -s https://{allowed}/hello; curl -s https://{allowed}/hello; curl -s https://{blocked}; true")
    latest = box.http.get("/v1/network/hosts").json()["data"]["hosts"][:2]
    summary = [(it["host"], it["port"], it["outcome"], it["count"]) for it in latest]
    assert summary == [(blocked, None, "blocked", 1), (allowed, 443, "allowed", 2)]

    def logged():
        lines = gateway_log(cluster, box.namespace.name)
        return sorted(
            (it["outcome"], it["reason"], it.get("address")) for it in lines if it["host"] in (allowed, blocked)
        )

    expected = [("allowed", "ok", internet.public)] * 2 + [("blocked", "no_rule", None)]
    wait_for(lambda: logged() == expected, "one line for each")
    samples = [cluster.metrics(pod) for pod in cluster.pods_of("sandyard-egress")]
    for series in ('connections_total{outcome="blocked",reason="no_rule"}', 'bytes_total{direction="received"}'):
        assert sum(it.get(f"sandyard_egress_{series}", 0) for it in samples) > 0


@pytest.mark.parametrize(
    ("host", "advice"),
    [
        ("https://example.com/path", "with no scheme or path"),
        ("203.0.113.7", "write {cidr: 203.0.113.7}"),
        ("2001:db8::1", "write {cidr: 203.0.113.7}"),
        ("*", "*.example.com"),
        ("example.com:8443", "ports: [8443]"),
    ],
)
def test_what_is_not_a_name_is_refused_at_apply_with_the_right_form(module_namespace, host, advice):
    with pytest.raises(AssertionError, match="422") as refusal:
        module_namespace.create("Sandbox", "bad", spec={"network": {"allow": [{"host": host}]}})
    assert advice in str(refusal.value)
