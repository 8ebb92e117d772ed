"""Ultra Ethernet's port. A packet that finds the data queue full is cut to its header, and joins the control queue."""

from typing import TYPE_CHECKING

from stepwire.emulator.roce.ports import Packet, Port

if TYPE_CHECKING:
    from stepwire.emulator.roce.timers import Scheduler

_CONTROL_QUEUE = 2  # times the data queue


class TrimmingPort(Port):
    """Its control queue is the one for ACKs, which goes first. A packet counts as queued until it has wholly left."""

    def __init__(self, scheduler: "Scheduler", hop: int, queue_bytes: int, header_bytes: int, may_trim: bool) -> None:
        Port.__init__(self, scheduler, hop, True, False)
        self._queue_bytes = queue_bytes
        self._header_bytes = header_bytes
        self._may_trim = may_trim  # or else it drops
        self._leaving: Packet | None = None
        self._before_newest = Packet()

    def enqueue(self, packet: Packet) -> None:
        if packet.is_ack or packet.is_trimmed:
            self._enqueue_control(packet)
        elif packet.ingress is None or self._held_bytes() + packet.wire_bytes <= self._queue_bytes:
            self._before_newest = self.queue.newest()
            Port.enqueue(self, packet)
        elif self.queue.count and self.random.uniform() < 0.5:  # so that no sender always wins the last place
            last = self.queue.newest()
            self.queue.replace_newest(self._before_newest, packet)
            self.queued_bytes += packet.wire_bytes - last.wire_bytes
            self._wake()
            self.peak_bytes = max(self.peak_bytes, self.queued_bytes)
            self._trim(last)
        else:
            self._trim(packet)

    def _held_bytes(self) -> int:
        if self._leaving is None or self.idle_ps <= self.scheduler.now_ps:
            return self.queued_bytes
        return self.queued_bytes + self._leaving.wire_bytes

    def _enqueue_control(self, packet: Packet) -> None:
        if self._acks.count * self._header_bytes < _CONTROL_QUEUE * self._queue_bytes:
            self.send_ack(packet)
        else:
            self.wire.drop(packet)

    def _trim(self, packet: Packet) -> None:
        if not self._may_trim:
            self.wire.drop(packet)
            return
        if packet.before_nic:
            packet.sender.passed_nic(packet)
        self.trims += 1
        packet.is_trimmed = True
        packet.is_last_hop = packet.step.is_last_switch()
        packet.wire_bytes = self._header_bytes
        self._enqueue_control(packet)

    def _signal_congestion(self, packet: Packet) -> None:
        self._leaving = packet

    def fire(self) -> None:
        """A packet is marked once it has left. If the port did not wake at that moment, its queue was empty."""
        if self._leaving is not None and self.idle_ps == self.scheduler.now_ps:
            self._mark_if_congested(self._leaving)
        self._leaving = None
        Port.fire(self)
