"""Runs inside namespaces of its own: a two-node Ray cluster on loopback, and a sweep that loses a worker."""

import os
import secrets
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from tests.support.harness import STEPWIRE
from tests.support.processes import descendants, processes, wait_until

HOST = "192.0.2.1"
ADDRESS = f"{HOST}:6379"


def engines_under(pid):
    return [each for each, name in descendants(pid).items() if name == "unshare"]


def main(*arguments):
    # Ray looks for the address that has a default route. Here that leads only to loopback.
    lines = f"link set lo up\naddress add {HOST}/32 dev lo\nroute add default dev lo src {HOST}\n"
    subprocess.run(["ip", "-batch", "-"], input=lines, text=True, check=True)
    os.environ |= {"RAY_USAGE_STATS_ENABLED": "0"}
    os.environ |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
    start = [Path(sys.executable).with_name("ray"), "start", "--num-cpus=1", "--object-store-memory=100000000"]
    for role in (["--head", "--include-dashboard=false"], [f"--address={ADDRESS}"]):
        subprocess.run([*start, f"--node-ip-address={HOST}", *role], check=True)
    nodes = sorted(pid for pid, (name, _) in processes().items() if name == "raylet")
    assert len(nodes) == 2
    sweep, most = subprocess.Popen([STEPWIRE, "sweep", *arguments, "--ray", ADDRESS]), 0

    def ranks_run():
        assert sweep.poll() is None
        return next((node for node in nodes if "rank-0" in descendants(node).values()), None)

    busy = wait_until(ranks_run, "a point runs")
    worker = next(pid for pid, name in descendants(busy).items() if name.startswith("ray::") and engines_under(pid))
    os.kill(worker, signal.SIGKILL)
    while sweep.poll() is None:
        most = max(most, sum(name == "rank-0" for name, _ in processes().values()))
        with suppress(subprocess.TimeoutExpired):
            sweep.wait(0.1)
    assert most == 1, "live runs shared the machine"
    sys.exit(sweep.returncode)


if __name__ == "__main__":
    main(*sys.argv[1:])
