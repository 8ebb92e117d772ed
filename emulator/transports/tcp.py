"""How the emulated hosts' TCP is set up."""

from dataclasses import dataclass
from math import ceil
from pathlib import Path

from stepwire.emulator.graph.frames import PAYLOAD_BYTES

# The kernel gives up at 120 s whatever the time factor is, so emulated round trips must stay well short.
MAX_ROUND_TRIP_S = 30.0
_MAX_SOCKET_BYTES = 2**30
_ESTABLISHED, _WINDOW_COLUMN = "01", 15  # in /proc/net/tcp


@dataclass(frozen=True)
class Tcp:
    """With an open window a sender never waits for an ACK, so only the links set the pace.

    That stands in for a lossless fabric, and is safe only where nothing drops. Otherwise TCP is ordinary.
    """

    open_window: bool
    window_bytes: int  # the most that one connection may have under way
    rto_min_s: float
    quick_acks: bool = False  # the delayed-ACK timer does not stretch, and a circuit idles only once all is ACKed
    congestion_control: str = "cubic"  # of ordinary TCP
    ecn: bool = False

    def sysctls(self) -> dict[str, str]:
        # A socket's memory is charged about twice its payload, and half of it is offered as the window.
        room = min(max(4 * self.window_bytes, 2**24), _MAX_SOCKET_BYTES)
        return {
            "ipv4/tcp_rmem": f"4096 {room} {room}",
            "ipv4/tcp_wmem": f"4096 {room} {room}",
            "ipv4/tcp_slow_start_after_idle": "0",
            "ipv4/tcp_no_metrics_save": "1",
            "ipv4/tcp_autocorking": "0",
            "ipv4/tcp_timestamps": "2",  # without a random offset, so that a capture shows when a segment was sent
            "ipv4/tcp_retries2": "255",  # the run decides when a link has been dead for too long
            "ipv4/tcp_ecn": str(int(self.ecn)),
            "ipv4/tcp_ecn_fallback": "0",  # a SYN sent again only means that the round trip is over a second
            # Tail-loss probes take an ACK that waits in a deep queue for a loss.
            "ipv4/tcp_early_retrans": "0" if self.open_window else "3",
        }

    def route_options(self) -> str:
        timer = f"rto_min {ceil(self.rto_min_s * 1000)}ms" + " quickack 1" * self.quick_acks
        if not self.open_window:
            return f"congctl {self.congestion_control} {timer}"
        return f"congctl reno initcwnd {self._open_frames} initrwnd {self._open_frames} {timer}"

    def closed_windows(self, pid: int) -> int:
        """How many connections in a process's network should have an open window, and have not."""
        if not self.open_window:
            return 0
        rows = (line.split() for line in Path(f"/proc/{pid}/net/tcp").read_text().splitlines()[1:])
        # A script may also connect within its own host.
        remote = (row for row in rows if row[3] == _ESTABLISHED and row[1][:8] != row[2][:8])
        return sum(int(row[_WINDOW_COLUMN]) < self._open_frames for row in remote)

    @property
    def _open_frames(self) -> int:
        return min(max(2 * self.window_bytes, 2**22), _MAX_SOCKET_BYTES) // PAYLOAD_BYTES
