"""`/api/sandboxes`, and what a fleet key can and cannot reach."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from urllib.parse import quote

import httpx
import jsonschema
import pytest
from agent_sandbox import Sandbox
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from harness import wait_for
from harness.own_ingress import FLEET_NAMESPACE, own_ingress

FLEET = f"--fleet-namespace={FLEET_NAMESPACE}"


def test_a_provisioned_sandbox_works_with_no_headers_through_its_whole_life(team):
    document = httpx.get(f"{team.cluster.url}/api/openapi.json", trust_env=False).json()

    def checked(method, route, **body):
        """Calls the route, and holds its answer to the document."""
        reply = team.http.request(method, route.format(sandbox_id=quote("thread/1 é", safe="")), json=body)
        schema = document["paths"][route][method]["responses"]["200"]["content"]["application/json"]["schema"]
        jsonschema.validate(reply.raise_for_status().json(), {**schema, "components": document["components"]})
        return reply.json()

    one = "/api/sandboxes/{sandbox_id}"
    wanted = {
        "sandbox_id": "thread/1 é",
        "thread_id": "1",
        "user_id": None,
        "extra_mounts": [],
        "env": {"WHO": "$(me)"},
    }
    made = checked("post", "/api/sandboxes", **wanted, ttl="1h")
    assert checked("post", "/api/sandboxes", **wanted)["sandbox_url"] == made["sandbox_url"]
    sdk = Sandbox(base_url=made["sandbox_url"], timeout=120)
    assert sdk.bash.exec(command='echo "$WHO" | tee kept').data.stdout == "$(me)\n"
    wait_for(lambda: checked("get", one)["status"] == "Running", "the phase")
    assert checked("get", "/api/sandboxes")["count"] == 1

    assert checked("post", f"{one}/suspend")["suspended"]
    wait_for(lambda: "suspended by its owner" in team.tool("thread/1 é", "fs_read", path="kept")[1], "the refusal")
    checked("post", f"{one}/resume")
    assert sdk.bash.exec(command="cat kept").data.stdout == "$(me)\n"

    checked("post", f"{one}/extend", ttl="3h")
    checked("post", f"{one}/extend", ttl="1m")
    later = datetime.now(UTC) + timedelta(hours=2, minutes=50)
    wait_for(lambda: datetime.fromisoformat(checked("get", one)["expires_at"]) > later, "the later deadline")

    assert checked("delete", one) == {"ok": True, "sandbox_id": "thread/1 é"}
    assert team.resources() == []
    assert team.http.get(f"/api/sandboxes/{made['name']}").status_code == 404


def test_a_key_reaches_only_its_own_teams_sandboxes_until_it_is_changed(team, rival, cluster):
    made = team.create(sandbox_id="shared-name")
    direct = f"/s/{FLEET_NAMESPACE}/{made['name']}/v1/sandbox"
    assert team.http.get(direct).is_success
    assert rival.http.get(direct).status_code == 401
    assert rival.http.get("/api/sandboxes").json()["sandboxes"] == []
    for name in ("shared-name", made["name"]):
        assert rival.http.delete(f"/api/sandboxes/{name}").status_code == 404
    assert "not found" in rival.tool("s", "container_stop", sandbox_id=made["name"])[1]
    assert rival.create(sandbox_id="shared-name")["name"] != made["name"]

    own_key = wait_for(lambda: cluster.secret(f"{made['name']}-api-key", FLEET_NAMESPACE), "its key")
    old_key = team.key
    shell = f"ws{cluster.url.removeprefix('http')}/s/{FLEET_NAMESPACE}/{made['name']}/v1/shell/ws?api_key={old_key}"
    with connect(shell, proxy=None) as socket:
        team.rotate()
        with pytest.raises(ConnectionClosed):
            while True:
                socket.recv(timeout=60)
    for key in (old_key, own_key, made["sandbox_url"].rpartition("/")[2], ""):
        for method, route in (("GET", "/api/sandboxes"), ("POST", "/mcp")):
            assert team.http.request(method, route, headers={"X-API-Key": key}).status_code == 401
    assert team.http.get("/api/sandboxes/shared-name").is_success


def test_bad_input_is_named_and_makes_nothing(team):
    for body, cause in [
        ({"extra_mounts": [{"host_path": "/"}]}, "extra_mounts is not allowed"),
        ({"allowRoot": True}, "allowRoot is not allowed"),
        ({"env": {"TOKEN": {"secretKeyRef": {"name": "x"}}}}, "env.TOKEN"),
        ({"env": {"A=B": "c"}}, "spec.env[0].name"),
        ({"template": "absent"}, 'no template "absent"'),
        ({"template": "../secrets"}, "no template"),
        ({"ttl": "soon"}, "ttl"),
        ({"sandbox_id": ""}, "sandbox_id is empty"),
        ([], "not a JSON object"),
    ]:
        reply = team.http.post("/api/sandboxes", json=body)
        assert reply.status_code == 400, body
        assert cause in reply.json()["message"]
    assert team.resources() == []


def test_a_sandbox_with_no_room_waits_for_a_node_and_its_caller_is_told_to_retry(team, cluster, make_template):
    pool = {f"sandyard.test/{team.name}": "new"}
    wanted = {"sandbox_id": "early", "template": make_template(pod={"nodeSelector": pool})}
    reply = team.http.post("/api/sandboxes", json=wanted)
    assert (reply.status_code, reply.headers["retry-after"]) == (503, "2")
    assert "Unschedulable" in reply.json()["message"]
    assert 'try "early" again' in reply.json()["hint"]
    (waiting,) = team.resources()

    # To the scheduler, a node that gains the label is a node that an autoscaler has added.
    node = cluster.all("Node")[0]["metadata"]["name"]
    cluster.patch("Node", node, metadata={"labels": pool})
    try:
        wait_for(lambda: not team.tool("early", "shell_run", command="true")[0], "the sandbox to start")
    finally:
        cluster.patch("Node", node, metadata={"labels": dict.fromkeys(pool)})
    assert team.resources()[0]["metadata"]["uid"] == waiting["metadata"]["uid"]


@pytest.mark.local_cluster
def test_the_cap_holds_across_replicas_and_a_lost_api_server_is_named(team, cluster):
    flags = (FLEET, "--fleet-max-sandboxes=2")
    with own_ingress(cluster, *flags) as one, own_ingress(cluster, *flags) as two, ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(lambda replica: team.http.post(f"{replica.url}/api/sandboxes"), [one, two] * 3))
        assert sorted(reply.status_code for reply in replies) == [200] * 2 + [429] * 4
        assert len(team.resources()) == 2
        assert "limit of 2 sandboxes" in team.tool("third", "shell_run", f"{one.url}/mcp", command="true")[1]

        kept, removed = (reply.json()["sandbox_id"] for reply in replies if reply.is_success)
        team.http.delete(f"{one.url}/api/sandboxes/{removed}").raise_for_status()
        wait_for(lambda: not team.tool(kept, "shell_run", f"{one.url}/mcp", command="true")[0], "the sandbox")
        one.cut_api()
        assert "Kubernetes API server" in team.tool("new", "shell_run", f"{one.url}/mcp", command="true")[1]
        assert not team.tool(kept, "shell_run", f"{one.url}/mcp", command="true")[0]


@pytest.mark.local_cluster
def test_with_the_fleet_off_nothing_of_it_is_served(team, cluster):
    with own_ingress(cluster) as ingress:
        assert {team.http.get(ingress.url + path).status_code for path in ("/", "/mcp", "/api/sandboxes")} == {404}


@pytest.mark.local_cluster
def test_a_held_call_is_refused_if_its_fleet_key_is_changed_meanwhile(team, cluster):
    name = team.create(sandbox_id="held")["name"]

    def change_until(reason, **spec):
        cluster.patch("Sandbox", name, FLEET_NAMESPACE, spec=spec)
        wait_for(lambda: team.http.get("/api/sandboxes/held").json()["reason"] == reason, reason)

    change_until("Suspended", suspended=True)
    change_until("Unschedulable", suspended=False, pod={"nodeSelector": {"no-such": "node"}})
    with own_ingress(cluster, FLEET) as ingress, ThreadPoolExecutor() as pool:
        url = f"{ingress.url}/s/{FLEET_NAMESPACE}/{name}/v1/bash/exec"
        held = pool.submit(team.http.post, url, json={"command": "echo old >> ~/calls"})
        wait_for(lambda: ingress.metric("held_requests") == 1, "the call to be held")
        team.rotate()
        wait_for(lambda: team.http.get(f"{ingress.url}/api/sandboxes").is_success, "the new key")
        change_until("Running", pod=None)
        assert "the fleet key was changed while this request waited" in held.result().text
    assert not team.tool("held", "shell_run", command="echo new >> calls")[0]
    assert team.tool("held", "fs_read", path="calls") == (False, "new\n")
