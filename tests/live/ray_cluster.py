"""Runs inside namespaces of its own: two Ray nodes with a network namespace each, and a sweep that loses a worker."""

import os
import secrets
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from tests.support.harness import STEPWIRE
from tests.support.processes import descendants, processes, wait_until

HEAD = "192.0.2.1"
OTHER = "192.0.2.2"
ADDRESS = f"{HEAD}:6379"


def engines_under(pid):
    return [each for each, name in descendants(pid).items() if name == "unshare"]


def _second_host():
    """Returns the start of a command that runs there. It ends with these namespaces."""
    holder = subprocess.Popen(["unshare", "--net", "sh", "-c", "echo; exec sleep 600"], stdout=subprocess.PIPE)
    holder.stdout.readline()
    subprocess.run(["ip", "link", "add", "wire", "type", "veth", "peer", "wire", "netns", str(holder.pid)], check=True)
    return ["nsenter", "--net", "--target", str(holder.pid)]


def _start_node(there, address, *role):
    # Ray looks for the address that has a default route. Here that leads only to the other node.
    lines = f"link set lo up\nlink set wire up\naddress add {address}/24 dev wire\nroute add default dev wire\n"
    subprocess.run([*there, "ip", "-batch", "-"], input=lines, text=True, check=True)
    start = [Path(sys.executable).with_name("ray"), "start", "--num-cpus=1", "--object-store-memory=100000000"]
    subprocess.run([*there, *start, f"--node-ip-address={address}", *role], check=True)


def start_cluster():
    os.environ |= {"RAY_USAGE_STATS_ENABLED": "0"}
    os.environ |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
    second = _second_host()
    _start_node([], HEAD, "--head", "--include-dashboard=false")
    _start_node(second, OTHER, f"--address={ADDRESS}")


def main(*arguments):
    start_cluster()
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
