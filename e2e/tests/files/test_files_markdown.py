"""Documents as Markdown."""

import io
import zipfile

import docx
import openpyxl
import pptx
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls

from harness import wait_for
from tests.files.documents import cells, data_uri, saved
from tests.mcp_calls import rpc

PDF_MAKER = """
import sys
from PIL import Image
from reportlab.lib.utils import ImageReader
from reportlab.pdfgen.canvas import Canvas

def make(name, pages, **options):
    canvas = Canvas(f"{sys.argv[1]}/{name}.pdf", pagesize=(400, 400), **options)
    for text, picture_size in pages:
        if picture_size:
            canvas.drawImage(ImageReader(Image.effect_noise((20, 20), 50)), 0, 0, picture_size, picture_size)
        canvas.drawString(50, 200, text)
        canvas.showPage()
    canvas.save()

make("text", [("Opening page", 0), ("Closing page", 50)])
make("scanned", [("", 400)])
make("mixed", [("Cover", 0), ("", 400), ("Stamp 17", 400), ("", 0), ("", 100)])
make("locked", [("Secret", 0)], encrypt="password")
"""
STOCK = [["City", "Part", ""], ["Oslo", "nut", "5"], ["", r"a\|b", "9<br>10"]]
STOCK_HTML = """<table><caption>Stock</caption><thead><tr><th>City</th><th colspan="2">Part</th></tr></thead><tbody>
<tr><td rowspan="2">Oslo</td><td>nut</td><td>5</td></tr><tr><td>a|b</td><td>9<br>10</td></tr></tbody></table>"""


def fill_with_stock(table):
    table.cell(0, 1).merge(table.cell(0, 2))
    table.cell(1, 0).merge(table.cell(2, 0))
    texts = {(0, 0): "City", (0, 1): "Part", (1, 0): "Oslo", (1, 1): "nut", (1, 2): "5", (2, 1): "a|b", (2, 2): "9\n10"}
    for position, text in texts.items():
        table.cell(*position).text = text


def test_html_from_a_file_and_from_a_server(sandbox, convert, root):
    page = "<meta charset=gbk><style>p{}</style><h1>標題</h1><p><b>bold</b> <a href=/x>link</a><script>no()</script>"
    sandbox.write(f"{root}/a #1.html", page.encode("gbk"))
    expected = "# 標題\n\n**bold** [link](/x)"
    assert sandbox.sdk.util.convert_to_markdown(uri=f"file://{root}/a%20%231.html").data == expected
    assert convert(f"file://{root}/a #1.html") == convert(f"{root}/a #1.html") == expected
    server = sandbox.start(f"exec python3 -m http.server 18431 -b 127.0.0.1 -d {root}")
    try:
        assert wait_for(lambda: convert("http://127.0.0.1:18431/a%20%231.html"), "the server") == expected
        assert "404" in convert("http://127.0.0.1:18431/missing", 400)
    finally:
        sandbox.run(f"kill {server}")


def test_html_tables(convert):
    markdown = convert(data_uri(STOCK_HTML.encode(), "text/html"))
    assert (markdown.split("\n")[0], cells(markdown)) == ("Stock", STOCK)
    facts = convert("data:text/html,<table><tr><th>Born<td>1950<tr><th>Died<td>2020</table>")
    assert cells(facts) == [["", ""], ["Born", "1950"], ["Died", "2020"]]


def test_word(convert):
    document = docx.Document()
    document.add_heading("Report", 1)
    document.add_paragraph().add_run("strong 語").bold = True
    assert convert(data_uri(saved(document))) == "# Report\n\n**strong 語**"
    assert "damaged" in convert(data_uri(saved(document)[:5000]), 400)


def test_word_tables(convert):
    document = docx.Document()
    fill_with_stock(document.add_table(3, 3))
    document.add_paragraph("Between")
    table = document.add_table(3, 2)
    table.cell(0, 0).merge(table.cell(1, 0)).text = "from the header down"
    table.rows[0]._tr.get_or_add_trPr().append(parse_xml(f"<w:tblHeader {nsdecls('w')}/>"))
    inner = table.cell(1, 1).add_table(1, 2)
    inner.cell(0, 0).text, inner.cell(0, 1).text = "x", "y"
    table.cell(2, 1).text = "indented"
    last = table.rows[2]._tr
    last.remove(last.tc_lst[0])
    last.get_or_add_trPr().append(parse_xml(f"<w:gridBefore {nsdecls('w')} w:val='1'/>"))
    first, second = convert(data_uri(saved(document))).split("\n\nBetween\n\n")
    assert cells(first) == STOCK
    nested = "<table><tr><td>x</td><td>y</td></tr></table>"
    assert cells(second) == [["from the header down", ""], ["", nested], ["", "indented"]]


def test_the_editor_views_part_of_a_presentation(sandbox, v1, root):
    deck = pptx.Presentation()
    for title in ("Alpha", "Beta"):
        deck.slides.add_slide(deck.slide_layouts[0]).shapes.title.text = title
        fill_with_stock(deck.slides[-1].shapes.add_table(3, 3, 0, 0, 900_000, 900_000).table)
    sandbox.write(f"{root}/a.pptx", saved(deck))
    output = v1("str_replace_editor", command="view", path=f"{root}/a.pptx", slide_range=[2, 2])["data"]["output"]
    assert ("# Beta" in output, "Alpha" in output, cells(output)) == (True, False, STOCK)


@pytest.fixture(scope="module")
def pdfs(sandbox):
    folder = sandbox.run("mktemp -d").stdout.strip()
    sandbox.run(f"python3 - {folder}", stdin=PDF_MAKER.encode())
    return folder


def test_pdf(sandbox, v1, convert, pdfs):
    reply = sandbox.sdk.util.convert_to_markdown(uri=f"file://{pdfs}/text.pdf")
    assert (reply.data.split(), reply.hint) == (["Opening", "page", "Closing", "page"], None)
    viewed = v1("str_replace_editor", command="view", path=f"{pdfs}/text.pdf", page_range=[2, 2], enable_metadata=True)
    assert (viewed["data"]["output"], viewed["data"]["metadata"]["total_pages"]) == ("Closing page", 2)
    assert "cannot convert" in convert(data_uri(sandbox.read(f"{pdfs}/text.pdf")[:300]), 400)
    assert "password" in convert(f"{pdfs}/locked.pdf", 400)


def test_the_scanned_pages_of_a_pdf_are_named(sandbox, v1, convert, pdfs):
    assert convert(f"{pdfs}/mixed.pdf", field="hint").startswith("Pages 2-3, 5 hold only pictures")
    viewed = v1("str_replace_editor", command="view", path=f"{pdfs}/mixed.pdf", page_range=[1, 2])["data"]["output"]
    assert (viewed.startswith("[Page 2 holds only pictures"), viewed.endswith("Cover")) == (True, True)
    call = {"name": "sandbox_convert_to_markdown", "arguments": {"uri": f"{pdfs}/scanned.pdf"}}
    assert rpc(sandbox.http, "tools/call", **call)["result"]["content"][0]["text"].startswith("Page 1 holds only")


def test_an_epub_from_pandoc(sandbox, convert, root):
    chapters = f"<h1>One</h1><p>Привет</p><h1>Two</h1>{STOCK_HTML}"
    sandbox.run(f"pandoc -f html -M title='A & B' -M author=Ann -o {root}/a.epub", stdin=chapters.encode())
    markdown = convert(f"{root}/a.epub")
    assert markdown.startswith("**Title:** A & B\n\n**Authors:** Ann\n\n")
    assert "# One\n\nПривет\n\n# Two" in markdown
    assert cells(markdown) == STOCK


def test_an_epub_is_read_in_the_order_of_its_spine_unless_it_is_encrypted(convert):
    def book(**more):
        members = {
            "META-INF/container.xml": "<container><rootfile full-path='o/p.opf'/></container>",
            "o/p.opf": "<package><item id='a' href='../a%20語.html'/><item id='b' href='b.html'/>"
            "<itemref idref='b'/><itemref idref='a'/></package>",
            "a 語.html": "<html><head><title/><script src='x'/></head><body><a id='x'/>second</body></html>",
            "o/b.html": "<p>first</p>",
        }
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, content in (members | more).items():
                archive.writestr(name, content)
        return data_uri(buffer.getvalue())

    assert convert(book()) == "first\n\nsecond"
    assert "DRM" in convert(book(**{"META-INF/encryption.xml": "<CipherReference URI='o/b.html'/>"}), 400)


def test_what_cannot_be_converted_says_why(convert, root):
    assert "scheme" in convert("ftp://127.0.0.1/a", 400)
    assert "No such file" in convert(f"file://{root}/missing.pdf", 404)
    assert "not HTML" in convert("file:///bin/true", 400)
    assert "base64" in convert("data:text/html;base64,!", 400)
    assert "limit of 2048" in convert("data:text/html," + "<span>" * 20_000, 400)
    assert convert("data:text/html," + "<span>" * 500 + "deep") == "deep"


def test_an_image_without_markitdown_or_sudo_does_what_it_can_and_names_what_it_lacks(make_sandbox):
    http = make_sandbox(image="sandbox-slim", env={"PATH": "/opt/conda/bin"}).http

    def convert(uri):
        return http.post("/v1/util/convert_to_markdown", json={"uri": uri})

    assert convert("data:text/html,<h2>a</h2>").json()["data"] == "## a"
    assert convert(data_uri(saved(openpyxl.Workbook()))).json()["data"] == "## Sheet"
    reply = convert(data_uri(b"%PDF-1.4"))
    assert (reply.status_code, "pip install" in reply.json()["hint"]) == (503, True)
    for call, fields in {"read": {}, "write": {"content": ""}}.items():
        denied = http.post(f"/v1/file/{call}", json={"file": "/etc/shadow", "sudo": True} | fields).json()
        assert (denied["data"]["error_type"], "has no sudo" in denied["message"]) == ("permission_denied", True)
