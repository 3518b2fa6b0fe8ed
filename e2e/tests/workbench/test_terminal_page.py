"""The terminal page, as a person uses it."""

import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from harness import ROOT, wait_for


class Terminal:
    def __init__(self, page, frame=None):
        self.page, self.root = page, frame or page
        self.rows, self.notice = self.root.locator(".xterm-rows"), self.root.locator("#notice")

    def wait_live(self):
        expect(self.rows).to_contain_text("$")
        expect(self.notice).to_be_hidden()
        return self

    def run(self, line, shows):
        self.page.keyboard.type(f"{line}\n")
        expect(self.rows).to_contain_text(shows)

    @property
    def id(self):
        return self.page.url.split("#session_id=")[1]


@pytest.fixture(autouse=True)
def close_terminals(sandbox):
    def listed():
        return set(sandbox.http.get("/v2/pty/sessions").json()["data"]["sessions"])

    before = listed()
    yield
    for made in listed() - before:
        sandbox.http.delete(f"/v2/pty/sessions/{made}")


@pytest.fixture
def terminal(sandbox, network, page):
    """In a cluster this page has an opaque origin, and its ticket opens nothing else."""
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    ticket = sandbox.http.post("/tickets", json={"scope": "terminal", "expires_in": 3600}).json()["ticket"]
    page.goto(f"{network.url}/terminal?ticket={ticket}")
    yield Terminal(page).wait_live()
    assert errors == []


def test_a_reload_of_the_home_page_finds_its_terminal_and_asks_first_while_a_program_runs(sandbox, ticket, page):
    asked = []
    page.on("dialog", lambda dialog: (asked.append(dialog.type), dialog.accept()))
    page.goto(f"{sandbox.host_url}/?ticket={ticket}#terminal")
    terminal = Terminal(page, page.frame_locator("#view-terminal")).wait_live()
    terminal.run("mine=kept; echo set-$?", re.compile(r"set-0.*\$"))
    page.reload()
    terminal.wait_live()
    assert asked == []

    terminal.run("echo waiting-$mine; read answer; echo got-$answer", "waiting-kept")
    page.reload()
    assert asked == ["beforeunload"]
    expect(terminal.rows).to_contain_text("waiting-kept")
    terminal.run("it", "got-it")


def test_other_terminals_can_be_picked(sandbox, terminal, page, artifacts):
    terminal.run("echo first-$?; cat", "first-0")
    page.get_by_role("button", name="New terminal").click()
    expect(terminal.rows).not_to_contain_text("first-0")
    terminal.run("echo second-$?", "second-0")
    page.get_by_role("button", name="Terminals").click()
    first = page.get_by_role("button", name="echo first-$?; cat")
    first.wait_for()
    page.screenshot(path=artifacts / "terminal-picker.png")
    first.click()
    expect(terminal.rows).to_contain_text("first-0")
    expect(terminal.rows).not_to_contain_text("second-0")

    sandbox.http.delete(f"/v2/pty/sessions/{terminal.id}")
    page.get_by_role("button", name="Start a new shell").click()
    page.get_by_role("button", name="Open a new terminal").click()
    terminal.wait_live().run("echo third-$?", "third-0")


def test_every_key_arrives_once_whichever_way_the_network_fails(sandbox, network, terminal, page, folder):
    terminal.run(f"cd {folder}; echo moved-$?", "moved-0")
    page.keyboard.type("echo one ")
    expect(terminal.rows).to_contain_text("echo one")
    network.loses = {"down"}
    page.keyboard.type("unconfirmed >>log\necho two ")
    wait_for(lambda: sandbox.read(f"{folder}/log"))
    network.loses = {"up", "down"}
    page.keyboard.type("lost ")
    network.cut()
    expect(terminal.notice).to_contain_text("Reconnecting")
    page.keyboard.type("offline ")
    wait_for(lambda: page.evaluate("1") and network.refused >= 10, "several attempts to fail")
    network.restore()
    terminal.run("back >>log; echo done-$?", "done-0")
    assert sandbox.read(f"{folder}/log") == b"one unconfirmed\ntwo lost offline back\n"
    assert terminal.rows.inner_text().count("unconfirmed") == 1


def test_a_connection_that_goes_silent_is_replaced(network, terminal, page):
    page.clock.install()
    page.reload()
    terminal.wait_live()
    network.loses = {"up", "down"}
    page.keyboard.type("echo silent-$?\n")
    network.is_down = True
    page.clock.run_for(20_000)
    expect(terminal.notice).to_contain_text("Reconnecting")
    network.cut()
    network.restore()
    expect(terminal.rows).to_contain_text("silent-0")


def test_the_rest_of_a_line_never_goes_to_another_shell(sandbox, network, terminal, page, folder):
    terminal.run(f"echo $$ >{folder}/pid; echo noted-$?", "noted-0")
    page.keyboard.type("echo ")
    network.cut()
    sandbox.run(f"kill -9 $(<{folder}/pid)")
    wait_for(lambda: sandbox.run(f"! test -e /proc/$(<{folder}/pid)"))
    page.keyboard.type(f"touch {folder}/offline\necho ")
    network.restore()
    expect(terminal.notice).to_contain_text("The shell ended with status 137.")
    page.keyboard.type(f"a touch {folder}/online\n")
    terminal.run(f"echo files: $(ls {folder}).", "files: pid.")


def test_a_page_that_comes_back_does_not_take_the_terminal_from_another(sandbox, network, terminal, page, ticket):
    network.cut()
    other = page.context.new_page()
    other.goto(f"{sandbox.url}/terminal?session_id={terminal.id}&ticket={ticket}")
    Terminal(other).wait_live()
    network.restore()
    expect(terminal.notice).to_contain_text("opened in another window")
    Terminal(other).run("echo still-$?", "still-0")


@pytest.mark.parametrize("wide", ["😀😀", "🫠🥲", "中文", "e\u0301❤\ufe0f"])
def test_the_screen_shows_the_line_that_runs(terminal, page, wide):
    page.keyboard.insert_text(f"echo a{wide}b")
    for key in ["ArrowLeft", "Backspace", "Backspace", "X", "Enter"]:
        page.keyboard.press(key)
    expect(terminal.rows.locator("> div").nth(1)).to_have_text("aXb")
    expect(terminal.rows.locator("> div").nth(0)).to_have_text(re.compile(r"\$ echo aXb\s*$"))


def test_the_widths_are_those_of_the_images_c_library(sandbox):
    printed = sandbox.run("python3 -", stdin=Path(__file__).with_name("widths.py").read_bytes()).stdout
    assert printed == (ROOT / "agent/shell/web/widths.js").read_text()


def test_output_never_runs_far_ahead_of_the_screen(sandbox, terminal, page, folder):
    """So little is left to draw after Ctrl-C."""
    page.clock.install()
    page.reload()
    terminal.wait_live()
    page.keyboard.type(f"read <{folder}/go; yes | tee {folder}/printed")
    sandbox.run(f"mkfifo {folder}/go")
    page.keyboard.press("Enter")
    # xterm.js draws on timers, so this is a screen that cannot keep up at all.
    page.clock.pause_at(page.evaluate("Date.now() / 1000 + 600"))
    sandbox.run(f"echo >{folder}/go")
    sizes = []

    def has_stopped():
        sizes.append(int(sandbox.run(f"stat -c %s {folder}/printed").stdout))
        return sizes[-1] > 1 << 20 or (sizes[-1] > 100_000 and sizes[-4:] == sizes[-1:] * 4)

    wait_for(has_stopped, "the program to be held up")
    assert sizes[-1] < 1 << 20
    page.clock.resume()
    page.keyboard.press("Control+c")
    terminal.run("echo stopped-$?", "stopped-130")


def test_a_hidden_page_holds_no_program_up_and_shows_its_end_afterwards(sandbox, terminal, page, folder):
    def set_hidden(hidden):
        page.evaluate("value => Object.defineProperty(document, 'hidden', { value, configurable: true })", hidden)
        page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")

    page.clock.install()
    page.reload()
    sandbox.run(f"mkfifo {folder}/go")
    line = f"read <{folder}/go; printf '%4000000s' | tr ' ' x; echo; echo last-$?; touch {folder}/done"
    terminal.wait_live().run(f"echo armed-$?; {line}", "armed-0")
    set_hidden(True)
    page.clock.pause_at(page.evaluate("Date.now() / 1000 + 600"))
    sandbox.run(f"echo >{folder}/go")
    wait_for(lambda: sandbox.run(f"test -e {folder}/done"), "the program to finish")
    expect(terminal.notice).to_be_hidden()
    page.clock.resume()
    set_hidden(False)
    expect(terminal.rows).to_contain_text("last-0")
    terminal.run("echo live-$?", "live-0")


def test_what_is_typed_while_signed_out_never_runs(sandbox, network, ticket, page, folder):
    page.goto(f"{network.host_url}/?ticket={ticket}#terminal")
    page.goto(f"{network.host_url}/terminal")
    terminal = Terminal(page).wait_live()
    cookies = page.context.cookies()
    page.context.clear_cookies()
    network.cut()
    page.keyboard.type(f"touch {folder}/unwanted\n")
    network.restore()
    expect(terminal.notice).to_contain_text("This link has expired")
    page.context.add_cookies(cookies)
    page.get_by_role("button", name="Try again").click()
    terminal.run(f"echo files:$(ls {folder})$?", "files:0")


def test_the_usual_keys_copy_and_paste(terminal, page):
    terminal.run("clear; echo copied$?", "copied0")
    word = terminal.rows.get_by_text("copied0").bounding_box()
    page.mouse.dblclick(word["x"] + 10, word["y"] + 5)
    page.keyboard.press("Control+Shift+C")
    page.keyboard.type("echo ")
    for paste in ["Control+v", "Control+Shift+V", "Shift+Insert"]:
        page.keyboard.press(paste)
        page.keyboard.type("-")
    terminal.run("$?", "copied0-copied0-copied0-0")


def test_a_new_shell_starts_on_a_clean_terminal(terminal, page):
    modes = r"\e[?1049h\e[?1003h\e[?1006h\e[?25l\e(0"
    terminal.run(rf"printf '{modes}LEFT%s' OVER; exec sh -c 'read x; kill -9 $$'", "LEFTOVER")
    expect(page.locator(".enable-mouse-events")).to_have_count(1)
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Start a new shell").click()
    for _ in ["now", "after a reload"]:
        terminal.wait_live().run("echo clean-$?", re.compile(r"clean-0.*\$"))
        expect(terminal.rows).not_to_contain_text("LEFTOVER")
        expect(page.locator(".enable-mouse-events")).to_have_count(0)
        page.reload()


def test_old_questions_to_the_terminal_are_not_answered_again(terminal, page):
    terminal.run(r"printf '\e[c'; read -rsd c; echo asked-$?", re.compile(r"asked-0.*\$"))
    page.reload()
    terminal.wait_live().run("echo clean-$?", "clean-0")


def test_a_bad_link_is_named_as_the_cause(sandbox, page):
    page.goto(f"{sandbox.url}/terminal?ticket={'A' * 40}")
    expect(page.locator("#notice")).to_contain_text("This link has expired, or is not valid.")
