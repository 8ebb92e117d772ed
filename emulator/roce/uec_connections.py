"""Ultra Ethernet's reliable delivery. Packets arrive in any order, and only a NACK or a time-out makes one lost.

An ACK reports every packet that had arrived when it left, where a real one has a map of 64.
"""

from typing import TYPE_CHECKING

from stepwire.emulator.roce.selective_repeat import SelectiveRepeat

if TYPE_CHECKING:
    from stepwire.emulator.roce.messages import WorkRequest
    from stepwire.emulator.roce.nics import Nics
    from stepwire.emulator.roce.ports import Packet
    from stepwire.emulator.roce.routes import QueuePairPaths

_ACK_AFTER_BYTES = 16_384
_GIVEN_UP = -1  # in place of the time when a packet was last sent


class UecConnection(SelectiveRepeat):
    def __init__(self, nics: "Nics", paths: "QueuePairPaths") -> None:
        self._sent_bytes = 0  # without those that it has given up on
        SelectiveRepeat.__init__(self, nics, paths)
        # The receiver's state.
        self._unanswered_bytes = 0
        self._highest_psn = -1
        self._owes_ack = False  # one was asked for while there were gaps

    def _posted(self, message: "WorkRequest") -> None:
        message.allow_any_order()
        message.keep_sending_times()

    def _in_flight_bytes(self) -> int:
        return self._sent_bytes - self._acked_bytes

    def _fits_the_window(self, window_bytes: float) -> bool:
        in_flight_bytes = self._in_flight_bytes()
        return in_flight_bytes + self._packet_bytes <= window_bytes or in_flight_bytes <= 0

    def _awaits_ack(self) -> bool:
        return self._outstanding.count > 0

    def _next_deadline_ps(self) -> int:
        """Each packet has a time-out of its own."""
        return max(self._outstanding.peek().sent_ps + self._timeout_ps, self.scheduler.now_ps)

    def _sent(self, packet: "Packet") -> None:
        SelectiveRepeat._sent(self, packet)
        packet.message.sent_ps[packet.psn - packet.message.first_psn] = packet.sent_ps
        self._sent_bytes += packet.wire_bytes

    def _pick(self, packet: "Packet") -> None:
        SelectiveRepeat._pick(self, packet)
        self._forget_what_arrived()

    def _receive_data(self, packet: "Packet") -> None:
        if packet.message.arrivals[packet.psn - packet.message.first_psn]:
            packet.is_trimmed = False
            self._acknowledge(packet)
        elif packet.is_trimmed:
            packet.is_nack = True
            self._answer(packet, packet.psn, True)
        else:
            self._receive_new(packet)

    def _receive_new(self, packet: "Packet") -> None:
        self._arrivals += 1
        self._place(packet)
        self._highest_psn = max(self._highest_psn, packet.psn)
        self._unanswered_bytes += packet.wire_bytes
        self._owes_ack |= packet.wants_ack
        fills_the_last_gap = self._owes_ack and self._arrivals > self._highest_psn
        if fills_the_last_gap:
            self._owes_ack = False
        is_due = self._arrivals == 1 or self._unanswered_bytes >= _ACK_AFTER_BYTES
        if is_due or fills_the_last_gap or packet.wants_ack or packet.marked:
            self._acknowledge(packet)
        else:
            self._nics.recycle(packet)

    def _acknowledge(self, packet: "Packet") -> None:
        self._unanswered_bytes = 0
        self._answer(packet, self._arrivals, True)

    def _is_in_flight(self, note: "Packet") -> bool:
        """Whether this is the packet's latest sending, and nothing has been heard of the packet."""
        is_latest = note.message.sent_ps[note.psn - note.message.first_psn] == note.sent_ps
        return is_latest and not self._is_reported(note)

    def _is_stale(self, packet: "Packet") -> bool:
        return packet.is_nack and not self._is_in_flight(packet)

    def _give_up_on(self, packet: "Packet") -> None:
        index = packet.psn - packet.message.first_psn
        packet.message.sent_ps[index] = _GIVEN_UP
        self._sent_bytes -= packet.message.payload_bytes(index) + self._header_bytes
        self._lost.push(self._note_of(packet))

    def _receive_ack(self, packet: "Packet") -> bool:
        if packet.is_nack:
            self._give_up_on(packet)
        else:
            self._reported = max(self._reported, packet.psn)
        self._forget_what_arrived()
        return True

    def _forget_what_arrived(self) -> None:
        while self._outstanding.count and not self._is_in_flight(self._outstanding.peek()):
            self._nics.recycle(self._outstanding.pop())
        while self._lost.count and self._is_reported(self._lost.peek()):
            note = self._lost.pop()
            self._sent_bytes += note.message.payload_bytes(note.psn - note.message.first_psn) + self._header_bytes
            self._nics.recycle(note)

    def _time_out(self) -> None:
        self._give_up_on(self._outstanding.peek())
        self._forget_what_arrived()
        self._restart_timer()
