"""scapy probes that check, before a job, that packets take the planned path, time and order."""

import selectors
import socket
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import count
from math import inf, prod
from time import monotonic

from scapy.layers.inet import ICMP, IP, ICMPerror

from stepwire.emulator.graph.addressing import address, node_at
from stepwire.emulator.graph.fabric import Fabric
from stepwire.emulator.graph.frames import charged_bytes
from stepwire.emulator.network.network import Network
from stepwire.errors import RunError
from stepwire.progress import counted
from stepwire.units import format_time

_ECHO_REQUEST = 8
_ECHO_HEADERS = 42  # Ethernet, IPv4 and ICMP
_ICMP_TYPE = 20  # its place in a packet
# Bytes of echo payload.
_SMALL = 8
_FULL = 1472
_REPEATS = 3
_TRAIN = 6
_SPACING_S = 0.003  # how long a probe may have the machine to itself before the next one leaves
_PATIENCE_S = 2.0


@dataclass(frozen=True, kw_only=True)
class Probe:
    """What the probes saw between two GPUs. Times are on the emulated wire."""

    src: int
    dst: int
    path: list[str]
    set_round_trip_s: float
    round_trip_s: float  # the shortest of several
    jitter_s: float  # how far the links' own jitter may move a round trip


@dataclass
class _Echo:
    src: int
    dst: int
    payload_bytes: int = _SMALL
    ttl: int = 255
    sent_s: float = 0.0
    answered_s: float | None = None
    answered_by: int = -1


def covering(fabric: Fabric, pairs: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
    """A subset of the pairs whose round trips together cross every hop that any pair's round trip crosses."""
    seen: set[int] = set()
    chosen = []
    for src, dst in sorted(pairs):
        hops = set(fabric.route(src, dst) + fabric.route(dst, src))
        if not hops <= seen:
            seen |= hops
            chosen.append((src, dst))
    return chosen


def _set_round_trip_s(fabric: Fabric, echo: _Echo) -> float:
    bits = 8 * charged_bytes(_ECHO_HEADERS + echo.payload_bytes)
    all_properties = map(fabric.shaping, fabric.route(echo.src, echo.dst) + fabric.route(echo.dst, echo.src))
    return sum(properties.delay_s + bits / properties.rate_bps for properties in all_properties)


class _Prober:
    def __init__(self, network: Network, fabric: Fabric, plane: int, sources: set[int], stack: ExitStack) -> None:
        self._fabric = fabric
        self._plane = plane
        self._selector = stack.enter_context(selectors.DefaultSelector())
        self._sockets = {}
        self._numbers = count()
        for src in sources:
            with network.inside(src):
                raw = stack.enter_context(socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_ICMP))
            raw.setsockopt(socket.IPPROTO_IP, socket.IP_HDRINCL, 1)
            self._selector.register(raw, selectors.EVENT_READ)
            self._sockets[src] = raw

    def exchange(self, bursts: Sequence[Sequence[_Echo]], are_timed: bool = True) -> None:
        """Send each burst back to back, and note who answered each echo and when. Reports would delay timed ones."""
        waiting: dict[int, _Echo] = {}
        for burst in bursts if are_timed else counted("tracing the routes", bursts):
            packets = []
            for echo in burst:
                number = next(self._numbers)
                waiting[number] = echo
                header = IP(src=address(echo.src, self._plane), dst=address(echo.dst, self._plane), ttl=echo.ttl)
                icmp = ICMP(id=number >> 16, seq=number & 0xFFFF)
                packets.append(bytes(header / icmp / bytes(echo.payload_bytes)))
            for echo, packet in zip(burst, packets, strict=True):
                echo.sent_s = monotonic()
                self._sockets[echo.src].sendto(packet, (address(echo.dst, self._plane), 0))
            self._collect(waiting, _SPACING_S)
        if waiting:
            slowest_s = max(_set_round_trip_s(self._fabric, echo) for echo in waiting.values())
            self._collect(waiting, _PATIENCE_S + slowest_s * (2 + len(bursts)))

    def _collect(self, waiting: dict[int, _Echo], patience_s: float) -> None:
        deadline_s = monotonic() + patience_s
        while waiting and (ready := self._selector.select(max(deadline_s - monotonic(), 0))):
            for key, _ in ready:
                assert isinstance(key.fileobj, socket.socket)
                data = key.fileobj.recv(2048)
                now_s = monotonic()
                if data[_ICMP_TYPE] == _ECHO_REQUEST:  # another GPU's
                    continue
                packet = IP(data)
                quoted = packet[ICMPerror] if ICMPerror in packet else packet[ICMP]
                if echo := waiting.pop(quoted.id << 16 | quoted.seq, None):
                    echo.answered_s = now_s
                    echo.answered_by = node_at(socket.inet_aton(packet.src))


@dataclass
class _PairProbes:
    """The echo requests for one pair of GPUs, and the checks on their answers."""

    fabric: Fabric
    src: int
    dst: int
    switches_answer: bool

    def __post_init__(self) -> None:
        route = self.fabric.route(self.src, self.dst)
        answering = [hop for hop in route if not self.fabric.is_circuit_switch(self.fabric.ends(hop)[1])]
        self.route = answering if self.switches_answer else answering[-1:]
        all_properties = [self.fabric.properties(hop) for hop in route + self.fabric.route(self.dst, self.src)]
        self.jitter_s = sum(properties.jitter_s for properties in all_properties)
        self.rounding_s = 2e-6 * len(all_properties)  # tc takes whole microseconds
        self.survival = prod(1 - properties.loss for properties in all_properties)
        self.timed = [_Echo(self.src, self.dst) for _ in range(_REPEATS)]
        self.full = _Echo(self.src, self.dst, _FULL)
        self.traced = [_Echo(self.src, self.dst, ttl=ttl + 1) for ttl in range(len(self.route))]
        self.train = [_Echo(self.src, self.dst) for _ in range(_TRAIN)]

    def unanswered(self) -> list[_Echo]:
        """The echoes that must be answered before the pair can be judged."""
        return [echo for echo in (*self.traced, self.timed[0]) if echo.answered_s is None]

    def judge(self) -> Probe:
        names = self.fabric.names
        pair = f"from {names[self.src]} to {names[self.dst]}"
        for hop, echo in zip(self.route, self.traced, strict=True):
            if echo.answered_s is None:
                raise RunError(f"probes {pair} get no answer across the link {self.fabric.hop_name(hop)}")
            if echo.answered_by != self.fabric.ends(hop)[1]:
                raise RunError(f"probes {pair} went to {names[echo.answered_by]}, not over {self.fabric.hop_name(hop)}")
        for echo in (*self.timed, self.full):
            least_s = 0.995 * _set_round_trip_s(self.fabric, echo) - self.jitter_s - self.rounding_s
            if echo.answered_s is not None and echo.answered_s - echo.sent_s < least_s:
                raise RunError(
                    f"a probe {pair} came back in {format_time(echo.answered_s - echo.sent_s)}, but its links "
                    f"need {format_time(least_s)}: they are not shaped as asked"
                )
        arrivals = [echo.answered_s for echo in self.train if echo.answered_s is not None]
        if arrivals != sorted(arrivals):
            raise RunError(f"probes {pair} came back out of order")
        trips = [echo.answered_s - echo.sent_s for echo in self.timed if echo.answered_s is not None]
        if not trips:
            raise RunError(f"probes {pair} get no answer")
        path = [names[self.src], *(names[self.fabric.ends(hop)[1]] for hop in self.route)]
        set_s = _set_round_trip_s(self.fabric, self.timed[0])
        return Probe(
            src=self.src,
            dst=self.dst,
            path=path,
            set_round_trip_s=set_s,
            round_trip_s=min(trips),
            jitter_s=self.jitter_s,
        )


def probe(
    network: Network, pairs: Iterable[tuple[int, int]], routed: Fabric | None = None, plane: int = 0
) -> list[Probe]:
    """Probe every hop that these pairs use. Raises `RunError` if a path, an order or a lower bound is broken.

    A round trip that is too *long* is returned, not raised: whether it matters depends on the job.
    `routed` gives the routes of the moment, where they are not the network's own.
    """
    fabric = routed or network.fabric
    if not network.switches_forward:  # there, a probe takes no time to send
        instant = (replace(link, properties=replace(link.properties, rate_bps=inf)) for link in fabric.links)
        fabric = replace(fabric, links=tuple(instant))
    surveys = [_PairProbes(fabric, src, dst, network.switches_forward) for src, dst in covering(fabric, pairs)]
    with ExitStack() as stack:
        prober = _Prober(network, fabric, plane, {survey.src for survey in surveys}, stack)
        prober.exchange([[survey.timed[repeat]] for repeat in range(_REPEATS) for survey in surveys])
        prober.exchange([burst for s in surveys for burst in (s.traced, s.train, [s.full])], are_timed=False)
        # Links that are set to lose frames lose probes too.
        for _ in range(20 if any(survey.survival < 1 for survey in surveys) else 1):
            prober.exchange([[echo] for survey in surveys for echo in survey.unanswered()])
    return [survey.judge() for survey in surveys]
