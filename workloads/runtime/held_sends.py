"""A rank's messages that wait for a circuit. On each connection they leave in the order in which they were sent."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable


class HeldSends:
    def __init__(self) -> None:
        self._queues: dict[Hashable, deque[tuple[str, Callable[[], None]]]] = defaultdict(deque)
        self._queue_of: dict[str, Hashable] = {}

    def hold(self, flow_id: str, connection: Hashable, send: Callable[[], None]) -> None:
        self._queue_of[flow_id] = connection
        self._queues[connection].append((flow_id, send))

    def release(self, flow_id: str) -> None:
        queue = self._queues[self._queue_of.pop(flow_id)]
        while queue and queue[0][0] not in self._queue_of:
            queue.popleft()[1]()
