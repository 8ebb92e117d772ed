"""The messages between ranks and their supervisor. They travel over Unix sockets, never over the fabric.

Times are readings of the monotonic clock, which all ranks share.
"""

from collections.abc import Mapping
from typing import NamedTuple

UNCOPIED_BYTES = 2**22  # a socket always has room for a message up to this size, so a rank sends it without a copy


class Sent(NamedTuple):
    flow_id: str
    at_s: float


class Released(NamedTuple):
    """A message that waited for its circuit has left."""

    flow_id: str
    at_s: float


class Arrived(NamedTuple):
    flow_id: str
    src: int
    at_s: float
    tag: int
    size_bytes: int


class Ran(NamedTuple):
    task: int
    start_s: float
    end_s: float


Event = Sent | Released | Arrived | Ran


class CircuitAccess(NamedTuple):
    """Which flows wait for circuits or take the packet network. By default, everything is sent at once."""

    held: frozenset[str] = frozenset()  # flows that wait for `Release`
    by_packet: frozenset[str] = frozenset()  # flows that take the second interface
    announced: frozenset[int] = frozenset()  # tasks for which ranks say `Reached`
    lanes: Mapping[str, int] = {}  # flows that take another connection to their peer than the first


class Reached(NamedTuple):
    task: int
    at_s: float


class Wanted(NamedTuple):
    flow_id: str
    at_s: float


class Delivered(NamedTuple):
    flow_id: str
    at_s: float


CircuitNews = Reached | Wanted | Delivered  # told at once, unlike events


class Release(NamedTuple):
    flow_id: str
    due_s: float


class Here(NamedTuple):
    """A rank has reached a task that `meets`. Once its whole group has, the supervisor tells them all."""

    task: int
    group: tuple[int, ...]


class Order(NamedTuple):
    """To a rank: call this method of `Rank`, and answer with `Done`."""

    method: str
    arguments: tuple[object, ...] = ()


class Done(NamedTuple):
    result: object


class Failed(NamedTuple):
    error: str


class Ping(NamedTuple):
    pass


class Status(NamedTuple):
    """The answer to a ping. A rank also sends one before each `Done`."""

    events: list[Event]
    working: bool  # computing, so silence on the network is no stall
    waiting_for: list[int]  # ranks


class Put(NamedTuple):
    """An entry in gloo's rendezvous store, which the supervisor keeps. The answer to `Get` is a `Put`."""

    key: str
    value: bytes


class Get(NamedTuple):
    key: str


class Timing(NamedTuple):
    """One rank's iteration, and how promptly the machine let it react."""

    start_s: float
    end_s: float
    reaction_s: float  # mean time to act on a message, waiting for a core included
    worst_reaction_s: float  # to a message, a deadline or the start
    wake_s: float  # how long gloo's threads waited for a core, each time they had work
    compute_late_s: float  # by how much compute overran its deadlines, in all
    loss: float | None = None


class ScriptError(Exception):
    """A user's script failed. The message is the traceback that the script would have printed."""
