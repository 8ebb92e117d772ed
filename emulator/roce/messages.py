"""One message on one queue pair, and how much of it has arrived."""

from array import array


class WorkRequest:
    def __init__(self, size_bytes: int, packet_bytes: int, transfer: object, time_limit_ps: int = 0) -> None:
        self.size_bytes = size_bytes
        self.packet_bytes = packet_bytes
        self.transfer = transfer
        self.time_limit_ps = time_limit_ps  # if it has one, it is sent once and ends by then, whole or not
        self.packets = (size_bytes + packet_bytes - 1) // packet_bytes
        self.first_psn = 0  # packet sequence numbers run on through a queue pair's messages
        self.following: WorkRequest | None = None
        self.started_ps = -1
        self.ended_ps = -1
        self.in_order = 0  # packets that have arrived with none missing before them
        self.arrived = 0
        self.arrived_bytes = 0

    def allow_any_order(self) -> None:
        self.arrivals = array("q", bytes(8 * self.packets))  # for each packet, its number among all arrivals, or 0

    def keep_sending_times(self) -> None:
        self.sent_ps = array("q", bytes(8 * self.packets))  # for each packet, the latest

    def payload_bytes(self, index: int) -> int:
        return min(self.packet_bytes, self.size_bytes - index * self.packet_bytes)

    def missing(self) -> list[int]:
        return [index for index in range(self.in_order, self.packets) if not self.arrivals[index]]
