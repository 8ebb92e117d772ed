"""Sets up TCP in the emulated hosts, and reads its counters."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from math import ceil
from pathlib import Path
from typing import ClassVar

from stepwire.emulator.graph.frames import PAYLOAD_BYTES
from stepwire.emulator.host.system import set_network_sysctls, snmp_counters
from stepwire.emulator.links.backend import MessageEnd
from stepwire.emulator.transports.tcp_sockets import RankSockets
from stepwire.emulator.transports.transport import TransportCounters
from stepwire.notices import Notice, note, routine
from stepwire.results.network import TransportFacts
from stepwire.units import format_time

MAX_RTO_S = 120  # Linux's limit, whatever the time factor
_MAX_SOCKET_BYTES = 2**30
_ESTABLISHED = "01"  # a state in /proc/net/tcp
_WINDOW_COLUMN = 15  # in /proc/net/tcp
_UNSCALED_TIMERS = {
    "cubic": " Cubic's growth follows the emulated clock, which does not scale either.",
    "bbr": " BBR's 10 s and 200 ms timers follow the emulated clock, and do not scale either.",
}


@dataclass(frozen=True, kw_only=True)
class TcpStack:
    """With an open window a sender never waits for an ACK, so only the links set the pace.

    That stands in for a lossless fabric. Without an open window, TCP uses its congestion control as usual.
    """

    link_backends: ClassVar = ("netem", "delay-line")
    message_end: ClassVar = MessageEnd(ip_protocol=6, offset=47, mask=0x08)  # PSH, on the last segment of each write

    open_window: bool
    window_bytes: int  # the most that one connection could have in flight
    most_frames: int | None = None  # that the kernel lets it have
    largest_frame_bytes: int = PAYLOAD_BYTES
    rto_min_s: float
    quick_acks: bool = False  # the delayed-ACK timer does not stretch, and a circuit idles only once all is ACKed
    congestion_control: str = "cubic"  # used only without an open window
    ecn: bool = False
    may_drop: bool = False
    max_silence_s: float = 10.0

    @property
    def connects_before_shaping(self) -> bool:
        """The timer for connecting does not stretch. But congestion control must see the path's real round trip."""
        return self.open_window

    @property
    def frames_align_with_messages(self) -> bool:
        return self.open_window and not self.may_drop

    def configure_host(self) -> None:
        set_network_sysctls(self._sysctls())

    def _sysctls(self) -> dict[str, str]:
        # A socket's memory is charged about twice its payload, and half of it is offered as the window.
        buffer_bytes = min(max(4 * self.window_bytes, 2**24), _MAX_SOCKET_BYTES)
        return {
            "ipv4/tcp_rmem": f"4096 {buffer_bytes} {buffer_bytes}",
            "ipv4/tcp_wmem": f"4096 {buffer_bytes} {buffer_bytes}",
            "ipv4/tcp_slow_start_after_idle": "0",
            "ipv4/tcp_no_metrics_save": str(int(not self.most_frames)),  # see tcp_metrics.py
            "ipv4/tcp_autocorking": "0",
            "ipv4/tcp_timestamps": "2",  # without a random offset, so that a capture shows when a segment was sent
            "ipv4/tcp_retries2": "255",  # the run decides when a link has been dead for too long
            "ipv4/tcp_ecn": str(int(self.ecn)),
            "ipv4/tcp_ecn_fallback": "0",  # a SYN sent again only means that the round trip is over a second
            # Tail-loss probes take an ACK that waits in a deep queue for a loss.
            "ipv4/tcp_early_retrans": "0" if self.open_window else "3",
        }

    def route_options(self) -> str:
        timer = f"rto_min {ceil(self.rto_min_s * 1000)}ms"
        if self.quick_acks:
            timer += " quickack 1"
        if self.most_frames:
            timer += f" cwnd lock {self.most_frames}"
        if not self.open_window:
            return f"congctl {self.congestion_control} {timer}"
        offered = min(self._open_frames, 2**31 // self.largest_frame_bytes)  # Linux multiplies them in 32 bits
        return f"congctl reno initcwnd {self._open_frames} initrwnd {offered} {timer}"

    def counters(self, pids: Sequence[int]) -> TransportCounters:
        hosts = {pid: snmp_counters(pid, "Tcp") for pid in pids}
        return TransportCounters(
            received_packets=sum(host["InSegs"] for host in hosts.values()),
            retransmits=sum(host["RetransSegs"] for host in hosts.values()),
            # Listing a host's connections is slow, and only a host that has retransmitted can have closed a window.
            closed_windows=sum(self._closed_windows(pid) for pid, host in hosts.items() if host["RetransSegs"]),
        )

    def watch_acknowledgements(self, pids: Mapping[int, int], stack: ExitStack) -> RankSockets:
        return RankSockets(pids, stack)

    def describe(self, time_factor: float) -> TransportFacts:
        return {"congestion_control": self.congestion_control, "rto_min_s": self.rto_min_s / time_factor}

    def notices(self, byte_factor: int, time_factor: float, long_haul: bool) -> Iterator[Notice]:
        if self.may_drop or not self.open_window:
            kind = "with an open window" if self.open_window else f"({self.congestion_control})"
            text = (
                f"The hosts use TCP {kind}, not RoCE. Its retransmission timer is at least "
                f"{format_time(self.rto_min_s / time_factor)} here, and scales with time. One frame stands for "
                f"{byte_factor} packets, so windows grow that much faster, and loss is the share of frames lost."
                f"{_UNSCALED_TIMERS.get(self.congestion_control, '')} Take what loss or congestion costs as "
                "qualitative unless two scales agree."
            )
            yield note("scaled-tcp", text, "transport")
        elif long_haul:
            text = "The hosts use TCP with an open window over deep buffers, not RoCE: there is no PFC or DCQCN."
            yield routine("open-window", text, "transport")

    def _closed_windows(self, pid: int) -> int:
        """How many connections in a process's network should have an open window, and have not."""
        if not self.open_window:
            return 0
        rows = (line.split() for line in Path(f"/proc/{pid}/net/tcp").read_text().splitlines()[1:])
        # A script may also connect within its own host.
        remote = (row for row in rows if row[3] == _ESTABLISHED and row[1][:8] != row[2][:8])
        return sum(int(row[_WINDOW_COLUMN]) < (self.most_frames or self._open_frames) for row in remote)

    @property
    def _open_frames(self) -> int:
        return min(max(2 * self.window_bytes, 2**22), _MAX_SOCKET_BYTES) // PAYLOAD_BYTES
