"""A transfer: one send, whose packets are dealt out in turn to one or more queue pairs."""

from collections.abc import Iterator, Sequence

from stepwire.emulator.roce.messages import WorkRequest
from stepwire.emulator.roce.queue_pairs import QueuePair


def _divided_up(count: int, by: int) -> int:
    return -(-count // by)


class Transfer:
    def __init__(
        self, size_bytes: int, packet_bytes: int, queue_pairs: Sequence[QueuePair], time_limit_ps: int, owner: object
    ) -> None:
        self.size_bytes = size_bytes
        self.owner = owner
        self._packet_bytes = packet_bytes
        packets = _divided_up(size_bytes, packet_bytes)
        self._queue_pairs = queue_pairs[:packets]
        sizes = [self._share(packets, stripe) * packet_bytes for stripe in range(len(self._queue_pairs))]
        sizes[(packets - 1) % len(sizes)] -= packets * packet_bytes - size_bytes
        self.messages = [WorkRequest(size, packet_bytes, self, time_limit_ps) for size in sizes]
        self.unended = len(sizes)
        for queue_pair, message in zip(self._queue_pairs, self.messages, strict=True):
            queue_pair.post(message)

    def _share(self, packets: int, stripe: int) -> int:
        """How many of the first packets go to this queue pair."""
        return _divided_up(packets - stripe, len(self._queue_pairs))

    @property
    def started_ps(self) -> int:
        return min(message.started_ps for message in self.messages)

    @property
    def ended_ps(self) -> int:
        return max(message.ended_ps for message in self.messages)

    @property
    def arrived_share(self) -> float:
        return sum(message.arrived_bytes for message in self.messages) / self.size_bytes

    def arrived_bytes(self) -> int:
        """How many of its first bytes have arrived."""
        packets = min(message.in_order * len(self.messages) + stripe for stripe, message in enumerate(self.messages))
        return min(packets * self._packet_bytes, self.size_bytes)

    def lost_spans(self) -> Iterator[tuple[int, int]]:
        for stripe, message in enumerate(self.messages):
            if message.ended_ps >= 0 and message.arrived < message.packets:
                for index in message.missing():
                    start = (index * len(self.messages) + stripe) * self._packet_bytes
                    yield start, min(start + self._packet_bytes, self.size_bytes)

    def earliest_ps(self, size_bytes: int, now_ps: int) -> int:
        """A time before which this many of its first bytes cannot have arrived or timed out, unless links change."""
        packets = _divided_up(size_bytes, self._packet_bytes)
        earliest_ps = now_ps
        for stripe, (queue_pair, message) in enumerate(zip(self._queue_pairs, self.messages, strict=True)):
            if message.ended_ps < 0 and (unsent := queue_pair.unsent_packets(message, self._share(packets, stripe))):
                full_bytes = (min(unsent, message.packets) - 1) * self._packet_bytes
                its_ps = now_ps + int(full_bytes * queue_pair.paths.byte_ps) + queue_pair.paths.delay_ps
                if message.time_limit_ps:
                    since_ps = now_ps if message.started_ps < 0 else message.started_ps
                    its_ps = min(its_ps, since_ps + message.time_limit_ps)
                earliest_ps = max(earliest_ps, its_ps)
        return earliest_ps
