"""NCCL's tuner: each algorithm and protocol gets a latency and a bandwidth, and the quickest is picked.

The tables are those of NCCL 2.27.7, in src/graph/tuning.cc.
"""

from collections.abc import Iterator
from math import inf, log2, sqrt
from typing import Literal, NamedTuple

from stepwire.workloads.plan.grid import Servers
from stepwire.workloads.plan.tasks import Op

Name = Literal["Ring", "Tree", "NVLS", "NVLSTree", "SHARP", "Send/Recv"]


class Latencies(NamedTuple):
    base_us: float
    scale_up_hop_us: float
    network_hop_us: float


class Protocol(NamedTuple):
    name: str
    wire_ratio: float  # LL has a flag in every 8 bytes, and LL128 in every 128
    ring: Latencies
    tree: Latencies
    ring_share: float  # of the links' rate
    tree_share: float
    tree_correction: tuple[float, ...]  # in tenths, for each power of two from 64 bytes


LL = Protocol(
    name="LL",
    wire_ratio=2.0,
    ring=Latencies(6.6, 0.6, 2.7),
    tree=Latencies(6.8, 0.6, 5.0),
    ring_share=0.5,
    tree_share=0.24,
    tree_correction=(10, 10, 10, 10, 9, 8, 7, 7, 7, 7, 6, 5, 4, 4, 5, 6, 7, 8, 9),
)
LL128 = Protocol(
    name="LL128",
    wire_ratio=128 / 120,
    ring=Latencies(14.0, 1.9, 4.0),
    tree=Latencies(14.0, 1.25, 8.5),
    ring_share=0.92,
    tree_share=0.86,
    tree_correction=(10, 10, 10, 10, 10, 9, 8, 8, 8, 7, 6, 6, 6, 6, 6, 6, 8, 9, 9, 9, 9),
)
SIMPLE = Protocol(
    name="Simple",
    wire_ratio=1.0,
    ring=Latencies(8.4, 3.4, 14.0),
    tree=Latencies(8.4, 4.0, 14.0),
    ring_share=1.0,
    tree_share=0.92,
    tree_correction=(9, 9, 9, 9, 9, 9, 9, 8, 7, 6, 6, 5, 5, 5, 5, 6, 7, 8, 7, 7, 8, 9, 9),
)
_NVLS_US = 25.0
_LL_TWO_SERVERS_BPS, _LL_MORE_SERVERS_BPS = 8 * 39e9, 8 * 20.4e9
_SIMPLE_ALL_REDUCE_LATENCY = 1.4  # times longer, on a ring across servers
_SEND_US = 0.6  # for each peer of grouped sends, which the tuner does not cover: an LL hop


class Candidate(NamedTuple):
    """One way to make a call. Its latency is in three parts, since clusters differ in each."""

    algorithm: Name
    protocol: Protocol
    base_us: float
    scale_up_us: float
    network_us: float
    byte_s: float  # for each byte of the buffer
    efficiency: float = 1.0  # what real hardware reaches of that rate, where the tuner does not know

    def estimate_s(self, size_bytes: float) -> float:
        """The time by which the tuner ranks it."""
        return (self.base_us + self.scale_up_us + self.network_us) * 1e-6 + size_bytes * self.byte_s

    def time_s(self, size_bytes: float, servers: Servers) -> float:
        """The time on an idle cluster of these GPUs.

        A pipeline of n slices takes n latencies to feed and 1/n of the transfer to drain. The best n makes that
        proportional to the square root of their product, which is the ramp.
        """
        gpu, inside_s = servers.gpu, (self.base_us + self.scale_up_us) * 1e-6
        hops_us = self.scale_up_us * gpu.nccl_scale_up_latency + self.network_us * gpu.nccl_network_latency
        ramp_s = gpu.nccl_ramp * sqrt(inside_s * 8 * size_bytes / servers.scale_up_bps) if servers.rails > 1 else 0.0
        transfer_s = size_bytes * self.byte_s / self.efficiency
        return gpu.nccl_startup + (self.base_us + hops_us) * 1e-6 + ramp_s + transfer_s


def _ll_limit_bps(servers: Servers, protocol: Protocol) -> float:
    if protocol is not LL:
        return inf
    return {1: servers.gpu.nccl_ll_bandwidth, 2: _LL_TWO_SERVERS_BPS}.get(len(servers.members), _LL_MORE_SERVERS_BPS)


def _nics_bps(servers: Servers) -> float:
    return servers.rails * servers.nic_bps if len(servers.members) > 1 else inf


def _scale_up_bps(servers: Servers) -> float:
    return servers.scale_up_bps if servers.ranks > len(servers.members) else inf


def _tree_nics_bps(servers: Servers) -> float:
    """In a double binary tree a server sends the buffer twice, except that one of two servers sends it once."""
    return _nics_bps(servers) / (1 if len(servers.members) == 2 else 2)


def _ring(op: Op, servers: Servers, protocol: Protocol) -> Candidate:
    ranks, count, passes = servers.ranks, len(servers.members), 2 if op == "all_reduce" else 1
    base_us, hop_us, network_us = protocol.ring
    if count > 1:
        hop_us = max(hop_us, 3.0 if protocol is SIMPLE else 1.0)  # the proxy thread's time for each step
        network_us = protocol.tree.network_hop_us if ranks == count else network_us
    longer = _SIMPLE_ALL_REDUCE_LATENCY if protocol is SIMPLE and op == "all_reduce" and count > 1 else 1
    bus_bps = min(
        min(_scale_up_bps(servers), _nics_bps(servers)) * protocol.ring_share, _ll_limit_bps(servers, protocol)
    )
    return Candidate(
        algorithm="Ring",
        protocol=protocol,
        base_us=longer * base_us,
        scale_up_us=longer * passes * (ranks - count) * hop_us,
        network_us=longer * passes * (count - 1) * network_us,
        byte_s=8 * (1 if op == "broadcast" else passes * (ranks - 1) / ranks) / bus_bps,
    )


def _tree(size_bytes: float, servers: Servers, protocol: Protocol) -> Candidate:
    count, power = len(servers.members), max(int(size_bytes) >> 6, 1).bit_length() - 1
    correction = protocol.tree_correction[power] / 10 if power < len(protocol.tree_correction) else 1.0
    rate_bps = min(_scale_up_bps(servers) / 2, _tree_nics_bps(servers)) * protocol.tree_share
    return Candidate(
        algorithm="Tree",
        protocol=protocol,
        base_us=protocol.tree.base_us,
        scale_up_us=2 * (servers.ranks / count - 1) * protocol.tree.scale_up_hop_us,
        network_us=2 * log2(count) * protocol.tree.network_hop_us,
        byte_s=8 / (min(rate_bps, _ll_limit_bps(servers, protocol) / 2) * correction),
    )


def _in_switches(servers: Servers) -> Iterator[Candidate]:
    count, rails, hop_us = len(servers.members), servers.rails, SIMPLE.tree.network_hop_us
    inside_bps = _scale_up_bps(servers) / 2
    if servers.scale_up_switches:
        inside_bps = servers.scale_up_bps * (servers.gpu.nvls_efficiency or 1) * rails / (rails + 1)
        rate_bps = min(inside_bps, _tree_nics_bps(servers) * SIMPLE.tree_share)
        name: Name = "NVLS" if count == 1 else "NVLSTree"
        yield Candidate(name, SIMPLE, _NVLS_US, 0.0, 2 * log2(count) * hop_us, 8 / rate_bps)
    if servers.rail_trees:
        rate_bps = min(inside_bps, _nics_bps(servers))
        reached_bps = min(inside_bps, _nics_bps(servers) * (servers.gpu.sharp_efficiency if rails > 1 else 1))
        inside_us = 2 * (SIMPLE.tree.scale_up_hop_us + 0.4 * (rails - 1)) if rails > 1 else 0.0
        yield Candidate("SHARP", SIMPLE, SIMPLE.tree.base_us, inside_us, hop_us, 8 / rate_bps, reached_bps / rate_bps)


def _grouped_sends(op: Op, servers: Servers) -> Candidate:
    ranks, local = servers.ranks, servers.rails
    piece = 1 if op == "send" else 1 / ranks
    byte_s = 8 * piece * max((local - 1) / servers.scale_up_bps, (ranks - local) / servers.nic_bps)
    network_us = SIMPLE.ring.network_hop_us + (ranks - local) * _SEND_US if ranks > local else 0.0
    inside_us, efficiency = (local - 1) * _SEND_US, servers.gpu.nccl_send_efficiency
    return Candidate("Send/Recv", SIMPLE, SIMPLE.ring.base_us, inside_us, network_us, byte_s, efficiency)


def pick(op: Op, size_bytes: float, servers: Servers) -> Candidate:
    """Circuits join a GPU to few others at a time, so across them only rings are tried."""
    if op in ("all_to_all", "send"):
        return _grouped_sends(op, servers)
    protocols, several = (LL, LL128, SIMPLE), len(servers.members) > 1
    candidates = [_ring(op, servers, protocol) for protocol in protocols]
    if op == "all_reduce" and not (several and servers.circuits):
        candidates += [_tree(size_bytes, servers, protocol) for protocol in protocols if several]
        candidates += _in_switches(servers)
    return min(candidates, key=lambda candidate: candidate.estimate_s(size_bytes))
