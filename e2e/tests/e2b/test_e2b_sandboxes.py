"""The control plane, through the newest Python SDK."""

import asyncio
import json
from datetime import UTC, datetime, timedelta

import httpx
import pytest
from e2b import (
    ALL_TRAFFIC,
    AsyncSandbox,
    AuthenticationException,
    Sandbox,
    SandboxException,
    SandboxNotFoundException,
    SandboxQuery,
    SandboxState,
    Secret,
    TimeoutException,
)

from harness import wait_for
from harness.namespace import condition
from harness.own_ingress import FLEET_NAMESPACE

METADATA = {"a key": "50% & more=ü/+", "suite": "shared"}
# It answers with the Host that it was given.
SERVER = """
from http.server import BaseHTTPRequestHandler, HTTPServer
class Echo(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"{self.headers['Host']} {self.headers['E2B-Traffic-Access-Token']}".encode())
HTTPServer(("127.0.0.1", 8080), Echo).serve_forever()
"""


@pytest.fixture(scope="module")
def box(team):
    return Sandbox.create(timeout=1800, metadata=METADATA, envs={"GREETING": "hello"})


def seconds_left(sandbox):
    return (sandbox.get_info().end_at - datetime.now(UTC)).total_seconds()


def visit(sandbox, port=8080, token=None):
    headers = {"E2B-Traffic-Access-Token": token} if token else {}
    return httpx.get(f"http://{sandbox.get_host(port)}/", headers=headers, timeout=60, trust_env=False)


def serve(sandbox):
    sandbox.files.write("server.py", SERVER)
    sandbox.commands.run("python3 server.py", background=True, timeout=0).disconnect()
    wait_for(lambda: visit(sandbox, token=sandbox.traffic_access_token).is_success, "the server")


def test_a_sandbox_is_an_ordinary_one_of_its_team(team, box):
    printed = box.commands.run('echo "$(whoami) $PWD $GREETING $E2B_SANDBOX_ID $(sudo id -u)"').stdout
    assert printed == f"user /home/user hello {box.sandbox_id} 0\n"
    info = box.get_info()
    assert (info.name, info.state, info.metadata) == ("base", SandboxState.RUNNING, METADATA)
    assert (info.cpu_count, info.memory_mb, info.lifecycle["on_timeout"]) == (2, 4096, "kill")
    assert team.resource(box)["spec"]["template"] == "base"
    assert Sandbox.connect(box.sandbox_id).files.exists("/home/user")
    [sample, *_] = wait_for(box.get_metrics, "metrics")
    assert 0 < sample.mem_used < sample.mem_total
    assert box.get_metrics(end=datetime.now(UTC) - timedelta(days=1)) == []


def test_only_its_team_and_its_tokens_open_a_sandbox(team, rival, box):
    theirs = {"api_key": rival.env["E2B_API_KEY"]}
    assert Sandbox.list(**theirs).next_items() == []
    assert Sandbox.kill(box.sandbox_id, **theirs) is False
    with pytest.raises(SandboxNotFoundException):
        Sandbox.connect(box.sandbox_id, **theirs)
    with pytest.raises(AuthenticationException):
        Sandbox.list(api_key="e2b_00").next_items()
    assert Sandbox.get_info(box.sandbox_id, api_key=team.key).sandbox_id == box.sandbox_id

    other = Sandbox.create(**theirs)
    for path in ["/files?path=/etc/hostname", "/contexts"]:
        for tokens in [{}, {"X-Access-Token": other._envd_access_token}]:
            reply = rival.http.get(path, headers={"E2b-Sandbox-Id": box.sandbox_id, **tokens})
            assert (reply.status_code, reply.json()["code"]) == (401, 401)
    only_traffic = {"E2B-Traffic-Access-Token": box.traffic_access_token}
    assert team.http.get("/files?path=/etc/hostname", headers=only_traffic).status_code == 401

    # A new fleet key ends the tokens, and a connect gives new ones.
    rival.rotate()
    with pytest.raises(AuthenticationException):
        other.files.read("/etc/hostname")
    assert Sandbox.connect(other.sandbox_id, api_key=rival.env["E2B_API_KEY"]).files.exists("/etc/hostname")


def test_signed_urls_need_no_header(box):
    with httpx.Client(trust_env=False, timeout=60) as stranger:
        assert stranger.post(box.upload_url("a b+ü.txt"), files={"file": b"signed"}).is_success
        link = box.download_url("a b+ü.txt", user="root", use_signature_expiration=600)
        assert stranger.get(link.replace("root", "user")).json() == {"code": 401, "message": "invalid signature"}
        assert stranger.post(link, files={"file": b"forged"}).status_code == 401
        assert stranger.get(box.download_url("a b+ü.txt", use_signature_expiration=600)).text == "signed"
        expired = stranger.get(box.download_url("a b+ü.txt", use_signature_expiration=-10))
        assert expired.json() == {"code": 401, "message": "signature is already expired"}


def test_ports_are_private_unless_the_caller_asks(box, create):
    serve(box)
    assert visit(box, token=box.traffic_access_token).text == f"{box.get_host(8080)} None"
    assert [visit(box, token=token).status_code for token in (None, "wrong")] == [403, 403]
    closed = visit(box, 3001, box.traffic_access_token)
    assert (closed.status_code, closed.json()["message"]) == (502, "The sandbox is running but port is not open")

    public = create(network={"allow_public_traffic": True, "mask_request_host": "app.example:${PORT}"})
    serve(public)
    assert visit(public).text == "app.example:8080 None"
    assert visit(public, 49983).status_code == visit(public, 49999).status_code == 401
    assert visit(public, 8079).status_code == 403
    public.kill()
    wait_for(lambda: visit(public).json() == {"code": 502, "message": "The sandbox was not found"})


def test_lists_filter_and_page(box, create):
    newer = create(metadata={"suite": "shared"}, idempotency_key="once")
    assert Sandbox.create(metadata={"suite": "shared"}, idempotency_key="once").sandbox_id == newer.sandbox_id
    with pytest.raises(SandboxException, match="another request"):
        Sandbox.create(idempotency_key="once")

    def ids(order=None, **query):
        pages, found = Sandbox.list(SandboxQuery(**query), limit=1, order=order), []
        while pages.has_next:
            found += [info.sandbox_id for info in pages.next_items()]
        return found

    assert ids(metadata=METADATA) == [box.sandbox_id]
    assert ids(metadata={"suite": "shared"}, template="base") == [newer.sandbox_id, box.sandbox_id]
    assert ids("asc", metadata={"suite": "shared"}) == [box.sandbox_id, newer.sandbox_id]
    assert ids(started_after=newer.get_info().started_at) == [newer.sandbox_id]
    assert ids(state=[SandboxState.PAUSED]) == ids(template="desktop") == []


def test_the_deadline_moves_and_then_kills(team, create):
    sandbox = create(timeout=600)
    sandbox.connect(timeout=100)
    assert 500 < seconds_left(sandbox) <= 600
    sandbox.connect(timeout=900)
    wait_for(lambda: 800 < seconds_left(sandbox) <= 900)
    command = sandbox.commands.run("sleep 600", background=True, timeout=0)
    sandbox.set_timeout(1)
    with pytest.raises(SandboxException):
        command.wait()
    assert not sandbox.is_running()
    assert sandbox.kill() is False
    with pytest.raises(TimeoutException):
        sandbox.commands.run("true")
    wait_for(lambda: team.resource(sandbox) is None, "the Sandbox to go")


def test_a_pause_keeps_processes_and_a_reboot_only_files(team, create):
    sandbox = create(lifecycle={"on_timeout": "kill", "paused_retention": 7200})
    sandbox.files.write("/tmp/kept", "kept")
    sleeper = sandbox.commands.run("sleep 600", background=True, timeout=0)
    sleeper.disconnect()

    def state():
        detail = team.http.get(f"/sandboxes/{sandbox.sandbox_id}").json()
        return detail["state"], detail.get("pauseMode")

    assert (sandbox.pause(), sandbox.pause()) == (True, False)
    wait_for(lambda: state() == ("paused", "full"))
    assert not sandbox.is_running()
    assert sandbox.get_info().paused_expires_at > datetime.now(UTC) + timedelta(seconds=7000)
    sandbox.connect()
    assert [process.pid for process in sandbox.commands.list()] == [sleeper.pid]

    sandbox.pause()
    sandbox.connect(on_resume="reboot")
    assert (sandbox.commands.list(), sandbox.files.read("/tmp/kept")) == ([], "kept")
    sandbox.pause(mode="filesystem")
    wait_for(lambda: state() == ("paused", "filesystem"))
    assert sandbox.kill()


def test_it_pauses_at_its_deadline_and_a_call_resumes_it(team, create):
    sandbox = create(timeout=1, lifecycle={"on_timeout": "pause", "auto_resume": True})
    wait_for(lambda: team.resource(sandbox).get("status", {}).get("pauseMode") == "Full", "the pause")
    assert visit(sandbox).status_code == 403
    assert sandbox.get_info().state == SandboxState.PAUSED
    assert sandbox.commands.run("echo back").stdout == "back\n"
    wait_for(lambda: sandbox.get_info().state == SandboxState.RUNNING and seconds_left(sandbox) > 200)


def test_snapshots_and_forks_copy_the_files(team, box, create):
    box.commands.run("echo first > /opt/note", user="root")
    snapshot = box.create_snapshot(name="prepared:v1")
    assert (snapshot.snapshot_id, snapshot.names) == ("prepared:v1", ["prepared:v1"])
    assert Sandbox.list_snapshots(sandbox_id=box.sandbox_id).next_items() == [snapshot]
    box.commands.run("echo second > /opt/note", user="root")
    copy = create(snapshot.snapshot_id)
    assert copy.commands.run("echo $(cat /opt/note) $GREETING $E2B_SANDBOX_ID").stdout.split() == [
        "first",
        "hello",
        copy.sandbox_id,
    ]
    assert [Sandbox.delete_snapshot(snapshot.snapshot_id) for _ in range(2)] == [True, False]

    forks = box.fork(count=2, timeout=300)
    for fork in forks:
        assert fork.commands.run("echo $(cat /opt/note) $E2B_SANDBOX_ID").stdout == f"second {fork.sandbox_id}\n"
        assert fork.kill()
    wait_for(lambda: team.resources("SandboxSnapshot") == [], "the snapshots to go")


def test_network_rules_and_secrets_become_the_sandboxs(team, cluster, create):
    secret = Secret.create("GitHub", "first-value", metadata={"owner": "ci"})
    headers = {"Authorization": f"Bearer {Secret.fill(secret)}", "X-Literal": "literal-value"}
    rules = {"api.example.com": [{"transform": {"headers": headers}}]}
    sandbox = create(network={"deny_out": [ALL_TRAFFIC], "allow_out": ["api.example.com"], "rules": rules})
    resource = team.resource(sandbox)
    assert "first-value" not in json.dumps(resource) and "literal-value" not in json.dumps(resource)
    assert resource["spec"]["network"]["egress"] == "None"
    [rule] = resource["spec"]["network"]["allow"]

    def sent():
        entries = [(it.get("prefix", ""), it["valueFrom"]["secretKeyRef"]) for it in rule["headers"]]
        return [prefix + cluster.secret(entry["name"], FLEET_NAMESPACE, entry["key"]) for prefix, entry in entries]

    assert sent() == ["Bearer first-value", "literal-value"]
    assert Secret.update("github", "second-value").version == 2
    assert sent()[0] == "Bearer second-value"
    assert [(it.name, it.metadata) for it in Secret.list().next_items()] == [("github", {"owner": "ci"})]
    assert sandbox.get_info().network["allow_out"] == ["api.example.com"]

    sandbox.update_network({"deny_out": ["203.0.113.7"]})
    assert team.resource(sandbox)["spec"]["network"]["deny"] == ["203.0.113.7/32"]
    assert "allow" not in team.resource(sandbox)["spec"]["network"]
    with pytest.raises(SandboxException, match="403"):
        sandbox.update_network({"allow_out": ["192.168.0.0/16"]})
    assert (Secret.destroy(secret.secret_id), Secret.exists("github")) == (True, False)
    assert cluster.find("Secret", rule["headers"][0]["valueFrom"]["secretKeyRef"]["name"], FLEET_NAMESPACE) is None


@pytest.mark.parametrize(
    ("fields", "status", "named"),
    [
        ({"templateID": "nonesuch"}, 404, "nonesuch"),
        ({"templateID": "base:v9"}, 404, "v9"),
        ({"volumeMounts": [{"name": "data", "path": "/data"}]}, 400, "volumes"),
        ({"mcp": {"github": {}}}, 400, "MCP gateway"),
        ({"iam": {"tokens": {"aws": {"audience": "a", "tokenType": "JWT-SVID"}}}}, 400, "IAM"),
        ({"network": {"exposeLocalhostPorts": False}}, 400, "exposeLocalhostPorts"),
        ({"network": {"egressProxy": {"address": "proxy.example:1080"}}}, 400, "egressProxy"),
        ({"timeout": -1}, 400, "timeout"),
        ({"pausedRetentionSeconds": 5}, 400, "pausedRetentionSeconds"),
        ({"cpuCount": 500}, 403, "fleet.allow"),
    ],
)
def test_what_is_not_done_is_refused_by_name(team, fields, status, named):
    reply = team.http.post("/v2/sandboxes", json={"templateID": "base", **fields})
    assert (reply.status_code, reply.json()["code"]) == (status, status)
    assert named in reply.json()["message"]


def test_every_refusal_has_e2bs_shape(team):
    for method, path in [
        ("GET", "/volumes"),
        ("GET", "/teams"),
        ("PUT", "/sandboxes"),
        ("GET", "/v2/sandboxes?limit=x"),
    ]:
        reply = team.http.request(method, path)
        assert reply.is_client_error and reply.json()["code"] == reply.status_code and reply.json()["message"]


def test_the_async_sdk(box):
    async def use():
        sandbox = await AsyncSandbox.connect(box.sandbox_id)
        results = await asyncio.gather(*(sandbox.commands.run(f"echo {number}") for number in range(5)))
        return [int(result.stdout) for result in results], await sandbox.is_running()

    assert asyncio.run(use()) == ([0, 1, 2, 3, 4], True)


@pytest.mark.local_cluster
def test_a_sandbox_that_fits_no_node_waits_for_one(cluster, team, create):
    label = {f"pool-{team.name}": "true"}
    spec = {"image": cluster.image("sandbox-slim"), "pod": {"nodeSelector": label}}
    cluster.create("SandboxTemplate", team.name, FLEET_NAMESPACE, spec=spec)
    node = cluster.all("Node")[0]["metadata"]["name"]
    try:
        sandbox = create(team.name)
        assert condition(team.resource(sandbox))["reason"] == "Unschedulable"
        # To the scheduler, a node that gains the label is a node that an autoscaler has added.
        cluster.patch("Node", node, metadata={"labels": label})
        assert sandbox.commands.run("echo hello").stdout == "hello\n"
    finally:
        cluster.patch("Node", node, metadata={"labels": dict.fromkeys(label)})
        cluster.delete("SandboxTemplate", team.name, FLEET_NAMESPACE)
