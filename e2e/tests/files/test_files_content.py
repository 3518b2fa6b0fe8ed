"""Reading and writing, and how their failures are told."""

import base64

import pydantic
import pytest


def test_the_sdk_writes_appends_and_reads(sandbox, root):
    file, path = sandbox.sdk.file, f"{root}/new/dir/a b 語.txt"
    assert file.write_file(file=path, content="é\n").data.bytes_written == 3
    file.write_file(file=path, content="two", append=True, leading_newline=True, trailing_newline=True)
    assert sandbox.read(path) == "é\n\ntwo\n".encode()
    assert file.read_file(file=path).data.content == "é\n\ntwo\n"
    assert file.replace_in_file(file=path, old_str="\n", new_str=";").data.replaced_count == 3
    assert file.replace_in_file(file=path, old_str="absent", new_str="").data.replaced_count == 0
    assert sandbox.read(path) == "é;;two;".encode()


@pytest.mark.parametrize(
    ("content", "lines", "expected"),
    [
        ("a\nb\nc\n", {"start_line": 1}, "b\nc"),
        ("a\nb\nc\n", {"end_line": 2}, "a\nb"),
        ("a\nb\nc", {"start_line": 2, "end_line": 99}, "c"),
        ("a\nb\n", {"start_line": 7}, ""),
        ("a\nb\n", {"start_line": 1, "end_line": 0}, ""),
        ("a\r\nb\r\nc\r\n", {"start_line": 0, "end_line": 2}, "a\r\nb"),
    ],
)
def test_a_range_has_no_last_line_end(v1, v2, root, content, lines, expected):
    v2("write", path=f"{root}/f", content=content)
    assert v1("read", file=f"{root}/f", **lines)["data"]["content"] == expected
    assert v2("read", path=f"{root}/f", **lines)["content"] == expected


def test_binary_content_arrives_exactly(sandbox, v1, v2, root):
    data = bytes(range(256))
    v2("write", path=f"{root}/a", content=base64.encodebytes(data).decode(), encoding="base64", trailing_newline=True)
    v2("write", path=f"{root}/b", content=data.decode("latin-1"), encoding="raw")
    assert "base64" in v1("write", 400, file=f"{root}/a", content="not base64!", encoding="base64")["message"]
    v2("write", 400, path=f"{root}/b", content="語", encoding="raw")
    v2("write", 422, path=f"{root}/b", content="x", apend=True)
    assert sandbox.read(f"{root}/a") == sandbox.read(f"{root}/b") == data


def test_relative_paths_start_at_the_workspace(v2, root):
    name = root.removeprefix("/tmp/")
    assert v2("write", path=f"./{name}", content="x")["file"] == f"/home/gem/{name}"
    assert v2("delete", path=f"~/{name}") == {"path": f"/home/gem/{name}", "is_directory": False}


def test_a_missing_file_is_told_in_each_version_s_words(sandbox, v1, v2, root):
    path = f"{root}/missing"
    common = {"path": path, "operation": "read", "error_type": "not_found", "retryable": False, "errno": 2}
    common |= {"errno_name": "ENOENT", "exception_type": "FileNotFoundError"}
    message = f"Failed to read file: [Errno 2] No such file or directory: '{path}'"
    old = v1("read", file=path)
    assert (old["success"], old["message"], old["data"]) == (False, message, common | {"message": message})
    message = "Failed to read file: No such file or directory (os error 2)"
    assert v2("read", 404, path=path) == common | {"message": message}
    # Users of the SDK notice a failure by this exception.
    with pytest.raises(pydantic.ValidationError):
        sandbox.sdk.file.read_file(file=path)


def test_whatever_else_a_path_can_be_is_refused_at_once(sandbox, v1, v2, root):
    sandbox.run(f"cd {root}; mkfifo pipe; ln -s loop loop; touch closed file; chmod 0 closed; printf 'caf\\xe9' >old")
    cases = {
        root: (400, "invalid_target"),
        f"{root}/pipe": (400, "invalid_target"),
        "/dev/zero": (400, "invalid_target"),
        f"{root}/file/below": (400, "invalid_target"),
        f"{root}/loop": (400, "invalid_path"),
        f"{root}/{'x' * 300}": (400, "invalid_path"),
        "": (400, "invalid_path"),
        "a\0b": (400, "invalid_path"),
        f"{root}/closed": (403, "permission_denied"),
    }
    for path, (status, kind) in cases.items():
        assert v2("read", status, path=path)["error_type"] == kind, path
        assert v2("write", status, path=path, content="x")["error_type"] == kind, path
        assert v2("edit", status, path=path, command="insert", insert_line=0, new_str="x")["error_type"] == kind, path
        assert v1("search", file=path, regex="x")["data"]["error_type"] == kind, path
        assert sandbox.http.get("/v1/file/download", params={"path": path}).status_code == status, path
        upload = sandbox.http.post("/v2/fs/upload", data={"path": path or root}, files={"file": b"x"})
        assert upload.status_code == status, path
    assert v2("read", 422, path=f"{root}/old")["error_type"] == "decode_error"


def test_a_file_that_states_no_size_is_read_whole(sandbox, v2):
    assert "MemTotal" in v2("read", path="/proc/meminfo")["content"]
    assert "MemTotal" in sandbox.http.get("/v2/fs/download", params={"path": "/proc/meminfo"}).text


def test_a_large_file_names_the_limit_and_can_be_read_in_ranges(sandbox, v2, root):
    sandbox.run(f"{{ head -c 17M /dev/zero; printf '\\nlast\\n'; }} >{root}/big")
    assert v2("read", 400, path=f"{root}/big")["message"] == "file exceeds the 16 MiB buffered text limit"
    assert v2("read", path=f"{root}/big", start_line=1)["content"] == "last"
    v2("delete", path=f"{root}/big")


def test_search_takes_python_s_regexes_and_counts_from_zero(sandbox, v1, root):
    sandbox.write(f"{root}/f", b"price: 10\r\ncaf\xe9 caf\xe9\r\nprice: x\r\n")
    found = sandbox.sdk.file.search_in_file(file=f"{root}/f", regex=r"(?<=: )\d+$|(?P<w>\w+) (?P=w)").data
    assert (found.matches, found.line_numbers) == (["price: 10", "café café"], [0, 1])
    assert "regex" in v1("search", 400, file=f"{root}/f", regex="(")["message"]


def test_another_owner_needs_root(sandbox, root):
    for user, reason in {"alice": "no such user: alice", "root": "only root can change identity"}.items():
        reply = sandbox.http.post("/v2/fs/write", params={"user": user}, json={"path": f"{root}/f", "content": ""})
        assert (reply.status_code, reason in reply.json()["message"]) == (400, True)
    reply = sandbox.http.post("/v2/fs/write", params={"user": "gem"}, json={"path": f"{root}/f", "content": ""})
    assert reply.json()["success"]


def test_sudo_says_what_it_needs(v1):
    reply = v1("write", file="/etc/from-test", content="x", sudo=True)
    assert (reply["success"], reply["data"]["error_type"]) == (False, "permission_denied")
    assert "allowRoot" in reply["hint"]


@pytest.mark.native_kernel
def test_sudo_reaches_root_s_files_where_root_is_allowed(make_sandbox):
    sandbox = make_sandbox(image="sandbox-slim", allow_root=True)
    file, path = sandbox.sdk.file, "/root/new dir/$(f)"
    file.write_file(file=path, content="a=1\n", sudo=True)
    file.write_file(file=path, content="b=1\n", append=True, sudo=True)
    assert file.replace_in_file(file=path, old_str="1", new_str="2", sudo=True).data.replaced_count == 2
    assert file.read_file(file=path, start_line=1, sudo=True).data.content == "b=2"
    assert sandbox.run(f"sudo cat '{path}'").stdout == "a=2\nb=2\n"
    assert not sandbox.http.post("/v1/file/read", json={"file": path}).json()["success"]
    for other, kind in {"/root/missing": "not_found", "/root/new dir": "invalid_target"}.items():
        reply = sandbox.http.post("/v1/file/read", json={"file": other, "sudo": True}).json()
        assert reply["data"]["error_type"] == kind
    too_long = {"file": f"/root/a/b/{'x' * 300}", "content": "", "sudo": True}
    assert not sandbox.http.post("/v1/file/write", json=too_long).json()["success"]
    assert sandbox.run("sudo ls /root").stdout == "new dir\n"
    for content in ("longer than before", "short", "", "again"):
        file.write_file(file=path, content=content, sudo=True)
        assert sandbox.run(f"sudo cat '{path}'").stdout == content


def test_a_denied_call_names_the_remedy(cluster, sandbox):
    denied = sandbox.http.post("/v2/fs/write", json={"path": "/etc/from-test", "content": "x"})
    assert (denied.status_code, "allowRoot" in denied.json()["hint"]) == (403, True)
    cell = {"language": "js", "code": "require('fs').writeFileSync('/etc/from-test', '')"}
    assert "allowRoot" in sandbox.http.post("/v2/code/execute", json=cell).json()["hint"]


def test_any_account_can_be_named_in_an_image_with_no_sudo(namespace):
    sandbox = namespace.sandbox("accounts", image=namespace.cluster.image("python"), allowRoot=True)
    http, nobody = sandbox.http, {"user": "nobody"}
    replies = [
        http.post("/v2/fs/write", params=nobody, json={"path": "/root/a/written", "content": "x"}),
        http.post("/v2/fs/upload", params=nobody, data={"path": "/root/a/uploaded"}, files={"file": b"x"}),
        http.post("/v2/fs/copy", params=nobody, json={"source": "/etc/shadow", "destination": "/root/a/copied"}),
    ]
    assert [reply.status_code for reply in replies] == [200] * 3
    assert sandbox.bash("stat -c %U /root/a /root/a/*").split() == ["nobody"] * 4
    cell = {"language": "python", "code": "import os; print(os.getuid(), file=open('/dev/stdout', 'w'))", "cwd": "/tmp"}
    assert http.post("/v2/code/execute", json=cell | nobody).json()["data"]["stdout"] == "65534\n"
    assert sandbox.bash("find /tmp -user nobody") == ""


SMALL_DISK = {
    "volumes": [{"name": "small", "emptyDir": {"medium": "Memory", "sizeLimit": "1Mi"}}],
    "volumeMounts": [{"name": "small", "mountPath": "/s"}],
}


@pytest.mark.native_kernel
def test_a_sudo_write_to_a_full_disk_leaves_the_old_content(namespace):
    sandbox = namespace.sandbox("full-root", allowRoot=True, pod=SMALL_DISK)
    sandbox.bash("sudo sh -c 'mkdir -m 755 /s/root; cd /s/root; printf old >kept; truncate -s 2M sparse; chmod 644 *'")
    for name, append in [("kept", False), ("kept", True), ("new", False), ("new", True), ("sparse", False)]:
        request = {"file": f"/s/root/{name}", "content": "x" * (2 << 20), "sudo": True, "append": append}
        assert sandbox.http.post("/v1/file/write", json=request).json()["data"]["error_type"] == "no_space_left"
    assert sandbox.run("cd /s/root; ls; cat kept; tr -d '\\0' <sparse").stdout == "kept\nsparse\nold"


def test_a_full_disk_leaves_the_old_content(namespace):
    sandbox = namespace.sandbox("full", pod=SMALL_DISK)
    sandbox.write("/s/kept", "old content")
    big, http = "x" * (2 << 20), sandbox.http
    replies = [
        http.post("/v2/fs/write", json={"path": "/s/kept", "content": big}),
        http.post("/v2/fs/write", json={"path": "/s/kept", "content": big, "append": True}),
        http.post("/v2/fs/write", json={"path": "/s/new", "content": big}),
        http.post("/v2/fs/edit", json={"path": "/s/kept", "command": "str_replace", "old_str": "old", "new_str": big}),
        http.post("/v2/fs/upload", data={"path": "/s/kept"}, files={"file": big.encode()}),
        http.post("/v2/fs/copy", json={"source": "/usr/bin/git", "destination": "/s/kept", "overwrite": True}),
    ]
    assert [(reply.status_code, reply.json()["data"]["error_type"]) for reply in replies] == [
        (507, "no_space_left")
    ] * 6
    assert sandbox.run("ls -A /s; cat /s/kept").stdout == "kept\nold content"
