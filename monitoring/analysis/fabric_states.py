"""The fabric over one iteration: each link's load, and its circuits, cuts and pauses. Times count from its start."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stepwire.monitoring.analysis.iteration_records import IterationRecords
from stepwire.monitoring.run_folder.schema import Incident, Iteration, Roce, Span, Switching, Traffic

if TYPE_CHECKING:
    from stepwire.monitoring.run_folder.reader import Run

Condition = Literal["circuit up", "circuit switching", "traffic waits for the circuit", "cut", "paused"]
CIRCUIT_CONDITIONS: tuple[Condition, ...] = ("circuit switching", "traffic waits for the circuit", "circuit up")
_PERIODS = 200


class Loads(NamedTuple):
    source: Literal["counters", "flows", "mean"]
    edges_s: NDArray[np.float64]
    hops: list[int]
    shares: NDArray[np.float64]  # for each of those, in each period between two edges


class Mark(NamedTuple):
    condition: Condition
    ends: tuple[int, int]  # nodes
    start_s: float
    end_s: float


def _from_flows(records: IterationRecords) -> Loads:
    """Each flow's bytes are spread evenly over the time for which it could send."""
    record = records.record
    edges_s = np.linspace(0, record.time_s, _PERIODS + 1)
    crossings = [
        (hop, flow.start_s + (flow.held_s or 0.0), flow.end_s - (plan.delay_s or 0.0), plan.bytes)
        for flow in records.flows
        if (plan := records.planned(flow))
        for hop in plan.hops
    ]
    every_hop, starts_s, ends_s, sizes = np.array(crossings).T
    hops, rows = np.unique(every_hop.astype(int), return_inverse=True)
    ends_s = np.maximum(ends_s, starts_s + 1e-6 * record.time_s)
    rates_bps = 8 * sizes / (ends_s - starts_s)
    # The bits so far are a sum of ramps, which begin at each start and are cancelled at each end.
    slopes = np.zeros((len(hops), _PERIODS + 2))
    offsets = np.zeros_like(slopes)
    for times_s, change_bps in ((starts_s - record.start_s, rates_bps), (ends_s - record.start_s, -rates_bps)):
        places = rows, np.searchsorted(edges_s, times_s)
        np.add.at(slopes, places, change_bps)
        np.add.at(offsets, places, change_bps * times_s)
    bits = slopes.cumsum(axis=1)[:, :-1] * edges_s - offsets.cumsum(axis=1)[:, :-1]
    capacities_bps = np.array([records.run.manifest.links[hop // 2].rate_bps for hop in hops])
    return Loads("flows", edges_s, hops.tolist(), np.diff(bits) / np.diff(edges_s) / capacities_bps[:, None])


def link_loads(records: IterationRecords) -> Loads:
    """From the links' counters where they were sampled. The earliest run folders have only an iteration's totals."""
    run = records.run
    record = records.record
    for traffic in run.records(Traffic):
        if traffic.iteration == record.iteration and traffic.hops:
            edges_s = np.array(traffic.times_s) - record.start_s
            return Loads("counters", edges_s, traffic.hops, np.array(traffic.percents) / 100)
    if any(records.planned(flow).hops for flow in records.flows):
        return _from_flows(records)
    rates_bps = np.repeat([link.rate_bps for link in run.manifest.links], 2)
    shares = 8 * np.array(record.link_bytes) / (rates_bps * record.time_s)
    return Loads("mean", np.array([0, record.time_s]), list(range(len(shares))), shares[:, None])


def _circuits(run: "Run", shown: Iteration) -> Iterator[Mark]:
    last = run.iterations[-1]
    yield from (Mark("circuit up", (a, b), shown.start_s, shown.end_s) for a, b, _ in run.manifest.fixed_circuits)
    removed_s: dict[tuple[int, int], float] = {}
    # No record says when the run's last circuits went, so they are drawn for as long as they were needed.
    needed_until_s: dict[tuple[int, int | None], float] = {}
    for span in run.records(Span) if shown is last and run.records(Switching) else ():
        if span.iteration == last.iteration:
            key = span.iteration, span.task
            needed_until_s[key] = max(needed_until_s.get(key, 0.0), span.end_s)
    for each in sorted(run.records(Switching), key=lambda each: -each.start_s):
        known_s = needed_until_s.get((each.iteration, each.task), last.end_s)
        starts_s = each.start_s, each.end_s - each.stall_s, each.end_s
        for pair in ((a, b) for a, b, _ in each.circuits):
            ends_s = (*starts_s[1:], removed_s.get(pair, known_s))
            yield from map(Mark, CIRCUIT_CONDITIONS, [pair] * len(starts_s), starts_s, ends_s)
        removed_s |= dict.fromkeys(each.removed, each.start_s)


def cuts(run: "Run") -> Iterator[Mark]:
    """Over the whole run, and on its clock."""
    manifest = run.manifest
    ended_s = {each.effect: each.at_s for each in run.records(Incident) if not each.began}
    for incident in run.records(Incident) if manifest.cut_links else ():
        for link in (manifest.links[index] for index in manifest.cut_links[incident.effect] if incident.began):
            yield Mark("cut", (link.a, link.b), incident.at_s, ended_s.get(incident.effect, np.inf))


def _pauses(run: "Run", shown: Iteration) -> Iterator[Mark]:
    for counted in (each for each in run.records(Roce) if each.iteration == shown.iteration):
        edges_s = [shown.start_s, *counted.times_s]
        for port in counted.ports:
            yield from (
                Mark("paused", port.ends, edges_s[sample], edges_s[sample + 1]) for sample in port.paused_before
            )


def marks_in(run: "Run", shown: Iteration) -> list[Mark]:
    every = (*_circuits(run, shown), *cuts(run), *_pauses(run, shown))
    clipped = (
        mark._replace(
            start_s=max(mark.start_s - shown.start_s, 0.0), end_s=min(mark.end_s, shown.end_s) - shown.start_s
        )
        for mark in every
    )
    return [mark for mark in clipped if mark.start_s < mark.end_s]
