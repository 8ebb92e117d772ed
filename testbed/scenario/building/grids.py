"""Finds how a group of ranks maps onto a fabric's levels."""

from collections import defaultdict
from collections.abc import Sequence
from math import prod

from stepwire.emulator.graph import fabric as fabrics
from stepwire.emulator.graph.fabric import Fabric, LinkRole
from stepwire.testbed.scenario.messages.paths import Paths
from stepwire.workloads.plan.grid import Grid, GridLevel


def _as_used(level: fabrics.Level, size: int, whole: int) -> GridLevel:
    """A level as a group uses it. A group that has only part of a ring or a mesh cannot use all of a rank's links."""
    shape = level.shape
    rate_bps = level.rate_bps
    if size < whole and shape == "ring" and level.role is not LinkRole.CIRCUIT:
        shape = "line"
        rate_bps = rate_bps / 2
    elif shape == "full":
        rate_bps *= (size - 1) / (whole - 1)
    port, port_bps = level.shared_port or (level.tier, rate_bps)
    return GridLevel(
        name=level.name,
        size=size,
        shape=shape,
        rate_bps=rate_bps,
        delay_s=level.delay_s,
        port=port,
        port_bps=port_bps,
        rings=level.rings if size == whole else (),
    )


class Grids:
    def __init__(self, fabric: Fabric) -> None:
        self._fabric = fabric
        self._paths = Paths(fabric)
        self._sizes = [max(level.places) + 1 for level in fabric.levels]

    def of(self, group: Sequence[int]) -> Grid:
        levels = self._fabric.levels
        places = [[level.places[rank] for rank in group] for level in levels]
        sizes = [len(set(each)) for each in places]
        if levels and prod(sizes) == len(group):
            used = (_as_used(*each) for each in zip(levels, sizes, self._sizes, strict=True) if each[1] > 1)
            slots = sorted(zip(*reversed(places), range(len(group)), strict=True))
            return Grid(tuple(used), tuple(slot[-1] for slot in slots), regular=True)
        parts: dict[int, list[int]] = defaultdict(list)
        for position, place in enumerate(next((each for each in reversed(places) if len(set(each)) > 1), ())):
            parts[place].append(position)
        path = self._paths[min(group), max(group)]
        flat = GridLevel(
            name="group",
            size=len(group),
            shape="line",
            rate_bps=8 / path.byte_s,
            delay_s=path.delay_s,
            port="",
            port_bps=8 / path.byte_s,
        )
        return Grid((flat,), tuple(range(len(group))), parts=tuple(map(tuple, parts.values())))
