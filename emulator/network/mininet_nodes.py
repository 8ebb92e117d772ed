"""A fabric's GPUs, switches and links as Mininet objects.

Mininet makes each node's namespace and provides the prompt. Devices are made and set up in batches elsewhere:
Mininet's own way takes several commands for each, and does not check that they worked.
"""

import re
from typing import Any

from mininet.link import Intf, Link
from mininet.net import Mininet
from mininet.node import Host, Switch

from stepwire.emulator.graph.addressing import MAC, port_address, port_names
from stepwire.emulator.graph.fabric import Fabric


class _FastShell:
    def startShell(self) -> None:
        # Leave out mnexec's -c, which tries to close every possible descriptor. Ours close on exec.
        super().startShell(mnopts="-d")  # type: ignore[misc]


class _Gpu(_FastShell, Host):  # type: ignore[misc]
    pass


class _Router(_FastShell, Switch):  # type: ignore[misc]
    pass


class _Port(Intf):  # type: ignore[misc]
    def config(self, **params: Any) -> None:
        self.ip, self.prefixLen = params.get("ip"), 32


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


def populate(net: Mininet, fabric: Fabric) -> list[int]:
    """Add the fabric's nodes and links, and return the id of the process that holds each node's namespace."""
    names = prompt_names(fabric)
    nodes = [net.addHost(name, cls=_Gpu, ip=None) for name in names[: fabric.gpus]]
    # Mininet wants a dpid, which no controller ever reads.
    nodes += [net.addSwitch(name, cls=_Router, inNamespace=True, dpid="1") for name in names[fabric.gpus :]]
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
