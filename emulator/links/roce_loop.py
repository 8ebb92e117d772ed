"""The data plane's process. It takes frames from the ranks' devices, and hands them over when they have arrived.

The data plane follows the ranks' clock, and is never ahead of it. The two meet only at ticks: a message is posted at
the tick after its first frame, in an order that depends on nothing else, and handed over at the tick after its last
packet. So a repeat gives the data plane the same input, though ranks react a little differently each time. What the
ticks add is reported as lateness, for the verdict.

Between iterations the data plane's clock is paused, and frames pass at once. TCP's own ACKs always do.
"""

import gc
import os
import select
import socket
import sys
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from math import ceil, floor
from multiprocessing.connection import Connection
from time import monotonic

from stepwire.emulator.faults.effects import Conditions
from stepwire.emulator.graph.addressing import node_at, plane_of
from stepwire.emulator.host.system import raise_priority
from stepwire.emulator.links.backend import Delivery
from stepwire.emulator.links.gloo_stream import Piece, Stream
from stepwire.emulator.links.roce_links import Pacing
from stepwire.emulator.roce.data_plane import DataPlane
from stepwire.emulator.roce.design import RoceDesign
from stepwire.emulator.roce.plug_ins import ending_endless_calls
from stepwire.emulator.roce.statistics import Statistics
from stepwire.emulator.roce.timers import NEVER_PS
from stepwire.errors import RunError
from stepwire.results.data_plane import DataPlaneReport

_BATCH = 128  # frames read from one device in one go
_SOURCE = slice(26, 30)
_DESTINATION = slice(30, 34)
_CONNECTION = slice(26, 38)
_IPV4 = b"\x08\x00"
_PROTOCOL = 23
_TCP = 6


class Loop:
    def __init__(self, control: Connection, ports: list[tuple[int, str]], design: RoceDesign, pacing: Pacing) -> None:
        self._control = control
        self._fds = [fd for fd, _ in ports]
        self._pacing = pacing
        self._fd_at = {socket.inet_aton(address): fd for fd, address in reversed(ports)}
        self._plane = DataPlane(design)
        self._scheduler = self._plane.scheduler
        self._statistics = Statistics(self._plane)
        self._streams: dict[bytes, Stream] = {}
        self._busy: dict[Stream, None] = {}  # those that hold frames or pieces
        self._inputs: dict[int, list[tuple[tuple[int, ...], Callable[[], object]]]] = defaultdict(list)  # by tick
        self._running = False
        self._bypassed = False
        self._datagram_sent = False
        self._origin_s = 0.0
        self._base_ps = 0
        self._reached_ps = 0
        self._conditions = Conditions()
        self._deliveries: list[Delivery] = []

    def serve_until_it_fails(self) -> None:
        """After a failure, every request is answered with it."""
        try:
            self._serve()
        except RunError as error:
            while self._control.recv():
                self._control.send(RunError(str(error)))

    def _serve(self) -> None:
        poller = select.epoll()
        for fd in (*self._fds, self._control.fileno()):
            poller.register(fd, select.EPOLLIN)
        while True:
            ready = [fd for fd, _ in poller.poll(0)]
            for fd in ready:
                if fd != self._control.fileno():
                    self._read(fd)
            self._advance()
            if self._control.fileno() in ready:
                self._answer(*self._control.recv())
            elif not ready:
                select.select([poller], [], [], self._sleep_s())  # epoll's own time-out is in whole milliseconds

    def _answer(self, method: str, *arguments: object) -> None:
        try:
            self._control.send(getattr(self, method)(*arguments))
        except RunError as error:
            self._control.send(RunError(str(error)))

    def _tick_ps(self, clock_s: float, rounding: Callable[[float], int]) -> int:
        ticks = (clock_s - self._origin_s) / self._pacing.time_factor * 1e12 / self._pacing.tick_ps
        return self._base_ps + max(rounding(ticks), 0) * self._pacing.tick_ps

    def _clock_s(self, time_ps: int) -> float:
        return self._origin_s + (time_ps - self._base_ps) / 1e12 * self._pacing.time_factor

    def _at_next_tick(self, order: tuple[int, ...], action: Callable[[], object]) -> float:
        """Returns how long the action must wait."""
        now_s = monotonic()
        tick_ps = max(self._tick_ps(now_s, ceil), self._reached_ps + self._pacing.tick_ps)
        self._inputs[tick_ps].append((order, action))
        return self._clock_s(tick_ps) - now_s

    def _read(self, fd: int) -> None:
        for _ in range(_BATCH):
            try:
                frame = os.read(fd, 2048)
            except BlockingIOError:
                return
            if frame[12:14] == _IPV4 and (target := self._fd_at.get(frame[_DESTINATION])):
                self._take(frame, target)

    def _take(self, frame: bytes, target: int) -> None:
        carried = self._running and not self._bypassed
        if (
            frame[_PROTOCOL] == _TCP
            and Stream.carries_data(frame)
            and (stream := self._streams.get(frame[_CONNECTION]))
        ):
            self._busy[stream] = None
            for piece in stream.add(frame):
                if carried and piece.size_bytes:
                    order = 1, *stream.ends, piece.start - stream.pieces[0].start, piece.tag or 0, piece.size_bytes
                    piece.waited_s = self._at_next_tick(order, partial(self._post, stream, piece))
                else:
                    piece.size_bytes = 0
            if not stream.pieces or stream.pieces[0].transfer is None or not stream.pieces[0].transfer.unended:
                stream.not_before_ps = 0
            return
        ends = node_at(frame[_SOURCE]), node_at(frame[_DESTINATION]), plane_of(frame[_DESTINATION])
        if frame[_PROTOCOL] == _TCP and (first := Stream.opens(frame)) is not None:
            self._streams[frame[_CONNECTION]] = Stream(ends, target, first, self._pacing.byte_factor)
        if frame[_PROTOCOL] == _TCP or not carried:
            _write(target, frame)
        else:
            self._datagram_sent = True
            self._at_next_tick((2,), partial(self._plane.send_datagram, ends, partial(_write, target, frame)))

    def _post(self, stream: Stream, piece: Piece) -> None:
        piece.transfer = self._plane.post(stream.ends, piece.size_bytes, stream)
        if piece is stream.pieces[0]:
            stream.not_before_ps = 0

    def _advance(self) -> None:
        if self._running:
            self._run_to(self._tick_ps(monotonic(), floor))
        for stream in [each for each in self._busy if each.not_before_ps <= self._reached_ps]:
            self._hand_over(stream)

    def _run_to(self, until_ps: int) -> None:
        while self._inputs and (tick_ps := min(self._inputs)) <= until_ps:
            self._plane.run(tick_ps)
            self._scheduler.skip_to(tick_ps)
            for _, action in sorted(self._inputs.pop(tick_ps), key=lambda each: each[0]):
                action()
        self._plane.run(until_ps)
        self._reached_ps = max(self._reached_ps, until_ps)
        self._note_ended()

    def _note_ended(self) -> None:
        for transfer in self._plane.take_ended():
            assert isinstance(transfer.owner, Stream)
            transfer.owner.not_before_ps = 0

    def _hand_over(self, stream: Stream) -> None:
        for frame, completed in stream.release():
            now_s = monotonic() if completed else 0.0
            _write(stream.target_fd, frame)
            for piece in completed:
                assert piece.transfer and piece.tag is not None
                # A message cannot be handed over before the one in front of it on its connection.
                stream.last_due_s = max(self._clock_s(piece.transfer.ended_ps) - piece.waited_s, stream.last_due_s)
                message = piece.tag, piece.stop - piece.payload
                due_s = min(stream.last_due_s, now_s)
                share = piece.transfer.arrived_share
                self._deliveries.append(Delivery(*stream.ends[:2], due_s, now_s, message, share))
        if not stream.pieces:
            del self._busy[stream]
        else:
            stream.not_before_ps = stream.earliest_ps(self._reached_ps) if stream.pieces[0].transfer else NEVER_PS

    def _sleep_s(self) -> float | None:
        if not self._running:
            return None
        next_ps = self._scheduler.next_ps()
        tick_ps = self._pacing.tick_ps
        wanted_ps = min((stream.not_before_ps for stream in self._busy), default=NEVER_PS)
        if self._datagram_sent:  # nothing says when it will arrive
            wanted_ps = 0
        wake_ps = min(max(wanted_ps, next_ps), min(self._inputs, default=NEVER_PS))
        now_s = monotonic()
        wake_s = self._clock_s(max(ceil(wake_ps / tick_ps) * tick_ps, self._reached_ps + tick_ps)) + 1e-7
        if next_ps < NEVER_PS:
            wake_s = min(wake_s, max(self._clock_s(next_ps), now_s) + self._pacing.longest_sleep_s)
        return None if min(wake_ps, next_ps) == NEVER_PS else max(wake_s - now_s, 0)

    # The conductor's requests

    def prepare(self, iteration: int) -> None:
        self._scheduler.skip_to(self._base_ps)
        self._plane.begin(iteration)

    def start(self, origin_s: float | None) -> None:
        self._origin_s = origin_s or monotonic()
        self._running = True
        self._reached_ps = self._base_ps
        self._scheduler.skip_to(self._base_ps)
        self._statistics = Statistics(self._plane)
        self._plane.impose(self._conditions)

    def stop(self) -> int:
        """Finish what is under way, and pause the clock. Returns how many bytes were given up on."""
        self._run_to(max(self._inputs, default=self._reached_ps))
        self._plane.drain()
        self._datagram_sent = False
        self._note_ended()
        self._running = False
        self._reached_ps = max(self._reached_ps, self._scheduler.now_ps)
        self._advance()
        return self._plane.lost_bytes

    def finish(self, end_s: float) -> DataPlaneReport:
        """The clock will resume from the last rank's end, or from when the last ACK arrived."""
        tick_ps = self._pacing.tick_ps
        self._base_ps = max(self._tick_ps(end_s, ceil), -(-self._scheduler.now_ps // tick_ps) * tick_ps)
        return self._statistics.report()

    def bypass(self, bypassed: bool) -> None:
        self._bypassed = bypassed

    def impose(self, effects: Sequence[int]) -> None:
        self._conditions = Conditions(tuple(self._plane.design.effects[index] for index in effects))
        if self._running:
            self.change("impose", self._conditions)

    def change(self, method: str, *arguments: object) -> None:
        """Call one of the data plane's methods that change links or routes."""

        def apply() -> None:
            getattr(self._plane, method)(*arguments)
            for stream in self._busy:
                stream.not_before_ps = 0

        if self._running:
            self._at_next_tick((0,), apply)
        else:
            apply()

    def is_idle(self, hops: Sequence[int]) -> bool:
        return self._plane.is_idle(hops)

    def background(self) -> list[tuple[int, int, int, float]]:
        """For each flow: its effect, the packets that it offered and delivered, and their total delay."""
        effects = self._plane.design.effects
        flows = self._plane.background.items()
        return [(effects.index(key), f.offered_packets(), f.delivered_packets, f.total_delay_ps) for key, f in flows]

    def counters(self) -> tuple[list[tuple[int, int, int]], int, int]:
        wires = (port.wire for port in self._plane.ports)
        nics = self._plane.nics
        by_hop = [(wire.delivered_bytes, wire.drops, wire.dark_drops) for wire in wires]
        return by_hop, nics.arrived_packets, nics.retransmits

    def loads(self) -> list[tuple[int, int]]:
        self._statistics.sample(self._reached_ps)
        return [(port.queued_bytes, port.wire.delivered_bytes) for port in self._plane.ports]

    def take_deliveries(self) -> list[Delivery]:
        self._plane.check_for_deadlock()
        taken = self._deliveries
        self._deliveries = []
        return taken


def _write(fd: int, frame: bytes) -> None:
    with suppress(OSError):  # the port is down
        os.write(fd, frame)


def main() -> None:
    control = Connection(int(sys.argv[1]))
    loop = Loop(control, *control.recv())
    raise_priority(-20)
    gc.freeze()
    control.send(None)
    with suppress(EOFError), ending_endless_calls():
        loop.serve_until_it_fails()


if __name__ == "__main__":
    main()
