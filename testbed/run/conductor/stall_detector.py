"""Ends a run in which nothing is happening any more, and says what the ranks were waiting for."""

from collections.abc import Mapping
from time import monotonic

from stepwire.emulator.network.network import Network
from stepwire.errors import RunError
from stepwire.units import format_time
from stepwire.workloads.runtime.protocol import Status

_NAMED = 4


class StallDetector:
    def __init__(self, net: Network, timeout_s: float, time_factor: float) -> None:
        self._net = net
        self._timeout_s = timeout_s
        self._time_factor = time_factor
        self._heard = -1
        self._since_s = monotonic()
        self._counters = net.counters()

    def check(self, heard: int, statuses: Mapping[int, Status]) -> None:
        """Raise `RunError` once no rank has made progress, and no GPU has received data, for the time-out."""
        if heard != self._heard or any(status.working for status in statuses.values()):
            self._heard = heard
            self._since_s = monotonic()
            return
        # Reading every node's counters takes a while, so it is left until the ranks have gone quiet.
        if monotonic() - self._since_s < self._timeout_s / 2:
            return
        now = self._net.counters()
        # Only arrivals at a GPU count: retransmissions keep the links before a cut busy for ever.
        delivered = now.since(self._counters).received_packets
        if delivered:
            self._counters = now
            self._since_s = monotonic()
        elif monotonic() - self._since_s >= self._timeout_s:
            waited = f"{self._timeout_s:.0f} s ({format_time(self._timeout_s / self._time_factor)} of the scenario's)"
            raise RunError(f"nothing has moved for {waited}: {self._cause(statuses, now.drops)}")

    def _cause(self, statuses: Mapping[int, Status], drops: list[int]) -> str:
        name = self._net.fabric.hop_name
        links = list(dict.fromkeys(f"the link {name(2 * link)} is cut" for link in self._net.cut()))
        links += [f"the link {name(hop)} is down" for hop in self._net.ports_down()]
        links = links or [f"the link {name(hop)} dropped {count} frames" for hop, count in enumerate(drops) if count]
        waits = [
            f"rank {rank} waits for rank {', '.join(map(str, status.waiting_for[:_NAMED]))}"
            for rank, status in statuses.items()
            if status.waiting_for
        ]
        return "; ".join(links[:_NAMED] + waits[:_NAMED]) or "the ranks could not reach each other"
