"""What the NICs and switches counted during one iteration: totals, ports, where pauses began, and samples in time."""

from collections import Counter, defaultdict

from stepwire.emulator.roce.data_plane import DataPlane
from stepwire.emulator.roce.ports import Port
from stepwire.results.data_plane import DataPlaneReport, Origin, PortCounts, Totals

_MAX_SAMPLES = 200
_TRACED_PAIRS = 6
_LISTED = 16
Pair = tuple[int, int]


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
        self._samples: list[tuple[float, Totals, dict[Pair, float]]] = []

    def _of_port(self, port: Port) -> tuple[int, int, Counter[int]]:
        """Its pauses, its marks, and how long each origin has paused it."""
        paused_ps = Counter(port.paused_ps)
        if port.origin is not None and port.paused_since_ps >= 0:
            paused_ps[port.origin.hop] += self._plane.scheduler.now_ps - port.paused_since_ps
        return port.pauses, port.marks, paused_ps

    def _totals(self) -> Totals:
        nics = self._plane.nics
        ports = self._plane.ports
        paused = [port for port in ports if port.pauses]
        return Totals(
            pauses=sum(port.pauses for port in paused),
            paused_s=sum(self._of_port(port)[2].total() for port in paused) / 1e12,
            marks=sum(port.marks for port in ports),
            cnps=nics.cnps,
            timeouts=nics.timeouts,
            packet_hops=sum(port.wire.data_packets for port in ports),
        )

    def totals(self) -> Totals:
        return self._totals().since(self._totals_before)

    def sample(self, time_ps: int) -> None:
        """Note the totals, and the rate that congestion control allows each pair that is sending."""
        rates_bps: dict[Pair, float] = {}
        config = self._plane.design.config
        if config.dcqcn:
            for ((src, dst, _), _), each in self._plane.queue_pairs.items():
                if each.paths.ethernet and not each.is_idle():
                    rates_bps[src, dst] = min(
                        each.rate_bps() / config.wire_ratio, rates_bps.get((src, dst), float("inf"))
                    )
        self._samples.append(((time_ps - self._start_ps) / 1e12, self.totals(), rates_bps))

    def _ports(self) -> tuple[list[PortCounts], dict[int, Counter[int]]]:
        rows = []
        reached: defaultdict[int, Counter[int]] = defaultdict(Counter)
        for port, (pauses, marks, paused_ps) in zip(self._plane.ports, self._before, strict=True):
            paused_ps = self._of_port(port)[2] - paused_ps
            for origin, time_ps in paused_ps.items():
                reached[origin][port.hop] = time_ps
            if port.pauses > pauses or port.marks > marks:
                counts = PortCounts(
                    ends=self._fabric.ends(port.hop),
                    pauses=port.pauses - pauses,
                    paused_s=paused_ps.total() / 1e12,
                    marks=port.marks - marks,
                    peak_queue_bytes=port.peak_bytes,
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
        samples = self._samples[:: len(self._samples) // _MAX_SAMPLES + 1]
        lowest_bps: dict[Pair, float] = {}
        for pair, rate_bps in (each for *_, rates_bps in samples for each in rates_bps.items()):
            lowest_bps[pair] = min(rate_bps, lowest_bps.get(pair, rate_bps))
        slowest = sorted(lowest_bps, key=lowest_bps.__getitem__)[:_TRACED_PAIRS]
        return DataPlaneReport(
            totals=self.totals(),
            sent_bytes=self._plane.posted_bytes.total(),
            lost_bytes=self._plane.lost_bytes,
            peak_queue_bytes=max((port.peak_bytes for port in self._plane.ports if port.ethernet), default=0),
            ports=ports,
            origins=[self._origin(hop, reached[hop]) for hop in worst],
            times_s=[time_s for time_s, _, _ in samples],
            samples=[totals for _, totals, _ in samples],
            rates_bps={pair: [rates_bps.get(pair) for _, _, rates_bps in samples] for pair in slowest},
        )
