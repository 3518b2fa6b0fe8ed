"""What a caller may choose of a sandbox, and what its team may have in all."""

import base64
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harness import wait_for
from harness.forward import in_network
from harness.own_ingress import FLEET_NAMESPACE, own_ingress

FLEET = f"--fleet-namespace={FLEET_NAMESPACE}"


def refusal(reply):
    return reply.status_code, f"{reply.json().get('message')} {reply.json().get('hint')}"


def test_a_caller_chooses_and_later_changes_its_settings(team, cluster):
    image, odd = cluster.image("task-root"), {"note": 'a=b & "é"\n<c>', "Any Name/é": ""}
    wanted = {"sandbox_id": "mine", "image": image, "resources": {"cpu": 0.5, "memory": "300Mi"}}
    made = team.create(**wanted, env={"A": "1", "B": "2"}, metadata=odd)
    assert (made["image"], made["metadata"], made["limits"]) == (image, odd, {"cpu": "0.5", "memory": "300Mi"})
    assert team.run("mine", 'echo "$(id -un) $TASK $A$B"') == "root root 12"
    (pod,) = cluster.all("Pod", FLEET_NAMESPACE, f"sandyard.dev/sandbox={made['name']}")
    assert {"cpu": "500m", "memory": "300Mi"}.items() <= pod["spec"]["containers"][0]["resources"]["limits"].items()

    assert team.create(**wanted)["unique_id"] == made["unique_id"]
    for field, value in [("image", cluster.image("task-musl")), ("network", {"egress": "None"})]:
        status, text = refusal(team.http.post("/api/sandboxes", json=wanted | {field: value}))
        assert (status, f"already exists, with another {field}" in text) == (409, True)

    change = {"env": {"A": "3", "B": None}, "metadata": {"note": None, "run": "2"}, "resources": {"cpu": "1"}}
    changed = team.http.patch("/api/sandboxes/mine", json=change).raise_for_status().json()
    assert (changed["metadata"], changed["limits"]) == ({"Any Name/é": "", "run": "2"}, {"cpu": "1", "memory": "300Mi"})
    assert team.run("mine", 'echo "$A/${B-unset}"') == "3/unset"
    assert team.http.patch("/api/sandboxes/mine", json={"image": "other"}).status_code == 400

    assert not team.tool("mine", "container_restart", session_id="mine")[0]
    assert team.run("mine", 'echo "$TASK $A"') == "root 3"
    assert team.http.get("/api/sandboxes/mine").json()["metadata"] == changed["metadata"]


def test_a_list_is_filtered_by_metadata_and_misses_nothing_between_pages(team, slim):
    with ThreadPoolExecutor() as pool:
        metadata = [{"odd": str(number % 2), "run": "a=b c"} for number in range(4)]
        made = list(pool.map(lambda entries: team.create(template=slim, metadata=entries), metadata))

    def page(**query):
        listed = team.http.get("/api/sandboxes", params=query).raise_for_status().json()
        return [entry["sandbox_id"] for entry in listed["sandboxes"]], listed["total"], listed["next_cursor"]

    assert set(page(metadata=["odd=1", "run=a=b c"])[0]) == {made[1]["sandbox_id"], made[3]["sandbox_id"]}
    assert page(metadata=["odd=1", "run=a"]) == page(metadata="absent=") == ([], 0, None)
    first, total, cursor = page(page_size=2)
    team.http.delete(f"/api/sandboxes/{first[-1]}").raise_for_status()
    rest, _, end = page(page_size=2, cursor=cursor)
    assert (sorted(first + rest), total, end) == (sorted(entry["sandbox_id"] for entry in made), 4, None)
    for query in ("metadata=run", "page_size=0", "page_size=many", "cursor=x"):
        status, text = refusal(team.http.get(f"/api/sandboxes?{query}"))
        assert (status, query.partition("=")[0] in text) == (400, True)


def test_header_values_are_kept_in_a_secret_of_each_sandbox_and_blocked_hosts_are_shown(team, cluster, slim):
    def network(value):
        header = {"name": "Authorization", "prefix": "Bearer ", "value": value}
        return {"egress": "None", "allow": [{"host": "API.example.test.", "headers": [header]}]}

    def stored():
        """The values of the team's Secrets, by the Sandbox that owns each."""
        found = cluster.all("Secret", FLEET_NAMESPACE, f"sandyard.dev/team={team.name}")
        values = ((it["metadata"]["ownerReferences"][0]["name"], *it["data"].values()) for it in found)
        return sorted((owner, base64.b64decode(value).decode()) for owner, value in values)

    made = team.create(sandbox_id="fenced", template=slim, network=network("hunter2"))
    team.run("fenced", "getent hosts closed.example.test || true")
    shown = team.http.get("/api/sandboxes/fenced/network").json()
    assert [(rule["host"], rule["headerNames"]) for rule in shown["allow"]] == [("api.example.test", ["Authorization"])]
    assert ("closed.example.test", "blocked") in [(entry["host"], entry["outcome"]) for entry in shown["recent_hosts"]]

    (fork,) = team.http.post("/api/sandboxes/fenced/fork").raise_for_status().json()["sandboxes"]
    team.http.patch("/api/sandboxes/fenced", json={"network": network("changed")}).raise_for_status()
    assert stored() == sorted([(made["name"], "changed"), (fork["name"], "hunter2")])
    assert "hunter2" not in json.dumps([team.resources(), shown, fork])

    team.http.patch("/api/sandboxes/fenced", json={"network": {"egress": "None"}}).raise_for_status()
    assert stored() == [(fork["name"], "hunter2")]
    team.http.post("/api/sandboxes/fenced/suspend").raise_for_status()
    shown = team.http.get("/api/sandboxes/fenced/network").json()
    assert (shown["allow"], shown["recent_hosts"], shown["message"]) == ([], [], "the sandbox is not running")


def test_a_choice_that_is_refused_is_named_and_makes_nothing(team, make_template):
    closed = make_template(network={"egress": "None"})
    secret = {"name": "A", "value": "a", "valueFrom": {"secretKeyRef": {"name": "other", "key": "a"}}}
    for body, status, cause in [
        ({"image": "two words"}, 400, '"two words"'),
        ({"image": "a", "snapshot": "b"}, 400, "not both"),
        ({"resources": {"cpu": "5"}}, 403, "fleet.allow.cpu"),
        ({"resources": {"memory": "0"}}, 400, "resources.memory"),
        ({"resources": {"gpu": "1"}}, 400, "gpu"),
        ({"metadata": {"a": 1}}, 400, "metadata.a"),
        ({"metadata": {"a": "x" * 20_000}}, 400, "limit of 16 KiB"),
        ({"network": {"allow": [{"host": "https://example.test"}]}}, 400, "such as api.example.com"),
        ({"network": {"allow": [{"cidr": "192.168.0.0/24"}]}}, 403, "fleet.allow.cidrs"),
        ({"network": {"allow": [{"namespace": "sandyard-system"}]}}, 403, "names pods"),
        ({"network": {"allow": [{"host": "example.test", "headers": [secret]}]}}, 400, "valueFrom"),
        ({"template": closed, "network": {"egress": "Internet"}}, 403, "fleet.allow.internet"),
        ({"template": closed, "network": {"allow": [{"host": "example.test"}]}}, 403, "fleet.allow.hosts"),
    ]:
        found, text = refusal(team.http.post("/api/sandboxes", json=body))
        assert (found, cause in text) == (status, True), text
    assert team.resources() == []


@pytest.fixture
def empty_registry(cluster):
    """The address of a registry of ours, on the node's loopback, that has no image."""

    class Absent(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(404)

        do_HEAD = do_GET

    with in_network(cluster.network):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Absent)
    with server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.local_cluster
def test_an_image_that_does_not_exist_is_named(team, empty_registry):
    image = f"{empty_registry}/absent:1"
    reply = team.http.post("/api/sandboxes", json={"image": image})
    if reply.is_success:
        # A busy node reports the pull after the call has given up waiting, and then the first request is told.
        url = f"{reply.json()['sandbox_url']}/v1/sandbox"
        wait_for(lambda: image in team.http.get("/api/sandboxes").json()["sandboxes"][0]["message"], "the cause")
        reply = team.http.get(url)
    else:
        assert team.resources() == []
    status, text = refusal(reply)
    assert (status, f"cannot pull the image {image}" in text, "not found" in text) == (503, True, True), text


@pytest.mark.local_cluster
def test_a_teams_limits_hold_across_replicas_and_its_use_is_metered(team, rival, cluster, make_template):
    template = make_template(image=cluster.image("sandbox-slim"), resources={"limits": {"cpu": "1", "memory": "1Gi"}})
    settings = {"maxCpu": "100m", "teams": {team.name: {"maxCpu": "2.5", "maxMemory": "2304Mi", "maxSnapshots": 1}}}
    flags = (FLEET, f"--fleet-settings={json.dumps(settings)}")
    with own_ingress(cluster, *flags) as one, own_ingress(cluster, *flags) as two, ThreadPoolExecutor(6) as pool:

        def create(replica, caller=team, **fields):
            return caller.http.post(f"{replica.url}/api/sandboxes", json={"template": template, **fields})

        def metric(name, labels=""):
            samples = dict(line.rsplit(" ", 1) for line in one.operations("/metrics").text.splitlines())
            return float(samples[f'sandyard_fleet_{name}{{{labels}team="{team.name}"}}'])

        assert metric("cpu_core_seconds_total") == 0
        assert "limit of 100m CPUs" in refusal(create(one, rival))[1]
        assert refusal(create(one, image="other:1"))[0] == 403
        assert 'image "other:1" is not allowed' in refusal(create(one, image="other:1"))[1]
        replies = list(pool.map(create, [one, two] * 3))
        assert sorted(reply.status_code for reply in replies) == [200] * 2 + [429] * 4
        assert len(team.resources()) == 2
        wait_for(lambda: metric("cpu_cores", 'state="running",') == 2, "both to run")
        assert "limit of 2304Mi of memory" in refusal(create(one, resources={"cpu": "0.5"}))[1]
        usage = team.http.get(f"{one.url}/api/sandboxes").json()["usage"]
        assert (usage["cpu_cores"], usage["max_cpu_cores"], usage["memory_bytes"]) == (2, 2.5, 2 << 30)
        assert metric("limit", 'resource="cpu_cores",') == 2.5

        names = [reply.json()["sandbox_id"] for reply in replies if reply.is_success]
        urls = [f"{replica.url}/api/sandboxes/{names[0]}/snapshots" for replica in (one, two)]
        assert sorted(reply.status_code for reply in pool.map(team.http.post, urls)) == [200, 429]
        wait_for(lambda: metric("snapshots") == 1, "one snapshot")

        for name in names:
            team.http.delete(f"{one.url}/api/sandboxes/{name}").raise_for_status()
        seconds = metric("sandbox_seconds_total")
        assert metric("cpu_core_seconds_total") == pytest.approx(seconds) != 0
        assert metric("memory_byte_seconds_total") == pytest.approx(seconds * (1 << 30))
        assert metric("sandbox_seconds_total") == seconds
