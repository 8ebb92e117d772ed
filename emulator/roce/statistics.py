"""What the NICs and switches counted during one iteration: totals, ports, where pauses began, and samples in time."""

from collections import Counter, defaultdict
from math import ceil, inf
from typing import NamedTuple

from stepwire.emulator.roce.data_plane import DataPlane
from stepwire.emulator.roce.ports import Port
from stepwire.results.data_plane import DataPlaneReport, Origin, PairLimits, PortCounts, Totals

_MAX_SAMPLES = 200
_TRACED_PAIRS = 6
_LISTED = 16
Pair = tuple[int, int]


class _Counted(NamedTuple):
    pauses: int
    marks: int
    trims: int
    paused_ps: Counter[int]  # by each origin


class _Allowed(NamedTuple):
    """What congestion control allows a pair, in payload."""

    rate_bps: float
    window_bytes: float


def _of_the_slowest_pairs(samples: list[dict[Pair, _Allowed]]) -> list[PairLimits]:
    lowest: dict[Pair, _Allowed] = {}
    for pair, allowed in (each for sample in samples for each in sample.items()):
        lowest[pair] = min(allowed, lowest.get(pair, allowed))
    limits = []
    for pair in sorted(lowest, key=lowest.__getitem__)[:_TRACED_PAIRS]:
        over_time = [sample.get(pair) for sample in samples]
        rates_bps = [each.rate_bps if each else None for each in over_time]
        windows_bytes = [each.window_bytes if each and each.window_bytes < inf else None for each in over_time]
        limits.append(PairLimits(pair, rates_bps, windows_bytes if any(windows_bytes) else []))
    return limits


class Statistics:
    """Counts from when it is made. Times are in seconds since then."""

    def __init__(self, plane: DataPlane) -> None:
        self._plane = plane
        self._fabric = plane.design.fabric
        self._start_ps = plane.scheduler.now_ps
        for port in plane.ports:
            port.peak_bytes = 0
        self._before = [self._of_port(port) for port in plane.ports]
        self._totals_before = self._totals()
        self._pauses = [port.pauses for port in plane.ports]  # at the latest sample
        self._paused_before: defaultdict[int, list[int]] = defaultdict(list)  # by hop, the samples
        self._samples: list[tuple[float, Totals, dict[Pair, _Allowed]]] = []

    def _of_port(self, port: Port) -> _Counted:
        paused_ps = Counter(port.paused_ps)
        if port.origin is not None and port.paused_since_ps >= 0:
            paused_ps[port.origin.hop] += self._plane.scheduler.now_ps - port.paused_since_ps
        return _Counted(port.pauses, port.marks, port.trims, paused_ps)

    def _totals(self) -> Totals:
        nics = self._plane.nics
        ports = self._plane.ports
        paused = [port for port in ports if port.pauses]
        return Totals(
            pauses=sum(port.pauses for port in paused),
            paused_s=sum(self._of_port(port).paused_ps.total() for port in paused) / 1e12,
            marks=sum(port.marks for port in ports),
            cnps=nics.cnps,
            timeouts=nics.timeouts,
            packet_hops=sum(port.wire.data_packets for port in ports),
            trims=sum(port.trims for port in ports),
        )

    def totals(self) -> Totals:
        return self._totals().since(self._totals_before)

    def peak_queue_bytes(self) -> int:
        return max((port.peak_bytes for port in self._plane.ports if port.ethernet), default=0)

    def sample(self, time_ps: int) -> None:
        """Note the totals, and what congestion control allows the slowest queue pair of each pair that is sending."""
        allowed: dict[Pair, _Allowed] = {}
        ratio = self._plane.design.config.wire_ratio
        for ((src, dst, _), _), each in self._plane.queue_pairs.items():
            if each.pacer and not each.is_idle():
                each.pacer.catch_up()
                control = each.pacer.control
                own = _Allowed(min(control.rate_bps, each.paths.nic.rate_bps) / ratio, control.window_bytes / ratio)
                allowed[src, dst] = min(own, allowed.get((src, dst), own))
        self._note_paused_ports()
        self._samples.append(((time_ps - self._start_ps) / 1e12, self.totals(), allowed))

    def _note_paused_ports(self) -> None:
        for port in self._plane.ports:
            if port.pauses > self._pauses[port.hop] or port.paused_since_ps >= 0:
                self._paused_before[port.hop].append(len(self._samples))
                self._pauses[port.hop] = port.pauses

    @property
    def _every(self) -> int:
        """How many samples there are for each that is reported."""
        return len(self._samples) // _MAX_SAMPLES + 1

    def _ports(self) -> tuple[list[PortCounts], dict[int, Counter[int]]]:
        rows = []
        reached: defaultdict[int, Counter[int]] = defaultdict(Counter)
        for port, before in zip(self._plane.ports, self._before, strict=True):
            paused_ps = self._of_port(port).paused_ps - before.paused_ps
            for origin, time_ps in paused_ps.items():
                reached[origin][port.hop] = time_ps
            if port.pauses > before.pauses or port.marks > before.marks or port.trims > before.trims:
                counts = PortCounts(
                    ends=self._fabric.ends(port.hop),
                    pauses=port.pauses - before.pauses,
                    paused_s=paused_ps.total() / 1e12,
                    marks=port.marks - before.marks,
                    peak_queue_bytes=port.peak_bytes,
                    trims=port.trims - before.trims,
                    paused_before=sorted({ceil(sample / self._every) for sample in self._paused_before[port.hop]}),
                )
                rows.append(counts)
        return rows, reached

    def _origin(self, hop: int, reached_ps: Counter[int]) -> Origin:
        """A victim crosses a port that this one has paused, and does not cross this one."""
        culprits: set[Pair] = set()
        victims: set[Pair] = set()
        for key in self._plane.posted_bytes:
            hops = {each for route in self._plane.queue_pairs[key].paths.routes for each in route}
            if hop in hops or not hops.isdisjoint(reached_ps):
                (culprits if hop in hops else victims).add(key[0][:2])
        return Origin(
            ends=self._fabric.ends(hop),
            reached=[(*self._fabric.ends(each), time_ps / 1e12) for each, time_ps in reached_ps.most_common()],
            senders=len({src for src, _ in culprits}),
            victims=sorted(victims - culprits),
        )

    def report(self) -> DataPlaneReport:
        ports, reached = self._ports()
        worst = sorted(reached, key=lambda hop: -reached[hop].total())[:_LISTED]
        samples = self._samples[:: self._every]
        return DataPlaneReport(
            totals=self.totals(),
            sent_bytes=self._plane.posted_bytes.total(),
            lost_bytes=self._plane.lost_bytes,
            peak_queue_bytes=self.peak_queue_bytes(),
            ports=ports,
            origins=[self._origin(hop, reached[hop]) for hop in worst],
            times_s=[time_s for time_s, _, _ in samples],
            samples=[totals for _, totals, _ in samples],
            limits=_of_the_slowest_pairs([allowed for _, _, allowed in samples]),
        )
