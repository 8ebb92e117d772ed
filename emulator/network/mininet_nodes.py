"""A fabric's GPUs, switches and links as Mininet objects.

Mininet makes each node's namespace and provides the prompt. Devices are made and set up in batches elsewhere:
Mininet's own way takes several commands for each, and does not check that they worked.
"""

import re
import subprocess
from typing import Any

from mininet.link import Intf, Link
from mininet.net import Mininet
from mininet.node import Host, Switch

from stepwire.emulator.graph.addressing import MAC, port_address, port_names
from stepwire.emulator.graph.fabric import Fabric
from stepwire.emulator.host.system import program_path
from stepwire.errors import RunError
from stepwire.progress import counted


class _QuickNode:
    """Only the prompt needs a shell in each node. Otherwise a sleeping process holds the node's namespace."""

    params: dict[str, Any]

    def startShell(self) -> None:
        # Leave out mnexec's -c, which tries to close every possible descriptor. Ours close on exec.
        if self.params["with_shell"]:
            super().startShell(mnopts="-d")  # type: ignore[misc]
            return
        self._holder = subprocess.Popen(
            [program_path("mnexec"), "-dnp", program_path("sleep"), "infinity"], stdout=subprocess.PIPE
        )
        assert self._holder.stdout
        with self._holder.stdout as output:
            if not output.readline():  # it prints its id once it is in the namespace
                raise RunError(f"mnexec could not make a node: it ended with status {self._holder.wait()}")
        self.pid = self._holder.pid

    def terminate(self) -> None:
        if self.params["with_shell"]:
            super().terminate()  # type: ignore[misc]
        else:
            self._holder.kill()
            self._holder.wait()


class _Gpu(_QuickNode, Host):  # type: ignore[misc]
    pass


class _Router(_QuickNode, Switch):  # type: ignore[misc]
    pass


class _Port(Intf):  # type: ignore[misc]
    def config(self, **params: Any) -> None:
        self.ip = params.get("ip")
        self.prefixLen = 32


class _Link(Link):  # type: ignore[misc]
    @classmethod
    def makeIntfPair(cls, *_args: Any, **_kwargs: Any) -> None:
        """The link back end makes the devices."""

    def __str__(self) -> str:
        return "<->".join(f"{port.node}:{port}" for port in (self.intf1, self.intf2))


def prompt_names(fabric: Fabric) -> list[str]:
    """The nodes' names at Mininet's prompt: the scenario's own if all are plain words, else numbered."""
    if all(re.fullmatch(r"[A-Za-z]\w{0,30}", name, re.ASCII) for name in fabric.names):
        return list(fabric.names)
    switches = len(fabric.names) - fabric.gpus
    return [f"gpu{rank}" for rank in range(fabric.gpus)] + [f"switch{n}" for n in range(switches)]


def empty_mininet() -> Mininet:
    Mininet.inited = True  # or Mininet overwrites the machine's sysctls for good
    return Mininet(controller=None, build=False, intf=_Port, link=_Link)


def populate(net: Mininet, fabric: Fabric, with_shells: bool) -> list[int]:
    """Add the fabric's nodes and links, and return the id of the process that holds each node's namespace."""
    names = prompt_names(fabric)
    gpus = counted("starting the GPUs' nodes", names[: fabric.gpus])
    nodes = [net.addHost(name, cls=_Gpu, ip=None, with_shell=with_shells) for name in gpus]
    # Mininet wants a dpid, which no controller ever reads.
    router = {"cls": _Router, "inNamespace": True, "dpid": "1", "with_shell": with_shells}
    nodes += [net.addSwitch(name, **router) for name in counted("starting the switches", names[fabric.gpus :])]
    ports = port_names(fabric)
    for index, link in enumerate(fabric.links):
        net.addLink(
            nodes[link.a],
            nodes[link.b],
            intfName1=ports[2 * index],
            intfName2=ports[2 * index + 1],
            addr1=MAC,
            addr2=MAC,
            params1={"ip": port_address(fabric, 2 * index)},
            params2={"ip": port_address(fabric, 2 * index + 1)},
        )
    return [node.pid for node in nodes]
