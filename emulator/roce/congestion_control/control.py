"""The interface between a queue pair and its congestion control, for built-in schemes and users' own alike."""

from math import inf
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stepwire.emulator.roce.feedback import Connection, Feedback


class CongestionControl:
    """One queue pair's. Any method may set `rate_bps`, `window_bytes` and `timer_ps`. This base class never does.

    Rates and sizes are on the wire. docs/plug-ins.md has an example.
    """

    uses_marks = True  # otherwise switches do not mark
    uses_telemetry = False  # switches stamp each packet, which makes it longer
    acks_every_packet = False
    header_bytes = 0  # that it adds to each packet and ACK
    acts_at_once = True  # otherwise a new rate or window counts only from the next packet

    def __init__(self, connection: "Connection") -> None:
        self.connection = connection
        self.hears_only_marks = False  # so that the other ACKs need not be described
        self.rate_bps = connection.line_bps
        self.window_bytes = inf
        self.timer_ps = inf  # when to call `on_timer`

    def on_ack(self, ack: "Feedback") -> None:
        """If the ACK is marked, it is also a congestion notification (CNP)."""

    def on_nack(self, nack: "Feedback") -> None:
        """A packet was trimmed, or under go-back-N it arrived after a gap."""

    def on_timeout(self, timeout: "Feedback") -> None:
        """The retransmission timer has run out."""

    def on_timer(self, now_ps: int) -> None:
        """`timer_ps` has come. It is unset until this sets it again."""

    def on_sent(self, now_ps: int, size_bytes: int) -> None:
        """A packet starts to leave."""
