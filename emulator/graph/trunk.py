"""Parallel optical circuits between two GPUs."""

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
    def ports(self) -> list[PortId]:
        return [*((self.a, port) for port in self.a_ports), *((self.b, port) for port in self.b_ports)]

    def turned(self, start: int) -> "Trunk":
        """The same trunk, with this GPU as its `a`."""
        return self if start == self.a else Trunk(self.b, self.a, self.b_ports, self.a_ports)
