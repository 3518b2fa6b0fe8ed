"""Prints a PDF or Office document as JSON with `markdown` and `metadata`. Takes a path and a selection as JSON.

Converters are called by name, because markitdown's own choice passes a damaged document off as plain text.
"""

import importlib
import json
import re
import sys
import types
import zipfile
from typing import Any, BinaryIO

NOT_INSTALLED = 3
MAX_MARKDOWN_CHARS = 16 << 20

Selection = dict[str, Any]
Converted = tuple[str, dict[str, Any]]


def load(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        sys.exit(NOT_INSTALLED)


def convert(converter: str, file: BinaryIO, extension: str) -> str:
    file.seek(0)
    info = load("markitdown").StreamInfo(extension=extension)
    markdown = getattr(load("markitdown.converters"), converter)().convert(file, info).markdown
    return re.sub(r"\n{3,}", "\n\n", markdown).strip()


def part(items: list[str], selection: Selection, field: str) -> list[str]:
    if not selection[field]:
        return items
    first, last = selection[field]
    if not 1 <= first <= len(items) or (last != -1 and last < first):
        sys.exit(f"{field} must start from 1 to {len(items)}, and end no earlier")
    return items[first - 1 : None if last == -1 else last]


def pdf(file: BinaryIO, selection: Selection) -> Converted:
    pages = load("pdfplumber").open(file).pages
    metadata = {"file_type": "pdf", "total_pages": len(pages)}
    if not selection["page_range"]:
        return convert("PdfConverter", file, ".pdf"), metadata
    numbers = part([str(page.page_number) for page in pages], selection, "page_range")
    return "\n\n".join(pages[int(number) - 1].extract_text() for number in numbers), metadata


def word(file: BinaryIO, _: Selection) -> Converted:
    return convert("DocxConverter", file, ".docx"), {"file_type": "docx"}


def excel(file: BinaryIO, selection: Selection) -> Converted:
    # `sheetnames` would also name the sheets that hold only a chart, which markitdown leaves out.
    names = [sheet.title for sheet in load("openpyxl").load_workbook(file, read_only=True).worksheets]
    wanted = selection["sheet_name"]
    if wanted and wanted not in names:
        sys.exit(f"there is no sheet {wanted!r}, only {', '.join(names)}")
    # An empty cell is no "NaN".
    markdown = re.sub(r"(?<=\| )NaN(?= \|)", "", convert("XlsxConverter", file, ".xlsx"))
    sheets = [sheet.strip().split("\n") for sheet in re.split(r"^(?=## )", markdown, flags=re.MULTILINE)[1:]]
    sheets = [lines for name, lines in zip(names, sheets, strict=True) if name == (wanted or name)]
    # After its heading, each sheet has a row of column names and a rule.
    first_row = (selection["row_range"] or [1])[0]
    shown = [lines for lines in sheets if len(lines) - 3 >= first_row] if selection["row_range"] else sheets
    text = "\n\n".join("\n".join(lines[:3] + part(lines[3:], selection, "row_range")) for lines in shown or sheets)
    return text, {"file_type": "xlsx", "total_sheets": len(names), "sheet_names": names}


def powerpoint(file: BinaryIO, selection: Selection) -> Converted:
    slides = re.split(r"(?=<!-- Slide number: \d+ -->)", convert("PptxConverter", file, ".pptx"))[1:]
    return "".join(part(slides, selection, "slide_range")).strip(), {"file_type": "pptx", "total_slides": len(slides)}


def read(file: BinaryIO, selection: Selection) -> Converted:
    if b"%PDF-" in file.read(1024):
        return pdf(file, selection)
    if zipfile.is_zipfile(file):
        folders = {name.split("/")[0] for name in zipfile.ZipFile(file).namelist()}
        for folder, reader in (("word", word), ("xl", excel), ("ppt", powerpoint)):
            if folder in folders:
                return reader(file, selection)
    sys.exit("it is damaged, or is not a PDF, docx, xlsx or pptx file")


def main() -> None:
    # markitdown imports a whole inference runtime to guess formats, which it is never asked to do here.
    sys.modules["magika"] = types.ModuleType("magika")
    output, sys.stdout = sys.stdout, sys.stderr
    try:
        with open(sys.argv[1], "rb") as file:
            markdown, metadata = read(file, json.loads(sys.argv[2]))
    except Exception as error:
        sys.exit(" ".join(f"{type(error).__name__}: {error}".split()))
    if len(markdown) > MAX_MARKDOWN_CHARS:
        sys.exit(f"its text is over the limit of {MAX_MARKDOWN_CHARS} characters")
    json.dump({"markdown": markdown.encode(errors="replace").decode(), "metadata": metadata}, output)


main()
