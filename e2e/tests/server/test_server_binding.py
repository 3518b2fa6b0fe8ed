"""An agent in a pod, driven as the controller and the ingress drive it. The formats are written out again here."""

import base64
import hmac
import json
import random
import socket
import struct
import time
from contextlib import ExitStack

import httpx
import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from websockets.sync.client import connect

from harness import wait_for
from tests.server.local_agent import run

POD_UID = "6f1c1f0e-pod-uid"
SECRET, NEW_SECRET = bytes([1]) * 32, bytes([2]) * 32
CONTROLLER = Ed25519PrivateKey.generate()
KEY_SCOPE, CONTROL_SCOPE = 0, 6
HELLO = "/.sandyard/hello"


def encode(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


def mac(key, *fields):
    return hmac.digest(key, b"".join(struct.pack(">Q", len(field)) + field for field in fields), "sha256")


def ticket(scope=KEY_SCOPE, secret=SECRET):
    claims = struct.pack(">BBHQ", 1, scope, 0, int(time.time()) + 600)
    return {"x-sandyard-ticket": encode(claims + mac(secret, b"ticket", claims)[:18])}


def binding(number, *, signer=CONTROLLER, secret=SECRET, **changes):
    fields = {"number": number, "podUid": POD_UID, "sandboxUid": "first", "namespace": "team", "name": "demo"}
    payload = encode(json.dumps({**fields, "ticketSecret": secret.hex(), **changes}).encode())
    return f"{payload}.{encode(signer.sign(payload.encode()))}"


class Pod:
    def __init__(self, start_agent, folder):
        self._start, self._folder = start_agent, folder
        # The control port is fixed, so each pod has a loopback address of its own.
        self.host = f"127.77.{random.randrange(256)}.{random.randrange(1, 255)}"
        self.state = folder / "state"
        self.state.mkdir()
        self.start()

    def start(self):
        env = {
            "SANDYARD_POD_UID": POD_UID,
            "SANDYARD_CONTROLLER_KEY": encode(CONTROLLER.public_key().public_bytes_raw()),
            "SANDYARD_STATE_DIR": str(self.state),
        }
        self.agent = self._start(folder=self._folder, host=self.host, **env)
        self.api = self.agent.client(**ticket())
        self.control = httpx.Client(base_url=f"https://{self.host}:8079", trust_env=False, verify=False)

    def bind(self, *arguments, **options):
        return self.control.put("/binding", content=binding(*arguments, **options))

    def idle(self, **query):
        return self.control.post("/idle", json=query, headers=ticket(CONTROL_SCOPE)).raise_for_status().json()

    def hello(self, client, nonce="nonce", url=""):
        return client.get(url + HELLO, headers={"x-sandyard-nonce": nonce})


@pytest.fixture
def unbound(start_agent, tmp_path):
    return Pod(start_agent, tmp_path)


@pytest.fixture
def pod(unbound):
    assert unbound.bind(5, env={"GREETING": "hello"}).status_code == 204
    return unbound


def test_a_pod_is_locked_until_it_is_bound(unbound):
    assert unbound.agent.anonymous.get("/health").status_code == 200
    assert unbound.hello(unbound.api).status_code == 503
    assert unbound.api.get("/auth").status_code == 401
    assert unbound.agent.http.get("/auth").status_code == 401, "SANDBOX_API_KEY counts for nothing in a pod"
    assert unbound.control.post("/idle", json={}, headers=ticket(CONTROL_SCOPE)).status_code == 403


def test_each_port_proves_who_answers_at_this_address_and_with_this_certificate(pod):
    ports = [(f"{pod.host}:8079", POD_UID.encode(), b"pod hello"), (pod.agent.address, SECRET, b"sandbox hello")]
    for address, key, purpose in ports:
        fields = [purpose, b"nonce", pod.host.encode()]
        reply = pod.hello(pod.control, url=f"https://{address}")
        certificate = reply.extensions["network_stream"].get_extra_info("ssl_object").getpeercert(True)
        assert reply.status_code == 204
        assert reply.headers["x-sandyard-proof"] == mac(key, *fields, certificate).hex()
        assert pod.hello(pod.control, url=f"http://{address}").headers["x-sandyard-proof"] == mac(key, *fields).hex()


def test_a_caller_that_was_made_to_give_up_tls_gets_no_proof(pod):
    for address in (f"{pod.host}:8079", pod.agent.address):
        for scheme in ("http", "https"):
            reply = pod.hello(pod.control, "plain-1", f"{scheme}://{address}")
            assert (reply.status_code, reply.headers.get("x-sandyard-proof")) == (400, None)


def test_it_calls_back_only_to_its_callers_address(unbound):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        asked = {"port": listener.getsockname()[1], "address": "127.0.0.2"}
        assert unbound.control.post("/call-back", json=asked).status_code == 204
        with listener.accept()[0] as connection:
            unbound.control.close()
            assert connection.recv(1) == b""


def test_commands_get_the_tenants_variables_and_not_the_pods_uid(pod):
    assert run(pod.api, "echo $GREETING") == "hello\n"
    assert POD_UID not in run(pod.api, "env; cat /proc/$PPID/environ") + pod.agent.output()


def test_a_newer_binding_changes_the_secret_and_the_variables(pod):
    assert pod.bind(6, secret=NEW_SECRET, env={"GREETING": "again"}).status_code == 204
    assert pod.api.get("/auth").status_code == 401
    assert run(pod.api, "echo $GREETING", headers=ticket(secret=NEW_SECRET)) == "again\n"


def test_replayed_older_and_foreign_bindings_change_nothing(pod):
    for number in (5, 4):
        reply = pod.bind(number, secret=NEW_SECRET)
        assert (reply.status_code, reply.json()) == (409, {"current": 5})
    for changes, reason in [
        ({"podUid": "another"}, "another pod"),
        ({"sandboxUid": "second"}, "another sandbox"),
        ({"signer": Ed25519PrivateKey.generate()}, "not signed"),
    ]:
        reply = pod.bind(9, secret=NEW_SECRET, **changes)
        assert reply.status_code == 403
        assert reason in reply.text
    for junk in (b"", b"\xff.\xfe", binding(9)[1:]):
        assert pod.control.put("/binding", content=junk).status_code == 403
    assert run(pod.api, "echo $GREETING") == "hello\n"


def test_a_restart_keeps_the_binding_and_its_number(pod):
    pod.agent.stop()
    pod.start()
    assert run(pod.api, "echo $GREETING") == "hello\n"
    assert pod.bind(5).status_code == 409


def test_a_kept_binding_that_was_tampered_with_is_not_taken(pod):
    pod.agent.stop()
    (pod.state / "binding").write_text(binding(99, signer=Ed25519PrivateKey.generate()))
    pod.start()
    assert pod.api.get("/auth").status_code == 401
    assert pod.bind(6).status_code == 204


def test_the_two_ports_take_none_of_each_others_calls(pod):
    assert pod.api.get("/auth", headers=ticket(CONTROL_SCOPE)).status_code == 401
    assert pod.control.post("/idle", json={"sleepAfterMs": 0}, headers=ticket()).status_code == 403
    assert pod.control.get("/v1/sandbox", headers=ticket()).status_code == 404
    assert pod.api.put("/binding", content=binding(9)).status_code == 404
    assert pod.api.get(f"/proxy/8079{HELLO}").status_code == 403
    assert pod.api.get("/", headers={"x-aio-proxy-port": "8079"}).status_code == 403


def test_only_calls_with_a_credential_are_activity(pod):
    wait_for(lambda: pod.idle()["idleMs"] > 500)
    before = pod.idle()["idleMs"]
    pod.agent.anonymous.get("/v1/sandbox")
    pod.hello(pod.agent.anonymous)
    pod.api.get("/health")
    pod.api.get("/metrics")
    pod.bind(6)
    assert pod.idle()["idleMs"] >= before
    for use in (lambda: pod.api.get("/v1/capabilities"), lambda: pod.hello(pod.api)):
        started = time.monotonic()
        use()
        assert pod.idle()["idleMs"] <= (time.monotonic() - started) * 1000
        wait_for(lambda: pod.idle()["idleMs"] > 200)


def test_an_open_socket_keeps_it_awake(pod):
    with connect(f"ws://{pod.agent.address}/v1/bash/ws", additional_headers=ticket(), proxy=None) as websocket:
        websocket.recv()
        assert pod.idle(sleepAfterMs=0) == {"idleMs": 0, "asleep": False}
    wait_for(lambda: pod.idle()["idleMs"] > 0)


def test_asleep_it_starts_no_work_until_the_next_binding(pod):
    assert not pod.idle(sleepAfterMs=600_000)["asleep"]
    wait_for(lambda: pod.idle(sleepAfterMs=1)["asleep"])
    refused = pod.api.post("/v1/bash/exec", json={"command": "touch ran"})
    assert refused.status_code == 503
    assert "x-sandyard-asleep" in refused.headers
    assert "x-sandyard-asleep" in pod.hello(pod.api).headers
    assert pod.idle()["asleep"]
    pod.bind(6)
    assert "ran" not in run(pod.api, "ls")


def test_the_tenants_start_hooks_finish_before_the_first_call(unbound):
    unbound.bind(1, env={"RUN_HOOK_INIT": "sleep 0.3; echo ready >mark"})
    assert run(unbound.api, "cat mark") == "ready\n"


def test_silent_connections_do_not_lock_the_controller_out(unbound):
    with ExitStack() as held:
        connections = [held.enter_context(socket.create_connection((unbound.host, 8079), 10)) for _ in range(40)]
        assert unbound.bind(1).status_code == 204
        assert {connection.recv(1000) for connection in connections} == {b""}
