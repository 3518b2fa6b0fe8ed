"""The document and data tools of the full image work for its user."""

import json
import re

from harness import ROOT

REPORT_MAKER = """
import docx
document = docx.Document()
document.add_heading("Quarterly report", 1)
document.add_paragraph("Grüße aus 東京")
document.save("a.docx")
"""
DATA_WORK = """
import pandas, plotly.express, pyarrow.parquet
pandas.DataFrame({"city": ["Oslo", "Lima"], "n": [5, 9]}).to_parquet("a.parquet")
print(pyarrow.parquet.read_table("a.parquet")["n"].to_pylist())
print("Lima" in plotly.express.bar(pandas.read_parquet("a.parquet"), x="city", y="n").to_html())
"""
# Boxes look the same for any two words of one script and length, and matplotlib warns of each.
CHARTS = """
import io, warnings
import matplotlib.pyplot as plt, seaborn
warnings.filterwarnings("error", "Glyph")

def picture(label, kind="rgba"):
    figure, axes = plt.subplots(figsize=(2, 2))
    axes.bar([label], [1])
    axes.set_title(label, weight="bold")
    figure.savefig(buffer := io.BytesIO(), format=kind)
    plt.close()
    return buffer.getvalue()

words = [("北京", "東京"), ("서울", "부산"), ("すし", "そば"), ("Київ", "Одес"), ("עיר", "כפר"), ("مصر", "قطر")]
for restyle in (lambda: None, seaborn.set_theme, lambda: plt.rc("font", family="Liberation Serif")):
    restyle()
    print(all(picture(one) != picture(other) for one, other in words))
open("a.pdf", "wb").write(picture("北京 서울", "pdf"))
"""
INSTALLED = """
import importlib.metadata, json, sysconfig
found = importlib.metadata.distributions(path=[sysconfig.get_path("purelib")])
print(json.dumps({each.name: each.version for each in found if "pip" in (each.read_text("INSTALLER") or "")}))
"""


def test_a_docx_converts_to_pdf(sandbox, root):
    sandbox.write(f"{root}/make.py", REPORT_MAKER)
    sandbox.run(f"cd {root}; python make.py && soffice --headless --convert-to pdf a.docx", timeout=280)
    user, *text = sandbox.bash(f"stat -c %u {root}/a.pdf; pdftotext {root}/a.pdf -").split()
    assert (user, text) == ("1000", ["Quarterly", "report", "Grüße", "aus", "東京"])


def test_pandoc_makes_a_docx(sandbox, convert, root):
    markdown = "# Title\n\n| a | $x_{1}$ |\n| --- | --- |\n| **1** | 2 |"
    sandbox.run(f"pandoc -o {root}/a.docx", stdin=markdown.encode())
    assert convert(f"{root}/a.docx") == markdown


def test_the_data_packages_work(sandbox, root):
    assert sandbox.run(f"cd {root}; python -", stdin=DATA_WORK.encode()).stdout == "[5, 9]\nTrue\n"


def test_charts_draw_the_labels_of_other_scripts_in_any_style(sandbox, root):
    drawn = sandbox.run(f"cd {root}; python -", stdin=CHARTS.encode(), timeout=280)
    assert (drawn.stdout.split(), "findfont" in drawn.stderr) == (["True"] * 3, False)
    assert {"北京", "서울"} <= set(sandbox.run(f"pdftotext {root}/a.pdf -").stdout.split())


def test_every_python_package_is_the_one_in_the_lock(sandbox):
    def normalized(versions):
        return {(re.sub(r"[-_.]+", "-", name).lower(), version) for name, version in versions}

    locks = "\n".join((ROOT / f"docker/packages/{name}.pip").read_text() for name in ("slim", "full", "extra"))
    installed = json.loads(sandbox.run("python -", stdin=INSTALLED.encode()).stdout)
    assert normalized(installed.items()) == normalized(re.findall(r"^([\w.-]+)==(\S+)", locks, re.MULTILINE))
