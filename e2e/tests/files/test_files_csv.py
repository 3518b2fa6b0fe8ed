"""CSV and text, as people in different countries save them."""

import pytest

from tests.files.documents import cells, data_uri

TEXTS = {
    "cp1251": "город\r\nМосква",
    "cp1250": "město\r\nPříliš žluťoučký kůň",
    "cp1252": "Straße\r\nMüller – 5 €",
    "cp1253": "πόλη\r\nΘεσσαλονίκη",
    "shift_jis": "名前\r\n東京の会社です",
    "gbk": "城市\r\n北京市海淀区",
    "big5": "城市\r\n臺北市信義區",
    "euc_kr": "도시\r\n서울특별시",
}


def csv_uri(text, encoding="utf-8"):
    return data_uri(text.encode(encoding), "text/csv")


@pytest.mark.parametrize(("separator", "encoding"), [(",", "utf-8-sig"), (";", "cp1252"), ("\t", "utf-16")])
def test_csv_as_spreadsheets_save_it(convert, separator, encoding):
    text = f'name{separator}note\r\ncafé{separator}"a|b, c\r\nd"\r\n'
    assert convert(csv_uri(text, encoding)) == "| name | note |\n| --- | --- |\n| café | a\\|b, c<br>d |"


@pytest.mark.parametrize(("encoding", "text"), TEXTS.items(), ids=list(TEXTS))
def test_an_encoding_is_found_in_every_text_format(convert, encoding, text):
    assert cells(convert(csv_uri(text, encoding))) == [[line] for line in text.split("\r\n")]
    assert convert(data_uri(text.encode(encoding), "text/plain")) == text
    assert convert(data_uri(f"<p>{text}".encode(encoding), "text/html")) == text.replace("\r\n", " ")
    assert "guessed" in convert(csv_uri(text, encoding), field="hint")


def test_the_caller_can_name_the_encoding(convert):
    assert convert(data_uri("¤".encode("latin-1"), "text/plain;charset=utf-8"), encoding="iso-8859-15") == "€"
    unmarked = csv_uri("a,b", "utf-16-le")
    assert "utf-16le" in convert(unmarked, 400)
    assert cells(convert(unmarked, encoding="UTF-16LE")) == [["a", "b"]]
    assert convert(csv_uri("é"), field="hint") is None
    assert "not UTF-8" in convert(csv_uri("é", "cp1252"), field="hint", encoding="utf-8")
    assert "windows-1251" in convert(unmarked, 400, encoding="russian")


@pytest.mark.parametrize(
    ("text", "title", "rows"),
    [
        ("Report\nname;amount\nAnna;12,5", "Report", [["name", "amount"], ["Anna", "12,5"]]),
        ("Report, 2024\nBy A, B\n\nn;v\nAnna;12,5", "Report, 2024\n\nBy A, B", [["n", "v"], ["Anna", "12,5"]]),
        ("Report;;\r\n;;\r\na;b;c\r\n1;2;3\r\n;;\r\n", "Report", [["a", "b", "c"], ["1", "2", "3"]]),
        ("Report\nname,age\nAnna,5\nTotal", "Report", [["name", "age"], ["Anna", "5"], ["Total", ""]]),
        ("\ufeffsep=:\r\na:b,c\r\n1:2,3", "", [["a", "b,c"], ["1", "2,3"]]),
        ("1,5;2,5\n3,5;4,5", "", [["1,5", "2,5"], ["3,5", "4,5"]]),
        ("amount\n12,5\n3,75", "", [["amount"], ["12,5"], ["3,75"]]),
        ("note\nyes, and no\nmaybe", "", [["note"], ["yes, and no"], ["maybe"]]),
        ("id,tags\n1,a;b;c\n2,d;e;f", "", [["id", "tags"], ["1", "a;b;c"], ["2", "d;e;f"]]),
        ('"a;b","c;d"\n"e;f","g;h"', "", [["a;b", "c;d"], ["e;f", "g;h"]]),
        ("a|b\r007|NA\r\x1a", "", [["a", "b"], ["007", "NA"]]),
        ("a,b\n1,2,3\n4", "", [["a", "b", ""], ["1", "2", "3"], ["4", "", ""]]),
        ('a, "b, ""c"", d"\n5" disk, ""', "", [["a", 'b, "c", d'], ['5" disk', ""]]),
        ("", "", []),
    ],
)
def test_dialects(convert, text, title, rows):
    markdown = convert(csv_uri(text))
    assert (markdown.split("|")[0].strip(), cells(markdown)) == (title, rows)


def test_a_quote_that_is_never_closed_is_pointed_out(convert):
    assert "on line 3 is never closed" in convert(csv_uri('sep=,\na,b\n1,"x\n2,y\n'), field="hint")
