"""A whole fabric of NICs and switches. The emulation and the packet model each drive one."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from random import Random

from stepwire.emulator.faults.effects import Conditions, Effect
from stepwire.emulator.graph.fabric import LinkRole, Route
from stepwire.emulator.graph.trunk import Trunk
from stepwire.emulator.roce import timers
from stepwire.emulator.roce.buffers import EgressBuffer, IngressBuffer, Pool
from stepwire.emulator.roce.config import is_ethernet
from stepwire.emulator.roce.datagrams import BackgroundSender, Datagram
from stepwire.emulator.roce.deadlock import deadlocked_cycle
from stepwire.emulator.roce.design import RoceDesign
from stepwire.emulator.roce.go_back_n import GoBackN
from stepwire.emulator.roce.nics import Nics
from stepwire.emulator.roce.ports import Port
from stepwire.emulator.roce.queue_pairs import QueuePair
from stepwire.emulator.roce.routes import Ends, QueuePairPaths, Router
from stepwire.emulator.roce.selective_repeat import SelectiveRepeat
from stepwire.emulator.roce.time_limits import Outcome, TimeLimits
from stepwire.emulator.roce.timers import NEVER_PS, Scheduler
from stepwire.emulator.roce.transfers import Transfer
from stepwire.emulator.roce.trimming import TrimmingPort
from stepwire.emulator.roce.uec_connections import UecConnection
from stepwire.errors import RunError

COMPILED = not timers.__file__.endswith(".py")
NOT_COMPILED = (
    "The data plane is not compiled, so it is very slow. Install gcc and python3-dev, and reinstall stepwire."
)
PACKET_HOP_S = 2e-7 if COMPILED else 1e-5  # about what it costs
TIMERS_AT_ONCE = 2_000_000
_PACKETS_IN_A_SERVER = 512  # for a large message; storing one such packet adds 0.2% to its time


class DeadlockError(RunError):
    pass


def packet_bytes_in_a_server(size_bytes: int, mtu_bytes: int) -> int:
    return max(size_bytes // _PACKETS_IN_A_SERVER, mtu_bytes)


def _new_port(design: RoceDesign, scheduler: Scheduler, hop: int) -> Port:
    fabric = design.fabric
    config = design.config
    plan = design.buffers.ports[hop >> 1]
    is_passive = fabric.is_circuit_switch(fabric.ends(hop)[0])
    if config.is_uec and plan and plan.own_bytes and not is_passive:
        return TrimmingPort(scheduler, hop, plan.own_bytes, config.header_bytes, config.trimming)
    return Port(scheduler, hop, is_ethernet(fabric.links[hop >> 1]), is_passive)


def _build_ports(design: RoceDesign, scheduler: Scheduler) -> list[Port]:
    fabric = design.fabric
    buffers = design.buffers
    config = design.config
    pools = [Pool(size_bytes, dynamic=True) for size_bytes in buffers.pool_bytes]
    ports = [_new_port(design, scheduler, hop) for hop in fabric.hops]
    for port in ports:
        port.wire.opposite = ports[port.hop ^ 1]
        port.acks_skip_pauses = config.acks_skip_pauses
        near, far = fabric.ends(port.hop)
        plan = buffers.ports[port.hop >> 1]
        if plan is None:
            continue
        if plan.ecn:
            _, port.ecn_min_bytes, port.ecn_max_bytes, port.ecn_probability = plan.ecn
        port.answers_marks = config.near_source_feedback and fabric.links[port.hop >> 1].role is LinkRole.LONG_HAUL
        if config.is_uec:
            continue
        if not config.pfc:
            port.buffer = EgressBuffer(Pool(plan.own_bytes, False) if plan.own_bytes else pools[near], plan.alpha)
        elif not fabric.is_circuit_switch(far):
            spare_bytes = (plan.own_bytes or 0) - plan.headroom_bytes - buffers.reserve_bytes
            pool = Pool(spare_bytes, False) if plan.own_bytes else pools[far]
            port.wire.buffer = IngressBuffer(
                pool, plan.alpha, buffers.reserve_bytes, plan.headroom_bytes, buffers.resume_bytes
            )
    return ports


class DataPlane:
    def __init__(self, design: RoceDesign) -> None:
        self.design = design
        self._config = design.config
        self._fabric = design.fabric
        self.scheduler = Scheduler()
        self.nics = Nics(self.scheduler, design.config)
        self.ports = _build_ports(design, self.scheduler)
        self.router = Router(design, self.ports)
        self.queue_pairs: dict[tuple[Ends, int], QueuePair] = {}  # by their ends and their number
        self.background: dict[Effect, BackgroundSender] = {}  # of this iteration
        self.posted_bytes: Counter[tuple[Ends, int]] = Counter()  # in this iteration
        self.lost_bytes = 0
        self._posts: Counter[Ends] = Counter()
        self._conditions = Conditions()
        self._circuit_rates_bps: dict[int, float] = {}
        self._time_limits = TimeLimits()
        self._timed: list[tuple[object, int, Transfer]] = []
        self._iteration = -1
        self._checked_ps = 0
        self._refresh(self._fabric.hops)
        self._seed()

    def _seed(self) -> None:
        random = Random(f"{self._fabric.seed} {self._iteration}")
        for port in self.ports:
            port.random.seed(random.getrandbits(62))
        self.nics.seeds = random

    def begin(self, iteration: int) -> None:
        """Start an iteration. Queue pairs keep their rates from the one before."""
        outcomes = (
            Outcome(kind, receiver, (each.ended_ps - each.started_ps) / 1e12, each.arrived_share)
            for kind, receiver, each in self._timed
        )
        self._time_limits.update(outcomes, warming_up=self._iteration < 0)
        self._iteration = iteration
        self._timed = []
        self.lost_bytes = 0
        self._posts.clear()
        self.posted_bytes.clear()
        self.background.clear()
        if self._config.queue_pairs == "per-flow":
            self.queue_pairs.clear()
        self._seed()

    def _paths(self, ends: Ends, number: int = 0) -> QueuePairPaths:
        return self.router.paths(ends, number)

    def _queue_pair(self, ends: Ends, number: int) -> QueuePair:
        """Ultra Ethernet's connections last only while they have something to deliver."""
        known = self.queue_pairs.get((ends, number))
        if known is None or (isinstance(known, UecConnection) and known.is_idle()):
            self.queue_pairs[ends, number] = self._new_queue_pair(known.paths if known else self._paths(ends, number))
        return self.queue_pairs[ends, number]

    def _new_queue_pair(self, paths: QueuePairPaths) -> QueuePair:
        if self._config.is_uec and paths.ethernet:
            return UecConnection(self.nics, paths)
        return (SelectiveRepeat if self._config.selective else GoBackN)(self.nics, paths)

    def _queue_pairs_for_a_transfer(self, ends: Ends) -> dict[int, QueuePair]:
        count = self._config.queue_pairs
        if count == "per-flow":
            number = self._posts[ends]
            self._posts[ends] += 1
            return {number: self._queue_pair(ends, number)}
        first = self._queue_pair(ends, 0)
        others = range(1, count if first.paths.ethernet else 1)
        return {0: first} | {number: self._queue_pair(ends, number) for number in others}

    def post(self, ends: Ends, size_bytes: int, owner: object) -> Transfer:
        """Start a transfer now. `take_ended` gives it back once it has ended."""
        config = self._config
        packet_bytes = self._config.mtu_bytes
        limit_s = None
        numbered = self._queue_pairs_for_a_transfer(ends)
        queue_pairs = list(numbered.values())
        paths = queue_pairs[0].paths
        if paths.ethernet:
            self.posted_bytes.update({(ends, number): size_bytes // len(numbered) for number in numbered})
        if not (paths.ethernet or paths.timeout_ps):
            packet_bytes = packet_bytes_in_a_server(size_bytes, packet_bytes)
        # Warm-up is reliable, and so is a message of one packet, which may be a handshake or a count.
        kind = (size_bytes, paths.delay_ps)
        best_effort = config.best_effort and size_bytes > packet_bytes
        if best_effort and paths.ethernet and self._iteration >= 0:
            limit_s = self._time_limits.limit_s(kind)
        transfer = Transfer(size_bytes, packet_bytes, queue_pairs, round((limit_s or 0) * 1e12), owner)
        if best_effort:
            self._timed.append((kind, ends[1], transfer))
        return transfer

    def send_datagram(self, ends: Ends, on_arrival: Callable[[], None]) -> None:
        Datagram(self.nics, self.router.first_step(ends), on_arrival)

    def take_ended(self) -> Iterator[Transfer]:
        messages = self.nics.ended.copy()
        self.nics.ended.clear()
        for message in messages:
            transfer = message.transfer
            assert isinstance(transfer, Transfer)
            self.lost_bytes += message.size_bytes - message.arrived_bytes
            transfer.unended -= 1
            if not transfer.unended:
                yield transfer

    def run(self, until_ps: int) -> None:
        while not self.scheduler.run(until_ps, TIMERS_AT_ONCE):
            pass

    def drain(self) -> None:
        """Between iterations: stop the background flows, lift what drops packets, and let the last ACKs arrive."""
        for sender in self.background.values():
            sender.stop(discard_backlog=True)
        self.impose(Conditions(tuple(each for each in self._conditions.effects if not (each.drops or each.flow))))
        while not self.scheduler.run(NEVER_PS, TIMERS_AT_ONCE):
            self.check_for_deadlock()

    def is_idle(self, hops: Iterable[int]) -> bool:
        """Whether every queue pair that crosses these hops has had all its data acknowledged."""
        busy = (each for each in self.queue_pairs.values() if not each.is_idle())
        return set(hops).isdisjoint(hop for each in busy for route in each.paths.routes for hop in route)

    def check_for_deadlock(self) -> None:
        """Raises `DeadlockError` if ports that have been paused since the last check can never resume."""
        stopped = self.scheduler.next_ps() == NEVER_PS
        since_ps = NEVER_PS if stopped else self._checked_ps
        self._checked_ps = self.scheduler.now_ps
        if self._config.pfc and (cycle := deadlocked_cycle(self.ports, since_ps)):
            names = [self._fabric.names[self._fabric.ends(hop)[0]] for hop in (*cycle, cycle[0])]
            raise DeadlockError(
                f"PFC has deadlocked in the cycle {' -> '.join(names)}: each port is paused until the next one sends. "
                "Use routes with no such cycle, congestion control with lower ECN thresholds, or `pfc: false`"
            )

    def impose(self, conditions: Conditions) -> None:
        """Apply these effects of the design, in place of any before."""
        before = self._conditions
        self._conditions = conditions
        if changed := before.hops | conditions.hops:
            self._refresh(changed)
            self.router.avoid(conditions.avoided)
            self._reroute(list(self.queue_pairs))
        for effect, sender in self.background.items():
            if effect.flow and changed:
                sender.reroute(self._paths((*effect.flow, 0)))
            if effect not in conditions.effects:
                sender.stop(discard_backlog=False)
        for effect in conditions.effects:
            if effect.flow and effect not in self.background:
                self.background[effect] = BackgroundSender(self.nics, self._paths((*effect.flow, 0)), effect.flow_bps)

    def pin(self, routes: Iterable[tuple[Ends, Route]]) -> None:
        changed = {ends for ends, route in routes if self.router.pin(ends, route)}
        changed |= {(dst, src, network) for src, dst, network in changed}
        if changed:
            self._reroute([key for key in self.queue_pairs if key[0] in changed])

    def set_circuit_rates(self, trunks: Sequence[Trunk]) -> None:
        """Give the GPUs' ports the rates of these trunks."""
        switches = self._fabric.switches
        assert switches
        rates_bps = {switches.hop(*port): switches.rate_bps(trunk.width) for trunk in trunks for port in trunk.ports}
        if changed := {hop for hop, rate_bps in rates_bps.items() if self._circuit_rates_bps.get(hop) != rate_bps}:
            self._circuit_rates_bps |= rates_bps
            self._refresh(changed)
            self._reroute([key for key, each in self.queue_pairs.items() if changed & set(each.paths.routes[0])])

    def join(self, circuits: Iterable[tuple[int, int | None]]) -> None:
        """Join each hop into a circuit switch to a hop out of it, or to none. Until then it reaches them all."""
        for near, far in circuits:
            self.ports[near].wire.switched = True
            self.ports[near].wire.joined = None if far is None else self.ports[far]

    def _reroute(self, keys: Sequence[tuple[Ends, int]]) -> None:
        for key in keys:
            self.queue_pairs[key].reroute(self._paths(*key))

    def _refresh(self, hops: Iterable[int]) -> None:
        for hop in hops:
            port = self.ports[hop]
            properties = self._fabric.properties(hop)
            if hop in self._circuit_rates_bps:
                properties = replace(properties, rate_bps=self._circuit_rates_bps[hop])
            properties = self._conditions.properties(hop, properties)
            wire = port.wire
            if properties.rate_bps:  # a link that has lost all its wavelengths is cut
                port.set_rate(properties.rate_bps * (self._config.wire_ratio if port.ethernet else 1))
            wire.delay_ps = round(properties.delay_s * 1e12)
            wire.jitter_ps = round(properties.jitter_s * 1e12)
            wire.loss = properties.loss
            wire.cut = properties.cut
