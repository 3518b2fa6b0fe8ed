"""What one session can see of another, what an id means, and how long a team's URLs last."""

import json

import httpx
import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from harness import wait_for
from harness.own_ingress import FLEET_NAMESPACE

WHOLE_TEAM = "/mcp?scope=team"


def sessions(team, caller, url="/mcp"):
    return {entry["sessionId"] for entry in json.loads(team.tool(caller, "container_list", url)[1])["sessions"]}


def test_a_session_reaches_only_its_own_sandbox_and_those_that_it_made(team):
    bob = team.create(sandbox_id="bob")
    assert not team.tool("ann", "container_create", session_id="helper")[0]
    assert (sessions(team, "ann"), sessions(team, "bob")) == ({"helper"}, {"bob"})
    assert sessions(team, "helper") == {"helper"}

    ids = [{"session_id": "bob"}, *({"sandbox_id": bob[field]} for field in ("sandbox_id", "name", "unique_id"))]
    for action in ("stop", "restart", "delete"):
        for arguments in ids:
            failed, text = team.tool("ann", f"container_{action}", scope="team", **arguments)
            assert (failed, json.loads(text)["error"].endswith("not found")) == (True, True)
    assert "belongs to another session" in team.tool("ann", "container_create", session_id="bob")[1]
    as_ann = {"x-session-id": "ann"}
    assert team.http.delete("/api/sandboxes/bob", headers=as_ann).status_code == 404
    assert team.http.post("/api/sandboxes", json={"sandbox_id": "bob"}, headers=as_ann).status_code == 409
    assert team.http.get("/api/sandboxes/bob").json()["unique_id"] == bob["unique_id"]

    assert not team.tool("helper", "container_restart", session_id="helper")[0]
    assert sessions(team, "ann", WHOLE_TEAM) == sessions(team, None) == {"bob", "helper"}
    assert not team.tool("ann", "container_delete", session_id="helper")[0]
    assert not team.tool("ann", "container_delete", WHOLE_TEAM, session_id="bob")[0]
    assert team.resources() == []


def test_a_stop_that_would_lose_files_is_refused(team, cluster, make_template):
    team.create(sandbox_id="bare", template=make_template(image=cluster.image("sandbox-slim"), keepFiles=False))
    failed, text = team.tool("bare", "container_stop", session_id="bare")
    assert (failed, "a stop would lose its files" in text) == (True, True)
    assert not team.http.get("/api/sandboxes/bare").json()["suspended"]


def test_an_id_means_one_sandbox_at_every_door(team, cluster):
    made = team.create(sandbox_id="a")
    for taken in (made["name"], made["unique_id"]):
        assert team.http.post("/api/sandboxes", json={"sandbox_id": taken}).status_code == 409
        assert "resource name of another" in team.tool(taken, "shell_run", command="true")[1]
    assert len(team.resources()) == 1

    # Made in the other order, the two can share an id, and then it means neither.
    team.http.delete("/api/sandboxes/a").raise_for_status()
    team.create(sandbox_id=made["name"])
    team.create(sandbox_id="a")
    assert team.http.delete(f"/api/sandboxes/{made['name']}").status_code == 409
    assert team.tool(None, "container_delete", sandbox_id=made["name"])[0]
    team.http.delete("/api/sandboxes/a").raise_for_status()
    assert [entry["sandbox_id"] for entry in team.http.get("/api/sandboxes").json()["sandboxes"]] == [made["name"]]


def test_a_query_filters_or_is_refused_and_a_long_list_comes_in_parts(team):
    team.create(sandbox_id="one", user_id="ann", thread_id="1")
    team.create(sandbox_id="two", user_id="bob", thread_id="1")
    for query, expected in [
        ("user_id=nobody", []),
        ("user_id=", []),
        ("user_id=ann", ["one"]),
        ("thread_id=1", ["one", "two"]),
        ("thread_id=1&user_id=bob", ["two"]),
    ]:
        listed = team.http.get(f"/api/sandboxes?{query}").json()
        assert (sorted(entry["sandbox_id"] for entry in listed["sandboxes"]), listed["count"]) == (
            expected,
            len(expected),
        )
    assert team.http.delete("/api/sandboxes/one?user_id=bob").status_code == 404
    for method, url, name in [
        ("GET", "/api/sandboxes?status=Running", "status"),
        ("POST", "/api/sandboxes?ttl=1h", "ttl"),
        ("DELETE", "/api/sandboxes/one?dry_run=1", "dry_run"),
        ("POST", "/mcp?tool=core", "tool"),
        ("POST", "/mcp?scope=all", "scope"),
    ]:
        reply = team.http.request(method, url)
        assert (reply.status_code, name in reply.json()["message"]) == (400, True)

    first, rest = (team.tool(None, "container_list", "/mcp?max_chars=1000", offset=offset)[1] for offset in (0, 1))
    assert len(first) <= 1000
    assert json.loads(first)["truncated"] == "1 more; call again with offset 1"
    assert "truncated" not in rest + team.tool(None, "container_list", "/mcp?max_chars=1000", max_chars=0)[1]
    assert {json.loads(part)["sessions"][0]["sessionId"] for part in (first, rest)} == {"one", "two"}


def test_every_url_ends_with_the_teams_key(team, cluster):
    made = team.create(sandbox_id="kept")
    direct = f"/s/{FLEET_NAMESPACE}/{made['name']}"
    first_key = "sandyard.dev/first-fleet-key"

    def works(url):
        return httpx.get(url, trust_env=False, timeout=90).status_code == 200

    def urls():
        """Those that the ingress signs, and one that the agent does."""
        now = team.http.get("/api/sandboxes/kept").json()
        ticket = team.http.post(f"{direct}/tickets", json={"expires_in": 3600}).json()["ticket"]
        return [
            f"{now['sandbox_url']}/v1/sandbox",
            now["open_url"],
            f"{cluster.url}{direct}/v1/sandbox?ticket={ticket}",
        ]

    # As the first release stored it. Its URLs go on working once the key is on record.
    old = urls()
    cluster.patch("Sandbox", made["name"], FLEET_NAMESPACE, metadata={"annotations": {first_key: None}})
    wait_for(lambda: first_key in team.resources()[0]["metadata"]["annotations"], "the key to be recorded")
    assert [works(url) for url in old] == [True] * 3
    team.tool("kept", "shell_run", command="echo still > /tmp/mark")

    with connect(f"ws{made['sandbox_url'].removeprefix('http')}/v1/shell/ws", proxy=None) as socket:
        team.rotate()
        with pytest.raises(ConnectionClosed):
            while True:
                socket.recv(timeout=60)
    new = urls()
    assert [works(url) for url in old + new] == [False] * 3 + [True] * 3
    assert team.tool("kept", "fs_read", path="/tmp/mark") == (False, "still\n")

    team.remove_key()
    wait_for(lambda: not any(map(works, old + new)), "the URLs to end")
