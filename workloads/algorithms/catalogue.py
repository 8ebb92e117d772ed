"""One record for each collective algorithm that a scenario can name."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from math import gcd
from typing import Literal

from stepwire.settings import MAX_GPUS
from stepwire.users_code import load_named
from stepwire.workloads.algorithms import deepep, hierarchical, in_network, parallel_rings, uneven_hierarchical
from stepwire.workloads.algorithms.chunk_order import Order
from stepwire.workloads.algorithms.direct import DIRECT
from stepwire.workloads.algorithms.from_steps import from_steps
from stepwire.workloads.algorithms.gloo import GLOO
from stepwire.workloads.algorithms.halving_doubling import HALVING_DOUBLING
from stepwire.workloads.algorithms.nccl.library import OPERATIONS, nccl_call
from stepwire.workloads.algorithms.ring import RING
from stepwire.workloads.algorithms.themis import themis_orders
from stepwire.workloads.algorithms.tree import tree
from stepwire.workloads.plan.schedule import REDUCTIONS, Algorithm, Call, LibraryCall, Step
from stepwire.workloads.plan.tasks import Op, Tuning

DEFAULT_CHUNKS = 64
_RAILX_CHUNKS = 16
_CHUNKINGS = (Tuning(chunks=1), Tuning(chunks=8), Tuning(chunks=DEFAULT_CHUNKS))


@dataclass(frozen=True, kw_only=True)
class AlgorithmSpec:
    name: str
    operations: tuple[Op, ...] = REDUCTIONS
    make: Callable[[Call, Tuning], Algorithm]  # for a call that it fits, at the scenario's own size
    misfit: Callable[[Call], str | None] = lambda _: None  # why it cannot serve this group, if it cannot
    fixed: Algorithm | None = None  # set where `make` gives the same for every group and fabric
    tuning_keys: tuple[str, ...] = ()  # the fields of `Tuning` that it uses
    auto_tunings: tuple[Tuning, ...] = (Tuning(),)  # what `algorithm: auto` tries
    auto_max_ranks: int = MAX_GPUS  # `auto` does not try it on larger groups
    # Set where it needs `Grid.servers`: with the switches that `fabric.in_network` allows, or with one tree over all.
    switches: Literal["allowed", "one tree"] | None = None
    library: Callable[[Call, int], LibraryCall] | None = None  # adds a real library's own time, for so many calls
    is_offered: bool = True  # to scenarios, by its name


def _fixed(name: str, algorithm: Algorithm, auto_max_ranks: int = MAX_GPUS) -> AlgorithmSpec:
    return AlgorithmSpec(
        name=name,
        operations=algorithm.ops,
        make=lambda _call, _tuning: algorithm,
        fixed=algorithm,
        auto_max_ranks=auto_max_ranks,
    )


def _needs_full_grid(name: str, except_for: Op | None = None) -> Callable[[Call], str | None]:
    def misfit(call: Call) -> str | None:
        if call.grid.regular:
            return None
        if not call.grid.parts:
            return f"{name} follows a fabric's levels, and this fabric has none"
        if call.op != except_for:
            return f"for {call.op}, {name} needs the same GPUs of every server and site that the group uses"
        return None

    return misfit


def _chunks(call: Call, wanted: int) -> int:
    """Each chunk must hold two bytes for each rank."""
    return max(min(wanted, call.size // (2 * call.ranks)), 1)


def _channels(call: Call, tuning: Tuning) -> int:
    """By default, the group's ranks in the innermost level. A number that does not divide the group is cut to fit."""
    return gcd(tuning.channels or (call.levels[0].size if call.grid.regular else 1), call.ranks)


def _level_by_level(
    call: Call, tuning: Tuning, orders: Callable[[Call, int], list[Order]], default_chunk_order: str
) -> Algorithm:
    chunks = _chunks(call, tuning.chunks or (DEFAULT_CHUNKS if len(call.levels) > 1 else 1))
    smallest_first = (tuning.chunk_order or default_chunk_order) == "smallest-first"
    return hierarchical.pipelined(call, orders(call, chunks), smallest_first)


def _hierarchical(call: Call, tuning: Tuning) -> Algorithm:
    if not call.grid.regular:
        return from_steps(uneven_hierarchical.steps, call)
    return _level_by_level(call, tuning, hierarchical.baseline_orders, "fifo")


def _on_every_rail(call: Call, _: Tuning) -> Algorithm:
    """On RailX, a row has a ring for each rail. In a grid, half the chunks take the rows first and half the columns."""
    railed = [number for number, level in enumerate(call.levels) if level.rings]
    if not railed:
        return parallel_rings.one_for_each_rail(call.grid)
    if len(call.levels) == 1:
        return parallel_rings.side_by_side([[call.grid.positions[n] for n in ring] for ring in call.levels[0].rings])
    inner = tuple(number for number in range(len(call.levels)) if number not in railed)
    orders = [(*inner, *railed), (*inner, *reversed(railed))] * (_RAILX_CHUNKS // 2 if inner else 1)
    return hierarchical.pipelined(call, orders[: _chunks(call, len(orders))], smallest_first=False)


# Where `auto` finds several equally fast, it takes the first.
_SPECS = (
    _fixed("ring", RING),
    _fixed("direct", DIRECT, auto_max_ranks=256),  # beyond that, timing every pair is slow and direct does not win
    _fixed("halving-doubling", HALVING_DOUBLING),
    _fixed("gloo", GLOO, auto_max_ranks=0),
    AlgorithmSpec(name="two-way-ring", make=lambda call, _: parallel_rings.two_way(call.ranks)),
    AlgorithmSpec(
        name="multi-ring",
        make=_on_every_rail,
        misfit=_needs_full_grid("multi-ring"),
    ),
    AlgorithmSpec(
        name="channel-ring",
        make=lambda call, tuning: parallel_rings.rotated(call.ranks, _channels(call, tuning)),
        tuning_keys=("channels",),
        auto_max_ranks=0,  # multi-ring keeps to the rails, and is never slower
    ),
    AlgorithmSpec(
        name="tree",
        make=lambda call, tuning: tree(call, _chunks(call, tuning.chunks or DEFAULT_CHUNKS)),
        tuning_keys=("chunks",),
        auto_tunings=_CHUNKINGS,
    ),
    AlgorithmSpec(
        name="hierarchical",
        make=_hierarchical,
        misfit=_needs_full_grid("hierarchical", except_for="all_reduce"),
        tuning_keys=("chunks", "chunk_order"),
        auto_tunings=_CHUNKINGS,
    ),
    AlgorithmSpec(
        name="themis",
        make=lambda call, tuning: _level_by_level(call, tuning, themis_orders, "smallest-first"),
        misfit=_needs_full_grid("themis"),
        tuning_keys=("chunks", "chunk_order"),
        auto_tunings=_CHUNKINGS,
    ),
    AlgorithmSpec(
        name="nccl",
        operations=OPERATIONS,
        make=lambda call, _: nccl_call(call).algorithm,
        auto_max_ranks=0,  # `auto` is for what else could be done
        switches="allowed",
        library=nccl_call,
    ),
    AlgorithmSpec(
        name="deepep",
        operations=("all_to_all",),
        make=lambda call, _: deepep.deepep_call(call).algorithm,
        misfit=deepep.misfit,
        auto_max_ranks=0,
        switches="allowed",
        library=deepep.deepep_call,
        is_offered=False,  # it is only one leg of what `dispatch: deepep` does
    ),
    # A profile's call, which keeps its recorded time and sends nothing.
    replace(_fixed("recorded", Algorithm(("barrier",), lambda *_: [Step()], lambda _: []), 0), is_offered=False),
    AlgorithmSpec(
        name="in-network",
        operations=("all_reduce",),
        make=lambda call, tuning: in_network.in_network(call, _chunks(call, tuning.chunks or DEFAULT_CHUNKS)),
        misfit=in_network.misfit,
        tuning_keys=("chunks",),
        auto_max_ranks=0,  # ordinary switches cannot reduce
        switches="one tree",
    ),
)
ALGORITHMS = {spec.name: spec for spec in _SPECS}
FIXED = {spec.name: spec.fixed for spec in _SPECS if spec.fixed}


def algorithm_named(name: str) -> AlgorithmSpec:
    """A built-in algorithm, or a user's FILE.py:FUNCTION. The `make` of a user's algorithm may raise anything."""
    if name in ALGORITHMS:
        return ALGORITHMS[name]
    return AlgorithmSpec(
        name=name,
        operations=(*REDUCTIONS, "broadcast"),
        make=lambda call, _: from_steps(load_named(name), call),
    )
