"""Reading a page gives all that a person sees and nothing else, at a cost that follows the job."""

import base64
import html
import json
import re

import pytest

SEEN_AND_HIDDEN = r"""
<style>
  .price::before { content: "seen-before " url("data:image/png;base64,hidden") / "hidden-alternative" }
  .faded { margin-top: 3000px; opacity: 0; transition: opacity 1s }
</style>
<div><template shadowrootmode=open>
  <style>p { color: red }</style><p>seen-open</p><slot name=b></slot> <slot name=a>hidden-fallback</slot>
  <slot name=none>seen-fallback</slot><p hidden>hidden-in-shadow
</template><i slot=a>seen-second-slot</i><i slot=b>seen-first-slot</i><i slot=absent>hidden-unslotted</i></div>
<my-card><template shadowrootmode=closed>
  seen-closed <slot></slot> <span><template shadowrootmode=closed>seen-nested</template>hidden-light</span> FOREIGN
</template>seen-closed-slot</my-card>
<iframe srcdoc="<p>seen-same-origin<div><template shadowrootmode=closed>seen-closed-in-frame</template></div>"></iframe>
<iframe sandbox srcdoc="seen-sandboxed"></iframe><iframe src="data:text/html,seen-data"></iframe>
<iframe hidden srcdoc=hidden-frame></iframe><iframe style="visibility:hidden" src="data:text/html,hidden-data"></iframe>
<input id=typed value=hidden-default><input placeholder=seen-placeholder><input type=password value=hidden-password>
<input type=hidden value=hidden-field><input type=submit value=seen-submit><textarea id=area>hidden-first</textarea>
<select><option>hidden-option<option selected>seen-option</select><select size=2><option>seen-row</select>
<p class=price> <svg><title>hidden-title</title><text y=20>seen-svg</text><defs><text>hidden-defs</text></defs></svg>
<details><summary>seen-summary</summary>hidden-details</details><details open><summary></summary>seen-details</details>
<p style="visibility:hidden"><a href=/hidden-link>hidden-visibility</a> <b style="visibility:visible">seen-visible</b>
<p style="display:none">hidden-display<p style="opacity:0">hidden-opacity<p style="font-size:0">hidden-size
<p style="color:transparent">hidden-colour<p style="position:absolute;left:-9999px">hidden-far
<p style="position:absolute;width:1px;height:1px;overflow:hidden">hidden-reader<p hidden=until-found>hidden-found
<div style="height:0;overflow:hidden">hidden-folded<p style="position:absolute">seen-escaped</div>
<p style="position:fixed;top:0;right:0;transform:translateX(100%)">hidden-drawer</p>
<dialog>hidden-dialog</dialog><noscript>hidden-noscript</noscript><canvas>hidden-canvas</canvas>
<div style="height:20px;overflow:auto"><p style="margin-top:500px">seen-scrolled</div>
<p class=faded>seen-faded<section style="margin-top:9000px;content-visibility:auto">seen-lazy</section>
<script>typed.value = "seen-typed"; area.value = "seen-area"</script>
"""


def frame(url):
    return f'<iframe src="{html.escape(url)}"></iframe>'


def words(text):
    return re.findall(r"(?:seen|hidden)(?:-[a-z]+)+", text)


def test_all_that_a_person_sees_is_read_and_nothing_else(web):
    back_home = frame(web.page("seen-back-home"))
    foreign = (
        "<p><template shadowrootmode=closed><a href=/in>seen-foreign</a></template></p><p hidden>hidden-foreign</p>"
    )
    web.open(SEEN_AND_HIDDEN.replace("FOREIGN", frame(web.page(foreign + back_home, other_site=True))))
    expected = """
        open first-slot second-slot fallback closed closed-slot nested foreign back-home same-origin closed-in-frame
        sandboxed data typed placeholder submit area option row before svg summary details visible escaped scrolled
        faded lazy"""
    readings = [
        web.get("page/text"),
        web.get("page/markdown")["markdown"],
        web.tool("get_text"),
        web.tool("get_markdown"),
    ]
    for text in readings:
        assert words(text) == [f"seen-{name}" for name in expected.split()], text
    link = web.url("/in", other_site=True)
    assert f"[seen-foreign]({link})" in readings[1]
    assert {"text": "seen-foreign", "href": link} in json.loads(web.tool("read_links"))
    assert web.do("page/find_text", keyword="hidden-") == []
    found = web.do("page/find_text", keyword="SEEN-")
    assert {word for match in found for word in words(match["text"])} == set(words(readings[0]))
    (inner,) = (match for match in found if match["text"] == "seen-foreign")
    assert (inner["tag"], inner["bounding_box"]["y"] > 50) == ("a", True)


def test_the_text_of_a_plain_page_is_its_inner_text(web):
    web.open("""<h1 style="text-transform:uppercase">One  two</h1>lead <b>bo</b>ld <i> and </i> more<br>next
        <p>First\n paragraph&nbsp;</p><p>Second</p><ul><li>a<li>b <ul><li>c</ul></ul><pre>  x\n\ty</pre>
        <table><tr><th>Born<td>1950<tr><td><td>2020</table>
        <div style="display:flex"><span>l</span><span>r</span></div>""")
    assert web.get("page/text") == web.js("document.body.innerText")


def test_a_json_file_is_read_as_it_is(web):
    web.sandbox.write("/tmp/shown.json", '{"a":  [1]}')
    web.do("page/navigate", url="/tmp/shown.json")
    assert web.get("page/text") == '{"a":  [1]}'


def test_a_pdf_is_not_taken_for_an_empty_page(web):
    web.open("printed")
    web.sandbox.write("/tmp/shown.pdf", base64.b64decode(web.v2("cdp", method="Page.printToPDF")["data"]))
    web.do("page/navigate", url="/tmp/shown.pdf")
    assert "shows a PDF" in web.fail("page/text", "GET")
    assert "shows a PDF" in web.tool("get_markdown", fails=True)
    web.open("")


@pytest.mark.parametrize(
    ("table", "rows"),
    [
        ("<table><tr><th>Born<td>1950<tr><th>Died<td>2020</table>", [["Born", "1950"], ["Died", "2020"]]),
        (
            "<table><tr><th>City<th>Part<th>Count<tr><td rowspan=2>Oslo<td>nut<td>5<tr><td>bolt<td>9</table>",
            [["Part", "Count"], ["nut", "5"], ["bolt", "9"]],
        ),
        (
            "<table><tr><th>A<th hidden>B<th>C<tr><td style=visibility:hidden>1<td hidden>2<td><input value=3></table>",
            [["A", "C"], ["", "3"]],
        ),
        (
            "<div role=grid><div><div role=row><b role=columnheader>A</b><b role=columnheader>B</b></div></div>"
            "<div role=row><p role=gridcell>1<p role=gridcell>2</div></div>",
            [["A", "B"], ["1", "2"]],
        ),
    ],
)
def test_table_cells_keep_their_places(web, table, rows):
    web.open(table)
    lines = [[cell.strip() for cell in line.split("|")[1:-1]] for line in web.tool("get_markdown").splitlines()]
    assert len({len(line) for line in lines}) == 1
    assert [line[-2:] for line in lines if "".join(line).strip("-")] == rows


def test_markdown_of_an_article_keeps_what_stands_around_it(web):
    story = "<p>" + "A long sentence, with commas, about the matter at hand. " * 12
    web.open(
        f"<article>{story * 3}<form><input value=seen-form></form></article><aside class=sidebar>seen-price</aside>"
    )
    assert words(web.tool("get_markdown")) == ["seen-form", "seen-price"]


def test_a_closed_shadow_root_can_be_used(web):
    page = "<p><template shadowrootmode=closed><input id=inner><button onclick='hit = 1'>Buy</button></template>"
    web.open(page)
    assert [element["tag"] for element in web.get("page/elements")] == ["input", "button"]
    web.open(page)
    web.do("page/fill", selector="#inner", text="Ada")
    web.do("page/click", selector="text=Buy")
    assert (web.js("hit"), web.get("page/text")) == (1, "Ada Buy")


def test_selectors_and_lists_work_on_a_very_large_page(web):
    """A search of the page for each element, such as for its label, would outlast the call's limit many times over."""
    web.open("<body onclick='hit = event.target.id'><main></main><label for=last>End</label><button id=last>x</button>")
    web.js("void (document.querySelector('main').innerHTML = '<button>a</button><i>b</i>'.repeat(15000))")
    for selector in ['role=button[name="End"]', ':text-is("End") + button', 'label:has-text("End") ~ #last:visible']:
        web.js("hit = null")
        web.do("page/click", selector=selector)
        assert web.js("hit") == "last", selector
    for selector in ["i:text('b') + p", "i:text('b') ~ p", "main >> i >> p"]:
        web.do("page/wait", type="selector", selector=selector, state="detached")
    assert len(web.get("page/elements")) == 2000
    assert [match["tag"] for match in web.do("page/find_text", keyword="end")] == ["label"]
    web.open("")


@pytest.mark.native_kernel
def test_a_snapshot_of_a_large_page_takes_the_memory_of_its_answer(web):
    def peak_mib():
        peaks = web.sandbox.run("for pid in $(pgrep sandyard-agent); do grep VmHWM /proc/$pid/status; done").stdout
        return max(map(int, re.findall(r"\d+", peaks))) / 1024

    web.open("<main></main><button>Last</button>")
    web.js("""void (document.querySelector('main').innerHTML =
        Array.from({length: 5500}, (_, at) => `<h2>${at}</h2>`).join(''))""")
    before = peak_mib()
    tree = web.v2("snapshot")
    assert tree["truncated"]
    (main,) = tree["children"]
    assert [node["name"] for node in main["children"]] == [str(number) for number in range(4998)]
    tree = web.v2("snapshot", interactive_only=True)
    assert ([node["name"] for node in tree["children"]], "truncated" in tree) == (["Last"], False)
    assert peak_mib() - before < 40
    web.open("")
