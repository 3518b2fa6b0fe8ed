"""The rules that hold for every tool. A new tool fails here until it is given an input that makes it fail."""

import json
import re

import anthropic
import mcp
import pytest
from google.genai import _mcp_utils, types
from openai.lib._pydantic import _ensure_strict_json_schema

from harness import ROOT
from tests.tools import clients

TOOLS = {entry["tool"]["name"]: entry["tool"] for entry in json.loads((ROOT / "agent/tools.json").read_text())["tools"]}
EVERY_GROUP = "?tools=core,shell,files,code,browser,desktop"
# The bound, and the note that names an unknown argument.
MAX_CHARS = 30_500

MISSING, NO_WINDOW, BAD_SELECTOR = {"path": "/no/such"}, {"windowId": "12"}, {"selector": ")"}
OFF_SCREEN, NO_CWD = {"x": -5000, "y": -5000}, {"command": "true", "cwd": "/no/such"}
FAILING = {
    "run_command": {"command": "exit 3"},
    "run_code": {"code": "1/0"},
    "wait": {"id": "nosuch"},
    "read_file": MISSING,
    "write_file": {"path": "/etc/denied", "text": ""},
    "edit_file": {"path": "/tmp/huge/long.txt", "old_text": "absent", "new_text": ""},
    "search_files": {"pattern": "("},
    "browser_open": {"url": "http://127.0.0.1:59999/"},
    "browser_act": {"action": "click", **BAD_SELECTOR},
    "browser_script": {"code": "noSuchName"},
    "browser_view": BAD_SELECTOR,
    "use_desktop": {"action": "press", "text": "NoSuchKey"},
    "preview_link": {"port": 59999},
    "shell_run": NO_CWD,
    "shell_run_background": NO_CWD,
    "sandbox_execute_bash": {"cmd": "true", "cwd": "/no/such"},
    "execute_bash": {"code": "a\0b"},
    "sandbox_execute_code": {"code": "1", "language": "ruby"},
    **{f"execute_{language}": {"code": "1", "timeout": 0} for language in ("python", "typescript", "r", "java")},
    "sandbox_get_packages": {"language": "ruby"},
    **dict.fromkeys(["fs_list", "fs_read", "fs_info", "fs_watch"], MISSING),
    "fs_write": {"path": "/etc/denied", "content": ""},
    "sandbox_file_operations": {"action": "read", **MISSING},
    "sandbox_str_replace_editor": {"command": "str_replace", "path": "/tmp/huge/long.txt", "old_str": "absent"},
    "sandbox_convert_to_markdown": {"uri": "/no/such"},
    "sandbox_load_skill": {"name": "no-such"},
    **{name: {"url": "http://127.0.0.1:59999/"} for name in ("browser_navigate", "browser_new_tab")},
    **{name: {"index": 99999} for name in ("browser_click", "browser_switch_tab")},
    **dict.fromkeys(["browser_hover", "browser_screenshot"], BAD_SELECTOR),
    **{name: {"value": "x", **BAD_SELECTOR} for name in ("browser_form_input_fill", "browser_select")},
    **{name: {"key": "NoSuchKey"} for name in ("browser_press_key", "desktop_keyboard_press")},
    "browser_evaluate": {"script": "() => noSuchName"},
    "browser_gui_execute_action": {"action": {"action_type": "PRESS", "key": "NoSuchKey"}},
    **{f"desktop_mouse_{action}": OFF_SCREEN for action in ("click", "double_click", "move")},
    "desktop_mouse_scroll": {"direction": "up", "amount": 1000},
    "desktop_mouse_drag": {"fromX": -5000, "fromY": 0, "toX": 0, "toY": 0},
    "desktop_keyboard_type": {"text": "x" * 20_000},
    "desktop_keyboard_combo": {"keys": ["NoSuchKey"]},
    **{f"desktop_{action}_window": NO_WINDOW for action in ("switch", "maximize", "minimize")},
    "desktop_resize_window": {**NO_WINDOW, "width": 10, "height": 10},
    "desktop_launch_app": {"appName": "no-such"},
    "desktop_wait": {"seconds": -1},
}
# No input makes these fail, but an image with no browser or desktop does.
FAILING_WHEN_ABSENT = {
    *("browser_read", "browser_console", "browser_go_back", "browser_go_forward", "browser_get_text"),
    *("browser_get_markdown", "browser_read_links", "browser_get_clickable_elements", "browser_scroll"),
    *("browser_tab_list", "browser_close_tab", "browser_get_info", "browser_gui_screenshot"),
    *("desktop_get_windows", "desktop_screenshot"),
}
NEVER_FAILING = {"describe_sandbox", "sandbox_get_context", "browser_get_download_list", "browser_close"}

PAGE, FLOOD = {"url": "file:///tmp/huge/page.html"}, "seq 100000; seq 100000 >&2"
# Inputs that draw a huge result. Any other tool gets a huge text in each argument, which its error may repeat.
FLOODING = {
    **{name: {"command": FLOOD} for name in ("run_command", "shell_run")},
    "shell_run_background": {"command": FLOOD, "timeout": 50_000},
    "sandbox_execute_bash": {"cmd": "seq 20000"},
    "execute_bash": {"code": "seq 20000"},
    **{name: {"code": "print('é\\n' * 99999); 'x' * 99999"} for name in ("run_code", "sandbox_execute_code")},
    "execute_python": {"code": "print('\"' * 99999); raise ValueError('x' * 99999)"},
    "execute_typescript": {"code": "for (let n = 0; n < 2000; n++) console[n % 2 ? 'log' : 'error']('x'.repeat(99))"},
    "execute_r": {"code": "cat(strrep('x', 99999))"},
    "execute_java": {"code": 'System.out.print("x".repeat(99999));'},
    **{name: {"path": "/tmp/huge/long.txt"} for name in ("read_file", "fs_read")},
    "edit_file": {"path": "/tmp/huge/wide.txt", "old_text": "start", "new_text": "start!"},
    "search_files": {"path": "/tmp/huge", "pattern": "x"},
    "fs_list": {"path": "/tmp/huge/many"},
    "sandbox_file_operations": {"action": "list", "path": "/tmp/huge/many"},
    "sandbox_str_replace_editor": {"command": "view", "path": "/tmp/huge/long.txt"},
    "sandbox_convert_to_markdown": {"uri": "/tmp/huge/page.html"},
    **dict.fromkeys(["browser_open", "browser_navigate"], PAGE),
    "browser_read": {"content": "html"},
    "browser_script": {"code": "Array(99999).fill('x')"},
    "browser_evaluate": {"script": "() => 'x'.repeat(99999)"},
    **{name: {} for name in ("browser_console", "browser_get_text", "browser_get_markdown", "browser_read_links")},
    "browser_get_clickable_elements": {},
}
PARSED_AS_JSON = re.compile(r"shell_|execute_|sandbox_(execute|file|str)|fs_list|browser_read_links")


@pytest.fixture(scope="module")
def call(make_module_sandbox):
    sandbox = make_module_sandbox()
    sandbox.run("mkdir -p /tmp/huge/many && cd /tmp/huge && seq 100000 >long.txt && cd many && touch $(seq 1000)")
    sandbox.write("/tmp/huge/wide.txt", "start" + "x" * 99_999 + "\n" + ("x" * 400 + "\n") * 400)
    links = "".join(f'<p><a href="/{number}">link {number} {"word " * 20}</a>' for number in range(400))
    sandbox.write(
        "/tmp/huge/page.html", f"{links}<script>for (n = 0; n < 500; n++) console.log('x'.repeat(99))</script>"
    )
    return clients.script(sandbox.http, EVERY_GROUP)


@pytest.fixture(scope="module")
def call_slim(make_module_sandbox):
    return clients.script(make_module_sandbox(image="sandbox-slim").http, EVERY_GROUP)


def huge(schema):
    kinds = {"string": ")" * 50_000, "number": 1e9, "integer": 10**9, "boolean": False, "array": [")" * 50_000]}
    if schema["type"] == "object":
        return {name: huge(field) for name, field in schema["properties"].items()}
    return schema["enum"][0] if "enum" in schema else kinds[schema["type"]]


@pytest.mark.parametrize("name", sorted(TOOLS.keys() - NEVER_FAILING))
def test_a_failure_is_an_error_that_says_why(call, call_slim, name):
    result = call_slim(name) if name in FAILING_WHEN_ABSENT else call(name, **FAILING[name])
    assert result.failed, result
    assert len(result.text) > 10
    assert "does not know" not in result.text


@pytest.mark.parametrize("name", sorted(TOOLS, key=lambda name: name not in FLOODING))
def test_a_result_is_bounded_and_names_an_unknown_argument(call, name):
    if name in FLOODING and name.startswith("browser_"):
        assert not call("browser_open", **PAGE).failed
    result = call(name, **FLOODING.get(name, huge(TOOLS[name]["inputSchema"])), no_such_argument=1)
    assert len(result.text) <= MAX_CHARS
    assert "does not know `no_such_argument`" in result.text
    if name in FLOODING:
        assert not result.failed, result
        assert re.search("truncated|clipped", result.text), result
        assert not PARSED_AS_JSON.match(name) or result.json()


def keywords(schema):
    inner = [*schema.get("properties", {}).values(), *([schema["items"]] if "items" in schema else [])]
    assert isinstance(schema["type"], str)
    assert schema["type"] != "array" or "items" in schema
    return set(schema).union(*map(keywords, inner))


@pytest.mark.parametrize("name", TOOLS)
def test_each_model_provider_takes_the_schema(name):
    def schema():
        return json.loads(json.dumps(TOOLS[name]["inputSchema"]))

    assert re.fullmatch(r"[a-z][a-z0-9_]{0,63}", name)
    assert len(TOOLS[name]["description"]) <= 1024
    taken_by_all = {"type", "description", "properties", "required", "items", "enum", "default", "minimum", "maximum"}
    assert keywords(schema()) <= taken_by_all
    [gemini] = _mcp_utils.mcp_to_gemini_tool(mcp.types.Tool.model_validate(TOOLS[name])).function_declarations
    strict = schema()
    for arguments in (
        gemini.parameters.properties or {},
        types.FunctionDeclaration(name=name, parameters=schema()).parameters.properties,
        _ensure_strict_json_schema(strict, path=(), root=strict)["properties"],
        anthropic.transform_schema(schema())["properties"],
    ):
        assert arguments.keys() == schema()["properties"].keys()


def test_the_flattened_action_still_says_what_each_kind_takes():
    action = TOOLS["browser_gui_execute_action"]["inputSchema"]["properties"]["action"]
    assert action["required"] == ["action_type"]
    assert {"MOVE_TO", "CLICK", "HOTKEY"} <= set(action["properties"]["action_type"]["enum"])
    assert {"x", "keys", "text"} <= action["properties"].keys()
    assert "MOVE_TO(x, y)" in action["description"]
