"""What every queue pair does: it obeys its congestion control, answers marks, and runs a retransmission timer.

One object is both ends. They learn of each other only through packets. Subclasses recover from loss.
"""

from typing import TYPE_CHECKING

from stepwire.emulator.roce.feedback import Feedback
from stepwire.emulator.roce.pacer import Pacer
from stepwire.emulator.roce.ports import Packet, Port, Sender, Step

if TYPE_CHECKING:
    from stepwire.emulator.roce.messages import WorkRequest
    from stepwire.emulator.roce.nics import Nics
    from stepwire.emulator.roce.path_selection.selector import PathSelector
    from stepwire.emulator.roce.routes import QueuePairPaths


class QueuePair(Sender):
    """Its timer is the retransmission timer."""

    def __init__(self, nics: "Nics", paths: "QueuePairPaths") -> None:
        Sender.__init__(self, nics.scheduler)
        config = nics.config
        self._nics = nics
        self.pacer: Pacer | None = None  # a route inside a server has no congestion control
        self._selector: PathSelector | None = None  # if the sender chooses each packet's path
        self._asks_for_stamps = config.signalling.telemetry and paths.ethernet
        self._window_follows_rate = config.window_follows_rate
        self._cnp_gap_ps = round(config.dcqcn.cnp_interval_s * 1e12) if config.dcqcn else 0
        self._sending: WorkRequest | None = None  # the message that holds `_next_psn`
        self._newest: WorkRequest | None = None
        self._next_psn = 0
        self._posted_psn = 0
        self._unsent_psn = 0  # the first that was never sent
        self._unrequested = 0  # packets since an ACK was last asked for
        self._requested_ps = 0  # when that was
        self._before_nic_bytes = 0
        self._acked_bytes = 0
        self._deadline_ps = 0
        self._received_bytes = 0
        self._next_cnp_ps = 0
        self._next_gateway_cnp_ps = 0
        self._adopt(paths)

    def _adopt(self, paths: "QueuePairPaths") -> None:
        self.paths = paths
        self._out = paths.out
        self._back = paths.back
        self._nic = paths.nic
        self._header_bytes = paths.header_bytes
        self._packet_bytes = self._nics.config.mtu_bytes + paths.header_bytes
        self._ack_bytes = paths.ack_bytes
        self._timeout_ps = paths.timeout_ps
        self._window_packets = paths.window_packets
        self._ack_every = 1 if paths.window_packets else self._nics.config.ack_every
        self._before_nic_limit = paths.before_nic_bytes
        self._each_path: list[tuple[Step, Step] | None] = [None] * len(paths.routes)  # out and back, once it is used
        if paths.ethernet:
            self._start_schemes()

    def _start_schemes(self) -> None:
        """Congestion control starts afresh if the NIC's rate has changed, and path selection if the paths have."""
        nics = self._nics
        connection = self.paths.connection(nics.seeds.getrandbits(62))
        has_its_rate = self.pacer is not None and self.pacer.control.connection.line_bps == connection.line_bps
        if nics.config.has_congestion_control and not has_its_rate:
            if self.pacer is not None:
                self.scheduler.cancel(self.pacer)
            self.pacer = Pacer(self, nics.make_control(connection), nics.config.congestion_control)
        if nics.make_selector and (self._selector is None or self._selector.connection.paths != connection.paths):
            self._selector = nics.make_selector(connection)

    def reroute(self, paths: "QueuePairPaths") -> None:
        self._out.port.dismiss(self)
        self._adopt(paths)
        self.offer()

    def post(self, message: "WorkRequest") -> None:
        message.first_psn = self._posted_psn
        self._posted_psn += message.packets
        if self._newest is not None:
            self._newest.following = message
        self._newest = message
        if self._sending is None:
            self._sending = message
        self._posted(message)
        self.offer()

    def unsent_packets(self, message: "WorkRequest", count: int) -> int:
        """How many packets it must yet send before the first `count` of this message have all left once."""
        return max(message.first_psn + count - self._unsent_psn, 0)

    def is_idle(self) -> bool:
        return not self._has_data() and not self._unacknowledged()

    def take(self) -> Packet:
        fills_the_window = self.pacer is not None and self._fills(self.pacer.control.window_bytes)
        packet = self._nics.new_packet(self)
        self._pick(packet)
        message = packet.message
        index = packet.psn - message.first_psn
        if message.started_ps < 0:
            message.started_ps = packet.sent_ps
        if packet.psn < self._unsent_psn:
            self._nics.retransmits += 1
            packet.repeats = max(packet.repeats, 1)
        self._unsent_psn = max(self._unsent_psn, packet.psn + 1)
        packet.payload_bytes = message.payload_bytes(index)
        packet.wire_bytes = packet.payload_bytes + self._header_bytes
        if self._asks_for_stamps:
            packet.hops = []
        self._route(packet)
        self._ask_for_ack_if_due(packet, fills_the_window or index == message.packets - 1)
        self._sent(packet)
        if self._timeout_ps and not self.is_set:
            self._restart_timer()
        if self.pacer is not None:
            self.pacer.note_sent(packet.wire_bytes)
        if self._before_nic_limit:
            packet.before_nic = True
            self._before_nic_bytes += packet.wire_bytes
        self.ready = self._may_send()
        return packet

    def _fills(self, window_bytes: float) -> bool:
        """Whether the next packet leaves room for at most one more."""
        return self._in_flight_bytes() + 2 * self._packet_bytes >= window_bytes

    def _route(self, packet: Packet) -> None:
        if self._selector is None:
            packet.step = self._out
            return
        packet.entropy = self._selector.choose(self.scheduler.now_ps)
        path = self._selector.path_of(packet.entropy) % len(self._each_path)
        steps = self._each_path[path]
        if steps is None:
            steps = self.paths.steps_of(path)
            self._each_path[path] = steps
        packet.step, packet.way_back = steps

    def _ask_for_ack_if_due(self, packet: Packet, is_needed: bool) -> None:
        self._unrequested += 1
        is_overdue = self._timeout_ps and packet.sent_ps - self._requested_ps > self._timeout_ps // 4
        if is_needed or is_overdue or packet.wants_ack or 0 < self._ack_every <= self._unrequested:
            packet.wants_ack = not packet.message.time_limit_ps
            self._unrequested = 0
            self._requested_ps = packet.sent_ps

    def passed_nic(self, packet: Packet) -> None:
        packet.before_nic = False
        self._before_nic_bytes -= packet.wire_bytes
        self.offer()

    def notify_from(self, gateway: Port, packet: Packet) -> None:
        way_back = self.paths.from_gateways.get(gateway.hop)
        if way_back is None:  # the packet set out before its route changed
            return
        packet.marked = False
        if self.scheduler.now_ps < self._next_gateway_cnp_ps:
            return
        self._next_gateway_cnp_ps = self.scheduler.now_ps + self._cnp_gap_ps
        self._nics.cnps += 1
        cnp = self._nics.new_packet(self)
        cnp.sent_ps = packet.sent_ps
        cnp.entropy = packet.entropy
        cnp.received_bytes = 0
        cnp.wire_bytes = self._ack_bytes
        cnp.is_ack = True
        cnp.is_from_gateway = True
        cnp.marked = True
        cnp.step = way_back
        cnp.step.port.send_ack(cnp)

    def receive(self, packet: Packet) -> None:
        if not packet.is_ack:
            self._receive_data(packet)
            return
        if not self._is_stale(packet):
            self._feed_back(packet)
            if not packet.is_from_gateway and self._receive_ack(packet) and self._timeout_ps:
                self._restart_timer()
        self._nics.recycle(packet)
        if not self.ready or not self._has_data() or (self.pacer is not None and self.pacer.acts_at_once):
            self.offer()

    def _feedback(self, packet: Packet, size_bytes: int) -> Feedback:
        feedback = Feedback.__new__(Feedback)
        feedback.now_ps = self.scheduler.now_ps
        feedback.sent_ps = packet.sent_ps
        feedback.round_trip_ps = self.scheduler.now_ps - packet.sent_ps
        feedback.repeats = packet.repeats
        feedback.entropy = packet.entropy
        feedback.hops = [] if packet.hops is None else packet.hops
        feedback.size_bytes = size_bytes
        feedback.in_flight_bytes = self._in_flight_bytes()
        feedback.is_marked = packet.marked
        feedback.is_last_hop = packet.is_last_hop
        feedback.is_from_gateway = packet.is_from_gateway
        return feedback

    def _feed_back(self, packet: Packet) -> None:
        """Tell congestion control and path selection of an ACK or a NACK."""
        if packet.is_trimmed:
            size_bytes = packet.payload_bytes + self._header_bytes
        else:
            size_bytes = max(packet.received_bytes - self._acked_bytes, 0)
            self._acked_bytes += size_bytes
        is_ignored = self.pacer is None or (self.pacer.control.hears_only_marks and not packet.marked)
        if is_ignored and self._selector is None:
            return
        feedback = self._feedback(packet, size_bytes)
        if self.pacer is not None:
            self.pacer.feed_back(feedback, packet.is_nack)
        if self._selector is not None and packet.is_nack:
            self._selector.on_nack(feedback)
        elif self._selector is not None:
            self._selector.on_ack(feedback)

    def fire(self) -> None:
        if self._deadline_ps > self.scheduler.now_ps:
            self.scheduler.set(self, self._deadline_ps)
            return
        self._nics.timeouts += 1
        timeout = self._feedback(self._oldest_in_flight(), self._packet_bytes)
        if self.pacer is not None:
            self.pacer.catch_up()
            self.pacer.control.on_timeout(timeout)
        if self._selector is not None:
            self._selector.on_timeout(timeout)
        self._time_out()
        self.offer()

    def _restart_timer(self) -> None:
        """It runs only while an ACK that was asked for is still to come."""
        if not self._awaits_ack():
            self.scheduler.cancel(self)
            return
        self._deadline_ps = self._next_deadline_ps()
        if not self.is_set:
            self.scheduler.set(self, self._deadline_ps)

    def _may_send(self) -> bool:
        has_data = self._has_data()
        window_packets = self._window_packets
        if self.pacer is not None:
            self.pacer.review(has_data)
            if self.pacer.is_stopped or not self._fits_the_window(self.pacer.control.window_bytes):
                return False
            if self._window_follows_rate:
                window_packets *= self.pacer.control.rate_bps / self._nic.rate_bps
        if not has_data or (self._before_nic_limit and self._before_nic_bytes >= self._before_nic_limit):
            return False
        return not window_packets or self._unacknowledged() < window_packets

    def offer(self) -> None:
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
        self._received_bytes += packet.wire_bytes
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
        packet.received_bytes = self._received_bytes
        packet.step = self._back if self._selector is None else packet.way_back
        packet.step.port.send_ack(packet)

    def _in_flight_bytes(self) -> int:
        return self._unacknowledged() * self._packet_bytes

    def _fits_the_window(self, window_bytes: float) -> bool:
        """If no ACK is to come, one packet may always go, and it will ask for one."""
        return self._in_flight_bytes() + self._packet_bytes <= window_bytes or not self._awaits_ack()

    def _next_deadline_ps(self) -> int:
        return self.scheduler.now_ps + self._timeout_ps

    def _is_stale(self, packet: Packet) -> bool:
        """Whether this ACK or NACK is to be ignored."""
        return False

    def _oldest_in_flight(self) -> Packet:
        """A note of the packet that a time-out is about, if the sender keeps such notes."""
        return self._nics.new_packet(self)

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
