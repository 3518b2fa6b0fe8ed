"""/v1/browser/page: navigating, input and reading. Input is judged by what the page received."""

import io
import json

import pytest
from PIL import Image

from harness import wait_for

FORM = """
<title>Form</title>
<label>Name <input id=name value=old placeholder=Who></label><textarea id=notes></textarea>
<input id=day type=date><div id=rich contenteditable>old</div>
<select id=size><option value=s>Small<option value=m>Medium<option value=l>Large</select>
<input id=agree type=checkbox><input id=file type=file multiple hidden>
<button id=save>Save</button><button id=off disabled>Off</button>
<script>
  events = [];
  for (const kind of ["click", "dblclick", "contextmenu", "mouseover", "input", "change", "keydown"])
    addEventListener(kind, (event) => event.isTrusted && events.push(`${kind} ${event.key ?? event.target.id}`));
</script>
"""


def value(web, field):
    return web.js(f"document.getElementById('{field}').value")


def test_the_sdk_navigates_and_reads(web):
    page = web.sandbox.sdk.browser_page
    url = web.page("<title>T</title><h1>Grüße</h1><p hidden>secret</p><ul><li><a href=/next>one</a></ul>")
    arrival = page.navigate(url=web.url("/redirect", to=url)).data
    assert (arrival["url"], arrival["title"], arrival["status"]) == (url, "T", 200)
    assert page.get_text().data.split() == ["Grüße", "one"]
    assert page.get_html().data.startswith("<head>")
    assert page.get_html(outer=True).data.startswith("<!DOCTYPE html><html>")
    assert page.get_markdown().data["markdown"] == f"# Grüße\n\n- [one]({web.origin}/next)"
    assert [(match["tag"], match["text"]) for match in page.find_text(keyword="GRÜ").data] == [("h1", "Grüße")]
    assert page.find_text(keyword="secret").data == []


def test_markdown_of_an_article_leaves_out_the_menu(web):
    paragraph = "<p>" + "A long sentence, with commas, about the matter at hand. " * 12
    web.open(f"<nav><a href=/a>Menu entry</a></nav><article><h2>Story</h2>{paragraph * 3}</article>")
    markdown = web.get("page/markdown")["markdown"]
    assert "A long sentence" in markdown
    assert "Menu entry" not in markdown


def test_a_very_deep_page_can_be_read(web):
    web.open("<body>")
    nest = (
        "let at = document.body; for (let n = 0; n < 900; n++) at = at.appendChild(document.createElement('article'))"
    )
    web.js(nest + "; at.append('bottom')")
    assert "bottom" in web.get("page/markdown")["markdown"]
    assert web.v2("snapshot")["truncated"]


def test_history_and_reload(web):
    web.do("tabs")
    assert "no page" in web.reply("page/forward")["hint"]
    first, second = web.open("one")["url"], web.open("two")["url"]
    assert web.do("page/navigate", url=second + "#part")["url"] == second + "#part"
    assert web.do("page/back")["url"] == second
    assert web.do("page/back")["url"] == first
    assert web.do("page/forward")["url"] == second
    web.js("window.mark = 1")
    web.do("page/reload")
    assert web.js("[window.mark, document.body.innerText]") == [None, "two"]


def test_addresses_as_people_type_them(web):
    web.sandbox.write("/tmp/a page.html", "<p>from a file")
    web.do("page/navigate", url="/tmp/a page.html")
    assert web.get("page/text") == "from a file"
    assert web.do("page/navigate", url=f"localhost:{web.port}/page")["status"] == 200
    assert web.do("page/navigate", url=web.url("/missing"))["status"] == 404
    assert "not a URL" in web.fail("page/navigate", url="not an address")
    assert "ERR_FILE_NOT_FOUND" in web.fail("page/navigate", url="file:///tmp/no-such-page")


def test_wait_until(web):
    stalled = web.page("<p>text</p><img src=/never>")
    web.do("page/navigate", url=stalled, wait_until="domcontentloaded")
    assert web.js("document.readyState") == "interactive"
    late = "<script>onload = () => fetch('/page?delay=0.3').then(() => window.fetched = true)</script>"
    web.do("page/navigate", url=web.page(late), wait_until="networkidle")
    assert web.js("window.fetched")


def test_clicks_are_real(web):
    web.open(FORM)
    web.do("page/hover", selector="#name")
    web.do("page/click", selector="text=Save", click_count=2)
    save = next(element for element in web.get("page/elements") if element["text"] == "Save")
    web.do("page/click", index=save["index"])
    web.do("page/click", x=save["bounding_box"]["x"] + 5, y=save["bounding_box"]["y"] + 5)
    web.js("oncontextmenu = () => false; null")
    web.do("page/click", selector="#save", button="right")
    events = web.js("events")
    assert "mouseover name" in events
    clicks = [event.removesuffix(" save") for event in events if not event.startswith("mouseover")]
    assert clicks == ["click", "click", "dblclick", "click", "click", "contextmenu"]


def test_a_click_waits_until_its_element_is_there_enabled_and_uncovered(web):
    web.open(
        """<div id=cover style="position:fixed;inset:0" onclick="hit='cover'"></div><div style="height:3000px"></div>"""
    )
    web.js("""
        const button = `<button id=late disabled onclick="hit='late'">x`;
        setTimeout(() => document.body.insertAdjacentHTML("beforeend", button), 200);
        setTimeout(() => late.disabled = false, 350);
        setTimeout(() => cover.remove(), 500)""")
    web.do("page/click", selector="#late", timeout=30)
    assert web.js("hit") == "late"


def test_a_click_that_navigates_returns_with_the_new_page(web):
    web.open("<form action=/page><input name=html><input name=delay value=0.3 hidden><button>Go</button></form>")
    web.do("page/fill", selector="[name=html]", text="arrived")
    web.do("page/click", selector="button")
    assert web.get("page/text") == "arrived"


def test_selectors_of_every_kind(web):
    web.open("""
        <main onclick="hit = event.composedPath()[0].id">
          <button hidden>Two</button><button id=a>One</button><p><button id=b data-testid=second>Two</button></p>
          <div><template shadowrootmode=open><button id=c class=inner>Three</button></template></div>
        </main>
        <iframe srcdoc="<button id=d onclick='top.hit = id'>Four</button>" style="margin:50px"></iframe>""")
    for selector, expected in [
        ("//p/button", "b"),
        ('role=button[name="One"]', "a"),
        ('button:has-text("two")', "b"),
        (".inner", "c"),
        ("main >> button >> nth=1", "a"),
        ("text=Four", "d"),
        ("data-testid=second", "b"),
    ]:
        web.do("page/click", selector=selector)
        assert web.js("hit") == expected, selector


def test_filling_in_a_form(web):
    web.open(FORM)
    web.do("page/fill", selector="text=Name", text="Ada 你好")
    assert (value(web, "name"), web.js("events")) == ("Ada 你好", ["input name", "change name"])
    web.do("page/fill", index=0, text="")
    web.do("page/fill", selector="#rich", text="<b>new</b>")
    web.do("page/fill", selector="#day", text="2030-01-02")
    assert [value(web, "name"), web.js("rich.innerText"), value(web, "day")] == ["", "<b>new</b>", "2030-01-02"]
    for choice, expected in [({"value": "l"}, "l"), ({"label": "Medium"}, "m"), ({"index": 0}, "s")]:
        web.do("page/select_option", selector="#size", **choice)
        assert value(web, "size") == expected
    for operation, expected in [("check", True), ("check", True), ("uncheck", False)]:
        web.do(f"page/{operation}", selector="#agree")
        assert web.js("agree.checked") == expected
    items = [{"selector": "#notes", "value": "a\nb"}, {"selector": "#size", "text": "Large"}]
    web.do("page/fill_form", items=[*items, {"selector": "#agree", "value": True}])
    assert web.js("[notes.value, size.value, agree.checked]") == ["a\nb", "l", True]


def test_keys(web):
    web.open(FORM)
    web.do("page/click", selector="#notes")
    web.do("page/type", text="Hi, é😀!\r\nx", delay=1)
    web.do("page/press_key", key="Backspace")
    web.do("page/press_key", key="Shift+1")
    assert value(web, "notes") == "Hi, é😀!\n!"
    assert {"keydown H", "keydown Enter"} <= set(web.js("events"))
    web.do("page/hot_key", keys=["ctrl", "a"])
    web.do("page/type", text="z")
    assert value(web, "notes") == "z"


def test_upload(web):
    web.open(FORM)
    web.sandbox.write("/home/gem/upload me.txt", "content")
    web.do("page/upload_file", selector="#file", files=["upload me.txt"])
    assert web.js("async () => [file.files[0].name, await file.files[0].text()]") == ["upload me.txt", "content"]
    assert "No such file" in web.fail("page/upload_file", selector="#file", files=["/tmp/absent"])
    web.do("page/upload_file", selector="#file", files=[])
    assert web.js("file.files.length") == 0


def test_scrolling(web):
    web.open("<div style='height:5000px;width:5000px'></div><p id=end>end</p>")
    web.do("page/scroll")
    web.do("page/scroll", direction="right", amount=40)
    web.do("page/scroll", direction="up", amount=100)
    assert web.js("[scrollX, scrollY]") == [40, 200]
    web.do("page/scroll_to", y=1000)
    assert web.js("[scrollX, scrollY]") == [0, 1000]
    web.do("page/scroll_to_element", selector="#end")
    assert web.js("end.getBoundingClientRect().top < innerHeight")


def test_evaluate_takes_scripts_as_people_write_them(web):
    web.open("<title>T</title>", policy="script-src 'none'")
    for script, expected in [
        ("1 + 1", 2),
        ("() => document.title", "T"),
        ("async function () { return 3 }", 3),
        ("const a = 4; return a", 4),
        ("await Promise.resolve(5)", 5),
        ("{a: [1n, undefined]}", {"a": ["1", None]}),
        ("const o = {}; o.o = o; o", {"o": "[Circular]"}),
        ("'😀'.slice(0, 1)", "\ufffd"),
    ]:
        assert web.js(script) == expected, script
    assert len(web.js("'x'.repeat(5e6)")) == 5_000_000
    assert web.fail("page/evaluate", expression="missing()") == "ReferenceError: missing is not defined"


def test_a_page_cannot_disturb_our_scripts(web):
    web.open("<button onclick='hit = 1'>x</button><script>Document.prototype.querySelectorAll = JSON = null</script>")
    web.do("page/click", selector="button")
    assert web.js("hit") == 1


def test_console(web):
    web.get("page/console", clear="true")
    web.open("<script>console.warn('at load', 1, {a: 2}, [3]); missing()</script>")
    expected = [("warning", "at load 1 {a: 2} [3]"), ("error", "Uncaught ReferenceError: missing is not defined")]
    assert [(entry["type"], entry["text"].split("\n")[0]) for entry in web.get("page/console")] == expected
    assert "directory" in web.fail("page/console/export", save_path="/tmp", clear=True)
    web.do("page/console/export", save_path="/tmp/logs/console.json", clear=True)
    assert len(json.loads(web.sandbox.read("/tmp/logs/console.json"))) == 2
    assert web.get("page/console") == []


def test_screenshots(web):
    web.open("<body style='margin:0;background:#f00'><div style='margin-top:2900px;height:100px;background:#00f'>")

    def picture(**query):
        return Image.open(io.BytesIO(web.http.get("/v1/browser/page/screenshot", params=query).content))

    window, whole = picture(), picture(full_page=True)
    assert list(window.size) == web.js("[innerWidth, innerHeight]")
    assert (window.getpixel((9, 9))[:3], whole.getpixel((9, 2950))[:3], whole.height) == (
        (255, 0, 0),
        (0, 0, 255),
        3000,
    )
    assert picture(format="jpg", quality=30).format == "JPEG"


def test_waits(web):
    web.open("<p id=old>old</p>")
    web.js("""setTimeout(() => {
        old.hidden = true; document.body.innerHTML += "<i>new</i>"; window.ready = 1; fetch("/headers?late");
    }, 200)""")
    assert web.do("page/wait", type="response", url_pattern="**/headers?late")["status"] == 200
    assert web.do("page/wait", type="request", url_pattern="headers?late")["method"] == "GET"
    web.do("page/wait", type="selector", selector="i")
    web.do("page/wait", type="selector", selector="#old", state="hidden")
    web.do("page/wait", type="function", expression="() => window.ready", polling=50)
    web.js("setTimeout(() => location = '/page?html=done', 200)")
    web.do("page/wait", type="url", url="**/page?html=done")
    assert web.get("page/text") == "done"
    web.do("page/wait", type="load", state="domcontentloaded")
    web.do("page/wait", type="network_idle")
    before = web.js("performance.now()")
    web.do("page/wait", type="timeout", timeout=0.2)
    assert web.js("performance.now()") - before >= 199


@pytest.mark.parametrize("kind", ["selector", "url", "function", "request", "response", "download"])
def test_a_wait_for_what_never_comes_times_out(web, kind):
    web.open("")
    fields = {"selector": "#none", "url": "**/none", "expression": "false"}
    assert "timed out after 0.1 s" in web.fail("page/wait", type=kind, timeout=0.1, **fields)


def test_downloads_keep_their_names(web):
    web.open(f"<a href='{web.url('/download', name='list.csv', text='a,b')}'>get</a>")
    web.do("page/click", selector="a")
    assert web.do("page/wait", type="download")["path"] == "/home/gem/Downloads/list.csv"
    assert web.do("page/navigate", url=web.url("/download", name="list.csv", text="c,d"))["is_download"]
    web.do("page/wait", type="download", save_path="/tmp/saved/copy.csv")
    printed = web.sandbox.run("cat ~/Downloads/list.csv ~/Downloads/'list (1).csv' /tmp/saved/copy.csv")
    assert printed.stdout == "a,bc,dc,d"
    assert "/home/gem/Downloads/list.csv (completed" in web.tool("get_download_list")


def test_recording(web):
    def probe(path):
        fields = "-count_frames -show_entries stream=codec_name,nb_read_frames -of csv=p=0"
        return web.sandbox.run(f"ffprobe -v error {fields} {path}").stdout.strip()

    web.open("<body style='background:#f00'>")
    web.do("page/record", action="start", save_path="/tmp/video/page.mp4", fps=5)
    assert "already" in web.fail("page/record", action="start")
    paused = web.do("page/record", action="pause")
    web.js("document.body.style.background = '#00f'")
    web.http.get("/v1/browser/page/screenshot")
    assert web.do("page/record", action="status") == paused
    web.do("page/record", action="resume")
    wait_for(lambda: web.do("page/record", action="status")["frames"] > paused["frames"] + 3)
    stopped = web.do("page/record", action="stop")
    assert probe("/tmp/video/page.mp4") == f"h264,{stopped['frames']}"
    pixels = web.sandbox.capture("ffmpeg -v error -i /tmp/video/page.mp4 -vf scale=1:1 -f rawvideo -pix_fmt rgb24 -")
    assert (pixels[0] > 200, pixels[-1] > 200) == (True, True)

    once = web.do("page/record", duration=0.5, fps=4, save_path="/tmp/video/once.webm")
    assert (once["status"], probe("/tmp/video/once.webm")) == ("stopped", "vp8,2")


@pytest.mark.parametrize(
    ("operation", "body", "cause"),
    [
        ("click", {"selector": "#none", "timeout": 0.1}, 'no element matches selector "#none"'),
        ("click", {"selector": "a[["}, "not a valid selector"),
        ("click", {"selector": "#off", "timeout": 0.1}, "it is disabled"),
        ("click", {"selector": "#file", "timeout": 0.1}, "it is not visible"),
        ("click", {"index": 99}, "numbered from 0"),
        ("click", {"x": 9000, "y": 5}, "outside the page's viewport"),
        ("click", {}, "give a selector"),
        ("fill", {"selector": "#save", "text": "x"}, "takes no text"),
        ("fill", {"selector": "#day", "text": "soon"}, 'does not take the value "soon"'),
        ("fill_form", {"items": [{"value": "x"}]}, "give a selector"),
        ("select_option", {"selector": "#size", "value": "xl", "timeout": 0.1}, "only s, m, l"),
        ("check", {"selector": "#save"}, "cannot be checked"),
        ("press_key", {"key": "Entr"}, 'unknown key "Entr"'),
        ("hot_key", {"keys": []}, "give 1 to 16 keys"),
        ("type", {"text": "x" * 10_001}, "limited to 10000"),
        ("navigate", {"url": "about:blank", "timeout": -1}, "negative"),
        ("wait", {"type": "selector"}, "needs selector"),
        ("wait", {"type": "load", "state": "soon"}, "unknown variant"),
        ("record", {"action": "stop"}, "no recording"),
        ("record", {"save_path": "/tmp/page.gif"}, ".mp4 or .webm"),
        ("record", {"fps": 0}, "fps is from 1"),
    ],
)
def test_bad_input_names_its_cause(web, operation, body, cause):
    web.open(FORM)
    assert cause in web.fail(f"page/{operation}", **body)
    assert web.js("document.title") == "Form"
