"""What users write today: stock Mininet, and a fresh interpreter for each rank. Run it inside namespaces."""

import sys
from subprocess import PIPE

from mininet.net import Mininet

RANK = """
import os, sys, torch, torch.distributed as dist
os.environ["GLOO_SOCKET_IFNAME"] = f"h{sys.argv[1]}-eth0"
dist.init_process_group("gloo", f"file://{sys.argv[3]}", rank=int(sys.argv[1]), world_size=int(sys.argv[2]))
print("ready", flush=True)
dist.all_reduce(torch.ones(1024))
sys.stdin.read()
"""

if __name__ == "__main__":
    ranks = int(sys.argv[1])
    store = sys.argv[2]
    Mininet.inited = True  # or Mininet overwrites the machine's sysctls for good
    net = Mininet(controller=None)
    bridge = net.addHost("s0", ip=None)
    hosts = [net.addHost(f"h{rank}") for rank in range(ranks)]
    for host in hosts:
        net.addLink(host, bridge)
    net.start()
    bridge.cmd("ip link add br0 up type bridge")
    for port in bridge.intfNames():
        bridge.cmd(f"ip link set {port} master br0")
    argvs = ([sys.executable, "-c", RANK, str(rank), str(ranks), store] for rank in range(ranks))
    started = [host.popen(argv, stdin=PIPE) for host, argv in zip(hosts, argvs, strict=True)]
    assert all(b"ready\n" in each.stdout for each in started)
    print("ready", flush=True)
    sys.stdin.read()
