"""Holds each connection between servers to the window and the rate of a real socket."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING

from stepwire.emulator.network.network import Network
from stepwire.emulator.transports.tcp_metrics import Host, leave_a_record
from stepwire.emulator.transports.tcp_sockets import RankSockets
from stepwire.emulator.transports.tcp_stack import TcpStack
from stepwire.errors import RunError
from stepwire.testbed.run.conductor.participant import Participant

if TYPE_CHECKING:
    from stepwire.workloads.runtime.supervisor import RankSupervisor


class SocketLimits(Participant):
    def __init__(self, net: Network, rates_bps: dict[tuple[int, int], float], stack: ExitStack) -> None:
        assert isinstance(net.host_stack, TcpStack) and net.host_stack.most_frames
        self._net = net
        self._most_frames = net.host_stack.most_frames
        self._rates_bps = rates_bps
        self._stack = stack
        self._unrecorded = sorted(pair for pair in rates_bps if pair[0] < pair[1])

    def attach(self, supervisor: "RankSupervisor") -> None:
        self._sockets = RankSockets(supervisor.pids, self._stack)

    def _hosts(self, rank: int) -> list[Host]:
        """One for each of the rank's planes."""
        return sorted({Host(port.pid, port.address) for port in self._net.ports if port.node == rank})

    @contextmanager
    def set_up(self) -> Iterator[None]:
        while self._unrecorded:
            for ends in zip(*map(self._hosts, self._unrecorded.pop()), strict=False):
                leave_a_record(*ends)
        yield

    def prepare(self, number: int) -> None:
        self._sockets.refresh()  # a script may have connected since
        self._sockets.limit_rates(self._rates_bps)

    def record(self, end_s: float) -> None:
        frames = self._sockets.widest_window(self._rates_bps)
        if frames > self._most_frames:
            problem = (
                f"this kernel let a TCP window grow to {frames} frames, where it was locked at {self._most_frames}"
            )
            raise RunError(f"{problem}; use --engine virtual")
