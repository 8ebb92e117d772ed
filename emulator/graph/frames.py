"""What a link charges for a frame. Both back ends, the probes and the scale planner share this arithmetic."""

ETHERNET_BYTES = 14
HEADER_BYTES = 66  # Ethernet, IPv4 and TCP with timestamps
PAYLOAD_BYTES = 1448  # what is left of a 1500-byte MTU
JUMBO_BYTES = 16_384  # the payload on a route where no switch stores frames, and so their size distorts nothing
_IP_PROTOCOL = 23  # its place in a frame
_TCP = 6
_TCP_FLAGS = 47
_ONLY_ACK = 0x10
_SHORT_BYTES = ETHERNET_BYTES + 128


def charged_bytes(frame_bytes: int) -> int:
    """The bytes that a link charges for a frame.

    Rates are payload rates, so headers are free, but a frame costs at least 1.
    """
    return max(frame_bytes - HEADER_BYTES, 1)


def is_bare_ack(frame: bytes) -> bool:
    """Whether a frame is TCP's, has no flag but ACK, and is too short to be a full segment."""
    return HEADER_BYTES <= len(frame) < _SHORT_BYTES and frame[_IP_PROTOCOL] == _TCP and frame[_TCP_FLAGS] == _ONLY_ACK
