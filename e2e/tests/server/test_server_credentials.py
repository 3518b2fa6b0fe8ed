"""Who gets in: keys, tickets, tokens and cookies."""

import base64
import json
import re
import time

import httpx
import jwt
import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from harness import wait_for
from tests.mcp_calls import tool_message
from tests.server.local_agent import KEY, run

PUBLIC = {"/health", "/v1/ping", "/openapi.json", "/v1/openapi.json", "/v2/openapi.json", "/v1/docs"}
PUBLIC |= {"/vnc", "/vnc/", "/vnc/index.html", "/terminal"}
PAGE = {"Accept": "text/html"}
UPGRADE = {
    "Connection": "Upgrade",
    "Upgrade": "websocket",
    "Sec-WebSocket-Version": "13",
    "Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA==",
}


def assert_every_route_is_closed(routes, client):
    assert len(routes) > 40
    for route in routes:
        path = re.sub(r"\{[^}]*\}", "1", route["path"])
        for method in [route["method"]] if route["method"] else ["GET", "POST", "OPTIONS"]:
            if method == "GET" and (path in PUBLIC or path.startswith("/static/")):
                assert client.get(path).status_code in (200, 302, 303, 307, 308, 404), path
                continue
            for headers in [{}, {"Authorization": "Bearer wrong"}] + [UPGRADE] * (method == "GET"):
                assert client.request(method, path, headers=headers).status_code == 401, (method, path, headers)


@pytest.fixture(scope="module")
def routes(sandbox):
    return json.loads(sandbox.capture("sandyard-agent print-routes"))


def test_every_route_needs_a_credential(sandbox, routes):
    with httpx.Client(base_url=sandbox.url, trust_env=False) as stranger:
        assert_every_route_is_closed(routes, stranger)


@pytest.mark.local_cluster
def test_every_route_needs_a_credential_at_the_pods_own_address(cluster, sandbox, routes):
    with cluster.forward(sandbox.pod["status"]["podIP"], 8080) as url:
        neighbour = httpx.Client(base_url=url, trust_env=False)
        assert_every_route_is_closed(routes, neighbour)
        assert neighbour.get("/v1/sandbox", headers=sandbox.headers).status_code == 401, "a pod knows no key"


@pytest.mark.parametrize(
    "path", ["/no-such-route", "/v1/sandbox?x=.js", "/static/%2e%2e/v1/sandbox", "/health/x", "/healthy", "//health"]
)
def test_a_path_that_only_looks_public_is_not(agent, path):
    assert agent.anonymous.get(agent.url + path).status_code == 401


def test_a_public_path_of_a_preview_is_not_public(agent):
    assert agent.anonymous.get("/health", headers={"x-aio-proxy-port": "1"}).status_code == 401


def test_the_key_works_in_each_of_its_forms(sandbox):
    for form in [
        {"headers": {"Authorization": f"bearer {sandbox.key}"}},
        {"headers": {"X-AIO-API-Key": sandbox.key}},
        {"headers": {"x-api-key": sandbox.key}},
        {"params": {"api_key": sandbox.key}},
    ]:
        assert httpx.get(f"{sandbox.url}/auth", trust_env=False, **form).json() == {"status": "ok"}


def test_a_ticket_works_again_and_again_in_each_of_its_forms(sandbox):
    made = sandbox.http.post("/tickets").json()
    assert made["expires_in"] == 30
    ticket = made["ticket"]
    with httpx.Client(base_url=sandbox.url, trust_env=False) as holder:
        assert holder.get("/v1/sandbox", params={"ticket": ticket}).status_code == 200
        assert holder.get(f"/t/{ticket}/v1/sandbox").status_code == 200
        assert holder.get("/v1/sandbox", headers={"Authorization": f"Bearer {ticket}"}).status_code == 200
    assert sandbox.sdk.auth.create_ticket()["expires_in"] == 30


def test_a_ticket_ends_on_time_and_makes_none_that_outlasts_it(agent):
    ticket = agent.ticket(expires_in=2)
    second = agent.anonymous.post(f"/t/{ticket}/tickets", json={"expires_in": 3600}).json()
    assert second["expires_in"] <= 2
    wait_for(lambda: agent.anonymous.get(f"/t/{second['ticket']}/auth").status_code == 401, timeout=10)
    assert "expired" in agent.anonymous.get(f"/t/{ticket}/auth").json()["hint"]


@pytest.mark.parametrize("wanted", [{"scope": "desktop"}, {"scope": "terminal"}, {"scope": "cdp"}, {"port": 3000}])
def test_a_scoped_ticket_opens_nothing_else(agent, wanted):
    ticket = agent.ticket(**wanted)
    for method, path in [("GET", "/v1/sandbox"), ("POST", "/tickets"), ("POST", "/mcp"), ("GET", "/proxy/3001/")]:
        assert agent.anonymous.request(method, f"/t/{ticket}{path}").status_code == 401


def test_a_ticket_outlasts_a_restart_but_not_its_key(agent, start_agent):
    path = f"/t/{agent.ticket()}/auth"
    assert start_agent().anonymous.get(path).status_code == 200
    assert start_agent(key="another").anonymous.get(path).status_code == 401


@pytest.mark.parametrize(
    ("wanted", "named"),
    [
        ({"scope": "key"}, "scope"),
        ({"scopes": "desktop"}, "scopes"),
        ({"scope": "preview"}, "port"),
        ({"scope": "desktop", "port": 1}, "port"),
        ({"port": 0}, "port"),
        ({"expires_in": 0}, "expires_in"),
        ({"expires_in": 10**9}, "expires_in"),
    ],
)
def test_a_bad_request_for_a_ticket_names_its_field(agent, wanted, named):
    reply = agent.http.post("/tickets", json=wanted)
    assert reply.status_code == 422
    assert reply.json()["errors"][0]["location"] == ["body", named]


def test_auth_judges_the_address_that_a_proxy_asks_about(agent):
    ticket = agent.ticket(scope="desktop")

    def verdicts(address):
        headers = {"X-Original-URI": address}
        return [agent.anonymous.get(path, headers=headers).status_code for path in ("/auth", "/internal/auth")]

    assert verdicts(f"/websockify?ticket={ticket}") == [200, 204]
    assert verdicts(f"/v1/sandbox?api_key={KEY}") == [200, 204]
    assert verdicts("/health") == [200, 204]
    assert verdicts(f"/v1/sandbox?ticket={ticket}") == [401, 401]
    assert agent.anonymous.get("/v1/sandbox", headers={"X-Original-URI": "/health"}).status_code == 401


def test_a_browser_is_asked_for_the_key_and_then_holds_a_cookie(agent, page, artifacts):
    origin = agent.url.replace("127.0.0.1", "localhost")
    assert page.goto(f"{origin}/llms.txt").status == 401
    page.get_by_label("API key").fill("wrong")
    page.get_by_role("button").click()
    page.get_by_text("not valid").wait_for()
    page.screenshot(path=artifacts / "sign-in.png")
    page.get_by_label("API key").fill(KEY)
    page.get_by_role("button").click()
    page.get_by_text("An isolated Linux computer").wait_for()
    assert KEY not in page.url
    assert page.evaluate("fetch('/v1/sandbox').then(reply => reply.status)") == 200
    assert KEY not in json.dumps(page.context.cookies())


def test_a_cookie_serves_only_the_sandboxs_own_pages(agent):
    opened = agent.client().get("/llms.txt", params={"ticket": agent.ticket()}, headers=PAGE)
    cookie = {"Cookie": opened.headers["set-cookie"].split(";")[0]}

    def status(**headers):
        return agent.client().post("/tickets", headers={**cookie, **headers}).status_code

    assert status(Origin=agent.url) == 200
    assert status(Origin="http://other.example") == 401
    assert status(**{"Sec-Fetch-Site": "same-site"}) == 401
    narrow = {"ticket": agent.ticket(scope="desktop")}
    assert "set-cookie" not in agent.client().get("/vnc/index.html", params=narrow, headers=PAGE | cookie).headers


def test_pages_of_other_origins_may_call_with_a_credential_of_their_own(agent):
    asked = agent.anonymous.options("/v1/sandbox", headers={"Access-Control-Request-Method": "GET"})
    assert (asked.status_code, asked.headers["access-control-allow-origin"]) == (204, "*")
    assert "access-control-allow-credentials" not in asked.headers
    assert agent.anonymous.get("/v1/sandbox").headers["access-control-allow-origin"] == "*"


def test_tokens_are_checked_against_jwt_public_key(start_agent):
    ours, other = (rsa.generate_private_key(65537, 2048) for _ in range(2))
    pem = ours.public_key().public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    agent = start_agent(key=None, JWT_PUBLIC_KEY=base64.encodebytes(pem).decode())
    now = int(time.time())

    def ask(claims, key=ours, algorithm="RS256"):
        headers = {"Authorization": f"Bearer {jwt.encode(claims, key, algorithm)}"}
        return agent.anonymous.post("/tickets", json={"expires_in": 3600}, headers=headers)

    made = ask({"exp": now + 100}).json()
    assert made["expires_in"] <= 100
    assert agent.anonymous.get(f"/t/{made['ticket']}/auth").status_code == 200
    refused = [
        ask({"exp": now - 5}),
        ask({}),
        ask({"exp": now + 900, "nbf": now + 600}),
        ask({"exp": now + 100}, other),
        ask({"exp": now + 100}, None, "none"),
        ask({"exp": now + 100}, "x" * 32, "HS256"),
        agent.anonymous.post("/tickets"),
    ]
    assert [reply.status_code for reply in refused] == [401] * len(refused)
    assert "SANDBOX_API_KEY" not in agent.output()


def test_no_secret_can_be_found_from_inside(sandbox):
    environments = run(sandbox.http, "env; cat /proc/[0-9]*/{environ,cmdline} | tr '\\0' '\\n'")
    assert "HOME=" in environments
    assert sandbox.key not in environments
    agent_processes = "/proc/1 /proc/$(pgrep -oP 1)"
    probe = f"for p in {agent_processes}; do for f in environ mem maps fd/1; do : <$p/$f && echo $p/$f; done; done"
    assert run(sandbox.http, probe) == ""
    assert "SANDYARD_" not in run(sandbox.http, "env")


def test_each_call_is_logged_once_and_without_its_content(agent):
    ticket = agent.ticket()
    message = tool_message("shell_run", command="echo private-words")
    reply = agent.anonymous.post(f"/t/{ticket}/mcp", json=message, headers={"x-request-id": "call-7"})
    assert reply.headers["x-tt-logid"] == "call-7"
    agent.anonymous.get("/v1/sandbox", params={"api_key": KEY})
    [line] = [line for line in agent.log("call") if line["request_id"] == "call-7"]
    assert line.items() >= {"route": "/mcp", "tool": "shell_run", "credential": "ticket", "status": 200}.items()
    assert line["duration_ms"] > 0
    assert not [secret for secret in (KEY, ticket, "private-words") if secret in agent.output()]
