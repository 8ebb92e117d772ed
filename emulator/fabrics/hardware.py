"""Counts a fabric's parts from its links, and prices them. GPUs, scale-up domains and fibre are left out."""

from collections import Counter
from collections.abc import Iterable
from math import ceil

from stepwire.emulator.fabrics.long_haul import LongHaul
from stepwire.emulator.fabrics.optics.parts import BAND_GHZ
from stepwire.emulator.fabrics.prices import FabricPrices
from stepwire.emulator.graph.fabric import Fabric, LinkRole
from stepwire.results.network import Hardware, Part

_PARTS = ("nic", "switch_port", "transceiver", "circuit_port", "coherent_transceiver", "amplifier")
_CABLED = LinkRole.NIC, LinkRole.UPLINK, LinkRole.PACKET, LinkRole.GENERIC
_ROUNDING = 1e-6


class PartsList:
    def __init__(self, prices: FabricPrices, port_bps: float | None, payload_share: float) -> None:
        """A link that is faster than `port_bps` is a bundle of several ports."""
        self._prices = prices
        self._port_bps = port_bps
        self._payload_share = payload_share
        self._counts: Counter[str] = Counter()
        self._priced = dict.fromkeys(_PARTS, 0.0)  # at the prices' rate
        self._ports_by_switch: Counter[int] = Counter()
        self._wavelengths = 0
        self._widths: dict[int, int] = {}  # of each node that stands for several switches

    def _ports(self, line_bps: float) -> int:
        return ceil(line_bps / self._port_bps - _ROUNDING) if self._port_bps else 1

    def _add(self, part: str, count: int, total_bps: float | None = None) -> None:
        self._counts[part] += count
        self._priced[part] += count if total_bps is None else total_bps / self._prices.rate

    def _add_ends(self, part: str, ends: int, line_bps: float) -> None:
        for each in (part, "transceiver"):
            self._add(each, ends * self._ports(line_bps), ends * line_bps)

    def add_links(self, fabric: Fabric) -> None:
        ends: Counter[tuple[int, float]] = Counter()
        self._widths = {link.b: link.switches for link in fabric.links if link.switches > 1}
        for link in fabric.links:
            if link.role in _CABLED:
                ends[link.a, link.properties.rate_bps] += 1
                ends[link.b, link.properties.rate_bps] += 1
        shared_nics = {link.b for link in fabric.links if link.role is LinkRole.PCIE}
        alike: Counter[tuple[str, float]] = Counter()
        for (node, rate_bps), count in ends.items():
            on_a_switch = node >= fabric.gpus and node not in shared_nics
            alike["switch_port" if on_a_switch else "nic", rate_bps] += count
            if on_a_switch:
                self._ports_by_switch[node] += count * self._ports(rate_bps / self._payload_share)
        if fabric.switches:
            for links in fabric.switches.port_links:
                alike["nic", fabric.links[links[0]].properties.rate_bps] += 1
                self._add("circuit_port", len(links))
        fixed_bps = sum(link.properties.rate_bps for link in fabric.links if link.role is LinkRole.FIXED_CIRCUIT)
        if fixed_bps:  # its chips have optical ports of their own, and no NICs
            ports = self._ports(2 * fixed_bps / self._payload_share)
            self._add("circuit_port", ports)
            self._add("transceiver", ports, 2 * fixed_bps / self._payload_share)
        for (part, rate_bps), count in alike.items():
            self._add_ends(part, count, rate_bps / self._payload_share)

    def add_long_hauls(self, hauls: Iterable[LongHaul], fibre_pairs: int, efficiency: float) -> None:
        """A gateway has as much capacity towards its site as away from it, since more could not be used."""
        for haul in hauls:
            line_bps = haul.rate_bps / efficiency
            wavelengths = haul.lanes if haul.budget else max(haul.lanes, ceil(line_bps / self._prices.rate - _ROUNDING))
            self._wavelengths += wavelengths
            self._add("coherent_transceiver", 2 * wavelengths, 2 * line_bps)
            self._add("switch_port", 2 * wavelengths, 2 * line_bps)
            self._add_ends("switch_port", 4, line_bps)
            # Each band of each fibre has a booster, and an amplifier at the end of every span.
            self._add("amplifier", 2 * fibre_pairs * round(haul.line.band_ghz / BAND_GHZ["C"]) * (haul.line.spans + 1))

    def as_json(self, circuit_switches: int) -> Hardware:
        widths = {node: self._widths.get(node, 1) for node in self._ports_by_switch}
        parts: dict[str, Part] = {
            f"{part}s": {
                "count": self._counts[part],
                "cost_usd": round(self._priced[part] * getattr(self._prices, f"{part}_usd"), 2),
                "power_w": round(self._priced[part] * getattr(self._prices, f"{part}_watts"), 2),
            }
            for part in _PARTS
        }
        return {
            "cost_usd": round(sum(each["cost_usd"] for each in parts.values()), 2),
            "power_w": round(sum(each["power_w"] for each in parts.values()), 2),
            "nics": self._counts["nic"],
            "switch_ports": self._counts["switch_port"],
            "transceivers": self._counts["transceiver"],
            "circuit_ports": self._counts["circuit_port"],
            "coherent_transceivers": self._counts["coherent_transceiver"],
            "amplifiers": self._counts["amplifier"],
            "switches": sum(widths.values()),
            "largest_switch_ports": max((self._ports_by_switch[node] // widths[node] for node in widths), default=0),
            "circuit_switches": circuit_switches,
            "wavelengths": self._wavelengths,
            "parts": {name: each for name, each in parts.items() if each["count"]},
            "assumptions": self._prices.model_dump(),
        }
