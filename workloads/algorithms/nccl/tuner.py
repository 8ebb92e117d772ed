"""NCCL's tuner: each algorithm and protocol gets a latency and a bandwidth, and the quickest is picked."""

from collections.abc import Iterator
from math import inf, log2
from typing import Literal, NamedTuple

from stepwire.errors import SettingError
from stepwire.workloads.algorithms.nccl import tables
from stepwire.workloads.algorithms.nccl.channels import graph_channels
from stepwire.workloads.algorithms.nccl.tables import CHANNEL_LIMITS, LL, LL128, PROTOCOLS, SIMPLE, Protocol
from stepwire.workloads.plan.grid import Servers
from stepwire.workloads.plan.tasks import Op

_HOPPER = 90
Name = Literal["Ring", "Tree", "NVLS", "NVLSTree", "PAT", "SHARP", "Send/Recv"]
_SEND_US = 0.6  # for each peer of grouped sends, which the tuner does not cover: an LL hop
_GIGABYTES_BPS = 8e9


class Candidate(NamedTuple):
    """One way to make a call. Its latency is in parts, since clusters differ in each."""

    algorithm: Name
    protocol: Protocol
    base_us: float
    scale_up_us: float
    network_us: float
    byte_s: float  # for each byte of the buffer
    network_hops: float = 0.0  # that follow one another
    posts: float = 0.0  # messages that the host must post for one channel or GPU, one after another
    efficiency: float = 1.0  # what real hardware reaches of that rate, where the tuner does not know

    def estimate_s(self, size_bytes: float) -> float:
        """The time by which the tuner ranks it."""
        return (self.base_us + self.scale_up_us + self.network_us) * 1e-6 + size_bytes * self.byte_s


def _ll_limit_bps(servers: Servers, protocol: Protocol) -> float:
    if protocol is not LL:
        return inf
    count = len(servers.members)
    return servers.gpu.nccl_ll_bandwidth if count == 1 else tables.LL_BETWEEN_SERVERS_BPS[count > 2]


def _nics_bps(servers: Servers) -> float:
    rails = min(servers.rails, servers.gpu.nccl_nics, servers.nccl.max_nchannels or inf)
    return rails * servers.nic_bps if len(servers.members) > 1 else inf


def _scale_up_bps(servers: Servers) -> float:
    return servers.scale_up_bps if servers.ranks > len(servers.members) else inf


def _tree_nics_bps(servers: Servers) -> float:
    """In a double binary tree a server sends the buffer twice, except that one of two servers sends it once."""
    return _nics_bps(servers) / (1 if len(servers.members) == 2 else 2)


def _ring(op: Op, servers: Servers, protocol: Protocol) -> Candidate:
    ranks = servers.ranks
    count = len(servers.members)
    passes = 2 if op == "all_reduce" else 1
    base_us, hop_us, network_us = protocol.ring
    bus_bps = min(_scale_up_bps(servers), _nics_bps(servers)) * protocol.ring_share
    bus_bps = min(bus_bps, _ll_limit_bps(servers, protocol))
    longer = 1.0
    if count > 1:
        hop_us = max(hop_us, protocol.posts * tables.PROXY_POST_US)
        network_us = protocol.tree.network_hop_us if ranks == count else network_us
        if protocol is SIMPLE and op == "all_reduce":
            longer = tables.SIMPLE_ALL_REDUCE_LATENCY
        if protocol is LL128:
            channel_bps = CHANNEL_LIMITS[servers.gpu.compute_capability].ring_ll128 * _GIGABYTES_BPS
            bus_bps = min(bus_bps, graph_channels(servers) * channel_bps)
    return Candidate(
        algorithm="Ring",
        protocol=protocol,
        base_us=longer * base_us,
        scale_up_us=longer * passes * (ranks - count) * hop_us,
        network_us=longer * passes * (count - 1) * network_us,
        byte_s=8 * (1 if op == "broadcast" else passes * (ranks - 1) / ranks) / bus_bps,
        network_hops=passes * (count - 1),
        posts=passes * (ranks - 1) * protocol.posts if count > 1 and op != "broadcast" else 0,
    )


def _tree(size_bytes: float, servers: Servers, protocol: Protocol) -> Candidate:
    count = len(servers.members)
    power = max(int(size_bytes) >> 6, 1).bit_length() - 1
    correction = protocol.tree_correction[power] / 10 if power < len(protocol.tree_correction) else 1.0
    bus_bps = min(_scale_up_bps(servers), 2 * _tree_nics_bps(servers)) * protocol.tree_share
    bus_bps = min(bus_bps, _ll_limit_bps(servers, protocol))
    if count > 1:
        limits = CHANNEL_LIMITS[servers.gpu.compute_capability]
        channel_bps = (limits.tree_ll128 if protocol is LL128 else limits.tree)[count > 2] * _GIGABYTES_BPS
        bus_bps = min(bus_bps, graph_channels(servers) * channel_bps)
    return Candidate(
        algorithm="Tree",
        protocol=protocol,
        base_us=protocol.tree.base_us,
        scale_up_us=2 * (servers.ranks / count - 1) * protocol.tree.scale_up_hop_us,
        network_us=2 * log2(count) * protocol.tree.network_hop_us,
        byte_s=8 / (bus_bps / 2 * correction),
        network_hops=2 * log2(count),
    )


def _pat(servers: Servers) -> Candidate:
    ranks = servers.ranks
    hops_us = log2(ranks) * SIMPLE.tree.network_hop_us * tables.PAT_HOP_SHARE + ranks * tables.PAT_RANK_US
    byte_s = 8 / (servers.nic_bps * tables.PAT_RATE_SHARE)
    return Candidate("PAT", SIMPLE, tables.PAT_BASE_US, 0.0, hops_us, byte_s, network_hops=log2(ranks))


def _nvls_bps(servers: Servers) -> float:
    return servers.scale_up_bps * (servers.gpu.nvls_efficiency or 1)


def _all_reduce_in_switches(servers: Servers) -> Iterator[Candidate]:
    count = len(servers.members)
    rails = servers.rails
    hop_us = SIMPLE.tree.network_hop_us
    inside_bps = _scale_up_bps(servers) / 2
    if servers.scale_up_switches:
        inside_bps = _nvls_bps(servers) * rails / (rails + 1)
        rate_bps = min(inside_bps, _tree_nics_bps(servers) * SIMPLE.tree_share)
        name: Name = "NVLS" if count == 1 else "NVLSTree"
        hops = 2 * log2(count)
        yield Candidate(name, SIMPLE, tables.NVLS_US, 0.0, hops * hop_us, 8 / rate_bps, network_hops=hops)
    if servers.rail_trees:
        rate_bps = min(inside_bps, _nics_bps(servers))
        share = servers.interconnect.sharp_efficiency if rails > 1 else 1
        efficiency = min(inside_bps, _nics_bps(servers) * share) / rate_bps
        inside_us = 2 * (SIMPLE.tree.scale_up_hop_us + 0.4 * (rails - 1)) if rails > 1 else 0.0
        base_us = SIMPLE.tree.base_us
        yield Candidate(
            "SHARP", SIMPLE, base_us, inside_us, hop_us, 8 / rate_bps, network_hops=1, efficiency=efficiency
        )


def _grouped_sends(op: Op, servers: Servers) -> Candidate:
    local = servers.rails - 1
    remote = servers.ranks - servers.rails
    piece = 1 if op == "send" else 1 / servers.ranks
    inside_s = local / (servers.scale_up_bps * servers.gpu.nccl_send_efficiency)
    across_s = remote / (servers.nic_bps * (1 if op == "send" else servers.interconnect.all_to_all_efficiency))
    return Candidate(
        algorithm="Send/Recv",
        protocol=SIMPLE,
        base_us=SIMPLE.ring.base_us,
        scale_up_us=local * _SEND_US,
        network_us=SIMPLE.ring.network_hop_us if remote else 0.0,
        byte_s=8 * piece * max(inside_s, across_s),
        network_hops=min(remote, 1),
        posts=remote,
    )


def protocols_of(servers: Servers) -> list[Protocol]:
    """LL128 needs a network that writes 128 bytes at a time in order. Without that, NCCL uses it only if told to."""
    allowed = [protocol for protocol in PROTOCOLS if servers.nccl.allows("proto", protocol.name)]
    if servers.nccl.proto or len(servers.members) == 1:
        return allowed
    network = servers.interconnect.name
    if network == "efa" and servers.gpu.compute_capability < _HOPPER:
        return [SIMPLE]
    return [LL, SIMPLE] if network in ("slingshot", "sockets") else allowed


def _candidates(op: Op, size_bytes: float, servers: Servers) -> Iterator[Candidate]:
    """Circuits join a GPU to few others at a time, so across them only rings are tried."""
    protocols = protocols_of(servers)
    several = len(servers.members) > 1
    yield from (_ring(op, servers, protocol) for protocol in protocols)
    if op == "broadcast" or (several and servers.circuits):
        return
    if op == "all_reduce" and (several or servers.nccl.algo):
        yield from (_tree(size_bytes, servers, protocol) for protocol in protocols)
    if SIMPLE not in protocols:
        return
    if op == "all_reduce":
        yield from _all_reduce_in_switches(servers)
    elif servers.ranks == len(servers.members):
        yield _pat(servers)
    elif servers.scale_up_switches and not several:
        rate_bps = _nvls_bps(servers) * (servers.ranks - 1) / servers.ranks
        yield Candidate("NVLS", SIMPLE, tables.NVLS_US, 0.0, 0.0, 8 / rate_bps)


def _is_allowed(candidate: Candidate, servers: Servers) -> bool:
    names = ("collnetdirect", "collnetchain") if candidate.algorithm == "SHARP" else (candidate.algorithm,)
    return any(servers.nccl.allows("algo", name) for name in names)


def pick(op: Op, size_bytes: float, servers: Servers) -> Candidate:
    """Raises `SettingError` where the `nccl` keys leave no choice, as NCCL itself fails."""
    if op in ("all_to_all", "send"):
        return _grouped_sends(op, servers)
    possible = list(_candidates(op, size_bytes, servers))
    if not (allowed := [candidate for candidate in possible if _is_allowed(candidate, servers)]):
        shape = f"{len(servers.members)} x {servers.rails} GPUs"
        problem = f"NCCL cannot do {op} on {shape} with {servers.nccl.algo}"
        raise SettingError(("nccl", "algo"), f"{problem}; allow ring too, like algo: {servers.nccl.algo},ring")
    return min(allowed, key=lambda candidate: candidate.estimate_s(size_bytes))
