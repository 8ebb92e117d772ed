"""Finds the messages that are sent in slices: for a window that credit reopens, or so that they end together.

The emulation's ranks and the simulations send the same slices.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from math import ceil, inf
from types import MappingProxyType
from typing import NamedTuple

from stepwire.emulator.faults.effects import Effect, lasting_conditions, outage_s
from stepwire.emulator.graph.fabric import LinkRole
from stepwire.testbed.scenario.messages.credit_slices import Queued, Window, credit_slices
from stepwire.testbed.scenario.messages.paths import Paths, RoutePath
from stepwire.workloads.actions.expansion import Action, Message, call_of, expand
from stepwire.workloads.plan.tasks import Collective, ConnectionLimit, Plan, Slice

# A slot's sending time adds to each round trip. A window has as few slots as keep that small.
_SLOT_LOSS = 0.0125
_MAX_SLOTS = 64
_NCCL_SLOTS = 8
_UNEVEN = 2  # connections that share a link are not all busy at once, so each may get this many times its share
_TURNS_FOR_MESSAGES = 32  # the most into which a message is cut so that other messages can pass it
_TURNS_FOR_CREDITS = 1024
_CREDITS_TURN = 0.05  # of a round trip: the longest that a credit should wait at a port
_TAIL_SHARE = 1 / 64
_INSIDE_A_SERVER = LinkRole.SCALE_UP, LinkRole.PCIE
Slices = dict[str, tuple[Slice, ...]]  # by flow


class Connection(NamedTuple):
    src: int
    dst: int
    stream: int
    channel: int


Use = tuple[Connection, int]  # a connection, and a task that sends on it
# For each use whose messages others must pass: its slices' size, as a multiple of its limit's `turn_bytes`.
Overtaken = Mapping[Use, float]
NONE_OVERTAKEN: Overtaken = MappingProxyType({})


class _Sent(NamedTuple):
    task: int
    message: Message
    path: RoutePath
    limit: ConnectionLimit


def turn_for_messages(limit: ConnectionLimit, size_bytes: float) -> float:
    """The bytes that a long message sends before a shorter one, which came to their port later, gets its turn."""
    return max(limit.turn_bytes, size_bytes / _TURNS_FOR_MESSAGES)


def shortest_turn(size_bytes: float) -> float:
    """The same for a credit, however soon it is needed."""
    return size_bytes / _TURNS_FOR_CREDITS


def credits_patience(slice_bytes: int, path: RoutePath) -> float:
    """The bytes behind which the credit for a slice can wait without slowing its connection."""
    return max(slice_bytes, _CREDITS_TURN * _round_trip_s(path) / path.byte_s)


def _slots(window_bytes: float, rate: float, round_trip_s: float) -> int:
    """`rate` is what the links allow, in bytes a second."""
    ideal_s = max(round_trip_s, window_bytes / rate)
    return min(ceil(window_bytes / rate / ((1 + _SLOT_LOSS) * ideal_s - round_trip_s)), _MAX_SLOTS)


def _round_trip_s(path: RoutePath) -> float:
    """Without the time to store frames, so that the slices are the same at every scale."""
    return 2 * (path.delay_s - path.storing_s)


def _ends_together(task: Collective) -> bool:
    """A merged call's flows stand for many, so their order says nothing."""
    if task.calls > 1 or task.groups.largest < 2 or task.op == "send":
        return False
    return call_of(task, max(task.groups.members, key=len))[0].together


class Slicer:
    def __init__(
        self,
        plan: Plan,
        programs: Mapping[int, Sequence[Action]],
        paths: Paths,
        effects: Sequence[Effect],
        overtaken: Overtaken,
    ) -> None:
        """The messages of an `overtaken` use are cut even where their window does not slow them."""
        self._plan = plan
        self._programs = programs
        self._paths = paths
        self._lasting = lasting_conditions(effects)
        self._cut_links = {link for effect in effects if effect.cut for link in effect.links}
        self._shortest_outage_s = min((outage_s(effect, effects) for effect in effects if effect.cut), default=inf)
        self._least_rate_factor = min((effect.rate_factor or 1 for effect in effects), default=1)
        self._faster_links = {link for effect in effects if (effect.rate_factor or 1) > 1 for link in effect.links}
        self._longest_delays_s: defaultdict[int, float] = defaultdict(float)
        for effect in effects:
            for link in effect.links:
                self._longest_delays_s[link] = max(self._longest_delays_s[link], effect.delay_s or 0.0)
        self._sent: defaultdict[Connection, list[_Sent]] = defaultdict(list)
        for connection, sent in self._credited():
            self._sent[connection].append(sent)
        self.windows = self._letting_others_pass(overtaken) | self._holding_back()

    @classmethod
    def of(cls, plan: Plan, paths: Paths, effects: Sequence[Effect], overtaken: Overtaken = NONE_OVERTAKEN) -> "Slicer":
        needed = any(task.limit or _ends_together(task) for task, _ in plan.distinct_collectives)
        return cls(plan, {node: expand(plan, node) for node in plan.nodes} if needed else {}, paths, effects, overtaken)

    def _credited(self) -> Iterator[tuple[Connection, _Sent]]:
        """Each message between servers whose receiver gives credit."""
        limits = {
            index: task.limit
            for index, task in enumerate(self._plan.tasks)
            if isinstance(task, Collective) and task.limit and not task.limit.is_tcps_own
        }
        if limits:
            for src, program in self._programs.items():
                for action in program:
                    if action.task in limits:
                        for message in action.sends:
                            path = self._paths.of(action.task, src, message.peer, message.number)
                            if path.leaves_server and not message.is_signal:
                                connection = Connection(
                                    src, message.peer, self._plan.tasks[action.task].stream, message.channel
                                )
                                yield connection, _Sent(action.task, message, path, limits[action.task])

    def _longest_round_trip_s(self, path: RoutePath) -> float:
        if not self._longest_delays_s:
            return _round_trip_s(path)
        own = self._paths.fabric.properties
        added_s = sum(max(self._longest_delays_s[hop >> 1] - own(hop).delay_s, 0) for hop in path.hops)
        return _round_trip_s(path) + 2 * added_s

    def _may_be_cut(self, path: RoutePath) -> bool:
        return bool(self._cut_links) and any(hop >> 1 in self._cut_links for hop in path.hops)

    def _may_outlast_a_cut(self, limit: ConnectionLimit, path: RoutePath, rate: float) -> bool:
        """Then the slots that are free when the cut begins decide whether the connection needs a time-out."""
        slowest_rate = rate * min(self._least_rate_factor, 1) / _UNEVEN
        return self._may_be_cut(path) and self._shortest_outage_s * slowest_rate < limit.window_bytes

    def _suspects(self) -> Iterator[tuple[Connection, _Sent]]:
        """Messages that could fill their window if they had their path to themselves."""
        for connection, listed in self._sent.items():
            total_bytes = sum(sent.message.size_bytes for sent in listed)
            for sent in listed:
                if sent.limit.window_bytes < total_bytes:
                    filled_s = sent.limit.window_bytes * sent.path.byte_s
                    if filled_s < self._longest_round_trip_s(sent.path) or self._may_be_cut(sent.path):
                        yield connection, sent

    def _lasting_rate_bps(self, hop: int) -> float:
        return self._lasting.properties(hop, self._paths.fabric.properties(hop)).rate_bps

    def _holding_back(self) -> dict[Use, Window]:
        """A window that holds what its connection can send in a round trip changes nothing, unless a link is cut."""
        suspects = {(connection, sent.task): sent for connection, sent in self._suspects()}
        sharers = Counter((sent.task, hop) for sent in suspects.values() for hop in sent.path.hops)
        windows = {}
        for key, (task, _, path, limit) in suspects.items():
            shares = [self._lasting_rate_bps(hop) / 8 / sharers[task, hop] for hop in path.hops]
            rate = min(*shares, 1 / path.byte_s)
            round_trip_s = self._longest_round_trip_s(path)
            if limit.window_bytes < _UNEVEN * rate * round_trip_s or self._may_be_cut(path):
                slots = max(_slots(limit.window_bytes, rate, each_s) for each_s in (_round_trip_s(path), round_trip_s))
                if self._may_outlast_a_cut(limit, path, rate):
                    slots = max(slots, _NCCL_SLOTS)
                windows[key] = Window(limit.window_bytes, limit.window_bytes / slots)
        return self._sharing_a_port_with({key: suspects[key].path for key in windows}) | windows

    def _sharing_a_port_with(self, held_back: Mapping[Use, RoutePath]) -> dict[Use, Window]:
        """The same calls' other connections on those links. Without their windows, they would fill the queues."""
        ports = {(task, hop) for (_, task), path in held_back.items() for hop in self._outside_servers(path)}
        tasks = {task for task, _ in ports}
        uses = {
            (connection, sent.task): sent
            for connection, listed in self._sent.items()
            for sent in listed
            if sent.task in tasks
        }
        return {
            use: Window(limit.window_bytes, limit.window_bytes / _NCCL_SLOTS)
            for use, (task, _, path, limit) in uses.items()
            if use not in held_back and any((task, hop) in ports for hop in self._outside_servers(path))
        }

    def _letting_others_pass(self, overtaken: Overtaken) -> dict[Use, Window]:
        return {
            (connection, sent.task): Window(inf, turns * sent.limit.turn_bytes)
            for (connection, task), turns in overtaken.items()
            for sent in self._sent[connection]
            if sent.task == task
        }

    @property
    def count(self) -> int:
        """About how many slices the windows make."""
        return sum(
            ceil(sent.message.size_bytes / window.slot_bytes)
            for connection in {connection for connection, _ in self.windows}
            for sent in self._sent[connection]
            if (window := self.windows.get((connection, sent.task)))
        )

    def _outside_servers(self, path: RoutePath) -> Iterator[int]:
        links = self._paths.fabric.links
        return (hop for hop in path.hops if links[hop >> 1].role not in _INSIDE_A_SERVER)

    def _nic_of(self, path: RoutePath) -> int | None:
        return next(self._outside_servers(path), None)

    def _queued(self, connection: Connection, sent: _Sent) -> Queued:
        nic = self._nic_of(sent.path) or 0
        byte_s = 0.0 if nic >> 1 in self._faster_links else 8 / self._paths.fabric.properties(nic).rate_bps
        return Queued(sent.task, sent.message.size_bytes, self.windows.get((connection, sent.task)), nic, byte_s)

    def credited_slices(self) -> Slices:
        """A connection keeps its order, so where some of its messages have a window, all are listed."""
        slices: Slices = {}
        for connection in {connection: None for connection, _ in self.windows}:
            listed = self._sent[connection]
            cut = credit_slices([self._queued(connection, sent) for sent in listed])
            slices |= {sent.message.flow_id: parts for sent, parts in zip(listed, cut, strict=True)}
        return slices

    def tails(self) -> Slices:
        """A port sends in order. Messages that share a NIC end together if each keeps its last bytes until the end."""
        patterns = {task.pattern for task, _ in self._plan.distinct_collectives if _ends_together(task)}
        if self._paths.fabric.switches or not patterns:
            return {}
        slices: Slices = {}
        credited = {connection for connection, _ in self.windows}
        for src, program in self._programs.items():
            for action in program:
                if len(action.sends) > 1:
                    task = self._plan.tasks[action.task]
                    if isinstance(task, Collective) and task.calls == 1 and task.pattern in patterns:
                        free = (
                            m for m in action.sends if Connection(src, m.peer, task.stream, m.channel) not in credited
                        )
                        for message in self._sharing_a_nic(src, [each for each in free if each.size_bytes > 1]):
                            cut = message.size_bytes - max(round(message.size_bytes * _TAIL_SHARE), 1)
                            slices[message.flow_id] = Slice(0, cut), Slice(cut, message.size_bytes, is_tail=True)
        return slices

    def _sharing_a_nic(self, src: int, messages: Sequence[Message]) -> list[Message]:
        nics = [self._nic_of(self._paths[src, message.peer]) for message in messages]
        counts = Counter(nics)
        return [message for message, nic in zip(messages, nics, strict=True) if nic is not None and counts[nic] > 1]

    def slices(self, time_factor: float) -> Slices:
        """For a run whose clock is so many times slower."""
        listed = (self.tails() | self.credited_slices()).items()
        return {key: tuple(part._replace(nic_s=part.nic_s * time_factor) for part in each) for key, each in listed}
