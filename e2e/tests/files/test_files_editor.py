"""An edit changes the matched bytes and nothing else."""

from concurrent.futures import ThreadPoolExecutor

import pytest


@pytest.fixture
def edit(sandbox):
    return lambda command, path, **fields: (
        sandbox.sdk.file.str_replace_editor(command=command, path=path, **fields).data
    )


def test_create_view_edit_and_undo(sandbox, edit, root):
    path = f"{root}/src/a.py"
    assert not edit("create", path, file_text="one\n\ttwo\n").prev_exist
    assert edit("view", path).output.split("\n")[1:] == ["     1\tone", "     2\t\ttwo", ""]
    assert edit("view", path, view_range=[2, -1]).output.split("\n")[1:] == ["     2\t\ttwo", ""]
    replaced = edit("str_replace", path, old_str="one", new_str="1", replace_mode=None)
    assert (replaced.old_content, replaced.new_content) == ("one\n\ttwo\n", "1\n\ttwo\n")
    assert edit("insert", path, insert_line=0, new_str="top").new_content == "top\n1\n\ttwo\n"
    assert edit("str_replace", path, old_str="\ttwo\n").new_content == "top\n1\n"
    undone = [edit("undo_edit", path).new_content for _ in range(4)]
    assert undone == ["top\n1\n\ttwo\n", "1\n\ttwo\n", "one\n\ttwo\n", "one\n\ttwo\n"]
    assert sandbox.read(path) == b"one\n\ttwo\n"


def test_refusals_use_the_phrases_that_clients_match(sandbox, v1, v2, root):
    path = f"{root}/f"
    sandbox.write(path, "x\nx\n")
    refusals = {
        "does not exist": {"command": "view", "path": f"{root}/missing"},
        "did not appear": {"command": "str_replace", "old_str": "y"},
        "Multiple occurrences of old_str in lines [1, 2]": {"command": "str_replace", "old_str": "x"},
        "already exists": {"command": "create", "file_text": ""},
        "No edit history": {"command": "undo_edit"},
        "old_str is empty": {"command": "str_replace", "old_str": "", "replace_mode": "ALL"},
        "new_str is required": {"command": "insert", "insert_line": 0},
        "from 0 to 2": {"command": "insert", "insert_line": 9, "new_str": ""},
        "view_range": {"command": "view", "view_range": [0, 1]},
    }
    for phrase, fields in refusals.items():
        assert phrase in v1("str_replace_editor", 400, **{"path": path} | fields)["message"]
    messages = [v2("edit", 400, command="str_replace", path=path, old_str=old)["message"] for old in "yx"]
    assert messages == ["old_str not found in file", "old_str has multiple occurrences; replace_mode is required"]
    assert "/v2/fs/read" in v2("edit", 400, command="view", path=path)["message"]
    assert "/v2/fs/write" in v2("edit", 400, command="create", path=path)["message"]
    assert sandbox.read(path) == b"x\nx\n"


@pytest.mark.parametrize("encoding", ["latin-1", "utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_one_character_changes_however_the_file_was_saved(sandbox, v1, v2, root, encoding, end):
    saved, path = f"café \t{end}debug = 0", f"{root}/f"
    sandbox.write(path, saved.encode(encoding))
    v2("edit", command="str_replace", path=path, old_str="0", new_str="1")
    v1("replace", file=path, old_str="= 1", new_str="= 12")
    assert sandbox.read(path) == saved.replace("0", "12").encode(encoding)
    assert v2("grep", path=path, pattern="debug = 12$")["match_count"] == 1


def test_what_an_old_encoding_cannot_safely_take_is_refused(sandbox, v2, root):
    # The second byte of this character is a backslash.
    files = {
        "latin": (b"caf\xe9 0", "0", "語"),
        "sjis": ("表".encode("shift-jis"), "\\", "/"),
        "stray": ("café".encode() + b"\xff", "café", "tea"),
        "stray, as shown": ("café ".encode() + b"\xe9", "cafÃ©", "thè"),
        "bin": (b"\xff\0a", "a", ""),
    }
    for name, (saved, old, new) in files.items():
        sandbox.write(f"{root}/{name}", saved)
        refusal = v2("edit", 422, command="str_replace", path=f"{root}/{name}", old_str=old, new_str=new)
        assert (refusal["error_type"], sandbox.read(f"{root}/{name}")) == ("decode_error", saved)


@pytest.mark.parametrize(
    ("encoding", "text", "old", "new"),
    [("cp1251", "город Москва", "Москва", "Тверь"), ("shift_jis", "これは東京の表です", "東京", "大阪")],
)
def test_an_old_encoding_is_found_and_kept(sandbox, v1, edit, root, encoding, text, old, new):
    path = f"{root}/f"
    sandbox.write(path, text.encode(encoding))
    assert text in edit("view", path).output
    assert v1("search", file=path, regex=old)["data"]["matches"] == [text]
    edit("str_replace", path, old_str=old, new_str=new)
    assert sandbox.read(path) == text.replace(old, new).encode(encoding)


def test_a_named_encoding_lets_an_edit_write_any_of_its_characters(sandbox, v1, v2, root):
    insertion = {"command": "insert", "path": f"{root}/f", "insert_line": 1, "new_str": "Ёж"}
    sandbox.write(f"{root}/f", "город Москва\n".encode("cp1251"))
    assert "perhaps windows-1251" in v2("edit", 422, **insertion)["message"]
    assert "not UTF-8" in v2("edit", 422, encoding="utf-8", **insertion)["message"]
    assert "has no '語'" in v2("edit", 422, encoding="cp1251", **insertion | {"new_str": "語"})["message"]
    assert v1("str_replace_editor", encoding="cp1251", **insertion)["success"]
    assert sandbox.read(f"{root}/f") == "город Москва\nЁж\n".encode("cp1251")


def test_lines_copied_from_a_crlf_file_match_and_it_keeps_its_line_ends(sandbox, v2, edit, root):
    path = f"{root}/f"
    sandbox.write(path, "a\r\nb\r\nc\r\n")
    edit("str_replace", path, old_str=v2("read", path=path, start_line=0, end_line=2)["content"], new_str="1\n2\n3")
    viewed = "\n".join(line.split("\t")[1] for line in edit("view", path, view_range=[3, 4]).output.split("\n")[1:3])
    edit("str_replace", path, old_str=viewed, new_str="x\ny")
    edit("insert", path, insert_line=1, new_str="i\nj")
    assert sandbox.read(path) == b"1\r\ni\r\nj\r\n2\r\nx\r\ny\r\n"
    edit("str_replace", path, old_str="\r\n", new_str="\n", replace_mode="ALL")
    assert sandbox.read(path) == b"1\ni\nj\n2\nx\ny\n"


def test_mixed_line_ends_stay_as_they_are(sandbox, edit, root):
    for old, new, expected in [
        ("a\r\nb\nc", "a\r\nb\nX", b"a\r\nb\nX\n"),
        ("a\nb\nc", "a\nb\nX", b"a\r\nb\nX\n"),
        ("a\nb\nc", "a\nnew\nb\nc", b"a\r\nnew\r\nb\nc\n"),
    ]:
        sandbox.write(f"{root}/f", "a\r\nb\nc\n")
        edit("str_replace", f"{root}/f", old_str=old, new_str=new)
        assert sandbox.read(f"{root}/f") == expected


def test_mode_and_links_survive_every_kind_of_write(sandbox, v1, v2, root):
    sandbox.run(f"cd {root}; echo 'echo 0' >script; chmod 750 script; ln -s script soft; ln script hard")
    path = f"{root}/soft"
    writes = [
        lambda: v2("edit", command="str_replace", path=path, old_str="0", new_str="1"),
        lambda: v1("replace", file=path, old_str="1", new_str="2"),
        lambda: v2("write", path=path, content="echo 3"),
        lambda: sandbox.sdk.file.upload_file(file=("f", b"echo 4"), path=path),
    ]
    for number, write in enumerate(writes, 1):
        write()
        assert sandbox.run(f"cd {root}; ./hard; readlink soft; stat -c %a script").stdout == f"{number}\nscript\n750\n"
    v2("delete", path=f"{root}/hard")
    sandbox.sdk.file.upload_file(file=("f", b"echo 5"), path=path)
    assert sandbox.run(f"cd {root}; ./script; readlink soft; stat -c %a script").stdout == "5\nscript\n750\n"


def test_parallel_edits_of_one_file_all_land(sandbox, v2, root):
    path = f"{root}/f"
    sandbox.write(path, "".join(f"<{n}>\n" for n in range(40)))
    with ThreadPoolExecutor(20) as pool:
        list(
            pool.map(
                lambda n: v2("edit", command="str_replace", path=path, old_str=f"<{n}>", new_str=f"{n}"), range(40)
            )
        )
    assert sandbox.read(path).decode().split() == [str(n) for n in range(40)]


def test_view_lists_two_levels_and_clips_long_files(sandbox, edit, root):
    sandbox.run(f"cd {root}; mkdir -p a/b/c .hidden; seq 100000 >a/long")
    assert edit("view", root).output.splitlines()[1:] == [f"{root}/a/", f"{root}/a/b/", f"{root}/a/long"]
    shown, notice = edit("view", f"{root}/a/long").output.split("\n<response clipped>")
    assert (len(shown), "range" in notice) == (16000, True)
