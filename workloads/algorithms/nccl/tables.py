"""The constants of NCCL 2.27.7's tuner, from src/graph/tuning.cc. Latencies are in µs."""

from typing import NamedTuple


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
    posts: int  # that the host's proxy thread makes for each step


LL = Protocol(
    name="LL",
    wire_ratio=2.0,
    ring=Latencies(6.6, 0.6, 2.7),
    tree=Latencies(6.8, 0.6, 5.0),
    ring_share=0.5,
    tree_share=0.24,
    tree_correction=(10, 10, 10, 10, 9, 8, 7, 7, 7, 7, 6, 5, 4, 4, 5, 6, 7, 8, 9),
    posts=1,
)
LL128 = Protocol(
    name="LL128",
    wire_ratio=128 / 120,
    ring=Latencies(14.0, 1.9, 4.0),
    tree=Latencies(14.0, 1.25, 8.5),
    ring_share=0.92,
    tree_share=0.86,
    tree_correction=(10, 10, 10, 10, 10, 9, 8, 8, 8, 7, 6, 6, 6, 6, 6, 6, 8, 9, 9, 9, 9),
    posts=1,
)
SIMPLE = Protocol(
    name="Simple",
    wire_ratio=1.0,
    ring=Latencies(8.4, 3.4, 14.0),
    tree=Latencies(8.4, 4.0, 14.0),
    ring_share=1.0,
    tree_share=0.92,
    tree_correction=(9, 9, 9, 9, 9, 9, 9, 8, 7, 6, 6, 5, 5, 5, 5, 6, 7, 8, 7, 7, 8, 9, 9),
    posts=3,
)
PROTOCOLS = (LL, LL128, SIMPLE)


class ChannelLimits(NamedTuple):
    """The most that one channel moves between servers, in GB/s. A tree's are for two servers, and for more."""

    ring_ll128: float
    tree_ll128: tuple[float, float]
    tree: tuple[float, float]


CHANNEL_LIMITS = {  # by compute capability
    80: ChannelLimits(20.0, (20.0, 20.0), (23.6, 17.8)),
    90: ChannelLimits(36.7, (36.7, 29.0), (41.4, 36.0)),
    100: ChannelLimits(73.4, (73.4, 58.0), (82.8, 72.0)),
}
LL_BETWEEN_SERVERS_BPS = 8 * 39e9, 8 * 20.4e9  # for two servers, and for more
SIMPLE_ALL_REDUCE_LATENCY = 1.4  # times longer, on a ring across servers
PROXY_POST_US = 1.0
NVLS_US = 25.0
PAT_BASE_US = 8.0
PAT_RANK_US = 2.8
PAT_HOP_SHARE = 1 / 3.5
PAT_RATE_SHARE = 0.75
