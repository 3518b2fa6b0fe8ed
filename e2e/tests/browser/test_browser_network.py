"""Routes, extra headers, the log of requests, and captchas."""

import json

import pytest


def received_headers(web, url):
    web.do("page/navigate", url=url)
    return json.loads(web.get("page/text"))


def test_routes_answer_and_abort_in_open_and_new_tabs(web):
    network = web.sandbox.sdk.browser_network
    fetch = "fetch('{}').then(async (r) => [r.status, r.headers.get('x-mock'), await r.text()], (error) => error.name)"
    web.open("")
    network.add_route(url_pattern="**/api/*", response={"status": 418, "body": "é", "headers": {"X-Mock": "1"}})
    network.add_route(url_pattern="**/api/blocked", abort=True)
    assert web.js(fetch.format("/api/tea")) == [418, "1", "é"]
    assert web.js(fetch.format("/api/blocked")) == "TypeError"
    assert web.js(fetch.format(web.url("/api/tea", other_site=True)))[2] == "é"
    web.js("open('/api/popup'); null")
    web.do("page/wait", type="url", url="**/api/popup")
    assert web.js("performance.getEntriesByType('navigation')[0].responseStatus") == 418
    network.remove_route(url_pattern="**/api/*")
    network.remove_route(url_pattern="**/api/blocked")
    assert web.js(fetch.format("/api/tea")) == [404, None, ""]


def test_scoped_headers_stay_with_their_origin(web):
    elsewhere = web.url("/headers", other_site=True)
    web.do("cookies", cookies=[{"name": "kept", "value": "1", "url": web.origin}])
    web.do("network/headers", headers={"X-All": "a"})
    web.do("network/scoped_headers", origin=web.origin + "/", headers={"Authorization": "Bearer s"})
    here = received_headers(web, web.url("/headers"))
    assert (here["x-all"], here["authorization"], "kept=1" in here["cookie"]) == ("a", "Bearer s", True)
    there = received_headers(web, web.url("/redirect", to=elsewhere))
    assert (there["x-all"], "authorization" in there) == ("a", False)
    web.do("restart", mode="soft")
    assert web.js("location.href") == elsewhere
    assert not {"x-all", "authorization"} & set(received_headers(web, web.url("/headers")))


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        ("route", {"url_pattern": "**/{a"}, "not closed"),
        ("route", {"url_pattern": "**", "response": {"status": 42}}, "42 is not a status"),
        ("headers", {"headers": {"a b": "c"}}, "not a header name"),
        ("headers", {"headers": {"a": "b\r\nc: d"}}, "control character"),
        ("headers", {"headers": {"Host": "x"}}, "sets the header host itself"),
        ("scoped_headers", {"origin": "about:blank", "headers": {}}, "is not an origin"),
        ("export_har", {"save_path": "/usr/requests.har"}, "Permission denied"),
    ],
)
def test_bad_rules_are_refused(web, path, body, cause):
    assert cause in web.fail(f"network/{path}", **body)
    assert web.open("")["status"] == 200


def test_requests_and_har(web):
    web.open("")
    web.v2("network/requests?clear=true", "GET")
    web.js(
        "fetch('/redirect?to=/headers?logged').then(() => fetch('/headers?logged=2', {method: 'POST', body: 'sent'}))"
    )
    logged = web.sandbox.sdk.browser_network.get_requests(filter="logged").data
    assert [(request["method"], request["status"]) for request in logged] == [("GET", 302), ("GET", 200), ("POST", 200)]
    (newest,) = web.v2("network/requests?limit=1&filter=logged", "GET")["requests"]
    assert (newest["url"], newest["resource_type"]) == (web.url("/headers", logged=2), "Fetch")

    web.do("network/export_har", save_path="/tmp/requests.har")
    log = json.loads(web.sandbox.read("/tmp/requests.har"))["log"]
    redirect, _, post = (entry for entry in log["entries"] if "logged" in entry["request"]["url"])
    assert (log["version"], redirect["response"]["redirectURL"]) == ("1.2", "/headers?logged")
    assert post["request"]["postData"]["text"] == "sent"
    assert post["request"]["queryString"] == [{"name": "logged", "value": "2"}]


def test_a_captcha_is_detected_and_waited_for(web):
    captcha = web.sandbox.sdk.browser_captcha
    web.open("<p>An article about captcha</p><button class=g-recaptcha>Send</button>")
    assert not captcha.detect().data["detected"]
    web.open("<div class=h-captcha>Are you human?</div><textarea name=h-captcha-response hidden></textarea>")
    assert captcha.detect().data["type"] == "hcaptcha"
    assert not captcha.wait(timeout=0.1).data.resolved
    web.js("setTimeout(() => document.querySelector('textarea').value = 'token', 200)")
    assert captcha.wait(poll_interval=0.05).data.resolved
