"""A network whose links, switches and NICs are the RoCE data plane. The kernel only joins each rank to its NIC."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from stepwire.emulator.faults.effects import Conditions, Effect, EffectSchedule
from stepwire.emulator.graph.fabric import Fabric, LinkProperties, Route
from stepwire.emulator.graph.trunk import Trunk
from stepwire.emulator.links.roce_links import RoceLinks
from stepwire.emulator.network.background_flows import BackgroundResult
from stepwire.emulator.network.circuit_switching import Crossing, EmulatedSwitches
from stepwire.emulator.network.network import Counters, Network
from stepwire.emulator.transports.roce import RoceStack


class RoceNetwork(Network):
    switches_forward = False
    host_stack: RoceStack
    links: RoceLinks

    def _make_links(self, backend: str | None) -> RoceLinks:
        return RoceLinks(self.ports, self.host_stack.design.with_routing(self.fabric.routing), self.host_stack.pacing)

    def started(self) -> None:
        """The data plane counts payload itself."""

    def ask(self, *request: object) -> Any:
        with self._lock:
            return self.links.ask(*request)

    def shape(self, properties_by_hop: Mapping[int, LinkProperties] | None = None) -> None:
        """Start the data plane's clock. Until then, frames pass at once."""
        self._properties = {hop: self.fabric.properties(hop) for hop in self.fabric.hops}
        self.ask("start", None)

    def add_routes(self, routed: Fabric, pairs: Iterable[tuple[int, int]], plane: int) -> None:
        pairs = list(pairs)
        super().add_routes(routed, pairs, plane)
        self.ask("change", "pin", [((*pair, plane), routed.route(*pair)) for pair in pairs])

    def counters(self) -> Counters:
        """Drops and retransmissions are in packets of the target's size."""
        by_hop, arrived_packets, retransmits = self.ask("counters")
        by_hop += [(0, 0, 0)] * (len(self.ports) - len(by_hop))  # the set-up path is no part of it
        tcp = self.host_stack.counters(self.pids[: self.fabric.gpus])
        return Counters(
            payload_bytes=[size // self.host_stack.pacing.byte_factor for size, _, _ in by_hop],
            drops=[drops for _, drops, _ in by_hop],
            dark_drops=sum(dark for *_, dark in by_hop),
            received_packets=tcp.received_packets + arrived_packets,
            retransmits=retransmits,
            closed_windows=tcp.retransmits,
        )


class RoceFaults:
    """The data plane applies effects, finds detours and sends background flows by itself."""

    error = None

    def __init__(self, net: RoceNetwork, effects: Sequence[Effect]) -> None:
        self._net = net
        self._effects = effects
        self._counts: list[tuple[int, int, int, float]] = []

    def impose(self, conditions: Conditions) -> None:
        self._net.impose(conditions)
        self._net.ask("impose", [self._effects.index(effect) for effect in conditions.effects])

    @contextmanager
    def flowing(self, schedule: EffectSchedule, start_s: float, offset_s: float) -> Iterator[None]:
        yield
        self._counts = self._net.ask("background")

    def take(self, end_s: float) -> list[BackgroundResult]:
        pacing = self._net.host_stack.pacing
        counts = {index: rest for index, *rest in self._counts}
        packet_bytes = self._net.host_stack.design.config.mtu_bytes / pacing.byte_factor
        results = []
        for index, effect in enumerate(self._effects):
            offered, delivered, delay_ps = counts.get(index, (0, 0, 0.0))
            delay_s = delay_ps / delivered / 1e12 * pacing.time_factor if delivered else None
            if effect.flow:
                sizes = round(offered * packet_bytes), round(delivered * packet_bytes)
                results.append(BackgroundResult(effect, *sizes, delay_s))
        return results


class RoceSwitches(EmulatedSwitches):
    """Circuits in the data plane. A pair's route is moved to the right ports whenever its circuit comes up."""

    def __init__(self, net: RoceNetwork, crossing: Crossing) -> None:
        super().__init__(net, crossing)
        self._roce = net
        self._exits: dict[tuple[int, int], Route] = {}  # by a GPU and a destination: the two hops of its trunk
        net.ask("change", "join", [(2 * link, None) for links in self._switches.port_links for link in links])

    def set_up_path(self, present: bool) -> None:
        super().set_up_path(present)
        self._roce.ask("bypass", present)

    def are_idle(self, trunks: Sequence[Trunk]) -> bool:
        return not trunks or bool(self._roce.ask("is_idle", [near for near, _ in self._joined_hops(trunks)]))

    def disconnect(self, trunks: Sequence[Trunk]) -> None:
        self._roce.ask("change", "join", [(near, None) for near, _ in self._joined_hops(trunks)])

    def connect(self, trunks: Sequence[Trunk]) -> None:
        self._roce.ask("change", "join", self._joined_hops(trunks))

    def prepare(self, trunks: Sequence[Trunk]) -> None:
        ways = [trunk.turned(gpu) for trunk in trunks for gpu in trunk.pair]
        pairs = [(way, pair) for way in ways for pair in self._crossing.get(way.pair, ())]
        self._exits |= {(way.a, dst): self._fabric.trunk_hops(way, dst) for way, (_, dst) in pairs}
        self._roce.ask("change", "set_circuit_rates", trunks)
        self._roce.ask("change", "pin", [((*pair, 0), self._route(*pair)) for _, pair in pairs])

    def _route(self, src: int, dst: int) -> Route:
        first = self._fabric.route(src, dst)
        usual = {self._fabric.ends(hop)[0]: (hop,) for hop in first}
        route: list[int] = []
        node = src
        while node != dst:
            hops = self._exits.get((node, dst), usual.get(node))
            if not hops or len(route) > len(self._fabric.links):
                return first
            route += hops
            node = self._fabric.ends(hops[-1])[1]
        return tuple(route)
