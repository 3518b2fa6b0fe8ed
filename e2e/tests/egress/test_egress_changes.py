"""Rules and Secrets that change under a running sandbox, warm pods, and host rules beside an open network."""

import pytest

from harness import wait_for

pytestmark = pytest.mark.local_cluster

HELLO = "hello from outside"


def change(box, allow):
    box.namespace.patch("Sandbox", box.name, spec={"network": {"allow": allow}})
    box.namespace.wait_condition(box.name, status="True")


def follow_events(box, name, url):
    """Opens a stream that only a cut can end. The file gets curl's exit code after that."""
    box.bash(f"(curl -sN {url}/events; echo exit $?) >/tmp/{name} 2>&1 &")
    wait_for(lambda: b"first" in box.read(f"/tmp/{name}"), f"the stream {name}")


def has_ended(box, name):
    return b"exit" in box.read(f"/tmp/{name}")


@pytest.fixture(scope="module")
def warm(start, internet, module_namespace):
    """It has rules and a header of its own, from a template that has none."""
    image = module_namespace.cluster.image("sandbox-slim")
    module_namespace.create(
        "SandboxTemplate", "closed", spec={"image": image, "network": {"egress": "None"}, "warm": 1}
    )
    wait_for(lambda: module_namespace.get("SandboxTemplate", "closed").get("status", {}).get("ready"), "the pool", 120)
    box = start("warm", [{"host": internet("api"), "headers": [internet.header()]}], template="closed")
    module_namespace.patch("SandboxTemplate", "closed", spec={"warm": 0})
    return box


def test_host_rules_and_headers_take_a_warm_pod_and_hold_from_the_first_command(warm, internet):
    assert warm.bash(f"curl -fsS https://{internet('api')}/hello") == HELLO
    assert warm.resource["status"]["start"] == "Warm"


def test_a_change_applies_at_once_and_ends_only_what_is_no_longer_allowed(warm, internet, attempt):
    pod = warm.pod_name
    kept, dropped, api = ({"host": internet(name)} for name in ("kept", "dropped", "api"))
    change(warm, [kept, dropped, {**api, "headers": [internet.header()]}])
    streams = {"kept": f"https://{kept['host']}", "tls": f"https://{dropped['host']}"}
    streams |= {"plain": f"http://{dropped['host']}", "header": f"https://{api['host']}"}
    for name, url in streams.items():
        follow_events(warm, name, url)

    change(warm, [kept, api])
    wait_for(lambda: all(has_ended(warm, name) for name in ("tls", "plain", "header")), "three streams to end")
    assert attempt(warm, f"curl -sS https://{dropped['host']}/hello")[0] == 6
    assert warm.bash(f"curl -sS https://{api['host']}/hello") == "no credential"
    assert not has_ended(warm, "kept")

    change(warm, [])
    wait_for(lambda: has_ended(warm, "kept"), "the last stream to end")
    assert warm.bash("echo ${SSL_CERT_FILE-unset}") == "unset"

    change(warm, [{**api, "headers": [internet.header()]}])
    _, output, hint = attempt(warm, f"curl -sS https://{api['host']}/hello")
    assert output == HELLO
    script = hint.partition("run `")[2].partition("`")[0]
    assert warm.run(f"{script} && curl -fsS https://{api['host']}/hello").stdout == HELLO
    assert (warm.pod_name, warm.pod["status"]["containerStatuses"][0]["restartCount"]) == (pod, 0)


def test_a_changed_secret_applies_to_a_connection_that_is_open(warm, internet, module_namespace):
    host = internet("rotating")
    module_namespace.create("Secret", "rotating", stringData={"value": "old"})
    change(warm, [{"host": host, "headers": [internet.header("rotating", "X-Key", prefix="")]}])
    client = f"""
import http.client, time
link = http.client.HTTPSConnection("{host}")
link.connect()
link.auto_open = False
for _ in range(3000):
    link.request("GET", "/hello")
    if link.getresponse().read() != b"{HELLO}": break
    time.sleep(0.1)
print("refused")"""
    warm.bash(f"python -c '{client}' >/tmp/rotating 2>&1 &")

    def keys():
        return {dict(request["headers"])["x-key"] for request in internet.events("request", host=host)}

    wait_for(lambda: keys() == {"old"}, "the first value")
    module_namespace.patch("Secret", "rotating", stringData={"value": "new"})
    wait_for(lambda: keys() == {"old", "new"}, "the second value")
    module_namespace.delete("Secret", "rotating")
    wait_for(lambda: warm.read("/tmp/rotating") == b"refused\n", "the deleted value to be missed")


def test_a_bundle_of_the_users_own_is_trusted_too_also_when_it_changes(warm, internet, module_namespace):
    module_namespace.patch("Sandbox", warm.name, spec={"env": [{"name": "SSL_CERT_FILE", "value": "/tmp/own.pem"}]})
    change(
        warm, [{"host": internet("mirror"), "ports": [9443]}, {"host": internet("api"), "headers": [internet.header()]}]
    )
    warm.write("/tmp/own.pem", (internet.folder / "untrusted.crt").read_bytes())
    assert warm.bash(f"curl -fsS https://{internet('api')}/hello https://{internet('mirror')}:9443/hello") == HELLO * 2


def test_beside_an_open_network_a_rule_adds_its_headers_and_closes_nothing(start, internet, module_namespace):
    box = start("open", [], image="python", egress="Internet")

    def fetch(url):
        return box.bash(f"python -c 'import urllib.request as it; print(it.urlopen(\"{url}/hello\").read().decode())'")

    assert box.bash(f"getent hosts {internet('api')}").split()[0] == internet.public
    assert box.bash("getent hosts kubernetes.default").split()[1] == "kubernetes.default.svc.cluster.local"
    wildcard = {"host": "*.cluster.local", "ports": [1]}
    change(box, [{"host": internet(name), "headers": [internet.header()]} for name in ("api", "also")] + [wildcard])
    assert fetch(f"https://{internet('api')}") == HELLO
    assert fetch(f"http://{internet('other')}") == HELLO
    assert fetch(f"http://{internet('also')}:8081") == HELLO
    # musl would ask every server that it finds here, and take whichever answer came first.
    assert box.bash("grep ^nameserver /etc/resolv.conf") == "nameserver 127.53.0.1"


def test_an_address_rule_that_opens_dns_still_resolves_names(start, internet, cluster, attempt):
    node = cluster.get("Node", "sandyard")["status"]["addresses"][0]["address"]
    box = start("addresses", [{"cidr": internet.public}, {"host": internet("mirror")}])
    code, _, hint = attempt(box, f"curl -sS http://{internet('other')}/hello")
    assert (code, f"{{host: {internet('other')}}}" in hint) == (6, True)
    change(box, [{"cidr": internet.public}, {"cidr": node, "ports": [53]}])
    wait_for(lambda: attempt(box, f"curl -sS http://{internet('other')}/hello")[1] == HELLO, "the name to resolve")
