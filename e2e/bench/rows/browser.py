"""The page API beside Playwright, on the same browser."""

from playwright.sync_api import sync_playwright

from bench import Bench, Side, at_most, row
from harness import in_network, wait_for

PARAGRAPHS = 300
PAGE = "<!doctype html><title>Page</title>" + "".join(
    f"<p>Paragraph {number} with <a href='#{number}'>a link</a>.</p>" for number in range(PARAGRAPHS)
)
URL = "http://127.0.0.1:8000/"


@row
def browser_page(bench: Bench) -> None:
    sandbox = bench.standalone(prestart=["browser"])
    sandbox.write("/tmp/site/index.html", PAGE)
    sandbox.start("exec python3 -m http.server --bind 127.0.0.1 --directory /tmp/site 8000")
    wait_for(lambda: sandbox.run(f"curl --fail --silent {URL}"), "the page to be served")
    client = bench.client(sandbox)
    client.get("/v1/browser/info")

    def through_the_api() -> str:
        client.post("/v1/browser/page/navigate", {"url": URL})
        return str(client.get("/v1/browser/page/text")["data"])

    # Playwright dials Chromium itself, with no relay in its way.
    with in_network(sandbox.network), sync_playwright() as playwright:
        page = playwright.chromium.connect_over_cdp("http://127.0.0.1:9222").contexts[0].pages[0]

        def through_playwright() -> str:
            page.goto(URL)
            return page.inner_text("body")

        def is_whole(text: str) -> bool:
            return text.count("Paragraph") == PARAGRAPHS

        def settle() -> None:
            """Playwright catches up with the other side's navigation before its own turn is timed."""
            page.evaluate("new Promise(requestAnimationFrame)")

        bench.compare(
            "Opening a web page and reading its text",
            Side("Sandyard", through_the_api, is_whole, before=settle),
            Side("Playwright", through_playwright, is_whole, before=settle),
            targets=[at_most(1)],
            rounds=30,
        )
