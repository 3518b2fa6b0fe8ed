"""Listing, globbing and grep, the last two against Python's glob and ripgrep in the same sandbox."""

import json
import shlex

import pytest

from tests.mcp_calls import rpc

PROJECT = r"""
mkdir -p src/deep node_modules/x .hidden build 'app/[id]' && git init -q . && echo build >.gitignore
printf 'import os\n# TODO one\n# todo two\nx = 1\n# TODO three\n' >src/a.py
printf 'TODO crlf\r\nend\r\n' >src/deep/b.py
printf 'caf\xe9 TODO\n' >src/latin.txt
printf 'TODO\0binary' >src/data.bin
echo TODO | tee top.py .dot.py .hidden/c.py build/d.py node_modules/x/e.js 'app/[id]/[page].tsx' >/dev/null
{ head -c 1100000 /dev/zero | tr '\0' '\n'; echo TODO; } >Big.log
ln -s .. src/up; ln -s nowhere dangling; mkfifo src/pipe
"""


@pytest.fixture(scope="module")
def project(sandbox):
    return sandbox.run(f'cd "$(mktemp -d)" && {PROJECT}\npwd').stdout.strip()


def names(paths, project):
    return [path.removeprefix(f"{project}/") for path in paths]


def test_list_describes_sorts_and_filters(sandbox, v2, project):
    def listed(**options):
        return names([entry.path for entry in sandbox.sdk.file.list_path(path=project, **options).data.files], project)

    assert listed(show_hidden=False) == ["app", "Big.log", "build", "dangling", "node_modules", "src", "top.py"]
    assert listed(sort_by="size", sort_desc=True)[0] == "Big.log"
    deep = listed(recursive=True, show_hidden=False, file_types=[".py"])
    assert [name for name in deep if "." in name] == ["src/a.py", "src/deep/b.py", "build/d.py", "top.py"]
    assert max(name.count("/") for name in listed(recursive=True, max_depth=2)) == 1
    listing = v2("list", path=f"{project}/src")
    assert (listing["total_count"], listing["directory_count"], listing["file_count"]) == (6, 2, 4)
    first = listing["files"][0]
    assert (first["name"], first["size"], first["extension"], "is_hidden" in first) == ("a.py", 51, ".py", False)
    assert v2("list", path=project)["files"][0]["is_hidden"]


def test_results_keep_the_path_that_was_sent(v1, project):
    through_link = f"{project}/src/up"
    assert v1("find", path=through_link, glob="*.py")["data"]["files"] == [f"{through_link}/top.py"]
    assert (
        v1("grep", path=through_link, pattern="crlf")["data"]["matches"][0]["file"] == f"{through_link}/src/deep/b.py"
    )


@pytest.mark.parametrize("pattern", ["*.py", ".*", "src/*", "*/", "*/[ab].p?", "src/deep/b.py", "app/**", "none*"])
def test_find_agrees_with_python(sandbox, project, pattern):
    script = f"import glob; print(*sorted(p.rstrip('/') for p in glob.glob({pattern!r}, recursive=True)))"
    expected = sandbox.run(f"cd {project}; python3 -c {shlex.quote(script)}").stdout.split()
    if pattern == "app/**":
        expected.remove("app")
    assert names(sandbox.sdk.file.find_files(path=project, glob=pattern).data.files, project) == expected


def test_glob_goes_deep_but_not_round_a_link(sandbox, v2, project):
    def found(pattern, **options):
        data = sandbox.sdk.file.glob_files(path=project, pattern=pattern, **options).data
        return names([entry.path for entry in data.files], project), data.truncated

    every = ["build/d.py", "src/a.py", "src/deep/b.py", "top.py"]
    assert names(v2("search", path=project, pattern="**/*.py")["files"], project) == every
    assert found("**/*.py", include_hidden=True) == ([".dot.py", ".hidden/c.py", *every], False)
    assert found("**/*.{py,js}", exclude=["node_modules", "src/deep", "d.*"]) == (["src/a.py", "top.py"], False)
    assert found("**/*.py", sort_by="size", sort_desc=True, max_results=1) == (["src/a.py"], True)
    assert found("app/[id]/[page].tsx") == (["app/[id]/[page].tsx"], False)


@pytest.mark.parametrize(
    ("options", "flags"),
    [
        ({"pattern": "TODO"}, "--max-filesize 1M"),
        ({"pattern": "TODO", "max_file_size": "2M", "recursive": False}, "--max-depth 1"),
        ({"pattern": "todo t", "case_insensitive": True, "type": "py"}, "-i -t py"),
        (
            {"pattern": "TODO", "include": ["*.js", "*.txt"], "exclude": ["node_modules"]},
            "-g '*.js' -g '*.txt' -g '!node_modules'",
        ),
        ({"pattern": "crlf$"}, "--crlf"),
        ({"pattern": "x = 1", "fixed_strings": True}, "-F"),
        ({"pattern": "one.*two", "multiline": True}, "-U --multiline-dotall"),
    ],
)
def test_grep_agrees_with_ripgrep(sandbox, project, options, flags):
    printed = sandbox.run(f"rg --json --sort path {flags} {shlex.quote(options['pattern'])} {project}").stdout
    matches = [line["data"] for line in map(json.loads, printed.splitlines()) if line["type"] == "match"]
    found = sandbox.sdk.file.grep_files(path=project, **options).data
    assert [(m.file, m.line_number) for m in found.matches] == [(m["path"]["text"], m["line_number"]) for m in matches]


def test_each_match_has_its_own_context(v2, project):
    found = v2("grep", path=f"{project}/src/a.py", pattern="(?i)todo", context_before=1, context_after=2, max_results=2)
    assert [(m["context_before"], m["line_content"], m["context_after"]) for m in found["matches"]] == [
        (["import os"], "# TODO one", ["# todo two", "x = 1"]),
        (["# TODO one"], "# todo two", ["x = 1", "# TODO three"]),
    ]
    assert found["truncated"]
    lines = [match["line_content"] for match in v2("grep", path=project, pattern="crlf|caf")["matches"]]
    assert lines == ["TODO crlf", "caf\ufffd TODO"]


def test_grep_names_the_text_files_that_it_did_not_search(sandbox, v2, project, root):
    found = v2("grep", path=project, pattern="nowhere")
    (skipped,) = found["skipped_files"]
    assert (found["skipped_count"], skipped["file"]) == (1, f"{project}/Big.log")
    assert "max_file_size" in skipped["reason"]
    call = {"name": "search_files", "arguments": {"path": project, "pattern": "nowhere"}}
    assert "Big.log" in rpc(sandbox.http, "tools/call", "/mcp?tools=core", **call)["result"]["content"][0]["text"]
    assert v2("grep", path=skipped["file"], pattern="TODO")["match_count"] == 1

    sandbox.run(f"cd {root}; truncate -s 2M binary; head -c 65M /dev/zero | tr '\\0' a >line")
    assert names([file["file"] for file in v2("grep", path=root, pattern="b")["skipped_files"]], root) == ["line"]
    (skipped,) = v2("grep", path=root, pattern="b", max_file_size="1G")["skipped_files"]
    assert "limit of 64 MiB" in skipped["reason"]
    for multiline in (False, True):
        refusal = v2("grep", 413, path=f"{root}/line", pattern="b.", multiline=multiline)
        assert "limit of 64 MiB" in refusal["message"]
    sandbox.run(f"rm {root}/line")


def test_pages_of_grep_fit_together(sandbox, v2, root):
    sandbox.run(f"cd {root}; for n in $(seq -w 100); do printf '%s\\n' $n-a $n-b $n-c >$n; done")
    pages = [v2("grep", path=root, pattern="-", offset=offset, max_results=100) for offset in (0, 100, 200)]
    lines = [match["line_content"] for page in pages for match in page["matches"]]
    assert lines == [f"{n:03}-{letter}" for n in range(1, 101) for letter in "abc"]
    assert [page["truncated"] for page in pages] == [True, True, False]


@pytest.mark.parametrize(
    "options",
    [{"pattern": "("}, {"type": "nonesuch"}, {"max_file_size": "big"}, {"max_results": 0}, {"context_after": 21}],
)
def test_grep_refuses_bad_options(v2, project, options):
    assert v2("grep", 400, **{"path": project, "pattern": "x"} | options)["error_type"] == "bad_request"


def test_a_directory_that_cannot_be_read_is_never_an_empty_list(sandbox, v1, root):
    sandbox.run(f"cd {root}; mkdir closed names-only; touch names-only/f; chmod 0 closed; chmod 400 names-only")
    calls = {"list": {}, "find": {"glob": "*"}, "glob": {"pattern": "*"}, "grep": {"pattern": "x"}}
    for name, kind in {
        "missing": "not_found",
        "closed": "permission_denied",
        "names-only": "permission_denied",
    }.items():
        for call, fields in calls.items():
            reply = v1(call, path=f"{root}/{name}", **fields)
            assert (reply["success"], reply["data"]["error_type"]) == (False, kind), (name, call)
    assert v1("list", path=root, recursive=True)["data"]["unreadable_count"] == 2
    assert v1("grep", path=root, pattern="x")["data"]["unreadable_count"] == 2
    assert v1("find", path=root, glob="**/*")["data"]["unreadable_count"] >= 1


def test_a_long_listing_says_that_it_was_cut(sandbox, v2, root):
    sandbox.run(f"cd {root}; seq -w 10001 | xargs touch")
    listing = v2("list", path=root)
    assert (listing["total_count"], listing["truncated"], listing["files"][-1]["name"]) == (10000, True, "10000")
    v2("delete", path=root, recursive=True)


def test_a_named_file_is_searched_past_a_nul(sandbox, v2, root):
    sandbox.write(f"{root}/log", b"hit\n\0\0\nhit\n")
    assert [match["line_number"] for match in v2("grep", path=f"{root}/log", pattern="hit")["matches"]] == [1, 3]
