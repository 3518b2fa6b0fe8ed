"""Workspaces, suspending, sleep and deadlines."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import datetime, timedelta

import httpx
import pytest

from harness import wait_for
from harness.namespace import condition
from tests.admission_webhook import webhook

pytestmark = pytest.mark.usefixtures("cluster")


def wait_until_down(box, reason):
    wait_for(lambda: (box.resource["status"]["phase"], condition(box.resource)["reason"]) == ("Suspended", reason))
    assert box.namespace.all("Pod", f"sandyard.dev/sandbox={box.name}") == []


def test_suspending_keeps_name_key_and_files_and_no_process(namespace):
    box = namespace.sandbox("box", workspace={"size": "1Gi"})
    box.bash("test -f ~/.bashrc && echo kept > ~/note && chmod 600 ~/note && echo too > /tmp/note && rm ~/.profile")
    box.start("exec sleep 4321")
    namespace.patch("Sandbox", "box", spec={"suspended": True})
    wait_until_down(box, "Suspended")
    wait_for(lambda: box.http.get("/v1/sandbox").status_code == 409)

    namespace.patch("Sandbox", "box", spec={"suspended": False})
    namespace.wait_condition("box", status="True")
    assert box.bash("cat ~/note /tmp/note; stat -c %a ~/note; ls ~/.profile 2>/dev/null || true") == "kept\ntoo\n600"
    assert box.bash("pgrep -fx 'sleep 4321' || true") == ""


def test_a_workspace_grows_and_never_shrinks(namespace):
    box = namespace.sandbox("box", workspace={"size": "1Gi"})
    shrunk = namespace.kubectl(
        "patch", "sbx/box", "--type=merge", '-p={"spec":{"workspace":{"size":"1G"}}}', check=False
    )
    assert "spec.workspace.size" in shrunk.stderr
    assert "cannot shrink" in shrunk.stderr
    namespace.patch("Sandbox", "box", spec={"workspace": {"size": "2Gi"}})
    claim = box.resource["status"]["workspaceClaim"]
    wait_for(lambda: namespace.get("PersistentVolumeClaim", claim)["spec"]["resources"]["requests"]["storage"] == "2Gi")


def test_a_retained_workspace_outlives_its_sandbox_and_the_next(namespace):
    first = namespace.sandbox("box", workspace={})
    first.bash("echo kept > note")
    claim = first.resource["status"]["workspaceClaim"]
    namespace.patch("Sandbox", "box", spec={"workspace": {"retain": True}})
    wait_for(lambda: first.resource["status"].get("workspaceRetained"))
    for _ in range(2):
        namespace.delete("Sandbox", "box")
        assert namespace.sandbox("box", workspace={"existingClaim": claim}).bash("cat note") == "kept"


def test_it_sleeps_when_idle_and_only_a_good_key_wakes_it(namespace):
    box = namespace.sandbox("box")
    pod = box.pod_name
    # The call returns at once, and the command alone keeps the sandbox awake past its timeout.
    command = "until test -e go; do sleep 0.1; done; sleep 8; echo done > log"
    box.http.post("/v1/bash/exec", json={"command": command, "async_mode": True}).raise_for_status()
    namespace.patch("Sandbox", "box", spec={"idleTimeout": "5s"})
    box.bash("touch go")

    def asleep_despite_probes():
        httpx.get(f"{box.url}/health")
        assert httpx.get(f"{box.url}/v1/sandbox", headers={"x-api-key": "wrong"}).status_code == 401
        return box.resource["status"]["phase"] == "Suspended"

    wait_for(asleep_despite_probes)
    wait_until_down(box, "Idle")
    assert asleep_despite_probes()

    with ThreadPoolExecutor(5) as threads:
        list(threads.map(box.bash, [f"echo {index} >> log" for index in range(5)]))
    assert sorted(box.bash("cat log").split()) == ["0", "1", "2", "3", "4", "done"]
    assert box.pod_name != pod
    assert box.resource["status"]["starts"] == 2


@pytest.mark.local_cluster
def test_a_request_that_races_with_sleep_runs_once(namespace):
    has_agreed, may_write = threading.Event(), threading.Event()

    def hold_back_the_news_of_sleep(sandbox):
        if condition(sandbox).get("reason") == "Idle" and not has_agreed.is_set():
            has_agreed.set()
            may_write.wait(30)

    with webhook(namespace, "UPDATE", "sandboxes/status", hold_back_the_news_of_sleep), ThreadPoolExecutor() as threads:
        namespace.create("Sandbox", "box", spec={"workspace": {}})
        box = namespace.connect("box")
        namespace.patch("Sandbox", "box", spec={"idleTimeout": "5s"})
        # The agent now refuses work, while status still tells the ingress that it runs.
        assert has_agreed.wait(60)
        racing = threads.submit(box.bash, "echo first >> log")
        wait_for(lambda: box.resource["status"].get("wakeRequestedAt"), "the ingress to be refused")
        assert (racing.done(), condition(box.resource)["reason"]) == (False, "Running")
        may_write.set()
        racing.result()
    assert box.resource["status"]["starts"] == 1

    # The other window: status says that it sleeps, and the pod is on its way out.
    with closing(namespace.cluster.watch("Sandbox", namespace.name, "box")) as changes:
        next(sandbox for sandbox in changes if condition(sandbox).get("reason") == "Idle")
        box.bash("echo second >> log")
    assert box.bash("cat log") == "first\nsecond"


def test_sleeping_with_a_template_that_keeps_no_files_fails_by_name(namespace):
    namespace.create("SandboxTemplate", "scratch", spec={"keepFiles": False})
    namespace.create("Sandbox", "box", spec={"template": "scratch", "idleTimeout": "1m"})
    assert "needs a workspace" in condition(namespace.wait_condition("box", reason="InvalidSpec"))["message"]


def test_ttl_shows_its_deadline_and_follows_edits_of_the_sandbox_alone(namespace):
    namespace.create("SandboxTemplate", "day", spec={"ttl": "1d"})
    namespace.create("Sandbox", "box", spec={"template": "day", "suspended": True})

    def lifetime():
        sandbox = namespace.wait_condition("box", reason="Suspended")
        ends, began = sandbox["status"]["expiresAt"], sandbox["metadata"]["creationTimestamp"]
        return datetime.fromisoformat(ends) - datetime.fromisoformat(began)

    assert lifetime() == timedelta(days=1)
    namespace.patch("SandboxTemplate", "day", spec={"ttl": "1s", "allowRoot": False})
    wait_for(lambda: "allowRoot" in namespace.get("Sandbox", "box")["status"]["template"])
    assert lifetime() == timedelta(days=1)
    namespace.patch("Sandbox", "box", spec={"ttl": "1d12h"})
    assert lifetime() == timedelta(hours=36)
    assert namespace.get("Sandbox", "box")["status"]["expiresAt"] in namespace.kubectl("get", "sbx").stdout
    namespace.patch("Sandbox", "box", spec={"ttl": "1s"})
    wait_for(lambda: namespace.find("Sandbox", "box") is None)


def test_an_unused_sandbox_is_deleted_awake_or_asleep(namespace):
    namespace.create("Sandbox", "asleep", spec={"workspace": {}, "idleTimeout": "5s", "deleteAfterIdle": "20s"})
    awake = namespace.sandbox("awake", deleteAfterIdle="5s")
    assert awake.bash("sleep 7; echo in use") == "in use"
    wait_for(lambda: not namespace.all("Sandbox"))
    wait_for(lambda: {"Idle", "Expired"} <= {event["reason"] for event in namespace.events("asleep")})
