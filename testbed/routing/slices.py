"""Cuts messages into slices: for a window that credit reopens, or so that a step's messages end together.

The emulation's ranks and the simulations send the same slices.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import pairwise
from math import ceil, inf
from typing import NamedTuple

from stepwire.emulator.faults.effects import Effect
from stepwire.emulator.graph.fabric import LinkRole
from stepwire.testbed.routing.paths import Paths, RoutePath
from stepwire.workloads.actions.expansion import Action, Message, call_of, expand
from stepwire.workloads.plan.tasks import Collective, ConnectionLimit, Plan, Slice

# A slot's sending time adds to each round trip. A window has as few slots as keep that small.
_SLOT_LOSS, _MAX_SLOTS = 0.0125, 64
_ROUNDING = 0.02  # of a slot, which scaled sizes may be out by
_UNEVEN = 2  # connections that share a link are not all busy at once, so each may get this many times its share
_LEAST_QUEUED = 1 / 16  # of a message that its window does not slow, so that it needs few slices
_TAIL_SHARE, _LEAST_TAIL_BYTES = 1 / 64, 1
_INSIDE_A_SERVER = LinkRole.SCALE_UP, LinkRole.PCIE


class _Sent(NamedTuple):
    task: int
    message: Message
    path: RoutePath
    nic: int  # the hop by which it leaves its server
    nic_byte_s: float  # 0 where an event may change it


class Connection(NamedTuple):
    src: int
    dst: int
    stream: int
    channel: int


class Window(NamedTuple):
    size_bytes: float
    slots: int

    @property
    def slot_bytes(self) -> float:
        return self.size_bytes / self.slots


def queued_at_once(limit: ConnectionLimit, size_bytes: float) -> float:
    """How much of a message stands before one that comes to its sender's port later."""
    return inf if limit.is_tcps_own else max(limit.window_bytes, _LEAST_QUEUED * size_bytes)


def _slots(window_bytes: float, rate: float, round_trip_s: float) -> int:
    """`rate` is what the links allow, in bytes a second."""
    ideal_s = max(round_trip_s, window_bytes / rate)
    return min(ceil(window_bytes / rate / ((1 + _SLOT_LOSS) * ideal_s - round_trip_s)), _MAX_SLOTS)


def _cuts(sent: Sequence[_Sent], window: Window) -> Iterator[list[int]]:
    """Where each message's slices begin and end. Slots run on from one message of a task to the next."""
    filled, task, slack = 0.0, -1, _ROUNDING * window.slot_bytes
    for each in sent:
        filled, task, size = filled if each.task == task else 0.0, each.task, each.message.size_bytes
        slots = ceil((filled + size - slack) / window.slot_bytes)
        inner = {round(slot * window.slot_bytes - filled) for slot in range(1, slots)}
        yield [0, *sorted(cut for cut in inner if 0 < cut < size), size]
        filled = (filled + size + slack) % window.slot_bytes - slack


def with_credits(sent: Sequence[_Sent], window: Window) -> dict[str, tuple[Slice, ...]]:
    """One connection's slices. A slice returns credit only if some later one would not fit without it."""
    spans = [(each, *span) for each, cuts in zip(sent, _cuts(sent, window), strict=True) for span in pairwise(cuts)]
    in_flight, held_bytes, crediting, needed = deque[int](), 0, set[int](), []
    for number, (_, start, stop) in enumerate(spans):
        held_bytes += stop - start
        awaited = None
        while in_flight and held_bytes > window.size_bytes + 2 * _ROUNDING * window.slot_bytes + 1:
            awaited = in_flight.popleft()
            held_bytes -= spans[awaited][2] - spans[awaited][1]
        if awaited is not None:
            crediting.add(awaited)
        in_flight.append(number)
        needed.append(len(crediting))
    slices = defaultdict[str, list[Slice]](list)
    for number, (each, start, stop) in enumerate(spans):
        part = Slice(
            start, stop, needed[number], number in crediting, nic=each.nic, nic_s=(stop - start) * each.nic_byte_s
        )
        slices[each.message.flow_id].append(part)
    return {flow_id: tuple(each) for flow_id, each in slices.items()}


class Slicer:
    def __init__(
        self,
        plan: Plan,
        programs: Mapping[int, Sequence[Action]],
        paths: Paths,
        effects: Sequence[Effect],
        overtaken: Collection[Connection],
    ) -> None:
        self._plan, self._programs, self._paths = plan, programs, paths
        self._cut_links = {link for effect in effects if effect.cut for link in effect.links}
        self._faster_links = {link for effect in effects if (effect.rate_factor or 1) > 1 for link in effect.links}
        self._longest_delays_s = defaultdict[int, float](float)
        for effect in effects:
            for link in effect.links:
                self._longest_delays_s[link] = max(self._longest_delays_s[link], effect.delay_s or 0.0)
        self._sent, self.windows = self._find_windows()
        for connection in (each for each in overtaken if each not in self.windows):
            self.windows[connection] = self._to_let_others_pass(self._sent[connection])

    @classmethod
    def of(
        cls, plan: Plan, paths: Paths, effects: Sequence[Effect], overtaken: Collection[Connection] = ()
    ) -> "Slicer":
        needed = any(task.limit or _ends_together(task) for task, _ in plan.distinct_collectives)
        return cls(plan, {node: expand(plan, node) for node in plan.nodes} if needed else {}, paths, effects, overtaken)

    def _longest_round_trip_s(self, path: RoutePath) -> float:
        if not self._longest_delays_s:
            return 2 * path.delay_s
        own = self._paths.fabric.properties
        added_s = sum(max(self._longest_delays_s[hop >> 1] - own(hop).delay_s, 0) for hop in path.hops)
        return 2 * (path.delay_s + added_s)

    def _nic_of(self, path: RoutePath) -> tuple[int, float]:
        links = self._paths.fabric.links
        nic = next((hop for hop in path.hops if links[hop >> 1].role not in _INSIDE_A_SERVER), path.hops[0])
        return nic, 0.0 if nic >> 1 in self._faster_links else 8 / links[nic >> 1].properties.rate_bps

    def _may_be_cut(self, path: RoutePath) -> bool:
        return bool(self._cut_links) and any(hop >> 1 in self._cut_links for hop in path.hops)

    def _credited(self) -> Iterator[tuple[Connection, _Sent, float]]:
        """Each message between servers whose receiver gives credit, and its window."""
        for src, program in self._programs.items():
            for action in program:
                task = self._plan.tasks[action.task]
                if isinstance(task, Collective) and task.limit and not task.limit.is_tcps_own:
                    for message in action.sends:
                        path = self._paths.of(action.task, src, message.peer, message.number)
                        if path.leaves_server and not message.is_signal:
                            connection = Connection(src, message.peer, task.stream, message.channel)
                            yield (
                                connection,
                                _Sent(action.task, message, path, *self._nic_of(path)),
                                task.limit.window_bytes,
                            )

    def _find_windows(self) -> tuple[dict[Connection, list[_Sent]], dict[Connection, Window]]:
        """A window that holds what its connection can send in a round trip changes nothing, unless a link is cut."""
        sent = defaultdict[Connection, list[_Sent]](list)
        suspects: dict[tuple[Connection, int], tuple[RoutePath, float]] = {}
        for connection, each, window_bytes in self._credited():
            sent[connection].append(each)
            if window_bytes * each.path.byte_s < self._longest_round_trip_s(each.path) or self._may_be_cut(each.path):
                suspects[connection, each.task] = each.path, window_bytes
        sharers = Counter((task, hop) for (_, task), (path, _) in suspects.items() for hop in path.hops)
        windows: dict[Connection, Window] = {}
        for (connection, task), (path, window_bytes) in suspects.items():
            shares = (self._paths.fabric.properties(hop).rate_bps / 8 / sharers[task, hop] for hop in path.hops)
            rate, round_trip_s = min(*shares, 1 / path.byte_s), self._longest_round_trip_s(path)
            if window_bytes < _UNEVEN * rate * round_trip_s or self._may_be_cut(path):
                slots = max(_slots(window_bytes, rate, each_s) for each_s in (2 * path.delay_s, round_trip_s))
                window = Window(window_bytes, slots)
                windows[connection] = max(windows.get(connection, window), window)
        filled = (
            each for each in windows.items() if sum(s.message.size_bytes for s in sent[each[0]]) > each[1].size_bytes
        )
        return sent, dict(filled)

    def _to_let_others_pass(self, sent: Sequence[_Sent]) -> Window:
        largest = max(sent, key=lambda each: each.message.size_bytes)
        task = self._plan.tasks[largest.task]
        assert isinstance(task, Collective) and task.limit
        return Window(queued_at_once(task.limit, largest.message.size_bytes), slots=2)

    @property
    def count(self) -> int:
        """About how many slices the windows make."""
        slots = ((self._sent[connection], window.slot_bytes) for connection, window in self.windows.items())
        return sum(ceil(each.message.size_bytes / slot_bytes) for sent, slot_bytes in slots for each in sent)

    def credited_slices(self) -> dict[str, tuple[Slice, ...]]:
        each = (with_credits(self._sent[connection], window) for connection, window in self.windows.items())
        return {flow_id: slices for by_flow in each for flow_id, slices in by_flow.items()}

    def tails(self) -> dict[str, tuple[Slice, ...]]:
        """A port sends in order. Messages that share a NIC end together if each keeps its last bytes until the end."""
        if self._paths.fabric.switches:
            return {}
        together = {
            index
            for index, task in enumerate(self._plan.tasks)
            if isinstance(task, Collective) and _ends_together(task)
        }
        slices: dict[str, tuple[Slice, ...]] = {}
        for src, program in self._programs.items() if together else ():
            for action in (action for action in program if action.task in together):
                for messages in self._sharing_a_nic(src, action):
                    for message in messages:
                        cut = message.size_bytes - max(round(message.size_bytes * _TAIL_SHARE), _LEAST_TAIL_BYTES)
                        slices[message.flow_id] = Slice(0, cut), Slice(cut, message.size_bytes, is_tail=True)
        return slices

    def _sharing_a_nic(self, src: int, action: Action) -> list[list[Message]]:
        links, by_nic = self._paths.fabric.links, defaultdict[int, list[Message]](list)
        stream = self._plan.tasks[action.task].stream
        for message in action.sends:
            has_window = Connection(src, message.peer, stream, message.channel) in self.windows
            hops = self._paths[src, message.peer].hops
            nic = next((hop for hop in hops if links[hop >> 1].role is not LinkRole.SCALE_UP), None)
            if nic is not None and not has_window and message.size_bytes > _LEAST_TAIL_BYTES:
                by_nic[nic].append(message)
        return [messages for messages in by_nic.values() if len(messages) > 1]

    def slices(self, time_factor: float) -> dict[str, tuple[Slice, ...]]:
        """For a run whose clock is so many times slower."""
        listed = (self.tails() | self.credited_slices()).items()
        return {key: tuple(part._replace(nic_s=part.nic_s * time_factor) for part in each) for key, each in listed}


def _ends_together(task: Collective) -> bool:
    """A merged call's flows stand for many, so their order says nothing."""
    return task.calls == 1 and task.groups.largest > 1 and call_of(task, max(task.groups.members, key=len))[0].together
