"""The figures in docs/figures.md: `.venv/bin/python -m benchmarks [NAME]...`, on a machine with nothing else to do."""

import sys
from functools import partial

from benchmarks import accuracy, basics, scheduling, sites, size, training, trust, validating, watching
from benchmarks.harness import Table

_PLAIN = (
    *(basics.circuits, basics.engines, basics.repeatability, basics.overload, basics.links, basics.speed),
    *(sites.distance, sites.optics, sites.far, sites.buffers, sites.cuts, scheduling.paper, scheduling.themis),
    *(training.layers, training.llama, training.switching, training.overlap, training.learning),
    *(watching.captures, watching.monitoring, validating.astra, validating.hpcc, accuracy.scales, accuracy.studies),
    *(size.startup, size.wide, size.large, size.predictions, size.growth, size.refusals, trust.contention, trust.kills),
)
BENCHMARKS = {
    "live": partial(basics.accuracy, "live", 0.05),
    "virtual": partial(basics.accuracy, "virtual", 0.02),
    **{f"matrix-{engine}": partial(accuracy.matrix, engine) for engine in ("virtual", "live")},
    **{each.__name__: each for each in _PLAIN},
}

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(BENCHMARKS):
        sys.exit(f"{', '.join(unknown)}: not a benchmark; use some of: {', '.join(BENCHMARKS)}")
    for name in sys.argv[1:] or BENCHMARKS:
        BENCHMARKS[name]()
    sys.exit(f"\n{Table.missed} targets missed" if Table.missed else 0)
