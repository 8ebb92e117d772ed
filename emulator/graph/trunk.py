"""Parallel optical circuits between two GPUs."""

from functools import lru_cache
from typing import NamedTuple

Pair = tuple[int, int]  # two GPUs of one rail, the lower rank first
PortId = tuple[int, int]  # a GPU, and one of its ports


class Trunk(NamedTuple):
    """The parallel circuits between two GPUs. They are switched as one."""

    a: int
    b: int
    a_ports: tuple[int, ...]
    b_ports: tuple[int, ...]

    @property
    def pair(self) -> Pair:
        return self.a, self.b

    @property
    def width(self) -> int:
        return len(self.a_ports)

    @property
    def ports(self) -> tuple[PortId, ...]:
        return _ports_of(self)

    def turned(self, start: int) -> "Trunk":
        """The same trunk, with this GPU as its `a`."""
        return self if start == self.a else Trunk(self.b, self.a, self.b_ports, self.a_ports)


@lru_cache(maxsize=2**16)
def _ports_of(trunk: Trunk) -> tuple[PortId, ...]:
    return (*((trunk.a, port) for port in trunk.a_ports), *((trunk.b, port) for port in trunk.b_ports))
