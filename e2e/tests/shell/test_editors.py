"""Nobody types during a command of the API, so no editor or pager waits. A person's keys still get the editor."""

import pytest

from harness import wait_for

CONFLICT = """git init -q -b main . && git config user.name a && git config user.email a@example.com &&
echo 1 >f && git add f && git commit -qm one && git checkout -qb side && echo 2 >f && git commit -qam two &&
git checkout -q main && echo 3 >f && git commit -qam three && git checkout -q side && ! git rebase main &&
echo 4 >f && git add f"""
FINISH = "git rebase --continue >/dev/null && git log --format=%s"


def test_a_rebase_continues_in_a_terminal(shell):
    shell.output(CONFLICT)
    assert shell.output(FINISH).split()[-3:] == ["two", "three", "one"]
    assert "empty commit message" in shell.output("git commit --allow-empty", 1)


def test_a_rebase_continues_on_pipes(api, folder):
    assert api.run(f"cd {folder}; {CONFLICT}; {FINISH}")["stdout"].split()[-3:] == ["two", "three", "one"]


def test_an_editor_that_a_command_chooses_is_used_and_kept(shell):
    assert shell.output("EDITOR=mine git var GIT_EDITOR; git -c core.editor=ours var GIT_EDITOR") == "mine\nours"
    shell.output("export EDITOR=vim")
    assert shell.output("git var GIT_EDITOR") == "vim"


@pytest.mark.parametrize(("env", "persons"), [({}, "[]"), ({"EDITOR": "nano", "VISUAL": "/usr/bin/vim"}, "[nano]")])
def test_a_line_that_is_typed_keeps_the_persons_editor(make_sandbox, api_of, make_shell, env, persons):
    api = api_of(make_sandbox(image="sandbox-slim", env=env))
    shell = make_shell(api)
    assert api.run("git var GIT_EDITOR")["stdout"] == "true\n"
    for command in ("git var GIT_EDITOR", "git var GIT_EDITOR; sleep 600"):
        assert shell.exec(command, hard_timeout=2)["output"] == "true"
        api.post(f"{shell.v2}/input", input='echo "[$EDITOR]" >~/typed\r', press_enter=False)
        assert wait_for(lambda: api.run("cat ~/typed && rm ~/typed")["stdout"]) == f"{persons}\n"
