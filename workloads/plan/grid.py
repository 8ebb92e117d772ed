"""How a group of ranks maps onto a fabric's levels, such as server, rail and long haul."""

from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from stepwire.gpus import GpuProfile
    from stepwire.interconnects import Interconnect
    from stepwire.workloads.plan.nccl_settings import NcclSettings

Shape = Literal["switch", "ring", "line", "full"]


@dataclass(frozen=True)
class GridLevel:
    """One level of the fabric, as far as the group uses it. Its rates and delay are never scaled."""

    name: str
    size: int
    shape: Shape
    rate_bps: float  # one rank's, over all of its links in this level
    delay_s: float  # of one step
    port: str  # levels that leave a rank by the same port name it alike
    port_bps: float
    rings: tuple[tuple[int, ...], ...] = ()  # of places, that together fill all of its links


# Each edge is a child's position and its parent's, and a child's own children come before it.
ReductionTree = tuple[tuple[int, int], ...]


@dataclass(frozen=True, kw_only=True)
class Servers:
    """A group as a collective library sees it. Positions beyond the group's own are switches that can reduce."""

    members: tuple[tuple[int, ...], ...]  # positions, server by server
    gpu: "GpuProfile"
    interconnect: "Interconnect"
    nccl: "NcclSettings"
    scale_up_bps: float
    scale_up_delay_s: float  # from one GPU to another, in the cluster that the profile stands for
    nic_bps: float  # one GPU's share
    nics_per_gpu: float  # at most 1, since several NICs of one GPU are one link
    nic_delay_s: float  # the same between servers
    farthest_s: float  # the longest delay between two servers, with any long haul
    circuits: bool
    scale_up_switches: tuple[int, ...] = ()  # for each server, if they may reduce
    rail_trees: tuple[ReductionTree, ...] = ()  # over the nth GPU of every server, if the network may reduce
    whole_tree: ReductionTree = ()  # over all the GPUs

    @cached_property
    def ranks(self) -> int:
        return sum(map(len, self.members))

    @property
    def is_one(self) -> bool:
        return len(self.members) == 1

    @cached_property
    def rails(self) -> int:
        """The GPUs that every server has in the group, and so the NICs that the group can use."""
        return min(map(len, self.members))

    @cached_property
    def driven_rails(self) -> int:
        """The rails that NCCL's rings and trees leave a server by."""
        return min(self.rails, round(self.gpu.nccl_nics), self.nccl.max_nchannels or self.rails)

    @cached_property
    def server_of(self) -> dict[int, int]:
        """The server of each GPU and scale-up switch."""
        places = {position: server for server, members in enumerate(self.members) for position in members}
        return places | {switch: server for server, switch in enumerate(self.scale_up_switches)}


@dataclass(frozen=True)
class Grid:
    """Levels from the innermost out. A *slot* counts through them, the first fastest.

    A group that does not fill a grid has one level that stands for its widest path, and is not `regular`.
    """

    levels: tuple[GridLevel, ...] = ()
    positions: tuple[int, ...] = ()  # in the group, by slot
    regular: bool = False
    parts: tuple[tuple[int, ...], ...] = ()  # otherwise, its positions by their place in the outermost level
    servers: Servers | None = None  # only for the algorithms that ask

    @cached_property
    def _slots(self) -> dict[int, int]:
        return {position: slot for slot, position in enumerate(self.positions)}

    @cached_property
    def _strides(self) -> list[int]:
        return [prod(level.size for level in self.levels[:index]) for index in range(len(self.levels))]

    def place(self, level: int, position: int) -> int:
        return self._slots[position] // self._strides[level] % self.levels[level].size

    def moved(self, level: int, position: int, place: int) -> int:
        """The position that has this place in one level, and the same as `position` in the others."""
        return self.positions[self._slots[position] + (place - self.place(level, position)) * self._strides[level]]

    def nested(self, order: tuple[int, ...]) -> list[int]:
        """All positions, ordered so that the first of these levels changes slowest."""
        slots = [0]
        for level in order:
            slots = [slot + place * self._strides[level] for slot in slots for place in range(self.levels[level].size)]
        return [self.positions[slot] for slot in slots]
