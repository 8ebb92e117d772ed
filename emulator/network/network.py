"""The running network: its shaped links, its routes, and the kernel's counters for them."""

import fcntl
import socket
import struct
import threading
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path
from time import monotonic, sleep
from typing import Any, Literal

from stepwire.emulator.faults.effects import Conditions
from stepwire.emulator.graph.addressing import route_commands
from stepwire.emulator.graph.fabric import Fabric, LinkProperties, LinkRole
from stepwire.emulator.graph.frames import HEADER_BYTES
from stepwire.emulator.host.system import (
    Batch,
    execute,
    inside_network,
    join_network,
    snmp_counters,
)
from stepwire.emulator.links import netem
from stepwire.emulator.links.backend import Delivery, LinkBackend, Load, Port
from stepwire.emulator.links.delay_line import DelayLine
from stepwire.emulator.transports.transport import HostStack
from stepwire.errors import RunError

KernelLinks = type[netem.Netem] | type[DelayLine]
BACKENDS: dict[str, KernelLinks] = {"netem": netem.Netem, "delay-line": DelayLine}
FIRST_PORT = "eth0"  # like every port, it has its node's address
_GET_FLAGS = 0x8913
_UP = 0x1
START_S = 60
_EXPERIMENTAL_ETHERTYPE = 0x88B5


@dataclass(frozen=True, kw_only=True)
class Counters:
    """Totals for each hop, and the transport's totals over all GPUs."""

    payload_bytes: list[int]  # delivered at the far end
    drops: list[int]
    received_packets: int
    retransmits: int
    dark_drops: int  # frames that reached a circuit switch's port while it had no circuit
    closed_windows: int  # not a total: the connections whose open window has shrunk, at this moment

    def since(self, earlier: "Counters") -> "Counters":
        def minus(now: list[int], then: list[int]) -> list[int]:
            return [a - b for a, b in zip(now, then, strict=True)]

        return Counters(
            payload_bytes=minus(self.payload_bytes, earlier.payload_bytes),
            drops=minus(self.drops, earlier.drops),
            received_packets=self.received_packets - earlier.received_packets,
            retransmits=self.retransmits - earlier.retransmits,
            dark_drops=self.dark_drops - earlier.dark_drops,
            closed_windows=max(self.closed_windows, earlier.closed_windows),
        )


class Network:
    """A fabric that has been built. Its methods are thread-safe."""

    switches_forward = True  # in their own namespaces, where probes and captures can see the frames

    def __init__(
        self,
        fabric: Fabric,
        host_stack: HostStack,
        mininet: Any,
        pids: list[int],
        ports: list[Port],
        backend: str | None,
    ) -> None:
        self.fabric = fabric  # in emulated units
        self.host_stack = host_stack
        self.mininet = mininet
        self.pids = pids
        self.ports = ports
        self._properties: dict[int, LinkProperties] = {}  # as they would be without faults
        self._conditions = Conditions()
        self._lock = threading.Lock()
        self._batches: dict[tuple[str, int], Batch] = {}
        self.programs = ExitStack()
        self.links = self._make_links(backend)

    def _make_links(self, backend: str | None) -> LinkBackend:
        kind = BACKENDS[backend] if backend else _choose_backend(self.fabric, self.host_stack)
        return kind(self.ports, self.fabric.seed, self.host_stack.message_end)

    def started(self) -> None:
        """Every port is up."""
        self._header_bytes = _counted_header_bytes(*self.ports[:2]) if self.ports else HEADER_BYTES

    def inside(self, node: int) -> AbstractContextManager[None]:
        return inside_network(self.pids[node])

    def join(self, node: int) -> None:
        """Move the calling process into a node's network namespace permanently."""
        join_network(self.pids[node])

    def shape(self, properties_by_hop: Mapping[int, LinkProperties] | None = None) -> None:
        """Give these hops, or by default all of the fabric's, their rate, delay, buffer, loss and jitter."""
        real = (hop for hop in self.fabric.hops if self.fabric.links[hop >> 1].role is not LinkRole.SET_UP)
        properties_by_hop = properties_by_hop or {hop: self.fabric.shaping(hop) for hop in real}
        with self._lock:
            self._properties |= properties_by_hop
            self.links.shape(
                {hop: self._conditions.properties(hop, properties) for hop, properties in properties_by_hop.items()}
            )

    def impose(self, conditions: Conditions) -> None:
        """Apply these faults to the shaped links, replacing any earlier faults."""
        with self._lock:
            before = self._conditions
            self._conditions = conditions
            properties_by_hop = {
                hop: conditions.properties(hop, self._properties[hop]) for hop in sorted(before.hops | conditions.hops)
            }
            self.links.shape(
                {
                    hop: properties
                    for hop, properties in properties_by_hop.items()
                    if properties != before.properties(hop, self._properties[hop])
                }
            )

    def loads(self) -> list[Load]:
        with self._lock:
            return self.links.loads()

    def take_deliveries(self) -> list[Delivery]:
        with self._lock:
            return self.links.take_deliveries()

    def cut(self) -> list[int]:
        """The links that a fault has cut."""
        return sorted(
            {hop >> 1 for hop in self._conditions.hops if self._conditions.properties(hop, self._properties[hop]).cut}
        )

    def tell(self, program: Literal["ip", "tc"], commands: Iterable[tuple[int, str]]) -> None:
        """Run each line in its node, through an `ip` or `tc` that stays running.

        One thread at a time may use a node.
        """
        lines: dict[int, list[str]] = defaultdict(list)
        for node, line in commands:
            lines[node].append(line)
        for node, some in lines.items():
            if (program, node) not in self._batches:
                with self.inside(node):
                    self._batches[program, node] = self.programs.enter_context(Batch(program))
            batch = self._batches[program, node]
            if batch.is_worn:
                with self.inside(node):
                    batch.restart()
            batch.run(some)

    def add_routes(self, routed: Fabric, pairs: Iterable[tuple[int, int]], plane: int) -> None:
        for node, lines in enumerate(route_commands(routed, pairs, self.host_stack.route_options(), plane)):
            if lines:
                with self.inside(node):
                    execute(["ip", "-batch", "-"], lines)

    def counters(self) -> Counters:
        with self._lock:
            devices = [_device_counters(pid) for pid in self.pids]
            losses = self.links.losses()
        payload_bytes = []
        drops = [each.frames for each in losses]
        for hop, near in enumerate(self.ports):
            far = self.ports[hop ^ 1]
            sent = devices[near.node][near.name]
            received = devices[far.node][far.name]
            payload_bytes.append(received[0] - self._header_bytes * received[1] - losses[hop].counted_bytes)
            drops[hop] += sent[11]  # the device's own queue overflowed
        transport = self.host_stack.counters(self.pids[: self.fabric.gpus])
        # A frame that no circuit redirects goes up to the switch's IP layer, which has no route for it.
        switch_pids = (pid for node, pid in enumerate(self.pids) if self.fabric.is_circuit_switch(node))
        dark_drops = sum(snmp_counters(pid, "Ip")["InReceives"] for pid in switch_pids)
        return Counters(payload_bytes=payload_bytes, drops=drops, dark_drops=dark_drops, **transport._asdict())

    def ports_down(self) -> list[int]:
        """The hops whose port is not up."""
        return [hop for hop, port in enumerate(self.ports) if not port_flags(port) & _UP]


def port_flags(port: Port) -> int:
    """The port's interface flags. This ioctl takes 0.03 ms, where opening pyroute2 in the namespace took 7 ms."""
    with inside_network(port.pid), socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as asker:
        answer = fcntl.ioctl(asker, _GET_FLAGS, struct.pack("16s24x", port.name.encode()))
    return int(struct.unpack_from("H", answer, 16)[0])


def _counted_header_bytes(near: Port, far: Port) -> int:
    """How much of a frame's headers a port's receive counter includes, found by sending a frame that is only headers.

    A veth that keeps frames in order leaves out the Ethernet header. Other devices, and older kernels, count it.
    """
    with inside_network(near.pid), socket.socket(socket.AF_PACKET, socket.SOCK_RAW) as sender:
        sender.sendto(struct.pack("!12xH", _EXPERIMENTAL_ETHERTYPE).ljust(HEADER_BYTES, b"\0"), (near.name, 0))
    deadline_s = monotonic() + START_S
    while monotonic() < deadline_s:
        size_bytes, frames, *_ = _device_counters(far.pid)[far.name]
        if frames:
            return size_bytes // frames
        sleep(0.001)
    raise RunError(f"a new link carried no frame within {START_S} s")


def _device_counters(pid: int) -> dict[str, list[int]]:
    rows = (line.split(":") for line in Path(f"/proc/{pid}/net/dev").read_text().splitlines()[2:])
    return {name.strip(): [int(value) for value in values.split()] for name, values in rows}


def _choose_backend(fabric: Fabric, host_stack: HostStack) -> KernelLinks:
    with_queues = any(link.properties.has_queue for link in fabric.links)
    for name in host_stack.link_backends:
        if BACKENDS[name].available(with_queues):
            return BACKENDS[name]
    raise RunError(
        f"this kernel can run none of these links: {', '.join(host_stack.link_backends)}; see stepwire doctor"
    )
