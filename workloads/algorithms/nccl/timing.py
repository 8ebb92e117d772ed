"""How long a call really takes on an idle cluster: the tuner's figures, with those of the GPU and the interconnect."""

from math import hypot, sqrt

from stepwire.workloads.algorithms.nccl.channels import CHANNEL_BYTES, collective_channels
from stepwire.workloads.algorithms.nccl.tables import LL, SIMPLE, Protocol
from stepwire.workloads.algorithms.nccl.tuner import Candidate
from stepwire.workloads.plan.grid import Servers

_FULL_SLICES = 50  # latencies: about the transfer time from which NCCL's slices are as large as its slots allow


def nic_latency_s(servers: Servers, protocol: Protocol) -> float:
    """What the interconnect adds to the tuner's hop. As in NCCL, Simple pays it again to flush what has arrived."""
    added_s = (servers.interconnect.nccl_network_latency - 1) * LL.tree.network_hop_us * 1e-6
    return added_s * (2 if protocol is SIMPLE and added_s > 0 else 1)


def _hops_s(picked: Candidate, servers: Servers) -> float:
    tuners_s = (picked.scale_up_us * servers.gpu.nccl_scale_up_latency + picked.network_us) * 1e-6
    return max(tuners_s + picked.network_hops * nic_latency_s(servers, picked.protocol), 0.0)


def _posting_s(picked: Candidate, size_bytes: float, servers: Servers) -> float:
    """One thread posts the messages of all the channels that a NIC carries."""
    channels = 1.0
    if picked.algorithm == "Ring":
        in_use = min(collective_channels(servers), size_bytes / servers.ranks / CHANNEL_BYTES)
        channels = max(in_use / max(servers.driven_rails * servers.nics_per_gpu, 1), 1)
    return picked.posts * channels * servers.interconnect.nccl_message_time


def _ramp(picked: Candidate, servers: Servers) -> float:
    """A lone GPU has nothing to pass on inside its server, and there LL and LL128 pass on each line as it comes."""
    ramp = servers.gpu.nvls_ramp if picked.algorithm in ("NVLS", "NVLSTree") else servers.gpu.nccl_ramp
    if len(servers.members) == 1:
        return ramp if picked.protocol is SIMPLE else 0.0
    return ramp * servers.interconnect.nccl_network_ramp if servers.rails > 1 else 0.0


def transfer_s(picked: Candidate, size_bytes: float) -> float:
    return size_bytes * picked.byte_s / picked.efficiency


def idle_time_s(picked: Candidate, size_bytes: float, servers: Servers) -> float:
    """A pipeline of n slices takes n latencies to feed and 1/n of the transfer to drain.

    The best n makes that proportional to the square root of their product, which is the ramp. It stops growing once
    the slices have their full size.
    """
    start_s = servers.gpu.nccl_startup + picked.base_us * 1e-6
    hops_s = _hops_s(picked, servers)
    posting_s = _posting_s(picked, size_bytes, servers)
    moving_s = transfer_s(picked, size_bytes)
    latency_s = start_s + hops_s
    ramp_s = _ramp(picked, servers) * sqrt(latency_s * min(moving_s, _FULL_SLICES * latency_s))
    if picked.algorithm == "Ring" and picked.posts:  # a NIC sends one channel's bytes while another's step waits
        return start_s + ramp_s + hypot(max(hops_s, posting_s), moving_s)
    return start_s + ramp_s + hops_s + posting_s + moving_s
