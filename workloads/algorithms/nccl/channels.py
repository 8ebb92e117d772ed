"""How many channels NCCL 2.27 makes for a group, by src/graph/search.cc, connect.cc and paths.cc."""

from math import ceil

from stepwire.workloads.plan.grid import Servers
from stepwire.workloads.plan.nccl_settings import MAX_CHANNELS

_FAST_CHANNEL_BPS = 8 * 25e9
_VERY_FAST_CHANNEL_BPS = 8 * 50e9
_INSIDE_A_SERVER = {80: 12, 90: 12, 100: 16}  # by compute capability
_PEER_CHANNELS = 2
_FEW_NICS = 4
_AMPERE = 80
_BLACKWELL = 100
CHANNEL_BYTES = 4096  # a channel is used once it has this much of each piece: 8 bytes for each of 512 threads


def graph_channels(servers: Servers) -> int:
    """The rings or trees that NCCL's search finds: one for each NIC, or two where that is fast."""
    capability = servers.gpu.compute_capability
    if len(servers.members) == 1:
        return _INSIDE_A_SERVER[capability]
    nics = ceil(min(servers.rails, servers.gpu.nccl_nics) * servers.nics_per_gpu)
    nic_bps = servers.nic_bps / servers.nics_per_gpu
    if nic_bps < _FAST_CHANNEL_BPS or (capability > _AMPERE and nics > _FEW_NICS and nic_bps < _VERY_FAST_CHANNEL_BPS):
        return nics
    return min(2 * nics, MAX_CHANNELS // 2)


def _as_asked(channels: int, servers: Servers) -> int:
    """NCCL applies the most first, and then the least."""
    return max(min(channels, servers.nccl.max_nchannels or MAX_CHANNELS), servers.nccl.min_nchannels or 1)


def collective_channels(servers: Servers) -> int:
    """Each of the search's rings or trees is used twice."""
    return _as_asked(2 * graph_channels(servers), servers)


def nvls_channels(servers: Servers) -> int:
    return 32 if servers.gpu.compute_capability >= _BLACKWELL else 16


def send_channels(servers: Servers) -> int:
    """That all of a GPU's sends share."""
    return _power_of_two_from(collective_channels(servers))


def peer_channels(servers: Servers) -> int:
    """That the sends to one peer on another server use."""
    return min(_power_of_two_from(servers.nccl.nchannels_per_net_peer or _PEER_CHANNELS), send_channels(servers))


def _power_of_two_from(count: int) -> int:
    return 1 << (count - 1).bit_length()
