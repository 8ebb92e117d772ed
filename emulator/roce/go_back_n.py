"""RoCE's own recovery: the receiver takes packets only in order, and after a gap the sender starts again from there."""

from typing import TYPE_CHECKING

from stepwire.emulator.roce.queue_pairs import QueuePair

if TYPE_CHECKING:
    from stepwire.emulator.roce.messages import WorkRequest
    from stepwire.emulator.roce.nics import Nics
    from stepwire.emulator.roce.ports import Packet
    from stepwire.emulator.roce.routes import QueuePairPaths


class GoBackN(QueuePair):
    def __init__(self, nics: "Nics", paths: "QueuePairPaths") -> None:
        QueuePair.__init__(self, nics, paths)
        self._oldest: WorkRequest | None = None  # that is not wholly acknowledged
        self._acked_psn = 0
        self._requested_psn = 0
        # The receiver's state.
        self._expected_psn = 0
        self._nacked_psn = -1
        self._next_nack_ps = 0

    def _posted(self, message: "WorkRequest") -> None:
        if self._oldest is None:
            self._oldest = message

    def _has_data(self) -> bool:
        return self._next_psn < self._posted_psn

    def _unacknowledged(self) -> int:
        return self._next_psn - self._acked_psn

    def _awaits_ack(self) -> bool:
        return self._acked_psn < self._requested_psn

    def _pick(self, packet: "Packet") -> None:
        self._pick_next(packet)

    def _sent(self, packet: "Packet") -> None:
        if packet.wants_ack:
            self._requested_psn = packet.psn + 1

    def _receive_data(self, packet: "Packet") -> None:
        if packet.psn == self._expected_psn:
            self._expected_psn += 1
            packet.message.in_order += 1
            self._accept(packet)
        elif packet.psn > self._expected_psn:
            now_ps = self.scheduler.now_ps
            packet.is_nack = self._nacked_psn != self._expected_psn or now_ps >= self._next_nack_ps
            packet.wants_ack = packet.is_nack
            if packet.is_nack:
                # With an exact interval, the resent packet can meet the same part of a cycle of drops for ever.
                wait_ps = int(self.paths.nack_interval_ps * (0.75 + self._back.port.random.uniform() / 2))
                self._nacked_psn = self._expected_psn
                self._next_nack_ps = now_ps + wait_ps
        self._answer(packet, self._expected_psn, packet.wants_ack)

    def _receive_ack(self, packet: "Packet") -> bool:
        if packet.psn < self._acked_psn or (packet.psn == self._acked_psn and not packet.is_nack):
            return False
        self._acked_psn = packet.psn
        while self._oldest is not None and self._oldest.first_psn + self._oldest.packets <= self._acked_psn:
            done = self._oldest
            self._oldest = done.following
            done.following = None
        if packet.is_nack or self._next_psn < self._acked_psn:
            self._go_back()
        return True

    def _time_out(self) -> None:
        self._go_back()

    def _go_back(self) -> None:
        self._next_psn = self._acked_psn
        self._requested_psn = self._acked_psn
        self._sending = self._oldest
