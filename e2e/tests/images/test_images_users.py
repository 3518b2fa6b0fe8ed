"""An image runs as Docker would run it where it has root, and keeps its WORKDIR and PATH where it has none."""

import pytest

from harness import wait_for
from tests.guards.calls import command, terminal

WHO = 'echo "$(id -u) $(id -g) $HOME $PWD $TASK"'


def output(box, text, **fields):
    result = command(box, text, **fields)
    assert result["exit_code"] == 0, result
    return result["stdout"].strip()


def open_terminal(box, **fields):
    return box.http.post("/v1/shell/sessions/create", json=fields).raise_for_status().json()["data"]["session_id"]


@pytest.mark.parametrize(
    ("name", "who"),
    [
        ("root", "0 0 /root /testbed root"),
        ("numeric", "4321 0 / /testbed numeric"),
        ("named", "1234 1234 /home/dev /testbed named"),
        ("musl", "0 0 /root /testbed musl"),
        ("ours", "1000 1000 /home/gem /home/gem"),
        ("denied", "1000 1000 /home/gem /testbed root"),
    ],
)
def test_commands_and_terminals_have_the_user_home_folder_and_variables(boxes, name, who):
    box = boxes(name)
    assert output(box, WHO) == who
    box.namespace.wait_condition(name, "UpToDate", status="True")
    assert terminal(box, open_terminal(box), WHO)["output"].strip() == who


def test_root_has_the_image_s_path_start_up_files_and_all_its_folders(boxes):
    box = boxes("root")
    assert output(box, "echo $PATH; task-tool; cat /home/gem/note").splitlines() == [
        "/opt/task/bin:/usr/sbin:/usr/bin:/sbin:/bin",
        "task tool",
        "from the image",
    ]
    assert terminal(box, open_terminal(box), "home-tool")["output"] == "home tool"
    edit = {"file": "calc.sh", "old_str": "$1 - $2", "new_str": "$1 + $2"}
    assert box.http.post("/v1/file/replace", json=edit).json()["success"]
    assert output(box, "./run-tests; git status --short") == "passed\n M calc.sh"


def test_a_named_user_has_its_groups_and_no_rights_of_root(boxes):
    box = boxes("named")
    assert output(box, "id -Gn; touch /srv/builds/mine; test -r ~/settings") == "dev builders testers"
    assert output(box, "grep -E '^Cap(Prm|Eff|Amb)' /proc/self/status | cut -f2 | sort -u") == "0" * 16
    assert output(box, "grep ^Uid /proc/self/status").split()[1:] == ["1234"] * 4
    denied = command(box, "touch /testbed/new")
    assert (denied["exit_code"], "`root`" in denied["hint"]) == (1, True)
    output(box, "usermod --append --groups staff dev", user="root")
    assert "staff" in output(box, "id -Gn").split()


@pytest.mark.parametrize(
    ("name", "user", "who"),
    [
        ("root", "alice", "alice alice staff /home/alice"),
        ("named", "root", "root root /root"),
        ("numeric", "0", "root root /root"),
        ("ours", "root", "root root /root"),
    ],
)
def test_a_call_runs_as_any_account(boxes, name, user, who):
    box = boxes(name)
    script = 'echo "$(id -un) $(id -Gn) $HOME" >/dev/stdout'
    assert output(box, script, user=user) == who
    assert output(box, f"# {'x' * 200_000}\n{script}", user=user) == who
    assert terminal(box, open_terminal(box, user=user), script)["output"] == who
    assert output(box, "ls /tmp | grep -c ^command- || true") == "0"
    assert box.http.post("/v2/commands", json={"command": "true", "user": "nobody-here"}).status_code == 400


def test_a_folder_that_only_the_named_user_can_enter_is_a_working_folder(boxes):
    box = boxes("named")
    output(box, "mkdir /root/inner", user="root")
    assert output(box, "pwd", user="root", cwd="/root/inner") == "/root/inner"
    refused = box.http.post("/v2/commands", json={"command": "pwd", "cwd": "/root/inner"})
    assert (refused.status_code, "Permission denied" in refused.text) == (400, True)


def test_file_calls_reach_root_s_files_with_no_sudo_in_the_image(boxes):
    box = boxes("named")
    assert command(box, "command -v sudo")["exit_code"] == 1
    write = {"file": "/root/secret", "content": "kept"}
    assert not box.http.post("/v1/file/write", json=write).json()["success"]
    assert box.http.post("/v1/file/write", json={**write, "sudo": True}).json()["success"]
    read = box.http.post("/v1/file/read", json={"file": "/root/secret", "sudo": True}).json()
    assert read["data"]["content"] == "kept"
    assert output(box, "stat -c %U /root/secret", user="root") == "root"


@pytest.mark.parametrize(("name", "user"), [("named", "root"), ("root", "alice")])
def test_another_account_s_processes_are_stopped_and_guarded(boxes, name, user):
    box = boxes(name)
    assert command(box, "sleep 600 & sleep 600", user=user, hard_timeout=0.3)["status"] == "timed_out"
    shell = open_terminal(box, user=user)
    assert terminal(box, shell, "sleep 600", hard_timeout=0.3)["status"] == "hard_timeout"
    wait_for(lambda: "sleep" not in output(box, "cat /proc/[0-9]*/comm || true").split())

    greedy = command(box, "tail /dev/zero", user=user)
    assert (greedy["exit_code"], "ran out of memory, so `tail`" in greedy["hint"]) == (137, True)
    writer = command(box, "mkdir -m 700 /tmp/fill; head -c 900M /dev/zero >/tmp/fill/big", user=user)
    output(box, "rm -r /tmp/fill", user=user)
    assert (writer["exit_code"], "ephemeral-storage" in writer["hint"]) == (137, True)


def test_an_image_of_one_static_program_runs_it(boxes):
    box = boxes("static")
    assert box.http.get("/v1/capabilities").json()["data"]["exec"]["shell"] is False
    assert output(box, "busybox id -u") == "0"
    assert output(box, "busybox", shell="none", args=["pwd"]) == "/work"
    assert box.http.post("/v1/file/write", json={"file": "a b", "content": "written"}).json()["success"]
    assert output(box, "busybox cat 'a b'", user="root") == "written"
    piped = box.http.post("/v2/commands", json={"command": "busybox ls | busybox wc"})
    assert (piped.status_code, "bash or sh was not found" in piped.text) == (503, True)


def test_without_root_the_user_has_a_name_and_a_denial_names_the_remedy(boxes):
    box = boxes("denied")
    assert output(box, "id -un; id -gn; task-tool").splitlines() == ["gem", "gem", "task tool"]
    assert "allowRoot" in command(box, "touch calc.sh")["hint"]
    assert "allowRoot" in command(box, "sudo true")["hint"]
    assert "allowRoot" in terminal(box, open_terminal(box), "apt-get install --yes gcc")["hint"]
    assert "allowRoot" in box.http.post("/v1/file/write", json={"file": "calc.sh", "content": ""}).text
    assert "allowRoot" in box.http.post("/v2/commands", json={"command": "true", "user": "root"}).text
    assert command(box, "echo Permission denied")["hint"] == command(box, "false")["hint"] == ""
