"""What the chart renders from the values that people set."""

import json
import tomllib

import pytest
import yaml

from harness import ROOT, wait_for
from harness.namespace import condition
from tests.install.pods import DEPLOYMENTS

CHART = ROOT / "charts" / "sandyard"
PUBLIC = ["publicUrl=https://sandyard.example.com", "domain=boxes.example.net"]


@pytest.fixture
def template(cluster):
    def run(*settings, check=True):
        options = [f"--set={setting}" for setting in settings]
        return cluster.helm("template", "sandyard", str(CHART), "--namespace=sandyard-system", *options, check=check)

    return run


@pytest.fixture
def render(template):
    def objects(*settings):
        documents = yaml.load_all(template(*settings).stdout, yaml.CSafeLoader)
        return {(item["kind"], item["metadata"]["name"]): item for item in documents if item}

    return objects


def test_one_version_serves_the_programs_the_chart_and_the_compose_file():
    version = tomllib.loads((ROOT / "Cargo.toml").read_text())["workspace"]["package"]["version"]
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == version
    assert f"sandyard/sandbox:{version}}}" in (ROOT / "docker" / "compose.yaml").read_text()


def test_it_renders_the_same_every_time_and_holds_no_secret(template):
    rendered = template().stdout
    assert rendered == template().stdout
    assert "\nkind: Secret\n" not in rendered


def test_the_registry_and_pull_secrets_reach_every_image(render):
    objects = render("image.registry=registry.example.com/team/", "image.tag=v7", "image.pullSecrets={mine}")
    for name in DEPLOYMENTS:
        pod = objects["Deployment", name]["spec"]["template"]["spec"]
        assert pod["containers"][0]["image"] == "registry.example.com/team/sandyard/operator:v7"
        assert pod["imagePullSecrets"] == [{"name": "mine"}]
    defaults = json.loads(objects["ConfigMap", "sandyard-controller"]["data"]["config.json"])["sandbox"]
    assert defaults["image"] == "registry.example.com/team/sandyard/sandbox:v7"
    assert defaults["agentImage"] == "registry.example.com/team/sandyard/agent:v7"
    assert defaults["pod"]["imagePullSecrets"] == [{"name": "mine"}]


def test_an_ingress_and_a_route_serve_the_public_host_and_every_sandbox_host(cluster, render):
    route = ["expose.httpRoute.enabled=true", "expose.httpRoute.parentRefs[0].name=edge"]
    objects = render(*PUBLIC, *route, "expose.ingress.enabled=true", "expose.ingress.tlsSecretName=tls")
    hosts = ["sandyard.example.com", "*.boxes.example.net"]
    ingress = objects["Ingress", "sandyard"]
    assert [rule["host"] for rule in ingress["spec"]["rules"]] == ingress["spec"]["tls"][0]["hosts"] == hosts
    cluster.kubectl("create", "--dry-run=server", "--filename=-", stdin=json.dumps(ingress))
    assert objects["HTTPRoute", "sandyard"]["spec"]["hostnames"] == hosts


def test_the_proxy_in_front_is_told_to_limit_neither_size_nor_time(render):
    exposed = [*PUBLIC, "expose.ingress.enabled=true", "expose.httpRoute.enabled=true"]
    exposed.append("expose.httpRoute.parentRefs[0].name=edge")
    nginx = "nginx.ingress.kubernetes.io"
    objects = render(*exposed, r"expose.ingress.annotations.nginx\.ingress\.kubernetes\.io/proxy-buffering=on")
    wanted = {f"{nginx}/proxy-body-size": "0", f"{nginx}/proxy-read-timeout": "86400", f"{nginx}/proxy-buffering": "on"}
    assert wanted.items() <= objects["Ingress", "sandyard"]["metadata"]["annotations"].items()
    assert objects["HTTPRoute", "sandyard"]["spec"]["rules"][0]["timeouts"] == {"request": "0s"}

    objects = render(*exposed, "expose.httpRoute.disableTimeout=false", "ingress.handoverDelaySeconds=30")
    assert "timeouts" not in objects["HTTPRoute", "sandyard"]["spec"]["rules"][0]
    pod = objects["Deployment", "sandyard-ingress"]["spec"]["template"]["spec"]
    assert "--handover-delay=30" in pod["containers"][0]["args"]
    assert pod["terminationGracePeriodSeconds"] == 640


def test_no_deployment_tool_prunes_what_holds_users_files(render):
    kinds = ("CustomResourceDefinition", "Namespace", "PersistentVolumeClaim")
    kept = [item for (kind, _), item in render().items() if kind in kinds]
    assert [item["metadata"]["annotations"] for item in kept] == 5 * [
        {
            "helm.sh/resource-policy": "keep",
            "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
            "kustomize.toolkit.fluxcd.io/prune": "disabled",
        }
    ]


def test_openshift_is_noticed_and_may_assign_every_uid(cluster, template):
    assert "openShift" not in template().stdout
    assert '"openShift": true' in template("platform=openshift").stdout
    rendered = cluster.helm("template", "sandyard", str(CHART), "--api-versions=security.openshift.io/v1").stdout
    assert '"openShift": true' in rendered
    assert "runAsUser" not in rendered
    assert "fsGroup: 65532" not in rendered


def test_gvisor_and_accepting_an_open_network_are_one_value_each(render):
    objects = render("sandbox.gvisor=true", "networkPolicy.acceptUnenforced=true")
    config = json.loads(objects["ConfigMap", "sandyard-controller"]["data"]["config.json"])
    assert (config["sandbox"]["runtimeClassName"], config["sandbox"]["requireRuntimeClass"]) == ("gvisor", True)
    assert config["acceptUnenforced"]


def test_another_runtime_class_can_be_required(render):
    objects = render("sandbox.runtimeClassName=kata", "sandbox.requireRuntimeClass=true")
    config = json.loads(objects["ConfigMap", "sandyard-controller"]["data"]["config.json"])
    assert (config["sandbox"]["runtimeClassName"], config["sandbox"]["requireRuntimeClass"]) == ("kata", True)


def test_the_service_monitor_selects_the_metrics_service(render):
    objects = render("monitoring.serviceMonitor=true")
    monitor, service = objects["ServiceMonitor", "sandyard"]["spec"], objects["Service", "sandyard-metrics"]
    assert monitor["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert monitor["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]


@pytest.mark.parametrize("component", ["controller", "ingress", "egress"])
def test_replicas_spread_over_nodes_and_a_drain_takes_one_at_a_time(render, component):
    objects = render()
    spec, budget = (objects[kind, f"sandyard-{component}"]["spec"] for kind in ("Deployment", "PodDisruptionBudget"))
    assert (spec["replicas"], budget["maxUnavailable"], budget["selector"]) == (2, 1, spec["selector"])
    [spread] = spec["template"]["spec"]["topologySpreadConstraints"]
    assert (spread["topologyKey"], spread["labelSelector"]) == ("kubernetes.io/hostname", spec["selector"])


def test_a_volume_has_one_store_that_blocks_no_drain_and_a_bucket_has_several(render):
    def shape(*settings):
        objects = render(*settings)
        spec = objects["Deployment", "sandyard-store"]["spec"]
        optional = {"PersistentVolumeClaim", "PodDisruptionBudget"}
        kinds = {kind for kind, name in objects if name == "sandyard-store"}
        return spec["replicas"], spec["strategy"].get("type"), kinds & optional

    assert shape() == (1, "Recreate", {"PersistentVolumeClaim"})
    assert shape("store.volume.existingClaim=mine") == (1, "Recreate", set())
    assert shape("store.url=gs://files") == (2, None, {"PodDisruptionBudget"})
    assert shape("store.url=az://files/a", "store.moveFrom=volume") == (1, "Recreate", {"PersistentVolumeClaim"})


def test_a_buckets_settings_reach_the_store_alone(cluster, render):
    settings = ["store.env.AWS_ALLOW_HTTP=true", "store.existingSecret=bucket-keys", "store.caConfigMap=authorities"]
    objects = render("store.url=s3://files", "store.serviceAccountAnnotations.role=writer", *settings)
    store = objects.pop(("Deployment", "sandyard-store"))
    (container,) = store["spec"]["template"]["spec"]["containers"]
    assert {"name": "AWS_ALLOW_HTTP", "value": "true"} in container["env"]
    assert container["envFrom"] == [{"secretRef": {"name": "bucket-keys"}}]
    assert objects["ServiceAccount", "sandyard-store"]["metadata"]["annotations"] == {"role": "writer"}
    assert "bucket-keys" not in json.dumps(list(objects.values()))
    store["metadata"]["name"] = "another"
    cluster.kubectl("create", "--dry-run=server", "--filename=-", stdin=json.dumps(store))


def test_images_are_pulled_ahead_to_the_nodes_that_are_set_aside_for_sandboxes(render):
    def pod(*settings):
        found = render(*settings).get(("DaemonSet", "sandyard-pre-pull"))
        return found and found["spec"]["template"]["spec"]

    own_nodes = "sandbox.pod.nodeSelector.pool=agents"
    assert pod() is pod(own_nodes, "prePull.enabled=false") is None
    assert pod(own_nodes, "sandbox.pod.imagePullSecrets[0].name=only-beside-sandboxes") is None
    settings = ["sandbox.pod.tolerations[0].key=agents", "image.pullSecrets={mine}", "sandbox.gvisor=true"]
    wanted = {
        "nodeSelector": {"pool": "agents", "kubernetes.io/os": "linux"},
        "tolerations": [{"key": "agents"}],
        "imagePullSecrets": [{"name": "mine"}],
        "runtimeClassName": "gvisor",
    }
    assert wanted.items() <= pod(own_nodes, *settings).items()


def test_the_pre_pull_pods_run_any_image_under_the_restricted_standard(cluster, namespace, render):
    images = [cluster.image("sandbox"), cluster.image("task-static")]
    settings = ["prePull.enabled=true", f"prePull.extraImages={{{images[1]}}}"]
    for name in ("agent", "sandbox"):
        repository, _, tag = cluster.image(name).rpartition(":")
        settings += [f"images.{name}.repository={repository}", f"images.{name}.tag=TAG-{tag}"]
    daemon_set = render(*settings)["DaemonSet", "sandyard-pre-pull"]
    daemon_set["metadata"]["namespace"] = namespace.name
    cluster.patch(
        "Namespace", namespace.name, metadata={"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}
    )
    # Helm would read a tag that has only digits as a number.
    namespace.apply(json.dumps(daemon_set).replace("TAG-", ""))

    pod = wait_for(lambda: [it for it in namespace.all("Pod") if condition(it).get("status") == "True"], "a pod", 120)[
        0
    ]
    assert [container["image"] for container in pod["spec"]["containers"]] == images
    assert [status["restartCount"] for status in pod["status"]["containerStatuses"]] == [0, 0]


def test_tracing_settings_reach_the_ingress_only_with_an_endpoint(render):
    def variables(*settings):
        (container,) = render(*settings)["Deployment", "sandyard-ingress"]["spec"]["template"]["spec"]["containers"]
        return {it["name"]: it.get("value", it.get("valueFrom")) for it in container["env"] if "OTEL" in it["name"]}

    settings = ["tracing.sampleRatio=0", "tracing.headersSecret=collector", "tracing.env.OTEL_SERVICE_NAME=edge"]
    assert variables(*settings) == {}
    assert variables("tracing.endpoint=http://jaeger:4318", *settings) == {
        "OTEL_EXPORTER_OTLP_ENDPOINT": "http://jaeger:4318",
        "OTEL_EXPORTER_OTLP_HEADERS": {"secretKeyRef": {"name": "collector", "key": "headers"}},
        "OTEL_SERVICE_NAME": "edge",
        "OTEL_TRACES_SAMPLER": "parentbased_traceidratio",
        "OTEL_TRACES_SAMPLER_ARG": "0",
    }


def test_a_part_that_is_left_out_has_no_alerts(render):
    def groups(*settings):
        rule = render("monitoring.alerts=true", *settings)["PrometheusRule", "sandyard"]
        return [group["name"] for group in rule["spec"]["groups"]]

    assert groups() == ["sandyard", "sandyard-store", "sandyard-egress"]
    assert groups("store.enabled=false", "egress.enabled=false") == ["sandyard"]


def test_the_crds_and_the_fleet_can_be_left_out(render):
    objects = render("crds.install=false", "fleet.enabled=false")
    assert not [name for kind, name in objects if kind in ("CustomResourceDefinition", "Namespace") or "fleet" in name]


@pytest.mark.parametrize(
    ("setting", "named"),
    [
        ("publicURL=https://example.com", "publicURL"),
        ("publicUrl=example.com", "publicUrl"),
        ("controller.replicas=two", "replicas"),
        ("fleet.namespace=sandyard-system", "fleet.namespace"),
        ("expose.ingress.enabled=true", "domain"),
        ("sandbox.allowRoot=always", "allowRoot"),
        ("store.url=https://bucket.example.com", "store/url"),
        ("store.moveFrom=volume", "store.moveFrom"),
    ],
)
def test_a_wrong_value_is_refused_by_name(template, setting, named):
    refused = template(setting, check=False)
    assert refused.returncode != 0
    assert named in refused.stderr
