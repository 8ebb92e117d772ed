"""Turns what ranks, links and the machine report into records, in the scenario's units."""

from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Sequence
from math import isfinite
from pathlib import Path
from statistics import fmean

import numpy as np

from stepwire.emulator.circuits.controller import Reconfiguration
from stepwire.emulator.faults.effects import Effect
from stepwire.emulator.graph.fabric import Fabric
from stepwire.emulator.host.pressure import Pressure
from stepwire.emulator.links.backend import Delivery, Load
from stepwire.emulator.network.background_flows import BackgroundResult
from stepwire.emulator.network.fault_injector import Change
from stepwire.emulator.network.network import Counters
from stepwire.monitoring.run_folder import schema
from stepwire.monitoring.run_folder.files import append
from stepwire.results.data_plane import DataPlaneReport
from stepwire.testbed.scenario.circuits.switching_record import switching_record
from stepwire.workloads.actions.expansion import message_id
from stepwire.workloads.runtime.protocol import Arrived, Event, Ran, Released, Sent, Timing

Samples = Sequence[tuple[float, list[Load]]]
_DEEPEST = 4


class Recorder:
    def __init__(
        self, folder: Path, fabric: Fabric, effects: Sequence[Effect], byte_factor: int, time_factor: float
    ) -> None:
        self._folder = folder
        self._fabric = fabric
        self._byte_factor = byte_factor
        self._time_factor = time_factor
        self._effects = effects
        self._origin_s: float | None = None
        self._iteration = 0
        self._pending: deque[schema.Record] = deque()  # any thread may add to it
        self._sent_s: dict[str, float] = {}
        self._released_s: dict[str, float] = {}
        self._arrived: dict[str, tuple[int, Arrived]] = {}
        self._deliveries: dict[tuple[int, int], list[Delivery]] = defaultdict(list)
        self._shares: dict[object, deque[float]] = defaultdict(deque)  # of messages with the same ends, tag and size
        self._slices: dict[str, list[Arrived]] = defaultdict(list)

    def add(self, *records: schema.Record) -> None:
        self._pending.extend(records)

    def begin_iteration(self, number: int, start_s: float) -> None:
        self._iteration = number
        self._origin_s = self._origin_s or start_s
        self._start_s = start_s
        self._deliveries.clear()
        self._released_s.clear()
        self._shares.clear()

    def note_events(self, rank: int, events: list[Event]) -> None:
        for event in events:
            if isinstance(event, Ran):
                self.add(schema.Span(self._iteration, event.task, rank, self._at(event.start_s), self._at(event.end_s)))
            elif message_id(event.flow_id) != event.flow_id:
                if isinstance(event, Arrived):  # a message is timed by its last slice
                    self._slices[message_id(event.flow_id)].append(event)
            elif isinstance(event, Released):
                self._released_s[event.flow_id] = event.at_s
            elif isinstance(event, Sent):
                self._sent_s[event.flow_id] = event.at_s
            else:
                self._arrived[event.flow_id] = rank, event

    def note_deliveries(self, deliveries: Sequence[Delivery]) -> None:
        for delivery in deliveries:
            self._deliveries[delivery.src, delivery.dst].append(delivery)
            if delivery.message:
                self._shares[delivery.src, delivery.dst, *delivery.message].append(delivery.arrived_share)

    def note_switching(self, done: Reconfiguration, start_s: float, end_s: float) -> None:
        self.add(switching_record(done, self._at(start_s), self._at(end_s), self._time_factor))

    def note_change(self, change: Change) -> None:
        record = schema.Incident(
            iteration=self._iteration,
            effect=self._effects.index(change.effect),
            began=change.began,
            at_s=self._at(change.at_s),
            late_s=change.late_s / self._time_factor,
        )
        self.add(record)

    def note_background(self, flow: BackgroundResult) -> None:
        assert flow.effect.flow
        src, dst = flow.effect.flow
        record = schema.Background(
            iteration=self._iteration,
            effect=self._effects.index(flow.effect),
            src=src,
            dst=dst,
            sent_bytes=flow.sent_bytes * self._byte_factor,
            delivered_bytes=flow.delivered_bytes * self._byte_factor,
            delay_s=flow.delay_s and flow.delay_s / self._time_factor,
        )
        self.add(record)

    def _loads(self, samples: Samples, end_s: float) -> tuple[list[int], list[int]]:
        """Record each tier's utilisation and the deepest queues in full, and return every hop's peak and mean queue."""
        if not (samples := [sample for sample in samples if sample[0] <= end_s]):
            return [], []
        fabric = self._fabric
        times_s = [self._at(time_s) for time_s, _ in samples]
        depths, delivered = (
            np.array([fabric.reported([load[index] for load in loads]) for _, loads in samples]) for index in (0, 1)
        )
        links = [fabric.links[each[0]] for each in fabric.reported_links for _ in range(2)]
        periods_s = np.diff([time_s for time_s, _ in samples])
        shares = {}
        for tier in dict.fromkeys(link.tier for link in links if len(samples) > 1):
            hops = [hop for hop, link in enumerate(links) if link.tier == tier]
            capacity = sum(links[hop].properties.rate_bps for hop in hops) / 8
            shares[tier] = (np.diff(delivered[:, hops].sum(axis=1)) / periods_s / capacity).round(4).tolist()
        used = np.flatnonzero(delivered[-1] > delivered[0])
        rates = np.array([links[hop].properties.rate_bps / 8 for hop in used])
        percents = (100 * np.diff(delivered[:, used], axis=0).T / periods_s / rates[:, None]).round().astype(int)
        self.add(schema.Traffic(self._iteration, times_s, shares, used.tolist(), percents.tolist()))
        depths *= self._byte_factor
        peaks = depths.max(axis=0)
        if deepest := [int(hop) for hop in np.argsort(-peaks, kind="stable")[:_DEEPEST] if peaks[hop]]:
            self.add(schema.Queues(self._iteration, times_s, deepest, depths[:, deepest].T.tolist()))
        return peaks.tolist(), depths.mean(axis=0).astype(int).tolist()

    def note_roce(self, counted: DataPlaneReport) -> None:
        """The data plane already counts in the scenario's units."""
        sampled = ("pauses", "paused_s", "marks", "cnps", "trims")
        record = schema.Roce(
            iteration=self._iteration,
            **counted.totals._asdict(),
            sent_bytes=counted.sent_bytes,
            lost_bytes=counted.lost_bytes,
            peak_queue_bytes=counted.peak_queue_bytes,
            ports=[schema.RocePort(*port) for port in counted.ports],
            origins=[schema.PauseOrigin(*origin) for origin in counted.origins],
            times_s=[self._at(self._start_s) + time_s for time_s in counted.times_s],
            series={key: [getattr(sample, key) for sample in counted.samples] for key in sampled},
            rates=[schema.PairRates(*each) for each in counted.limits],
        )
        self.add(record)

    def note_capture(self, file: str, ends: tuple[int, int], missed: int) -> None:
        if self._origin_s is not None:
            self.add(schema.Capture(file, *ends, self._origin_s, missed))

    def end_iteration(self, timings: Sequence[Timing], counted: Counters, pressure: Pressure, loads: Samples) -> None:
        time_factor = self._time_factor
        late_s = [delivery.at_s - delivery.due_s for each in self._deliveries.values() for delivery in each]
        machine = schema.Machine(
            link_late_s=fmean(late_s) / time_factor if late_s else None,
            reaction_s=fmean([t.reaction_s for t in timings if t.reaction_s] or [0.0]) / time_factor,
            worst_delay_s=(max(t.worst_reaction_s for t in timings) + max(late_s, default=0.0)) / time_factor,
            wake_s=fmean(t.wake_s for t in timings) / time_factor,
            compute_late_s=max(t.compute_late_s for t in timings) / time_factor,
            timer_late_s=pressure.timer_late_s / time_factor,
            stalled_s=pressure.stalled_s / time_factor,
            busiest_core=pressure.busiest_core,
            cpu_pressure=pressure.waiting_share,
            longest_stalls_s=[] if late_s else [each / time_factor for each in pressure.longest_stalls_s],
        )
        end_s = max(timing.end_s for timing in timings)
        self._join_flows()
        peak_queue_bytes, mean_queue_bytes = self._loads(loads, end_s)
        if reported := [t.loss for t in timings if t.loss is not None]:
            self.add(schema.Loss(self._iteration, fmean(reported) if all(map(isfinite, reported)) else None))
        record = schema.Iteration(
            iteration=self._iteration,
            start_s=self._at(min(timing.start_s for timing in timings)),
            end_s=self._at(end_s),
            link_bytes=self._fabric.reported([max(size, 0) * self._byte_factor for size in counted.payload_bytes]),
            link_drops=self._fabric.reported(counted.drops),
            retransmits=counted.retransmits,
            machine=machine,
            dark_drops=counted.dark_drops,
            peak_queue_bytes=peak_queue_bytes,
            mean_queue_bytes=mean_queue_bytes,
            closed_windows=counted.closed_windows,
        )
        self.add(record)

    def flush(self) -> None:
        self._join_flows()
        append(self._folder, *[self._pending.popleft() for _ in range(len(self._pending))])

    def _join_flows(self) -> None:
        """A flow is recorded once both of its ends have reported it."""
        for flow_id in [flow_id for flow_id in self._arrived if flow_id in self._sent_s]:
            dst, arrived = self._arrived.pop(flow_id)
            sent_s = self._sent_s.pop(flow_id)
            deliveries = self._deliveries[arrived.src, dst]
            earlier = bisect_right(deliveries, arrived.at_s, key=lambda delivery: delivery.at_s)
            late_s = (arrived.at_s - deliveries[earlier - 1].due_s) / self._time_factor if earlier else None
            share = self._arrived_share(dst, [*self._slices.pop(flow_id, ()), arrived])
            released_s = self._released_s.pop(flow_id, None)
            held_s = None if released_s is None else (released_s - sent_s) / self._time_factor
            times_s = self._at(sent_s), self._at(arrived.at_s)
            self.add(schema.Flow(self._iteration, flow_id, *times_s, late_s, share, held_s))

    def _arrived_share(self, dst: int, slices: Sequence[Arrived]) -> float | None:
        """gloo matches messages in order within a tag, and so does this."""
        queues = [self._shares.get((each.src, dst, each.tag, each.size_bytes)) for each in slices]
        known = [(queue.popleft(), each.size_bytes) for queue, each in zip(queues, slices, strict=True) if queue]
        return fmean(*zip(*known, strict=True)) if known else None

    def _at(self, clock_s: float) -> float:
        assert self._origin_s is not None
        return (clock_s - self._origin_s) / self._time_factor
