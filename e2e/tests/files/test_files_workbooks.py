"""A sheet becomes its cells, as a person sees them."""

import io
import zipfile
from datetime import date, datetime, time, timedelta

import openpyxl
import pytest
from openpyxl.utils.datetime import CALENDAR_MAC_1904

from tests.files.documents import cells, data_uri, saved

# A value, its number format, and what Excel shows.
SHOWN = [
    ("NA", "General", "NA"),
    ("None", "General", "None"),
    ("007", "@", "007"),
    ("a|b\n  <c> & é", "General", r"a\|b<br>  <c> & é"),
    (12345678901.25, "General", "12345678901.25"),
    (3.5, "General", "3.5"),
    (123456789012345, "General", "123456789012345"),
    (0, "General", "0"),
    (True, "General", "TRUE"),
    (0.256, "0.0%", "25.6%"),
    (0.5, "0%", "50%"),
    (-1234.5, "#,##0.00", "-1,234.50"),
    (-1234.5, '#,##0.00 "€";(#,##0.00 "€")', "(1,234.50 €)"),
    (1234.5, "[$£-809]#,##0.00", "£1,234.50"),
    (42, "00000", "00042"),
    (date(2024, 3, 5), "yyyy-mm-dd", "2024-03-05"),
    (date(2024, 3, 5), "dd.mm.yyyy", "05.03.2024"),
    (date(2024, 3, 5), "d mmm yyyy", "5 Mar 2024"),
    (datetime(2024, 3, 5, 14, 30), "yyyy-mm-dd hh:mm", "2024-03-05 14:30"),
    (time(9, 5, 7), "hh:mm:ss", "09:05:07"),
    (timedelta(hours=36, minutes=5), "[h]:mm", "36:05"),
    ("=0.1+0.2", "General", "0.3"),
    ("=1/4", "0%", "25%"),
    ("=1/0", "General", "#DIV/0!"),
    ('="a"&"b"', "General", "ab"),
]
FORMATS = ["xlsx", "xls", "ods"]


@pytest.fixture(scope="module")
def books(sandbox):
    """One workbook from openpyxl, as `made.xlsx`, and as LibreOffice saves it in each format."""
    book = openpyxl.Workbook()
    book.active.title = "Values"
    for row, (value, code, _) in enumerate(SHOWN, 1):
        book.active.cell(row, 1, value).number_format = code
    book.active["A1"].comment = openpyxl.comments.Comment("not a value", "someone")
    sheet = book.create_sheet("Stock & more")
    for number, row in enumerate((["City", None, "N"], ["Oslo", "nut", 5], [None, "bolt", 9], ["Lima", 1, 1]), 3):
        for column, value in enumerate(row, 2):
            sheet.cell(number, column, value)
    sheet.merge_cells("B3:C3")
    sheet.merge_cells("B4:B5")
    folder = sandbox.run("mktemp -d").stdout.strip()
    sandbox.write(f"{folder}/made.xlsx", saved(book))
    office = f"soffice --headless -env:UserInstallation=file://{folder}/profile"
    for kind in FORMATS:
        sandbox.run(f"{office} --convert-to {kind} --outdir {folder}/saved {folder}/made.xlsx")
    return folder


def sheets(markdown):
    return {text.split("\n")[0]: cells(text) for text in f"\n{markdown}".split("\n## ")[1:]}


@pytest.mark.parametrize("kind", FORMATS)
def test_cells_are_shown_as_a_person_sees_them(sandbox, convert, books, kind):
    assert sheets(convert(data_uri(sandbox.read(f"{books}/saved/made.{kind}")))) == {
        "Values": [[shown] for *_, shown in SHOWN],
        "Stock & more": [["City", "", "N"], ["Oslo", "nut", "5"], ["", "bolt", "9"], ["Lima", "1", "1"]],
    }


@pytest.mark.parametrize("kind", FORMATS)
def test_the_editor_views_part_of_a_workbook(v1, books, kind):
    def view(status=200, **selection):
        return v1("str_replace_editor", status, command="view", path=f"{books}/saved/made.{kind}", **selection)

    viewed = view(sheet_name="Stock & more", row_range=[2, 2], enable_metadata=True)["data"]
    assert viewed["output"] == "## Stock & more\n| City |  | N |\n| --- | --- | --- |\n|  | bolt | 9 |"
    assert viewed["metadata"] == {"file_type": kind, "total_sheets": 2, "sheet_names": ["Values", "Stock & more"]}
    assert sheets(view(row_range=[len(SHOWN) - 1, -1])["data"]["output"]) == {"Values": [["NA"], ["ab"]]}
    assert "from 1 to 3" in view(400, sheet_name="Stock & more", row_range=[4, 5])["message"]
    assert "only Values, Stock & more" in view(400, sheet_name="Other")["message"]


def test_a_formula_that_was_never_calculated_is_shown_as_typed(convert, books):
    expected = [[value if str(value).startswith("=") else shown] for value, _, shown in SHOWN]
    assert sheets(convert(f"{books}/made.xlsx"))["Values"] == expected
    assert "without a value" in convert(f"{books}/made.xlsx", field="hint")
    assert convert(f"{books}/saved/made.xlsx", field="hint") is None


def test_what_only_excel_saves(convert):
    book = openpyxl.Workbook()
    book.epoch = CALENDAR_MAC_1904
    book.active.append([date(2024, 3, 5), 1234567890123456, 0.1 + 0.7, 1e-12])
    # Excel's "Short Date", which follows the reader's country.
    book.active["A1"].number_format = "mm-dd-yy"
    book.create_chartsheet("Chart").add_chart(openpyxl.chart.BarChart())
    far = book.create_sheet("Far")
    far["A1"], far["XFD1048576"] = "first", "last"
    found = sheets(convert(data_uri(saved(book))))
    assert found.pop("Far")[::4] == [["first", "", "", "", ""], ["", "", "", "", "last"]]
    assert found == {"Sheet": [["2024-03-05", "1234567890123456", "0.8", "1E-12"]]}


def rewritten(book, name, change):
    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(saved(book))) as old, zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as new:
        for member in old.namelist():
            new.writestr(member, change(old.read(member)) if member == name else old.read(member))
    return buffer.getvalue()


def test_a_view_reads_no_further_than_it_shows(sandbox, v1, convert, root):
    book = openpyxl.Workbook()
    for number in range(2000):
        book.active.append([number, "x" * 100])
    sandbox.write(f"{root}/a.xlsx", rewritten(book, "xl/worksheets/sheet1.xml", lambda xml: xml[:-500]))
    assert "damaged" in convert(f"{root}/a.xlsx", 400)
    viewed = v1("str_replace_editor", command="view", path=f"{root}/a.xlsx", row_range=[5, 6])["data"]["output"]
    assert [row[0] for row in cells(viewed)] == ["0", "5", "6"]
    assert "clipped" in v1("str_replace_editor", command="view", path=f"{root}/a.xlsx")["data"]["output"]


def test_a_workbook_that_unpacks_to_too_much_is_refused(convert):
    swollen = rewritten(openpyxl.Workbook(), "xl/styles.xml", lambda xml: xml + b" " * (32 << 20))
    assert "limit of 32 MiB" in convert(data_uri(swollen), 400)


@pytest.mark.parametrize("export", ["a\tb\n1\t2\n", "<table><tr><td>a<td>b<tr><td>1<td>2</table>"])
def test_text_that_is_named_as_a_workbook(sandbox, convert, root, export):
    sandbox.write(f"{root}/a.xls", export)
    sandbox.write(f"{root}/a.xlsx", export)
    assert cells(convert(f"{root}/a.xls")) == [["a", "b"], ["1", "2"]]
    assert "no xlsx file" in convert(f"{root}/a.xlsx", 400)
