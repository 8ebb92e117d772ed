"""The interface between a sender and its choice of paths, for built-in schemes and users' own alike."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from stepwire.emulator.roce.feedback import Connection, Feedback


class PathSelector:
    """One queue pair's. Each packet carries an *entropy*, which decides its path and comes back with its feedback."""

    def __init__(self, connection: "Connection") -> None:
        self.connection = connection

    def choose(self, now_ps: int) -> int:
        """The next packet's entropy."""
        return 0

    def path_of(self, entropy: int) -> int:
        """The path that an entropy stands for. It is taken modulo the number of paths."""
        return entropy

    def on_ack(self, ack: "Feedback") -> None:
        """A packet has arrived."""

    def on_nack(self, nack: "Feedback") -> None:
        """A packet was trimmed, or under go-back-N it arrived after a gap."""

    def on_timeout(self, timeout: "Feedback") -> None:
        """The oldest packet in flight is taken for lost."""
