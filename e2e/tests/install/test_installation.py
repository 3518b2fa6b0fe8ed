"""Upgrading, removing and reinstalling the release that the other tests use. It is put back afterwards.

Each rollout is slow, so one upgrade serves all of `TestOtherSettings`, and the later tests' rollouts undo it. They keep
their sandboxes in `module_namespace`, which is served either way.
"""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from types import SimpleNamespace
from urllib.parse import urlsplit

import httpx
import pytest
import yaml
from websockets.sync.client import connect

from harness import ROOT, Namespace, wait_for
from harness.cluster import SYSTEM_NAMESPACE
from harness.namespace import condition
from harness.own_ingress import FLEET_NAMESPACE, issue_certificate
from tests.install.pods import DEPLOYMENTS, current_pods, operator_pods, uid
from tests.mcp_calls import tool_message

pytestmark = pytest.mark.reinstalls

DEFAULT_CLASS = "storageclass.kubernetes.io/is-default-class"
NO_STORAGE = "has no default StorageClass"
NOT_KEPT = "their files are not kept"
TLS_SECRET = "test-tls"


def run(sandbox, command):
    reply = sandbox.http.post("/v1/bash/exec", json={"command": command})
    assert reply.status_code == 200, reply.text
    return reply.json()["data"]["stdout"]


def test_the_operator_and_a_default_sandbox_meet_the_restricted_pod_security_standard(cluster):
    restricted = {"pod-security.kubernetes.io/enforce": "restricted"}
    with closing(Namespace(cluster, "restricted", restricted)) as namespace:
        assert run(namespace.sandbox("plain"), "id -u") == "1000\n"
        for name in DEPLOYMENTS:
            spec = cluster.get("Deployment", name, SYSTEM_NAMESPACE)["spec"]["template"]["spec"]
            pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}
            del spec["serviceAccountName"], spec["serviceAccount"]
            namespace.kubectl("create", "--dry-run=server", "--filename=-", stdin=json.dumps(pod))


@contextmanager
def no_default_storage_class(cluster):
    classes = json.loads(cluster.kubectl("get", "storageclasses", "--output=json").stdout)["items"]
    about = [it["metadata"] for it in classes]
    defaults = [it["name"] for it in about if it.get("annotations", {}).get(DEFAULT_CLASS) == "true"]
    cluster.kubectl("annotate", "storageclass", *defaults, f"{DEFAULT_CLASS}-")
    try:
        yield
    finally:
        cluster.kubectl("annotate", "storageclass", *defaults, f"{DEFAULT_CLASS}=true")


def store_certificate(cluster, folder):
    """Puts a new pair in the TLS Secret, and returns a client's context that trusts only that."""
    trust = issue_certificate(folder)
    pair = {name: (folder / name).read_text() for name in ("tls.crt", "tls.key")}
    write = cluster.patch if cluster.find("Secret", TLS_SECRET, SYSTEM_NAMESPACE) else cluster.create
    write("Secret", TLS_SECRET, SYSTEM_NAMESPACE, type="kubernetes.io/tls", stringData=pair)
    return trust


@pytest.fixture(scope="class")
def settings(cluster, module_namespace, install, tmp_path_factory):
    with ExitStack() as cleanup:
        doomed = cleanup.enter_context(closing(Namespace(cluster, "doomed")))
        trust = store_certificate(cluster, tmp_path_factory.mktemp("tls"))
        cleanup.callback(cluster.delete, "Secret", TLS_SECRET, SYSTEM_NAMESPACE)
        storage = cleanup.enter_context(ExitStack())
        storage.enter_context(no_default_storage_class(cluster))
        watched = f"watchNamespaces={{{doomed.name},{module_namespace.name}}}"
        with_workspace = "fleet.template.workspace.size=1Gi"
        notes = install(watched, f"ingress.tls.secretName={TLS_SECRET}", with_workspace, "store.enabled=false")
        yield SimpleNamespace(notes=notes, trust=trust, doomed=doomed, restore_storage=storage.close)


@pytest.fixture(scope="class")
def served(module_namespace, settings):
    sandbox = module_namespace.sandbox("served")
    assert wait_for(lambda: run(sandbox, "echo served")) == "served\n"
    return sandbox


@pytest.fixture
def fleet(cluster):
    """Calls a tool in a session, and returns its result. The sessions are deleted afterwards."""
    sessions = set()

    def call(session, tool, **arguments):
        sessions.add(session)
        message = tool_message(tool, **arguments)
        result = http.post("/mcp", json=message, headers={"x-session-id": session}).json()["result"]
        assert not result["isError"], result
        return json.loads(result["content"][0]["text"])

    key = {"x-api-key": cluster.fleet_key}
    with httpx.Client(base_url=cluster.url, headers=key, timeout=120, trust_env=False) as http:
        yield call
        for session in sessions:
            http.delete(f"/api/sandboxes/{session}")


class TestOtherSettings:
    """A list of namespaces, TLS, no store, and a cluster with no default StorageClass."""

    def test_a_first_install_there_leaves_the_store_out_and_an_upgrade_keeps_it(self, cluster, settings):
        def kinds_of_store(namespace):
            options = [f"--namespace={namespace}", "--dry-run=server", "--take-ownership"]
            rendered = cluster.helm("template", "sandyard", str(ROOT / "charts" / "sandyard"), *options).stdout
            objects = filter(None, yaml.load_all(rendered, yaml.CSafeLoader))
            return {it["kind"] for it in objects if it["metadata"]["name"] == "sandyard-store"}

        assert kinds_of_store("not-yet-installed") == set()
        assert kinds_of_store(SYSTEM_NAMESPACE) >= {"Deployment", "PersistentVolumeClaim"}

    def test_with_no_store_sandboxes_work_and_status_says_that_files_are_not_kept(self, settings, served):
        assert NOT_KEPT in settings.notes
        served.namespace.wait_condition(served.name, "FilesKept", status="False", reason="FilesNotKept")

    def test_fleet_sessions_do_without_a_workspace_until_there_is_a_default_storage_class(
        self, cluster, settings, fleet
    ):
        def has_workspace():
            return "workspace" in cluster.get("SandboxTemplate", "fleet", FLEET_NAMESPACE)["spec"]

        def resource_of(session):
            def is_it(sandbox):
                annotations = sandbox["metadata"].get("annotations", {})
                return annotations.get("sandyard.dev/session") == session and condition(sandbox).get("status") == "True"

            return wait_for(lambda: next(filter(is_it, cluster.all("Sandbox", FLEET_NAMESPACE)), None), session)

        def logs():
            pods = cluster.pods_of("sandyard-controller")
            return "".join(cluster.logs(pod["metadata"]["name"], SYSTEM_NAMESPACE) for pod in pods)

        wait_for(lambda: NO_STORAGE in logs() and not has_workspace(), "the fleet's template to do without storage")
        assert wait_for(lambda: fleet("early", "shell_run", command="echo kept | tee notes"))["stdout"] == "kept\n"
        assert "workspaceClaim" not in resource_of("early")["status"]

        settings.restore_storage()
        wait_for(has_workspace, "the fleet's template to use the new class")
        assert fleet("late", "shell_run", command="echo new")["stdout"] == "new\n"
        assert resource_of("late")["status"]["workspaceClaim"]
        assert fleet("early", "shell_run", command="cat notes")["stdout"] == "kept\n"

    @pytest.mark.local_cluster
    def test_the_service_serves_tls_from_a_secret_and_takes_up_a_change(self, cluster, settings, served, tmp_path):
        def terminal_url(url, trust):
            route = f"{url.replace('http', 'https')}{path}/v1/shell/terminal-url"
            return httpx.get(route, headers=served.headers, verify=trust, trust_env=False).json()["data"]

        path, pods = urlsplit(served.url).path, cluster.pods_of("sandyard-ingress")
        service = cluster.get("Service", "sandyard-ingress", SYSTEM_NAMESPACE)
        with cluster.forward(service["spec"]["clusterIP"], 443) as url:
            assert terminal_url(url, settings.trust).startswith(f"{url.replace('http', 'https')}{path}/")
            shell = f"{url.replace('http', 'wss')}{path}/v1/shell/ws"
            with connect(shell, ssl=settings.trust, additional_headers=served.headers, proxy=None) as terminal:
                assert "session_id" in terminal.recv(timeout=60)

        renewed = store_certificate(cluster, tmp_path)
        for pod in pods:
            # A change to a pod makes the kubelet refresh its volumes now, and not within the next minute or two.
            name = pod["metadata"]["name"]
            cluster.patch("Pod", name, SYSTEM_NAMESPACE, metadata={"annotations": {"renewed": "now"}})
        for pod in pods:
            with cluster.forward(pod["status"]["podIP"], 8443) as url:
                wait_for(lambda url=url: terminal_url(url, renewed), "the new certificate", 120)
        statuses = [pod["status"]["containerStatuses"][0] for pod in cluster.pods_of("sandyard-ingress")]
        assert [status["restartCount"] for status in statuses] == [0] * len(pods)

    def test_with_a_list_of_namespaces_it_has_no_rights_in_the_others(self, module_namespace, namespace, settings):
        watched, other = module_namespace, namespace
        other.create("Sandbox", "ignored")
        watched.create("Sandbox", "noticed", spec={"suspended": True})
        watched.wait_condition("noticed", reason="Suspended")

        def may(account, verb, resource, where):
            user = f"--as=system:serviceaccount:{SYSTEM_NAMESPACE}:sandyard-{account}"
            return where.kubectl("auth", "can-i", verb, resource, user, check=False).stdout.strip()

        for right in [
            ("controller", "create", "pods"),
            ("controller", "get", "secrets"),
            ("ingress", "list", "sandboxes"),
            ("egress", "list", "sandboxes"),
        ]:
            assert (may(*right, watched), may(*right, other)) == ("yes", "no"), right
        assert may("ingress", "get", "secrets", watched) == "no"
        assert "status" not in other.get("Sandbox", "ignored")

    def test_a_watched_namespace_that_has_gone_holds_up_no_other(self, cluster, module_namespace, settings, served):
        settings.doomed.close(wait=True)
        assert run(served, "echo still") == "still\n"

        # Those that start now are refused their first list of it.
        replaced = operator_pods(cluster)
        ours = "--selector=app.kubernetes.io/name=sandyard"
        cluster.kubectl("delete", "pods", ours, f"--namespace={SYSTEM_NAMESPACE}", "--grace-period=1")
        assert not replaced & operator_pods(cluster)
        later = module_namespace.sandbox("later")
        assert wait_for(lambda: run(later, "echo later")) == "later\n"
        assert wait_for(lambda: run(served, "echo again")) == "again\n"
        wait_for(lambda: all(condition(pod)["status"] == "True" for pod in current_pods(cluster)), "every replica")


# `kubectl port-forward`, the way into another cluster, does not outlive the pod behind it.
@pytest.mark.local_cluster
def test_an_upgrade_fails_no_request_and_restarts_no_sandbox(cluster, module_namespace, install):
    sandbox = module_namespace.sandbox("steady")
    upgraded = [name.removeprefix("sandyard-") for name in DEPLOYMENTS]
    pod, replaced = sandbox.pod, operator_pods(cluster)
    done = threading.Event()

    def keep_calling():
        calls = 0
        while not done.wait(0.02):
            assert run(sandbox, f"echo {calls}") == f"{calls}\n"
            calls += 1
        return calls

    def finish_once_every_old_pod_is_leaving():
        wait_for(lambda: not replaced & set(map(uid, current_pods(cluster))), "the old pods to be stopped", 120)
        sandbox.run("touch finish")

    with ThreadPoolExecutor() as threads:
        try:
            command = {"command": "touch started; until [ -e finish ]; do sleep 0.1; done; echo whole", "timeout": 110}
            long_call = threads.submit(sandbox.http.post, "/v1/bash/exec", json=command)
            wait_for(lambda: run(sandbox, "ls started"), "the long command to start")
            traffic, finishing = threads.submit(keep_calling), threads.submit(finish_once_every_old_pod_is_leaving)
            install(*(f"{component}.podLabels.upgraded=again" for component in upgraded))
            finishing.result()
        finally:
            done.set()
        assert long_call.result().json()["data"]["stdout"] == "whole\n"
        assert traffic.result() > 10

    assert not replaced & operator_pods(cluster)
    assert uid(sandbox.pod) == uid(pod)
    assert sandbox.pod["status"]["containerStatuses"][0]["restartCount"] == 0


def test_uninstalling_keeps_sandboxes_and_a_reinstall_picks_them_up(cluster, module_namespace, install):
    namespace = module_namespace
    running = namespace.sandbox("running")
    suspended = namespace.sandbox("suspended", workspace={"size": "1Gi"})
    suspended.write("/home/gem/notes", "kept")
    suspended.write("/tmp/saved", " and saved")
    namespace.patch("Sandbox", "suspended", spec={"suspended": True})
    namespace.wait_condition("suspended", reason="Suspended")
    pod, fleet_key = running.pod, cluster.fleet_key
    sandboxes = set(map(uid, namespace.all("Sandbox")))

    cluster.helm("uninstall", "sandyard", f"--namespace={SYSTEM_NAMESPACE}", "--wait")
    wait_for(lambda: not operator_pods(cluster), "the operator's pods to go")
    left = cluster.kubectl("get", "clusterroles,clusterrolebindings,validatingadmissionpolicies", "--output=name")
    assert "sandyard" not in left.stdout
    assert set(map(uid, namespace.all("Sandbox"))) == sandboxes
    namespace.patch("Sandbox", "suspended", spec={"suspended": False})

    notes = install()
    assert "kubectl -n default wait --for=condition=Ready sandbox/demo" in notes
    assert NOT_KEPT not in notes
    assert wait_for(lambda: run(running, "echo back")) == "back\n"
    assert uid(running.pod) == uid(pod)
    assert run(suspended, "cat notes /tmp/saved") == "kept and saved"
    # The store has another address now.
    running.write("/tmp/saved", "to the new store")
    namespace.patch("Sandbox", "running", spec={"suspended": True})
    assert namespace.wait_condition("running", reason="Suspended")["status"]["files"]["savedAt"]
    assert cluster.fleet_key == fleet_key
