import json

import pytest
from e2b import NotFoundException, SandboxException, TimeoutException

from harness.waiting import wait_for

pytestmark = pytest.mark.local_cluster

# For each language: a cell that sets a variable, one that prints it, and one that prints the environment's `NOTE`.
LANGUAGES = {
    "python": ("x = 42", "print(x)", "import os; print(os.environ.get('NOTE', 'none'))"),
    "js": ("const x = await Promise.resolve(42)", "console.log(x)", "console.log(process.env.NOTE ?? 'none')"),
    "TypeScript": ("const x: number = 42", "console.log(x as number)", "console.log(process.env.NOTE ?? 'none')"),
    "r": ("x <- 42", "cat(x)", "cat(Sys.getenv('NOTE', 'none'))"),
    "java": ("int x = 42;", "System.out.println(x);", 'System.out.println(System.getProperty("NOTE", "none"));'),
    "bash": ("x=42", "echo $x", 'echo "${NOTE-none}"'),
}
ODD_TEXT = """it's "$x" \\n é!"""


@pytest.fixture(scope="module", autouse=True)
def no_contexts_left(box):
    yield
    for context in box.list_code_contexts():
        box.remove_code_context(context)


def printed(execution):
    assert execution.error is None, execution
    return "".join(execution.logs.stdout).strip()


@pytest.mark.parametrize("language", LANGUAGES)
def test_a_language_keeps_its_variables_and_a_cells_environment_lasts_for_that_cell(box, language):
    assign, show, note = LANGUAGES[language]
    printed(box.run_code(assign, language=language))
    assert printed(box.run_code(note, language=language, envs={"NOTE": ODD_TEXT})) == ODD_TEXT
    assert printed(box.run_code(note, language=language)) == "none"
    assert printed(box.run_code(show, language=language)) == "42"


def test_a_cell_gives_its_logs_its_value_and_its_number(box):
    first = box.run_code("import sys; print('a\\u2028b'); print('c', file=sys.stderr); display(1); 'text'")
    assert (first.logs.stdout, first.logs.stderr, first.text) == (["a\u2028b\n"], ["c\n"], "text")
    assert [result.is_main_result for result in first.results] == [False, True]
    second = box.run_code("list(range(2000))", envs={"A": "b"})
    assert second.execution_count == first.execution_count + 1
    assert second.results[0].json == json.loads(second.text) == list(range(2000))


def test_values_come_in_e2bs_formats(box):
    def result(code):
        [only] = box.run_code(code).results
        return only

    frame = "import pandas as pd; pd.DataFrame({'n': [1.5, None], 7: pd.to_datetime(['2024-03-05', None])})"
    assert result(frame).data == {"n": [1.5, None], "7": ["2024-03-05T00:00:00", None]}
    assert result("import numpy as np; {'a': np.arange(2), 1: float('nan')}").json == {"a": [0, 1], "1": None}
    assert list(result("[object()]").formats()) == ["text"]
    own = result("display({'text/latex': '$x$', 'x/own': 'mine'}, raw=True)")
    assert (own.latex, own.extra) == ("$x$", {"x/own": "mine"})
    for call in ("show()", "save('/tmp/envd-dot.png')"):
        assert result(f"from PIL import Image; Image.new('RGB', (1, 1)).{call}").png.startswith("iVBOR")


def test_errors_and_output_are_whole(box):
    error = box.run_code("raise ValueError('x' * 2_100_000)").error
    assert (error.name, len(error.value), "\x1b" in error.traceback) == ("ValueError", 2_100_000, False)
    assert len(printed(box.run_code("for _ in range(30): print('x' * 99_999, flush=True)"))) == 2_999_999
    assert box.run_code("null.x", language="js").error.name == "TypeError"


@pytest.mark.parametrize(
    ("language", "endless"),
    [("python", "print('on', flush=True)\nwhile True: pass"), ("js", "console.log('on'); while (true);")],
)
def test_output_arrives_at_once_and_hanging_up_interrupts_the_cell(box, language, endless):
    class Seen(Exception):
        pass

    def hang_up(_):
        raise Seen

    box.run_code("kept = 5", language=language)
    with pytest.raises(Seen):
        box.run_code(endless, language=language, on_stdout=hang_up)
    assert box.run_code("kept", language=language).text == "5"


def test_the_clients_timeout_interrupts_the_cell(box):
    box.run_code("import time; kept = 6")
    with pytest.raises(TimeoutException):
        box.run_code("time.sleep(600)", timeout=0.5)
    assert box.run_code("kept").text == "6"


def test_a_context_is_made_restarted_and_removed(box, folder):
    context = box.create_code_context(cwd=folder, language="js")
    assert (context.language, context.cwd) == ("javascript", folder)
    assert box.run_code("var own = 1; process.cwd()", context=context).text == folder
    assert box.run_code("typeof own", language="js").text == "undefined"
    assert {"python", "javascript"} <= {it.language for it in box.list_code_contexts() if it.id != context.id}
    box.restart_code_context(context)
    pid = box.run_code("typeof own === 'undefined' && process.pid", context=context).text
    assert box.run_code("process.kill(process.pid, 'SIGKILL')", context=context).error.name == "ProcessError"
    again = box.run_code("process.pid", context=context).text
    assert int(again) != int(pid)
    box.remove_code_context(context)
    wait_for(lambda: not box.files.exists(f"/proc/{again}"), "its process to end")
    for call in (box.restart_code_context, box.remove_code_context, lambda it: box.run_code("1", context=it)):
        with pytest.raises(NotFoundException):
            call(context)


def test_a_bad_request_names_its_cause(sandbox, box):
    before = box.list_code_contexts()
    with pytest.raises(SandboxException, match=r"500.*cobol"):
        box.run_code("1", language="cobol")
    with pytest.raises(SandboxException, match=r"400.*/no/such"):
        box.create_code_context(cwd="/no/such")
    with pytest.raises(SandboxException, match=r"400.*A=B"):
        box.run_code("1", envs={"A=B": ""})
    assert sandbox.http.post("/e2b/execute", json={"code": "", "language": "r", "context_id": "a"}).status_code == 400
    assert box.list_code_contexts() == before
