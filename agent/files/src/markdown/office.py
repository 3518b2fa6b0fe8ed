"""Prints a PDF, Word or PowerPoint document as JSON for `office.rs`. Takes a path, and a selection as JSON.

Converters are called by name, because markitdown's own choice passes a damaged document off as plain text.
Tables are taken out before markitdown sees them, and left as HTML for the agent.
"""

import html
import importlib
import io
import itertools
import json
import re
import sys
import types
import uuid
import zipfile
from typing import Any, BinaryIO

NOT_INSTALLED = 3
MAX_MARKDOWN_CHARS = 16 << 20
# A scanner or a court often stamps a line of real text on the picture of a page.
MAX_STAMP_CHARS = 200
WORD = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
TABLE_MARK = uuid.uuid4().hex
# markitdown has put equations between dollar signs, where Markdown's escapes must not reach.
EQUATION = re.compile(r"(\$\$?)([^$<>\"\\^_]*[\\^_][^$<>\"]*)\1(?!\d)")

Selection = dict[str, Any]
# Markdown, metadata and a hint.
Converted = tuple[str, dict[str, Any], str]

tables: list[str] = []


def load(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        sys.exit(NOT_INSTALLED)


def convert(converter: Any, file: BinaryIO, extension: str) -> str:
    file.seek(0)
    markdown = converter.convert(file, load("markitdown").StreamInfo(extension=extension)).markdown
    return re.sub(r"\n{3,}", "\n\n", markdown).strip()


def set_aside(table: str) -> str:
    """Returns the word that stands for the table meanwhile."""
    tables.append(table)
    return f"{TABLE_MARK}{len(tables) - 1}x"


def part(items: list[Any], selection: Selection, field: str) -> list[Any]:
    if not selection[field]:
        return items
    first, last = selection[field]
    if not 1 <= first <= len(items) or (last != -1 and last < first):
        sys.exit(f"{field} must start from 1 to {len(items)}, and end no earlier")
    return items[first - 1 : None if last == -1 else last]


def is_picture(page: Any) -> bool:
    """Whether a page shows something, and has little or no text to show for it."""
    length = len("".join(page.get_textpage().get_text_bounded().split()))
    if length > MAX_STAMP_CHARS:
        return False
    if length == 0:
        return next(page.get_objects(), None) is not None
    images = (image.get_bounds() for image in page.get_objects([load("pypdfium2.raw").FPDF_PAGEOBJ_IMAGE]))
    covered = sum((right - left) * (top - bottom) for left, bottom, right, top in images)
    return bool(covered > page.get_width() * page.get_height() / 2)


def scan_hint(file: BinaryIO, numbers: list[int]) -> str:
    pdfium = load("pypdfium2")
    try:
        document = pdfium.PdfDocument(file)
        pictures = [number for number in numbers if is_picture(document[number - 1])]
    except pdfium.PdfiumError:
        return ""
    if not pictures:
        return ""
    runs = ([page for _, page in run] for _, run in itertools.groupby(enumerate(pictures), lambda at: at[1] - at[0]))
    pages = ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs)
    subject = f"Pages {pages} hold" if pictures[1:] else f"Page {pages} holds"
    return (
        f"{subject} only pictures, as a scanned document does, and text in a picture is not read. "
        "Use OCR, or make images to look at with `pdftoppm -png`."
    )


def pdf(file: BinaryIO, selection: Selection) -> Converted:
    try:
        pages = load("pdfplumber").open(file).pages
    except Exception as error:
        if "PDFPasswordIncorrect" in repr(error):
            sys.exit("it is protected by a password")
        raise
    numbers = part(list(range(1, len(pages) + 1)), selection, "page_range")
    if selection["page_range"]:
        text = "\n\n".join(pages[number - 1].extract_text() for number in numbers)
    else:
        text = convert(load("markitdown.converters").PdfConverter(), file, ".pdf")
    return text, {"file_type": "pdf", "total_pages": len(pages)}, scan_hint(file, numbers)


def with_whole_rows(file: BinaryIO) -> BinaryIO:
    """Gives a row that starts some columns in an empty cell there, since mammoth would move it to the left."""
    name, source = "word/document.xml", zipfile.ZipFile(file)
    if name not in source.namelist() or b"gridBefore" not in source.read(name):
        return file
    etree = load("lxml.etree")
    root = etree.fromstring(source.read(name), etree.XMLParser(resolve_entities=False))
    for skip in root.findall(f".//{WORD}tr/{WORD}trPr/{WORD}gridBefore"):
        if (columns := skip.get(f"{WORD}val", "0")) != "0":
            cell = etree.Element(f"{WORD}tc")
            etree.SubElement(etree.SubElement(cell, f"{WORD}tcPr"), f"{WORD}gridSpan", {f"{WORD}val": columns})
            skip.getparent().addnext(cell)
    copy = io.BytesIO()
    with zipfile.ZipFile(copy, "w") as archive:
        for member in source.namelist():
            archive.writestr(member, etree.tostring(root) if member == name else source.read(member))
    return copy


def without_tables(page: str) -> str:
    soup = load("bs4").BeautifulSoup(page, "html.parser")
    for table in soup.find_all("table"):
        table["role"] = "table"
    for image in soup.select("table img[src^='data:']"):
        image["src"] = image["src"].split(",")[0] + "..."
    # In Word, unlike HTML, a cell can reach from the header into the body.
    for group in soup.find_all(["thead", "tbody"]):
        group.unwrap()
    for table in [table for table in soup.find_all("table") if not table.find_parent("table")]:
        paragraph = soup.new_tag("p")
        paragraph.string = set_aside(EQUATION.sub(r'<span class="math math-inline">\2</span>', str(table)))
        table.replace_with(paragraph)
    return str(soup)


def word(file: BinaryIO, _: Selection) -> Converted:
    converter = load("markitdown.converters").DocxConverter()
    from_html = converter._html_converter.convert_string
    converter._html_converter.convert_string = lambda page, **options: from_html(without_tables(page), **options)
    return convert(converter, with_whole_rows(file), ".docx"), {"file_type": "docx"}, ""


def slide_table(table: Any, **_: Any) -> str:
    def cell(cell: Any) -> str:
        return "<td>" + ("" if cell.is_spanned else re.sub(r"[\n\v]", "<br>", html.escape(cell.text)))

    rows = "".join("<tr>" + "".join(map(cell, row.cells)) for row in table.rows)
    return "\n" + set_aside(f"<table role=table>{rows}</table>") + "\n"


def powerpoint(file: BinaryIO, selection: Selection) -> Converted:
    converter = load("markitdown.converters").PptxConverter()
    converter._convert_table_to_markdown = slide_table
    slides = re.split(r"(?=<!-- Slide number: \d+ -->)", convert(converter, file, ".pptx"))[1:]
    return "".join(part(slides, selection, "slide_range")), {"file_type": "pptx", "total_slides": len(slides)}, ""


def read(file: BinaryIO, selection: Selection) -> Converted:
    start = file.read(1024)
    if b"%PDF-" in start and not start.startswith(b"PK"):
        return pdf(file, selection)
    if zipfile.is_zipfile(file):
        folders = {name.split("/")[0] for name in zipfile.ZipFile(file).namelist()}
        for folder, reader in (("word", word), ("ppt", powerpoint)):
            if folder in folders:
                return reader(file, selection)
    sys.exit("it is damaged, is protected by a password, or is not a PDF, docx or pptx file")


def main() -> None:
    # markitdown imports a whole inference runtime to guess formats, which it is never asked to do here.
    sys.modules["magika"] = types.ModuleType("magika")
    output, sys.stdout = sys.stdout, sys.stderr
    try:
        with open(sys.argv[1], "rb") as file:
            markdown, metadata, hint = read(file, json.loads(sys.argv[2]))
    except Exception as error:
        sys.exit(" ".join(f"{type(error).__name__}: {error}".split()))
    parts = re.split(rf"{TABLE_MARK}(\d+)x", markdown)
    parts[1::2] = [tables[int(number)] for number in parts[1::2]]
    if sum(map(len, parts)) > MAX_MARKDOWN_CHARS:
        sys.exit(f"its text is over the limit of {MAX_MARKDOWN_CHARS} characters")
    parts = [text.strip().encode(errors="replace").decode() for text in parts]
    json.dump({"parts": parts, "hint": hint or None, "metadata": metadata}, output)


main()
