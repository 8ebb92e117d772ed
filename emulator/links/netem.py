"""Links as veth pairs with one netem qdisc in each direction.

netem counts frames in flight against its limit, and times each frame once, as it arrives. So a link that needs a true
queue first sends its frames through an ifb device, where a token bucket at the same rate holds them back.
"""

import json
import re
import socket
import subprocess
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from math import isclose
from typing import Any

from stepwire.emulator.graph.fabric import LinkProperties
from stepwire.emulator.graph.frames import ETHERNET_BYTES, HEADER_BYTES, PAYLOAD_BYTES
from stepwire.emulator.host.system import execute, inside_network
from stepwire.emulator.links import veth
from stepwire.emulator.links.backend import Delivery, Load, Losses, MessageEnd, Port
from stepwire.emulator.links.netlink import Qdisc, open_netlink, root_qdiscs
from stepwire.errors import RunError
from stepwire.progress import counted

_DEEP = 100_000_000  # frames; netem allocates nothing for its limit
_DEEP_BYTES = 2**31 - 1
_ACTIONS = ("drop", "mirred egress redirect dev lo")
_FILTER = "prio 1 protocol all u32"  # before a circuit switch's redirect on the same port
_EVERY_FRAME = f"{_FILTER} match u32 0 0"
# A filter cannot negate. These match 128 bytes or more, TCP's PSH flag, and UDP or ICMP.
_ALL_BUT_BARE_ACKS = (
    *(f"{_FILTER} match u16 {2**bit:#x} {2**bit:#x} at 2" for bit in range(7, 16)),
    f"{_FILTER} match u8 0x08 0x08 at 33",
    f"{_FILTER} match u8 1 1 at 9",
)


@cache
def _takes_seed() -> bool:
    """Whether tc can seed netem's random numbers, which it can from iproute2 6.6."""
    usage = subprocess.run(["tc", "qdisc", "add", "netem", "help"], capture_output=True, text=True, timeout=60)
    return "seed" in usage.stderr


def shape_command(device: str, properties: LinkProperties, seed: int | None = None) -> str:
    """One `tc -batch` line. It gives every parameter, since netem keeps some that are left out."""
    return (
        f"qdisc replace dev {device} root handle 1: stab overhead -{HEADER_BYTES} netem"
        f" limit {_DEEP}"
        f" delay {round(properties.delay_s * 1e6)}us {round(properties.jitter_s * 1e6)}us"
        f" loss {properties.loss * 100:.9f}% rate {8 * round(properties.rate_bps / 8)}bit"
    ) + ("" if seed is None else f" seed {seed}")


def queue_commands(device: str, properties: LinkProperties, new: bool) -> list[str]:
    """The tc lines for an exact queue.

    The token bucket runs one frame ahead of netem, so a late timer leaves no gap.
    """
    limit = max(properties.buffer_bytes - PAYLOAD_BYTES, PAYLOAD_BYTES) if properties.buffer_bytes else _DEEP_BYTES
    rate = f"{8 * round(properties.rate_bps / 8)}bit"
    lines = [
        f"qdisc replace dev {device} root handle 1: stab overhead -{HEADER_BYTES}"
        f" tbf rate {rate} burst {2 * PAYLOAD_BYTES} limit {limit}"
    ]
    if new and properties.ecn_bytes:  # with an average that weighs the newest frame by half, the most that tc allows
        least = max(properties.ecn_bytes - 2 * PAYLOAD_BYTES, PAYLOAD_BYTES)
        lines.append(
            f"qdisc add dev {device} parent 1:1 handle 2: red limit {limit} min {least} max {least + 1}"
            f" avpkt {least} burst 1 bandwidth {rate} probability 1 ecn nodrop"
        )
    return lines


def mismatches(properties: LinkProperties, options: Mapping[str, Any]) -> list[str]:
    """How the qdisc that `tc -json` shows differs from these properties, beyond tc's rounding."""
    timing = options.get("delay", {})
    compared = (
        ("rate", properties.rate_bps, 8 * options.get("rate", {}).get("rate", 0), 0),
        ("delay", properties.delay_s, timing.get("delay", 0), 2e-6),
        ("jitter", properties.jitter_s, timing.get("jitter", 0), 2e-6),
        ("loss", properties.loss, options.get("loss-random", {}).get("loss", 0), 1e-9),
        ("limit", _DEEP, options.get("limit", 0), 0),
    )
    return [
        f"{name} is {found:g}, not {wanted:g}"
        for name, wanted, found, slack in compared
        if not isclose(wanted, found, rel_tol=1e-3, abs_tol=slack)
    ]


class Netem:
    name = "netem"
    queue_frames = 1000

    def __init__(self, ports: Sequence[Port], seed: int, message_end: MessageEnd) -> None:
        self._ports = ports
        self._seed = seed
        self._properties: dict[int, LinkProperties] = {}
        self._queues: dict[int, int] = {}  # by hop: its ifb device's index
        self._cut_losses: dict[int, Losses] = {}  # by hop: what cuts have destroyed at its far end
        veth.add_pairs(ports)
        self._netlinks: dict[int, socket.socket] = {}
        self._indices = []
        for port in ports:
            with inside_network(port.pid):
                self._indices.append(socket.if_nametoindex(port.name))
                if port.pid not in self._netlinks:
                    self._netlinks[port.pid] = open_netlink()
            veth.keep_order(self._netlinks[port.pid], port.name, self._indices[-1])

    @staticmethod
    def available(with_queues: bool) -> bool:
        """Whether this kernel has netem, and with `with_queues` also ifb, tbf, red and the filter actions."""
        try:
            if with_queues:
                execute(["ip", "link", "add", "trial", "type", "ifb"])
                filters = (f"filter add dev trial egress {_EVERY_FRAME} action {each}" for each in _ACTIONS)
                marking = LinkProperties(1e6, 0, ecn_bytes=10**5)
                execute(
                    ["tc", "-batch", "-"],
                    [*queue_commands("trial", marking, True), "qdisc add dev trial clsact", *filters],
                )
                execute(["ip", "link", "del", "trial"])
            execute(["tc", "-batch", "-"], ["qdisc add dev lo root netem", "qdisc del dev lo root"])
        except RunError:
            return False
        return True

    def shape(self, properties_by_hop: Mapping[int, LinkProperties]) -> None:
        by_node: dict[int, dict[str, int]] = defaultdict(dict)
        for hop, properties in properties_by_hop.items():
            before = self._properties.get(hop)
            if properties.cut != bool(before and before.cut):
                self._cut(hop, properties.cut, properties.spares_acks)
            if before is None or replace(before, cut=properties.cut, spares_acks=properties.spares_acks) != properties:
                by_node[self._ports[hop].pid][self._ports[hop].name] = hop
        self._properties |= properties_by_hop
        for pid, hops in counted("shaping the links", by_node.items()):
            lines = [
                shape_command(name, properties_by_hop[hop], self._seed_for(hop, properties_by_hop[hop]))
                for name, hop in hops.items()
            ]
            with inside_network(pid):
                queues = [line for hop in hops.values() for line in self._queue(hop)]
                shown = json.loads(execute(["tc", "-json", "-batch", "-"], [*lines, *queues, "qdisc show"]))
            found = {qdisc["dev"]: qdisc["options"] for qdisc in shown if qdisc["kind"] == "netem"}
            for (name, hop), line in zip(hops.items(), lines, strict=True):
                if wrong := mismatches(properties_by_hop[hop], found.get(name, {})):
                    raise RunError(f"netem could not shape a link as asked: {'; '.join(wrong)} after: tc {line}")

    def _queue(self, hop: int) -> list[str]:
        """The tc lines for a hop's exact queue. Call it inside the hop's node; it makes the ifb device if needed."""
        port = self._ports[hop].name
        properties = self._properties[hop]
        if hop in self._queues or not properties.has_queue:
            return queue_commands(f"q{port}", properties, new=False) if hop in self._queues else []
        execute(["ip", "link", "add", f"q{port}", "up", "type", "ifb"])
        self._queues[hop] = socket.if_nametoindex(f"q{port}")
        return [
            *queue_commands(f"q{port}", properties, new=True),
            f"qdisc replace dev {port} clsact",
            f"filter add dev {port} egress {_EVERY_FRAME} action mirred egress redirect dev q{port}",
        ]

    def _cut(self, hop: int, cut: bool, spares_acks: bool) -> None:
        """Cut or repair a hop at its far end, so that frames in flight are lost too.

        The link must have an exact queue, which gave it a clsact qdisc. Adding one now would discard the port's frames.
        """
        far = self._ports[hop ^ 1]
        action = f"gact index {hop + 1}"
        with inside_network(far.pid):
            if cut:
                first = [f"actions add action drop index {hop + 1}"]
                matches = _ALL_BUT_BARE_ACKS if spares_acks else (_EVERY_FRAME,)
                filters = [f"filter add dev {far.name} ingress {match} action {action}" for match in matches]
                execute(["tc", "-batch", "-"], filters if hop in self._cut_losses else [*first, *filters])
                self._cut_losses.setdefault(hop, Losses(0, 0))
                return
            execute(["tc", "-batch", "-"], [f"filter del dev {far.name} ingress prio 1"])
        self._count_cut(hop)

    def _count_cut(self, hop: int) -> None:
        with inside_network(self._ports[hop ^ 1].pid):
            shown = execute(["tc", "-stats", "-batch", "-"], [f"actions get action gact index {hop + 1}"])
        sent = re.search(r"Sent (\d+) bytes (\d+) pkt", shown)
        assert sent
        frames = int(sent[2])
        # An ingress filter does not count the Ethernet header.
        self._cut_losses[hop] = Losses(frames, int(sent[1]) - (HEADER_BYTES - ETHERNET_BYTES) * frames)

    def _seed_for(self, hop: int, properties: LinkProperties) -> int | None:
        if (properties.loss or properties.jitter_s) and _takes_seed():
            return (self._seed * len(self._ports) + hop + 1) % 2**63
        return None

    def _qdiscs(self) -> list[tuple[Qdisc, Qdisc]]:
        """Each hop's netem and queue."""
        found = {pid: root_qdiscs(netlink) for pid, netlink in self._netlinks.items()}

        def qdisc(port: Port, index: int) -> Qdisc:
            if index not in found[port.pid]:
                raise RunError(f"the kernel lists no qdisc on {port.name}, so its drops and its queue are unknown")
            return found[port.pid][index]

        return [
            (
                qdisc(port, self._indices[hop]) if hop in self._properties else Qdisc(),
                qdisc(port, self._queues[hop]) if hop in self._queues else Qdisc(),
            )
            for hop, port in enumerate(self._ports)
        ]

    def losses(self) -> list[Losses]:
        """What each hop has dropped."""
        for hop in [hop for hop in self._cut_losses if self._properties[hop].cut]:
            self._count_cut(hop)
        cuts = (self._cut_losses.get(hop, Losses(0, 0)) for hop in range(len(self._ports)))
        return [
            Losses(netem.drops + queue.drops + cut.frames, cut.counted_bytes)
            for (netem, queue), cut in zip(self._qdiscs(), cuts, strict=True)
        ]

    def loads(self) -> list[Load]:
        """Where a hop has no exact queue, its queue is estimated as what netem holds beyond what can be in flight."""
        loads = []
        for hop, (netem, queue) in enumerate(self._qdiscs()):
            properties = self._properties.get(hop)
            in_flight = (
                properties.rate_bps / 8 * (properties.delay_s + properties.jitter_s) + PAYLOAD_BYTES
                if properties
                else 0
            )
            queued = queue.held_bytes if hop in self._queues else max(round(netem.held_bytes - in_flight), 0)
            loads.append(Load(queued, netem.sent_bytes))
        return loads

    def take_deliveries(self) -> list[Delivery]:
        return []  # the kernel does not say when netem's timers were due

    def close(self) -> None:
        """Close the netlink sockets. The devices disappear with their namespaces."""
        for netlink in self._netlinks.values():
            netlink.close()
