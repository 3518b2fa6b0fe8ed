"""The images behind E2B's templates, and what root changes."""

import pytest
from e2b import SandboxException

from harness.waiting import wait_for

pytestmark = [pytest.mark.local_cluster, pytest.mark.usefixtures("cluster")]


@pytest.fixture(scope="module")
def rooted(make_module_sandbox):
    env = {"E2B_SANDBOX_ID": "direct", "GIVEN": "by the sandbox"}
    return make_module_sandbox(image="e2b-code-interpreter", allow_root=True, env=env, prestart=["python"])


@pytest.fixture(scope="module")
def root_box(rooted, sdk_for):
    return sdk_for(rooted)


def assert_is_e2bs_account(box):
    assert box.commands.run('echo "$(id -un) $(id -gn) $HOME $(pwd -P)"').stdout == "user user /home/user /home/user\n"
    box.commands.run("touch /code/a /usr/local/bin/a /opt/conda/lib/python3.12/site-packages/a")
    written = box.files.get_info(box.files.write("a/b.txt", "x").path)
    assert (written.path, written.owner, written.group) == ("/home/user/a/b.txt", "user", "user")
    assert box.files.get_info("a").permissions == "drwxr-xr-x"


def test_base_works_without_root_and_says_how_to_get_it(make_sandbox, sdk_for):
    box = sdk_for(make_sandbox(image="e2b-base"))
    assert_is_e2bs_account(box)
    box.commands.run("git --version && node --version && test $(npm prefix -g) = /usr/local")
    with pytest.raises(SandboxException, match=r"403.*allowRoot"):
        box.files.write("/etc/mine", "x")
    assert "allowRoot" in box.run_code("open('/etc/mine', 'w')").error.traceback


@pytest.mark.native_kernel
def test_with_root_any_account_can_be_named(root_box):
    assert_is_e2bs_account(root_box)
    root_box.commands.run("sudo useradd --create-home --groups video alice")
    assert root_box.commands.run("id -Gn; pwd", user="alice").stdout == "alice video\n/home/alice\n"
    assert root_box.commands.run("id -un; id -gn", user="alice:video").stdout == "alice\nvideo\n"
    sleeper = root_box.commands.run("sleep 600", user="root", background=True)
    assert sleeper.kill()
    for user, path in {"root": "/root/r/f", "alice": "/home/alice/r/f"}.items():
        assert root_box.files.write("r/f", user, user=user).path == path
        assert [entry.owner for entry in root_box.files.list(path.removesuffix("/r/f"), 2) if "/r/" in entry.path] == [
            user
        ]


def test_with_root_files_are_reached_as_root_and_owned_by_the_caller(root_box):
    root_box.commands.run("mkdir -m 700 /srv/closed", user="root")
    watcher = root_box.files.watch_dir("/srv/closed", recursive=True, include_entry=True)
    root_box.files.write("/srv/closed/new/f", "x")
    assert root_box.files.read("/srv/closed/new/f") == "x"
    assert [entry.owner for entry in root_box.files.list("/srv/closed", depth=2)] == ["user", "user"]
    assert ("new/f", "user") in [(event.name, event.entry.owner) for event in watcher.get_new_events()]
    watcher.stop()


def test_kernels_run_as_root_in_the_users_home(root_box):
    cell = "import os, cv2; [os.getuid(), os.getcwd(), os.environ['GIVEN']]"
    assert root_box.run_code(cell).results[0].json == [0, "/home/user", "by the sandbox"]
    context = root_box.create_code_context(cwd="/root", language="ts")
    assert root_box.run_code("`${process.getuid()} ${process.cwd()}`", context=context).text == "0 /root"
    root_box.remove_code_context(context)
    assert root_box.commands.run("ls /tmp | grep -c sandyard-code-").stdout in ("1\n", "2\n")


def test_a_figure_comes_as_a_picture_and_as_a_chart(root_box):
    cell = """
import datetime, matplotlib.pyplot as plt
plt.plot([datetime.date(2024, 3, 5), datetime.date(2024, 3, 6)], [1, 2], label="ไทย हिन्दी")
plt.title("Sales"); plt.ylabel("Price (EUR)"); plt.legend(); plt.show()
_, (left, right) = plt.subplots(1, 2)
left.bar(["a"], [3]); right.pie([1, 3]); plt.show()
"""
    execution = root_box.run_code(cell)
    line, both = execution.results
    assert "missing from font" not in "".join(execution.logs.stderr)
    assert line.png.startswith("iVBOR")
    assert (line.chart.type, line.chart.title, line.chart.y_unit) == ("line", "Sales", "EUR")
    assert line.chart.elements[0].points[1] == ("2024-03-06", 2)
    assert [chart.type for chart in both.chart.elements] == ["bar", "pie"]


def test_use_is_sampled(rooted):
    def samples():
        found = rooted.http.get("/e2b/samples").json()
        return found if len(found) > 1 else None

    first, *_, last = wait_for(samples, "two samples")
    assert first["timestampUnix"] < last["timestampUnix"]
    assert 0 < last["memUsed"] < last["memTotal"]
    assert 0 < last["diskUsed"] < last["diskTotal"]


def test_a_template_sets_the_default_user_and_directory_in_an_image_with_no_bash(make_sandbox, sdk_for):
    env = {"E2B_DEFAULT_USER": "4321:4322", "E2B_DEFAULT_WORKDIR": "/tmp"}
    box = sdk_for(make_sandbox(image="busybox", allow_root=True, env=env))
    assert box.commands.run("id -u; id -g; pwd").stdout == "4321\n4322\n/tmp\n"
    assert box.files.get_info(box.files.write("/new", "x").path).owner == "4321"
