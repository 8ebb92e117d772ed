"""Traffic that nothing acknowledges or slows down: background flows, and single datagrams such as probes."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from stepwire.emulator.roce.ports import Packet, Sender, Step

if TYPE_CHECKING:
    from stepwire.emulator.roce.nics import Nics
    from stepwire.emulator.roce.routes import QueuePairPaths


class BackgroundSender(Sender):
    """Offers evenly spaced packets. Those that the NIC cannot take at once wait for it."""

    def __init__(self, nics: "Nics", paths: "QueuePairPaths", rate_bps: float) -> None:
        Sender.__init__(self, nics.scheduler)
        self._nics = nics
        self._out = paths.out
        self._payload_bytes = nics.config.mtu_bytes
        self._header_bytes = nics.config.header_bytes if paths.ethernet else 0
        self._gap_ps = max(round(8e12 * self._payload_bytes / rate_bps), 1)
        self._started_ps = self.scheduler.now_ps
        self.due_ps = self.scheduler.now_ps
        self._stopped_ps = -1
        self.delivered_packets = 0
        self.total_delay_ps = 0.0
        self.ready = True
        self._out.port.serve(self)

    def reroute(self, paths: "QueuePairPaths") -> None:
        self._out.port.dismiss(self)
        self._out = paths.out
        if self.ready:
            self._out.port.serve(self)

    def stop(self, discard_backlog: bool) -> None:
        if self._stopped_ps < 0:
            self._stopped_ps = self.scheduler.now_ps
        self.ready = self.ready and self.due_ps < self._stopped_ps and not discard_backlog

    def offered_packets(self) -> int:
        until_ps = self.scheduler.now_ps if self._stopped_ps < 0 else self._stopped_ps
        return (until_ps - self._started_ps) // self._gap_ps + 1

    def take(self) -> Packet:
        packet = self._nics.new_packet(self)
        packet.step = self._out
        packet.sent_ps = self.due_ps
        packet.payload_bytes = self._payload_bytes
        packet.wire_bytes = self._payload_bytes + self._header_bytes
        self.due_ps += self._gap_ps
        self.ready = self._stopped_ps < 0 or self.due_ps < self._stopped_ps
        return packet

    def receive(self, packet: Packet) -> None:
        if not packet.is_trimmed:
            self.delivered_packets += 1
            self.total_delay_ps += self.scheduler.now_ps - packet.sent_ps
        self._nics.recycle(packet)


class Datagram(Sender):
    """One packet that takes no time to send, so that its trip shows the links' delays and queues alone."""

    def __init__(self, nics: "Nics", first_step: Step, on_arrival: Callable[[], None]) -> None:
        Sender.__init__(self, nics.scheduler)
        self._nics = nics
        self._on_arrival = on_arrival
        packet = self._nics.new_packet(self)
        packet.step = first_step
        packet.wire_bytes = 0
        packet.is_ack = True
        packet.step.port.send_ack(packet)

    def receive(self, packet: Packet) -> None:
        self._on_arrival()
