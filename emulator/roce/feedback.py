"""What a sender's congestion control and path selection are told. docs/plug-ins.md describes each field."""

from typing import NamedTuple

from stepwire.emulator.roce.random_numbers import RandomNumbers


class Connection(NamedTuple):
    """One queue pair. Rates and sizes are on the wire."""

    src: int
    dst: int
    line_bps: float
    round_trip_ps: int  # unloaded, by its own quickest path
    base_round_trip_ps: int  # that schemes scale their constants by, which is at least as long
    packet_bytes: int
    payload_bytes: int
    paths: int
    is_trimmed: bool  # whether a full queue trims its packets
    random: RandomNumbers


class Hop:
    """A switch's stamp on a packet that it starts to send."""

    port: int
    time_ps: int
    sent_bytes: int  # by that port, ever
    queue_bytes: int
    rate_bps: float


class Feedback:
    """An ACK, a NACK or a time-out."""

    now_ps: int
    sent_ps: int  # of the packet that caused it
    round_trip_ps: int
    repeats: int  # how often that packet had been sent before
    entropy: int
    hops: list[Hop]
    size_bytes: int  # that it newly acknowledges, or that were trimmed or timed out
    in_flight_bytes: int
    is_marked: bool
    is_last_hop: bool  # the last switch trimmed it, so no other path would have helped
    is_from_gateway: bool
