"""From the previous release to this one, under sandboxes that are in use."""

from contextlib import closing

import httpx
import pytest

from harness import Cluster, Namespace, wait_for

pytestmark = [pytest.mark.release, pytest.mark.timeout(3600)]

PREVIOUS_RELEASE = "aa790511457266889e3e738f83f00fea17770cf2"


def agent_image(sandbox):
    """The default image holds the agent."""
    return sandbox.pod["spec"]["containers"][0]["image"]


def test_a_new_controller_and_ingress_serve_pods_that_run_the_previous_agent(no_cluster, clone, shell):
    def deploy(revision):
        shell(f"cd sandyard && git checkout --quiet --detach {revision} && make -s up PROFILE=dev")

    present = shell("git -C sandyard rev-parse HEAD").strip()
    deploy(PREVIOUS_RELEASE)
    with closing(Cluster()) as cluster, closing(Namespace(cluster, "upgrade")) as namespace:
        running = namespace.sandbox("running", workspace={"size": "1Gi"}, env=[{"name": "OWNER", "value": "me"}])
        running.bash("echo kept >notes")
        session = running.http.post("/v1/shell/sessions/create", json={}).json()["data"]["session_id"]
        running.http.post("/v1/shell/exec", json={"id": session, "command": "ANSWER=42"}).raise_for_status()
        ticket = running.http.post("/tickets", json={"expires_in": 3600}).json()["ticket"]
        pod, previous_agent = running.pod["metadata"]["uid"], agent_image(running)

        asleep = namespace.sandbox("asleep", workspace={"size": "1Gi"}, idleTimeout="5s")
        asleep.bash("echo kept >notes")
        namespace.wait_condition("asleep", reason="Idle")

        deploy(present)
        assert agent_image(namespace.sandbox("new")) != previous_agent
        assert running.bash("echo $OWNER; cat notes") == "me\nkept"
        reply = running.http.post("/v1/shell/exec", json={"id": session, "command": "echo $ANSWER"})
        assert reply.json()["data"]["output"] == "42"
        assert httpx.get(f"{running.url}/v1/sandbox", params={"ticket": ticket}).status_code == 200
        assert asleep.bash("cat notes") == "kept"

        def answer(key):
            return httpx.get(f"{running.url}/v1/sandbox", headers={"x-api-key": key}).status_code

        namespace.patch("Secret", "running-api-key", stringData={"api-key": "rotated"})
        wait_for(lambda: (answer("rotated"), answer(running.key)) == (200, 401), "the previous agent to be bound anew")
        assert (running.pod["metadata"]["uid"], agent_image(running)) == (pod, previous_agent)
        assert running.pod["status"]["containerStatuses"][0]["restartCount"] == 0
