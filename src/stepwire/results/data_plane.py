"""What software NICs and switches counted during one iteration, as their process hands it to the recorder."""

from typing import NamedTuple

Ends = tuple[int, int]  # a port's own node and the next, or a pair of ranks


class Totals(NamedTuple):
    pauses: int
    paused_s: float  # summed over ports
    marks: int
    cnps: int
    timeouts: int
    packet_hops: int  # of data packets
    trims: int

    def since(self, before: "Totals") -> "Totals":
        return Totals._make(now - then for now, then in zip(self, before, strict=True))


class PortCounts(NamedTuple):
    ends: Ends
    pauses: int
    paused_s: float
    marks: int
    peak_queue_bytes: int
    trims: int
    paused_before: list[int]


class PairLimits(NamedTuple):
    ends: Ends
    rates_bps: list[float | None]
    windows_bytes: list[float | None]


class Origin(NamedTuple):
    ends: Ends
    reached: list[tuple[int, int, float]]
    senders: int
    victims: list[Ends]


class DataPlaneReport(NamedTuple):
    """The run folder's `Roce` record explains the fields."""

    totals: Totals
    sent_bytes: int
    lost_bytes: int
    peak_queue_bytes: int
    ports: list[PortCounts]
    origins: list[Origin]
    times_s: list[float]  # of the samples, from the iteration's start
    samples: list[Totals]
    limits: list[PairLimits]
