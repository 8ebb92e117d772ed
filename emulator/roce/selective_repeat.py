"""Queue pairs whose receiver places packets in any order. They resend only what was lost, or with a time limit nothing.

An ACK reports every packet that had arrived when it left. A packet counts as lost once one that was sent later has
been reported, as in RACK (RFC 8985). Where packets can overtake each other, "later" allows for the reordering seen.
"""

from typing import TYPE_CHECKING

from stepwire.emulator.roce.ports import Packet, PacketQueue
from stepwire.emulator.roce.queue_pairs import QueuePair
from stepwire.emulator.roce.timers import Scheduler, Timer

if TYPE_CHECKING:
    from stepwire.emulator.roce.messages import WorkRequest
    from stepwire.emulator.roce.nics import Nics
    from stepwire.emulator.roce.routes import QueuePairPaths


class SelectiveRepeat(QueuePair):
    def __init__(self, nics: "Nics", paths: "QueuePairPaths") -> None:
        QueuePair.__init__(self, nics, paths)
        # The sender's notes of packets, oldest first.
        self._outstanding = PacketQueue()
        self._lost = PacketQueue()
        self._reported = 0
        self._reported_sent_ps = 0
        self._asked_ps = 0
        self._arrivals = 0
        self._latest_sent_ps = 0
        self._reordering_ps = 0  # the receiver's
        self._receiving: WorkRequest | None = None

    def _adopt(self, paths: "QueuePairPaths") -> None:
        QueuePair._adopt(self, paths)
        self._multipath = paths.multipath
        self._round_trip_ps = paths.round_trip_ps

    def _posted(self, message: "WorkRequest") -> None:
        message.allow_any_order()

    def _has_data(self) -> bool:
        return self._lost.count > 0 or self._next_psn < self._posted_psn

    def _unacknowledged(self) -> int:
        return self._outstanding.count

    def _awaits_ack(self) -> bool:
        return self._outstanding.count > 0 and self._outstanding.peek().sent_ps <= self._asked_ps

    def _pick(self, packet: Packet) -> None:
        if self._lost.count:
            note = self._lost.pop()
            packet.message = note.message
            packet.psn = note.psn
            packet.repeats = note.repeats + 1
            packet.wants_ack = True
            self._nics.recycle(note)
        else:
            self._pick_next(packet)
            if self._sending is not packet.message:
                packet.message.following = None

    def _note_of(self, packet: Packet) -> Packet:
        note = self._nics.new_packet(self)
        note.message = packet.message
        note.psn = packet.psn
        note.entropy = packet.entropy
        note.repeats = packet.repeats
        return note

    def _oldest_in_flight(self) -> Packet:
        return self._outstanding.peek()

    def _sent(self, packet: Packet) -> None:
        message = packet.message
        if not message.time_limit_ps:
            self._outstanding.push(self._note_of(packet))
            if packet.wants_ack:
                self._asked_ps = packet.sent_ps
        elif packet.psn == message.first_psn:
            self.scheduler.set(TimeLimit(self.scheduler, self, message), self.scheduler.now_ps + message.time_limit_ps)

    def _receive_data(self, packet: Packet) -> None:
        message = packet.message
        index = packet.psn - message.first_psn
        self._arrivals += 1
        self._reordering_ps = max(self._reordering_ps, self._latest_sent_ps - packet.sent_ps)
        self._latest_sent_ps = max(self._latest_sent_ps, packet.sent_ps)
        packet.latest_sent_ps = self._latest_sent_ps
        if message.ended_ps < 0 and not message.arrivals[index]:
            self._place(packet)
        if not self._multipath:
            self._end_what_was_passed(message, index)
        completed = message.ended_ps >= 0 and not message.time_limit_ps
        self._answer(packet, self._arrivals, packet.wants_ack or completed)

    def _place(self, packet: Packet) -> None:
        message = packet.message
        message.arrivals[packet.psn - message.first_psn] = self._arrivals
        while message.in_order < message.packets and message.arrivals[message.in_order]:
            message.in_order += 1
        self._accept(packet)

    def _end_what_was_passed(self, message: "WorkRequest", index: int) -> None:
        """On one path, nothing more can come of a message once its last packet, or a later message's, has."""
        if self._receiving is not None and self._receiving.first_psn < message.first_psn:
            self.give_up(self._receiving)
            self._receiving = None
        if message.time_limit_ps:
            self._receiving = message
            if index == message.packets - 1:
                self.give_up(message)

    def give_up(self, message: "WorkRequest") -> None:
        """End a message that has a time limit, with whatever has arrived."""
        if message.ended_ps >= 0:
            return
        self._nics.end(message)
        if self._sending is message:
            self._next_psn = message.first_psn + message.packets
            self._unsent_psn = self._next_psn
            self._sending = message.following
            self.offer()

    def _is_reported(self, note: Packet) -> bool:
        return 0 < note.message.arrivals[note.psn - note.message.first_psn] <= self._reported

    def _receive_ack(self, packet: Packet) -> bool:
        if packet.psn <= self._reported:
            return False
        self._reported = packet.psn
        self._reported_sent_ps = packet.latest_sent_ps
        allowed_ps = self._round_trip_ps + 2 * self._reordering_ps if self._multipath else 0
        self._sort_notes(self._reported_sent_ps - allowed_ps if self._timeout_ps else 0)
        while self._lost.count and self._is_reported(self._lost.peek()):
            self._nics.recycle(self._lost.pop())
        return True

    def _time_out(self) -> None:
        self._sort_notes(self._asked_ps + 1)

    def _sort_notes(self, lost_before_ps: int) -> None:
        """Forget the oldest packets that were reported, and take the others from before this time for lost."""
        while self._outstanding.count:
            if self._is_reported(self._outstanding.peek()):
                self._nics.recycle(self._outstanding.pop())
            elif self._outstanding.peek().sent_ps < lost_before_ps:
                self._lost.push(self._outstanding.pop())
            else:
                return


class TimeLimit(Timer):
    def __init__(self, scheduler: Scheduler, queue_pair: SelectiveRepeat, message: "WorkRequest") -> None:
        Timer.__init__(self, scheduler)
        self._queue_pair = queue_pair
        self._message = message

    def fire(self) -> None:
        if self._message.ended_ps < 0:
            self._queue_pair._nics.timeouts += 1
            self._queue_pair.give_up(self._message)
