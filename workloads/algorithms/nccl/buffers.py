"""NCCL's buffers: how much they let a connection between servers have in flight, and the memory that they take.

A channel's connection has eight slots. The receiver offers a slot again only once it has emptied it, so a connection
moves at most its eight slots in a round trip (src/transport/net.cc).
"""

from math import inf

from stepwire.workloads.algorithms.nccl.channels import collective_channels, nvls_channels, peer_channels, send_channels
from stepwire.workloads.algorithms.nccl.tuner import Candidate
from stepwire.workloads.plan.grid import Servers
from stepwire.workloads.plan.tasks import ConnectionLimit

_MANY_SERVERS = 4
SLOTS = 8
_SHARED_SLOTS = 16
_NVLS_SLOT_BYTES = 128 * 2**10
_MANY_SERVERS_NVLS_SLOT_BYTES = 64 * 2**10
# A NIC lets its connections take turns packet by packet. Turns this long are few, and short beside an iteration.
_TURN_BYTES = 4 * 2**20
_BUFFER_KEYS = {"Simple": "buffsize", "LL": "ll_buffsize", "LL128": "ll128_buffsize"}


def _send_slot_bytes(servers: Servers) -> float:
    return min(servers.nccl.p2p_net_chunksize, servers.nccl.buffsize / SLOTS)


def _in_flight(picked: Candidate, servers: Servers, rails: int) -> tuple[float, str]:
    """The bytes in flight from one GPU to another, and the key that sets them."""
    if picked.algorithm == "Send/Recv":
        shared = send_channels(servers) * _SHARED_SLOTS / (servers.ranks - servers.rails)
        return min(peer_channels(servers) * SLOTS, shared) * _send_slot_bytes(servers), "p2p_net_chunksize"
    if picked.algorithm == "NVLSTree":
        slot_bytes = _NVLS_SLOT_BYTES if len(servers.members) < _MANY_SERVERS else _MANY_SERVERS_NVLS_SLOT_BYTES
        return nvls_channels(servers) * SLOTS * slot_bytes, "nvls_enable"
    key = _BUFFER_KEYS[picked.protocol.name]
    return collective_channels(servers) * getattr(servers.nccl, key) / rails, key


def limit_of(picked: Candidate, servers: Servers, rails: int, lanes: int) -> ConnectionLimit | None:
    """For a call on so many rails, each of which has so many lanes of messages that do not wait for each other.

    A socket takes a slot's bytes at once, so there TCP's windows are the limit.
    """
    if len(servers.members) == 1:
        return None
    if servers.interconnect.is_tcp:
        window_bytes = servers.interconnect.nccl_socket_window
        key = "nccl_socket_window"
    elif servers.nccl.tuned:
        window_bytes = inf
        key = ""
    else:
        window_bytes, key = _in_flight(picked, servers, rails)
    return ConnectionLimit(window_bytes / lanes, set_by=key, turn_bytes=_TURN_BYTES / lanes)


def gpu_memory_bytes(servers: Servers, algorithms: set[str]) -> int:
    """The buffers that one GPU holds for a group. A connection between servers has one at each end."""
    nccl = servers.nccl
    several = len(servers.members) > 1
    ends = 2 if several else 1
    peers = {"Ring": 1, "Tree": 3, "SHARP": 1, "PAT": (servers.ranks - 1).bit_length(), "NVLSTree": 3}
    connections = sum(min(peers.get(name, 0), servers.ranks - 1) for name in algorithms)
    buffer_bytes = nccl.buffsize + nccl.ll_buffsize + nccl.ll128_buffsize
    total = collective_channels(servers) * connections * ends * buffer_bytes
    if "Send/Recv" in algorithms and several:
        total += round(send_channels(servers) * _SHARED_SLOTS * ends * _send_slot_bytes(servers))
    if "Send/Recv" in algorithms:
        total += (servers.rails - 1) * peer_channels(servers) * buffer_bytes
    return total
