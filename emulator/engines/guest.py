"""The virtual engine's first process. It mounts what Linux programs expect, runs the command and powers off."""

import json
import os
import subprocess
import sys
from pathlib import Path

from stepwire.emulator.host.system import checked, libc

_POWER_OFF = 0x4321FEDC
_SETTINGS = {
    "vm/panic_on_oom": "1",  # end at once and say why, instead of losing a process at random
    "vm/overcommit_memory": "1",  # each forked rank could in theory copy all of PyTorch
    "net/core/netdev_max_backlog": "1000000",
    "net/ipv4/tcp_mem": " ".join(["100000000"] * 3),  # pages; the guest's memory is already sized for the plan
    "kernel/pty/max": "65536",  # a Mininet node takes one
}


def _mount(kind: str, target: str, data: str = "") -> None:
    Path(target).mkdir(parents=True, exist_ok=True)
    checked(libc.mount(b"none", os.fsencode(target), kind.encode(), 0, os.fsencode(data) or None), f"mount {target}")


def main(control: Path) -> None:
    order = json.loads((control / "order.json").read_text())
    for kind, target in (("proc", "/proc"), ("sysfs", "/sys"), ("devtmpfs", "/dev"), ("devpts", "/dev/pts")):
        _mount(kind, target)
    _mount("tmpfs", "/dev/shm")
    for folder in sorted(order["writable"]):  # the only places on the host that the guest can write to
        _mount("hostfs", folder, folder)
    (control / "order.json").unlink()  # the caller's environment must not stay in a folder that may be shared
    for key, value in _SETTINGS.items():
        Path("/proc/sys", key).write_text(value)
    with Path(order["log"]).open("ab") as log:
        env = order["env"] | {"TMPDIR": "/dev/shm", "PYTHONMALLOC": "malloc"}  # so that reserve_heap serves Python too
        done = subprocess.run(order["argv"], env=env, cwd=order["folder"], stdout=log, stderr=log)
    (control / "status").write_text(str(done.returncode))
    libc.reboot(_POWER_OFF)


if __name__ == "__main__":
    main(Path(os.fsdecode(bytes.fromhex(sys.argv[1]))))
