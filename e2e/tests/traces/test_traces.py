"""One trace from the caller to the agent, as Jaeger shows it, with nothing of the user's in it."""

import json
import secrets
import socket
from contextlib import closing, contextmanager

import httpx
import pytest

from harness import BINARIES, in_network, wait_for
from harness.cluster import SYSTEM_NAMESPACE
from harness.jaeger import jaeger_server
from harness.own_ingress import FLEET_NAMESPACE, own_ingress
from harness.standalone import StandaloneSandbox

pytestmark = pytest.mark.local_cluster

PRIVATE = "private-text"
BASE = "/s/{namespace}/{name}"
TOOL_CALL = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "tools/call",
    "params": {"name": "shell_run", "arguments": {"command": f"echo {PRIVATE}"}},
}
ECHO_SERVER = """
from http.server import BaseHTTPRequestHandler, HTTPServer
class Echo(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("x-sandyard-span", "1;" + self.path)
        self.end_headers()
        self.wfile.write(str(self.headers).encode())
HTTPServer(("127.0.0.1", 3000), Echo).serve_forever()
"""


class Caller:
    """A program's own span, which it sends as the parent."""

    def __init__(self, jaeger, sampled=True):
        self.jaeger, self.trace_id, self.span_id = jaeger, "a" + secrets.token_hex(16)[1:], "b" * 16
        self.headers = {"traceparent": f"00-{self.trace_id}-{self.span_id}-0{int(sampled)}"}

    def sees(self, *outline, ignoring=None):
        def matches():
            (root,) = self.jaeger.children(self.trace_id, self.span_id) or [None]
            assert root and [line for line in root.outline() if line.strip() != ignoring] == list(outline)
            return root

        return wait_for(matches, "the trace")

    def sees_served(self, method, route, agent_route, *steps):
        """How long a new pod takes to answer decides whether there is a wait, so that is left out."""
        below = [
            *(f"  ingress: {step}" for step in steps),
            f"  ingress: {method}",
            f"    agent: {method} {agent_route}",
        ]
        return self.sees(f"ingress: {method} {route}", *below, ignoring="ingress: wait for sandbox")


@pytest.fixture(scope="module")
def jaeger(cluster, tmp_path_factory):
    with jaeger_server(cluster, tmp_path_factory.mktemp("jaeger")) as jaeger:
        yield jaeger


@contextmanager
def traced_ingress(cluster, endpoint, *flags, **variables):
    variables = {"EXPORTER_OTLP_ENDPOINT": endpoint, "BSP_SCHEDULE_DELAY": "50", **variables}
    wrapper = ["env", *(f"OTEL_{name}={value}" for name, value in variables.items())]
    with (
        own_ingress(cluster, *flags, wrapper=wrapper) as ingress,
        httpx.Client(base_url=ingress.url, timeout=120, trust_env=False) as http,
    ):
        yield ingress, http


def test_a_trace_leads_through_the_wake_to_the_agent(cluster, namespace, jaeger):
    own_setting = {"name": "OTEL_EXPORTER_OTLP_ENDPOINT", "value": "http://127.0.0.1:1"}
    box = namespace.sandbox("box", image=cluster.image("sandbox-slim"), env=[own_setting], idleTimeout="5s")
    settings = {"EXPORTER_OTLP_HEADERS": "Authorization=Bearer%20collector", "EXPORTER_OTLP_COMPRESSION": "gzip"}
    with jaeger.receiver(cluster.network) as endpoint, traced_ingress(cluster, endpoint, **settings) as (ingress, http):
        http.base_url, http.headers = ingress.base(box.url), box.headers
        wait_for(lambda: "(Idle" in http.get("/health").text, "this ingress to see the sandbox asleep")
        waker = Caller(jaeger)
        command = {"command": f"env | grep ^OTEL_ # {PRIVATE}"}
        reply = http.post("/v1/bash/exec", json=command, headers=waker.headers)
        namespace.patch("Sandbox", "box", spec={"idleTimeout": "1h"})
        assert reply.json()["data"]["stdout"] == "OTEL_EXPORTER_OTLP_ENDPOINT=http://127.0.0.1:1\n"
        root = waker.sees_served("POST", f"{BASE}/v1/bash/exec", "/v1/bash/exec", "wake sandbox")
        assert root.children[-1].children[0].tags["sandyard.sandbox"] == f"{namespace.name}/box"
        assert root.children[0].events[0] == "Idle"
        assert root.tags.items() >= {
            ("span.kind", "server"),
            ("http.request.method", "POST"),
            ("http.route", f"{BASE}/v1/bash/exec"),
            ("http.response.status_code", "200"),
            ("sandyard.sandbox", f"{namespace.name}/box"),
        }
        ingress.wait_audit(1, trace_id=waker.trace_id, request_id=root.tags["sandyard.request_id"])

        unsampled, mcp, stranger, visitor = Caller(jaeger, sampled=False), *(Caller(jaeger) for _ in range(3))
        http.get("/v1/sandbox", headers=unsampled.headers).raise_for_status()
        assert PRIVATE in http.post("/mcp", json=TOOL_CALL, headers=mcp.headers).text
        assert mcp.sees_served("POST", f"{BASE}/mcp", "/mcp").tags["gen_ai.tool.name"] == "shell_run"

        http.get(f"/{PRIVATE}?api_key={PRIVATE}", headers={**stranger.headers, "Authorization": "none"})
        refused = stranger.sees(f"ingress: GET {BASE}/{{*path}}").tags
        assert (refused["http.response.status_code"], refused["sandyard.refusal"]) == ("401", "Unauthorized")

        ticket = http.post("/tickets", json={"expires_in": 600}).json()["ticket"]
        http.post("/v1/file/write", json={"file": "/tmp/echo.py", "content": ECHO_SERVER}).raise_for_status()
        http.post("/v1/bash/exec", json={"command": "python3 /tmp/echo.py &>/dev/null &"}).raise_for_status()
        page = f"/t/{ticket}/proxy/3000/{PRIVATE}?q={PRIVATE}"
        wait_for(lambda: http.get(page).is_success, "the app")
        reply = http.get(page, headers=visitor.headers)
        assert visitor.trace_id in reply.text and visitor.span_id not in reply.text
        assert "x-sandyard-span" not in reply.text and "x-sandyard-span" not in reply.headers
        visitor.sees_served("GET", BASE + "/proxy/{port}/{*rest}", "/proxy/{port}/{*rest}")

    assert "Bearer collector" in jaeger.authorizations
    assert bytes.fromhex(unsampled.trace_id) not in jaeger.exported
    assert [secret for secret in [PRIVATE, ticket, box.key] if secret.encode() in jaeger.exported] == []


def test_the_fleet_and_e2b_are_traced_from_a_sandboxs_creation(cluster, jaeger, request):
    pod = cluster.get("Deployment", "sandyard-ingress", SYSTEM_NAMESPACE)["spec"]["template"]["spec"]
    flags = [flag for flag in pod["containers"][0]["args"] if flag.startswith("--fleet-")]
    session, key = f"traced-{secrets.token_hex(4)}", cluster.fleet_key
    mcp, rest, creator, runner = (Caller(jaeger) for _ in range(4))

    def remove_later(span):
        name = span.tags["sandyard.sandbox"].split("/")[1]
        request.addfinalizer(lambda: cluster.delete("Sandbox", name, FLEET_NAMESPACE))

    with jaeger.receiver(cluster.network) as endpoint, traced_ingress(cluster, endpoint, *flags) as (_, http):
        http.headers["X-API-Key"] = key
        assert PRIVATE in http.post("/mcp", json=TOOL_CALL, headers={**mcp.headers, "x-session-id": session}).text
        remove_later(mcp.sees_served("POST", "/mcp", "/mcp", "create sandbox"))
        http.get(f"/api/sandboxes/{session}", headers=rest.headers).raise_for_status()
        rest.sees("ingress: GET /api/sandboxes/{sandbox_id}")

        made = http.post("/e2b/sandboxes", json={"templateID": "base", "secure": True}, headers=creator.headers).json()
        token = made["envdAccessToken"]
        start = json.dumps({"process": {"cmd": "/bin/echo", "args": [PRIVATE]}}).encode()
        envd = {"E2b-Sandbox-Id": made["sandboxID"], "X-Access-Token": token, **runner.headers}
        envd["Content-Type"] = "application/connect+json"
        path = "/e2b/process.Process/Start"
        assert b'"end"' in http.post(path, content=b"\0" + len(start).to_bytes(4) + start, headers=envd).content
        remove_later(runner.sees_served("POST", path, path))
        creator.sees("ingress: POST /sandboxes", "  ingress: create sandbox", ignoring="ingress: wait for sandbox")

    assert [secret for secret in [PRIVATE, token, key] if secret.encode() in jaeger.exported] == []


def test_a_standalone_agent_exports_by_itself_and_hides_its_credential(jaeger):
    env = {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:4318", "OTEL_BSP_SCHEDULE_DELAY": "50"}
    env["OTEL_EXPORTER_OTLP_HEADERS"] = "Authorization=Bearer%20standalone"
    with (
        closing(StandaloneSandbox(BINARIES / "sandyard-agent", env=env, image="sandbox-slim")) as agent,
        jaeger.receiver(agent.network, 4318),
    ):
        caller = Caller(jaeger)
        assert PRIVATE in agent.http.post("/mcp", json=TOOL_CALL, headers=caller.headers).text
        assert caller.sees("agent: POST /mcp").tags["gen_ai.tool.name"] == "shell_run"
        assert "standalone" not in agent.bash("env; cat /proc/*/environ 2>/dev/null | tr -d '\\0'")
    assert "Bearer standalone" in jaeger.authorizations
    assert PRIVATE.encode() not in jaeger.exported


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"EXPORTER_OTLP_TIMEOUT": "200"}, "cannot export spans"),
        ({"EXPORTER_OTLP_PROTOCOL": "grpc"}, "supports only http/protobuf"),
    ],
)
def test_a_silent_collector_or_a_wrong_setting_is_logged_and_calls_go_on(cluster, settings, message):
    with in_network(cluster.network), socket.create_server(("127.0.0.1", 0)) as silent:
        endpoint = f"http://127.0.0.1:{silent.getsockname()[1]}"
        with traced_ingress(cluster, endpoint, BSP_MAX_QUEUE_SIZE="4", **settings) as (ingress, http):
            assert {http.get("/nothing").status_code for _ in range(50)} == {404}
            wait_for(lambda: message in ingress.log.read_text(), message)
