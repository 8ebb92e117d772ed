"""Turns what ranks, links and the machine report into records, in target units."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from stepwire.emulator.circuits.controller import Switching
from stepwire.emulator.fabric import Fabric
from stepwire.emulator.links.backend import Delivery
from stepwire.emulator.network import Counters
from stepwire.emulator.pressure import Pressure
from stepwire.monitoring import schema
from stepwire.monitoring.folder import append
from stepwire.workloads.program import message_id
from stepwire.workloads.runtime.protocol import Arrived, Event, Ran, Sent, Timing


class Recorder:
    def __init__(self, folder: Path, fabric: Fabric, byte_factor: int, time_factor: float) -> None:
        self._folder, self._fabric, self._s, self._k = folder, fabric, byte_factor, time_factor
        self._origin_s: float | None = None
        self._iteration = 0
        self._pending: list[schema.Record] = []
        self._sent_s: dict[str, float] = {}
        self._arrived: dict[str, tuple[int, Arrived]] = {}
        self._deliveries: dict[tuple[int, int], list[Delivery]] = defaultdict(list)

    def add(self, *records: schema.Record) -> None:
        self._pending += records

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

    def note_switching(self, done: Switching, start_s: float, end_s: float) -> None:
        circuits = [(trunk.a, trunk.b, trunk.width) for trunk in done.trunks]
        lengths_s = (length_s / self._k for length_s in (done.end_s - done.start_s, done.stall_s, done.late_s))
        task, removed = done.task if done.task >= 0 else None, [trunk.pair for trunk in done.removed]
        self.add(
            schema.Switching(done.iteration, task, circuits, removed, self._at(start_s), self._at(end_s), *lengths_s)
        )

    def end_iteration(self, timings: Sequence[Timing], counted: Counters, pressure: Pressure) -> None:
        k = self._k
        late_s = [delivery.at_s - delivery.due_s for each in self._deliveries.values() for delivery in each]
        machine = schema.Machine(
            link_late_s=fmean(late_s) / k if late_s else None,
            reaction_s=fmean([t.reaction_s for t in timings if t.reaction_s] or [0.0]) / k,
            worst_delay_s=(max(t.worst_reaction_s for t in timings) + max(late_s, default=0.0)) / k,
            wake_s=fmean(t.wake_s for t in timings) / k,
            compute_late_s=max(t.compute_late_s for t in timings) / k,
            timer_late_s=pressure.timer_late_s / k,
            stalled_s=pressure.stalled_s / k,
            busiest_core=pressure.busiest_core,
            cpu_pressure=pressure.waiting_share,
        )
        times = self._at(min(t.start_s for t in timings)), self._at(max(t.end_s for t in timings))
        link_bytes = self._fabric.reported([max(carried, 0) * self._s for carried in counted.payload_bytes])
        drops = self._fabric.reported(counted.drops)
        self._join_flows()
        self.add(
            schema.Iteration(
                self._iteration, *times, link_bytes, drops, counted.retransmits, machine, counted.dark_drops
            )
        )

    def flush(self) -> None:
        self._join_flows()
        records, self._pending = self._pending, []
        append(self._folder, *records)

    def _join_flows(self) -> None:
        """A flow is recorded once both of its ends have reported it."""
        for flow_id in [flow_id for flow_id in self._arrived if flow_id in self._sent_s]:
            (dst, arrived), sent_s = self._arrived.pop(flow_id), self._sent_s.pop(flow_id)
            deliveries = self._deliveries[arrived.src, dst]
            earlier = bisect_right(deliveries, arrived.at_s, key=lambda delivery: delivery.at_s)
            late_s = (arrived.at_s - deliveries[earlier - 1].due_s) / self._k if earlier else None
            self.add(schema.Flow(self._iteration, flow_id, self._at(sent_s), self._at(arrived.at_s), late_s))

    def _at(self, clock_s: float) -> float:
        assert self._origin_s is not None
        return (clock_s - self._origin_s) / self._k
