"""Turns what ranks, links and the machine report into records, in target units."""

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
from stepwire.workloads.actions.expansion import message_id
from stepwire.workloads.runtime.protocol import Arrived, Event, Ran, Sent, Timing

Samples = Sequence[tuple[float, list[Load]]]
_DEEPEST = 4


class Recorder:
    def __init__(
        self, folder: Path, fabric: Fabric, effects: Sequence[Effect], byte_factor: int, time_factor: float
    ) -> None:
        self._folder, self._fabric, self._byte_factor, self._time_factor = folder, fabric, byte_factor, time_factor
        self._effects = effects
        self._origin_s: float | None = None
        self._iteration = 0
        self._pending: deque[schema.Record] = deque()  # any thread may add to it
        self._sent_s: dict[str, float] = {}
        self._arrived: dict[str, tuple[int, Arrived]] = {}
        self._deliveries: dict[tuple[int, int], list[Delivery]] = defaultdict(list)

    def add(self, *records: schema.Record) -> None:
        self._pending.extend(records)

    def begin_iteration(self, number: int, start_s: float) -> None:
        self._iteration, self._origin_s = number, self._origin_s or start_s
        self._deliveries.clear()

    def note_events(self, rank: int, events: list[Event]) -> None:
        for event in events:
            if isinstance(event, Ran):
                self.add(schema.Span(self._iteration, event.task, rank, self._at(event.start_s), self._at(event.end_s)))
            elif message_id(event.flow_id) != event.flow_id:
                continue  # a message is timed by its last slice
            elif isinstance(event, Sent):
                self._sent_s[event.flow_id] = event.at_s
            else:
                self._arrived[event.flow_id] = rank, event

    def note_deliveries(self, deliveries: Sequence[Delivery]) -> None:
        for delivery in deliveries:
            self._deliveries[delivery.src, delivery.dst].append(delivery)

    def note_switching(self, done: Reconfiguration, start_s: float, end_s: float) -> None:
        circuits = [(trunk.a, trunk.b, trunk.width) for trunk in done.trunks]
        lengths_s = (
            length_s / self._time_factor for length_s in (done.end_s - done.start_s, done.stall_s, done.late_s)
        )
        task, removed = done.task if done.task >= 0 else None, [trunk.pair for trunk in done.removed]
        self.add(
            schema.Switching(done.iteration, task, circuits, removed, self._at(start_s), self._at(end_s), *lengths_s)
        )

    def note_change(self, change: Change) -> None:
        what = self._iteration, self._effects.index(change.effect), change.began
        self.add(schema.Incident(*what, self._at(change.at_s), change.late_s / self._time_factor))

    def note_background(self, carried: BackgroundResult) -> None:
        assert carried.effect.flow
        what = self._iteration, self._effects.index(carried.effect), *carried.effect.flow
        sizes = carried.sent_bytes * self._byte_factor, carried.delivered_bytes * self._byte_factor
        self.add(schema.Background(*what, *sizes, carried.delay_s and carried.delay_s / self._time_factor))

    def _loads(self, samples: Samples, end_s: float) -> tuple[list[int], list[int]]:
        """Record each tier's utilisation and the deepest queues in full, and return every hop's peak and mean queue."""
        if not (samples := [sample for sample in samples if sample[0] <= end_s]):
            return [], []
        fabric, times_s = self._fabric, [self._at(time_s) for time_s, _ in samples]
        depths, delivered = (
            np.array([fabric.reported([load[index] for load in loads]) for _, loads in samples]) for index in (0, 1)
        )
        links = [fabric.links[each[0]] for each in fabric.reported_links for _ in range(2)]
        periods_s, shares = np.diff([time_s for time_s, _ in samples]), {}
        for tier in dict.fromkeys(link.tier for link in links if len(samples) > 1):
            hops = [hop for hop, link in enumerate(links) if link.tier == tier]
            capacity = sum(links[hop].properties.rate_bps for hop in hops) / 8
            shares[tier] = (np.diff(delivered[:, hops].sum(axis=1)) / periods_s / capacity).round(4).tolist()
        self.add(schema.Traffic(self._iteration, times_s, shares))
        depths *= self._byte_factor
        peaks = depths.max(axis=0)
        if deepest := [int(hop) for hop in np.argsort(-peaks, kind="stable")[:_DEEPEST] if peaks[hop]]:
            self.add(schema.Queues(self._iteration, times_s, deepest, depths[:, deepest].T.tolist()))
        return peaks.tolist(), depths.mean(axis=0).astype(int).tolist()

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
        )
        times = self._at(min(t.start_s for t in timings)), self._at(max(t.end_s for t in timings))
        link_bytes = self._fabric.reported([max(carried, 0) * self._byte_factor for carried in counted.payload_bytes])
        drops = self._fabric.reported(counted.drops)
        self._join_flows()
        depths = self._loads(loads, max(t.end_s for t in timings))
        if reported := [t.loss for t in timings if t.loss is not None]:
            self.add(schema.Loss(self._iteration, fmean(reported) if all(map(isfinite, reported)) else None))
        what = self._iteration, *times, link_bytes, drops, counted.retransmits, machine, counted.dark_drops, *depths
        self.add(schema.Iteration(*what, counted.closed_windows))

    def flush(self) -> None:
        self._join_flows()
        append(self._folder, *[self._pending.popleft() for _ in range(len(self._pending))])

    def _join_flows(self) -> None:
        """A flow is recorded once both of its ends have reported it."""
        for flow_id in [flow_id for flow_id in self._arrived if flow_id in self._sent_s]:
            (dst, arrived), sent_s = self._arrived.pop(flow_id), self._sent_s.pop(flow_id)
            deliveries = self._deliveries[arrived.src, dst]
            earlier = bisect_right(deliveries, arrived.at_s, key=lambda delivery: delivery.at_s)
            late_s = (arrived.at_s - deliveries[earlier - 1].due_s) / self._time_factor if earlier else None
            self.add(schema.Flow(self._iteration, flow_id, self._at(sent_s), self._at(arrived.at_s), late_s))

    def _at(self, clock_s: float) -> float:
        assert self._origin_s is not None
        return (clock_s - self._origin_s) / self._time_factor
