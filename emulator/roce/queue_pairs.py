"""What every queue pair does: it paces its packets, answers marks with CNPs, and runs a retransmission timer.

One object is both ends. They learn of each other only through packets. Subclasses recover from loss.
"""

from typing import TYPE_CHECKING

from stepwire.emulator.roce.congestion_control.catalogue import congestion_control_for
from stepwire.emulator.roce.ports import Packet, PacketQueue, Sender
from stepwire.emulator.roce.timers import Scheduler

if TYPE_CHECKING:
    from stepwire.emulator.roce.config import RoceConfig
    from stepwire.emulator.roce.messages import WorkRequest
    from stepwire.emulator.roce.routes import QueuePairPaths


class Nics:
    """What all the NICs share: a stock of packets, their counters, and the messages that have just ended."""

    def __init__(self, scheduler: Scheduler, config: "RoceConfig") -> None:
        self.scheduler = scheduler
        self.config = config
        self.ended: list[WorkRequest] = []
        self.interrupt_at_ends = False
        self.arrived_packets = 0
        self.cnps = 0
        self.retransmits = 0
        self.timeouts = 0
        self._spare = PacketQueue()

    def new_packet(self, sender: Sender) -> Packet:
        packet = self._spare.pop_newest() if self._spare.count else Packet()
        packet.sender = sender
        packet.sent_ps = self.scheduler.now_ps
        packet.is_ack = False
        packet.is_nack = False
        packet.wants_ack = False
        packet.marked = False
        packet.before_nic = False
        return packet

    def recycle(self, packet: Packet) -> None:
        self._spare.push(packet)

    def end(self, message: "WorkRequest") -> None:
        message.ended_ps = self.scheduler.now_ps
        self.ended.append(message)
        self.scheduler.interrupted |= self.interrupt_at_ends


class QueuePair(Sender):
    """Its timer is the retransmission timer."""

    def __init__(self, nics: Nics, paths: "QueuePairPaths") -> None:
        Sender.__init__(self, nics.scheduler)
        config = nics.config
        self._nics = nics
        self._control = congestion_control_for(config, paths.ethernet)
        self._cnp_gap_ps = round(config.dcqcn.cnp_interval_s * 1e12) if config.dcqcn else 0
        self._sending: WorkRequest | None = None  # the message that holds `_next_psn`
        self._newest: WorkRequest | None = None
        self._next_psn = 0
        self._posted_psn = 0
        self._unsent_psn = 0  # the first that was never sent
        self._unrequested = 0  # packets since an ACK was last asked for
        self._requested_ps = 0  # when that was
        self._before_nic_bytes = 0
        self._deadline_ps = 0
        self._next_cnp_ps = 0
        self._adopt(paths)

    def _adopt(self, paths: "QueuePairPaths") -> None:
        self.paths = paths
        self._out = paths.out
        self._back = paths.back
        self._nic = paths.nic
        self._header_bytes = paths.header_bytes
        self._ack_bytes = paths.ack_bytes
        self._timeout_ps = paths.timeout_ps
        self._window_packets = paths.window_packets
        self._ack_every = 1 if paths.window_packets else self._nics.config.ack_every
        self._before_nic_limit = paths.before_nic_bytes

    def reroute(self, paths: "QueuePairPaths") -> None:
        self._out.port.dismiss(self)
        self._adopt(paths)
        self._offer()

    def post(self, message: "WorkRequest") -> None:
        message.first_psn = self._posted_psn
        self._posted_psn += message.packets
        if self._newest is not None:
            self._newest.following = message
        self._newest = message
        if self._sending is None:
            self._sending = message
        self._posted(message)
        self._offer()

    def rate_bps(self) -> float:
        """The rate on the wire that congestion control allows."""
        return self._control.rate_bps(self.scheduler.now_ps, self._nic.rate_bps)

    def unsent_packets(self, message: "WorkRequest", count: int) -> int:
        """How many packets it must yet send before the first `count` of this message have all left once."""
        return max(message.first_psn + count - self._unsent_psn, 0)

    def is_idle(self) -> bool:
        return not self._has_data() and not self._unacknowledged()

    def take(self) -> Packet:
        now_ps = self.scheduler.now_ps
        packet = self._nics.new_packet(self)
        self._pick(packet)
        message = packet.message
        index = packet.psn - message.first_psn
        if message.started_ps < 0:
            message.started_ps = now_ps
        if packet.psn < self._unsent_psn:
            self._nics.retransmits += 1
        self._unsent_psn = max(self._unsent_psn, packet.psn + 1)
        packet.step = self._out
        packet.payload_bytes = message.payload_bytes(index)
        packet.wire_bytes = packet.payload_bytes + self._header_bytes
        self._unrequested += 1
        overdue = self._timeout_ps and now_ps - self._requested_ps > self._timeout_ps // 4
        if self._unrequested >= self._ack_every or index == message.packets - 1 or overdue or packet.wants_ack:
            packet.wants_ack = not message.time_limit_ps
            self._unrequested = 0
            self._requested_ps = now_ps
        self._sent(packet)
        if self._timeout_ps and not self.is_set:
            self._restart_timer()
        if self._control.paces:  # it saves no credit
            self.due_ps = int(packet.wire_bytes * 8e12 / self._control.rate_bps(now_ps, self._nic.rate_bps))
            self.due_ps += now_ps
        if self._before_nic_limit:
            packet.before_nic = True
            self._before_nic_bytes += packet.wire_bytes
        self.ready = self._may_send()
        return packet

    def passed_nic(self, packet: Packet) -> None:
        packet.before_nic = False
        self._before_nic_bytes -= packet.wire_bytes
        self._offer()

    def receive(self, packet: Packet) -> None:
        if not packet.is_ack:
            self._receive_data(packet)
            return
        now_ps = self.scheduler.now_ps
        self._control.on_ack(now_ps, self._nic.rate_bps, now_ps - packet.sent_ps, packet.marked, packet.is_nack)
        if self._receive_ack(packet) and self._timeout_ps:
            self._restart_timer()
        self._nics.recycle(packet)
        if not self.ready or not self._has_data():
            self._offer()

    def fire(self) -> None:
        if self._deadline_ps > self.scheduler.now_ps:
            self.scheduler.set(self, self._deadline_ps)
            return
        self._nics.timeouts += 1
        self._control.on_timeout(self.scheduler.now_ps, self._nic.rate_bps)
        self._time_out()
        self._offer()

    def _restart_timer(self) -> None:
        """It runs only while an ACK that was asked for is still to come."""
        self._deadline_ps = self.scheduler.now_ps + self._timeout_ps
        if not self._awaits_ack():
            self.scheduler.cancel(self)
        elif not self.is_set:
            self.scheduler.set(self, self._deadline_ps)

    def _may_send(self) -> bool:
        if not self._has_data() or (self._before_nic_limit and self._before_nic_bytes >= self._before_nic_limit):
            return False
        window = self._control.window_packets(self.scheduler.now_ps, self._nic.rate_bps, self._window_packets)
        return not window or self._unacknowledged() < window

    def _offer(self) -> None:
        self.ready = self._may_send()
        if self.ready:
            self._out.port.serve(self)

    def _pick_next(self, packet: Packet) -> None:
        message = self._sending
        assert message is not None
        packet.message = message
        packet.psn = self._next_psn
        self._next_psn += 1
        if self._next_psn == message.first_psn + message.packets:
            self._sending = message.following

    def _accept(self, packet: Packet) -> None:
        """The receiver has a packet that it lacked."""
        message = packet.message
        self._nics.arrived_packets += 1
        message.arrived += 1
        message.arrived_bytes += packet.payload_bytes
        if message.arrived == message.packets:
            self._nics.end(message)

    def _answer(self, packet: Packet, psn: int, needed: bool) -> None:
        """Turn a data packet into its ACK, if one is needed or there is a mark to report."""
        packet.marked = packet.marked and self.scheduler.now_ps >= self._next_cnp_ps
        if packet.marked:
            self._next_cnp_ps = self.scheduler.now_ps + self._cnp_gap_ps
            self._nics.cnps += 1
        elif not needed:
            self._nics.recycle(packet)
            return
        packet.is_ack = True
        packet.psn = psn
        packet.wire_bytes = self._ack_bytes
        packet.step = self._back
        self._back.port.send_ack(packet)

    def _posted(self, message: "WorkRequest") -> None:
        raise NotImplementedError

    def _has_data(self) -> bool:
        raise NotImplementedError

    def _unacknowledged(self) -> int:
        """In packets."""
        raise NotImplementedError

    def _awaits_ack(self) -> bool:
        raise NotImplementedError

    def _pick(self, packet: Packet) -> None:
        """Give the packet the message and the sequence number to send next."""
        raise NotImplementedError

    def _sent(self, packet: Packet) -> None:
        raise NotImplementedError

    def _receive_data(self, packet: Packet) -> None:
        raise NotImplementedError

    def _receive_ack(self, packet: Packet) -> bool:
        """Returns whether the ACK brought news."""
        raise NotImplementedError

    def _time_out(self) -> None:
        raise NotImplementedError
