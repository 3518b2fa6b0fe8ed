"""`snapshot`, `restore`, `fork` and `set`."""


def test_a_sandbox_is_changed_saved_restored_and_forked(cli, module_namespace):
    image = module_namespace.cluster.image("sandbox-slim")
    cli("create", "source", "--image", image, "-e", "A=1", "-e", "B=2", "--metadata", "run=1", "--metadata", "x=y")
    cli("set", "source", "-e", "A=3", "--unset-env", "B", "--metadata", "run=2", "--unset-metadata", "x")
    assert cli.text("exec", "source", 'echo "$A/$B" | tee /tmp/mark') == "3/"
    assert cli.text("list", "--metadata", "run=2", "-o", "name") == "sandbox.sandyard.dev/source"
    assert cli.text("list", "--metadata", "run=2", "--metadata", "x=y", "-o", "name") == ""

    assert cli.text("snapshot", "source", "before", "--ttl", "510m") == "sandboxsnapshot.sandyard.dev/before created"
    heading, row = (line.split() for line in cli.text("snapshot", "list", "source").splitlines())
    assert (heading, row[:2], row[3:5]) == (
        ["NAME", "SANDBOX", "SIZE", "EXPIRES", "AGE"],
        ["before", "source"],
        ["in", "8h"],
    )
    cli("exec", "source", "echo later > /tmp/mark")
    assert "sandbox source already exists" in cli.error("fork", "source", "source")
    (fork,) = cli.text("fork", "source", "-o", "name").splitlines()
    assert cli.text("exec", fork, "echo $A; cat /tmp/mark") == "3\nlater"
    assert cli.text("key", fork) != cli.text("key", "source")
    assert cli.text("snapshot", "list", "-o", "name") == "sandboxsnapshot.sandyard.dev/before"

    assert cli.text("restore", "source", "before") == "sandbox.sandyard.dev/source restored"
    assert cli.text("exec", "source", "cat /tmp/mark") == "3/"
    cli("snapshot", "delete", "sbs/before")
    assert b"warning" not in cli("suspend", "source", "--no-wait").stderr


def test_files_that_are_not_kept_are_warned_of(cli, module_namespace):
    cli("create", "bare", "--image", module_namespace.cluster.image("sandbox-slim"), "--no-keep-files")
    assert "Files not kept:" in cli.text("get", "bare")
    assert b"warning: bare may start again without its files" in cli("suspend", "bare", "--no-wait").stderr
