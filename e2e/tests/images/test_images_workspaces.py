"""A workspace keeps the home of the image's own user, and hides none of the image's files."""

import pytest

from harness import wait_for


def replace_pod(box):
    first = box.pod_name
    box.namespace.delete("Pod", first)
    wait_for(lambda: box.pod_name != first, "another pod", timeout=120)
    box.namespace.wait_condition(box.name, status="True")


@pytest.mark.parametrize(
    ("image", "home", "of_the_image"),
    [("task-named", "/home/dev", "settings"), ("task-numeric", "/var/lib/sandyard/workspace", None)],
)
def test_the_home_outlasts_its_pod_with_the_image_s_files_in_it(namespace, image, home, of_the_image):
    spec = {"image": namespace.cluster.image(image), "allowRoot": True, "keepFiles": False}
    box = namespace.sandbox("box", workspace={"size": "1Gi"}, **spec)
    assert box.bash("echo $HOME $PWD") == f"{home} /testbed"
    if of_the_image:
        box.bash(f"test -O {home}/{of_the_image} && rm ~/.profile")
    box.bash("echo kept | tee ~/note /tmp/note")

    replace_pod(box)
    assert f"Files in {home} are kept" in box.http.get("/v2/sandbox").json()["hint"]
    assert box.bash(f"cat {home}/note; ls /tmp/note ~/.profile 2>/dev/null; touch ~/.local/state/mine") == "kept"
    if of_the_image:
        box.bash(f"test -O {home}/{of_the_image}")


@pytest.mark.parametrize("allow_root", [False, True])
def test_git_works_in_the_home_of_another_image(namespace, allow_root):
    image = namespace.cluster.image("task-named")
    box = namespace.sandbox("box", image=image, allowRoot=allow_root, workspace={"size": "1Gi"})
    assert box.bash("cd ~ && git init -q && touch main.py && git status --short main.py") == "?? main.py"


def test_a_home_in_a_workspace_comes_back_with_the_saved_files_and_goes_into_a_fork(namespace):
    box = namespace.sandbox(
        "box", image=namespace.cluster.image("task-root"), allowRoot=True, workspace={"size": "1Gi"}
    )
    box.bash("echo kept | tee /root/note /testbed/note; rm /root/.profile")
    look = "cat /root/note /testbed/note; /root/tools/home-tool; test ! -e /root/.profile"
    replace_pod(box)
    assert "Its files are back" in box.http.get("/v2/sandbox").json()["hint"]
    assert box.bash(look) == "kept\nkept\nhome tool"

    namespace.create("SandboxSnapshot", "prepared", spec={"sandbox": "box"})
    namespace.create("Sandbox", "plain", spec={"snapshot": "prepared"})
    namespace.create("Sandbox", "kept", spec={"snapshot": "prepared", "workspace": {"size": "1Gi"}})
    for name in ("plain", "kept"):
        assert namespace.connect(name).bash(look) == "kept\nkept\nhome tool"
