"""What the sandbox says about itself is true."""

import httpx
import jsonschema
import pytest

from harness import wait_for
from tests.mcp_calls import call_tool
from tests.server.local_agent import run


def test_the_description_matches_the_machine(sandbox):
    context = sandbox.sdk.sandbox.get_context()
    system, runtime = context.detail.system, context.detail.runtime
    facts = run(sandbox.http, "echo $HOME; pwd; whoami; uname -m; python3 --version; node --version").splitlines()
    assert [context.home_dir, context.workspace, system.user, system.arch] == facts[:4]
    assert [runtime.python[0].ver, runtime.nodejs[0].ver] == facts[4:]
    assert context.version == sandbox.http.get("/health").json()["version"]
    tools = [tool.name for category in context.detail.utils for tool in category.tools]
    assert {"git", "rg", "curl"} <= set(tools)
    assert len(run(sandbox.http, f"command -v {' '.join(tools)}").split()) == len(tools)
    for prose in (context.data, call_tool(sandbox.http, "sandbox_get_context")[1]):
        assert all(fact in prose for fact in facts)


def test_a_port_is_listed_while_it_is_in_use(sandbox):
    def is_listed():
        return "39431" in sandbox.http.get("/v2/sandbox").json()["data"]["detail"]["system"]["occupied_ports"]

    pid = sandbox.start("exec python3 -m http.server --bind 127.0.0.1 39431")
    wait_for(is_listed)
    sandbox.run(f"kill {pid}")
    wait_for(lambda: not is_listed())


def test_settings_reach_the_description_and_commands(start_agent):
    agent = start_agent(WORKSPACE="~/new/project", TZ="Asia/Singapore", TICKET_TTL_SECONDS="77")
    described = agent.http.get("/v2/sandbox").json()["data"]
    assert described["workspace_dir"] == run(agent.http, "pwd").strip() == f"{agent.home}/new/project"
    assert described["detail"]["system"]["timezone"] == run(agent.http, "echo $TZ").strip() == "Asia/Singapore"
    assert agent.http.post("/tickets").json()["expires_in"] == 77


def test_packages_are_those_installed_now(sandbox):
    sandbox.run("""
        python=$(python3 -m site --user-site)/described-1.2.dist-info node=$(npm root -g)/described
        mkdir -p $python $node
        printf 'Metadata-Version: 2.1\\nName: described\\nVersion: 1.2\\n' >$python/METADATA
        echo '{"name": "described", "version": "3.4.5"}' >$node/package.json
    """)
    python, node = sandbox.sdk.sandbox.get_python_packages().data, sandbox.sdk.sandbox.get_nodejs_packages().data
    assert "  - described==1.2" in python.splitlines()
    assert "  - ipykernel==" in python
    assert node.splitlines()[0] == "Node.js Packages:"
    assert "  - described@3.4.5" in node.splitlines()
    assert "described==1.2" in sandbox.http.get("/v2/sandbox/packages?lang=python").json()["data"]
    _, both = call_tool(sandbox.http, "sandbox_get_packages")
    assert all(part in both for part in ("Python Packages:", "described==1.2", "described@3.4.5"))


def test_packages_need_a_known_language(sandbox):
    assert sandbox.http.get("/v2/sandbox/packages").status_code == 422
    refused = sandbox.http.get("/v2/sandbox/packages?lang=ruby")
    assert (refused.status_code, refused.json()["message"]) == (400, 'unknown lang "ruby": expected python or nodejs')


def test_capabilities_tell_the_images_apart_and_start_nothing(sandbox, make_sandbox):
    slim = make_sandbox(image="sandbox-slim")
    for box, screen in [(sandbox, "ready"), (slim, "absent")]:
        found = box.http.get("/v1/capabilities?refresh=true").json()["data"]
        assert found.keys() >= {"schema", "files", "exec", "bins", "code_interpreter", "browser", "computer"}
        assert [found[key]["status"] for key in ("code_interpreter", "browser", "computer")] == [
            "ready",
            screen,
            screen,
        ]
    assert slim.run("pgrep -P $(pgrep -oP 1)", check=False).stdout == ""


@pytest.mark.parametrize(
    ("version", "path"),
    [("v1", "/v1/sandbox"), ("v1", "/health"), ("v1", "/v1/capabilities"), ("v2", "/v2/sandbox")],
)
def test_an_answer_fits_the_served_document(sandbox, version, path):
    url = httpx.URL(f"{sandbox.url}/{version}/openapi.json")
    document = httpx.get(url, trust_env=False).json()
    assert str(url.join(document["servers"][0]["url"])).rstrip("/") == sandbox.url
    schema = document["paths"][path]["get"]["responses"]["200"]["content"]["application/json"]["schema"]
    jsonschema.validate(sandbox.http.get(path).json(), {**schema, "components": document["components"]})


def test_the_reference_page_works_offline_and_can_call(sandbox, page, artifacts):
    ticket = sandbox.http.post("/tickets", json={"expires_in": 600}).json()["ticket"]
    fetched = []
    page.on("request", lambda request: fetched.append(request.url))
    page.goto(f"{sandbox.url}/v1/docs?ticket={ticket}")
    page.get_by_text("Sandyard sandbox API, v1").wait_for()
    page.screenshot(path=artifacts / "api-reference.png")
    page.get_by_role("button", name="v2", exact=True).click()
    page.get_by_text("Describe the sandbox and its capabilities").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute", exact=True).click()
    page.locator(".live-responses-table").get_by_text("/home/gem").first.wait_for()
    assert [url for url in fetched if not url.startswith((sandbox.url, "data:"))] == []


def test_the_guide_links_to_this_sandbox_and_holds_no_ticket(sandbox):
    ticket = sandbox.http.post("/tickets").json()["ticket"]
    guide = httpx.get(f"{sandbox.url}/t/{ticket}/llms.txt", trust_env=False).text
    assert f"({sandbox.url}/v2/openapi.json)" in guide
    assert "- `POST /v2/commands`: " in guide
    assert ticket not in guide


def test_forwarding_headers_shape_urls_unless_they_are_malformed(agent):
    def base(**forwarded):
        headers = {f"x-forwarded-{name}": value for name, value in forwarded.items()}
        return agent.http.get("/llms.txt", headers=headers).text.split("The base URL is ")[1].split(". ")[0]

    assert base(host="box.example:8443, inner", proto="https", prefix="/a/b/") == "https://box.example:8443/a/b"
    assert base(host="x/<script>", proto="javascript", prefix="//other.example") == agent.url


def test_metrics_count_routes_and_commands(start_agent):
    agent = start_agent()
    run(agent.http, "true")
    agent.http.get("/made-up")
    agent.http.request("MADEUP", "/v1/ping")
    wait_for(lambda: "command_exec_total 1\n" in agent.http.get("/metrics").text, timeout=10)
    lines = agent.http.get("/metrics").text.splitlines()
    assert 'http_requests_total{method="POST",route="/v1/bash/exec",status="200"} 1' in lines
    assert 'http_requests_total{method="GET",route="<unmatched>",status="404"} 1' in lines
    assert 'http_requests_total{method="OTHER",route="/v1/ping",status="405"} 1' in lines
    assert "command_exec_duration_seconds_count 1" in lines


def test_unknown_routes_and_methods_answer_in_the_envelope(sandbox):
    missing, wrong = sandbox.http.get("/v1/no-such"), sandbox.http.delete("/v1/sandbox")
    assert (missing.status_code, missing.json()["success"]) == (404, False)
    assert (wrong.status_code, wrong.json()["success"], wrong.headers["allow"]) == (405, False, "GET")
    assert sandbox.http.head("/v1/sandbox").status_code == 200
