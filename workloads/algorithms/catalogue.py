"""The algorithms by name, and what each needs of a group."""

import runpy

from stepwire.workloads.algorithms import hierarchical, parallel_rings, uneven_hierarchical
from stepwire.workloads.algorithms.direct import DIRECT
from stepwire.workloads.algorithms.from_steps import from_steps
from stepwire.workloads.algorithms.gloo import GLOO
from stepwire.workloads.algorithms.halving_doubling import HALVING_DOUBLING
from stepwire.workloads.algorithms.ring import RING
from stepwire.workloads.algorithms.themis import themis_orders
from stepwire.workloads.algorithms.tree import tree
from stepwire.workloads.plan.schedule import REDUCTIONS, Algorithm, Call
from stepwire.workloads.plan.tasks import Op, Tuning

# These are the same on every fabric. The others are made for each group.
FIXED = {"ring": RING, "direct": DIRECT, "halving-doubling": HALVING_DOUBLING, "gloo": GLOO}
NAMES = (*FIXED, "two-way-ring", "multi-ring", "tree", "hierarchical", "themis")
CHUNKED = ("tree", "hierarchical", "themis")
DEFAULT_CHUNKS = 64
_LEVELLED = ("multi-ring", "hierarchical", "themis")


def operations(name: str) -> tuple[Op, ...]:
    if name in FIXED:
        return FIXED[name].ops
    return REDUCTIONS if name in NAMES else (*REDUCTIONS, "broadcast")


def misfit(name: str, call: Call) -> str | None:
    """Why an algorithm that has this operation cannot do it on this group, if it cannot."""
    if name not in _LEVELLED or call.grid.regular:
        return None
    if not call.grid.parts:
        return f"{name} follows a fabric's levels, and this fabric has none"
    if (name, call.op) != ("hierarchical", "all_reduce"):
        return f"for {call.op}, {name} needs the same GPUs of every server and site that the group uses"
    return None


def make(name: str, call: Call, tuning: Tuning) -> Algorithm:
    """For a call that it fits, at the scenario's own size. A user's function may raise anything."""
    if name in FIXED:
        return FIXED[name]
    if name not in NAMES:
        file, _, function = name.rpartition(":")
        return from_steps(runpy.run_path(file)[function], call)
    if name == "two-way-ring":
        return parallel_rings.two_way(call.ranks)
    if name == "multi-ring":
        return parallel_rings.one_for_each_rail(call.grid)
    chunks = tuning.chunks or (DEFAULT_CHUNKS if name == "tree" or len(call.levels) > 1 else 1)
    chunks = max(min(chunks, call.size // (2 * call.ranks)), 1)
    if name == "tree":
        return tree(call, chunks)
    if not call.grid.regular:
        return from_steps(uneven_hierarchical.steps, call)
    orders = (themis_orders if name == "themis" else hierarchical.baseline_orders)(call, chunks)
    usual = "smallest-first" if name == "themis" else "fifo"
    return hierarchical.pipelined(call, orders, (tuning.chunk_order or usual) == "smallest-first")
