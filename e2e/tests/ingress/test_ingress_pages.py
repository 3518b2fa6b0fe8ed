"""What a person's browser gets in place of a refusal, and dev servers, on a domain that is not `localhost`."""

import io
import shutil
import tarfile
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect

from harness import ROOT, wait_for
from harness.own_ingress import free_port, issue_certificate, own_ingress

pytestmark = pytest.mark.local_cluster

DOMAIN = "yard.test"
SLOW = {"timeout": 90_000}
VITE_PACKAGES = (
    "vite rolldown @rolldown/pluginutils @rolldown/binding-linux-*-gnu lightningcss detect-libc "
    "postcss nanoid picocolors source-map-js tinyglobby fdir picomatch"
)
VITE_PROJECT = {
    "index.html": '<!doctype html><h1></h1><img><script type="module" src="/src/main.js"></script>',
    "src/main.js": """
        import { word } from "./word.js";
        import logo from "./logo.svg?no-inline";
        const show = (text) => (document.querySelector("h1").textContent = text);
        document.querySelector("img").src = logo;
        show(word);
        import.meta.hot.accept("./word.js", (module) => show(module.word));
        import.meta.hot.on("vite:ws:connect", () => (window.connected = true));
    """,
    "src/logo.svg": '<svg xmlns="http://www.w3.org/2000/svg" width="7" height="7"/>',
}


class Site:
    """An ingress for DOMAIN, as a browser outside the cluster reaches it."""

    def __init__(self, ports):
        self.ports = ports

    def by_path(self, sandbox, scheme="http"):
        return f"{scheme}://www.{DOMAIN}:{self.ports[scheme]}{urlsplit(sandbox.url).path}"

    def by_host(self, sandbox, scheme="http", port=None):
        label = urlsplit(sandbox.host_url).hostname.split(".")[0]
        return f"{scheme}://{f'{port}-' if port else ''}{label}.{DOMAIN}:{self.ports[scheme]}"


@pytest.fixture(scope="module")
def chromium(playwright):
    flags = ["--host-resolver-rules=MAP * 127.0.0.1", "--ignore-certificate-errors", "--no-proxy-server"]
    flags += ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-gpu"]
    with playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags) as browser:
        yield browser


@pytest.fixture
def site(cluster, chromium, neighbours, tmp_path):
    issue_certificate(tmp_path)
    inside = {"http": free_port(), "https": free_port()}
    with ExitStack() as stack:
        urls = {scheme: stack.enter_context(cluster.forward("127.0.0.1", port)) for scheme, port in inside.items()}
        flags = (f"--domain={DOMAIN}", f"--tls-dir={tmp_path}", f"--tls-listen=127.0.0.1:{inside['https']}")
        stack.enter_context(own_ingress(cluster, *flags, port=inside["http"]))
        yield Site({scheme: urlsplit(url).port for scheme, url in urls.items()})


def test_the_key_form_opens_the_page_that_was_asked_for(page, site, box, ticket, artifacts):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    expired = ticket(box, expires_in=1)
    wait_for(lambda: "expired" in box.http.get(f"/t/{expired}/v1/sandbox", headers={"Authorization": ""}).text)
    for query, title in [
        ("", "Sign in to this sandbox"),
        (f"?ticket={expired}", "This link has expired"),
        (f"?ticket={ticket(box)[:30]}", "This link is not valid"),
        (f"?ticket={ticket(box, scope='desktop')}", "Your link does not open this page"),
    ]:
        for base in (site.by_host(box), site.by_path(box)):
            assert page.goto(f"{base}/{query}").status == 401
            expect(page.get_by_role("heading")).to_have_text(title)
    page.get_by_role("link", name="Sign in with the sandbox's key").click()
    assert page.url == f"{site.by_host(box)}/"

    page.set_viewport_size({"width": 390, "height": 700})
    for scheme in ("http", "https"):
        page.context.clear_cookies()
        page.goto(f"{site.by_host(box, scheme, 3000)}/?body=inside&ticket={expired}")
        expect(page.get_by_label("API key")).to_be_focused()
        page.keyboard.type("wröng\n")
        expect(page.get_by_role("alert")).to_contain_text("not this sandbox's key")
        page.screenshot(path=artifacts / "ingress-key-form.png")
        page.keyboard.type(f" {box.key}\n")
        expect(page.locator("body")).to_have_text("inside", **SLOW)
        assert page.url.endswith("/?body=inside")
    assert [url for url in requests if box.key in url] == []


def test_a_page_says_what_is_in_the_way_and_recovers_by_itself(page, site, cluster, namespace, ticket, artifacts):
    spec = {"image": cluster.image("sandbox-slim"), "workspace": {"size": "100Mi"}}
    sandbox = namespace.sandbox("moody", **spec)
    link = f"{site.by_host(sandbox, port=4000)}/?ticket={ticket(sandbox)}"
    heading = page.get_by_role("heading")
    namespace.patch("Sandbox", "moody", spec={"suspended": True})
    namespace.wait_condition("moody", reason="Suspended")

    page.goto(f"{site.by_path(sandbox)}/terminal?ticket=old")
    expect(heading).to_have_text("This link is not valid")
    assert page.goto(link).status == 409
    expect(heading).to_have_text("This sandbox is suspended")
    page.screenshot(path=artifacts / "ingress-suspended.png")

    namespace.patch("Sandbox", "moody", spec={"suspended": False})
    expect(page.locator("main")).to_contain_text("Start the app on port 4000", **SLOW)
    page.screenshot(path=artifacts / "preview-not-up.png")
    sandbox.start("cd /tmp && echo '<h1>Up</h1>' > index.html && exec python3 -m http.server 4000")
    expect(heading).to_have_text("Up", **SLOW)

    namespace.delete("Sandbox", "moody")
    wait_for(lambda: page.goto(link).status == 404, "the deletion")
    expect(page.locator("main")).to_contain_text("has been deleted")


def test_a_refusal_is_a_page_only_for_a_browser_and_quotes_as_text(web, cluster, box):
    for url in (f"{box.host_url}/", f"{cluster.url}/nowhere", f"{cluster.url}/api/sandboxes", f"{cluster.url}/mcp"):
        program, person = web.get(url), web.get(url, headers={"Accept": "text/html,*/*"})
        assert (program.json()["success"], program.status_code) == (False, person.status_code)
        assert person.headers["content-type"].startswith("text/html")
    headers = {"Accept": "text/html", "X-API-Key": cluster.fleet_key}
    assert "&lt;b&gt;" in web.get(f"{cluster.url}/api/sandboxes/%3Cb%3E", headers=headers).text


@pytest.fixture(scope="module")
def vite(neighbours):
    """Vite with no settings, on its usual port."""
    box, packed, modules = neighbours[0], io.BytesIO(), ROOT / "node_modules"
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for pattern in VITE_PACKAGES.split():
            (folder,) = modules.glob(pattern)
            archive.add(folder, f"node_modules/{folder.relative_to(modules)}")
    box.http.post(
        "/v1/file/upload", files={"file": packed.getvalue()}, data={"path": "/tmp/vite.tar"}
    ).raise_for_status()
    for name, content in VITE_PROJECT.items():
        box.http.post("/v1/file/write", json={"file": f"/tmp/vite/{name}", "content": content}).raise_for_status()
    pid = box.start("cd /tmp/vite && tar xf ../vite.tar && rm ../vite.tar && exec node node_modules/vite/bin/vite.js")
    wait_for(lambda: box.http.get("/proxy/5173/").is_success, "Vite")
    yield
    box.run(f"kill {pid}")


def test_vite_works_with_hot_reload_by_path_and_by_host(vite, page, site, box, ticket):
    issued = ticket(box, port=5173)
    for number, url in enumerate(
        [
            f"{site.by_host(box, 'https', 5173)}/?ticket={issued}",
            f"{site.by_path(box)}/t/{issued}/proxy/5173/",
            f"{site.by_path(box, 'https')}/proxy/5173/?api_key={box.key}",
            f"{site.by_host(box)}/proxy/5173/?ticket={ticket(box)}",
        ]
    ):

        def write(word):
            module = {"file": "/tmp/vite/src/word.js", "content": f"export const word = '{word}';"}
            box.http.post("/v1/file/write", json=module).raise_for_status()

        write(f"first {number}")
        wait_for(lambda number=number: f"first {number}" in box.http.get("/proxy/5173/src/word.js").text)
        page.context.clear_cookies()
        page.goto(url)
        expect(page.get_by_role("heading")).to_have_text(f"first {number}", **SLOW)
        page.wait_for_function("() => window.connected && document.querySelector('img').naturalWidth === 7")
        page.evaluate("window.isSamePage = true")
        write(f"second {number}")
        expect(page.get_by_role("heading")).to_have_text(f"second {number}", **SLOW)
        assert page.evaluate("window.isSamePage")
        page.goto("about:blank")
