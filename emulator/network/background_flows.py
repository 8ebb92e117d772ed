"""Background flows: evenly paced UDP that never slows down, sent and counted by one thread."""

import select
import socket
import struct
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from math import inf
from statistics import fmean
from time import monotonic
from typing import NamedTuple

from stepwire.emulator.faults.effects import Effect, EffectSchedule
from stepwire.emulator.graph.addressing import address
from stepwire.emulator.graph.frames import PAYLOAD_BYTES
from stepwire.emulator.network.network import Network

_FD_SETSIZE = 1024
_DATAGRAM_BYTES = 1472  # a full frame, which links charge as they do a full TCP segment
_STAMP = struct.Struct("d")


class BackgroundResult(NamedTuple):
    """What one background flow sent and delivered in one iteration."""

    effect: Effect
    sent_bytes: int
    delivered_bytes: int
    delay_s: float | None  # mean, one way


@dataclass
class _Flow:
    effect: Effect
    sender: socket.socket
    receiver: socket.socket
    next_s: float = inf
    end_s: float = inf
    sent_s: list[float] = field(default_factory=list)
    arrived_s: list[tuple[float, float]] = field(default_factory=list)  # each with when it was sent


class BackgroundFlows:
    def __init__(self, net: Network, effects: Sequence[Effect], stack: ExitStack) -> None:
        def bound(gpu: int) -> socket.socket:
            with net.inside(gpu):
                made = stack.enter_context(socket.socket(socket.AF_INET, socket.SOCK_DGRAM))
            made.bind((address(gpu), 0))
            return made

        self._flows = [_Flow(each, bound(each.flow[0]), bound(each.flow[1])) for each in effects if each.flow]
        self._start_s = 0.0
        self.error: Exception | None = None

    @contextmanager
    def flowing(self, schedule: EffectSchedule, start_s: float, offset_s: float) -> Iterator[None]:
        """Send the flows during this block. `offset_s` is the real clock minus the schedule's clock."""
        self._start_s = start_s
        for flow in self._flows:
            for from_s, until_s, _ in (window for window in schedule.windows if window[2] is flow.effect):
                flow.next_s = max(from_s + offset_s, start_s)
                flow.end_s = until_s + offset_s
        stop, stopped = socket.socketpair()
        thread = threading.Thread(target=self._serve, args=(stopped,), daemon=True)
        with stop, stopped:
            thread.start()
            try:
                yield
            finally:
                stop.send(b".")
                thread.join()

    def take(self, end_s: float) -> list[BackgroundResult]:
        """What each flow sent in the iteration that ended at `end_s`, and how much of it had arrived by then."""
        carried = []
        for flow in self._flows:
            sent = sum(at_s <= end_s for at_s in flow.sent_s)
            delays_s = [at_s - sent_s for at_s, sent_s in flow.arrived_s if self._start_s <= sent_s and at_s <= end_s]
            mean_s = fmean(delays_s) if delays_s else None
            carried.append(BackgroundResult(flow.effect, sent * PAYLOAD_BYTES, len(delays_s) * PAYLOAD_BYTES, mean_s))
            flow.sent_s = []
            flow.arrived_s = []
        return carried

    def _serve(self, stopped: socket.socket) -> None:
        by_fd = {flow.receiver.fileno(): flow for flow in self._flows}
        try:
            with select.epoll() as poller:
                for fd in (*by_fd, stopped.fileno()):
                    poller.register(fd, select.EPOLLIN)
                while True:
                    for fd, _ in poller.poll(0):
                        if fd not in by_fd:
                            return
                        sent_s = _STAMP.unpack_from(by_fd[fd].receiver.recv(_DATAGRAM_BYTES))[0]
                        by_fd[fd].arrived_s.append((monotonic(), sent_s))
                    wait_s = min((self._send(flow) for flow in self._flows), default=inf) - monotonic()
                    _wait(poller, wait_s)
        except Exception as error:
            self.error = error

    @staticmethod
    def _send(flow: _Flow) -> float:
        """Send the flow's next frame if it is due. Returns when the following frame is due."""
        if flow.next_s < flow.end_s and flow.next_s <= (now_s := monotonic()):
            flow.sender.sendto(_STAMP.pack(now_s).ljust(_DATAGRAM_BYTES), flow.receiver.getsockname())
            flow.sent_s.append(now_s)
            flow.next_s += 8 * PAYLOAD_BYTES / flow.effect.flow_bps
        return flow.next_s if flow.next_s < flow.end_s else inf


def _wait(poller: select.epoll, wait_s: float) -> None:
    """Wait for the poller. select is more precise than epoll's whole milliseconds, but takes only low descriptors."""
    if poller.fileno() < _FD_SETSIZE:
        select.select([poller], [], [], None if wait_s == inf else max(wait_s, 0))
    else:
        poller.poll(-1 if wait_s == inf else max(wait_s, 0))
