"""One first-in, first-out queue of fluids. It is a row of parcels, in each of which streams are evenly mixed."""

from collections import deque
from itertools import islice
from math import inf
from typing import Any

from stepwire.emulator.graph.fabric import Route

CLOSE = 1e-9

_FEWEST_TURNS = 4  # a shorter message is not worth cutting


class Stream:
    """A flow, or what was left of it when its route changed, or a background flow."""

    def __init__(self, route: Route, flow: Any = None, size: float = inf) -> None:
        self.route = route
        self.flow = flow
        self.size = size
        self.source: object = None  # messages of one source keep their order
        # At its sender's port, a smaller message may go first after this many of its bytes, and a credit sooner.
        self.turn = inf
        self.shortest_turn = inf
        self.patience = inf  # of a credit: the bytes that it is willing to wait for
        self.turn_taken = inf  # the shortest turn after which something did go first
        self.onward = {route[place - 1]: route[place] for place in range(1, len(route))}
        self.passed = dict.fromkeys(route, 0.0)  # bytes, by hop

    def turn_before(self, other: "Stream") -> float:
        return min(self.turn, max(other.patience, self.shortest_turn))


Rates = dict[Stream, float]
Change = tuple[Stream, float | None]  # a new rate, or None for its last byte


class Parcel:
    def __init__(self, mix: Rates, size: float) -> None:
        self.mix = mix  # in shares
        self.size = size
        self.last: list[Stream] = []  # those whose last byte is at its tail
        self.handed_over_s = -inf  # if it is a whole message of the node's own

    def gives_way_to(self, other: Stream) -> bool:
        if self.handed_over_s == -inf:
            return False
        own = self.last[0]
        return own.source != other.source and own.size > max(_FEWEST_TURNS * own.turn_before(other), other.size)


class FifoQueue:
    def __init__(self, hop: int, rate: float, delay_s: float) -> None:
        self.hop = hop
        self.rate = rate
        self.delay_s = delay_s
        self.inflow: Rates = {}
        self.outflow: Rates = {}
        self.parcels: deque[Parcel] = deque()
        self.growing: Parcel | None = None  # the last parcel, while the inflow feeds it
        self.in_rate = 0.0
        self.out_rate = 0.0
        self.updated_s = 0.0
        self.delivered_s = 0.0  # so that nothing overtakes when the delay shrinks
        self.empties_s = inf  # when the first parcel will have left, or infinity
        self.version = 0
        self.work = 0

    def advance(self, now_s: float) -> None:
        passed_s = now_s - self.updated_s
        self.updated_s = now_s
        if self.growing is not None:
            self.growing.size += self.in_rate * passed_s
        if self.parcels:
            first = self.parcels[0]
            first.size -= self.out_rate * passed_s
        for stream, rate in self.outflow.items():
            stream.passed[self.hop] += rate * passed_s

    def append(self, stream: Stream) -> None:
        """Add all of a stream at once."""
        parcel = Parcel({stream: 1.0}, stream.size)
        parcel.last.append(stream)
        parcel.handed_over_s = self.updated_s
        self.growing = None
        place = len(self.parcels)
        while place and self.parcels[place - 1].gives_way_to(stream):
            place -= 1
        if place < len(self.parcels):
            place = self._after_one_turn(place, stream)
        self.parcels.insert(place, parcel)

    def _after_one_turn(self, place: int, passing: Stream) -> int:
        """The place for a stream that passes the parcels from this place on.

        Only the parcel that is being sent has a turn to finish, and on average half of that is left.
        """
        for later in islice(self.parcels, place, None):
            stream = later.last[0]
            stream.turn_taken = min(stream.turn_taken, stream.turn_before(passing))
        if place > 0:
            return place
        rest = self.parcels[0]
        left = rest.last[0].turn_before(passing) / 2
        if rest.size > left:
            self.parcels.appendleft(Parcel(rest.mix, left))
            rest.size -= left
        return 1

    def feed(self, changes: list[Change]) -> None:
        self.growing = None
        for stream, rate in changes:
            if rate:
                self.inflow[stream] = rate
                continue
            self.inflow.pop(stream, None)
            if rate is None:
                self._tail().last.append(stream)

    def _tail(self) -> Parcel:
        """The parcel that a byte arriving now follows. It wins a tie with the node's rank, which must first react."""
        instant_s = self.updated_s * 1e-12
        for parcel in reversed(self.parcels):
            if parcel.handed_over_s < self.updated_s - instant_s and parcel.size > self.rate * instant_s:
                return parcel
        self.parcels.appendleft(Parcel({}, 0.0))
        return self.parcels[0]

    def clear(self) -> None:
        self.parcels.clear()
        self.growing = None

    def _drop_empty_parcels(self) -> list[Stream]:
        ended = []
        while self.parcels and self.rate:
            first = self.parcels[0]
            if first.size > self.rate * self.updated_s * 1e-12:
                break
            if first is self.growing:
                self.growing = None
            ended += self.parcels.popleft().last
        return ended

    def _new_outflow(self) -> Rates:
        self.empties_s = inf
        if not self.parcels:
            self.out_rate = self.in_rate
            return self.inflow.copy()
        self.out_rate = self.rate
        if not self.rate:
            return {}
        first = self.parcels[0]
        draining = self.rate - self.in_rate if first is self.growing else self.rate
        if draining > self.rate * CLOSE:
            self.empties_s = self.updated_s + first.size / draining
        return {stream: share * self.rate for stream, share in first.mix.items()}

    def serve(self) -> dict[int | None, list[Change]]:
        """Set the outflow from now on. Returns its changes by each stream's next hop, which is None at its end."""
        ended = self._drop_empty_parcels()
        total = 0.0
        for rate in self.inflow.values():
            total += rate
        self.in_rate = total
        self.version = self.version + 1
        if total and self.growing is None and (self.parcels or total > self.rate * (1 + CLOSE)):
            self.growing = Parcel({each: its / total for each, its in self.inflow.items()}, 0.0)
            self.parcels.append(self.growing)
        before = self.outflow
        self.outflow = self._new_outflow()
        self.work = len(before) + len(self.outflow) + len(self.inflow)
        self.delivered_s = max(self.updated_s + self.delay_s, self.delivered_s)
        by_hop: dict[int | None, list[Change]] = {}
        for stream in before:
            if stream not in self.outflow:
                self._pass_on(by_hop, stream, 0.0)
        for stream, rate in self.outflow.items():
            old = before.get(stream, 0.0)
            if abs(rate - old) > 1e-12 * max(rate, old):
                self._pass_on(by_hop, stream, rate)
        for stream in ended:
            self._pass_on(by_hop, stream, None)
        return by_hop

    def _pass_on(self, by_hop: dict[int | None, list[Change]], stream: Stream, rate: float | None) -> None:
        onward = stream.onward.get(self.hop)
        if onward is not None or rate is None:
            by_hop.setdefault(onward, []).append((stream, rate))
