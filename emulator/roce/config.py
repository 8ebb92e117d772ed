"""A scenario's settings for a packet transport as plain data, with every default filled in."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from stepwire.emulator.graph.fabric import Link, LinkRole

_INSIDE_A_SERVER = LinkRole.SCALE_UP, LinkRole.PCIE, LinkRole.SET_UP
REFERENCE_BPS = 100e9  # the line rate that steps of increase are given for, where they grow with it
_LEAST_STAMPS = 5  # that HPCC's header has room for
_STAMP_BYTES = 8
_STAMP_COUNT_BYTES = 2
_SHORTEST_FRAME_BYTES = 60
_ACK_EXTRA_BYTES = 4


def is_ethernet(link: Link) -> bool:
    """Links inside a server are not. They have no headers, marks or pauses, and their queues never overflow."""
    return link.role not in _INSIDE_A_SERVER


class EcnThresholds(NamedTuple):
    rate_bps: float  # the line rate at which they hold
    min_bytes: float
    max_bytes: float
    probability: float


class Signalling(NamedTuple):
    """What a congestion control asks of switches and receivers."""

    marks: bool
    telemetry: bool
    acks_every_packet: bool
    header_bytes: int

    def added_bytes(self, switches: int = 0) -> int:
        """To each packet and ACK, on a route through so many switches."""
        stamps_bytes = _STAMP_COUNT_BYTES + _STAMP_BYTES * max(switches, _LEAST_STAMPS)
        return self.header_bytes + (stamps_bytes if self.telemetry else 0)


@dataclass(frozen=True, kw_only=True)
class DcqcnConfig:
    like: Literal["ns-3", "connectx"]
    gain: float
    alpha_period_s: float
    decrease_period_s: float
    increase_period_s: float
    increase_bytes: int  # 0 for no byte counter
    fast_recovery: int
    additive_bps: float
    hyper_bps: float
    min_rate_bps: float
    clamp_target: bool
    cnp_interval_s: float

    def at_line_rate(self, step_bps: float, line_bps: float) -> float:
        return step_bps * line_bps / REFERENCE_BPS if self.like == "ns-3" else step_bps


@dataclass(frozen=True, kw_only=True)
class HpccConfig:
    target: float
    additive_bps: float
    additive_rounds: int
    min_rate_bps: float

    def step_bps(self, line_bps: float) -> float:
        return self.additive_bps * line_bps / REFERENCE_BPS


@dataclass(frozen=True, kw_only=True)
class TimelyConfig:
    low_s: float
    high_s: float
    additive_bps: float
    hyper_bps: float
    min_rate_bps: float

    def step_bps(self, line_bps: float, is_hyper: bool) -> float:
        return (self.hyper_bps if is_hyper else self.additive_bps) * line_bps / REFERENCE_BPS


@dataclass(frozen=True, kw_only=True)
class RoceConfig:
    """docs/roce.md and docs/ultra-ethernet.md describe each of these, as a key of `transport`."""

    kind: Literal["roce", "best-effort", "uec"]
    congestion_control: str  # a built-in one's name, or FILE.py:CLASS
    signalling: Signalling
    dcqcn: DcqcnConfig | None = None  # of these four, only the one that is in use
    hpcc: HpccConfig | None = None
    timely: TimelyConfig | None = None
    parameters: Mapping[str, object] = field(default_factory=dict)
    base_round_trip: Literal["site", "network", "path"]
    routing: str  # or Ultra Ethernet's `entropy`
    selective: bool
    mtu_bytes: int
    header_bytes: int
    queue_pairs: int | Literal["per-flow"]
    ack_every: int
    timeout_s: float | None
    # RoCE's
    pfc: bool = False
    switch_buffer_bytes: int | None = None
    headroom_bytes: int | None = None
    alpha: float = 1.0
    ecn: tuple[EcnThresholds, ...] = ()
    near_source_feedback: bool = False
    acks_skip_pauses: bool = True
    window: int | Literal["bdp"] | None = None
    window_follows_rate: bool = False
    nack_interval_s: float | None = None
    # Ultra Ethernet's
    trimming: bool = False
    queue_bytes: int | None = None

    @property
    def best_effort(self) -> bool:
        return self.kind == "best-effort"

    @property
    def is_uec(self) -> bool:
        return self.kind == "uec"

    @property
    def has_congestion_control(self) -> bool:
        return self.congestion_control != "none"

    @property
    def has_plug_in(self) -> bool:
        return ":" in self.congestion_control + self.routing

    @property
    def needs_round_trips(self) -> bool:
        return self.is_uec or self.has_plug_in or self.congestion_control in ("hpcc", "nscc")

    @property
    def packet_bytes(self) -> int:
        return self.mtu_bytes + self.header_bytes + self.signalling.added_bytes()

    @property
    def ack_bytes(self) -> int:
        if self.is_uec:
            return self.header_bytes + self.signalling.added_bytes()
        return max(self.header_bytes + _ACK_EXTRA_BYTES, _SHORTEST_FRAME_BYTES) + self.signalling.added_bytes()

    @property
    def wire_ratio(self) -> float:
        """A link's line rate ÷ its rate in the scenario. Bytes that a congestion control adds come out of that rate."""
        return (self.mtu_bytes + self.header_bytes) / self.mtu_bytes

    @property
    def spreads_over_paths(self) -> bool:
        """Whether a pair's traffic may take other paths than the one that ECMP gives its first queue pair."""
        return self.routing != "ecmp" or self.queue_pairs != 1
