"""The agent in a small virtual machine with cgroup v2, whatever this machine has.

Its cgroup is set up as the kubelet sets up a container's, so the kernel kills all of it when memory runs out.
The processor is emulated, and the only way in or out is one port on loopback.
"""

import secrets
import shutil
import subprocess
import tempfile
from pathlib import Path

from harness.own_ingress import ENDS_WITH_CALLER, free_port
from harness.paths import BIN, ROOT
from harness.sandbox import CALL_TIMEOUT, Output, Sandbox
from harness.waiting import wait_for

MODULES = [
    *(f"drivers/virtio/virtio{name}" for name in ("_ring", "", "_pci_modern_dev", "_pci_legacy_dev", "_pci")),
    "net/core/failover",
    "drivers/net/net_failover",
    "drivers/net/virtio_net",
    "drivers/block/virtio_blk",
]
MACHINE = "-accel tcg -smp 1 -m 1024 -nodefaults -display none -no-reboot -serial stdio"


def _pack_root(folder: Path, packages: Path, agent: Path) -> Path:
    root = folder / "root"
    for name in ("bin", "modules"):
        (root / name).mkdir(parents=True)
    shutil.copy(packages / "bin/busybox", root / "bin")
    shutil.copy(ROOT / "e2e/cluster/vm-init", root / "init")
    subprocess.run(["strip", "-o", root / "bin/sandyard-agent", agent], check=True)
    for number, module in enumerate(MODULES):
        shutil.copy(next(packages.glob(f"lib/modules/*/kernel/{module}.ko")), root / f"modules/{number}.ko")
    pack = "find . | bin/busybox cpio -o -H newc >../initramfs"
    subprocess.run(pack, shell=True, cwd=root, check=True, capture_output=True)
    return folder / "initramfs"


class VmSandbox(Sandbox):
    def __init__(self, agent: Path, memory_limit: int) -> None:
        unpack = [str(BIN / "unpack"), "bookworm", "linux-image-cloud-amd64", "busybox-static"]
        packages = Path(subprocess.run(unpack, check=True, stdout=subprocess.PIPE, text=True).stdout.strip())
        self._folder = tempfile.TemporaryDirectory()
        self._console = Path(self._folder.name) / "console"
        port, key = free_port(), secrets.token_hex()
        command = [*ENDS_WITH_CALLER, "qemu-system-x86_64", *MACHINE.split()]
        command += ["-kernel", str(next(packages.glob("boot/vmlinuz-*")))]
        command += ["-initrd", str(_pack_root(Path(self._folder.name), packages, agent))]
        command += ["-append", f"console=ttyS0 loglevel=5 panic=-1 no_timer_check KEY={key} LIMIT={memory_limit}"]
        command += ["-drive", "driver=null-co,read-zeroes=on,size=1073741824,if=virtio"]
        command += ["-nic", f"user,model=virtio-net-pci,restrict=on,hostfwd=tcp:127.0.0.1:{port}-:8080"]
        with self._console.open("wb") as console:
            self._machine = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=console, stderr=console)
        super().__init__(f"http://127.0.0.1:{port}", f"http://localhost:{port}", key)
        wait_for(self._answers, "the virtual machine's agent", 300)

    def _answers(self) -> bool:
        if self._machine.poll() is not None:
            raise RuntimeError(f"the virtual machine stopped:\n{self.logs()}")
        return self.http.get("/v1/ping", timeout=2).is_success

    def execute(self, command: list[str], stdin: bytes = b"", timeout: float = CALL_TIMEOUT) -> Output:
        raise NotImplementedError("the agent is the only way into the virtual machine: use `bash`")

    def logs(self) -> str:
        return self._console.read_text(errors="replace")

    def close(self) -> None:
        super().close()
        self._machine.kill()
        self._machine.wait()
        self._folder.cleanup()
