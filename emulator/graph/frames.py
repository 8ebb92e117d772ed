"""What a link charges for a frame. Both back ends, the probes and the scale planner share this arithmetic."""

HEADER_BYTES = 66  # Ethernet, IPv4 and TCP with timestamps
PAYLOAD_BYTES = 1448  # what is left of a 1500-byte MTU


def charged_bytes(frame_bytes: int) -> int:
    """A scenario's rate is payload rate, so headers are free. Nothing costs less than one byte."""
    return max(frame_bytes - HEADER_BYTES, 1)
