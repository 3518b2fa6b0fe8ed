"""The commands that work on resources, keys and the install."""

import json
import os
import subprocess
import tomllib

import httpx
import pytest
import yaml

from harness import wait_for


def test_a_sandbox_lives_its_whole_life(cli, module_namespace, window):
    image = module_namespace.cluster.image("sandbox-slim")
    creating = window("create", "life", "--image", image, "--workspace", "1Gi", "-e", "A=b c", "--ttl", "8h")
    assert creating.exit_status() == 0
    assert b"Waiting for life to start (" in creating.raw
    url = module_namespace.get("Sandbox", "life")["status"]["url"]
    assert "".join(creating.screen.display[:3]).split() == f"sandbox.sandyard.dev/life created ready at {url}".split()
    assert "already exists" in cli.error("create", "life")
    cli("exec", "life", "echo $A > kept")

    heading, row = (line.split() for line in cli.text("list", "-l", "!absent").splitlines())
    assert heading == ["NAME", "PHASE", "REASON", "URL", "EXPIRES", "AGE"]
    assert row[:6] == ["life", "Running", "Running", url, "in", "7h"]
    assert f"{module_namespace.name} " in cli.text("list", "-A", "-o", "wide")
    assert json.loads(cli.text("list", "-o", "json"))["items"][0]["status"]["url"] == url
    assert yaml.safe_load(cli.text("get", "sbx/life", "-o", "yaml"))["spec"]["ttl"] == "8h"
    assert url in cli.text("get", "life")

    assert cli.text("suspend", "life") == "sandbox.sandyard.dev/life suspended"
    assert module_namespace.get("Sandbox", "life")["status"]["phase"] == "Suspended"
    assert "`sandyard resume life`" in cli.error("exec", "life", "true")
    assert b"Waiting for life to start" in cli("resume", "life").stderr
    assert cli.text("exec", "life", "cat kept") == "b c"

    module_namespace.patch("Sandbox", "life", spec={"idleTimeout": "5s"})
    module_namespace.wait_condition("life", reason="Idle")
    module_namespace.patch("Sandbox", "life", spec={"idleTimeout": "1h"})
    module_namespace.wait_condition("life", reason="Idle")
    assert cli.text("exec", "life", "cat kept") == "b c"

    assert cli.error("delete", "missing", cli.text("list", "-o", "name")).startswith("there is no sandbox missing")
    assert cli("list").stderr.decode() == f"No sandboxes in namespace {module_namespace.name}.\n"
    cli("delete", "life", "--ignore-not-found")


def test_flags_become_a_manifest_with_nothing_else_in_it(cli):
    assert json.loads(cli.text("create", "--dry-run", "-o", "json"))["metadata"] == {"generateName": "sandbox-"}
    flags = "--cpu 0.5 --no-internet --prestart python,browser --idle-timeout never -e PASSED"
    manifest = yaml.safe_load(cli.text("create", "dry", "--dry-run", *flags.split(), env={"PASSED": "on"}))
    assert manifest["spec"] == {
        "resources": {"limits": {"cpu": "0.5"}},
        "network": {"egress": "None"},
        "prestart": ["python", "browser"],
        "env": [{"name": "PASSED", "value": "on"}],
        "idleTimeout": "never",
    }
    flags = "--allow *.example.com --allow 10.0.5.0/24:5432 --allow fd00::1 --metadata a=b=c --no-keep-files"
    manifest = yaml.safe_load(cli.text("create", "dry", "--dry-run", *flags.split(), "--start-command", "make serve"))
    rules = [{"host": "*.example.com"}, {"cidr": "10.0.5.0/24", "ports": [5432]}, {"cidr": "fd00::1"}]
    assert manifest["spec"] == {
        "network": {"egress": "None", "allow": rules},
        "startCommand": "make serve",
        "keepFiles": False,
    }
    assert manifest["metadata"]["annotations"] == {"sandyard.dev/metadata": '{"a":"b=c"}'}
    assert cli.error("get", "dry").startswith("there is no sandbox dry")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("create bad --template nope", "there is no template nope"),
        ("create bad --memory 2GB", "spec.resources.limits.memory"),
        ("create bad --snapshot nope", "there is no snapshot nope"),
        ("snapshot bad", "there is no sandbox bad"),
        ("snapshot delete nope", "there is no snapshot nope"),
        ("fork bad", "there is no sandbox bad"),
        ("set bad -e A=b", "there is no sandbox bad"),
        ("exec bad true", "there is no sandbox bad"),
        ("key bad", "there is no sandbox bad"),
        ("shell bad", "not a terminal"),
        ("cp a b", "SANDBOX:PATH"),
        ("cp /nowhere bad:", "cannot read /nowhere: No such file"),
        ("list --context nope", "nope"),
        ("list --kubeconfig /nowhere", "cannot use the kubeconfig"),
        ("key --fleet=nobody", "has no entry nobody"),
    ],
)
def test_a_failure_names_its_cause_and_leaves_nothing(cli, module_namespace, arguments, cause):
    assert cause in cli.error(*arguments.split())
    assert not module_namespace.find("Sandbox", "bad")


def test_a_wait_ends_with_the_reason(cli, module_namespace):
    source = {"secretKeyRef": {"name": "absent", "key": "token"}}
    module_namespace.create("Sandbox", "stuck", spec={"env": [{"name": "A", "valueFrom": source}]})
    assert "cannot start: SecretNotFound" in cli.error("exec", "stuck", "true")
    assert "stuck (SecretNotFound" in cli.text("doctor")
    module_namespace.create("Sandbox", "nowhere", spec={"pod": {"nodeSelector": {"no": "such"}}})
    module_namespace.wait_condition("nowhere", reason="Unschedulable")
    assert "did not start within 1s: Unschedulable" in cli.error("resume", "nowhere", "--timeout", "1s")
    cli("delete", "stuck", "nowhere")


def test_an_api_server_that_is_down_is_named(cli, tmp_path, closed_port):
    config = {
        "current-context": "down",
        "contexts": [{"name": "down", "context": {"cluster": "down", "user": "nobody"}}],
        "clusters": [{"name": "down", "cluster": {"server": f"http://127.0.0.1:{closed_port}"}}],
        "users": [{"name": "nobody", "user": {}}],
    }
    (tmp_path / "config").write_text(json.dumps(config))
    env = {"KUBECONFIG": str(tmp_path / "config")}
    assert cli.error("list", env=env).startswith(f"cannot reach the API server at http://127.0.0.1:{closed_port}: ")
    assert "kubectl version" in cli.text("doctor", env=env, status=1)


def test_rotating_a_key_ends_the_old_one(cli, box):
    def status(key):
        return httpx.get(f"{box.url}/v1/sandbox", headers={"x-api-key": key}, trust_env=False, timeout=60).status_code

    assert cli.text("key", "box") == box.key
    new = cli.text("key", "rotate", "box")
    assert cli.text("key", "box") == new != box.key
    assert cli.text("exec", "box", "echo works") == "works"
    wait_for(lambda: (status(box.key), status(new)) == (401, 200))


def test_a_key_of_ones_own_is_replaced_only_by_force(cli, module_namespace):
    module_namespace.create("Secret", "mine", stringData={"token": "my-key\n", "other": "kept"})
    spec = {"suspended": True, "apiKeySecretRef": {"name": "mine", "key": "token"}}
    module_namespace.create("Sandbox", "own", spec=spec)
    assert "--force" in cli.error("key", "rotate", "own")
    assert cli.text("key", "own") == "my-key"
    assert cli.text("key", "rotate", "own", "--force") == cli.text("key", "own") != "my-key"
    assert module_namespace.cluster.secret("mine", module_namespace.name, "other") == "kept"


def test_mcp_entries_connect(cli, box, cluster):
    def tools(url, headers):
        headers = {**headers, "Accept": "application/json, text/event-stream"}
        request = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
        reply = httpx.post(url, headers=headers, json=request, trust_env=False, timeout=60)
        return {tool["name"] for tool in reply.json()["result"]["tools"]}

    entry = json.loads(cli.text("mcp-config", "box", "--tools", "shell"))["mcpServers"]["sandyard-box"]
    assert tools(entry["url"], entry["headers"]) & {"shell_run", "fs_read"} == {"shell_run"}
    assert json.loads(cli.text("mcp-config", "box", "--client", "vscode"))["servers"]["sandyard-box"]["type"] == "http"
    fleet = tomllib.loads(cli.text("mcp-config", "--fleet", "--session", 'a "b"', "--client", "codex"))
    entry = fleet["mcp_servers"]["sandyard"]
    assert entry["http_headers"] == {"Authorization": f"Bearer {cluster.fleet_key}", "x-session-id": 'a "b"'}
    assert tools(entry["url"], entry["http_headers"]) & {"run_command", "shell_run"} == {"run_command"}
    entry = json.loads(cli.text("mcp-config", "--fleet", "--tools", "all"))["mcpServers"]["sandyard"]
    assert entry["headers"]["x-session-id"] == "default_session"
    assert {"container_list", "shell_run"} <= tools(entry["url"], entry["headers"])


def test_doctor_passes_a_good_install_and_says_how_to_mend_a_missing_one(cli, module_namespace):
    results = {finding["check"]: finding["result"] for finding in json.loads(cli.text("doctor", "-o", "json"))}
    for check in ("cluster", "resources", "permissions", "leader", "secrets", "address"):
        assert results[check] == "ok", results
    done = cli("doctor", "--system-namespace", module_namespace.name, status=1)
    assert "→ install the Helm chart" in done.stdout.decode()
    assert done.stderr == b"error: these checks failed: controller, ingress\n"


def test_doctor_checks_what_only_the_clusters_owner_can_fix(cli, box, module_namespace):
    def findings():
        return {finding["check"]: finding for finding in json.loads(cli.text("doctor", "-o", "json"))}

    module_namespace.create("ConfigMap", "cilium-config")
    found = findings()
    for check in ("isolation", "ranges", "runtime", "nodes", "processes"):
        assert found[check]["result"] == "ok", found[check]
    assert "`!sandyard.dev/sandbox !sandyard.dev/pool`" in found["cilium"]["remedy"]
    module_namespace.patch("ConfigMap", "cilium-config", data={"labels": "!sandyard.dev/sandbox !sandyard.dev/pool"})
    assert findings()["cilium"]["result"] == "ok"
    module_namespace.delete("ConfigMap", "cilium-config")


def test_doctor_names_open_addresses_a_missing_runtime_and_a_proxys_timeout(cli, namespace):
    settings = {"networkPolicy": {"privateRanges": []}, "sandbox": {"runtimeClassName": "missing"}}
    namespace.create("ConfigMap", "sandyard-controller", data={"config.json": json.dumps(settings)})
    backend = {"service": {"name": "none", "port": {"number": 80}}}
    namespace.create("Ingress", "sandyard", spec={"ingressClassName": "traefik", "defaultBackend": backend})
    labels = {"app.kubernetes.io/name": "traefik"}
    pod = {"metadata": {"labels": labels}, "spec": {"containers": [{"name": "a", "image": "a", "args": ["--ping"]}]}}
    spec = {"replicas": 0, "selector": {"matchLabels": labels}, "template": pod}
    namespace.create("Deployment", "traefik", metadata={"labels": labels}, spec=spec)

    done = cli("doctor", "--system-namespace", namespace.name, "-o", "json", status=1)
    found = {finding["check"]: finding for finding in json.loads(done.stdout)}
    assert [found[check]["result"] for check in ("ranges", "runtime", "proxy")] == ["warning", "failed", "warning"]
    assert namespace.cluster.get("Service", "kubernetes", "default")["spec"]["clusterIP"] in found["ranges"]["detail"]
    assert "RuntimeClass missing does not exist" in found["runtime"]["detail"]


@pytest.mark.disruptive
def test_doctor_tells_why_a_gateway_rejects_the_route(cli, cluster, namespace):
    def finding(**condition):
        status = {"parents": [{"conditions": [{"type": "Accepted", **condition}]}] if condition else []}
        route = {"apiVersion": f"{group}/v1", "kind": "HTTPRoute", "metadata": {"name": "sandyard"}, "status": status}
        wait_for(lambda: namespace.kubectl("apply", "-f-", stdin=json.dumps(route), check=False).returncode == 0)
        done = cli("doctor", "--system-namespace", namespace.name, "-o", "json", status=1)
        return next(it for it in json.loads(done.stdout) if it["check"] == "route")

    group = "gateway.networking.k8s.io"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    definition = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"httproutes.{group}", "annotations": {"api-approved.kubernetes.io": "unapproved"}},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"plural": "httproutes", "kind": "HTTPRoute"},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }
    cluster.kubectl("create", "-f-", stdin=json.dumps(definition))
    try:
        assert [finding()["result"], finding(status="Unknown")["result"]] == ["warning", "warning"]
        assert finding(status="True")["result"] == "ok"
        rejected = finding(status="False", message="timeouts are not supported")
        assert (rejected["result"], rejected["detail"].endswith("timeouts are not supported")) == ("failed", True)
        assert "disableTimeout" in rejected["remedy"]
    finally:
        cluster.kubectl("delete", "customresourcedefinition", f"httproutes.{group}")


def test_it_works_as_a_kubectl_plugin(cli, tmp_path):
    (tmp_path / "kubectl-sandyard").symlink_to(cli.command[0])
    env = {**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    assert b"Usage: kubectl sandyard" in subprocess.check_output(["kubectl", "sandyard", "--help"], env=env)


def test_bash_completes_commands(cli):
    script = cli.text("completion", "bash") + "\nCOMP_WORDS=(sandyard su) COMP_CWORD=1; _sandyard sandyard su sandyard"
    assert subprocess.check_output(["bash"], input=script + '; echo "${COMPREPLY[@]}"', text=True) == "suspend\n"
    assert cli.text("completion", "zsh").startswith("#compdef sandyard")
