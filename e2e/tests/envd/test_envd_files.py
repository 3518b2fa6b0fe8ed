import asyncio
import gzip
import io
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from e2b import AsyncSandbox, FileNotFoundException, FileType, InvalidArgumentException, SandboxException

pytestmark = pytest.mark.local_cluster

RAW = {"content-type": "application/octet-stream"}
# More than the agent holds in memory.
LARGE = random.Random(1).randbytes(3 << 20)


def events_of(watcher):
    return [(event.name, event.type.value) for event in watcher.get_new_events()]


@pytest.mark.parametrize("form", [{}, {"use_octet_stream": True}, {"gzip": True}])
def test_each_form_of_upload_keeps_the_bytes_the_mode_and_the_links(box, folder, form):
    path = f"{folder}/new/é 'f'.bin"
    written = box.files.write(path, LARGE, **form)
    assert (written.path, written.name, written.type) == (path, "é 'f'.bin", FileType.FILE)
    assert box.files.read(path, format="bytes") == LARGE
    box.commands.run(f"cd {folder}; chmod 750 new/*; ln new/* hard; ln -s hard soft")
    for content in (LARGE[::-1], b"short", b""):
        box.files.write(f"{folder}/soft", io.BytesIO(content) if form else content, **form)
        assert b"".join(box.files.read(path, format="stream")) == content
    assert box.files.get_info(path).permissions == "-rwxr-x---"


def test_several_files_go_in_one_upload(box, folder):
    paths = [f"{folder}/a/一.txt", f"{folder}/b; c.txt"]
    assert [it.path for it in box.files.write_files([{"path": path, "data": path} for path in paths])] == paths
    assert [box.files.read(path) for path in paths] == paths
    with pytest.raises(InvalidArgumentException, match="same path"):
        box.files.write_files([{"path": paths[0], "data": "x"}] * 2)


def test_relative_paths_start_at_the_home(box):
    assert box.files.write("envd-a/../envd-b/f", "x").path == "/home/gem/envd-b/f"
    assert box.files.get_info("~/envd-b").path == "/home/gem/envd-b"
    assert box.files.get_info("").path == "/home/gem"
    box.files.remove("./envd-b")
    with pytest.raises(InvalidArgumentException, match="empty"):
        box.files.remove("")


@pytest.mark.parametrize("content", [b"small", LARGE], ids=["small", "large"])
def test_a_damaged_upload_changes_nothing(sandbox, box, folder, content):
    box.files.write(f"{folder}/kept", "old")
    for name in ("kept", "new/file"):
        damaged, headers = gzip.compress(content, 1)[:-6], RAW | {"content-encoding": "gzip"}
        reply = sandbox.http.post("/e2b/files", params={"path": f"{folder}/{name}"}, content=damaged, headers=headers)
        assert (reply.status_code, reply.json()["code"]) == (400, 400)
    assert box.commands.run("ls -A; cat kept", cwd=folder).stdout == "kept\nold"


def test_a_refusal_has_the_exception_that_programs_catch(sandbox, box, folder):
    box.files.write(f"{folder}/f", "0123456789")
    for call in (box.files.read, box.files.get_info, box.files.list, box.files.watch_dir):
        with pytest.raises(FileNotFoundException):
            call(f"{folder}/missing")
    for call in (box.files.list, box.files.watch_dir, box.files.make_dir):
        with pytest.raises(InvalidArgumentException):
            call(f"{folder}/f")
    for call in (box.files.read, lambda path: box.files.write(path, "x")):
        with pytest.raises(InvalidArgumentException, match="directory"):
            call(folder)
    with pytest.raises(SandboxException, match=r"403.*allowRoot"):
        box.files.write(f"{folder}/f", "x", user="root")
    part = sandbox.http.get("/e2b/files", params={"path": f"{folder}/f"}, headers={"range": "bytes=2-4"})
    assert (part.status_code, part.text) == (206, "234")
    assert sandbox.http.post("/e2b/files", content=b"x", headers=RAW).json()["code"] == 400


def test_entries_are_listed_depth_first_and_links_show_their_targets(box, folder):
    box.commands.run("mkdir -p a/b/c z; printf 123 >a/.f; ln -s a link; ln -s none dead; mkfifo pipe", cwd=folder)
    names = [entry.path.removeprefix(folder) for entry in box.files.list(folder, depth=2)]
    assert names == ["/a", "/a/.f", "/a/b", "/dead", "/link", "/z"]
    file, directory = box.files.list(f"{folder}/link")
    assert (file.path, file.size, file.mode, file.owner, file.group) == (f"{folder}/link/.f", 3, 0o644, "gem", "gem")
    assert (directory.type, directory.permissions) == (FileType.DIR, "drwxr-xr-x")
    assert file.modified_time.timestamp() == pytest.approx(
        int(box.commands.run(f"stat -c %Y {file.path}").stdout), abs=1
    )
    link = box.files.get_info(f"{folder}/link")
    assert (link.type, link.symlink_target_type, link.symlink_target) == (FileType.SYMLINK, FileType.DIR, f"{folder}/a")
    assert (link.mode, link.permissions) == (0o755, "Lrwxrwxrwx")


def test_files_are_made_moved_and_removed(box, folder):
    assert [box.files.make_dir(f"{folder}/a/b") for _ in range(2)] == [True, False]
    box.files.write_files([{"path": f"{folder}/{name}", "data": name} for name in ("one", "two")])
    box.files.rename(f"{folder}/one", f"{folder}/two")
    assert box.files.rename(f"{folder}/two", f"{folder}/c/d/three").name == "three"
    assert box.files.read(f"{folder}/c/d/three") == "one"
    assert not box.files.exists(f"{folder}/c/d/three/below")
    with pytest.raises(FileNotFoundException):
        box.files.rename(f"{folder}/one", f"{folder}/four")
    for _ in range(2):
        box.files.remove(f"{folder}/c")
    assert [entry.name for entry in box.files.list(folder)] == ["a"]


def test_an_upload_replaces_the_metadata(box, folder):
    path = f"{folder}/f"
    assert box.files.write(path, "x", metadata={"Author": "a b", "old": "1"}).metadata == {"author": "a b", "old": "1"}
    box.files.write(path, "y", metadata={"author": "c"})
    assert box.files.list(folder)[0].metadata == {"author": "c"}
    with pytest.raises(InvalidArgumentException, match="4096"):
        box.files.write(path, "lost", metadata={"a": "x" * 5000})
    assert box.files.read(path) == "y"
    box.files.write(path, "z")
    assert box.files.get_info(path).metadata is None


def test_a_poll_has_every_change_made_before_it(box, folder):
    watcher = box.files.watch_dir(folder)
    box.files.write(f"{folder}/a", "x")
    assert events_of(watcher) == [("a", "create"), ("a", "write")]
    box.commands.run("chmod 600 a; mv a b; mkdir sub; touch sub/unseen; rm b", cwd=folder)
    assert events_of(watcher) == [("a", "chmod"), ("a", "rename"), ("b", "create"), ("sub", "create"), ("b", "remove")]
    assert events_of(watcher) == []
    watcher.stop()


def test_a_stream_follows_new_directories_and_describes_entries(sandbox, sdk_for, folder):
    async def watch():
        box, events = sdk_for(sandbox, AsyncSandbox), asyncio.Queue()
        watcher = await box.files.watch_dir(folder, events.put_nowait, recursive=True, include_entry=True)
        await box.files.write(f"{folder}/a/b/f", "abc")
        while (event := await asyncio.wait_for(events.get(), 60)).type.value != "write":
            pass
        await watcher.stop()
        return event

    # Another module's Playwright may hold this thread's event loop.
    with ThreadPoolExecutor() as pool:
        event = pool.submit(asyncio.run, watch()).result()
    assert (event.name, event.entry.size) == ("a/b/f", 3)
