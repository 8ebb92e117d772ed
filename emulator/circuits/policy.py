"""The interface of a circuit policy: a pure function from a `Demand` to a schedule. It is public API.

A policy only says which GPUs to join. stepwire picks the ports and the order of waiting, so that no policy can put a
port in two circuits, take a circuit that is in use, or deadlock.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from stepwire.emulator.graph.trunk import Pair

Circuits = Mapping[Pair, int]  # how many parallel circuits join each pair


@dataclass(frozen=True)
class Round:
    """Traffic that can start once the round before it has arrived."""

    bytes: Mapping[Pair, float]  # in the busier direction
    together: bool  # its ranks feed each other as it goes, as in a ring, so it needs all of its circuits at once


@dataclass(frozen=True)
class Phase:
    """One collective on one group of ranks."""

    name: str
    rounds: Sequence[Round]


@dataclass(frozen=True)
class Demand:
    phases: Sequence[Phase]  # one iteration's, in order
    rails: Sequence[Sequence[int]]  # the GPUs on each circuit switch
    ports: int  # of each GPU


@dataclass(frozen=True)
class Fixed:
    """Circuits that never change. GPUs forward for pairs that have none."""

    circuits: Circuits


@dataclass(frozen=True)
class Phased:
    """For each phase, the sets of circuits that it gets, one after another.

    A round's traffic takes the first set that has its pair, from the last that the round before it used.
    """

    stages: Sequence[Sequence[Circuits]]
    ahead: bool = False  # switch as soon as the old circuits fall idle, instead of when the whole group asks


@dataclass(frozen=True)
class Cycle:
    """Sets of circuits that take turns by the clock. A pair may be in one of them."""

    slots: Sequence[Circuits]


Schedule = Fixed | Phased | Cycle
Policy = Callable[[Demand], Schedule]
