"""Moves streams from one FIFO queue to the next, and serves again each queue that has changed."""

from collections.abc import Callable, Sequence
from math import inf
from typing import Any

from stepwire.testbed.predict.solvers.clock import Clock
from stepwire.testbed.predict.solvers.fifo_queue import Change, FifoQueue, Stream
from stepwire.testbed.predict.solvers.fluids import NEVER_S


class FifoNetwork:
    def __init__(self, queues: Sequence[FifoQueue], clock: Clock, arrive: Callable[[Any], None]) -> None:
        self.queues = list(queues)
        self.under_way: dict[Stream, None] = {}
        self._clock = clock
        self._arrive = arrive
        self._dirty: dict[int, FifoQueue] = {}
        self._on_feed = self.feed
        self._on_emptied = self._emptied

    def send(self, stream: Stream) -> None:
        self.under_way[stream] = None
        self.advance(stream.route[0]).append(stream)

    def advance(self, hop: int) -> FifoQueue:
        """Advance a queue to the present time, and mark it for `settle`."""
        queue = self.queues[hop]
        if hop not in self._dirty:
            self._dirty[hop] = queue
            queue.advance(self._clock.now_s)
        return queue

    def feed(self, hop: int, changes: list[Change]) -> None:
        self.advance(hop).feed(changes)

    def _emptied(self, hop: int, version: int) -> None:
        queue = self.queues[hop]
        if version == queue.version:
            self.advance(hop).parcels[0].size = 0.0

    def settle(self) -> None:
        if not self._dirty:
            return
        dirty = self._dirty
        self._dirty = {}
        clock = self._clock
        for hop, queue in dirty.items():
            by_hop = queue.serve()
            clock.work += queue.work
            if queue.empties_s < inf:
                clock.call(queue.empties_s, self._on_emptied, (hop, queue.version))
            elif not queue.rate and queue.parcels:
                clock.call(2 * NEVER_S, _nothing, ())
            for stream, _ in by_hop.pop(None, ()):
                self._deliver(stream, queue.delivered_s)
            for onward, changes in by_hop.items():
                clock.call(queue.delivered_s, self._on_feed, (onward, changes))

    def _deliver(self, stream: Stream, at_s: float) -> None:
        if stream in self.under_way:
            del self.under_way[stream]
            stream.flow.turn_taken_bytes = stream.turn_taken
            self._clock.call(at_s + stream.flow.path.storing_s, self._arrive, (stream.flow,))


def _nothing() -> None:
    pass
