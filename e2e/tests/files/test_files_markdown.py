"""Documents as Markdown."""

import base64
import io

import docx
import openpyxl
import pptx
import pytest

from harness import wait_for

PDF_MAKER = """
import sys
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
with PdfPages(sys.argv[1]) as pdf:
    for text in ("Opening page", "Closing page"):
        figure = Figure()
        figure.text(0.1, 0.5, text)
        pdf.savefig(figure)
"""


@pytest.fixture
def convert(sandbox):
    def call(uri, status=200):
        reply = sandbox.http.post("/v1/util/convert_to_markdown", json={"uri": uri})
        assert reply.status_code == status, reply.text
        return reply.json()["data" if status == 200 else "message"]

    return call


def saved(document):
    buffer = io.BytesIO()
    document.save(buffer)
    return buffer.getvalue()


def data_uri(content, media_type="application/octet-stream"):
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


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


@pytest.mark.parametrize(("separator", "encoding"), [(",", "utf-8-sig"), (";", "cp1252"), ("\t", "utf-16")])
def test_csv_as_spreadsheets_save_it(convert, separator, encoding):
    text = f'name{separator}note\r\ncafé{separator}"a|b, c\r\nd"\r\n'
    assert (
        convert(data_uri(text.encode(encoding), "text/csv"))
        == "| name | note |\n| --- | --- |\n| café | a\\|b, c<br>d |"
    )


def test_word(convert):
    document = docx.Document()
    document.add_heading("Report", 1)
    document.add_paragraph().add_run("strong 語").bold = True
    assert convert(data_uri(saved(document))) == "# Report\n\n**strong 語**"
    assert "damaged" in convert(data_uri(saved(document)[:5000]), 400)


def test_the_editor_views_part_of_a_workbook(sandbox, root):
    book = openpyxl.Workbook()
    book.active.append(["first"])
    book.create_chartsheet("Chart").add_chart(openpyxl.chart.BarChart())
    sheet = book.create_sheet("Sales")
    for row in (["city", "note"], ["Oslo", "x"], ["Lima", None], ["Pune", "z"]):
        sheet.append(row)
    sandbox.write(f"{root}/a.xlsx", saved(book))
    selection = {"sheet_name": "Sales", "row_range": [2, 2], "enable_metadata": True}
    viewed = sandbox.sdk.file.str_replace_editor(command="view", path=f"{root}/a.xlsx", **selection).data
    assert viewed.output == "## Sales\n| city | note |\n| --- | --- |\n| Lima |  |"
    assert viewed.metadata["sheet_names"] == ["Sheet", "Sales"]


def test_the_editor_views_part_of_a_presentation(sandbox, v1, root):
    deck = pptx.Presentation()
    for title in ("Alpha", "Beta"):
        deck.slides.add_slide(deck.slide_layouts[0]).shapes.title.text = title
    sandbox.write(f"{root}/a.pptx", saved(deck))
    output = v1("str_replace_editor", command="view", path=f"{root}/a.pptx", slide_range=[2, 2])["data"]["output"]
    assert ("# Beta" in output, "Alpha" in output) == (True, False)


def test_pdf(sandbox, v1, convert, root):
    sandbox.run(f"python3 - {root}/a.pdf", stdin=PDF_MAKER.encode())
    assert convert(f"file://{root}/a.pdf").split() == ["Opening", "page", "Closing", "page"]
    viewed = v1("str_replace_editor", command="view", path=f"{root}/a.pdf", page_range=[2, 2], enable_metadata=True)
    assert (viewed["data"]["output"], viewed["data"]["metadata"]["total_pages"]) == ("Closing page", 2)
    assert "cannot convert" in convert(data_uri(sandbox.read(f"{root}/a.pdf")[:300]), 400)


def test_what_cannot_be_converted_says_why(convert, root):
    assert "scheme" in convert("ftp://127.0.0.1/a", 400)
    assert "No such file" in convert(f"file://{root}/missing.pdf", 404)
    assert "not HTML" in convert("file:///bin/true", 400)
    assert "base64" in convert("data:text/html;base64,!", 400)
    assert "limit of 512" in convert("data:text/html," + "<span>" * 20_000, 400)
    assert convert("data:text/html," + "<span>" * 500 + "deep") == "deep"


def test_an_image_without_markitdown_converts_html_and_names_the_remedy(make_sandbox):
    http = make_sandbox(image="sandbox-slim").http
    assert http.post("/v1/util/convert_to_markdown", json={"uri": "data:text/html,<h2>a</h2>"}).json()["data"] == "## a"
    reply = http.post("/v1/util/convert_to_markdown", json={"uri": data_uri(b"%PDF-1.4")})
    assert (reply.status_code, "pip install" in reply.json()["hint"]) == (503, True)
