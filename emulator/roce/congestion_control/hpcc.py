"""HPCC (Li et al., SIGCOMM 2019), as in its authors' simulator: the rate follows the load that switches report."""

from typing import TYPE_CHECKING

from stepwire.emulator.roce.congestion_control.control import CongestionControl

if TYPE_CHECKING:
    from stepwire.emulator.roce.config import HpccConfig
    from stepwire.emulator.roce.feedback import Connection, Feedback, Hop

_LEAST_LOAD = 1e-9


class Hpcc(CongestionControl):
    uses_marks = False
    uses_telemetry = True
    acks_every_packet = True

    def __init__(self, connection: "Connection", config: "HpccConfig") -> None:
        CongestionControl.__init__(self, connection)
        self._target = config.target
        self._additive_rounds = config.additive_rounds
        self._step_bps = config.step_bps(connection.line_bps)
        self._least_bps = min(config.min_rate_bps, connection.line_bps)
        self._line_bps = connection.line_bps
        self._base_ps = connection.base_round_trip_ps
        self._packet_bytes = connection.packet_bytes
        self._wire_ratio = connection.packet_bytes / connection.payload_bytes
        self._reference_bps = connection.line_bps
        self._load = 1.0
        self._added_rounds = 0
        self._round_began_ps = -1
        self._stamps: dict[int, Hop] = {}  # the latest of each port
        self._set_rate(connection.line_bps)

    def _set_rate(self, rate_bps: float) -> None:
        """It sends while less payload is in flight than this rate carries in a round trip."""
        self.rate_bps = min(max(rate_bps, self._least_bps), self._line_bps)
        self.window_bytes = self.rate_bps * self._base_ps / 8e12 * self._wire_ratio + self._packet_bytes

    def _measure(self, hops: "list[Hop]") -> bool:
        """Move the load towards that of the busiest hop. Returns whether any hop had an earlier stamp."""
        highest = -1.0
        weight = 0.0
        for hop in hops:
            before = self._stamps.get(hop.port)
            if before is not None and hop.time_ps <= before.time_ps:
                continue
            self._stamps[hop.port] = hop
            if before is None:
                continue
            interval_ps = hop.time_ps - before.time_ps
            sent_bps = 8e12 * (hop.sent_bytes - before.sent_bytes) / interval_ps
            queued_bps = 8e12 * min(hop.queue_bytes, before.queue_bytes) / self._base_ps
            load = (sent_bps + queued_bps) / hop.rate_bps
            if load > highest:
                highest = load
                weight = min(interval_ps / self._base_ps, 1.0)
        self._load += weight * (highest - self._load)
        return highest >= 0

    def on_ack(self, ack: "Feedback") -> None:
        if self._round_began_ps < 0:
            self._round_began_ps = ack.now_ps
        if not self._measure(ack.hops):
            return
        only_adds = self._load < self._target and self._added_rounds < self._additive_rounds
        factor = 1.0 if only_adds else self._target / max(self._load, _LEAST_LOAD)
        self._set_rate(self._reference_bps * factor + self._step_bps)
        if ack.sent_ps >= self._round_began_ps:
            self._round_began_ps = ack.now_ps
            self._reference_bps = self.rate_bps
            self._added_rounds = self._added_rounds + 1 if only_adds else 0

    def on_nack(self, nack: "Feedback") -> None:
        self.on_ack(nack)
