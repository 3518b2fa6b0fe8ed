"""The fleet page, in real Chromium and Firefox."""

import re

import httpx
from playwright.sync_api import expect
from selenium.webdriver import Keys
from selenium.webdriver.common.by import By

from harness import wait_for
from harness.firefox import open_firefox

MARKUP = '<img src=x onerror="document.title=1">'
SLOW = {"timeout": 90_000}


def sign_in(page, team):
    page.goto(team.cluster.url)
    page.get_by_label("Fleet key").fill(team.key)
    page.keyboard.press("Enter")
    expect(page.get_by_label("Name", exact=True)).to_be_focused(**SLOW)


def row_of(page, name):
    return page.get_by_role("row").filter(has=page.get_by_text(name, exact=True))


def test_a_person_creates_extends_suspends_and_deletes_by_keyboard(page, team, cluster, artifacts):
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    alert = page.get_by_role("alert")

    def submit(label, text):
        expect(page.get_by_label(label, exact=True)).to_be_focused(**SLOW)
        page.keyboard.press("Control+a")
        page.keyboard.type(text)
        page.keyboard.press("Enter")

    page.goto(cluster.url)
    submit("Fleet key", "wrong")
    expect(alert).to_contain_text("not a fleet key", **SLOW)
    submit("Fleet key", f" {team.key} ")
    expect(page.get_by_label("Name", exact=True)).to_be_focused(**SLOW)
    page.get_by_label("Lifetime", exact=True).fill("soon")
    page.get_by_label("Name", exact=True).focus()
    submit("Name", MARKUP)
    expect(alert).to_contain_text("Lifetime must be", **SLOW)
    submit("Lifetime", "30 Days")
    row = row_of(page, MARKUP)
    expect(row).to_contain_text("Running", **SLOW)
    expect(row.locator(".expires")).to_have_text("in 30d")
    expect(row).to_contain_text("Deleted in 7d if left unused", **SLOW)
    assert page.locator("img").count() == 0

    row.get_by_role("button", name="Extend").press("Enter")
    submit("Lifetime from now", "1h")
    expect(alert).to_contain_text("already lasts longer", **SLOW)
    submit("Lifetime from now", "40d")
    expect(row.locator(".expires")).to_have_text("in 40d", **SLOW)
    expect(row.get_by_role("button", name="Extend")).to_be_focused()
    page.screenshot(path=artifacts / "fleet-page.png")

    row.get_by_role("button", name="Suspend").press("Enter")
    expect(row.locator(".phase")).to_have_text("Suspended", **SLOW)
    expect(row.get_by_role("button", name="Resume")).to_be_focused()
    row.get_by_role("button", name="Delete").press("Enter")
    page.keyboard.press("Escape")
    assert len(team.resources()) == 1
    row.get_by_role("button", name="Delete").press("Enter")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(row).to_have_count(0, **SLOW)
    assert team.resources() == []
    assert ([url for url in requests if not url.startswith(cluster.url) or team.key in url], errors) == ([], [])


def test_no_slip_of_the_hand_loses_files(page, team, cluster, make_template, artifacts):
    team.tool("a", "fs_write", path="kept", content="mine")
    team.tool("a", "container_stop", session_id="a")
    page.set_viewport_size({"width": 390, "height": 700})
    sign_in(page, team)
    name, alert = page.get_by_label("Name", exact=True), page.get_by_role("alert")
    for taken in ("a", row_of(page, "a").locator(".resource").inner_text()):
        name.fill(taken)
        name.press("Enter")
        expect(page.locator("#create button")).to_be_enabled(**SLOW)
        expect(alert).to_contain_text("already exists")
        expect(name).to_have_value(taken)
    assert len(team.resources()) == 1
    assert team.tool("a", "fs_read", path="kept") == (False, "mine")

    held = []
    page.route("**/api/sandboxes", lambda route: held.append(route), times=1)
    page.get_by_label("Template").fill(make_template(image=cluster.image("sandbox-slim"), keepFiles=False))
    for typed in ("bare", "next"):
        name.fill(typed)
        name.press("Enter")
    expect(alert).to_contain_text("This was not created")
    wait_for(lambda: page.title() and held, "the first to be sent")[0].continue_()
    expect(page.locator("#create button")).to_be_enabled(**SLOW)
    expect(name).to_have_value("next")

    row_of(page, "bare").get_by_role("button", name="Suspend").click()
    expect(page.get_by_role("dialog")).to_contain_text("its files will be lost")
    page.keyboard.press("Escape")

    # The second click comes after the button has turned into Resume.
    row_of(page, "a").get_by_role("button", name="Suspend").click()
    expect(row_of(page, "a").get_by_role("button", name="Resume")).to_be_enabled(**SLOW)
    page.mouse.down(click_count=2)
    page.mouse.up(click_count=2)
    expect(row_of(page, "a").locator(".phase")).to_have_text("Suspended", **SLOW)
    suspended = {
        entry["sandbox_id"]: entry["suspended"] for entry in team.http.get("/api/sandboxes").json()["sandboxes"]
    }
    assert suspended == {"a": True, "bare": False}

    refusal = {"message": "the Kubernetes API server refused: etcdserver: leader changed"}
    page.route("**/api/sandboxes/bare-*", lambda route: route.fulfill(status=503, json=refusal))
    row_of(page, "bare").get_by_role("button", name="Delete").click()
    page.get_by_role("dialog").get_by_role("button", name="Delete").click()
    expect(row_of(page, "bare").get_by_role("alert")).to_contain_text("The cluster did not do this", **SLOW)
    expect(row_of(page, "bare").get_by_role("alert")).to_be_in_viewport()
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    page.screenshot(path=artifacts / "fleet-page-phone.png", full_page=True)

    page.route("**/api/sandboxes?*", lambda route: held.append(route), times=1)
    wait_for(lambda: page.title() and len(held) == 2, "a refresh that hangs")
    team.http.delete("/api/sandboxes/bare").raise_for_status()
    expect(row_of(page, "bare")).to_have_count(0, **SLOW)


def test_a_person_chooses_settings_and_snapshots_restores_and_forks(page, team, cluster, artifacts):
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    sign_in(page, team)
    form, dialog = page.locator("#create"), page.locator("#details")
    form.get_by_text("More options").click()
    for label, text in {
        "Name": "source",
        "Image": cluster.image("sandbox-slim"),
        "CPUs": "64",
        "Memory": "512Mi",
        "Variables": "WHO=a b",
        "Metadata": f"run=7\nnote={MARKUP}",
        "Destinations": "api.example.test:8443 Authorization: Bearer hunter2",
    }.items():
        form.get_by_role("textbox", name=label, exact=True).fill(text)
    form.get_by_role("button").click()
    expect(form.get_by_role("alert")).to_contain_text("CPU 64 is over the limit of 4", **SLOW)
    expect(form.get_by_label("CPUs")).to_be_focused()
    page.screenshot(path=artifacts / "fleet-page-options.png")
    form.get_by_label("CPUs").fill("0.5")
    page.keyboard.press("Enter")
    rows = page.locator("#rows tr")
    expect(rows).to_contain_text("Running", **SLOW)
    expect(rows).to_contain_text("0.5 CPU, 512Mi")
    expect(rows.locator(".metadata")).to_have_text(f"note={MARKUP}, run=7")
    team.run("source", 'echo "$WHO" > /tmp/mark; getent hosts closed.example.test || true')

    rows.get_by_role("button", name="Manage").click()
    expect(dialog.locator(".rules")).to_have_text("api.example.test:8443 (adds Authorization)", **SLOW)
    expect(dialog.get_by_role("row").filter(has_text="closed.example.test").first).to_contain_text("blocked", **SLOW)
    dialog.get_by_label("Name for a snapshot").fill("before")
    page.keyboard.press("Enter")
    expect(dialog).to_contain_text("“before” was taken", **SLOW)
    team.run("source", "rm /tmp/mark")
    dialog.get_by_role("button", name="Restore").click()
    page.locator("#confirm").get_by_role("button", name="Restore").click()
    expect(dialog).to_contain_text(re.compile("files (were|are being) restored"), **SLOW)
    assert team.run("source", "cat /tmp/mark; getent hosts closed.example.test || true") == "a b"
    dialog.get_by_role("button", name="Fork").click()
    expect(dialog).to_contain_text("Created", **SLOW)
    expect(rows).to_have_count(2, **SLOW)
    dialog.get_by_label("Variables").fill("WHO\nWHAT=new")
    dialog.get_by_label("Metadata").fill("run=8")
    dialog.get_by_role("button", name="Apply").click()
    expect(dialog).to_contain_text("It was changed", **SLOW)
    assert team.run("source", 'echo "$WHO/$WHAT"') == "/new"
    dialog.evaluate("(dialog) => dialog.scrollTo(0, 0)")
    page.screenshot(path=artifacts / "fleet-page-manage.png")
    page.keyboard.press("Escape")

    page.get_by_label("Filter").fill("run=8")
    expect(rows.locator(".name")).to_have_text(["source"], **SLOW)
    page.screenshot(path=artifacts / "fleet-page-snapshots.png", full_page=True)
    page.get_by_role("button", name="New sandbox from before").click()
    expect(form.get_by_label("Start from snapshot")).to_have_value(re.compile("^snap-"))
    page.get_by_role("button", name="Delete snapshot before").click()
    page.locator("#confirm").get_by_role("button", name="Delete").click()
    expect(page.locator("#snapshots")).to_be_hidden(**SLOW)
    assert (page.locator("img").count(), errors) == (0, [])


def test_signing_out_ends_what_was_opened_and_nothing_else(page, team):
    made = team.create(sandbox_id="opened", ttl="3h")
    sign_in(page, team)
    expect(row_of(page, "opened").locator(".expires")).to_contain_text(re.compile("in (3h|2h 5\\dm)"))
    link = page.get_by_role("link", name="Terminal of opened")
    address = link.get_attribute("href")
    with page.context.expect_page() as opening:
        link.press("Enter")
    opened = opening.value
    opened.wait_for_url(lambda url: url.endswith("/#terminal") and "ticket" not in url)
    derived = opened.evaluate("fetch('/v1/shell/terminal-url').then((reply) => reply.json())")["data"]
    opened.evaluate("new Promise((done) => ((window.shell = new WebSocket('/v1/shell/ws')).onmessage = () => done()))")

    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Fleet key")).to_be_focused(**SLOW)
    opened.wait_for_function("() => shell.readyState === WebSocket.CLOSED", polling=100)
    opened.reload()
    expect(opened.get_by_role("heading")).to_have_text("You have signed out")
    with httpx.Client(trust_env=False, timeout=90) as web:
        for url in (address, derived.replace("/terminal", "/v1/shell/ws")):
            assert "signed out" in web.get(url).json()["message"]
        for url in (made["open_url"], f"{made['sandbox_url']}/v1/sandbox"):
            assert web.get(url).is_success

    sign_in(page, team)
    assert page.goto(page.get_by_role("link", name="opened", exact=True).get_attribute("href")).ok


def test_it_works_in_firefox(team, cluster):
    with open_firefox() as firefox:

        def find(selector):
            def shown():
                return [found for found in firefox.find_elements(By.CSS_SELECTOR, selector) if found.is_displayed()]

            return wait_for(shown, selector)[0]

        firefox.get(cluster.url)
        find("[name=key]").send_keys(team.key, Keys.ENTER)
        find("[name=sandbox_id]").send_keys("fox", Keys.ENTER)
        address = find("a.name[href]").get_attribute("href")
        firefox.get(address)
        assert "ticket" not in firefox.current_url
        assert firefox.execute_script("return fetch('/v1/sandbox').then((reply) => reply.status)") == 200
        home = firefox.current_url

        firefox.get(cluster.url)
        find("#sign-out").click()
        find("[name=key]")
        firefox.get(home)
        assert find("h1").text == "You have signed out"
