"""Snapshots, restores and forks, by REST and by MCP."""

import json

import httpx
import jsonschema

from harness import wait_for


def test_a_snapshot_is_restored_forked_and_outlives_its_source_within_its_team(team, rival, slim):
    document = team.http.get("/api/openapi.json").json()

    def checked(method, route, /, id="source", **body):
        reply = team.http.request(method, route.format(sandbox_id=id, snapshot_id=id), json=body)
        assert reply.is_success, reply.text
        schema = document["paths"][route][method]["responses"]["200"]["content"]["application/json"]["schema"]
        jsonschema.validate(reply.json(), {**schema, "components": document["components"]})
        return reply.json()

    one = "/api/sandboxes/{sandbox_id}"
    source = team.create(sandbox_id="source", template=slim, env={"WHO": "me"}, metadata={"run": "1"})
    team.run("source", "echo first > /tmp/mark")
    taken = checked("post", f"{one}/snapshots", name="first", ttl="1h")
    assert (taken["ready"], taken["sandbox_id"], bool(taken["expires_at"])) == (True, "source", True)

    team.run("source", "echo second > /tmp/mark; touch ~/later")
    forks = checked("post", f"{one}/fork", count=2, metadata={"role": "fork"})["sandboxes"]
    assert [fork["metadata"] for fork in forks] == [{"run": "1", "role": "fork"}] * 2
    for fork in forks:
        assert team.run(fork["sandbox_id"], "echo $WHO; cat /tmp/mark; echo mine > /tmp/mark") == "me\nsecond"
    borrowed = forks[0]["sandbox_url"].replace(forks[0]["name"], source["name"])
    assert httpx.get(f"{borrowed}/v1/sandbox", trust_env=False).status_code == 401
    wait_for(lambda: len(team.snapshots()) == 1, "the forks' snapshot to be deleted")

    assert checked("post", f"{one}/restore", snapshot="first")["sandbox_url"] == source["sandbox_url"]
    assert team.run("source", "cat /tmp/mark; test ! -e ~/later") == "first"

    snapshot = f"/api/snapshots/{taken['snapshot_id']}"
    assert rival.http.get("/api/snapshots").json()["snapshots"] == []
    assert [rival.http.request(method, snapshot).status_code for method in ("GET", "DELETE")] == [404, 404]
    assert rival.http.post("/api/sandboxes", json={"snapshot": taken["snapshot_id"]}).status_code == 404
    assert rival.resources() == []

    for route, body, status, cause in [
        ("fork", {"count": 0}, 400, "count must be"),
        ("fork", {"count": 100}, 429, "limit of 100 sandboxes"),
        ("fork", {"sandbox_ids": ["new", "source"]}, 409, '"source" already exists'),
        ("restore", {}, 400, "snapshot"),
        ("restore", {"snapshot": "absent"}, 404, 'no snapshot "absent"'),
        ("snapshots", {"ttl": "soon"}, 400, "ttl"),
    ]:
        reply = team.http.post(f"/api/sandboxes/source/{route}", json=body)
        assert (reply.status_code, cause in reply.json()["message"]) == (status, True), reply.text
    assert (len(team.resources()), len(team.snapshots())) == (3, 1)

    checked("delete", one)
    assert [entry["name"] for entry in checked("get", "/api/snapshots")["snapshots"]] == ["first"]
    assert team.http.get("/api/snapshots?sandbox_id=other").json()["total"] == 0
    heir = team.create(sandbox_id="heir", snapshot=taken["snapshot_id"])
    assert heir["template"] == slim
    assert team.run("heir", "echo $WHO; cat /tmp/mark") == "first"
    checked("delete", "/api/snapshots/{snapshot_id}", id="first")
    assert team.snapshots() == []
    assert not team.tool("heir", "container_stop", session_id="heir")[0]
    wait_for(lambda: checked("get", one, id="heir")["status"] == "Suspended", "the stop")
    assert team.run("heir", "cat /tmp/mark") == "first"


def test_a_model_snapshots_restores_and_forks_and_other_sessions_see_none_of_it(team):
    def call(session, action, url="/mcp", **arguments):
        failed, text = team.tool(session, f"container_{action}", url, **arguments)
        assert not failed, text
        return json.loads(text)

    team.run("ann", "echo good > /tmp/mark")
    snapshot = call("ann", "snapshot", name="good")["snapshot"]
    for _ in range(2):
        team.run("ann", "rm /tmp/mark")
        call("ann", "restore", snapshot="good")
        assert team.run("ann", "cat /tmp/mark") == "good"
    assert [fork["sessionId"] for fork in call("ann", "fork", new_session_id="copy")["forks"]] == ["copy"]
    assert team.run("copy", "cat /tmp/mark") == "good"
    listed = call("ann", "list")
    assert {entry["sessionId"] for entry in listed["sessions"]} == {"ann", "copy"}
    assert [(entry["id"], entry["name"]) for entry in listed["snapshots"]] == [(snapshot, "good")]

    assert call("bob", "list")["snapshots"] == call("copy", "list")["snapshots"] == []
    for action in ("restore", "create", "delete"):
        for name in (snapshot, "good"):
            assert "there is no snapshot" in team.tool("bob", f"container_{action}", snapshot=name)[1]
    for action in ("snapshot", "restore", "fork"):
        assert "not found" in team.tool("bob", f"container_{action}", session_id="ann", snapshot=snapshot)[1]
    assert team.http.get("/api/snapshots", headers={"x-session-id": "bob"}).json()["total"] == 0
    assert len(call("bob", "list", "/mcp?scope=team")["snapshots"]) == 1
    assert len(team.resources()) == 2

    call("ann", "delete", snapshot="good")
    wait_for(lambda: team.snapshots() == [], "the snapshots to go")
