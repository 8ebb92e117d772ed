"""What a link charges for a frame. Both back ends, the probes and the scale planner share this arithmetic."""

from math import ceil

from stepwire.emulator.fabric import Wire

HEADER_BYTES = 66  # Ethernet, IPv4 and TCP with timestamps
PAYLOAD_BYTES = 1448  # what is left of a 1500-byte MTU


def charged_bytes(frame_bytes: int) -> int:
    """A scenario's rate is payload rate, so headers are free. Nothing costs less than one byte."""
    return max(frame_bytes - HEADER_BYTES, 1)


def frame_limit(wire: Wire) -> int | None:
    """How many frames a link holds before it drops. As in netem, that includes those in flight."""
    if wire.buffer_bytes is None:
        return None
    in_flight_bytes = wire.rate_bps / 8 * (wire.delay_s + wire.jitter_s)
    return ceil((wire.buffer_bytes + in_flight_bytes) / PAYLOAD_BYTES)
