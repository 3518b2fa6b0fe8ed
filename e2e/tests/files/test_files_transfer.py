"""Uploads, downloads and tar archives."""

import gzip
import hashlib
import io
import os
import tarfile

import httpx
import pytest

from harness import wait_for

FORM = {"Content-Type": "multipart/form-data; boundary=cut"}


def field(name, file_name=None):
    label = f'name="{name}"' + (f'; filename="{file_name}"' if file_name else "")
    return f"\r\n--cut\r\nContent-Disposition: form-data; {label}\r\n\r\n".encode()


@pytest.mark.parametrize("size", [0, 20_000, 200_000_000])
def test_every_byte_goes_up_and_comes_down(sandbox, v2, root, size):
    data, path = (os.urandom(1_000_003) * 200)[:size], f"{root}/new/file"
    assert sandbox.sdk.file.upload_file(file=("f", data), path=path).data.file_size == size
    assert sandbox.run(f"ls -A {root}/new; md5sum <{path}").stdout.split()[:2] == [
        "file",
        hashlib.md5(data).hexdigest(),
    ]
    assert b"".join(sandbox.sdk.file.download_file(path=path)) == data
    v2("delete", path=path)


def test_the_path_can_follow_the_file_or_be_absent(sandbox, v2, root):
    far = root.replace("/tmp", "/dev/shm")
    body = field("file", "f") + b"data" + field("path") + far.encode() + b"\r\n--cut--\r\n"
    assert sandbox.http.post("/v2/fs/upload", content=body, headers=FORM).json()["data"]["file_path"] == far
    assert sandbox.run(f"stat -c %a {far}; cat {far}; rm {far}").stdout == "644\ndata"
    name = root.removeprefix("/tmp/") + " 語.txt"
    assert sandbox.sdk.file.upload_file(file=(f"folder/{name}", b"x")).data.file_path == f"/tmp/{name}"
    assert v2("read", path=f"/tmp/{name}")["content"] == "x"


def test_bad_uploads_say_why(sandbox, root):
    post = sandbox.http.post
    assert post("/v2/fs/upload", data={"path": f"{root}/no/f"}, files={"file": b"x"}).status_code == 404
    assert post("/v2/fs/upload", files={"other": b"x"}).status_code == 422
    assert post("/v2/fs/upload", json={}).status_code == 422
    denied = post("/v1/file/upload", data={"path": "/usr/f"}, files={"file": bytes(20_000_000)}).json()
    assert (denied["success"], denied["data"]["errno_name"]) == (False, "EACCES")


def test_an_upload_that_is_cut_off_leaves_the_old_file(sandbox, v2, root):
    v2("write", path=f"{root}/f", content="old")
    start = field("path") + f"{root}/f".encode() + field("file", "f") + bytes(100_000)
    assert "cut off" in sandbox.http.post("/v1/file/upload", content=start, headers=FORM).json()["message"]

    def body():
        yield start
        wait_for(lambda: v2("list", path=root)["total_count"] == 2, "the upload to begin")
        raise InterruptedError

    with pytest.raises((InterruptedError, httpx.TransportError)):
        sandbox.http.post("/v1/file/upload", content=body(), headers=FORM)
    wait_for(lambda: v2("list", path=root)["total_count"] == 1, "the part to be removed")
    assert sandbox.read(f"{root}/f") == b"old"


@pytest.mark.parametrize("route", ["/v1/file/download", "/v2/fs/download"])
@pytest.mark.parametrize("size", [100, 1_500_000])
def test_ranges(sandbox, root, route, size):
    data, params = os.urandom(size), {"path": f'{root}/a "語".bin'}
    sandbox.write(params["path"], data)
    head = sandbox.http.head(route, params=params).headers
    assert (head["content-length"], head["accept-ranges"]) == (str(size), "bytes")
    assert head["content-disposition"].startswith(
        "attachment; filename=\"a ___.bin\"; filename*=UTF-8''a%20%22%E8%AA%9E"
    )

    def get(spec, condition=head["etag"]):
        reply = sandbox.http.get(route, params=params, headers={"Range": spec, "If-Range": condition})
        return reply.status_code, reply.headers.get("content-range"), reply.content

    assert get("bytes=0-9") == (206, f"bytes 0-9/{size}", data[:10])
    assert (
        get("bytes=7-")
        == get("bytes=7-99999999", head["last-modified"])
        == (206, f"bytes 7-{size - 1}/{size}", data[7:])
    )
    assert get("bytes=-5")[2] == data[-5:]
    assert get(f"bytes={size}-")[:2] == (416, f"bytes */{size}")
    assert get("bytes=0-9", '"older"') == get("bytes=0-1,5-6") == (200, None, data)


@pytest.mark.parametrize(("policy", "change"), [("abort", "echo more >>"), ("ignore", ": >")])
def test_a_download_that_cannot_be_true_is_cut(sandbox, root, policy, change):
    sandbox.run(f"truncate -s 500M {root}/f")
    with sandbox.http.stream("GET", "/v2/fs/download", params={"path": f"{root}/f", "change_policy": policy}) as reply:
        sandbox.run(f"{change}{root}/f")
        with pytest.raises(httpx.TransportError):
            reply.read()
    params, headers = {"path": f"{root}/f", "change_policy": "abort"}, {"If-Range": reply.headers["etag"]}
    assert sandbox.http.get("/v2/fs/download", params=params, headers=headers).status_code == 409
    sandbox.run(f"rm {root}/f")


def archive(members):
    """Bytes make a file, and text a link."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as tar:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, str):
                member.type, member.linkname = tarfile.SYMTYPE, content
                tar.addfile(member)
            else:
                member.size, member.mode = len(content), 0o4777
                tar.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def test_a_tree_goes_out_and_comes_back(sandbox, root):
    sandbox.run(f"cd {root}; mkdir -p a/empty a/{'d' * 120}; echo 語 | tee a/.f a/d*/語; ln -s .f a/link")
    exported = sandbox.http.get("/v2/fs/tree", params={"path": f"{root}/a"})
    assert exported.headers["content-type"] == "application/x-tar"
    with tarfile.open(fileobj=io.BytesIO(exported.content)) as tar:
        assert tar.extractfile("link").read().decode() == "語\n"
    imported = sandbox.http.put("/v2/fs/tree", params={"path": f"{root}/new/b"}, content=exported.content).json()[
        "data"
    ]
    assert (imported["mode"], imported["entries"]) == ("rename", len(sandbox.run(f"find {root}/a").stdout.split()) - 1)
    sandbox.run(f"diff -r --no-dereference {root}/a {root}/new/b")

    packed = gzip.compress(archive({"./.f": b"new", "empty/g": b""}))
    assert (
        sandbox.http.put("/v2/fs/tree", params={"path": f"{root}/a"}, content=packed).json()["data"]["mode"] == "merge"
    )
    assert sandbox.run(f"cd {root}/a; stat -c %a empty/g; cat link").stdout == "644\nnew"


def test_a_bad_archive_changes_nothing(sandbox, root):
    sandbox.run(f"mkdir -p {root}/in/dir; echo old >{root}/in/f")
    good = {"f": b"new" * 1000}
    bodies = {
        "empty": b"",
        "not tar": b"hello" * 300,
        "cut": archive(good)[:1500],
        "cut between members": archive(good | {"g": b""}).partition(b"new" * 1000)[0] + good["f"].ljust(3072, b"\0"),
        "cut gzip": gzip.compress(archive(good))[:-4],
        "parent": archive(good | {"../out": b""}),
        "absolute": archive(good | {f"{root}/out": b""}),
        "through a link": archive(good | {"up": root, "up/out": b""}),
        "file on a directory": archive(good | {"dir": b""}),
    }
    for name, body in bodies.items():
        assert sandbox.http.put("/v2/fs/tree", params={"path": f"{root}/in"}, content=body).status_code == 400, name
    assert sandbox.run(f"cd {root}; find . | sort; cat in/f").stdout.split() == [
        ".",
        "./in",
        "./in/dir",
        "./in/f",
        "old",
    ]


def test_a_tree_that_cannot_be_read_whole_is_refused(sandbox, root):
    sandbox.run(f"touch {root}/closed; chmod 0 {root}/closed")
    assert f"{root}/closed" in sandbox.http.get("/v2/fs/tree", params={"path": root}).json()["message"]
    assert sandbox.http.get("/v2/fs/tree", params={"path": f"{root}/missing"}).status_code == 404


def test_what_fails_leaves_no_new_directories(sandbox, v2, root):
    sandbox.run(f"cd {root}; mkdir source empty; touch file source/closed; chmod 0 source/closed")
    before, new = sandbox.run(f"find {root} | sort").stdout, f"{root}/empty/a/b"
    cut = field("path") + f"{new}/f".encode() + field("file", "f") + bytes(100_000)
    assert "cut off" in sandbox.http.post("/v1/file/upload", content=cut, headers=FORM).json()["message"]
    assert sandbox.http.put("/v2/fs/tree", params={"path": new}, content=b"hello" * 300).status_code == 400
    v2("copy", 403, source=f"{root}/source", destination=new)
    too_long = f"{new}/{'x' * 300}"
    assert not sandbox.http.post("/v1/file/upload", data={"path": too_long}, files={"file": b""}).json()["success"]
    v2("write", 400, path=too_long, content="")
    v2("mkdir", 400, path=f"{too_long}/c", parents=True)
    v2("move", 400, source=f"{root}/file", destination=too_long)
    assert sandbox.run(f"find {root} | sort").stdout == before
