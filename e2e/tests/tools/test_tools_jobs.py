"""Whole jobs with the core set alone, and what they cost in tokens beside the same jobs with the older tools."""

import json
import re

import httpx
import pytest

from harness import wait_for
from tests.mcp_calls import rpc
from tests.tools import clients

PAGE = """<!doctype html><title>Shop</title><link rel="icon" href="data:,">
<label>Amount <input id="amount"></label> <button>Add</button> <p id="total">Total: 0</p>
<script src="/app.js"></script>
"""
APP = """let total = 0;
document.querySelector("button").onclick = () => {
  total += Number(amuont.value);
  document.querySelector("#total").textContent = `Total: ${total}`;
};
"""
SALES = "month,city,units\n" + "".join(f"{n % 12 + 1},{('Oslo', 'Lima')[n % 2]},{n % 7}\n" for n in range(120))
LOAD = "import pandas as pd; sales = pd.read_csv('{}/sales.csv'); print(sales.units.sum())"
CHART = "sales.groupby('city').units.sum().plot.bar().figure.savefig('{}/chart.png')"
SERVE = "python -m http.server {} --bind 127.0.0.1"


def web_job(call, sandbox, folder, port):
    call("write_file", path=f"{folder}/index.html", text=PAGE)
    call("write_file", path=f"{folder}/app.js", text=APP)
    # A browser takes an old file to be fresh for long.
    sandbox.run(f"touch -d '1 year ago' {folder}/app.js")
    server = call("run_command", command=SERVE.format(port), cwd=folder, background=True)
    wait_for(lambda: sandbox.http.get(f"/proxy/{port}/").is_success, "the server")
    assert call("browser_open", url=f"http://localhost:{port}/").text.startswith("Shop - ")
    call("browser_act", action="fill", selector="#amount", text="42")
    call("browser_act", action="click", selector="text=Add")
    assert "amuont is not defined" in call("browser_console").text
    assert "app.js:3:" in call("search_files", pattern="amuont", path=folder).text
    call("edit_file", path=f"{folder}/app.js", old_text="amuont", new_text="amount")
    call("browser_open", url="reload")
    call("browser_act", action="fill", selector="#amount", text="42")
    call("browser_act", action="click", selector='role=button[name="Add"]')
    assert "Total: 42" in call("browser_read").text
    assert call("browser_view").images
    link = httpx.URL(call("preview_link", port=port).text)
    with httpx.Client(trust_env=False, follow_redirects=True) as person:
        assert person.get(link).text == PAGE
        assert "amount.value" in person.get(link.copy_with(path="/app.js")).text
        assert person.get(f"{sandbox.url}/v1/bash/sessions", params=link.params).status_code in (401, 403)
    assert "GET /app.js" in call("wait", id=re.search(r'id "(\w+)"', server.text)[1], stop=True).text


def older_web_job(call, sandbox, folder, port):
    call("fs_write", path=f"{folder}/index.html", content=PAGE)
    call("fs_write", path=f"{folder}/app.js", content=APP)
    server = call("shell_run_background", command=SERVE.format(port), cwd=folder).json()
    wait_for(lambda: sandbox.http.get(f"/proxy/{port}/").is_success, "the server")
    call("browser_navigate", url=f"http://localhost:{port}/")
    call("browser_form_input_fill", selector="#amount", value="42")
    call("browser_click", index=1)
    call("browser_get_text")
    call("sandbox_file_operations", action="grep", pattern="amuont", path=folder)
    call(
        "sandbox_str_replace_editor", command="str_replace", path=f"{folder}/app.js", old_str="amuont", new_str="amount"
    )
    # Another origin, since these tools might take the old script from the cache.
    call("browser_navigate", url=f"http://127.0.0.1:{port}/")
    call("browser_form_input_fill", selector="#amount", value="42", clear=True)
    call("browser_click", index=1)
    assert "Total: 42" in call("browser_get_text").text
    call("browser_screenshot")
    call("shell_run", command=f"kill -- -{server['pid']}")


def chart_job(call, sandbox, folder, _):
    sandbox.write(f"{folder}/sales.csv", SALES)
    assert call("read_file", path=f"{folder}/sales.csv", end_line=2).text == "1\tmonth,city,units\n2\t1,Oslo,0\n"
    assert call("run_code", code=LOAD.format(folder)).text == "357\n"
    [shown] = call("run_code", code=CHART.format(folder)).images
    [saved] = call("read_file", path=f"{folder}/chart.png").images
    for image in (shown, saved):
        assert (31, 119, 180) in image.convert("RGB").get_flattened_data(), "the bars' blue is missing"


def older_chart_job(call, sandbox, folder, _):
    sandbox.write(f"{folder}/sales.csv", SALES)
    call("sandbox_file_operations", action="read", path=f"{folder}/sales.csv", end_line=2)
    call("execute_python", code=LOAD.format(folder))
    assert call("execute_python", code=CHART.format(folder)).images
    assert call("fs_read", path=f"{folder}/chart.png").images


def listing(sandbox, query):
    return json.dumps(rpc(sandbox.http, "tools/list", f"/mcp{query}")["result"]["tools"], separators=(",", ":"))


@pytest.fixture(scope="module")
def sandbox(make_module_sandbox):
    """One whose browser has no other test's tabs."""
    return make_module_sandbox()


def test_the_core_set_is_small_and_of_one_piece(sandbox):
    core, older = (json.loads(listing(sandbox, query)) for query in ("?tools=core", ""))
    assert (len(core) <= 16, len(older)) == (True, 60)
    assert not {tool["name"] for tool in core} & {tool["name"] for tool in older}
    assert clients.count_tokens(json.dumps(core))[0] <= 2500
    types = {}
    for name, field in (pair for tool in core for pair in tool["inputSchema"]["properties"].items()):
        assert re.fullmatch("[a-z_]+", name)
        assert types.setdefault(name, field["type"]) == field["type"]
        assert name != "timeout" or field["description"].startswith("Seconds")


@pytest.mark.parametrize(("job", "older_job"), [(web_job, older_web_job), (chart_job, older_chart_job)])
def test_a_job_is_done_through_both_clients_in_fewer_tokens(sandbox, folder, job, older_job):
    def record(client, query, job, port):
        said = []
        with client(clients.url_of(sandbox, query)) as call:

            def recorded(name, /, **arguments):
                result = call(name, **arguments)
                assert not result.failed, result
                said.extend([name, json.dumps(arguments), result.text])
                return result

            job(recorded, sandbox, folder, port)
        return listing(sandbox, query), "\n".join(said)

    record(clients.python, "?tools=core", job, 4801)
    texts = [*record(clients.typescript, "?tools=core", job, 4802), *record(clients.typescript, "", older_job, 4803)]
    core_list, core_calls, older_list, older_calls = clients.count_tokens(*texts)
    print(f"{job.__name__}: core {core_list} + {core_calls} tokens, older {older_list} + {older_calls}")
    assert core_list + core_calls < (older_list + older_calls) / 2


def test_no_link_is_given_to_the_agents_own_port(sandbox):
    result = clients.script(sandbox.http, "?tools=core")("preview_link", port=8080)
    assert (result.failed, "another port" in result.text) == (True, True)


def test_the_rest_of_the_browsers_actions_work(sandbox):
    call = clients.script(sandbox.http, "?tools=core")
    form = """<form onsubmit="document.title = q.value + size.value + file.files[0].name; return false">
        <input id=q><select id=size><option>S<option>L</select><input id=file type=file><button>Go</button></form>
        <a href="about:blank" target=_blank style="display: block; margin-top: 3000px">More</a>"""
    sandbox.write("/tmp/form.html", form)
    call("browser_open", url="file:///tmp/form.html")
    call("browser_console")
    assert re.match(r"\[0\].*<input>", call("browser_read", content="elements").text)
    for action, selector, text in [
        ("fill", "0", "hat"),
        ("select", "#size", "L"),
        ("upload", "#file", "/tmp/form.html"),
        ("press", "#q", "Enter"),
    ]:
        assert call("browser_act", action=action, selector=selector, text=text).text == "Done."
    assert call("browser_script", code="document.title").text == '"hatLform.html"'
    assert call("browser_act", action="scroll", amount=100).text == "Scrolled 100 pixels"
    assert max(call("browser_view", full_page=True).images[0].size) == 1568
    assert "A new tab opened" in call("browser_act", action="click", selector="text=More").text
    assert "Tab 0: file:///tmp/form.html (active)" in call("browser_open", tab=0).text


def test_the_desktop_is_seen_and_typed_on(sandbox):
    call = clients.script(sandbox.http, "?tools=core")
    field = "<textarea style='position: fixed; width: 100%; height: 100%'></textarea>"
    sandbox.write("/tmp/field.html", field)
    call("browser_open", url="file:///tmp/field.html")
    [screen] = call("use_desktop", action="screenshot").images

    def is_focused():
        call("use_desktop", action="click", x=screen.width // 2, y=screen.height // 2)
        return call("browser_script", code="document.activeElement.tagName").text == '"TEXTAREA"'

    wait_for(is_focused)
    for action, text in [("type", "old"), ("press", "Control+A"), ("type", "new"), ("press", "Enter")]:
        assert call("use_desktop", action=action, text=text).text == "Done."
    wait_for(lambda: call("browser_script", code="document.activeElement.value").text == '"new\\n"')
