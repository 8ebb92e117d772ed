"""The interface between a transport protocol and the rest of stepwire. `tcp.py` and `roce.py` implement it.

A `Transport` describes the scenario, in the scenario's units. Once a run's scale is known, it makes a `HostStack`,
which sets up and observes the emulated hosts.
"""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from typing import NamedTuple, Protocol

from stepwire.emulator.links.backend import MessageEnd
from stepwire.notices import Notice
from stepwire.results.network import TransportFacts


class TransportCounters(NamedTuple):
    """Totals over all GPUs."""

    received_packets: int
    retransmits: int
    closed_windows: int  # connections that should send at line rate, and at this moment cannot


class RunSizing(NamedTuple):
    """What the scale planner has worked out, for the hosts to be set up by."""

    byte_factor: int
    time_factor: float
    round_trip_s: float  # the longest that the plan should meet, with its queues; in the scenario's units
    window_bytes: int  # the most that one connection sends in an iteration
    tick_s: float  # of RoCE's NICs, in the scenario's units
    real_time: bool
    largest_frame_bytes: int
    tcp_window_bytes: float | None = None  # the most that a connection may have in flight, where sockets are real


class Acknowledgements(Protocol):
    """Tells whether the ranks still have data in flight. A circuit may be switched only when they have none."""

    def refresh(self) -> None:
        """Include the connections that the ranks have made since the last call."""

    def acknowledged(self, pairs: Iterable[tuple[int, int]] | None = None) -> bool:
        """Whether everything that these senders sent to these receivers has been acknowledged. By default, all."""


class HostStack(Protocol):
    """A transport as the emulated hosts run it. Its times and sizes are in emulated units."""

    @property
    def link_backends(self) -> Sequence[str]:
        """The link back ends that can carry it, best first."""

    @property
    def message_end(self) -> MessageEnd: ...

    @property
    def connects_before_shaping(self) -> bool:
        """Whether the ranks connect while the links still have no delay."""

    @property
    def frames_align_with_messages(self) -> bool:
        """Whether every message starts a new frame, so that a capture needs only each frame's first bytes."""

    @property
    def max_silence_s(self) -> float:
        """How long a healthy run can go without delivering anything."""

    def configure_host(self) -> None:
        """Set up the network namespace that the calling thread is in."""

    def route_options(self) -> str:
        """What to add to each `ip route` line."""

    def counters(self, pids: Sequence[int]) -> TransportCounters:
        """Read the counters of the namespaces that these processes are in."""

    def watch_acknowledgements(self, pids: Mapping[int, int], stack: ExitStack) -> Acknowledgements:
        """`pids` gives each rank's process."""

    def describe(self, time_factor: float) -> TransportFacts:
        """The `transport` entry of run.json, in the scenario's units."""

    def notices(self, byte_factor: int, time_factor: float, long_haul: bool) -> Iterable[Notice]:
        """What a reader of the results should know about this transport at this scale."""


class Transport(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def has_congestion_control(self) -> bool:
        """If not, senders always send at line rate, and only the links set the pace."""

    @property
    def may_drop(self) -> bool:
        """Whether the scenario's links or events can lose frames."""

    @property
    def kernel_congestion_control(self) -> str | None:
        """The congestion control that the engine's kernel must have, if any."""

    @property
    def uses_kernel_frames(self) -> bool:
        """Whether the kernel's frames cross the links, each standing for many packets.

        If not, software NICs take whole messages, and send packets of the true size.
        """

    @property
    def spreads_over_paths(self) -> bool:
        """Whether a pair's traffic uses all of its equal-cost routes."""

    @property
    def has_a_connection_for_each_message(self) -> bool: ...

    @property
    def loses_frames_anywhere(self) -> bool:
        """Whether loss is to be expected even where nothing is congested."""

    def choices(self) -> Iterable[Notice]:
        """What was chosen for the user, and what is wrong with their own choices."""

    def time_factors(self, round_trip_s: float) -> tuple[float, float]:
        """The smallest and the largest time factor that the transport's timers allow."""

    def host_stack(self, sizing: RunSizing) -> HostStack: ...
