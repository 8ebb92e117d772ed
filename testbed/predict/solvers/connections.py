"""What lies between a simulation's ranks and its links: each connection's window and rate.

A connection's slices and credits cross the links as the emulation's do. Where those would be too many, and for TCP's
own window, a message crosses whole and arrives no sooner than its window allows.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from stepwire.testbed.predict.solvers.clock import Clock
from stepwire.testbed.predict.solvers.fluids import LinkModel, ModelledFlow
from stepwire.testbed.scenario.messages.paths import Paths
from stepwire.testbed.scenario.messages.slices import credits_patience
from stepwire.workloads.actions.credits import CreditedSends, NicTurns
from stepwire.workloads.plan.tasks import ConnectionLimit, Slice


@dataclass
class _Pace:
    """A connection's past, as the times by which its window and its rate would have let all of that go."""

    window_free_s: float = 0.0
    rate_free_s: float = 0.0

    def last_byte_s(self, flow: ModelledFlow, limit: ConnectionLimit, round_trip_s: float, now_s: float) -> float:
        windows = flow.size_bytes / limit.window_bytes
        byte_s = max(flow.path.byte_s, 8 / limit.rate_bps)
        waits = limit.round_trips(flow.size_bytes)
        from_a_whole_window_s = now_s + waits * round_trip_s + (windows - waits) * limit.window_bytes * byte_s
        behind_others_s = self.window_free_s + (windows - 1) * round_trip_s if self.window_free_s > now_s else 0.0
        self.window_free_s = max(self.window_free_s, now_s) + windows * round_trip_s
        self.rate_free_s = max(self.rate_free_s, now_s) + 8 * flow.size_bytes / limit.rate_bps
        return max(from_a_whole_window_s, behind_others_s, self.rate_free_s)


class Connections:
    def __init__(
        self,
        paths: Paths,
        clock: Clock,
        slices: Mapping[str, Sequence[Slice]],
        paces_credit: bool,
        header_bytes: int,
        arrive: Callable[[ModelledFlow], None],
    ) -> None:
        """With `paces_credit`, `slices` leaves out those of windows."""
        self._paths = paths
        self._clock = clock
        self._slices = slices
        self._arrive = arrive
        self._paces_credit = paces_credit
        self._header_bytes = header_bytes

    def begin(self, links: LinkModel) -> None:
        """At the start of each iteration."""
        self._links = links
        self._origin_s = self._clock.now_s
        self._credited: dict[object, CreditedSends] = defaultdict(CreditedSends)
        self._paces: dict[object, _Pace] = defaultdict(_Pace)
        self._nics: dict[int, NicTurns] = defaultdict(NicTurns)
        self._tails: list[ModelledFlow] = []
        self._on_landing: dict[ModelledFlow, Callable[[], None]] = {}
        self._slices_left: dict[ModelledFlow, int] = {}
        self.transfers: dict[ModelledFlow, list[ModelledFlow]] = {}  # for a message that was cut: slices and credits

    def send(self, flow: ModelledFlow) -> None:
        limit = flow.limit if flow.path.leaves_server else None
        if limit and (limit.is_tcps_own or self._paces_credit):
            self._pace(flow, limit)
        if (slices := self._slices.get(flow.flow_id)) is None:
            self._links.send(flow)
            return
        self.transfers[flow] = []
        self._slices_left[flow] = len(slices)
        for part in slices:
            piece = flow.piece(f"{flow.flow_id}#{part.start}", part.stop - part.start + self._header_bytes)
            self._on_landing[piece] = partial(self._slice_landed, flow, piece, part)
            self.transfers[flow].append(piece)
            if part.is_tail:
                self._tails.append(piece)
            else:
                self._credited[flow.connection].offer(part.credits_needed, partial(self._in_its_turn, piece, part))

    def send_tails(self) -> None:
        """Once an action has handed over all its messages."""
        for tail in self._tails:
            self._put_on_links(tail)
        self._tails.clear()

    def _in_its_turn(self, piece: ModelledFlow, part: Slice) -> None:
        if part.nic < 0:
            self._put_on_links(piece)
            return
        nic = self._nics[part.nic]
        is_served = nic.is_busy
        nic.add(piece.connection, part.nic_s, partial(self._put_on_links, piece), self._clock.now_s)
        if not is_served:
            self._clock.at(nic.next_turn_s, self._serve, nic)

    def _serve(self, nic: NicTurns) -> None:
        nic.send_next()
        if nic.is_busy:
            self._clock.at(nic.next_turn_s, self._serve, nic)

    def _put_on_links(self, piece: ModelledFlow) -> None:
        piece.start_s = self._clock.now_s - self._origin_s
        piece.handed_over_s = piece.start_s
        self._links.send(piece)

    def _pace(self, flow: ModelledFlow, limit: ConnectionLimit) -> None:
        delay_s = self._links.delay_s(flow.path)
        pace = self._paces[(flow.src, flow.dst) if limit.is_tcps_own else flow.connection]
        flow.earliest_s = pace.last_byte_s(flow, limit, 2 * delay_s, self._clock.now_s) + delay_s

    def landed(self, flow: ModelledFlow) -> None:
        """A message, a slice or a credit has crossed its last link."""
        if then := self._on_landing.pop(flow, None):
            flow.end_s = self._clock.now_s - self._origin_s
            then()
        else:
            self._deliver(flow)

    def _deliver(self, flow: ModelledFlow) -> None:
        if flow.earliest_s > self._clock.now_s:
            self._clock.at(flow.earliest_s, self._arrive, flow)
        else:
            self._arrive(flow)

    def _slice_landed(self, flow: ModelledFlow, piece: ModelledFlow, part: Slice) -> None:
        if part.returns_credit:
            back = self._paths.back(flow.task, flow.src, flow.dst, flow.number)
            credit = flow.piece(piece.flow_id, 1 + self._header_bytes, back)
            credit.patience_bytes = credits_patience(piece.size_bytes, back)
            self._on_landing[credit] = self._credited[flow.connection].credit
            self.transfers[flow].append(credit)
            self._put_on_links(credit)
        self._slices_left[flow] -= 1
        if not self._slices_left[flow]:
            flow.hops = piece.hops
            self._deliver(flow)
