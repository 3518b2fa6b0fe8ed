"""Finding the sandbox, checking the caller, and carrying bytes."""

import hashlib
import http.client
import json
import os
from urllib.parse import urlsplit

import httpx
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from harness import wait_for

NAME = "/v1/file/download?path=/tmp/name"


def raw(cluster, target, headers):
    """Sends the target as it is written, which httpx would tidy."""
    connection = http.client.HTTPConnection(urlsplit(cluster.url).netloc, timeout=60)
    connection.request("GET", target, headers=headers)
    with connection.getresponse() as reply:
        return reply.status, reply.read().decode()


def test_a_sandbox_answers_by_path_and_by_host_with_each_form_of_credential(web, box, ticket):
    issued = ticket(box)
    for base in (box.url, box.host_url):
        for headers in (box.headers, {"X-AIO-API-Key": box.key}, {"x-api-key": box.key}):
            assert web.get(base + NAME, headers=headers).text == "box"
        for url in (f"{base}{NAME}&api_key={box.key}", f"{base}{NAME}&ticket={issued}", f"{base}/t/{issued}{NAME}"):
            assert web.get(url).text == "box"
    assert web.get(f"{box.url}/{NAME}", headers=box.headers).text == "box"


def test_anything_but_its_own_credential_is_refused(web, cluster, box, other, ticket):
    tokens = ["wrong", other.key, ticket(other), ticket(box, scope="desktop"), cluster.fleet_key]
    for base in (box.url, box.host_url):
        for headers in [{}, *({"Authorization": f"Bearer {token}"} for token in tokens)]:
            reply = web.get(base + NAME, headers=headers)
            assert (reply.status_code, reply.json()["success"]) == (401, False)
    assert web.get(f"{box.url}/health").status_code == 200
    assert web.get(f"{box.url}/health", headers={"x-aio-proxy-port": "3000"}).status_code == 401


def test_an_expired_ticket_is_named_as_such(web, box, ticket):
    url = f"{box.url}/t/{ticket(box, expires_in=1)}{NAME}"
    assert wait_for(lambda: "expired" in web.get(url).text, "the ticket to expire")


def test_an_unknown_sandbox_is_named(web, cluster, box):
    reply = web.get(f"{cluster.url}/s/{box.namespace.name}/absent/v1/ping", headers=box.headers)
    assert reply.status_code == 404
    assert reply.json()["message"] == f"there is no sandbox {box.namespace.name}/absent"


def test_odd_paths_and_forged_hosts_reach_no_other_sandbox(cluster, box, other):
    """The caller holds both keys, so only routing keeps them apart."""
    own, others = urlsplit(box.url).path, urlsplit(other.url)
    keys = {**box.headers, "x-api-key": other.key}
    for target, status in [
        (f"{own}/../other{NAME}", 400),
        (f"{own}/%2e%2E/other{NAME}", 400),
        (f"{own}/..%2fother{NAME}", 404),
        (f"{own}%2f..%2fother{NAME}", 404),
        (f"{own}/{others.path}{NAME}", 404),
        (f"/{others.path}{NAME}", 404),
    ]:
        assert raw(cluster, target, keys)[0] == status, target
    host = urlsplit(other.host_url).netloc
    for forged in ({"X-Forwarded-Host": host}, {"X-Forwarded-Prefix": others.path}, {"Forwarded": f"host={host}"}):
        assert raw(cluster, own + NAME, {**keys, **forged}) == (200, "box")
    assert raw(cluster, own + NAME, {**keys, "Host": f"x@{host}"})[0] == 400
    assert raw(cluster, others.path + NAME, {**keys, "Host": urlsplit(box.host_url).netloc})[0] == 404


def test_the_operators_own_doors_are_not_forwarded(web, box):
    assert box.http.get("/.sandyard/hello").status_code == 403
    assert box.http.get("/proxy/8079/binding").status_code == 403
    assert web.get(box.host_url.replace("//", "//8079-") + "/binding", headers=box.headers).status_code == 403


def test_an_app_gets_its_own_credentials_and_the_trace_but_never_ours(web, box, other, ticket):
    issued, trace = ticket(box), "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
    reply = web.get(
        f"{box.host_url.replace('//', '//3000-')}/x?a=%2f&api_key={box.key}&ticket={issued}",
        headers={
            "Authorization": "Bearer apps-own",
            "x-api-key": other.key,
            "Cookie": f"theme=dark; __Host-sandyard={issued}",
            "X-Forwarded-For": "192.0.2.1",
            "traceparent": trace,
        },
    )
    seen = reply.json()
    assert seen["path"] == "/x?a=%2f"
    assert {"authorization": "Bearer apps-own", "cookie": "theme=dark", "traceparent": trace}.items() <= seen[
        "headers"
    ].items()
    assert seen["headers"]["x-request-id"] == reply.headers["x-request-id"]
    assert [text for text in (box.key, other.key, issued, "192.0.2.1") if text in reply.text] == []


def test_each_event_arrives_when_it_is_sent(box):
    with box.http.stream("GET", "/proxy/3000/events?gate=one", headers={"Accept-Encoding": "gzip"}) as stream:
        lines = filter(None, stream.iter_lines())
        assert next(lines) == "data: first"
        assert stream.headers["x-accel-buffering"] == "no"
        box.http.get("/proxy/3000/release?gate=one")
        assert list(lines) == ["data: last"]


def test_a_large_body_passes_unchanged_both_ways(box):
    content = os.urandom(24 << 20)
    box.http.post("/v1/file/upload", files={"file": content}, data={"path": "/tmp/large"}).raise_for_status()
    returned = box.http.get("/v1/file/download?path=/tmp/large").content
    assert hashlib.sha256(returned).digest() == hashlib.sha256(content).digest()


def test_a_websocket_takes_a_header_or_a_ticket(box, ticket):
    url = f"{box.ws_url}/v1/shell/ws"
    for address, headers in ((url, box.headers), (f"{url}?ticket={ticket(box, scope='terminal')}", {})):
        with connect(address, additional_headers=headers, proxy=None) as socket:
            socket.send(json.dumps({"type": "input", "data": "echo $((6 * 7))x\n"}))
            assert any("42x" in message for message in socket)
    with pytest.raises(InvalidStatus, match="401"):
        connect(url, proxy=None)


def test_a_new_key_ends_the_old_ones_tickets_and_sockets(web, namespace, cluster, ticket):
    namespace.create("Secret", "mine", stringData={"api-key": "first"})
    spec = {"image": cluster.image("sandbox-slim"), "apiKeySecretRef": {"name": "mine"}}
    namespace.create("Sandbox", "fresh", spec=spec)
    # A call made at once is held until the sandbox has started.
    url = f"{cluster.url}/s/{namespace.name}/fresh"
    issued = web.post(f"{url}/tickets", headers={"x-api-key": "first"}).raise_for_status().json()["ticket"]

    with connect(f"ws{url.removeprefix('http')}/v1/shell/ws?ticket={issued}", proxy=None) as socket:
        namespace.patch("Secret", "mine", stringData={"api-key": "second"})
        with pytest.raises(ConnectionClosed):
            while True:
                socket.recv(timeout=60)
    wait_for(lambda: web.get(f"{url}/v1/sandbox?api_key=second").is_success, "the new key")
    for credential in ("api_key=first", f"ticket={issued}"):
        assert web.get(f"{url}/v1/sandbox?{credential}").status_code == 401


def test_a_pod_at_a_stale_address_is_not_taken_for_the_sandbox(box, other):
    """The controller soon mends the status; until then the neighbour fails the greeting, and the call waits."""
    stale = {"podIP": other.resource["status"]["podIP"]}
    for _ in range(3):
        box.namespace.patch("Sandbox", f"{box.name}/status", status=stale)
        assert httpx.get(box.url + NAME, headers=box.headers, timeout=90, trust_env=False).text == "box"
