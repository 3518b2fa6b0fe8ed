"""The MCP tools for files, through fastmcp."""

import asyncio
import json

import pytest
from fastmcp import Client
from fastmcp.exceptions import ToolError


@pytest.fixture
def with_tools(sandbox):
    """Runs a coroutine function, giving it a function that calls a tool and returns its text."""

    async def session(scenario):
        async with Client(f"{sandbox.url}/mcp", auth=sandbox.key) as client:

            async def call(name, /, **arguments):
                return (await client.call_tool(name, arguments)).content[0].text

            await scenario(call)

    return lambda scenario: asyncio.run(session(scenario))


async def refusal(calling):
    with pytest.raises(ToolError) as raised:
        await calling
    return json.loads(str(raised.value))


def test_file_operations(with_tools, root):
    async def scenario(call):
        async def do(action, path=f"{root}/src/a.py", **arguments):
            answer = json.loads(await call("sandbox_file_operations", action=action, path=path, **arguments))
            assert (answer["action"], answer["path"]) == (action, path)
            return answer

        assert (await do("write", content="x = 1\ny = 1\n"))["bytes_written"] == 12
        await do("write", f"{root}/.hidden", content="")
        assert (await do("replace", content="1", target="2"))["replaced_count"] == 2
        assert (await do("read", start_line=1))["content"] == "y = 2"
        assert (await do("search", content="^y"))["line_numbers"] == [1]
        assert (await do("find", root, pattern="**/*.py"))["file_count"] == 1
        assert (await do("glob", root, pattern="**/*"))["files"][0]["size"] == 12
        assert [entry["name"] for entry in (await do("list", root))["files"]] == ["src"]
        assert (await do("grep", root, pattern="2"))["match_count"] == 0
        assert (await do("grep", root, pattern="2", recursive=True, include="*.py"))["match_count"] == 2
        missing = await refusal(do("read", f"{root}/missing"))
        assert (missing["success"], missing["error"]["error_type"]) == (False, "not_found")
        assert (await refusal(do("write")))["error"] == "content is required for this action"

    with_tools(scenario)


def test_the_editor(with_tools, root):
    async def scenario(call):
        async def do(command, **arguments):
            return json.loads(await call("sandbox_str_replace_editor", command=command, path=f"{root}/f", **arguments))

        assert (await do("create", file_text="a a\n"))["success"]
        refused = await refusal(do("str_replace", old_str="a", new_str="b"))
        assert (refused["success"], "Multiple occurrences" in refused["error"]) == (False, True)
        edited = await do("str_replace", old_str="a", new_str="b", replace_mode="LAST")
        assert (edited["command"], edited["new_content"], edited["error"]) == ("str_replace", "a b\n", None)

    with_tools(scenario)


def test_edgebox_s_tools(sandbox, with_tools, root):
    async def scenario(call):
        assert await call("fs_write", path=f"{root}/d/.f", content="語\n") == "File written successfully"
        assert await call("fs_read", path=f"{root}/d/.f") == "語\n"
        sandbox.run(f"ln -s .f {root}/d/link")
        file, link = json.loads(await call("fs_list", path=f"{root}/d"))
        expected = {"name": ".f", "type": "file", "path": f"{root}/d/.f", "size": 4, "mode": 0o644}
        expected |= {"permissions": "-rw-r--r--", "owner": "gem", "group": "gem", "modifiedTime": file["modifiedTime"]}
        assert (file, link["symlinkTarget"]) == (expected, ".f")
        assert json.loads(await call("fs_info", path=root))["type"] == "dir"
        for tool in ("fs_list", "fs_read", "fs_info", "fs_watch"):
            with pytest.raises(ToolError, match="No such file"):
                await call(tool, path=f"{root}/missing")

        writer = sandbox.start(f"while sleep 0.05; do echo x | tee {root}/top {root}/d/deep; done")
        try:
            watched = json.loads(await call("fs_watch", path=root, timeout=1000.0))
        finally:
            sandbox.run(f"kill {writer}")
        assert watched["message"] == f"Watched directory {root} for 1000ms"
        assert {"name": "top", "type": "write"} in watched["events"]
        assert {event["name"] for event in watched["events"]} == {"top"}

        assert await call("sandbox_convert_to_markdown", uri="data:text/html,<b>hi</b>") == "**hi**"

    with_tools(scenario)
