"""Shares each switch's buffer out among its ports: headroom, reserves, thresholds and the pool that is left."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from math import ceil, log, log2
from typing import NamedTuple

from stepwire.emulator.faults.effects import Effect, at_highest_rates
from stepwire.emulator.graph.fabric import Fabric, Link, LinkProperties
from stepwire.emulator.roce.config import EcnThresholds, RoceConfig, is_ethernet
from stepwire.errors import SettingError
from stepwire.units import format_size

DEFAULT_SWITCH_BYTES = 32 * 2**20
_LONG_LINK_BYTES = DEFAULT_SWITCH_BYTES // 8  # a link that needs more headroom is given a buffer of its own
_MARGIN = 1.5  # on the headroom that ports in a shared buffer get


class PortPlan(NamedTuple):
    """The buffer at each end of an Ethernet link."""

    line_bps: float
    round_trip_s: float  # the longest that a pause frame and the data behind it can take
    needed_bytes: int  # of headroom, for PFC to lose nothing
    headroom_bytes: int
    own_bytes: int | None  # if it has a buffer of its own, headroom included
    alpha: float
    ecn: EcnThresholds | None


@dataclass(frozen=True, kw_only=True)
class BufferPlan:
    ports: Sequence[PortPlan | None]  # by link
    pool_bytes: Sequence[int]  # by node
    switch_bytes: int
    reserve_bytes: int  # of each ingress port
    resume_bytes: int
    may_overflow: bool


def rounded_up(size_bytes: float) -> str:
    """
    >>> rounded_up(40_812_345)
    '40.9 MB'
    """
    step = 10 ** max(len(str(ceil(size_bytes))) - 3, 0)
    return format_size(ceil(size_bytes / step) * step)


def _ecn(config: RoceConfig, line_bps: float, own_bytes: int | None) -> EcnThresholds | None:
    if not config.signalling.marks:
        return None
    if own_bytes:
        return EcnThresholds(line_bps, own_bytes, own_bytes, 1.0)
    near = min(config.ecn, key=lambda each: abs(log(each.rate_bps / line_bps)))
    ratio = line_bps / near.rate_bps
    return EcnThresholds(line_bps, near.min_bytes * ratio, near.max_bytes * ratio, near.probability)


def _port(config: RoceConfig, link: LinkProperties, delay_s: float, nic_bps: float, reserve_bytes: int) -> PortPlan:
    line_bps = link.rate_bps * config.wire_ratio
    own_bytes = link.buffer_bytes
    in_flight_bytes = line_bps / 4 * delay_s
    packet_bytes = config.packet_bytes
    # The packet that fills the buffer, the one that the pause frame waits for, and the sender's last.
    needed_bytes = round(in_flight_bytes) + 3 * packet_bytes + 128
    headroom_bytes = config.headroom_bytes or max(round(_MARGIN * in_flight_bytes), needed_bytes)
    if own_bytes is None and config.pfc and config.switch_buffer_bytes is None and needed_bytes > _LONG_LINK_BYTES:
        own_bytes = (config.headroom_bytes or needed_bytes) + needed_bytes + reserve_bytes
    if own_bytes is not None:
        least_bytes = (config.headroom_bytes or 0) + reserve_bytes if config.pfc else packet_bytes
        if own_bytes < least_bytes:
            what = "its headroom and reserve" if config.pfc else "one packet"
            problem = f"a link's buffer of {format_size(own_bytes)} cannot hold {what}"
            raise SettingError((), f"{problem}; give the link a buffer of {rounded_up(least_bytes)} or more")
        headroom_bytes = config.headroom_bytes or min(needed_bytes, own_bytes - reserve_bytes)
    doublings = max(ceil(log2(link.rate_bps / nic_bps) - 1e-9), 0)  # a faster port may take more of the pool
    alpha = max(min(config.alpha * 2**doublings, 1.0), config.alpha)
    ecn = _ecn(config, line_bps, link.ecn_bytes)
    return PortPlan(line_bps, 2 * delay_s, needed_bytes, headroom_bytes, own_bytes, alpha, ecn)


def _longest_delays_s(fabric: Fabric, effects: Sequence[Effect]) -> list[float]:
    """For each link, the longest way from a transmitter to its far end. A circuit is two links."""
    delays_s = [link.properties.delay_s for link in fabric.links]
    jitters_s: defaultdict[int, float] = defaultdict(float)
    for effect in effects:
        for index in effect.links:
            delays_s[index] = max(delays_s[index], effect.delay_s or 0.0)
            jitters_s[index] = max(jitters_s[index], effect.jitter_s)
    delays_s = [s + max(fabric.links[i].properties.jitter_s, jitters_s.get(i, 0.0)) for i, s in enumerate(delays_s)]
    circuits = [index for links in fabric.switches.port_links for index in links] if fabric.switches else []
    other_half_s = max((delays_s[index] for index in circuits), default=0.0)
    for index in circuits:
        delays_s[index] += other_half_s
    return delays_s


def check_only_ethernet_overflows(links: Sequence[Link]) -> None:
    for link in links:
        if not is_ethernet(link) and (link.properties.buffer_bytes or link.properties.ecn_bytes):
            problem = f"a {link.role} link is not Ethernet, and never overflows"
            raise SettingError((), f"{problem}; remove its buffer and ecn")


def plan_buffers(config: RoceConfig, fabric: Fabric, effects: Sequence[Effect]) -> BufferPlan:
    """Raises `SettingError` if a buffer cannot hold its headroom."""
    links = at_highest_rates(fabric, effects).links
    switch_bytes = config.switch_buffer_bytes or DEFAULT_SWITCH_BYTES
    check_only_ethernet_overflows(links)
    nics = (link for link in links if is_ethernet(link))
    first_nic = min(nics, key=lambda link: min(link.a, link.b), default=None)
    nic_bps = first_nic.properties.rate_bps if first_nic else 1.0
    reserve_bytes = 4 * max(config.mtu_bytes, 1024)
    plan_of = cache(lambda properties, delay_s: _port(config, properties, delay_s, nic_bps, reserve_bytes))
    each = zip(links, _longest_delays_s(fabric, effects), strict=True)
    ports = [plan_of(link.properties, delay_s) if is_ethernet(link) else None for link, delay_s in each]

    set_aside: Counter[int] = Counter()
    for link, port in zip(links, ports, strict=True):
        if port and config.pfc and port.own_bytes is None:
            # A GPU's memory is no limit to what it sets aside, if it forwards at all.
            switches = (node for node in (link.a, link.b) if node >= fabric.gpus and not fabric.is_circuit_switch(node))
            set_aside.update(dict.fromkeys(switches, port.headroom_bytes + reserve_bytes))
    node, most_bytes = max(set_aside.items(), key=lambda each: each[1], default=(0, 0))
    if switch_bytes < most_bytes + reserve_bytes:
        what = f"the {format_size(most_bytes)} of headroom and reserves that PFC needs at {fabric.names[node]}"
        problem = f"{format_size(switch_bytes)} leaves no room beside {what if most_bytes else 'a few packets'}"
        other = ", give its longest links a `buffer` of their own, or set `pfc: false`" if most_bytes else ""
        raise SettingError("switch_buffer", f"{problem}; give {rounded_up(2 * most_bytes + reserve_bytes)}{other}")
    return BufferPlan(
        ports=ports,
        pool_bytes=[switch_bytes - set_aside[node] for node in range(len(fabric.names))],
        switch_bytes=switch_bytes,
        reserve_bytes=reserve_bytes,
        resume_bytes=3 * reserve_bytes // 4,
        may_overflow=any(not config.pfc or port.headroom_bytes < port.needed_bytes for port in ports if port),
    )
