"""Ultra Ethernet's queues. Each port has its own, of one bandwidth-delay product unless the scenario says otherwise."""

from collections.abc import Sequence
from functools import cache
from math import ceil

from stepwire.emulator.faults.effects import Effect, at_highest_rates
from stepwire.emulator.graph.fabric import Fabric, LinkProperties, LinkRole
from stepwire.emulator.roce.buffer_plan import DEFAULT_SWITCH_BYTES, BufferPlan, PortPlan, check_only_ethernet_overflows
from stepwire.emulator.roce.config import EcnThresholds, RoceConfig, is_ethernet
from stepwire.emulator.roce.round_trips import RoundTrips
from stepwire.errors import SettingError
from stepwire.units import format_size

_WITHOUT_TRIMMING = 5  # bandwidth-delay products
_MARKS_FROM = 0.2
_MARKS_ALL = 0.8


def _port(config: RoceConfig, link: LinkProperties, round_trip_s: float) -> PortPlan:
    packet_bytes = config.packet_bytes

    def in_whole_packets(size_bytes: float) -> int:
        return ceil(size_bytes / packet_bytes - 1e-6) * packet_bytes

    line_bps = link.rate_bps * config.wire_ratio
    bdp_bytes = in_whole_packets(line_bps * round_trip_s / 8)
    usual_bytes = bdp_bytes if config.trimming else _WITHOUT_TRIMMING * bdp_bytes
    queue_bytes = link.buffer_bytes or config.queue_bytes or usual_bytes
    if queue_bytes < packet_bytes:
        problem = f"a queue of {format_size(queue_bytes)} cannot hold one packet"
        raise SettingError(() if link.buffer_bytes else "queue", f"{problem}; give {packet_bytes} B or more")
    marked_bytes = queue_bytes if config.trimming else min(queue_bytes, bdp_bytes)
    least_bytes = link.ecn_bytes or in_whole_packets(_MARKS_FROM * marked_bytes)
    most_bytes = link.ecn_bytes or in_whole_packets(_MARKS_ALL * marked_bytes)
    return PortPlan(
        line_bps=line_bps,
        round_trip_s=2 * link.delay_s,
        needed_bytes=0,
        headroom_bytes=0,
        own_bytes=queue_bytes,
        alpha=1.0,
        ecn=EcnThresholds(line_bps, least_bytes, most_bytes, 1.0) if config.signalling.marks else None,
    )


def plan_uec_buffers(
    config: RoceConfig, fabric: Fabric, effects: Sequence[Effect], round_trips: RoundTrips
) -> BufferPlan:
    """Only a link between sites is sized for the round trip between them."""
    links = at_highest_rates(fabric, effects).links
    check_only_ethernet_overflows(links)

    @cache
    def plan_of(properties: LinkProperties, role: LinkRole) -> PortPlan:
        is_long = role is LinkRole.LONG_HAUL
        return _port(config, properties, round_trips.overall_s if is_long else round_trips.in_a_site_s)

    return BufferPlan(
        ports=[plan_of(link.properties, link.role) if is_ethernet(link) else None for link in links],
        pool_bytes=[DEFAULT_SWITCH_BYTES] * len(fabric.names),
        switch_bytes=DEFAULT_SWITCH_BYTES,
        reserve_bytes=0,
        resume_bytes=0,
        may_overflow=True,
    )
