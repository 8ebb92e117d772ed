"""The types in which collective algorithms are written: as steps for one rank, and as rounds for the whole group.

Ranks are named by their position in the group. Each has one working buffer of bytes. A collective's input and
output share its first `size` bytes, cut into one piece for each position; only all-to-all writes beyond them.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate, pairwise, repeat
from typing import NamedTuple

from stepwire.workloads.plan.grid import Grid, GridLevel
from stepwire.workloads.plan.tasks import ConnectionLimit, Op, Skew

Span = tuple[int, int]
REDUCTIONS: tuple[Op, ...] = ("all_reduce", "reduce_scatter", "all_gather")


@dataclass(frozen=True, slots=True)
class Call:
    """One collective on one group, as an algorithm sees it."""

    op: Op
    ranks: int
    size: int
    grid: Grid = field(default_factory=Grid, repr=False)
    skew: Skew | None = None

    @property
    def levels(self) -> tuple[GridLevel, ...]:
        return self.grid.levels

    def along(self, level: int, position: int) -> list[int]:
        """The positions that differ from this one only in one level, itself among them."""
        return [self.grid.moved(level, position, place) for place in range(self.levels[level].size)]

    def piece(self, position: int) -> Span:
        position %= self.ranks
        return self.pieces(position, position + 1)

    def pieces(self, first: int, stop: int) -> Span:
        return first * self.size // self.ranks, stop * self.size // self.ranks

    def outbox(self, me: int, receiver: int) -> Span:
        """The span that `me` sends to `receiver` in an all-to-all."""
        if self.skew is None:
            return self.piece(receiver)
        start, stop = self.skew.starts[me][receiver : receiver + 2]
        return round(self.size * start / self.ranks), round(self.size * stop / self.ranks)

    def inboxes(self, me: int) -> list[Span]:
        """The span into which `me` receives from each position in an all-to-all. They follow all its outboxes."""
        spans = (self.outbox(sender, me) for sender in range(self.ranks))
        ends = accumulate((stop - start for start, stop in spans), initial=self.outbox(me, self.ranks - 1)[1])
        return list(pairwise(ends))

    @property
    def passes(self) -> tuple[Op, ...]:
        """An all-reduce is a reduce-scatter and then an all-gather."""
        return ("reduce_scatter", "all_gather") if self.op == "all_reduce" else (self.op,)


class Transfer(NamedTuple):
    """One end of a message. The nth send to a peer meets that peer's nth receive from the sender."""

    peer: int
    span: Span
    reduce: bool = False  # add what arrives to the span, instead of replacing it


class Copy(NamedTuple):
    """Bytes that must arrive unchanged."""

    sender: int
    source: Span
    target: Span


class ChunkPass(NamedTuple):
    """One pass of one chunk over one level."""

    chunk: int
    level: str
    op: Op


class Step(NamedTuple):
    """A step starts its sends, and ends once its receives have arrived and been applied."""

    sends: tuple[Transfer, ...] = ()
    receives: tuple[Transfer, ...] = ()
    after: tuple[int, ...] | None = None  # earlier steps that must end first; by default, the one before
    stage: ChunkPass | None = None
    channel: int = 0  # messages meet their receives in order within each channel


class PipelineSlot(NamedTuple):
    """A round's place in a pipeline. Each port sends its rounds in the order listed, without waiting for arrivals."""

    after: int | None  # the round whose arrival it needs
    port: str
    level: int


@dataclass(frozen=True)
class Rounds:
    """`count` identical rounds, in each of which position p sends `size` bytes to each of `peers(p)`."""

    peers: Callable[[int], Iterable[int]]
    size: float
    count: int = 1
    window: int = 1  # rounds under way at once
    lanes: int = 1  # equal shares of each round on one port, which do not wait for each other
    limit: ConnectionLimit | None = None  # on each of a position's messages that leaves its server
    depth: int = 1  # ranks that pass each message on, one after another
    # How many rounds' sending time the first message spends on the links of all those ranks. By default, one at each.
    fill_rounds: float | None = None
    fill_delays: float | None = None  # the same, for the longest path's delay
    handshake: bool = False  # data leaves only once the receiver's "ready" has arrived
    rotates: bool = False  # every position does the same, shifted
    shares: Callable[[int], Iterable[float]] | None = None  # of `size`, for each peer, where they differ
    turn: PipelineSlot | None = None  # by default, rounds start when those before them have ended

    def messages(self, position: int) -> Iterator[tuple[int, float]]:
        """Each peer, with its share of `size`."""
        return zip(self.peers(position), self.shares(position) if self.shares else repeat(1.0), strict=False)


def shift(by: int, ranks: int) -> Callable[[int], Iterable[int]]:
    return lambda position: ((position + by) % ranks,)


def others(ranks: int) -> Callable[[int], Iterable[int]]:
    """Every other position, starting with the next, so that the ranks do not all send to the same peer first."""
    return lambda position: ((position + by) % ranks for by in range(1, ranks))


@dataclass(frozen=True)
class Algorithm:
    """A collective algorithm. `steps` and `rounds` are pure, and are called only for groups of two or more."""

    ops: tuple[Op, ...]
    steps: Callable[[Call, int], list[Step]]
    rounds: Callable[[Call], list[Rounds]]
    native: bool = False  # the ranks call gloo's own collective; the functions only describe it to the models
    parts: int = 1  # into which it cuts each piece
    # The spans of the caller's buffer, in the order in which the steps expect them. By default it is as it was.
    layout: Callable[[Call], list[Span]] | None = None
    wire_ratio: float = 1.0  # bytes sent for each byte of the caller's, where a protocol adds flags
    together: bool = False  # a step's messages that share a NIC end together, as on an RDMA NIC's queue pairs
    switches: int = 0  # how many of the positions beyond the group's it uses
    copies: Callable[[Call, int], list[Copy]] | None = None  # a position's result, where it is not the operation's
    # For a ring: the positions in so many servers at each end, and a ring of those alone with so many steps a pass.
    shortened: "Callable[[int, int], tuple[list[int], Algorithm]] | None" = None


class Method(NamedTuple):
    """An algorithm that was made for one group, with that group's grid."""

    algorithm: Algorithm
    grid: Grid


class LibraryCall(NamedTuple):
    """What a library makes of one call."""

    algorithm: Algorithm
    wait_s: float = 0.0  # its own time, beyond the time that its messages take
    picked: str = ""
    limit: ConnectionLimit | None = None
    # Where a send blocks: whether it needs its receiver's word to leave, and whether it outlasts its sender's buffers.
    awaits_ready: bool = True
    awaits_receipt: bool = True
    meets: bool = False  # it waits for its receiver, whose word was sent ahead
