"""What a long result keeps and where its rest is, pictures, and the core set's file tools."""

import io
import os
import re

import pytest
from PIL import Image

from tests.tools import clients

NUMBERS = "".join(f"{number}\n" for number in range(1, 100_001))


@pytest.mark.parametrize("tool", ["run_command", "shell_run"])
def test_a_long_output_keeps_both_ends_and_is_saved_whole(sandbox, tools, tool):
    result = tools(tool, command="seq 100000")
    shown = result.json()["stdout"] if tool == "shell_run" else result.texts[0]
    assert re.match(r"1\n2\n.*characters truncated.*99999\n100000\n", shown, re.DOTALL)
    assert 25_000 < len(result.text) <= 30_000
    assert sandbox.read(re.search(r"/\S+\.txt", result.texts[1])[0]).decode().startswith(NUMBERS)


def test_a_caller_can_raise_the_bound_and_rest_has_none(sandbox, tools):
    bridged = sandbox.http.post("/v1/mcp/sandbox/tools/shell_run", json={"command": "seq 100000"}).json()["data"]
    for result in (
        tools("shell_run", command="seq 100000", max_chars=10**6),
        clients.script(sandbox.http, "?max_chars=0")("shell_run", command="seq 100000"),
        clients.Result(bridged),
    ):
        assert (len(result.texts), result.json()["stdout"]) == (1, NUMBERS)
    assert len(clients.script(sandbox.http, "?max_chars=5000")("shell_run", command="seq 100000").text) <= 5000
    whole = tools("sandbox_execute_bash", cmd="seq 20000", truncate=False, new_session=True).json()["output"]
    assert whole.split() == NUMBERS.split()[:20_000]


def test_following_the_notes_reads_a_long_file_whole(sandbox, tools, folder):
    path, lines = f"{folder}/long", [f'"{number}"\t語' for number in range(9000)]
    sandbox.write(path, "\n".join(lines) + "\n")

    read, text = [], "start_line=1"
    while rest := re.search(r"start_line=(\d+)", text):
        text = tools("read_file", path=path, start_line=int(rest[1])).text
        read += re.findall(r"^(\d+)\t(.*)$", text, re.MULTILINE)
    assert read == [(str(number), line) for number, line in enumerate(lines, 1)]

    *read, hint = tools("fs_read", path=path).text.split("\n")
    while rest := re.search(r"start_line=(\d+)", hint):
        page = tools("sandbox_file_operations", action="read", path=path, start_line=int(rest[1])).json()
        read, hint = read + page["content"].splitlines(), page.get("hint", "")
    assert read == lines


def test_a_range_is_read_from_a_file_too_large_to_load(sandbox, tools, folder):
    sandbox.run(f"yes {'x' * 99} | head -n 180000 >{folder}/large; echo last >>{folder}/large")
    assert tools("read_file", path=f"{folder}/large", start_line=180_001).text == "180001\tlast\n"
    assert "read on with start_line=" in tools("read_file", path=f"{folder}/large").text
    sandbox.run(f"yes '' | head -n 3000 | cat - {folder}/large >{folder}/blank")
    assert tools("read_file", path=f"{folder}/blank").text.endswith("read on with start_line=2001]")


def test_an_edit_returns_the_lines_around_it(sandbox, tools, folder):
    path = f"{folder}/long"
    sandbox.write(path, NUMBERS)
    old = tools("sandbox_str_replace_editor", command="str_replace", path=path, old_str="\n5000\n", new_str="\nnew\n")
    core = tools("edit_file", path=path, old_text="\nnew\n", new_text="\nnewer\n")
    for text, word in [(old.json()["output"], "new"), (core.text, "newer")]:
        assert f"4999\t4999\n  5000\t{word}\n" in text
    assert len(old.text) < 1000
    assert sandbox.read(path).decode() == NUMBERS.replace("\n5000\n", "\nnewer\n")
    ambiguous = tools("edit_file", path=path, old_text="9999\n", new_text="")
    assert (ambiguous.failed, "replace_all" in ambiguous.text) == (True, True)


def test_a_file_in_an_older_encoding_is_read_and_edited_in_it(sandbox, tools, folder):
    file = {"path": f"{folder}/city", "encoding": "windows-1251"}
    sandbox.write(file["path"], "city=Уфа\n".encode("cp1251"))
    assert tools("read_file", **file).text == "1\tcity=Уфа\n"
    assert not tools("edit_file", **file, old_text="city", new_text="город").failed
    assert sandbox.read(file["path"]) == "город=Уфа\n".encode("cp1251")


def test_files_are_found_by_content_and_by_name(tools, folder):
    for name in ("src/a.py", "src/deep/b.py", "c.txt", "node_modules/d.py"):
        tools("write_file", path=f"{folder}/{name}", text="one\nNeedle\n" if "node" not in name else "")
    found = tools("search_files", path=folder, pattern="(?i)needle", glob="*.py").text
    assert found == f"{folder}/src/a.py:2:Needle\n{folder}/src/deep/b.py:2:Needle"
    assert tools("search_files", path=folder, glob="*.py").text == f"{folder}/src/a.py\n{folder}/src/deep/b.py"
    assert tools("search_files", path=folder, pattern="absent").text == "[no matches]"
    assert f"{folder}/src/deep/" in tools("read_file", path=folder).text


def test_a_command_runs_where_it_is_told_and_a_misspelt_argument_is_named(tools):
    assert tools("shell_run", command="pwd", cwd="/tmp").json()["stdout"] == "/tmp\n"
    assert tools("run_command", command="pwd; echo b >&2; echo c", cwd="/tmp").text == "/tmp\nb\nc\n[exit code 0]"
    misspelt = tools("shell_run", command="pwd", workdir="/tmp", unused=None)
    assert (
        misspelt.texts[1] == "This tool does not know `workdir`, which had no effect. It takes command, cwd, timeout."
    )


PNG_IN_JAVASCRIPT = "require('fs').readFileSync('/tmp/tools-dot.png')"
PLOT = "import matplotlib.pyplot as plt; plt.plot([1, 2]); plt.show()"


def saved(image, image_format, **options):
    image.save(file := io.BytesIO(), image_format, **options)
    return file.getvalue()


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        ("execute_python", {"code": PLOT}),
        ("sandbox_execute_code", {"code": "from PIL import Image; Image.new('RGB', (40, 40))"}),
        ("execute_r", {"code": "plot(1:3)"}),
        ("execute_java", {"code": "display(new java.awt.image.BufferedImage(40, 40, 1));"}),
        ("run_code", {"code": PNG_IN_JAVASCRIPT, "language": "javascript"}),
    ],
)
def test_a_picture_from_any_kernel_is_an_image(sandbox, tools, tool, arguments):
    sandbox.write("/tmp/tools-dot.png", saved(Image.new("RGB", (40, 40)), "PNG"))
    result = tools(tool, **arguments)
    assert [image.width >= 40 for image in result.images] == [True], result
    assert len(result.text) < 1000


def test_plain_python_shows_its_plots_too(make_sandbox):
    result = clients.script(make_sandbox(env={"AIO_CODE_BACKEND": "native"}).http)("execute_python", code=PLOT)
    assert len(result.images) == 1, result


def test_too_many_pictures_and_one_that_is_no_bitmap_are_told_of(tools):
    code = "from PIL import Image; from IPython.display import SVG\nfor _ in range(12): display(Image.new('L', (9, 9)))"
    result = tools("run_code", code=code + "\nSVG('<svg xmlns=\"http://www.w3.org/2000/svg\"/>')")
    assert len(result.images) == 10
    assert "first 10 of 12" in result.text
    assert "SVG" in result.texts[1]


@pytest.mark.parametrize(
    ("tool", "arguments", "image_format"),
    [
        ("read_file", {}, "PNG"),
        ("read_file", {}, "BMP"),
        ("fs_read", {}, "JPEG"),
        ("sandbox_file_operations", {"action": "read"}, "WEBP"),
        ("sandbox_str_replace_editor", {"command": "view"}, "GIF"),
    ],
)
def test_an_image_file_is_seen_and_scaled_whatever_its_name(sandbox, tools, folder, tool, arguments, image_format):
    sandbox.write(f"{folder}/picture.dat", saved(Image.new("RGB", (3136, 40), "red"), image_format))
    result = tools(tool, path=f"{folder}/picture.dat", **arguments)
    [image] = result.images
    assert (result.failed, image.size) == (False, (1568, 20))
    assert image.convert("RGB").getpixel((9, 9)) == pytest.approx((255, 0, 0), abs=9)
    assert "3136x40" in result.text


def test_a_photo_is_upright_and_a_damaged_image_is_an_error(sandbox, tools, folder):
    turned = Image.Exif()
    turned[0x0112] = 6
    sandbox.write(f"{folder}/photo.jpg", saved(Image.new("RGB", (60, 20)), "JPEG", exif=turned))
    assert tools("read_file", path=f"{folder}/photo.jpg").images[0].size == (20, 60)
    sandbox.write(f"{folder}/cut.png", saved(Image.frombytes("L", (99, 99), os.urandom(99 * 99)), "PNG")[:5000])
    result = tools("read_file", path=f"{folder}/cut.png")
    assert (result.failed, result.images, "cannot be shown" in result.text) == (True, [], True)
    sandbox.write(f"{folder}/cars.txt", "BMW and others\n")
    assert tools("read_file", path=f"{folder}/cars.txt").text == "1\tBMW and others\n"
