"""The interface between a queue pair and its congestion control. Rates are on the wire, and times in picoseconds."""


class CongestionControl:
    """One queue pair's. This base class sends at line rate, and keeps to the window that the scenario sets."""

    def __init__(self) -> None:
        self.paces = False  # whether its rate can be below the line rate

    def rate_bps(self, now_ps: int, line_bps: float) -> float:
        return line_bps

    def window_packets(self, now_ps: int, line_bps: float, set_packets: float) -> float:
        """The most that may be unacknowledged, or 0 for no limit. `set_packets` is the scenario's."""
        return set_packets

    def on_ack(self, now_ps: int, line_bps: float, round_trip_ps: int, is_marked: bool, is_nack: bool) -> None:
        """An ACK has arrived. If it is marked, it is also a congestion notification (CNP)."""

    def on_timeout(self, now_ps: int, line_bps: float) -> None:
        """The retransmission timer has run out."""
