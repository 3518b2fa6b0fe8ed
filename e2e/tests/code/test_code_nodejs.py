"""Node.js, as a script and in sessions."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import wait_for


def test_a_script_gets_its_files_and_input_and_runs_until_it_is_done(cells):
    code = """
const fs = require('fs');
setTimeout(() => console.log('late', require.main === module), 50);
console.log(fs.readFileSync('data/in.txt', 'utf8'), require('./lib').n, fs.readFileSync(0, 'utf8'), process.cwd());
"""
    files = {"data/in.txt": "漢字", "lib.js": "exports.n = 4"}
    data = cells.sandbox.sdk.nodejs.execute_code(code=code, files=files, stdin="typed").data
    *words, directory, late, is_main = data.stdout.split()
    assert (words, late, is_main) == (["漢字", "4", "typed"], "late", "true")
    assert (data.status, data.exit_code, data.session_id) == ("ok", 0, None)
    cells.sandbox.run(f"test ! -e {directory}")


@pytest.mark.parametrize(
    ("code", "exit_code", "stderr"),
    [
        ("throw new TypeError('boom')", 1, "TypeError: boom"),
        ("setTimeout(() => { throw new Error('later') }, 5)", 1, "Error: later"),
        ("(async () => { throw new Error('rejected') })(); 1", 1, "Error: rejected"),
        ("let = = 1", 1, "SyntaxError"),
        ("await new Promise(() => {})", 1, "nothing can settle"),
        ("process.kill(process.pid, 'SIGKILL')", 137, "it was killed"),
    ],
)
def test_a_script_that_fails_says_why(cells, code, exit_code, stderr):
    result = cells.post("/v1/nodejs/execute", code=code)
    assert (result["status"], result["exit_code"]) == ("error", exit_code)
    assert stderr in result["stderr"]


@pytest.mark.parametrize(
    ("language", "code", "exit_code", "stderr"),
    [
        ("javascript", "process.exit(3)", 3, ""),
        ("javascript", "console.error('warned'); process.exitCode = 4", 4, "warned\n"),
        ("python", "import sys; sys.exit(5)", 5, ""),
        ("python", "import sys; sys.exit('why')", 1, "why\n"),
        ("python", "import os; os.write(2, b'mine'); os._exit(6)", 6, "mine"),
    ],
)
def test_a_program_that_sets_its_exit_code_has_stderr_to_itself(cells, language, code, exit_code, stderr):
    result = cells.post("/v2/code/execute", language=language, code=code)
    assert (result["status"], result["exit_code"], result["stderr"]) == ("error", exit_code, stderr)


@pytest.mark.parametrize(
    "code",
    [
        "#!/usr/bin/env node\r\nconsole.log('works')\r\n",
        "console.log('works'); return; console.log('not this')",
        "import data from './a.json' with { type: 'json' }\nif (import.meta.url) console.log(data.word)",
        "import * as path from 'path'; export const word = path.basename('/it/works'); console.log(word)",
    ],
)
def test_a_script_may_be_written_in_either_kind_of_module(cells, code):
    assert cells.post("/v1/nodejs/execute", code=code, files={"a.json": '{"word": "works"}'})["stdout"] == "works\n"


def test_a_script_past_its_timeout_is_killed_with_its_children(cells):
    code = "console.log(require('child_process').spawn('sleep', ['60'], {detached: true}).pid)"
    result = cells.node(code, timeout=6)
    assert result["status"] == "timeout"
    wait_for(lambda: not cells.is_running(result["stdout"]), "the child to be gone")


def test_a_session_keeps_declarations_and_lets_them_be_made_again(cells):
    assert cells.node("globalThis.n = 41", "js")["outputs"][0]["data"] == {"text/plain": "41"}
    cells.node("import { join } from 'node:path'; const two = await Promise.resolve(1); class A {}", "js")
    cells.node("const two = 2; function f() { return join('a', 'b') }", "js")
    assert cells.node("null.x", "js")["outputs"][0]["ename"] == "TypeError"
    result = cells.node("console.log(n + 1, two, f(), new A(), `import x from 'y'`); '\\ud83d'", "js")
    assert (result["stdout"], result["execution_count"]) == ("42 2 a/b A {} import x from 'y'\n", 5)


@pytest.mark.parametrize(
    "endless",
    [
        "while (true) ticks++",
        "while (true) { await null; ticks++ }",
        "while (true) { await new Promise((resolve) => setTimeout(resolve, 1)); ticks++ }",
        "require('v8').setFlagsFromString('--expose-gc'); setTimeout(require('vm').runInNewContext('gc'), 20);"
        "await new Promise(() => {})",
        "await new Promise(() => setTimeout(() => { while (true) ticks++ }, 1))",
        "require('child_process').execSync('sleep 60')",
    ],
)
def test_a_timeout_stops_the_cell_and_keeps_the_variables(cells, endless):
    cells.node("var ticks = 1", "js")
    result = cells.node(f"console.log('so far'); {endless}", "js", timeout=1)
    assert (result["status"], result["stdout"]) == ("timeout", "so far\n")
    still = "const before = ticks; await new Promise((r) => setTimeout(r, 30)); console.log(ticks === before)"
    assert cells.node(still, "js")["stdout"] == "true\n"


def test_an_earlier_cell_s_error_neither_ends_a_cell_nor_lifts_its_deadline(cells):
    cells.node("var due; setInterval(() => { if (due) { due(); due = null; throw new Error('stray') } }, 5)", "stray")
    stray = "await new Promise((r) => { due = () => setTimeout(r, 50) });"
    result = cells.node(f"{stray} console.log('went on')", "stray")
    assert (result["stdout"], result["outputs"][-1]["evalue"]) == ("went on\n", "stray")
    assert cells.node(f"{stray} while (true);", "stray", timeout=1)["status"] == "timeout"
    assert cells.node("console.log(due)", "stray")["stdout"] == "null\n"


def test_a_session_that_dies_is_replaced(cells):
    assert cells.node("var old = 1; process.kill(process.pid, 'SIGKILL')", "dying")["status"] == "error"
    after = cells.node("console.log(typeof old)", "dying")
    assert (after["stdout"], "without the earlier variables" in after["hint"]) == ("undefined\n", True)


def test_background_output_neither_blocks_nor_leaks_into_a_later_cell(cells):
    code = "setTimeout(() => { console.log('x'.repeat(1e6)); require('fs').writeFileSync('/tmp/js-printed', '') }, 200)"
    cells.node(code, "js")
    wait_for(lambda: cells.sandbox.run("test -e /tmp/js-printed"), "the timer to finish printing")
    assert cells.node("console.log('mine')", "js")["stdout"] == "mine\n"


def test_more_one_off_cells_than_run_at_once_all_get_their_own_answer(cells):
    with ThreadPoolExecutor(24) as pool:
        printed = list(pool.map(lambda number: cells.node(f"console.log({number})", timeout=120)["stdout"], range(24)))
    assert printed == [f"{number}\n" for number in range(24)]


def test_the_sdk_manages_sessions(cells):
    nodejs = cells.sandbox.sdk.nodejs
    made = nodejs.create_session(session_id="managed", cwd="/tmp", max_idle_time=120).data
    assert (made.created, made.session.cwd, made.session.max_idle_time) == (True, "/tmp", 120_000)
    assert not nodejs.create_session(session_id="managed").data.created
    assert (
        nodejs.execute_code(code="let a = 1; console.log(process.cwd())", session_id="managed").data.stdout == "/tmp\n"
    )
    assert nodejs.update_session("managed", cwd="/usr", max_idle_time=60).data.session.max_idle_time == 60_000
    assert nodejs.execute_code(code="console.log(a, process.cwd())", session_id="managed").data.stdout == "1 /usr\n"
    assert nodejs.get_session("managed").data.session.state == "IDLE"
    assert "managed" in nodejs.list_sessions().data.sessions
    assert [nodejs.delete_session("managed").data.deleted for _ in range(2)] == [True, False]
    assert cells.sandbox.http.get("/v1/nodejs/sessions/managed").status_code == 404


def test_a_version_that_is_not_installed_is_replaced_openly(cells):
    assert cells.post("/v1/nodejs/execute", code="1", version="22")["hint"] is None
    assert "stands in for 'node20'" in cells.post("/v1/nodejs/execute", code="1", version="node20")["hint"]


def test_a_package_installed_globally_by_the_user_can_be_used(cells):
    package = {"name": "@local/greet", "version": "1.2.3", "bin": {"greet-globally": "index.js"}}
    cells.sandbox.write("/tmp/greet-js/package.json", json.dumps(package))
    cells.sandbox.write("/tmp/greet-js/index.js", "#!/usr/bin/env node\nconsole.log('hello from npm')")
    ran = cells.sandbox.run(
        "npm install -g --offline --install-links --silent /tmp/greet-js && id -u && greet-globally"
    )
    assert ran.stdout == "1000\nhello from npm\n"
    for code in ("require('@local/greet')", "import '@local/greet'"):
        assert cells.node(code)["stdout"] == "hello from npm\n"
    info = cells.sandbox.sdk.nodejs.get_info().data
    assert ("@local/greet", "1.2.3") in [(package.name, package.version) for package in info.global_packages]
    assert info.node_version == cells.sandbox.run("node --version").stdout.strip()
